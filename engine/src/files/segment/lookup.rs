//! Finds one key, or the start of one group, through a segment's hash directory.

use kindred_format::segment::{BUCKET_BYTES, Bucket, Directory, ENTRY_PREFIX_BYTES, Shape};
use kindred_format::{is_same, space};
use smallvec::SmallVec;

use super::reader::Resolved;
use super::window::Window;
use super::{Segment, SegmentCursor};
use crate::record::{HashedKey, Record, Version};
use crate::{Error, Result};

/// An entry of up to this size is read on the stack.
const SMALL_ENTRY_BYTES: usize = 256;

const USUAL_GROUP_BYTES: usize = 1792;

impl Resolved<'_> {
    #[inline]
    fn key_is(&self, key: &[u8]) -> bool {
        key.split_at_checked(self.key_start.len()).is_some_and(|(start, rest)| {
            is_same(rest, self.entry.key_rest) && is_same(start, self.key_start)
        })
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

    /// Offers `try_entry` the offset of each entry that the directory has under `hash`, until it gives
    /// something. It is likely to read `likely_bytes` there.
    #[inline(always)]
    fn search<T>(
        &self,
        directory: Directory,
        hash: u64,
        likely_bytes: usize,
        mut try_entry: impl FnMut(u64) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for offset in directory.probe(hash) {
            let mut bytes = [0; BUCKET_BYTES];
            self.storage.read_exact(&mut bytes, offset)?;
            // Memory is asked first, so that the bucket is checked during the wait.
            Bucket::guess(&bytes, hash)
                .inspect(|&guess| self.prefetch_items(guess, likely_bytes + 63));
            let bucket = self.check_bucket(&bytes, offset)?;
            for offset in bucket.candidates(hash) {
                if let Some(found) = try_entry(offset)? {
                    return Ok(Some(found));
                }
            }
            if !bucket.is_full() {
                break;
            }
        }
        Ok(None)
    }

    /// Lends `read` the entry of `key`, if `directory` has one.
    #[inline(always)]
    fn find<T>(
        &self,
        directory: Directory,
        key: HashedKey<'_>,
        mut read: impl FnMut(&Resolved<'_>) -> T,
    ) -> Result<Option<T>> {
        self.search(directory, key.hash, self.usual_entry_bytes, |offset| {
            let (mut small, mut window) = ([0; SMALL_ENTRY_BYTES], None);
            let found = match self.copy_small_item(&mut small, offset)? {
                Some(item) => self.resolve(item, offset, false)?,
                None => self.read_lone_item(
                    window.insert(Window::default()),
                    offset,
                    self.usual_entry_bytes,
                )?,
            };
            Ok(found.filter(|found| found.key_is(key.bytes)).map(|found| read(&found)))
        })
    }

    /// The item at `offset`, if it is of the usual size and that fits in `buffer`.
    #[inline(always)]
    fn copy_small_item<'a>(&self, buffer: &'a mut [u8], offset: u64) -> Result<Option<&'a [u8]>> {
        if !self.has_entries_within(buffer.len()) {
            return Ok(None);
        }
        // The sections after the items are longer than this.
        let buffer = &mut buffer[..self.usual_entry_bytes.max(ENTRY_PREFIX_BYTES)];
        self.storage.read_exact(buffer, offset)?;
        Ok(buffer.get(..self.item_len(buffer, offset)?))
    }

    #[inline(never)]
    fn read_lone_item<'a>(
        &'a self,
        window: &'a mut Window,
        offset: u64,
        likely_bytes: usize,
    ) -> Result<Option<Resolved<'a>>> {
        window.read_ahead = likely_bytes;
        Ok(self.read_item(window, offset)?.0)
    }

    /// Lends `read` this segment's version of `key`, and says whether it has one.
    #[inline]
    pub fn get(&self, key: HashedKey<'_>, read: &mut dyn FnMut(Version<'_>)) -> Result<bool> {
        self.get_from_file(key, read).or_else(|fault| self.get_from_stand_in(key, read, fault))
    }

    #[cold]
    #[inline(never)]
    fn get_from_stand_in(
        &self,
        key: HashedKey<'_>,
        read: &mut dyn FnMut(Version<'_>),
        fault: Error,
    ) -> Result<bool> {
        let stand_in = self.stand_in(fault)?;
        stand_in.check_not_lost(key).and_then(|()| stand_in.segment.get(key, read))
    }

    #[inline(always)]
    fn get_from_file(&self, key: HashedKey<'_>, read: &mut dyn FnMut(Version<'_>)) -> Result<bool> {
        let Some(directory) = self.directory_for(key) else {
            return self.get_in_order(key.bytes, read);
        };
        let found = self
            .find(directory, key, |found| read(Version { commit: found.commit, body: found.body }));
        let is_found = found?.is_some();
        if !is_found && !self.filter.knows_home_of(directory, key.hash) {
            self.fill_filter(directory, key.hash)?;
        }
        Ok(is_found)
    }

    #[cold]
    fn fill_filter(&self, directory: Directory, hash: u64) -> Result<()> {
        let (mut tags, mut bytes) = (SmallVec::<[u16; 64]>::new(), [0; BUCKET_BYTES]);
        for offset in directory.probe(hash) {
            self.storage.read_exact(&mut bytes, offset)?;
            let bucket = self.check_bucket(&bytes, offset)?;
            tags.extend(bucket.slots().map(|(tag, _)| tag));
            if !bucket.is_full() {
                break;
            }
        }
        self.filter.learn(directory, hash, &tags);
        Ok(())
    }

    #[inline(always)]
    fn check_bucket<'a>(&self, bytes: &'a [u8], offset: u64) -> Result<Bucket<'a>> {
        Bucket::decode(bytes, self.salt, offset).map_err(|damage| self.storage.damaged(damage))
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
            self.get(key, &mut |found| {
                bytes = Some(found.body.map_or(0, |body| key.bytes.len() + body.size()));
            })?;
            return Ok(bytes);
        };
        let found = self.find(directory, key, |Resolved { entry, .. }| match entry.content {
            Some((Shape::Inline(shape), values)) => {
                entry.key_rest.len() + shape.len() + values.len()
            }
            Some((Shape::Fragment(_), values)) => entry.key_rest.len() + values.len(),
            None => 0,
        });
        found.or_else(|fault| self.put_bytes_in_stand_in(key, fault))
    }

    #[cold]
    fn put_bytes_in_stand_in(&self, key: HashedKey<'_>, fault: Error) -> Result<Option<usize>> {
        let stand_in = self.stand_in(fault)?;
        stand_in.check_not_lost(key).and_then(|()| stand_in.segment.put_bytes(key))
    }

    /// Says whether a search for `key` is needed. If so, it asks memory for the first bucket, and for the
    /// next, which one search in four reads.
    #[inline(always)]
    pub fn prepare_search(&self, key: HashedKey<'_>) -> bool {
        let Some(directory) = self.directory_for(key) else { return true };
        let is_needed = !self.filter.rules_out(directory, key.hash);
        if is_needed && let Some(offset) = directory.probe(key.hash).next() {
            self.storage.prefetch(offset, 2 * BUCKET_BYTES);
        }
        is_needed
    }

    /// Where the group of `root` starts. `window` is left with the start of it.
    pub(super) fn locate_group(
        &self,
        root: HashedKey<'_>,
        window: &mut Window,
    ) -> Result<GroupLocation> {
        let Some(directory) = self.directory_for(root) else { return Ok(GroupLocation::Unknown) };
        let start = self.search(directory, root.hash, USUAL_GROUP_BYTES, |offset| {
            let found = self.read_lone_item(window, offset, USUAL_GROUP_BYTES)?;
            Ok(found
                .filter(|it| it.entry.starts_group && it.key_starts_with(root.bytes))
                .map(|_| offset))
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
