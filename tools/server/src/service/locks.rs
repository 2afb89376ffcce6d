//! Locks on entities, which make transactions wait for each other instead of failing.
//!
//! Transactions share the locks of what they look up. A commit waits for the older ones among them, and
//! *wounds* the younger ones, which lose all their locks and cannot write. Where that has happened lately, an
//! entity is *contended*, and readers take turns at it, oldest first, so that none has to be wounded.
//!
//! There is no deadlock, since a request waits only for an owner that is older, or that waits for nobody.
//!
//! Shared locks alone would abort all readers of a counter but one in each round, and exclusive ones would queue
//! the readers of an entity that nobody writes.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kindred_db::Key;
use kindred_wire::{Code, Fault, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// After this a commit is aborted.
const MAX_COMMIT_WAIT: Duration = Duration::from_secs(5);

/// After this a reader goes on, and shares the lock.
const MAX_READ_WAIT: Duration = Duration::from_secs(20);

/// A reader's turn ends after this, since its program may be waiting for the next reader.
const TURN: Duration = Duration::from_secs(1);

const CONTENDED_FOR: Duration = Duration::from_secs(5);
const MAX_CONTENDED: usize = 100_000;

/// For what all waiting requests hold here, and what their transactions have read.
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// The memory of one lock, with its share of the table.
pub(super) const LOCK_BYTES: usize = 320;

/// The hash of a key. Two keys that share one only wait for each other.
type Entity = u64;

/// Names an owner, and puts the oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Rank {
    /// The number of its first attempt.
    age: u64,
    number: u64,
}

impl Rank {
    /// As the id of a transaction, from which a retry takes its age.
    pub fn to_id(self) -> Vec<u8> {
        [self.age.to_be_bytes(), self.number.to_be_bytes()].concat()
    }
}

#[derive(Clone)]
pub(super) struct Locks(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    locks: HashMap<Entity, Lock>,
    owners: HashMap<Rank, Holdings>,
    /// Each with when it last was.
    contended: HashMap<Entity, Instant>,
    hasher: RandomState,
    next_number: u64,
    queued_bytes: usize,
}

#[derive(Default)]
struct Lock {
    /// Each with when it came.
    readers: Vec<(Rank, Instant)>,
    /// Those whose commits are under way.
    writers: Vec<Rank>,
    queue: Vec<Waiter>,
}

struct Waiter {
    rank: Rank,
    is_commit: bool,
    signal: Arc<Notify>,
}

#[derive(Default)]
struct Holdings {
    entities: Vec<Entity>,
    waiting_requests: usize,
    is_committing: bool,
    is_wounded: bool,
}

/// A transaction, or a commit outside any. Its locks go with it.
pub(super) struct Owner {
    pub rank: Rank,
    locks: Locks,
}

/// A request's place in the queues of the entities that it needs.
#[derive(Default)]
pub(crate) struct Place {
    queued: Option<Queued>,
    first_attempt: Option<Instant>,
    /// When to try again at the latest, if the last attempt has to be repeated.
    retry_at: Option<Instant>,
    /// What else it keeps in memory while it waits.
    pub held_bytes: usize,
}

struct Queued {
    locks: Locks,
    rank: Rank,
    entities: Vec<Entity>,
    size_bytes: usize,
    signal: Arc<Notify>,
}

impl Lock {
    fn is_read_by(&self, rank: Rank) -> bool {
        self.readers.iter().any(|(reader, _)| *reader == rank)
    }

    /// Readers go in order, and each wakes the next as it leaves the queue.
    fn wake(&self) {
        let first = self.queue.iter().map(|waiter| waiter.rank).min();
        let woken = self.queue.iter().filter(|it| it.is_commit || Some(it.rank) == first);
        woken.for_each(|waiter| waiter.signal.notify_one());
    }
}

impl Table {
    fn entities<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<Entity> {
        let mut entities = Vec::from_iter(keys.map(|key| self.hasher.hash_one(key)));
        entities.sort_unstable();
        entities.dedup();
        entities
    }

