//! Finds one key, or the start of one group, through a segment's hash directory.

use kindred_format::segment::{BUCKET_BYTES, Bucket, Directory, Shape};
use kindred_format::space;

use super::reader::Resolved;
use super::window::Window;
use super::{Segment, SegmentCursor};
use crate::Result;
use crate::record::{HashedKey, Record, Version};

const USUAL_GROUP_BYTES: usize = 1792;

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

    /// Offers `accept` each entry that the directory has under `hash`, with its offset. They are read
    /// into `window`, with `likely_bytes` at once.
    #[inline(always)]
    fn search<T>(
        &self,
        directory: Directory,
        hash: u64,
        (window, likely_bytes): (&mut Window, usize),
        mut accept: impl FnMut(&Resolved<'_>, u64) -> Option<T>,
    ) -> Result<Option<T>> {
        for offset in directory.probe(hash) {
            let mut bytes = [0; BUCKET_BYTES];
            self.storage.read_exact(&mut bytes, offset)?;
            // Memory is asked first, so that the bucket is checked during the wait.
            Bucket::guess(&bytes, hash)
                .inspect(|&guess| self.prefetch_items(guess, likely_bytes + 63));
            let bucket = Bucket::decode(&bytes, self.salt, offset)
                .map_err(|damage| self.storage.damaged(damage))?;
            for offset in bucket.candidates(hash) {
                window.read_ahead = likely_bytes;
                let (resolved, _) = self.read_item(window, offset)?;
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

    /// Lends `read` this segment's version of `key`, and says whether it has one.
    #[inline]
    pub fn get(&self, key: HashedKey<'_>, read: &mut dyn FnMut(Version<'_>)) -> Result<bool> {
        let Some(directory) = self.directory_for(key) else {
            return self.get_in_order(key.bytes, read);
        };
        let window = (&mut Window::default(), self.usual_entry_bytes);
        let found = self.search(directory, key.hash, window, |found, _| {
            found
                .key_is(key.bytes)
                .then(|| read(Version { commit: found.commit, body: found.body }))
        });
        Ok(found?.is_some())
    }

    #[cold]
    fn get_in_order(&self, key: &[u8], read: &mut dyn FnMut(Version<'_>)) -> Result<bool> {
        let mut cursor = SegmentCursor::default();
        let is_found = cursor.seek_forward(self, key, None)? && cursor.key() == key;
        if is_found {
            let Record { commit, body, .. } = cursor.record(self);
            read(Version { commit, body });
        }
        Ok(is_found)
    }

    /// The bytes of key, shape and values that the entry of `key` has to itself, or 0 for a tombstone.
    pub fn put_bytes(&self, key: HashedKey<'_>) -> Result<Option<usize>> {
        let Some(directory) = self.directory_for(key) else {
            let mut bytes = None;
            self.get_in_order(key.bytes, &mut |found| {
                bytes = Some(found.body.map_or(0, |body| key.bytes.len() + body.size()));
            })?;
            return Ok(bytes);
        };
        self.search(
            directory,
            key.hash,
            (&mut Window::default(), self.usual_entry_bytes),
            |found, _| {
                found.key_is(key.bytes).then(|| match found.entry.content {
                    Some((Shape::Inline(shape), values)) => {
                        found.entry.key_rest.len() + shape.len() + values.len()
                    }
                    Some((Shape::Fragment(_), values)) => found.entry.key_rest.len() + values.len(),
                    None => 0,
                })
            },
        )
    }

    /// Asks memory for the first bucket that a search for `key` reads.
    #[inline]
    pub fn prefetch_bucket(&self, key: HashedKey<'_>) {
        if let Some(offset) = self.directory_for(key).and_then(|found| found.probe(key.hash).next())
        {
            self.storage.prefetch(offset, BUCKET_BYTES);
        }
    }

    /// Where the group of `root` starts. `window` is left with the start of it.
    pub(super) fn locate_group(
        &self,
        root: HashedKey<'_>,
        window: &mut Window,
    ) -> Result<GroupLocation> {
        let Some(directory) = self.directory_for(root) else { return Ok(GroupLocation::Unknown) };
        let start =
            self.search(directory, root.hash, (window, USUAL_GROUP_BYTES), |found, offset| {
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
