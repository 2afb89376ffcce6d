//! A table's roots in order, for scans across groups.
//!
//! A writer only notes a new root. The next such scan, or the flush, sorts those noted since.

use std::collections::BTreeSet;
use std::ops::Bound;

use kindred_format::space;
use smallvec::SmallVec;

use crate::record::{Direction, KeyRange};
use crate::sync::Mutex;

pub(super) type Root = SmallVec<[u8; 32]>;

#[derive(Default)]
pub(super) struct Roots {
    unsorted: Mutex<Vec<Root>>,
    sorted: Mutex<BTreeSet<Root>>,
}

impl Roots {
    #[inline]
    pub fn add(&self, root: &[u8]) {
        self.unsorted.lock().push(Root::from_slice(root));
    }

    /// The first `limit` roots, going in `direction`, of the groups that may have keys in `range`,
    /// which is not empty.
    pub fn first_in(&self, range: &KeyRange, direction: Direction, limit: usize) -> Vec<Root> {
        // Held throughout, so that no other scan looks while roots are in neither collection.
        let mut sorted = self.sorted.lock();
        let mut unsorted = std::mem::take(&mut *self.unsorted.lock());
        unsorted.sort_unstable();
        if sorted.is_empty() {
            *sorted = BTreeSet::from_iter(unsorted);
        } else {
            sorted.extend(unsorted);
        }
        let bounds = (Bound::Included(space::root(&range.start)), Bound::Excluded(&range.end[..]));
        let roots = sorted.range::<[u8], _>(bounds).map(|root| Root::from_slice(root));
        match direction {
            Direction::Forward => roots.take(limit).collect(),
            Direction::Backward => roots.rev().take(limit).collect(),
        }
    }
}
