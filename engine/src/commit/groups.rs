//! The group table: a lock and a version for each entity group.
//!
//! It has a fixed number of slots, and a group's hash picks one. Groups of one slot share its lock, and
//! the slot remembers the version of whichever changed last. Its floor stands in for those of the others,
//! so a version never goes back.
//!
//! Slots are locked in order, so they cannot deadlock. They are held only while a commit is checked and
//! applied: never during its sync, and never while the caller's code runs.
//!
//! The table is small, to stay in the processor's cache. Where a floor is later than a transaction's snapshot, the
//! memory tables are asked, and failing that the group is compared with the snapshot. So a conflict is always real.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use kindred_format::CommitNumber;
use smallvec::SmallVec;

use super::turns::{Priority, TakenTurns, Turns};
use crate::sync::{self, BriefMutex, MutexGuard};

/// So many fit in the processor's nearest caches.
const MAX_GROUP_SLOTS: usize = 1024;

/// Stands for a group. It is seeded per store, so two groups share one only by a 64-bit accident,
/// and then they merely share a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupHash(pub u64);

/// The last commit that changed a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupVersion {
    Exactly(CommitNumber),
    /// The table does not remember the group.
    AtMost(CommitNumber),
}

pub(crate) struct GroupTable {
    slots: Box<[Slot]>,
    pub turns: Turns,
}

/// The lock guards the numbers. They lie beside it so that a holder of many need not search its guards.
#[derive(Default)]
#[repr(align(32))]
struct Slot {
    lock: BriefMutex<()>,
    hash: AtomicU64,
    /// Zero while the slot remembers no group.
    version: AtomicU64,
    floor: AtomicU64,
}

impl GroupTable {
    /// The number of `slots` is a power of two.
    pub fn new(slots: usize) -> Self {
        assert!(slots.is_power_of_two() && slots <= MAX_GROUP_SLOTS);
        Self { slots: (0..slots).map(|_| Slot::default()).collect(), turns: Turns::new() }
    }

    #[inline]
    fn position(&self, hash: GroupHash) -> usize {
        (hash.0 >> 48) as usize & (self.slots.len() - 1)
    }

    pub fn tracked_groups(&self) -> usize {
        self.slots.iter().filter(|slot| slot.version.load(Relaxed) != 0).count()
    }

    /// No group has changed after this commit. All of them are locked.
    pub fn last_change(&self) -> CommitNumber {
        let each =
            self.slots.iter().map(|slot| slot.version.load(Relaxed).max(slot.floor.load(Relaxed)));
        CommitNumber::new(each.max().unwrap_or(0))
    }

    /// Locks the groups of `hashes`, once no other thread has a turn that `priority` must heed.
    #[inline]
    pub fn lock(&self, hashes: &[GroupHash], priority: Priority) -> Locks<'_> {
        self.lock_by(hashes, priority, || self.lock_slots(hashes))
    }

    /// The same, with the group of `more`, or if that is `None` with every other group.
    pub fn lock_with(
        &self,
        hashes: &[GroupHash],
        more: Option<GroupHash>,
        priority: Priority,
    ) -> Locks<'_> {
        let all =
            more.map(|more| SmallVec::<[_; 8]>::from_iter(hashes.iter().copied().chain([more])));
        self.lock_by(hashes, priority, || {
            all.as_ref().map_or_else(|| self.lock_all(), |all| self.lock_slots(all))
        })
    }

    #[inline(always)]
    fn lock_by<'a>(
        &self,
        hashes: &[GroupHash],
        priority: Priority,
        lock: impl Fn() -> Locks<'a>,
    ) -> Locks<'a> {
        loop {
            let locks = lock();
            if !self.turns.hold_back(hashes, priority) {
                return locks;
            }
            // The turn's holder may need these locks.
            drop(locks);
            self.turns.wait(hashes, priority);
        }
    }

    #[inline]
    fn lock_slots(&self, hashes: &[GroupHash]) -> Locks<'_> {
        let mut held = SmallVec::new();
        let mut lock = |position: usize| held.push(sync::lock_soon(&self.slots[position].lock));
        if let [only] = hashes {
            lock(self.position(*only));
        } else {
            let mut wanted = [0u64; MAX_GROUP_SLOTS / 64];
            let mut used_words = 0u32;
            for position in hashes.iter().map(|&hash| self.position(hash)) {
                wanted[position / 64] |= 1 << (position % 64);
                used_words |= 1 << (position / 64);
            }
            for word in set_bits(used_words.into()) {
                set_bits(wanted[word]).for_each(|bit| lock(64 * word + bit));
            }
        }
        Locks { table: self, _held: held }
    }

    /// Locks every group, whatever turns there are.
    pub fn lock_all(&self) -> Locks<'_> {
        Locks { table: self, _held: self.slots.iter().map(|slot| slot.lock.lock()).collect() }
    }

    /// Takes the turns of `hashes`, which are in order, or with `None` of all groups, each for at most
    /// `duration`. On return no commit that heeds them is under way, so a snapshot is up to date.
    pub fn take_turns(&self, hashes: Option<&[GroupHash]>, duration: Duration) -> TakenTurns<'_> {
        let turns = self.turns.take(hashes, duration);
        match hashes {
            Some(hashes) => drop(self.lock_slots(hashes)),
            None => self.slots.iter().for_each(|slot| drop(slot.lock.lock())),
        }
        turns
    }
}

#[inline]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Locked groups. Dropping this unlocks them. Only they may be asked about.
pub(crate) struct Locks<'a> {
    table: &'a GroupTable,
    _held: SmallVec<[MutexGuard<'a, ()>; 16]>,
}

impl Locks<'_> {
    #[inline]
    fn slot(&self, hash: GroupHash) -> &Slot {
        &self.table.slots[self.table.position(hash)]
    }

    #[inline]
    pub fn version(&self, hash: GroupHash) -> GroupVersion {
        let slot = self.slot(hash);
        match slot.version.load(Relaxed) {
            version @ 1.. if slot.hash.load(Relaxed) == hash.0 => {
                GroupVersion::Exactly(CommitNumber::new(version))
            }
            _ => GroupVersion::AtMost(CommitNumber::new(slot.floor.load(Relaxed))),
        }
    }

    /// Notes that `commit` has changed a group.
    #[inline]
    pub fn raise(&mut self, hash: GroupHash, commit: CommitNumber) {
        let slot = self.slot(hash);
        if slot.hash.load(Relaxed) != hash.0 {
            slot.floor.store(slot.floor.load(Relaxed).max(slot.version.load(Relaxed)), Relaxed);
            slot.hash.store(hash.0, Relaxed);
        }
        slot.version.store(commit.get(), Relaxed);
    }

    /// Notes that `commit` may have changed any group. All of them are locked.
    pub fn raise_all(&mut self, commit: CommitNumber) {
        for slot in &self.table.slots {
            slot.version.store(0, Relaxed);
            slot.floor.store(commit.get(), Relaxed);
        }
    }
}
