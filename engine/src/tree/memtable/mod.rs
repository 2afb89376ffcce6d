//! The memory table: every version of every key that one log's commits wrote.
//!
//! It keeps the log's records as they are, and an index to them that is hashed by group and sorted within
//! each, so gets and writes never search among groups. Commits to different groups are inserted at once.
//!
//! So a commit allocates nothing, the log is written straight from the table, and no read depends on the log's
//! file.

mod cursor;
mod factory;
mod image;
mod in_order;
mod key_filter;
mod positions;
mod roots;
mod shard;
mod sorted;
mod unindexed;
mod versions;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crossbeam::utils::CachePadded;
use kindred_format::log::{self, Commit, RECORD_HEADER_BYTES, RecordHeader};
use kindred_format::manifest::LogRef;
use kindred_format::{CommitNumber, StoreId};

pub(super) use self::cursor::TableCursor;
use self::factory::Memory;
pub(crate) use self::factory::TableFactory;
use self::image::{Blank, Image};
use self::positions::Whereabouts;
use self::roots::Roots;
use self::shard::{Group, Shard, suffixes};
use self::sorted::Place;
use self::unindexed::Unindexed;
use self::versions::Versions;
use crate::fs::{Process, prefetch, prefetch_next_record};
use crate::record::{Direction, HashedKey, KeyRange, Version};
use crate::sync::{BriefMutex, Counter, RwLock, Watermark};

const SHARDS: usize = 16;

/// A shard adds to the table's total once it has grown by such a share of the table.
const TALLIES_PER_TABLE: u64 = 1 << 12;

/// An estimate counts the keys of this many groups. More are taken for the whole table.
const MAX_COUNTED_GROUPS: usize = 16;
const USUAL_KEY_BYTES: u64 = 256;

pub(crate) struct Memtable {
    /// The log that holds the same commits.
    pub log: LogRef,
    /// It is full once it has more than this.
    pub capacity_bytes: u64,
    log_path: PathBuf,
    store: StoreId,
    process: Process,
    /// How many bytes of records there is room for, both here and on the disk.
    log_room_bytes: AtomicU64,
    /// Whether it takes no more commits, though it is not full.
    is_sealed: AtomicBool,
    image: Arc<Image>,
    factory: Weak<TableFactory>,
    shards: Box<[CachePadded<RwLock<Shard>>]>,
    /// Where each shard's positions were last known to lie, so that they are prefetched with no lock.
    whereabouts: [Whereabouts; SHARDS],
    /// A blocked Bloom filter, so that most misses take no lock.
    group_filter: Box<[AtomicU64]>,
    /// All of them, and those of each kind.
    roots: [BriefMutex<Roots>; 2],
    unindexed: CachePadded<Unindexed>,
    has_tombstones: AtomicBool,
    ticks_with_tombstones: Counter,
    tallies: CachePadded<Tallies>,
}

#[derive(Default)]
struct Tallies {
    last_commit: Watermark,
    log_bytes: AtomicU64,
    index_bytes: Counter,
}

impl Memtable {
    fn new(
        factory: &Arc<TableFactory>,
        (log, log_path): (LogRef, PathBuf),
        capacity_bytes: u64,
        (image, shards): Memory,
    ) -> Self {
        let filter_words =
            (capacity_bytes / 1024).clamp(SHARDS as u64, 1 << 16).next_power_of_two();
        Self {
            log,
            capacity_bytes,
            image,
            factory: Arc::downgrade(factory),
            log_path,
            store: factory.store,
            process: Process::current(),
            log_room_bytes: AtomicU64::new(0),
            is_sealed: AtomicBool::new(false),
            whereabouts: Default::default(),
            shards: shards.into_iter().map(|shard| RwLock::new(shard).into()).collect(),
            // Zeroed memory takes no pages until it is written.
            group_filter: vec![0; filter_words as usize].into_iter().map(AtomicU64::new).collect(),
            roots: Default::default(),
            unindexed: Default::default(),
            has_tombstones: AtomicBool::new(false),
            ticks_with_tombstones: Counter::default(),
            tallies: CachePadded::default(),
        }
    }

