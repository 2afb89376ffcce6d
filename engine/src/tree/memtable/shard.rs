//! The groups of a table whose hashes begin alike, under one lock.

use kindred_format::{CommitNumber, is_same, space};

use super::image::{Image, Span};
use super::key_filter::KeyFilter;
use super::positions::Positions;
use super::sorted::{Place, SortedKeys};
use super::versions::{Address, Version, Versions};
use crate::fs::prefetch_end;
use crate::record::{HashedKey, KeyRange};

#[derive(Default)]
pub(super) struct Shard {
    pub positions: Positions,
    /// In the order in which they came, which spares a large hash table most of its misses.
    pub groups: Vec<Group>,
    pub versions: Versions,
    /// It has every key of each group that [`is_filtered`](Group::is_filtered).
    pub key_filter: KeyFilter,
    /// Memory that the table's total does not count yet.
    pub untallied_bytes: usize,
}

pub(super) struct Group {
    pub root: Span,
    pub last_commit: CommitNumber,
    /// The newest version of each key.
    pub keys: SortedKeys<Address>,
}

impl Group {
    /// An index is read in ranges, which a filter does not help.
    #[inline]
    pub fn is_filtered(&self, root: HashedKey<'_>) -> bool {
        self.keys.has_been_split() && !space::is_index_entry(root.bytes)
    }
}

/// What follows the root in the key of each address.
#[inline(always)]
pub(super) fn suffixes<'a>(versions: &Versions, image: &'a Image) -> impl Fn(Address) -> &'a [u8] {
    |address| versions.newest(address).suffix(image)
}

impl Shard {
    /// About what a group costs with its first key.
    pub const GROUP_BYTES: usize =
        size_of::<Group>() + Positions::GROUP_BYTES + Versions::NODE_BYTES;

    /// What each further key costs: a version, and its hint and address in a list that is partly empty.
    pub const KEY_BYTES: usize = Versions::NODE_BYTES + 24;

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.positions.clear();
        self.groups.clear();
        self.versions.clear();
        self.key_filter.clear();
        self.untallied_bytes = 0;
    }

    #[inline]
    pub fn group(&self, root: HashedKey<'_>, image: &Image) -> Option<&Group> {
        let found = self.positions.find(root.hash as u32, is(root, &self.groups, image))?;
        Some(&self.groups[found as usize])
    }

    /// The position of the group of `root`. If it has none, the caller must [`add`](Self::add) it, and
    /// the error says where that will be.
    #[inline]
    pub fn enter(&mut self, root: HashedKey<'_>, image: &Image) -> Result<u32, u32> {
        self.positions.enter(root.hash as u32, is(root, &self.groups, image))
    }

    #[inline(always)]
    pub fn add(&mut self, position: u32, root: Span, suffix: &[u8], version: Version) {
        let (address, last_commit) = (self.versions.push(position, version, None), version.commit);
        // A push would build the group aside, and read it back before its stores have settled.
        let group = || Group { root, last_commit, keys: SortedKeys::of(suffix, address) };
        self.groups.extend(std::iter::once_with(group));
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
fn is(root: HashedKey<'_>, groups: &[Group], image: &Image) -> impl Fn(u32) -> bool {
    move |position| is_same(image.get(groups[position as usize].root), root.bytes)
}
