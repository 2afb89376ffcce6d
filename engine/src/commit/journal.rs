//! Numbers commits, applies them to the memory table, and gets them into the log.
//!
//! A commit is *applied* once it has its number and is in the table, *acknowledged* once it is as
//! safe as the store's durability asks, and *durable* once it is synced. Each of the three only
//! ever covers a prefix of the commits.
//!
//! Whoever waits for an acknowledgement while nobody is writing becomes the writer, and writes and
//! syncs for all. A write that finds the disk full is tried again by whoever waits next, and no commit
//! is taken meanwhile. After any other fault nothing more is written, since a retried sync lies.

use std::sync::Arc;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;
use kindred_format::log::{Commit, Payload, RecordHeader};
use kindred_format::manifest::LogRef;

use crate::files::head::HeadFile;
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
    /// Whether there is a `Tail::fault`, or the last write found the disk full.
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
    head: Option<Arc<HeadFile>>,
    /// No commit of this opening has a lower number.
    least_number: CommitNumber,
    /// What a new commit is told, if it cannot be taken.
    refusal: Option<Error>,
    /// The failed write or sync, if it cannot be tried again.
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
    fn queue(&mut self, header: RecordHeader, payload: Payload<'_>) -> &Memtable {
        let Active { log, table, end } = self.active.as_mut().expect("a writer has made room");
        if self.pending.last().is_none_or(|batch| !Arc::ptr_eq(&batch.log, log)) {
            let records = std::mem::take(&mut self.spare_buffer);
            self.pending.push(Batch { log: Arc::clone(log), offset: *end, records });
        }
        let batch = self.pending.last_mut().expect("there is a batch for the active log");
        header.put(&mut batch.records, payload, log.id.salt, *end);
        *end = batch.offset + batch.records.len() as u64;
        table
    }

    #[inline]
    fn number_after(&self, last: CommitNumber, unix_micros: u64) -> CommitNumber {
        last.next().max(self.least_number).max(CommitNumber::new(unix_micros))
    }
}

impl Journal {
    /// A journal that goes on after the durable commit `last`, once it is given a log.
    pub fn new(
        last: CommitNumber,
        least_number: CommitNumber,
        durability: Durability,
        dead_ranges: Arc<DeadRanges>,
    ) -> Self {
        Self {
            durability,
            tail: Mutex::new(Tail { durable: last, least_number, ..Tail::default() }).into(),
            written: Condvar::new(),
            applied: Watermark::new(last).into(),
            acknowledged: Watermark::new(last).into(),
            writing: AtomicBool::new(false).into(),
            failed: AtomicBool::new(false),
            barrier: Mutex::new(()),
            dead_ranges,
        }
    }

    /// The last commit that has been given a number, even if the log has failed since.
    #[inline]
    pub fn applied(&self) -> CommitNumber {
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

    /// Fails if no commit can be taken. What a full disk has left unwritten is written first.
    pub fn check_open(&self) -> Result<()> {
        self.tail.lock().refusal.clone().map_or(Ok(()), Err)?;
        if self.has_failed() {
            self.wait(self.applied()).map_err(Error::into_stopped)
        } else {
            Ok(())
        }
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

    /// Takes no more commits until the next switch.
    pub fn seal(&self) {
        self.tail.lock().active.take().inspect(|active| active.table.seal());
    }

    /// The number of a commit that passes the log by, while the journal is sealed.
    pub fn next_number(&self, unix_micros: u64) -> CommitNumber {
        self.tail.lock().number_after(self.applied(), unix_micros)
    }

    /// Notes that only `logs` are still needed, because segments hold every commit up to `flushed`.
    /// That may be one which has passed the log by: `announce` shows it before anyone can build on it.
    pub fn retire(&self, logs: &[LogRef], flushed: CommitNumber, announce: impl FnOnce()) {
        let mut tail = self.tail.lock();
        if flushed > self.applied() {
            self.dead_ranges.forget(flushed);
        }
        announce();
        let retired: Vec<_> = tail.unsynced.extract_if(.., |log| !logs.contains(&log.id)).collect();
        tail.durable = tail.durable.max(flushed);
        if flushed > self.applied() {
            self.applied.set(flushed);
            self.acknowledged.set(flushed);
        }
        drop((tail, retired));
    }

    /// Has `create` make `HEAD` for the last durable commit, unless there is one.
    pub fn ensure_head(&self, create: impl FnOnce(CommitNumber) -> Result<HeadFile>) -> Result<()> {
        if self.tail.lock().head.is_none() {
            let head = create(self.durable())?;
            self.tail.lock().head = Some(Arc::new(head));
        }
        Ok(())
    }

    /// Sets space aside in the active log, until it has room for `more_bytes` of records.
    pub fn extend_log(&self, more_bytes: u64) -> Result<()> {
        let active = |active: &Active| (Arc::clone(&active.log), Arc::clone(&active.table));
        let Some((log, table)) = self.tail.lock().active.as_ref().map(active) else {
            return Ok(());
        };
        let record_bytes = table.log_bytes() + more_bytes;
        log.allocate(record_bytes).map(|()| table.allow_log_bytes(record_bytes))
    }

    /// Lets go of the files and the table of a store that has been closed.
    pub fn release(&self) {
        let mut tail = self.tail.lock();
        (tail.active, tail.pending, tail.unsynced, tail.head) = Default::default();
    }

    /// Applies `commit`, whose groups the caller has locked, and gives its number, unless the log has
    /// no room for it or `admit` says no. That runs while no other commit can be applied.
    #[inline]
    pub fn append(
        &self,
        commit: Commit<'_>,
        unix_micros: u64,
        admit: impl FnOnce() -> bool,
    ) -> Result<Option<CommitNumber>> {
        let payload = Payload::new(commit.bytes());
        let has_room = |active: &Active| active.table.has_log_room(commit.bytes().len());
        let mut tail = sync::lock_soon(&self.tail);
        if let Some(refusal) = &tail.refusal {
            return Err(refusal.clone());
        } else if !tail.active.as_ref().is_some_and(has_room) || self.has_failed() || !admit() {
            return Ok(None);
        }
        let (follows, durable) = (self.applied(), tail.durable);
        let number = tail.number_after(follows, unix_micros);
        tail.queue(RecordHeader { number, follows, durable }, payload).apply(number, commit);
        self.dead_ranges.note(follows, number, commit);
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
                self.write_pending(tail)
                    .map_err(|cause| Error::OutcomeUnknown { cause: cause.into() })?;
            } else if spin.is_none() {
                self.written.wait(&mut tail);
            }
        }
        Ok(())
    }

