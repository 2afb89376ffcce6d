//! Where each of a shard's groups lies in its list, by the lower half of its hash.
//!
//! A search mostly reads one line of memory, and that line can be asked for ahead. A general hash
//! table reads two, one after the other.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::fs::prefetch;

const LEAST_SLOTS: usize = 8;

/// A search starts at the slot that the hash picks, and goes on to the first vacant one.
#[derive(Default)]
pub(super) struct Positions {
    /// None, or a power of two, of which at most half are taken.
    slots: Vec<Slot>,
    taken: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    /// One more than the position, and zero in a vacant slot.
    number: u32,
}

/// Where the slots of some [`Positions`] lie, or have lain. Nothing is ever read from there.
#[derive(Default)]
pub(super) struct Whereabouts {
    start: AtomicPtr<Slot>,
    len: AtomicUsize,
}

impl Whereabouts {
    #[inline]
    pub fn follow(&self, Positions { slots, .. }: &Positions) {
        if self.len.load(Relaxed) != slots.len() {
            self.start.store(slots.as_ptr().cast_mut(), Relaxed);
            self.len.store(slots.len(), Relaxed);
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: u32) {
        let home = hash as usize & self.len.load(Relaxed).saturating_sub(1);
        prefetch(self.start.load(Relaxed).wrapping_add(home).cast(), 1);
    }
}

impl Positions {
    /// What a group takes here, between growing and having grown.
    pub const GROUP_BYTES: usize = 3 * size_of::<Slot>();

    pub fn clear(&mut self) {
        self.slots.fill(Slot::default());
        self.taken = 0;
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        hash as usize & self.slots.len().saturating_sub(1)
    }

    /// The position that has `hash` and is `wanted`, or else the vacant slot where it would be.
    #[inline(always)]
    fn search(&self, hash: u32, wanted: impl Fn(u32) -> bool) -> Result<u32, usize> {
        let mut at = self.home(hash);
        while let Some(slot) = self.slots.get(at).filter(|slot| slot.number != 0) {
            if slot.hash == hash && wanted(slot.number - 1) {
                return Ok(slot.number - 1);
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
        Err(at)
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, wanted: impl Fn(u32) -> bool) -> Option<u32> {
        self.search(hash, wanted).ok()
    }

    /// As [`find`](Self::find). If there is none, `hash` gets the next position, which is the error.
    #[inline(always)]
    pub fn enter(&mut self, hash: u32, wanted: impl Fn(u32) -> bool) -> Result<u32, u32> {
        if 2 * self.taken as usize >= self.slots.len() {
            self.grow();
        }
        self.search(hash, wanted).map_err(|vacant| {
            self.taken += 1;
            self.slots[vacant] = Slot { hash, number: self.taken };
            self.taken - 1
        })
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); LEAST_SLOTS.max(2 * self.slots.len())];
        let earlier = std::mem::replace(&mut self.slots, larger);
        for slot in earlier.into_iter().filter(|slot| slot.number != 0) {
            if let Err(vacant) = self.search(slot.hash, |_| false) {
                self.slots[vacant] = slot;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_of_one_hash_and_those_at_the_end_keep_their_positions() {
        let hash =
            |position: u32| if position.is_multiple_of(3) { u32::MAX } else { position / 2 * 7919 };
        let mut positions = Positions::default();
        for _ in 0..2 {
            assert_eq!(positions.find(hash(0), |_| true), None);
            for next in 0..1000 {
                assert_eq!(positions.enter(hash(next), |found| found == next), Err(next));
            }
            for known in 0..1000 {
                assert_eq!(positions.find(hash(known), |found| found == known), Some(known));
                assert_eq!(positions.enter(hash(known), |found| found == known), Ok(known));
            }
            positions.clear();
        }
    }
}