    fn leave(&mut self, entity: Entity, leave: impl FnOnce(&mut Lock)) {
        let Some(lock) = self.locks.get_mut(&entity) else { return };
        leave(lock);
        lock.wake();
        if lock.readers.is_empty() && lock.writers.is_empty() && lock.queue.is_empty() {
            self.locks.remove(&entity);
        }
    }

    fn release(&mut self, rank: Rank, entities: Vec<Entity>) {
        for entity in entities {
            self.leave(entity, |lock| {
                lock.readers.retain(|(reader, _)| *reader != rank);
                lock.writers.retain(|writer| *writer != rank);
            });
        }
    }

    /// When the last that keeps `rank` from reading `entity`, which it has not read yet, stops doing so, if nothing
    /// else happens.
    fn read_blocked_until(&self, rank: Rank, entity: Entity, deadline: Instant) -> Option<Instant> {
        let lock = self.locks.get(&entity)?;
        if !lock.writers.is_empty() || lock.queue.iter().any(|waiter| waiter.rank < rank) {
            return Some(deadline);
        }
        let has_turn = |(reader, _): &&(Rank, Instant)| {
            *reader < rank || self.owners.get(reader).is_some_and(|it| it.waiting_requests == 0)
        };
        let end = lock.readers.iter().filter(has_turn).map(|(_, since)| *since + TURN).max();
        end.filter(|_| self.contended.contains_key(&entity)).map(|end| end.min(deadline))
    }

    fn is_write_blocked(&self, rank: Rank, entity: Entity) -> bool {
        let comes_first = |&(reader, _): &(Rank, Instant)| {
            reader < rank || self.owners.get(&reader).is_some_and(|it| it.is_committing)
        };
        let is_ahead = |waiter: &Waiter| !waiter.is_commit && waiter.rank < rank;
        self.locks.get(&entity).is_some_and(|lock| {
            lock.readers.iter().any(comes_first)
                || !lock.is_read_by(rank) && lock.queue.iter().any(is_ahead)
        })
    }

    /// Notes which of the `entities` that `rank` is to write others want to read, and gives those that have.
    fn note_contention(&mut self, rank: Rank, entities: &[Entity], now: Instant) -> Vec<Rank> {
        let mut rivals = Vec::new();
        for entity in entities {
            let Some(lock) = self.locks.get(entity) else { continue };
            let earlier_rivals = rivals.len();
            rivals.extend(lock.readers.iter().map(|it| it.0).filter(|reader| *reader != rank));
            let is_wanted =
                rivals.len() > earlier_rivals || lock.queue.iter().any(|it| !it.is_commit);
            if is_wanted && self.contended.len() < MAX_CONTENDED {
                self.contended.insert(*entity, now);
            }
        }
        rivals
    }

    fn wound(&mut self, rank: Rank) {
        let Some(holdings) = self.owners.get_mut(&rank) else { return };
        holdings.is_wounded = true;
        let entities = std::mem::take(&mut holdings.entities);
        self.release(rank, entities);
    }
}

