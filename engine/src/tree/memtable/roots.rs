//! A table's roots in order, for scans across groups: all of them, and those that hold each kind.
//!
//! Writers do nothing for this. Such a scan first sorts in what has come since the last.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use kindred_format::key::stored;
use kindred_format::{CommitNumber, space};
use smallvec::SmallVec;

use super::shard::Shard;
use super::{Memtable, SHARDS};
use crate::record::{Direction, KeyBuffer, KeyRange};
use crate::sync::MutexGuard;

pub(super) type Root = SmallVec<[u8; 32]>;

/// What a root takes of a set.
const ROOT_BYTES: usize = 3 * size_of::<Root>() / 2;

#[derive(Default)]
pub(super) struct Roots {
    /// By escaped kind, which is empty for all.
    by_kind: BTreeMap<KeyBuffer, BTreeSet<Root>>,
    /// All that the commits up to this one brought has been looked at.
    seen_commit: CommitNumber,
    /// How many of each shard's groups, or of its versions, have been looked at.
    seen: [usize; SHARDS],
}

/// The roots that have come, by escaped kind.
type Arrivals<'a> = BTreeMap<&'a [u8], Vec<Root>>;

impl Memtable {
    /// The first `limit` roots, going in `direction`, of the groups that may have had keys of the escaped
    /// `kind` in `range`, which is not empty, after the commit `at`.
    pub(super) fn first_roots(
        &self,
        (range, direction, kind): (&KeyRange, Direction, Option<&[u8]>),
        at: CommitNumber,
        limit: usize,
    ) -> Vec<Root> {
        let roots = self.roots_as_of(kind.is_some(), at);
        let Some(sorted) = roots.by_kind.get(kind.unwrap_or_default()) else { return Vec::new() };
        let bounds = (Bound::Included(space::root(&range.start)), Bound::Excluded(&range.end[..]));
        let roots = sorted.range::<[u8], _>(bounds).map(|root| Root::from_slice(root));
        match direction {
            Direction::Forward => roots.take(limit).collect(),
            Direction::Backward => roots.rev().take(limit).collect(),
        }
    }

    /// The escaped kinds that it may have had after the commit `at`.
    pub fn kinds(&self, at: CommitNumber) -> Vec<KeyBuffer> {
        self.roots_as_of(true, at).by_kind.keys().cloned().collect()
    }

    fn roots_as_of(&self, by_kind: bool, at: CommitNumber) -> MutexGuard<'_, Roots> {
        self.index_all();
        let (mut roots, at) = (self.roots[usize::from(by_kind)].lock(), at.min(self.last_commit()));
        if roots.seen_commit >= at {
            return roots;
        }
        let mut arrivals = Arrivals::new();
        for (shard, seen) in self.shards.iter().zip(&mut roots.seen) {
            let look = if by_kind { Self::look_at_versions } else { Self::look_at_groups };
            *seen = look(self, &shard.read(), *seen, &mut arrivals);
        }
        for (kind, mut new) in arrivals {
            new.sort_unstable();
            let sorted = roots.by_kind.entry(KeyBuffer::from_slice(kind)).or_default();
            let old_len = sorted.len();
            if sorted.is_empty() {
                *sorted = BTreeSet::from_iter(new)
            } else {
                sorted.extend(new)
            }
            self.tallies.index_bytes.add(((sorted.len() - old_len) * ROOT_BYTES) as u64);
        }
        roots.seen_commit = at;
        roots
    }

    /// Notes the groups after the first `seen`, and gives how many there are.
    fn look_at_groups<'a>(
        &'a self,
        shard: &Shard,
        seen: usize,
        arrivals: &mut Arrivals<'a>,
    ) -> usize {
        for group in &shard.groups[seen..] {
            arrivals.entry(&[]).or_default().push(Root::from_slice(self.image.get(group.root)));
        }
        shard.groups.len()
    }

    /// Likewise for the versions, of which each that is its key's first may bring a kind to a group.
    fn look_at_versions<'a>(
        &'a self,
        shard: &Shard,
        seen: usize,
        arrivals: &mut Arrivals<'a>,
    ) -> usize {
        for (group, version) in shard.versions.firsts_after(seen) {
            let root = self.image.get(shard.groups[group as usize].root);
            let kind = match space::is_index_entry(root) {
                true => None,
                false => {
                    stored::last_kind(version.suffix(&self.image)).or_else(|| stored::kind(root))
                }
            };
            let Some(roots) = kind.map(|kind| arrivals.entry(kind).or_default()) else { continue };
            if roots.last().is_none_or(|last| **last != *root) {
                roots.push(Root::from_slice(root));
            }
        }
        shard.versions.len()
    }
}