    /// Writes all that is pending, without the lock meanwhile. Nobody else is writing.
    fn write_pending(&self, mut tail: MutexGuard<'_, Tail>) -> Result<()> {
        let (mut batches, last) = (std::mem::take(&mut tail.pending), self.applied.get());
        let head = (self.durability == Durability::Synced).then(|| tail.head.clone()).flatten();
        self.set_writing(&mut tail, true);
        drop(tail);
        let outcome =
            batches.iter().try_for_each(|Batch { log, offset, records }| match self.durability {
                Durability::Synced => {
                    log.write_for_sync(records, *offset)?;
                    log.sync().and_then(|()| log.check_present())
                }
                Durability::Buffered => log.write(records, *offset),
            });
        head.filter(|_| outcome.is_ok()).inspect(|head| head.advance(last));

        let mut tail = sync::lock_soon(&self.tail);
        if outcome.as_ref().is_err_and(Error::is_shortage) {
            tail.pending.splice(..0, batches.drain(..));
        }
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
        match &outcome {
            Err(fault) if fault.is_shortage() => self.failed.store(true, Ordering::Release),
            Err(fault) => self.fail(&mut tail, fault.clone()),
            // A barrier has failed meanwhile, and these commits have been told so.
            Ok(()) if tail.fault.is_some() => {}
            Ok(()) => {
                self.acknowledged.set(last);
                if self.durability == Durability::Synced {
                    tail.durable = last;
                }
                if self.has_failed() {
                    self.failed.store(false, Ordering::Release);
                }
            }
        }
        self.set_writing(&mut tail, false);
        self.written.notify_all();
        outcome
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
        let (logs, head) = (std::mem::take(&mut tail.unsynced), tail.head.clone());
        drop(tail);
        let outcome =
            logs.iter().try_for_each(|log| log.sync()).and_then(|()| self.check_log_present());
        head.filter(|_| outcome.is_ok()).inspect(|head| head.advance(target));
        let mut tail = self.tail.lock();
        if let Err(fault) = outcome {
            self.fail(&mut tail, fault.clone());
            return Err(Error::OutcomeUnknown { cause: fault.into() });
        }
        tail.durable = tail.durable.max(target);
        Ok(())
    }

    /// Makes `HEAD` durable, so that it vouches for the last sync after a power cut too.
    pub fn sync_head(&self) {
        let head = self.tail.lock().head.clone();
        head.inspect(|head| head.sync());
    }

    /// Fails if the active log has been removed, as with its whole folder.
    pub fn check_log_present(&self) -> Result<()> {
        let active = || self.tail.lock().active.as_ref().map(|active| Arc::clone(&active.log));
        let Some(log) = active() else { return Ok(()) };
        // One that has been flushed meanwhile is gone by rights.
        let is_active = || active().is_some_and(|now| now.id == log.id);
        log.check_present().or_else(|gone| if is_active() { Err(gone) } else { Ok(()) })
    }
}
