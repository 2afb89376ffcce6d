//! The memory table: every version of every key that one log's commits wrote.
//!
//! It is hashed by group and sorted within each, so gets and writes never search among groups.
//! One thread applies commits at a time, in order, while any number read.

mod arena;
mod cursor;
mod kinds;
mod roots;
mod sorted;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam::utils::CachePadded;
use hashbrown::HashTable;
use kindred_format::key::stored;
use kindred_format::log::{self, Commit, RECORD_HEADER_BYTES, Write};
use kindred_format::manifest::LogRef;
use kindred_format::{CommitNumber, StoreId, space};

use self::arena::{Address, Arena};
pub(super) use self::cursor::TableCursor;
use self::kinds::{KindSlot, Kinds};
use self::roots::Roots;
use self::sorted::{Place, SortedKeys};
use super::SegmentFactory;
use crate::files::FileName;
use crate::record::{Direction, HashedKey, KeyRange, Version};
use crate::sync::{Counter, RwLock, Watermark};

const SHARDS: usize = 32;

/// About what a group costs beside its keys: its slot in a half-empty table, and in `roots`.
const GROUP_OVERHEAD_BYTES: usize = 2 * size_of::<Group>() + 64;

/// What a key costs beside its versions: its hint and address in a list that is partly empty.
const KEY_OVERHEAD_BYTES: usize = 3 * size_of::<Address>();

/// An estimate counts the keys of this many groups. More are taken for the whole table.
const MAX_COUNTED_GROUPS: usize = 16;
const USUAL_KEY_BYTES: u64 = 256;

pub(crate) struct Memtable {
    /// The log that holds the same commits.
    pub log: LogRef,
    log_path: PathBuf,
    store: StoreId,
    capacity_bytes: u64,
    /// How many bytes of records the disk has set aside in the log.
    log_room_bytes: AtomicU64,
    /// Whether it takes no more commits, though it is not full.
    is_sealed: AtomicBool,
    shards: Box<[CachePadded<RwLock<Shard>>]>,
    /// A bit for each group's hash, so that most misses take no lock.
    filter: Box<[AtomicU64]>,
    roots: Roots,
    kinds: Kinds,
    tallies: CachePadded<Tallies>,
}

#[derive(Default)]
struct Tallies {
    last_commit: Watermark,
    memory_bytes: Counter,
    log_bytes: Counter,
    tombstones: Counter,
    ticks_with_tombstones: Counter,
}

#[derive(Default)]
struct Shard {
    arena: Arena,
    groups: HashTable<Group>,
}

struct Group {
    hash: u64,
    /// A node whose suffix is the root's stored key.
    root: Address,
    last_commit: CommitNumber,
    /// A bit for the slot of each kind that it has.
    kinds: u64,
    /// The newest node of each key.
    keys: SortedKeys,
}

impl Shard {
    #[inline]
    fn group(&self, root: HashedKey<'_>) -> Option<&Group> {
        self.groups.find(root.hash, |group| group.is(root, &self.arena))
    }
}

impl Group {
    #[inline]
    fn is(&self, root: HashedKey<'_>, arena: &Arena) -> bool {
        self.hash == root.hash && arena.suffix(self.root) == root.bytes
    }

    /// Where the keys of `range`, which overlaps the group of `root`, start and end.
    #[inline]
    fn places(&self, root: &[u8], range: &KeyRange, arena: &Arena) -> (Place, Place) {
        let locate = |suffix| self.keys.locate(suffix, arena);
        let start = range.start.strip_prefix(root).map_or_else(|| self.keys.start(), locate);
        (start, range.end.strip_prefix(root).map_or_else(|| self.keys.end(), locate))
    }
}

