//! A table's roots in order, for scans across groups.
//!
//! Writers do nothing for this. Each such scan first sorts in the groups that have come since the last.

use std::collections::BTreeSet;
use std::ops::Bound;

use kindred_format::space;
use smallvec::SmallVec;

use super::kinds::KindSlot;
use super::{Memtable, SHARDS};
use crate::record::{Direction, KeyRange};
use crate::sync::Ordering;

pub(super) type Root = SmallVec<[u8; 32]>;

/// Those of all groups, or of the groups that hold one kind.
#[derive(Default)]
pub(super) struct Roots {
    sorted: BTreeSet<Root>,
    /// The table's count of arrivals when they were last looked at.
    seen_arrivals: u64,
    /// How many of each shard's groups, or of its listings, have been looked at.
    seen: [usize; SHARDS],
}

impl Memtable {
    /// The first `limit` roots, going in `direction`, of the groups that may have keys of `kind` in
    /// `range`, which is not empty.
    pub(super) fn first_roots(
        &self,
        kind: Option<KindSlot>,
        range: &KeyRange,
        direction: Direction,
        limit: usize,
    ) -> Vec<Root> {
        let mut roots = kind.map_or(&self.roots, |slot| self.kinds.roots(slot)).lock();
        self.catch_up(&mut roots, kind);
        let bounds = (Bound::Included(space::root(&range.start)), Bound::Excluded(&range.end[..]));
        let roots = roots.sorted.range::<[u8], _>(bounds).map(|root| Root::from_slice(root));
        match direction {
            Direction::Forward => roots.take(limit).collect(),
            Direction::Backward => roots.rev().take(limit).collect(),
        }
    }

    fn catch_up(&self, roots: &mut Roots, kind: Option<KindSlot>) {
        let arrivals = self.tallies.arrivals.load(Ordering::Acquire);
        if std::mem::replace(&mut roots.seen_arrivals, arrivals) == arrivals {
            return;
        }
        let mut new = Vec::new();
        for (shard, seen) in self.shards.iter().zip(&mut roots.seen) {
            let shard = shard.read();
            let root = |at: usize| Root::from_slice(self.image.get(shard.groups[at].root));
            let len = if kind.is_some() { shard.listings.len() } else { shard.groups.len() };
            let unseen = std::mem::replace(seen, len)..len;
            match kind {
                Some(kind) => {
                    let listed = shard.listings[unseen].iter().filter(|(_, slot)| *slot == kind);
                    new.extend(listed.map(|&(position, _)| root(position as usize)));
                }
                None => new.extend(unseen.map(root)),
            }
        }
        new.sort_unstable();
        if roots.sorted.is_empty() {
            roots.sorted = BTreeSet::from_iter(new);
        } else {
            roots.sorted.extend(new);
        }
    }
}
