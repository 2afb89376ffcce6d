//! Numbers commits, applies them to the memory table, and gets them into the log.
//!
//! A commit is *applied* once it has its number and is in the table, *acknowledged* once it is as
//! safe as the store's durability asks, and *durable* once it is synced. Each of the three only
//! ever covers a prefix of the commits.
//!
//! Whoever waits for an acknowledgement while nobody is writing becomes the writer, and writes and
//! syncs for all. After a failed write or sync nothing more is written, since a retried sync lies.

use std::sync::Arc;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;
use kindred_format::log::{Commit, Payload, RecordHeader, RecordKind};
use kindred_format::manifest::LogRef;

use crate::files::log::LogFile;
use crate::sync::{self, AtomicBool, Condvar, Mutex, MutexGuard, Ordering, Spin, Watermark};
use crate::tree::{DeadRanges, Memtable};
use crate::{Durability, Error, Result};

/// A buffer that has grown past this is freed rather than used again.
const MAX_KEPT_BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct Journal {
    durability: Durability,
    tail: CachePadded<Mutex<Tail>>,
    written: Condvar,
    applied: CachePadded<Watermark>,
    acknowledged: CachePadded<Watermark>,
    /// Mirrors `Tail::writing`, for those who spin without the lock.
    writing: CachePadded<AtomicBool>,
    /// Mirrors `Tail::fault`.
    failed: AtomicBool,
    /// Held across a barrier, so that a second one does not return while the first still syncs.
    barrier: Mutex<()>,
    dead_ranges: Arc<DeadRanges>,
}

#[derive(Default)]
struct Tail {
    active: Option<Active>,
    /// Records not yet handed to a writer. More than one batch only just after a switch of logs.
    pending: Vec<Batch>,
    spare_buffer: Vec<u8>,
    writing: bool,
    /// The logs with acknowledged commits that are not durable.
    unsynced: Vec<Arc<LogFile>>,
    durable: CommitNumber,
    /// The highest commit that a record says is durable.
    vouched: CommitNumber,
    /// What a new commit is told, if it cannot be taken.
    refusal: Option<Error>,
    /// The failed write or sync.
    fault: Option<Error>,
}

struct Active {
    log: Arc<LogFile>,
    table: Arc<Memtable>,
    end: u64,
}

struct Batch {
    log: Arc<LogFile>,
    offset: u64,
    records: Vec<u8>,
}

impl Tail {
    /// Queues a record for the active log, and gives that log's table.
    #[inline]
    fn queue(&mut self, kind: RecordKind, payload: Payload<'_>, unix_micros: i64) -> &Memtable {
        let Active { log, table, end } = self.active.as_mut().expect("a writer has made room");
        if self.pending.last().is_none_or(|batch| !Arc::ptr_eq(&batch.log, log)) {
            let records = std::mem::take(&mut self.spare_buffer);
            self.pending.push(Batch { log: Arc::clone(log), offset: *end, records });
        }
        let batch = self.pending.last_mut().expect("there is a batch for the active log");
        let header = RecordHeader { kind, unix_micros, durable: self.durable };
        header.put(&mut batch.records, payload, log.id.salt, *end);
        *end = batch.offset + batch.records.len() as u64;
        self.vouched = self.durable;
        table
    }
}

impl Journal {
    /// A journal that goes on after the durable commit `last`, once it is given a log.
    pub fn new(last: CommitNumber, durability: Durability, dead_ranges: Arc<DeadRanges>) -> Self {
        Self {
            durability,
            tail: Mutex::new(Tail { durable: last, vouched: last, ..Tail::default() }).into(),
            written: Condvar::new(),
            applied: Watermark::new(last).into(),
            acknowledged: Watermark::new(last).into(),
            writing: AtomicBool::new(false).into(),
            failed: AtomicBool::new(false),
            barrier: Mutex::new(()),
            dead_ranges,
        }
    }

