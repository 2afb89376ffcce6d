//! The keys of one group in order: a list of short sorted lists, the *leaves*.
//!
//! A group of one or two keys needs no allocation, and an insert into a group of millions moves
//! only one leaf. A search compares hints, and reads a key itself only where those are equal:
//! the list holds addresses, and each call is told how to find the key of one.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::fs::prefetch;
use crate::record::hint;

const MAX_LEAF_LEN: usize = 128;

#[derive(Clone, Copy)]
struct Slot<A> {
    /// Eight bytes of the key, from where those of its leaf start to differ.
    hint: u64,
    address: A,
}

type Slots<A> = SmallVec<[Slot<A>; 2]>;

pub(super) struct SortedKeys<A> {
    first: Slots<A>,
    later: Option<Box<LaterLeaves<A>>>,
}

struct LaterLeaves<A>(Vec<Leaf<A>>);

/// It has the keys from its lowest up to that of the next leaf.
struct Leaf<A> {
    lowest: SmallVec<[u8; 32]>,
    /// How many bytes those two bounds have in common, and so every key between them.
    shared_len: usize,
    slots: Slots<A>,
}

/// Where a key is, or would go.
#[derive(Clone, Copy)]
pub(super) struct Place<A> {
    leaf: usize,
    index: usize,
    hint: u64,
    pub found: Option<A>,
}

impl<A> Place<A> {
    /// About how many keys lie from `start` up to `end`.
    pub fn distance(start: Self, end: Self) -> usize {
        ((end.leaf - start.leaf) * (MAX_LEAF_LEN * 3 / 4) + end.index).saturating_sub(start.index)
    }
}

impl<A: Copy> SortedKeys<A> {
    /// The list of one key.
    #[inline(always)]
    pub fn of(suffix: &[u8], address: A) -> Self {
        Self {
            first: Slots::from_buf_and_len([Slot { hint: hint(suffix, 0), address }; 2], 1),
            later: None,
        }
    }

    #[inline]
    pub fn has_been_split(&self) -> bool {
        self.later.is_some()
    }

    #[inline]
    fn later(&self) -> &[Leaf<A>] {
        self.later.as_ref().map_or(&[], |later| &later.0)
    }

    #[inline]
    fn leaf(&self, position: usize) -> (&[Slot<A>], usize) {
        match position.checked_sub(1) {
            None => (&self.first, 0),
            Some(later) => (&self.later()[later].slots, self.later()[later].shared_len),
        }
    }

    #[inline]
    fn slots_mut(&mut self, position: usize) -> &mut Slots<A> {
        match position.checked_sub(1).zip(self.later.as_mut()) {
            Some((position, later)) => &mut later.0[position].slots,
            None => &mut self.first,
        }
    }

    #[inline(always)]
    pub fn locate<'a>(&self, suffix: &[u8], key_of: impl Fn(A) -> &'a [u8]) -> Place<A> {
        // Keys mostly arrive in order, so the end is tried first.
        let is_reached = |leaf: &Leaf<A>| leaf.lowest[..] <= *suffix;
        let leaf = match self.later() {
            [earlier @ .., last] if !is_reached(last) => earlier.partition_point(is_reached),
            later => later.len(),
        };
        let (slots, shared_len) = self.leaf(leaf);
        if leaf < self.later().len() {
            // Each step of the search would wait for memory in turn.
            prefetch(slots.as_ptr().cast(), size_of_val(slots));
        }
        let hint = hint(suffix, shared_len);
        let mut index = match slots.last() {
            Some(last) if last.hint < hint => slots.len(),
            _ => slots.partition_point(|slot| slot.hint < hint),
        };
        let mut high = index + slots[index..].partition_point(|slot| slot.hint == hint);
        let mut middle = high.saturating_sub(1);
        while index < high {
            match key_of(slots[middle].address).cmp(suffix) {
                Ordering::Less => index = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => {
                    return Place { leaf, index: middle, hint, found: Some(slots[middle].address) };
                }
            }
            middle = index.midpoint(high);
        }
        Place { leaf, index, hint, found: None }
    }

    #[inline]
    pub fn start(&self) -> Place<A> {
        Place { leaf: 0, index: 0, hint: 0, found: None }
    }

    #[inline]
    pub fn end(&self) -> Place<A> {
        let leaf = self.later().len();
        Place { leaf, index: self.leaf(leaf).0.len(), ..self.start() }
    }

    /// Puts `address` at `place`, which was located since the last change.
    #[inline]
    pub fn set<'a>(&mut self, place: Place<A>, address: A, key_of: impl Fn(A) -> &'a [u8]) {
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
            self.split(place.leaf, key_of);
        }
    }

    fn split<'a>(&mut self, position: usize, key_of: impl Fn(A) -> &'a [u8]) {
        let shared_len = self.leaf(position).1;
        let slots: Slots<A> = self.slots_mut(position).drain(MAX_LEAF_LEN / 2..).collect();
        let lowest = SmallVec::from_slice(key_of(slots[0].address));
        let later = &mut self.later.get_or_insert_with(|| LaterLeaves(Vec::new()).into()).0;
        later.insert(position, Leaf { lowest, shared_len, slots });
        // The bounds of both halves have drawn closer.
        for half in position.saturating_sub(1)..=position {
            let Some([leaf, next]) = later.get_mut(half..half + 2) else { continue };
            let shared_len =
                leaf.lowest.iter().zip(&next.lowest).take_while(|(a, b)| a == b).count();
            if std::mem::replace(&mut leaf.shared_len, shared_len) != shared_len {
                for slot in &mut leaf.slots {
                    slot.hint = hint(key_of(slot.address), shared_len);
                }
            }
        }
    }

    /// The keys from `start` up to, and without, `end`, which is not before it.
    pub fn between(
        &self,
        start: Place<A>,
        end: Place<A>,
    ) -> impl DoubleEndedIterator<Item = A> + Clone {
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

    use super::*;

    #[test]
    fn keys_that_differ_early_or_late_or_only_in_length_are_kept_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random_key = || {
            let mut key = vec![7; [0, 3, 20, 40][rng.usize(..4)]];
            key.extend((0..rng.usize(..14)).map(|_| [0, 0, 7, 255][rng.usize(..4)]));
            key
        };
        let all: Vec<_> = (0..20_000).map(|_| random_key()).collect();
        let (mut keys, mut model, key_of) = (
            SortedKeys::of(&all[0], 0),
            BTreeSet::from([all[0].clone()]),
            |at: usize| &all[at][..],
        );
        for (address, key) in all.iter().enumerate() {
            let place = keys.locate(key, key_of);
            keys.set(place, address, key_of);
            assert_eq!(place.found.is_none(), model.insert(key.clone()));
        }
        let from = |place| keys.between(place, keys.end()).map(key_of);
        assert!(from(keys.start()).eq(model.iter().map(Vec::as_slice)));
        for key in (0..5000).map(|_| random_key()) {
            let expected = model.range(key.clone()..).next().map(Vec::as_slice);
            assert_eq!(from(keys.locate(&key, key_of)).next(), expected);
        }
    }
}
