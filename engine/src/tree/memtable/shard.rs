//! The groups of a table whose hashes begin alike, under one lock.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use kindred_format::{CommitNumber, is_same};

use super::image::{Image, Span};
use super::sorted::{Place, SortedKeys};
use super::versions::{Address, Versions};
use crate::fs::prefetch_end;
use crate::record::{HashedKey, KeyRange};

#[derive(Default)]
pub(super) struct Shard {
    /// The low half of each group's hash, and its position in `groups`.
    positions: HashTable<(u32, u32)>,
    /// In the order in which they came, which spares a large hash table most of its misses.
    pub groups: Vec<Group>,
    pub versions: Versions,
    /// Memory that the table's total does not count yet.
    pub untallied_bytes: usize,
}

pub(super) struct Group {
    pub root: Span,
    pub last_commit: CommitNumber,
    /// The newest version of each key.
    pub keys: SortedKeys<Address>,
}

/// The hash table takes its buckets from the lowest bits, and its tags from the highest.
#[inline]
fn spread(half: u32) -> u64 {
    u64::from(half) << 32 | u64::from(half)
}

/// What follows the root in the key of each address.
#[inline(always)]
pub(super) fn suffixes<'a>(versions: &Versions, image: &'a Image) -> impl Fn(Address) -> &'a [u8] {
    |address| versions.newest(address).suffix(image)
}

impl Shard {
    /// About what a group costs beside its keys: its place in a half-empty table.
    pub const GROUP_BYTES: usize = size_of::<Group>() + 16;

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.positions.clear();
        self.groups.clear();
        self.versions.clear();
        self.untallied_bytes = 0;
    }

    #[inline]
    pub fn group(&self, root: HashedKey<'_>, image: &Image) -> Option<&Group> {
        let found = self.positions.find(spread(root.hash as u32), is(root, &self.groups, image))?;
        Some(&self.groups[found.1 as usize])
    }

    /// The position of the group of `root`. If it has none, the caller must [`add`](Self::add) it, and
    /// the error says where that will be.
    #[inline]
    pub fn enter(&mut self, root: HashedKey<'_>, image: &Image) -> Result<u32, u32> {
        let (half, position) = (root.hash as u32, self.groups.len() as u32);
        let is_it = is(root, &self.groups, image);
        match self.positions.entry(spread(half), is_it, |&(half, _)| spread(half)) {
            Entry::Occupied(found) => Ok(found.get().1),
            Entry::Vacant(vacant) => Err(vacant.insert((half, position)).get().1),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, group: Group) {
        self.groups.push(group);
        prefetch_end(&self.groups);
    }

    /// Where the keys of `range`, which overlaps `group`, start and end.
    #[inline]
    pub fn places(&self, group: &Group, range: &KeyRange, image: &Image) -> [Place<Address>; 2] {
        let (keys, root) = (&group.keys, image.get(group.root));
        let locate = |suffix| keys.locate(suffix, suffixes(&self.versions, image));
        let start = range.start.strip_prefix(root).map_or_else(|| keys.start(), locate);
        [start, range.end.strip_prefix(root).map_or_else(|| keys.end(), locate)]
    }
}

#[inline]
fn is(root: HashedKey<'_>, groups: &[Group], image: &Image) -> impl Fn(&(u32, u32)) -> bool {
    move |&(half, position)| {
        half == root.hash as u32 && is_same(image.get(groups[position as usize].root), root.bytes)
    }
}