impl Memtable {
    /// An empty table that is full once it has more than `capacity_bytes`.
    pub fn new(factory: &SegmentFactory, log: LogRef, capacity_bytes: u64) -> Self {
        let filter_words = (capacity_bytes / 1024).clamp(1, 1 << 16).next_power_of_two();
        Self {
            log,
            log_path: factory.folder.path_of(FileName::Log(log.number)),
            store: factory.store,
            capacity_bytes,
            log_room_bytes: AtomicU64::new(0),
            is_sealed: AtomicBool::new(false),
            shards: (0..SHARDS).map(|_| CachePadded::default()).collect(),
            filter: (0..filter_words).map(|_| AtomicU64::new(0)).collect(),
            roots: Roots::default(),
            kinds: Kinds::default(),
            tallies: CachePadded::default(),
        }
    }

    pub fn last_commit(&self) -> CommitNumber {
        self.tallies.last_commit.get()
    }

    pub fn memory_bytes(&self) -> u64 {
        self.tallies.memory_bytes.get()
    }

    /// The size of the log's commit records.
    pub fn log_bytes(&self) -> u64 {
        self.tallies.log_bytes.get()
    }

    pub fn has_tombstones(&self) -> bool {
        self.tallies.tombstones.get() > 0
    }

    /// Counts a tick of the store's clock, and gives how many have passed since the first delete.
    pub fn tick(&self) -> u64 {
        self.tallies.ticks_with_tombstones.add(self.has_tombstones().into())
    }

