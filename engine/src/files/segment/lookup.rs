//! Finds one key, or the start of one group, through a segment's hash directory.

use kindred_format::entity::Properties;
use kindred_format::segment::{BUCKET_BYTES, Bucket, Directory, Shape};
use kindred_format::space;

use super::reader::Resolved;
use super::storage::Window;
use super::{Segment, SegmentCursor};
use crate::Result;
use crate::record::{HashedKey, Version};

/// With the slack of an unaligned start.
const USUAL_ENTRY_BYTES: usize = 256;

impl Resolved<'_> {
    #[inline]
    fn key_is(&self, key: &[u8]) -> bool {
        key.strip_prefix(self.key_start) == Some(self.entry.key_rest)
    }

    fn key_starts_with(&self, root: &[u8]) -> bool {
        root.strip_prefix(self.key_start).is_some_and(|rest| self.entry.key_rest.starts_with(rest))
    }
}

impl Segment {
    /// The directory, if there is one and it lists such keys.
    #[inline]
    fn directory_for(&self, key: HashedKey<'_>) -> Option<Directory> {
        self.footer.directory.filter(|_| !space::is_index_entry(key.bytes))
    }

    /// Offers `accept` each entry that the directory has under `hash`, with its offset.
    #[inline]
    fn search<T>(
        &self,
        directory: Directory,
        hash: u64,
        accept: impl Fn(&Resolved<'_>, u64) -> Option<T>,
    ) -> Result<Option<T>> {
        let (mut buckets, mut entries) = (Window::default(), Window::default());
        for offset in directory.probe(hash) {
            let bytes = self.storage.read(&mut buckets, offset, BUCKET_BYTES)?;
            let bucket = Bucket::decode(bytes, self.salt, offset)
                .map_err(|damage| self.storage.damaged(damage))?;
            for offset in bucket.candidates(hash) {
                self.prefetch_items(offset, USUAL_ENTRY_BYTES);
                let (resolved, _) = self.read_item(&mut entries, offset)?;
                if let Some(accepted) = resolved.and_then(|resolved| accept(&resolved, offset)) {
                    return Ok(Some(accepted));
                }
            }
            if !bucket.is_full() {
                break;
            }
        }
        Ok(None)
    }

    /// This segment's version of `key`.
    #[inline]
    pub fn get(&self, key: HashedKey<'_>) -> Result<Option<Version>> {
        let Some(directory) = self.directory_for(key) else { return self.get_in_order(key.bytes) };
        self.search(directory, key.hash, |found, _| {
            found.key_is(key.bytes).then(|| Version::new(found.commit, found.body))
        })
    }

    #[cold]
    fn get_in_order(&self, key: &[u8]) -> Result<Option<Version>> {
        let mut cursor = SegmentCursor::default();
        let found = cursor.seek_forward(self, key, None)? && cursor.key() == key;
        Ok(found.then(|| cursor.record(self).to_version()))
    }

    /// The bytes of key, shape and values that the entry of `key` has to itself, or 0 for a tombstone.
    pub fn put_bytes(&self, key: HashedKey<'_>) -> Result<Option<usize>> {
        let Some(directory) = self.directory_for(key) else {
            let size = |properties: Properties| key.bytes.len() + properties.size_bytes();
            return Ok(self.get_in_order(key.bytes)?.map(|found| found.properties.map_or(0, size)));
        };
        self.search(directory, key.hash, |found, _| {
            found.key_is(key.bytes).then(|| match found.entry.content {
                Some((Shape::Inline(shape), values)) => {
                    found.entry.key_rest.len() + shape.len() + values.len()
                }
                Some((Shape::Fragment(_), values)) => found.entry.key_rest.len() + values.len(),
                None => 0,
            })
        })
    }

    /// Asks memory for the first bucket that a search for `key` reads.
    #[inline]
    pub fn prefetch_bucket(&self, key: HashedKey<'_>) {
        if let Some(offset) = self.directory_for(key).and_then(|found| found.probe(key.hash).next())
        {
            self.storage.prefetch(offset, BUCKET_BYTES);
        }
    }

    /// Where the group of `root` starts.
    pub fn locate_group(&self, root: HashedKey<'_>) -> Result<GroupLocation> {
        let Some(directory) = self.directory_for(root) else { return Ok(GroupLocation::Unknown) };
        let start = self.search(directory, root.hash, |found, offset| {
            (found.entry.starts_group && found.key_starts_with(root.bytes)).then_some(offset)
        })?;
        Ok(start.map_or(GroupLocation::Absent, GroupLocation::At))
    }
}

pub(crate) enum GroupLocation {
    /// The offset of its first entry.
    At(u64),
    Absent,
    /// No directory lists the group.
    Unknown,
}