impl Locks {
    /// `seed` is random, so that an id from before a restart means nothing.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Table { next_number: seed / 2, ..Table::default() })))
    }

    /// An owner that is as old as the transaction `previous`, if that is the id of one.
    pub fn new_owner(&self, previous: &[u8]) -> Owner {
        let mut table = self.0.lock();
        table.next_number += 1;
        let number = table.next_number;
        let age = previous.first_chunk().map_or(number, |age| number.min(u64::from_be_bytes(*age)));
        let rank = Rank { age, number };
        table.owners.insert(rank, Holdings::default());
        Owner { rank, locks: self.clone() }
    }

    /// Locks `keys` for a lookup. If that has to wait, `place` says so.
    pub fn lock_to_read(&self, rank: Rank, keys: &[Key], place: &mut Place) -> Result<()> {
        let (mut table, now) = (self.0.lock(), Instant::now());
        if table.owners.get(&rank).is_some_and(|own| !own.is_wounded) {
            let deadline = *place.first_attempt.get_or_insert(now) + MAX_READ_WAIT;
            let mut entities = table.entities(keys.iter());
            entities.retain(|it| table.locks.get(it).is_none_or(|lock| !lock.is_read_by(rank)));
            let ends =
                entities.iter().filter_map(|it| table.read_blocked_until(rank, *it, deadline));
            if let Some(end) = ends.max().filter(|end| *end > now) {
                return Err(self.enqueue(&mut table, place, (rank, false), entities, end));
            }
            for entity in &entities {
                table.locks.entry(*entity).or_default().readers.push((rank, now));
            }
            table.owners.entry(rank).or_default().entities.extend(entities);
        }
        drop(table);
        place.queued = None;
        Ok(())
    }

    /// Locks `keys` for a commit. If that has to wait, `place` says so.
    pub fn lock_to_write<'a>(
        &self,
        rank: Rank,
        keys: impl Iterator<Item = &'a Key>,
        place: &mut Place,
    ) -> Result<()> {
        let (mut table, now) = (self.0.lock(), Instant::now());
        if table.owners.get(&rank).is_none_or(|own| own.is_wounded) {
            let message =
                "an older transaction has changed what this one had read; retry the transaction";
            return Err(Fault::new(Code::Aborted, message));
        }
        let entities = table.entities(keys);
        let rivals = table.note_contention(rank, &entities, now);
        if entities.iter().any(|entity| table.is_write_blocked(rank, *entity)) {
            let deadline = *place.first_attempt.get_or_insert(now) + MAX_COMMIT_WAIT;
            return Err(match now < deadline {
                true => self.enqueue(&mut table, place, (rank, true), entities, deadline),
                false => contention(),
            });
        }
        for entity in &entities {
            table.locks.entry(*entity).or_default().writers.push(rank);
        }
        rivals.into_iter().for_each(|rival| table.wound(rival));
        let own = table.owners.entry(rank).or_default();
        own.is_committing = true;
        own.entities.extend(entities);
        drop(table);
        place.queued = None;
        Ok(())
    }

    fn enqueue(
        &self,
        table: &mut Table,
        place: &mut Place,
        (rank, is_commit): (Rank, bool),
        entities: Vec<Entity>,
        retry_at: Instant,
    ) -> Fault {
        let size_bytes = entities.len() * LOCK_BYTES + place.held_bytes;
        if place.queued.is_none() && table.queued_bytes + size_bytes > MAX_QUEUED_BYTES {
            return Fault::new(
                Code::ResourceExhausted,
                "too many requests are waiting for locks; try again",
            );
        }
        place.retry_at = Some(retry_at);
        place.queued.get_or_insert_with(|| {
            table.queued_bytes += size_bytes;
            let signal = Arc::new(Notify::new());
            for entity in &entities {
                let waiter = Waiter { rank, is_commit, signal: Arc::clone(&signal) };
                table.locks.entry(*entity).or_default().queue.push(waiter);
            }
            let own = table.owners.entry(rank).or_default();
            own.waiting_requests += 1;
            // Older readers wait for its turn no longer.
            own.entities.iter().filter_map(|held| table.locks.get(held)).for_each(Lock::wake);
            Queued { locks: self.clone(), rank, entities, size_bytes, signal }
        });
        contention()
    }

    pub fn sweep(&self, now: Instant) {
        self.0.lock().contended.retain(|_, last| now - *last < CONTENDED_FOR);
    }
}

fn contention() -> Fault {
    let message = "too much contention: an older transaction has read one of these entities, and is still open; \
                   try again";
    Fault::new(Code::Aborted, message)
}

impl Place {
    pub fn is_waiting(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Returns once another attempt may succeed.
    pub async fn wait(&mut self) {
        if let (Some(retry_at), Some(queued)) = (self.retry_at.take(), &self.queued) {
            let _ = tokio::time::timeout_at(retry_at.into(), queued.signal.notified()).await;
        }
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        let mut table = self.locks.0.lock();
        table.queued_bytes -= self.size_bytes;
        table.owners.entry(self.rank).and_modify(|own| own.waiting_requests -= 1);
        for entity in &self.entities {
            table.leave(*entity, |lock| {
                lock.queue.retain(|it| !Arc::ptr_eq(&it.signal, &self.signal))
            });
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let mut table = self.locks.0.lock();
        let entities = table.owners.remove(&self.rank).unwrap_or_default().entities;
        table.release(self.rank, entities);
    }
}
