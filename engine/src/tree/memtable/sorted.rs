//! The keys of one group in order: a list of short sorted lists, the *leaves*.
//!
//! A group of one or two keys needs no allocation, and an insert into a group of millions moves
//! only one leaf. A search compares hints, and reads a key itself only where those are equal.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::arena::{Address, Arena};

const MAX_LEAF_LEN: usize = 128;

#[derive(Clone, Copy)]
struct Slot {
    /// Eight bytes of the key, from where those of its leaf start to differ.
    hint: u64,
    address: Address,
}

type Slots = SmallVec<[Slot; 2]>;

#[derive(Default)]
pub(super) struct SortedKeys {
    first: Slots,
    later: Option<Box<LaterLeaves>>,
}

#[derive(Default)]
struct LaterLeaves(Vec<Leaf>);

/// It has the keys from its lowest up to that of the next leaf.
struct Leaf {
    lowest: SmallVec<[u8; 32]>,
    /// How many bytes those two bounds have in common, and so every key between them.
    shared_len: usize,
    slots: Slots,
}

/// Where a key is, or would go.
#[derive(Clone, Copy)]
pub(super) struct Place {
    leaf: usize,
    index: usize,
    hint: u64,
    pub found: Option<Address>,
}

/// Hints are in the order of their keys, though different keys may have the same.
#[inline]
fn hint(suffix: &[u8], shared_len: usize) -> u64 {
    let rest = &suffix[shared_len..];
    let padded =
        || (0..).zip(rest).fold(0, |hint, (n, &byte)| hint | u64::from(byte) << (56 - 8 * n));
    rest.first_chunk().map_or_else(padded, |word| u64::from_be_bytes(*word))
}

impl SortedKeys {
    #[inline]
    fn later(&self) -> &[Leaf] {
        self.later.as_ref().map_or(&[], |later| &later.0)
    }

    #[inline]
    fn leaf(&self, position: usize) -> (&[Slot], usize) {
        match position.checked_sub(1) {
            None => (&self.first, 0),
            Some(later) => (&self.later()[later].slots, self.later()[later].shared_len),
        }
    }

    #[inline]
    fn slots_mut(&mut self, position: usize) -> &mut Slots {
        match position.checked_sub(1).zip(self.later.as_mut()) {
            Some((position, later)) => &mut later.0[position].slots,
            None => &mut self.first,
        }
    }

    #[inline]
    pub fn locate(&self, suffix: &[u8], arena: &Arena) -> Place {
        // Keys mostly arrive in order, so the end is tried first.
        let is_reached = |leaf: &Leaf| leaf.lowest[..] <= *suffix;
        let leaf = match self.later() {
            [earlier @ .., last] if !is_reached(last) => earlier.partition_point(is_reached),
            later => later.len(),
        };
        let (slots, shared_len) = self.leaf(leaf);
        let hint = hint(suffix, shared_len);
        let order =
            |slot: &Slot| slot.hint.cmp(&hint).then_with(|| arena.suffix(slot.address).cmp(suffix));
        if leaf == self.later().len() && slots.last().is_none_or(|last| order(last).is_lt()) {
            return Place { leaf, index: slots.len(), hint, found: None };
        }
        let (mut low, mut high) = (0, slots.len());
        while low < high {
            let index = low.midpoint(high);
            match order(&slots[index]) {
                Ordering::Less => low = index + 1,
                Ordering::Greater => high = index,
                Ordering::Equal => {
                    return Place { leaf, index, hint, found: Some(slots[index].address) };
                }
            }
        }
        Place { leaf, index: low, hint, found: None }
    }

    #[inline]
    pub fn start(&self) -> Place {
        Place { leaf: 0, index: 0, hint: 0, found: None }
    }

    #[inline]
    pub fn end(&self) -> Place {
        let leaf = self.later().len();
        Place { leaf, index: self.leaf(leaf).0.len(), ..self.start() }
    }

    #[inline]
    pub fn get(&self, suffix: &[u8], arena: &Arena) -> Option<Address> {
        self.locate(suffix, arena).found
    }

    /// Puts `address` at `place`, which was located since the last change.
    #[inline]
    pub fn set(&mut self, place: Place, address: Address, arena: &Arena) {
        let (slots, slot) = (self.slots_mut(place.leaf), Slot { hint: place.hint, address });
        if place.found.is_some() {
            slots[place.index] = slot;
            return;
        }
        if slots.len() == slots.inline_size() {
            slots.reserve_exact(10);
        }
        slots.insert(place.index, slot);
        if slots.len() == MAX_LEAF_LEN {
            self.split(place.leaf, arena);
        }
    }

    fn split(&mut self, position: usize, arena: &Arena) {
        let shared_len = self.leaf(position).1;
        let slots: Slots = self.slots_mut(position).drain(MAX_LEAF_LEN / 2..).collect();
        let lowest = SmallVec::from_slice(arena.suffix(slots[0].address));
        let later = &mut self.later.get_or_insert_default().0;
        later.insert(position, Leaf { lowest, shared_len, slots });
        // The bounds of both halves have drawn closer.
        for half in position.saturating_sub(1)..=position {
            let Some([leaf, next]) = later.get_mut(half..half + 2) else { continue };
            let shared_len =
                leaf.lowest.iter().zip(&next.lowest).take_while(|(a, b)| a == b).count();
            if std::mem::replace(&mut leaf.shared_len, shared_len) != shared_len {
                for slot in &mut leaf.slots {
                    slot.hint = hint(arena.suffix(slot.address), shared_len);
                }
            }
        }
    }

    /// About how many keys lie from `start` up to `end`.
    pub fn distance(start: Place, end: Place) -> usize {
        ((end.leaf - start.leaf) * (MAX_LEAF_LEN * 3 / 4) + end.index).saturating_sub(start.index)
    }

    /// The keys from `start` up to, and without, `end`, which is not before it.
    pub fn between(
        &self,
        start: Place,
        end: Place,
    ) -> impl DoubleEndedIterator<Item = Address> + Clone {
        (start.leaf..=end.leaf).flat_map(move |position| {
            let (slots, _) = self.leaf(position);
            let from = if position == start.leaf { start.index } else { 0 };
            let to = if position == end.leaf { end.index } else { slots.len() };
            slots[from..to].iter().map(|slot| slot.address)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kindred_format::CommitNumber;

    use super::*;

    #[test]
    fn keys_that_differ_early_or_late_or_only_in_length_are_kept_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random_key = || {
            let mut key = vec![7; [0, 3, 20, 40][rng.usize(..4)]];
            key.extend((0..rng.usize(..14)).map(|_| [0, 0, 7, 255][rng.usize(..4)]));
            key
        };
        let (mut keys, mut arena, mut model) =
            (SortedKeys::default(), Arena::default(), BTreeSet::new());
        for key in (0..20_000).map(|_| random_key()) {
            let place = keys.locate(&key, &arena);
            keys.set(place, arena.push(&key, CommitNumber::ZERO, None, None), &arena);
            assert_eq!(place.found.is_none(), model.insert(key));
        }
        let from = |place| keys.between(place, keys.end()).map(|address| arena.suffix(address));
        assert!(from(keys.start()).eq(model.iter().map(Vec::as_slice)));
        for key in (0..5000).map(|_| random_key()) {
            let expected = model.range(key.clone()..).next().map(Vec::as_slice);
            assert_eq!(from(keys.locate(&key, &arena)).next(), expected);
        }
    }
}
