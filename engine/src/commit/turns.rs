//! A *turn* asks other committers to keep off a group, or off them all, so that a transaction that keeps
//! losing can finish. Turns are advisory and expire, so no one waits for ever on a holder that is stuck.
//!
//! Threads that fight over a few groups do less together than one does alone, so in an unsynced store one that
//! keeps losing also sleeps for a moment.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;

use super::GroupHash;
use crate::sync::{
    self, AtomicBool, BriefMutex, Condvar, Counter, MutexGuard, Ordering, Spin, thread,
};

/// Whether a committer waits for other threads' turns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    Ordinary,
    /// It has turns of its own, and waits only for a turn on all groups. Two such would otherwise
    /// wait for each other's to expire.
    HasTurn,
    /// It changes no group that a transaction could be waiting to commit.
    Internal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Thread(thread::ThreadId),
    Guest(u64),
}

thread_local!(static GUEST: Cell<Option<u64>> = const { Cell::new(None) });

/// Has this thread take, keep and end the turns of a guest's thread from now on.
pub(crate) fn act_for(guest: u64) {
    GUEST.set(Some(guest));
}

impl Holder {
    fn current() -> Self {
        GUEST.get().map_or_else(|| Self::Thread(thread::current().id()), Self::Guest)
    }
}

/// Those who have stepped aside come back about this far apart, unless there are more than `MAX_STEPS` of them.
const STEP_ASIDE: Duration = Duration::from_micros(300);
const MAX_STEPS: u64 = 8;

pub(crate) struct Turns {
    /// How many threads have stepped aside.
    aside: CachePadded<Counter>,
    /// Whether `taken` has any. A taker locks its groups after setting this, and so committers see it.
    are_any: AtomicBool,
    /// In order of hash, after any turn on all groups.
    taken: BriefMutex<Vec<Turn>>,
    ended: Condvar,
}

struct Turn {
    /// `None` for all groups.
    hash: Option<GroupHash>,
    holder: Holder,
    deadline: Instant,
}

/// When the last turn of another thread ends that a committer to `hashes` has to wait for, if there is one.
fn foreign_turn(taken: &[Turn], hashes: &[GroupHash], priority: Priority) -> Option<Instant> {
    let (heeds_all, heeded) = match priority {
        Priority::Ordinary => (true, hashes),
        Priority::HasTurn => (true, &[][..]),
        Priority::Internal => (false, &[][..]),
    };
    let heeded = heeded.iter().copied().map(Some).chain(heeds_all.then_some(None));
    let turns = heeded.filter_map(|hash| taken.binary_search_by_key(&hash, |turn| turn.hash).ok());
    let foreign = turns.map(|at| &taken[at]).filter(|turn| turn.holder != Holder::current());
    foreign.map(|turn| turn.deadline).max().filter(|&deadline| sync::now() < deadline)
}

impl Turns {
    pub fn new() -> Self {
        Self {
            aside: CachePadded::default(),
            are_any: AtomicBool::new(false),
            taken: BriefMutex::default(),
            ended: Condvar::new(),
        }
    }

    /// Whether a committer to `hashes`, which it has locked, has to [`wait`](Self::wait).
    #[inline]
    pub fn hold_back(&self, hashes: &[GroupHash], priority: Priority) -> bool {
        self.are_any.load(Ordering::Relaxed)
            && foreign_turn(&self.taken.lock(), hashes, priority).is_some()
    }

    pub fn wait(&self, hashes: &[GroupHash], priority: Priority) {
        drop(self.when_free(hashes, priority));
    }

    fn when_free(&self, hashes: &[GroupHash], priority: Priority) -> MutexGuard<'_, Vec<Turn>> {
        let (mut spin, mut taken) = (Spin::new(), self.taken.lock());
        while let Some(deadline) = foreign_turn(&taken, hashes, priority) {
            if spin.is_over() {
                self.ended.wait_until(&mut taken, deadline);
            } else {
                drop(taken);
                spin.pause();
                taken = self.taken.lock();
            }
        }
        taken
    }

    /// Takes the turns of `hashes` one by one, in their order, or with `None` that of all groups.
    pub fn take(&self, hashes: Option<&[GroupHash]>, duration: Duration) -> TakenTurns<'_> {
        let holder = Holder::current();
        let each = hashes.into_iter().flatten().copied().map(Some);
        for hash in each.chain(hashes.is_none().then_some(None)) {
            let mut taken = self.when_free(hash.as_slice(), Priority::Ordinary);
            let turn = Turn { hash, holder, deadline: sync::now() + duration };
            match taken.binary_search_by_key(&hash, |turn| turn.hash) {
                Ok(expired) => taken[expired] = turn,
                Err(position) => taken.insert(position, turn),
            }
            self.are_any.store(true, Ordering::Relaxed);
        }
        TakenTurns { turns: self, holder }
    }

    /// Has those of this thread last for `duration` from now.
    pub fn renew(&self, duration: Duration) {
        let mut taken = self.taken.lock();
        let own = taken.iter_mut().filter(|turn| turn.holder == Holder::current());
        own.for_each(|turn| turn.deadline = sync::now() + duration);
    }

    /// Leaves some hot groups to the others for a while.
    pub fn step_aside(&self) {
        thread::sleep(STEP_ASIDE * self.aside.add(1).min(MAX_STEPS) as u32);
        self.aside.add(1u64.wrapping_neg());
    }

    /// Ends those of this thread.
    pub fn end(&self) {
        self.end_if(|turn| turn.holder == Holder::current());
    }

    /// Spares committers the turns of guests that have died.
    pub fn end_expired(&self) {
        if self.are_any.load(Ordering::Relaxed) {
            self.end_if(|turn| turn.deadline <= sync::now());
        }
    }

    fn end_if(&self, ends: impl Fn(&Turn) -> bool) {
        let mut taken = self.taken.lock();
        taken.retain(|turn| !ends(turn));
        self.are_any.store(!taken.is_empty(), Ordering::Relaxed);
        drop(taken);
        self.ended.notify_all();
    }
}

/// The turns that one thread holds. Dropping this ends them.
pub(crate) struct TakenTurns<'a> {
    turns: &'a Turns,
    holder: Holder,
}

impl TakenTurns<'_> {
    /// Leaves them until they are ended or expire.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for TakenTurns<'_> {
    fn drop(&mut self) {
        self.turns.end_if(|turn| turn.holder == self.holder);
    }
}
