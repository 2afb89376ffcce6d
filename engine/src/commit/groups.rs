//! The group table: a lock and a version for each entity group in use.
//!
//! Locks are taken in order of hash, so they cannot deadlock. They are held only while a commit is
//! checked and applied: never during its sync, and never while the caller's code runs.
//!
//! The table is bounded. Forgetting a group raises its shard's floor, which stands in for the
//! version of every group that is absent, so a version never goes back.
//!
//! A *turn* asks other committers to keep off a group, or off them all, so that a transaction that keeps
//! losing can finish. Turns are advisory and expire, so no one waits for ever on a holder that is stuck.

use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;
use hashbrown::HashTable;
use kindred_format::CommitNumber;
use smallvec::SmallVec;

use crate::sync::{self, Condvar, Mutex, MutexGuard, Spin, thread};

/// One for each bit of a mask.
const SHARDS: usize = u64::BITS as usize;

/// Stands for a group. It is seeded per store, so two groups share one only by a 64-bit accident,
/// and then they merely share a lock and a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupHash(pub u64);

impl GroupHash {
    /// Sorted and distinct, as locks and turns are taken.
    #[inline]
    pub fn lock_order(hashes: impl Iterator<Item = Self>) -> SmallVec<[Self; 4]> {
        let mut hashes: SmallVec<[Self; 4]> = hashes.collect();
        hashes.sort_unstable();
        hashes.dedup();
        hashes
    }

    /// The hash table uses a hash's lowest and highest bits, so shards use others.
    #[inline]
    fn shard(self) -> usize {
        (self.0 >> 48) as usize % SHARDS
    }
}

/// The last commit that changed a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupVersion {
    Exactly(CommitNumber),
    /// The table does not remember the group.
    AtMost(CommitNumber),
}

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

pub(crate) struct GroupTable {
    shards: Box<[CachePadded<Shard>]>,
    groups_per_shard: usize,
}

struct Shard {
    state: Mutex<ShardState>,
    unlocked: Condvar,
    turn_ended: Condvar,
}

struct ShardState {
    slots: HashTable<Slot>,
    floor: CommitNumber,
    turns: Vec<Turn>,
}

struct Slot {
    hash: GroupHash,
    version: GroupVersion,
    locked: bool,
}

struct Turn {
    /// `None` for all groups.
    hash: Option<GroupHash>,
    holder: thread::ThreadId,
    deadline: Instant,
}

impl ShardState {
    #[inline]
    fn is_locked(&self, hash: Option<GroupHash>) -> bool {
        let Some(hash) = hash else { return self.slots.iter().any(|slot| slot.locked) };
        self.slots.find(hash.0, |slot| slot.hash == hash).is_some_and(|slot| slot.locked)
    }

    /// When a turn of another thread ends that a committer to `hash` has to wait for, if there is one.
    #[inline]
    fn foreign_turn(&self, hash: Option<GroupHash>, priority: Priority) -> Option<Instant> {
        let applies = |turn: &&Turn| match priority {
            Priority::Ordinary => turn.hash.is_none() || turn.hash == hash,
            Priority::HasTurn => turn.hash.is_none(),
            Priority::Internal => false,
        };
        let is_foreign = |turn: &&Turn| turn.holder != thread::current().id();
        let deadlines = self.turns.iter().filter(applies).filter(is_foreign).map(|it| it.deadline);
        deadlines.max().filter(|&deadline| sync::now() < deadline)
    }

    /// Forgets all but the `keep` unlocked groups that changed last.
    #[cold]
    fn evict(&mut self, keep: usize) {
        let evictable = |slot: &Slot| match slot.version {
            GroupVersion::Exactly(version) if !slot.locked => Some(version),
            _ => None,
        };
        let mut versions: Vec<CommitNumber> = self.slots.iter().filter_map(evictable).collect();
        let Some(last_evicted) = versions.len().checked_sub(keep + 1) else { return };
        let limit = *versions.select_nth_unstable(last_evicted).1;
        self.floor = self.floor.max(limit);
        self.slots.retain(|slot| evictable(slot).is_none_or(|version| version > limit));
        self.slots.shrink_to(4 * keep, |slot| slot.hash.0);
    }
}

impl Shard {
    /// Gives the shard's state once the group is not locked, or with `None` once none is.
    #[inline]
    fn when_unlocked(&self, hash: Option<GroupHash>) -> MutexGuard<'_, ShardState> {
        let mut spin = Spin::new();
        let mut state = self.state.lock();
        while state.is_locked(hash) {
            if spin.is_over() {
                self.unlocked.wait(&mut state);
            } else {
                drop(state);
                spin.pause();
                state = self.state.lock();
            }
        }
        state
    }

    /// Gives the shard's state once there is no [foreign turn](ShardState::foreign_turn).
    fn when_free_of_turns(
        &self,
        hash: Option<GroupHash>,
        priority: Priority,
    ) -> MutexGuard<'_, ShardState> {
        let mut spin = Spin::new();
        let mut state = self.state.lock();
        while let Some(deadline) = state.foreign_turn(hash, priority) {
            if spin.is_over() {
                self.turn_ended.wait_until(&mut state, deadline);
            } else {
                drop(state);
                spin.pause();
                state = self.state.lock();
            }
        }
        state
    }

    fn take_turn(&self, hash: Option<GroupHash>, holder: thread::ThreadId, duration: Duration) {
        let mut state = self.when_free_of_turns(hash, Priority::Ordinary);
        state.turns.retain(|turn| turn.hash != hash);
        state.turns.push(Turn { hash, holder, deadline: sync::now() + duration });
        drop(state);
        drop(self.when_unlocked(hash));
    }
}