    /// The size that counts against the write buffer, which bounds both memory and replay.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.memory_bytes().max(self.log_bytes())
    }

    /// Whether commits have to go to another table.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.size_bytes() > self.capacity_bytes || self.is_sealed.load(Ordering::Relaxed)
    }

    pub fn seal(&self) {
        self.is_sealed.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn has_log_room(&self, commit_bytes: usize) -> bool {
        let record_bytes = (RECORD_HEADER_BYTES + commit_bytes) as u64;
        self.log_bytes() + record_bytes <= self.log_room_bytes.load(Ordering::Relaxed)
    }

    pub fn allow_log_bytes(&self, record_bytes: u64) {
        self.log_room_bytes.fetch_max(record_bytes, Ordering::Relaxed);
    }

    /// The hash table uses a hash's lowest and highest bits, so shards and the filter use others.
    #[inline]
    fn shard(&self, hash: u64) -> &RwLock<Shard> {
        &self.shards[(hash >> 48) as usize % SHARDS]
    }

    #[inline]
    fn filter_bit(&self, hash: u64) -> (&AtomicU64, u64) {
        (&self.filter[(hash >> 30) as usize & (self.filter.len() - 1)], 1 << (hash >> 24 & 63))
    }

    /// Runs `read` on a group, if the table has it. A reader learns a commit's number only after
    /// the commit is applied, and that orders these relaxed loads after the filter's stores.
    #[inline]
    fn with_group<T>(
        &self,
        root: HashedKey<'_>,
        read: impl FnOnce(&Group, &Arena) -> Option<T>,
    ) -> Option<T> {
        let (word, bit) = self.filter_bit(root.hash);
        if word.load(Ordering::Relaxed) & bit == 0 {
            return None;
        }
        let shard = self.shard(root.hash).read();
        read(shard.group(root)?, &shard.arena)
    }

    /// The newest version, as of the commit `at`, of the key that is `root` and then `suffix`.
    #[inline]
    pub fn get(&self, root: HashedKey<'_>, suffix: &[u8], at: CommitNumber) -> Option<Version> {
        self.with_group(root, |group, arena| {
            let node = arena.node_as_of(group.keys.get(suffix, arena)?, at)?;
            Some(Version::new(node.commit, node.body))
        })
    }

    /// The last commit in this table that changed the group of `root`.
    #[inline]
    pub fn group_version(&self, root: HashedKey<'_>) -> Option<CommitNumber> {
        self.with_group(root, |group, _| Some(group.last_commit))
    }

    /// All the table's kinds, escaped, unless it may have more than it lists.
    pub fn listed_kinds(&self) -> Option<impl Iterator<Item = &[u8]>> {
        self.kinds.all()
    }

    fn roots_of(&self, kind: Option<KindSlot>) -> &Roots {
        kind.map_or(&self.roots, |slot| self.kinds.roots(slot))
    }

    /// About how many keys a walk of `range` steps onto, if it looks for the escaped `kind`.
    pub fn estimate(&self, range: &KeyRange, kind: Option<&[u8]>) -> u64 {
        let keys_in = |root: &[u8]| {
            let count = self.with_group(HashedKey::new(self.store, root), |group, arena| {
                let (start, end) = group.places(root, range, arena);
                Some(SortedKeys::distance(start, end))
            });
            count.unwrap_or(0) as u64
        };
        match (range.group(), kind.map(|kind| self.kinds.find(kind))) {
            (_, Some(None)) => 0,
            _ if range.is_empty() => 0,
            (Some(root), _) => keys_in(root),
            (None, slot) => {
                let roots = self.roots_of(slot.flatten());
                match roots.first_in(range, Direction::Forward, MAX_COUNTED_GROUPS) {
                    few if few.len() < MAX_COUNTED_GROUPS => {
                        few.iter().map(|root| keys_in(root)).sum()
                    }
                    _ => self.memory_bytes() / USUAL_KEY_BYTES,
                }
            }
        }
    }

    /// Adds the writes of `commit`, whose number is above all that the table has.
    pub fn apply(&self, number: CommitNumber, commit: Commit<'_>) {
        let written = commit.groups().filter(|group| !group.is_read_only());
        let added_bytes: usize = written.map(|group| self.apply_group(number, group)).sum();
        self.tallies.memory_bytes.add(added_bytes as u64);
        self.tallies.log_bytes.add((RECORD_HEADER_BYTES + commit.bytes().len()) as u64);
        self.tallies.last_commit.set(number);
    }

    /// Gives the bytes of memory that the writes took.
    #[inline]
    fn apply_group(&self, number: CommitNumber, written: log::Group<'_>) -> usize {
        let root = HashedKey::new(self.store, written.root);
        let mut shard = self.shard(root.hash).write();
        let Shard { arena, groups } = &mut *shard;
        let (arena_bytes, mut overhead_bytes) = (arena.used_bytes(), 0);

        let entry = groups.entry(root.hash, |group| group.is(root, arena), |group| group.hash);
        let mut entry = entry.or_insert_with(|| {
            let (word, bit) = self.filter_bit(root.hash);
            word.fetch_or(bit, Ordering::Relaxed);
            self.roots.add(root.bytes);
            overhead_bytes += GROUP_OVERHEAD_BYTES + root.bytes.len();
            let (hash, keys) = (root.hash, SortedKeys::default());
            Group {
                hash,
                root: arena.push(root.bytes, number, None, None),
                last_commit: number,
                kinds: 0,
                keys,
            }
        });
        let group = entry.get_mut();
        group.last_commit = number;
        for Write { suffix, body } in written.writes() {
            let place = group.keys.locate(suffix, arena);
            if place.found.is_none() {
                overhead_bytes += KEY_OVERHEAD_BYTES + self.note_kind(group, root.bytes, suffix);
            }
            if body.is_none() {
                self.tallies.tombstones.add(1);
            }
            group.keys.set(place, arena.push(suffix, number, body, place.found), arena);
        }
        arena.used_bytes() - arena_bytes + overhead_bytes
    }

    /// Lists `group` under the kind of a key that is new to it, and gives the bytes that this took.
    #[inline]
    fn note_kind(&self, group: &mut Group, root: &[u8], suffix: &[u8]) -> usize {
        let kind = match suffix {
            [] => stored::kind(root),
            _ if space::is_index_entry(root) => None,
            _ => stored::last_kind(suffix),
        };
        match kind.map(|kind| self.kinds.note(kind)) {
            Some(slot) if group.kinds & slot.mask() == 0 => {
                group.kinds |= slot.mask();
                self.kinds.roots(slot).add(root);
                size_of::<roots::Root>() + root.len()
            }
            _ => 0,
        }
    }
}