    /// The last commit that a transaction may build on.
    #[inline]
    pub fn applied(&self) -> CommitNumber {
        if self.has_failed() { self.acknowledged() } else { self.last_taken() }
    }

    /// The last commit that has been given a number, even if the log has failed since.
    #[inline]
    pub fn last_taken(&self) -> CommitNumber {
        self.applied.get()
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn acknowledged(&self) -> CommitNumber {
        self.acknowledged.get()
    }

    pub fn durable(&self) -> CommitNumber {
        self.tail.lock().durable
    }

    /// Fails if no commit can be taken.
    pub fn check_open(&self) -> Result<()> {
        self.tail.lock().refusal.clone().map_or(Ok(()), Err)
    }

    /// Refuses all later commits with `refusal`, and gives any earlier reason for refusing them.
    /// That one stays, unless the store is now closed. Commits already taken are still written.
    pub fn refuse(&self, refusal: Error) -> Option<Error> {
        let mut tail = self.tail.lock();
        let earlier = tail.refusal.clone();
        if earlier.is_none() || matches!(refusal, Error::Closed) {
            tail.refusal = Some(refusal);
        }
        earlier
    }

    /// Sends later commits to `log` and `table`. `announce` runs while no commit can be applied, so
    /// whoever learns of the new table from it can take the one before as complete.
    pub fn switch(&self, log: LogFile, table: Arc<Memtable>, announce: impl FnOnce()) {
        let mut tail = self.tail.lock();
        announce();
        tail.active = Some(Active { log: Arc::new(log), table, end: LogFile::START });
    }

    /// Notes that `log` is no longer needed, because segments hold every commit up to `flushed`.
    pub fn retire(&self, log: LogRef, flushed: CommitNumber) {
        let mut tail = self.tail.lock();
        tail.unsynced.retain(|unsynced| unsynced.id != log);
        tail.active.take_if(|active| active.log.id == log);
        tail.durable = tail.durable.max(flushed);
    }

    /// Lets go of the logs and the table of a store that has been closed.
    pub fn release(&self) {
        let mut tail = self.tail.lock();
        (tail.active, tail.pending, tail.unsynced) = Default::default();
    }

    /// Applies `commit`, whose groups the caller has locked, and gives its number, unless `admit`
    /// says no. That runs while no other commit can be applied.
    #[inline]
    pub fn append(
        &self,
        commit: Commit<'_>,
        unix_micros: i64,
        admit: impl FnOnce() -> bool,
    ) -> Result<Option<CommitNumber>> {
        let payload = Payload::new(commit.bytes());
        let mut tail = sync::lock_soon(&self.tail);
        if let Some(refusal) = &tail.refusal {
            return Err(refusal.clone());
        } else if !admit() {
            return Ok(None);
        }
        let number = self.applied.get().next();
        tail.queue(RecordKind::Commit(number), payload, unix_micros).apply(number, commit);
        self.dead_ranges.note(number, commit);
        self.applied.set(number);
        Ok(Some(number))
    }

    /// Waits until the applied commit `number` is acknowledged.
    #[inline]
    pub fn wait(&self, number: CommitNumber) -> Result<()> {
        // A write that is not synced takes less time than falling asleep and being woken.
        let mut spin = (self.durability == Durability::Buffered).then(Spin::new);
        while self.acknowledged() < number {
            spin.take_if(|spin| spin.is_over());
            if let Some(spin) = spin.as_mut().filter(|_| self.writing.load(Ordering::Relaxed)) {
                spin.pause();
                continue;
            }
            let mut tail = sync::lock_soon(&self.tail);
            if self.acknowledged() >= number {
                break;
            } else if let Some(fault) = &tail.fault {
                return Err(Error::OutcomeUnknown { cause: fault.clone().into() });
            } else if !tail.writing {
                drop(self.write_pending(tail));
            } else if spin.is_none() {
                self.written.wait(&mut tail);
            }
        }
        Ok(())
    }

    /// Writes all that is pending, without the lock meanwhile. Nobody else is writing.
    fn write_pending<'a>(&'a self, mut tail: MutexGuard<'a, Tail>) -> MutexGuard<'a, Tail> {
        let (mut batches, last) = (std::mem::take(&mut tail.pending), self.applied.get());
        self.set_writing(&mut tail, true);
        drop(tail);
        let outcome =
            batches.iter().try_for_each(|Batch { log, offset, records }| match self.durability {
                Durability::Synced => {
                    log.write_for_sync(records, *offset).and_then(|()| log.sync())
                }
                Durability::Buffered => log.write(records, *offset),
            });

        let mut tail = sync::lock_soon(&self.tail);
        for Batch { log, mut records, .. } in batches.drain(..) {
            let is_known = tail.unsynced.iter().any(|unsynced| Arc::ptr_eq(unsynced, &log));
            if self.durability == Durability::Buffered && !is_known {
                tail.unsynced.push(log);
            }
            if records.capacity() <= MAX_KEPT_BUFFER_BYTES {
                records.clear();
                tail.spare_buffer = records;
            }
        }
        if tail.pending.is_empty() {
            tail.pending = batches;
        }
        match outcome {
            Err(fault) => self.fail(&mut tail, fault),
            // A barrier has failed meanwhile, and these commits have been told so.
            Ok(()) if tail.fault.is_some() => {}
            Ok(()) => {
                self.acknowledged.set(last);
                if self.durability == Durability::Synced {
                    tail.durable = last;
                }
            }
        }
        self.set_writing(&mut tail, false);
        self.written.notify_all();
        tail
    }

    #[inline]
    fn set_writing(&self, tail: &mut Tail, writing: bool) {
        tail.writing = writing;
        self.writing.store(writing, Ordering::Relaxed);
    }

    #[cold]
    fn fail(&self, tail: &mut Tail, fault: Error) {
        tracing::error!(error = %fault, "the log has failed, and the store takes no more writes");
        tail.refusal.get_or_insert_with(|| fault.clone().into_stopped());
        tail.fault.get_or_insert(fault);
        self.failed.store(true, Ordering::Release);
    }

    /// Waits until nothing is left to write, or being written. No commit can be taken any more.
    pub fn drain(&self) -> Result<()> {
        let outcome = self.wait(self.applied.get());
        let mut tail = self.tail.lock();
        while tail.writing {
            self.written.wait(&mut tail);
        }
        outcome
    }

    /// Makes every acknowledged commit durable.
    pub fn sync(&self) -> Result<()> {
        let _barrier = self.barrier.lock();
        let mut tail = self.tail.lock();
        let target = self.acknowledged();
        match &tail.fault {
            _ if tail.durable >= target => return Ok(()),
            Some(fault) => return Err(Error::OutcomeUnknown { cause: fault.clone().into() }),
            None if matches!(tail.refusal, Some(Error::Closed)) && tail.unsynced.is_empty() => {
                return Err(Error::Closed);
            }
            None => {}
        }
        let logs = std::mem::take(&mut tail.unsynced);
        drop(tail);
        let outcome = logs.iter().try_for_each(|log| log.sync());
        let mut tail = self.tail.lock();
        if let Err(fault) = outcome {
            self.fail(&mut tail, fault.clone());
            return Err(Error::OutcomeUnknown { cause: fault.into() });
        }
        tail.durable = tail.durable.max(target);
        Ok(())
    }

    /// Writes a marker if the last sync has no later record to vouch for it. Without one, damage to
    /// the last commits would look like a torn tail.
    pub fn vouch(&self, unix_micros: i64) {
        let mut tail = self.tail.lock();
        let is_idle = !tail.writing && tail.pending.is_empty() && tail.refusal.is_none();
        if is_idle && tail.active.is_some() && tail.durable > tail.vouched {
            tail.queue(RecordKind::Marker, Payload::new(&[]), unix_micros);
            drop(self.write_pending(tail));
        }
    }
}
