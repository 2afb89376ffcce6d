//! The keys of one group in order: a list of short sorted lists.
//!
//! A group of one or two keys needs no allocation, and an insert into a group of millions moves
//! only one short list.

use smallvec::SmallVec;

use super::arena::{Address, Arena};

const MAX_LEAF_LEN: usize = 128;

type Leaf = SmallVec<[Address; 2]>;

/// No leaf is empty.
#[derive(Default)]
pub(super) struct SortedKeys {
    leaves: SmallVec<[Leaf; 1]>,
}

/// Where a key is, or would go.
#[derive(Clone, Copy)]
pub(super) struct Place {
    leaf: usize,
    index: usize,
    pub found: Option<Address>,
}

impl SortedKeys {
    #[inline]
    pub fn locate(&self, suffix: &[u8], arena: &Arena) -> Place {
        let ends_below = |leaf: &Leaf| leaf.last().is_some_and(|&last| arena.suffix(last) < suffix);
        // Keys mostly arrive in order, so the end is tried first.
        if self.leaves.last().is_none_or(ends_below) {
            return self.end();
        }
        let leaf = self.leaves[..self.leaves.len() - 1].partition_point(ends_below);
        match self.leaves[leaf].binary_search_by(|&address| arena.suffix(address).cmp(suffix)) {
            Ok(index) => Place { leaf, index, found: Some(self.leaves[leaf][index]) },
            Err(index) => Place { leaf, index, found: None },
        }
    }

    #[inline]
    pub fn end(&self) -> Place {
        let leaf = self.leaves.len().saturating_sub(1);
        Place { leaf, index: self.leaves.last().map_or(0, Leaf::len), found: None }
    }

    #[inline]
    pub fn get(&self, suffix: &[u8], arena: &Arena) -> Option<Address> {
        self.locate(suffix, arena).found
    }

    /// Puts `address` at `place`, which was located since the last change.
    #[inline]
    pub fn set(&mut self, place: Place, address: Address) {
        if self.leaves.is_empty() {
            self.leaves.push(Leaf::new());
        }
        let leaf = &mut self.leaves[place.leaf];
        if place.found.is_some() {
            leaf[place.index] = address;
            return;
        }
        if leaf.len() == leaf.inline_size() {
            leaf.reserve(10);
        }
        leaf.insert(place.index, address);
        if leaf.len() == MAX_LEAF_LEN {
            let upper_half = Leaf::from_slice(&leaf[MAX_LEAF_LEN / 2..]);
            leaf.truncate(MAX_LEAF_LEN / 2);
            self.leaves.insert(place.leaf + 1, upper_half);
        }
    }

    /// About how many keys lie from `start` up to `end`.
    pub fn distance(start: Place, end: Place) -> usize {
        ((end.leaf - start.leaf) * (MAX_LEAF_LEN * 3 / 4) + end.index).saturating_sub(start.index)
    }

    /// The keys from `start` up to, and without, `end`, which is not before it.
    pub fn between(&self, start: Place, end: Place) -> impl DoubleEndedIterator<Item = Address> {
        let leaves = self.leaves.iter().enumerate().take(end.leaf + 1).skip(start.leaf);
        leaves.flat_map(move |(position, leaf)| {
            let from = if position == start.leaf { start.index } else { 0 };
            let to = if position == end.leaf { end.index } else { leaf.len() };
            leaf[from..to].iter().copied()
        })
    }
}