    /// Has the memory of the records at these offsets from the first set up, before writers come to it.
    pub fn prepare(&self, bytes: Range<u64>) {
        self.image.prepare(bytes);
    }

    /// The last commit that has been given a place.
    pub fn last_commit(&self) -> CommitNumber {
        self.tallies.last_commit.get()
    }

    /// The size of the log's commit records.
    #[inline]
    pub fn log_bytes(&self) -> u64 {
        self.tallies.log_bytes.load(Ordering::Relaxed)
    }

    /// The most that those can come to.
    pub fn max_log_bytes(&self) -> u64 {
        self.image.len()
    }

    pub fn has_tombstones(&self) -> bool {
        self.has_tombstones.load(Ordering::Relaxed)
    }

    /// Counts a tick of the store's clock, and gives how many have passed since the first delete.
    pub fn tick(&self) -> u64 {
        self.ticks_with_tombstones.add(self.has_tombstones().into())
    }

    /// The memory that it takes, which counts against the write buffer.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.log_bytes() + self.tallies.index_bytes.get()
    }

    /// Whether a commit of `commit_bytes` has to go to another table.
    #[inline]
    pub fn is_full_for(&self, commit_bytes: usize) -> bool {
        self.size_bytes() > self.capacity_bytes
            || self.log_bytes() + (RECORD_HEADER_BYTES + commit_bytes) as u64 > self.image.len()
            || self.is_sealed.load(Ordering::Relaxed)
    }

    pub fn seal(&self) {
        self.is_sealed.store(true, Ordering::Relaxed);
    }

    /// Whether it takes a commit of `commit_bytes`, for which the disk has set space aside.
    #[inline]
    pub fn has_room(&self, commit_bytes: usize) -> bool {
        let end = self.log_bytes() + (RECORD_HEADER_BYTES + commit_bytes) as u64;
        end <= self.log_room_bytes.load(Ordering::Relaxed) && !self.is_full_for(commit_bytes)
    }

    pub fn allow_log_bytes(&self, record_bytes: u64) {
        self.log_room_bytes.fetch_max(record_bytes, Ordering::Relaxed);
    }

    /// The log's records at these offsets from the first.
    ///
    /// # Safety
    /// Each of them must have been [filled](Self::fill), and that must happen before this call.
    #[allow(unsafe_code)]
    pub unsafe fn records(&self, bytes: Range<u64>) -> &[u8] {
        // SAFETY: that is what the image asks.
        unsafe { self.image.filled(bytes) }
    }

    /// A shard's hash table uses a hash's lower half, so shards and the filter use the upper.
    #[inline]
    fn shard_number(hash: u64) -> usize {
        (hash >> (u64::BITS - SHARDS.ilog2())) as usize
    }

    #[inline]
    fn shard(&self, hash: u64) -> &RwLock<Shard> {
        &self.shards[Self::shard_number(hash)]
    }

    /// A word and its bits for `hash`. Each word belongs to one shard, whose writer alone changes it.
    #[inline]
    fn filter_bits(&self, hash: u64) -> (&AtomicU64, u64) {
        let word = &self.group_filter
            [(hash >> (u64::BITS - self.group_filter.len().trailing_zeros())) as usize];
        (word, key_filter::bits(hash))
    }

    /// Asks memory for what tells whether it has a group with `hash`.
    #[inline]
    pub fn prefetch_filter(&self, hash: u64) {
        prefetch(std::ptr::from_ref(self.filter_bits(hash).0).cast(), 1);
    }

    /// Asks memory for the place where a group with `hash` will be entered.
    #[inline]
    pub fn prefetch_position(&self, hash: u64) {
        self.whereabouts[Self::shard_number(hash)].prefetch(hash as u32);
    }

    /// Whether it is likely to have the group of `root`. If not, it surely does not.
    #[inline]
    fn may_have(&self, root: HashedKey<'_>) -> bool {
        let (word, bits) = self.filter_bits(root.hash);
        word.load(Ordering::Relaxed) & bits == bits
    }

    /// Runs `read` on a group, if the table has it. A reader learns a commit's number only after
    /// the commit is applied, and that orders these relaxed loads after the filter's stores.
    #[inline]
    fn with_group<T>(
        &self,
        root: HashedKey<'_>,
        read: impl FnOnce(&Group, &Shard) -> Option<T>,
    ) -> Option<T> {
        if !self.prepare_lookup(root.bytes) || !self.may_have(root) {
            return None;
        }
        let shard = self.shard(root.hash).read();
        read(shard.group(root, &self.image)?, &shard)
    }

    #[inline]
    fn key_hash(&self, root: HashedKey<'_>, suffix: &[u8]) -> u64 {
        root.hash ^ self.store.hash(suffix)
    }

    /// The newest version, as of the commit `at`, of the key that is `root` and then `suffix`.
    #[inline]
    pub fn get(&self, root: HashedKey<'_>, suffix: &[u8], at: CommitNumber) -> Option<Version<'_>> {
        let version = self.with_group(root, |group, Shard { versions, key_filter, .. }| {
            if group.is_filtered(root) && !key_filter.may_have(self.key_hash(root, suffix)) {
                return None;
            }
            versions.as_of(group.keys.locate(suffix, suffixes(versions, &self.image)).found?, at)
        })?;
        Some(Version { commit: version.commit, body: version.read(&self.image).body })
    }

    /// The last commit in this table that changed the group of `root`.
    #[inline]
    pub fn group_version(&self, root: HashedKey<'_>) -> Option<CommitNumber> {
        self.with_group(root, |group, _| Some(group.last_commit))
    }

    /// About how many keys a walk of `range` steps onto, if it looks for the escaped `kind`.
    pub fn estimate(&self, range: &KeyRange, kind: Option<&[u8]>, at: CommitNumber) -> u64 {
        let keys_in = |root: &[u8]| {
            let count = self.with_group(HashedKey::new(self.store, root), |group, shard| {
                let [start, end] = shard.places(group, range, &self.image);
                Some(Place::distance(start, end))
            });
            count.unwrap_or(0) as u64
        };
        match range.group() {
            _ if range.is_empty() => 0,
            Some(root) => keys_in(root),
            None => {
                match self.first_roots((range, Direction::Forward, kind), at, MAX_COUNTED_GROUPS) {
                    few if few.len() < MAX_COUNTED_GROUPS => {
                        few.iter().map(|root| keys_in(root)).sum()
                    }
                    _ => self.size_bytes() / USUAL_KEY_BYTES,
                }
            }
        }
    }

    /// Gives a place to the record of `commit`, whose number is above all that the table has. One
    /// thread does so at a time, and has seen to it that there is room.
    #[inline]
    #[allow(unsafe_code)]
    pub fn reserve(&self, number: CommitNumber, commit: Commit<'_>) -> Blank<'_> {
        self.tallies.last_commit.set(number);
        // SAFETY: an image serves one table at a time, and only this call changes the table's count.
        unsafe {
            self.image.take(&self.tallies.log_bytes, RECORD_HEADER_BYTES + commit.bytes().len())
        }
    }

    /// Adds a commit whose record will not be written from here.
    pub fn apply(&self, number: CommitNumber, commit: Commit<'_>) {
        let header = RecordHeader::outline(number, commit.bytes());
        self.fill(self.reserve(number, commit), &header, number, commit);
    }

    /// Copies `commit` into its place, has it indexed, and gives the whole record. Every earlier
    /// commit to the same keys has been inserted.
    pub fn fill<'a>(
        &'a self,
        place: Blank<'a>,
        header: &[u8; RECORD_HEADER_BYTES],
        number: CommitNumber,
        commit: Commit<'_>,
    ) -> &'a [u8] {
        let record = place.fill(header, commit.bytes());
        prefetch_next_record(record.as_ptr_range().end, record.len());
        // The original is read, since the copy may still be on its way to memory.
        let copy_of = |part: &[u8]| {
            let start = part.as_ptr().addr() - commit.bytes().as_ptr().addr();
            &record[RECORD_HEADER_BYTES + start..][..part.len()]
        };
        if self.is_indexed() || !self.defer(record, number, commit, copy_of) {
            self.index(number, commit, copy_of);
        }
        record
    }

    /// `copy_of` gives the place in the image of a part of `commit`.
    #[inline]
    fn index<'a, 'b>(
        &'a self,
        number: CommitNumber,
        commit: Commit<'b>,
        copy_of: impl Fn(&'b [u8]) -> &'a [u8],
    ) {
        for group in commit.groups().filter(|group| !group.is_read_only()) {
            self.insert(number, group, &copy_of);
        }
    }

    #[inline]
    fn note_tombstone(&self, write: &log::Write<'_>) {
        if write.body.is_none() && !self.has_tombstones() {
            self.has_tombstones.store(true, Ordering::Relaxed);
        }
    }

    #[inline]
    fn insert<'a, 'b>(
        &'a self,
        commit: CommitNumber,
        written: log::Group<'b>,
        copy_of: impl Fn(&'b [u8]) -> &'a [u8],
    ) {
        let (image, root) = (&*self.image, HashedKey::new(self.store, written.root));
        let mut writes = written.encoded_writes().map(|(write, bytes)| {
            self.note_tombstone(&write);
            (write.suffix, versions::Version { commit, write: image.span_of(copy_of(bytes)) })
        });
        let mut shard = self.shard(root.hash).write();
        let position = shard.enter(root, image).unwrap_or_else(|position| {
            let (suffix, version) = writes.next().expect("the group is written");
            shard.add(position, image.span_of(copy_of(root.bytes)), suffix, version);
            self.whereabouts[Self::shard_number(root.hash)].follow(&shard.positions);
            let (word, bits) = self.filter_bits(root.hash);
            word.store(word.load(Ordering::Relaxed) | bits, Ordering::Relaxed);
            shard.untallied_bytes += Shard::GROUP_BYTES;
            position
        });
        let Shard { groups, versions, key_filter, untallied_bytes, .. } = &mut *shard;
        for (suffix, version) in writes {
            let group = &mut groups[position as usize];
            // An index has no lock of its own, so commits reach it in any order.
            group.last_commit = group.last_commit.max(commit);
            let place = group.keys.locate(suffix, suffixes(versions, image));
            let address = versions.push(position, version, place.found);
            let was_filtered = group.is_filtered(root);
            group.keys.set(place, address, suffixes(versions, image));
            let mut add_to_filter = |suffix| {
                *untallied_bytes +=
                    key_filter.add(self.key_hash(root, suffix), self.capacity_bytes);
            };
            if was_filtered {
                add_to_filter(suffix);
            } else if group.is_filtered(root) {
                let all = group.keys.between(group.keys.start(), group.keys.end());
                all.map(suffixes(versions, image)).for_each(add_to_filter);
            }
            *untallied_bytes += place.found.map_or(Shard::KEY_BYTES, |_| Versions::NODE_BYTES);
        }
        if *untallied_bytes as u64 > self.capacity_bytes / TALLIES_PER_TABLE {
            self.tallies.index_bytes.add(std::mem::take(untallied_bytes) as u64);
        }
    }
}

impl Drop for Memtable {
    fn drop(&mut self) {
        // Only a store that has filled a table is likely to fill another.
        let is_full = self.size_bytes() > self.capacity_bytes && self.process.is_current();
        if let Some(factory) = self.factory.upgrade().filter(|_| is_full) {
            let shards = self.shards.iter_mut().map(|shard| std::mem::take(shard.get_mut()));
            factory.keep((Arc::clone(&self.image), shards.collect()));
        }
    }
}