impl GroupTable {
    /// A table for a store whose last commit is `floor`.
    pub fn new(floor: CommitNumber, groups_per_shard: usize) -> Self {
        let shard = |_| {
            let state =
                Mutex::new(ShardState { slots: HashTable::new(), floor, turns: Vec::new() });
            CachePadded::new(Shard { state, unlocked: Condvar::new(), turn_ended: Condvar::new() })
        };
        Self { shards: (0..SHARDS).map(shard).collect(), groups_per_shard }
    }

    #[inline]
    fn shard(&self, hash: GroupHash) -> &Shard {
        &self.shards[hash.shard()]
    }

    pub fn tracked_groups(&self) -> usize {
        self.shards.iter().map(|shard| shard.state.lock().slots.len()).sum()
    }

    /// Locks the groups of `hashes`, which are in lock order.
    #[inline]
    pub fn lock(&self, hashes: &[GroupHash], priority: Priority) -> Locks<'_> {
        'afresh: loop {
            let mut locks = Locks { table: self, held: SmallVec::new() };
            for &hash in hashes {
                let shard = self.shard(hash);
                let mut state = shard.when_unlocked(Some(hash));
                if state.foreign_turn(Some(hash), priority).is_some() {
                    // The turn's holder may need the locks that are already held.
                    drop((state, locks));
                    drop(shard.when_free_of_turns(Some(hash), priority));
                    continue 'afresh;
                }
                let version = GroupVersion::AtMost(state.floor);
                let entry = state.slots.entry(hash.0, |slot| slot.hash == hash, |slot| slot.hash.0);
                let slot = entry.or_insert(Slot { hash, version, locked: true }).into_mut();
                slot.locked = true;
                locks.held.push((hash, slot.version));
            }
            return locks;
        }
    }

    /// Takes the turns of `hashes`, which are in lock order, or with `None` of all groups, each for
    /// at most `duration`. On return no commit that heeds them is under way, so a snapshot is up to date.
    pub fn take_turns(&self, hashes: Option<&[GroupHash]>, duration: Duration) -> Turns<'_> {
        let taken = match hashes {
            Some(hashes) => hashes.iter().map(|&hash| (self.shard(hash), Some(hash))).collect(),
            None => self.shards.iter().map(|shard| (&**shard, None)).collect(),
        };
        let turns = Turns { taken, holder: thread::current().id() };
        turns.taken.iter().for_each(|(shard, hash)| shard.take_turn(*hash, turns.holder, duration));
        turns
    }
}

/// Locked groups. Dropping this unlocks them.
pub(crate) struct Locks<'a> {
    table: &'a GroupTable,
    held: SmallVec<[(GroupHash, GroupVersion); 4]>,
}

impl Locks<'_> {
    #[inline]
    fn position(&self, hash: GroupHash) -> usize {
        self.held.binary_search_by_key(&hash, |(hash, _)| *hash).expect("the group is locked")
    }

    #[inline]
    pub fn version(&self, hash: GroupHash) -> GroupVersion {
        self.held[self.position(hash)].1
    }

    /// Notes that `commit` has changed a group.
    #[inline]
    pub fn raise(&mut self, hash: GroupHash, commit: CommitNumber) {
        let position = self.position(hash);
        self.held[position].1 = GroupVersion::Exactly(commit);
    }
}

impl Drop for Locks<'_> {
    #[inline]
    fn drop(&mut self) {
        let limit = self.table.groups_per_shard;
        let mut overfull = 0u64;
        for &(hash, version) in &self.held {
            let shard = self.table.shard(hash);
            let mut state = shard.state.lock();
            if let Ok(mut entry) = state.slots.find_entry(hash.0, |slot| slot.hash == hash) {
                match version {
                    GroupVersion::Exactly(_) => {
                        *entry.get_mut() = Slot { hash, version, locked: false }
                    }
                    GroupVersion::AtMost(_) => drop(entry.remove()),
                }
            }
            overfull |= u64::from(state.slots.len() > limit) << hash.shard();
            drop(state);
            shard.unlocked.notify_all();
        }
        // Only now, since locked groups cannot go, and a large commit may hold most of a shard's.
        while overfull != 0 {
            self.table.shards[overfull.trailing_zeros() as usize].state.lock().evict(limit / 2);
            overfull &= overfull - 1;
        }
    }
}

/// Turns that one thread holds. Dropping this ends them.
pub(crate) struct Turns<'a> {
    taken: SmallVec<[(&'a Shard, Option<GroupHash>); 4]>,
    holder: thread::ThreadId,
}

impl Drop for Turns<'_> {
    fn drop(&mut self) {
        for &(shard, hash) in &self.taken {
            shard.state.lock().turns.retain(|turn| turn.hash != hash || turn.holder != self.holder);
            shard.turn_ended.notify_all();
        }
    }
}
