//! Numbers commits, applies them to the memory table, and gets them into the log.
//!
//! Under the journal's lock a commit only *reserves* its number and its place. It is then copied and
//! inserted beside others, and [published](super::progress) in order. It is *applied* once published,
//! *acknowledged* once it is as safe as the store's durability asks, and *durable* once it is synced.
//! Each of the three only ever covers a prefix of the commits.
//!
//! A buffered commit that could be copied into a mapped log is acknowledged as it is published. For any
//! other, whoever waits while nobody is writing becomes the writer, and writes and syncs for all,
//! straight from the table. A write that finds the disk full is tried again by whoever waits next, and no
//! commit is taken meanwhile. After any other fault nothing more is written, since a retried sync lies.

use std::ops::Range;
use std::sync::Arc;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;
use kindred_format::log::{Commit, Payload, RecordHeader};
use kindred_format::manifest::LogRef;
use smallvec::SmallVec;

use super::progress::{Finished, Progress};
use crate::files::head::HeadFile;
use crate::files::live::LiveFile;
use crate::files::log::LogFile;
use crate::sync::thread::{self, Thread};
use crate::sync::{self, ArcSwap, AtomicBool, BriefMutex, Mutex, MutexGuard, Ordering, Spin};
use crate::tree::{DeadRanges, Memtable};
use crate::{Durability, Error, Result};

/// After a sync, so many bytes or this share of a table are written and not mapped. The system takes
/// a mapped page for changed as a whole, which may be megabytes, and that would slow frequent syncs.
const WRITTEN_AFTER_SYNC_BYTES: u64 = 64 << 10;
const WRITTEN_AFTER_SYNC_PER_TABLE: u64 = 8;

/// Each time that a log has grown by a step, the pages of its next few steps are set up. A table that
/// stays small is spared that.
const PREPARED_BYTES: u64 = 1 << 20;
const PREPARED_STEPS: u64 = 3;

pub(crate) struct Journal {
    durability: Durability,
    tail: CachePadded<BriefMutex<Tail>>,
    /// Lends the last of `Tail::logs`, while that takes commits, with no count to fight over.
    active: ArcSwap<Option<Arc<Pair>>>,
    progress: Progress,
    /// Mirrors `Tail::writing`, for those who spin without the lock.
    writing: CachePadded<AtomicBool>,
    /// Whether there is a `Tail::fault`, or the last write found the disk full.
    failed: AtomicBool,
    /// Held across a barrier, so that a second one does not return while the first still syncs.
    barrier: Mutex<()>,
    /// Whether the active log has come to its next step of `PREPARED_BYTES`.
    is_preparation_due: AtomicBool,
    dead_ranges: Arc<DeadRanges>,
}

#[derive(Default)]
struct Tail {
    /// The last commit that has been given a number.
    reserved: CommitNumber,
    durable: CommitNumber,
    /// No commit of this opening has a lower number.
    least_number: CommitNumber,
    /// The log that takes commits, if one does.
    active: Option<LogRef>,
    /// No record that starts before this offset in it is mapped.
    mapped_from: u64,
    writing: bool,
    /// The threads that sleep until the write ends, each with the commit that it waits for.
    sleepers: Vec<(CommitNumber, Thread)>,
    /// Those of this opening that have not been flushed, oldest first.
    logs: Vec<OpenLog>,
    head: Option<Arc<HeadFile>>,
    /// What a new commit is told, if it cannot be taken.
    refusal: Option<Error>,
    /// The failed write or sync, if it cannot be tried again.
    fault: Option<Error>,
}

/// A log, and the table that holds the same records.
struct Pair {
    log: LogFile,
    table: Arc<Memtable>,
}

struct OpenLog {
    pair: Arc<Pair>,
    /// Up to here it needs no write.
    stored_end: u64,
}

impl Tail {
    #[inline]
    fn next_number(&self, unix_micros: u64) -> CommitNumber {
        self.reserved.next().max(self.least_number).max(CommitNumber::new(unix_micros))
    }
}

impl Pair {
    /// Where the next record will start.
    fn end(&self) -> u64 {
        LogFile::START + self.table.log_bytes()
    }
}

impl Journal {
    pub fn new(durability: Durability, dead_ranges: Arc<DeadRanges>) -> Self {
        Self {
            durability,
            tail: Default::default(),
            active: ArcSwap::from_pointee(None),
            progress: Progress::new(),
            writing: AtomicBool::new(false).into(),
            failed: AtomicBool::new(false),
            barrier: Mutex::new(()),
            is_preparation_due: AtomicBool::new(false),
            dead_ranges,
        }
    }

    /// Has a journal that has taken no commit go on after the durable commit `last`, once it is given a log.
    pub fn restart(&self, last: CommitNumber, least_number: CommitNumber, refusal: Option<Error>) {
        let mut tail = self.tail.lock();
        *tail = Tail { reserved: last, durable: last, least_number, refusal, ..Tail::default() };
        self.progress.skip_to(last);
    }

    /// For a guest, whose view has come to the commit `last`.
    pub fn skip_to(&self, last: CommitNumber) {
        self.progress.skip_to(last);
    }

    pub fn announce_through(&self, live: LiveFile) {
        self.progress.live.get_or_init(|| live);
    }

    #[inline]
    pub fn live(&self) -> Option<&LiveFile> {
        self.progress.live.get()
    }

    /// The last commit that readers may see. It is acknowledged, or is just being.
    #[inline]
    pub fn visible(&self) -> CommitNumber {
        self.progress.visible()
    }

    pub fn refusal(&self) -> Option<Error> {
        self.tail.lock().refusal.clone()
    }

    /// The last commit that has been published, even if the log has failed since.
    #[inline]
    pub fn applied(&self) -> CommitNumber {
        self.progress.applied()
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn acknowledged(&self) -> CommitNumber {
        self.progress.acknowledged()
    }

    pub fn durable(&self) -> CommitNumber {
        self.tail.lock().durable
    }

    /// Fails if no commit can be taken. What a full disk has left unwritten is written first.
    pub fn check_open(&self) -> Result<()> {
        let tail = self.tail.lock();
        let (refusal, reserved) = (tail.refusal.clone(), tail.reserved);
        drop(tail);
        refusal.map_or(Ok(()), Err)?;
        if self.has_failed() {
            self.write_until(reserved).map_err(Error::into_stopped)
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

    /// Sends later commits to `log` and `table`. `show` runs while no commit is under way, so
    /// whoever learns of the new table from it can take the one before as complete.
    pub fn switch(&self, log: LogFile, table: Arc<Memtable>, show: impl FnOnce()) {
        let pair = Arc::new(Pair { log, table });
        let mut tail = self.end_active();
        show();
        (tail.active, tail.mapped_from) = (Some(pair.log.id), 0);
        self.active.store(Some(Arc::clone(&pair)).into());
        tail.logs.push(OpenLog { pair, stored_end: LogFile::START });
    }

    /// Takes no more commits until the next switch.
    pub fn seal(&self) {
        let tail = self.end_active();
        tail.logs.last().inspect(|open| open.pair.table.seal());
        self.active.store(None.into());
    }

    /// Gives the lock once every reserved commit is published, and no more can be reserved.
    fn end_active(&self) -> MutexGuard<'_, Tail> {
        let mut tail = self.tail.lock();
        self.progress.wait(tail.reserved);
        self.note_stored(&mut tail);
        self.progress.reset_stored_end();
        tail.active = None;
        tail
    }

    /// Takes in how far the active log has been filled through its mapping.
    fn note_stored(&self, tail: &mut Tail) {
        if let Some(open) = tail.logs.last_mut() {
            open.stored_end = open.stored_end.max(self.progress.stored_end());
        }
    }

    /// The number of a commit that passes the log by, while the journal is sealed.
    pub fn next_number(&self, unix_micros: u64) -> CommitNumber {
        self.tail.lock().next_number(unix_micros)
    }

    /// Notes that only `logs` are still needed, because segments hold every commit up to `flushed`.
    /// That may be one which has passed the log by: `show` shows it before anyone can build on it.
    /// If guests cannot be told of that, nothing is done, unless for a full disk. It is then applied, and whoever waits tries again.
    pub fn retire(
        &self,
        logs: &[LogRef],
        flushed: CommitNumber,
        show: impl FnOnce(),
    ) -> Result<()> {
        let mut tail = self.tail.lock();
        let mut is_announced = true;
        if flushed > tail.reserved {
            match self.progress.announce(flushed) {
                Err(full) if full.is_shortage() => is_announced = false,
                other => other?,
            }
            self.dead_ranges.forget(flushed);
        }
        show();
        let is_retired = |open: &mut OpenLog| !logs.contains(&open.pair.log.id);
        let retired: Vec<_> = tail.logs.extract_if(.., is_retired).collect();
        tail.durable = tail.durable.max(flushed);
        if flushed > tail.reserved {
            let follows = std::mem::replace(&mut tail.reserved, flushed);
            if is_announced {
                self.progress.skip_to(flushed);
            } else {
                self.failed.store(true, Ordering::Release);
                self.progress.publish(Finished { follows, number: flushed, stored_end: None });
            }
        }
        drop((tail, retired));
        Ok(())
    }

    /// Has `create` make `HEAD` for the last durable commit, unless there is one.
    pub fn ensure_head(&self, create: impl FnOnce(CommitNumber) -> Result<HeadFile>) -> Result<()> {
        if self.tail.lock().head.is_none() {
            let head = create(self.durable())?;
            self.tail.lock().head = Some(Arc::new(head));
        }
        Ok(())
    }

    fn active(&self) -> Option<Arc<Pair>> {
        Option::clone(&self.active.load())
    }

    /// Sets space aside in the active log, until it has room for `more_bytes` of records.
    pub fn extend_log(&self, more_bytes: u64) -> Result<()> {
        let Some(pair) = self.active() else { return Ok(()) };
        let record_bytes = pair.table.log_bytes() + more_bytes;
        pair.log.allocate(record_bytes)?;
        pair.table.allow_log_bytes(record_bytes);
        self.is_preparation_due.fetch_or(more_bytes > PREPARED_BYTES, Ordering::Relaxed);
        Ok(())
    }

    /// Lets go of the files and the tables of a store that has been closed.
    pub fn release(&self) {
        let mut tail = self.end_active();
        self.active.store(None.into());
        (tail.logs, tail.head) = Default::default();
    }

    /// Applies `commit`, whose groups the caller has locked, and gives its number, unless the log has
    /// no room for it or `admit` says no. That is given the number, and runs while no other commit can be reserved.
    #[inline]
    pub fn append(
        &self,
        commit: Commit<'_>,
        unix_micros: u64,
        admit: impl FnOnce(CommitNumber) -> Result<bool>,
    ) -> Result<Option<CommitNumber>> {
        let (payload, active) = (Payload::new(commit.bytes()), self.active.load());
        let mut tail = sync::lock_soon(&self.tail);
        if let Some(refusal) = &tail.refusal {
            return Err(refusal.clone());
        }
        let is_ready = |Pair { log, table }: &&Pair| {
            tail.active == Some(log.id)
                && table.has_room(commit.bytes().len())
                && !self.has_failed()
        };
        let (follows, number) = (tail.reserved, tail.next_number(unix_micros));
        let Some(Pair { log, table }) = active.as_deref().filter(is_ready) else { return Ok(None) };
        if !admit(number)? {
            return Ok(None);
        }
        let header = RecordHeader { number, follows, durable: tail.durable };
        let place = table.reserve(number, commit);
        let offset = LogFile::START + place.offset();
        let may_map = offset >= tail.mapped_from;
        tail.reserved = number;
        self.dead_ranges.note(follows, number, commit);
        drop(tail);

        let record =
            table.fill(place, &header.encode(payload, log.id.salt, offset), number, commit);
        let is_stored = may_map && log.copy_in(record, offset) && !self.has_failed();
        if (offset + record.len() as u64) / PREPARED_BYTES > offset / PREPARED_BYTES {
            self.is_preparation_due.store(true, Ordering::Relaxed);
        }
        let stored_end = is_stored.then_some(offset + record.len() as u64);
        self.progress.publish(Finished { follows, number, stored_end });
        Ok(Some(number))
    }

    /// Whether [`prepare_pages`](Self::prepare_pages) has fallen due since this was last asked.
    #[inline]
    pub fn take_preparation(&self) -> bool {
        let is_due = &self.is_preparation_due;
        is_due.load(Ordering::Relaxed) && is_due.swap(false, Ordering::Relaxed)
    }

    /// Sets up the pages that commits will fill next, which they would otherwise do themselves.
    pub fn prepare_pages(&self) {
        let Some(pair) = self.active() else { return };
        // What lies past the point at which the table is full would be wasted.
        let (end, Memtable { capacity_bytes, .. }) = (pair.end(), &*pair.table);
        let last_end = u128::from(end) * u128::from(*capacity_bytes)
            / u128::from(pair.table.size_bytes().max(end));
        let bytes = end..(end + PREPARED_STEPS * PREPARED_BYTES).min(last_end as u64);
        // A sync would have to write those pages, so a log that is often synced does without.
        let mapped_from = self.tail.lock().mapped_from;
        if mapped_from == 0 || mapped_from + PREPARED_BYTES <= end + WRITTEN_AFTER_SYNC_BYTES {
            pair.log.prepare(bytes.clone());
        }
        pair.table.prepare(bytes);
    }

    /// Waits until the commit `number` is acknowledged, unless it is another owner's, which has seen to that.
    #[inline]
    pub fn wait(&self, number: CommitNumber) -> Result<()> {
        if self.acknowledged() >= number { Ok(()) } else { self.write_until(number) }
    }

    fn write_until(&self, number: CommitNumber) -> Result<()> {
        if self.applied() < number && self.tail.lock().reserved < number {
            return Ok(());
        }
        self.progress.wait(number);
        // A write that is not synced takes less time than falling asleep and being woken.
        let mut spin = (self.durability == Durability::Buffered).then(Spin::new);
        while self.acknowledged() < number {
            spin.take_if(|spin| spin.is_over());
            if let Some(spin) = spin.as_mut().filter(|_| self.writing.load(Ordering::Relaxed)) {
                spin.pause();
                continue;
            }
            let tail = sync::lock_soon(&self.tail);
            if self.acknowledged() >= number {
                break;
            } else if let Some(fault) = &tail.fault {
                return Err(Error::OutcomeUnknown { cause: fault.clone().into() });
            } else if !tail.writing {
                self.write_reserved(tail)
                    .map_err(|cause| Error::OutcomeUnknown { cause: cause.into() })?;
            } else if spin.is_none() {
                Self::sleep(tail, number);
            }
        }
        Ok(())
    }

    /// Sleeps while a write is under way, until `number` is acknowledged or needs this thread to write it.
    /// It may wake early.
    fn sleep(mut tail: MutexGuard<'_, Tail>, number: CommitNumber) {
        let own = thread::current();
        tail.sleepers.retain(|(_, other)| other.id() != own.id());
        tail.sleepers.push((number, own));
        drop(tail);
        if crate::fs::may_park() { thread::park() } else { thread::sleep(sync::locks::POLL) }
    }

    /// Ends a write. Waking a thread is dear, so of those who need another write only one is, to make it.
    fn end_write(&self, mut tail: MutexGuard<'_, Tail>) {
        self.set_writing(&mut tail, false);
        // Only a sync is sure to be needed still when that one wakes.
        let wakes_all = self.has_failed() || self.durability == Durability::Buffered;
        let is_done = |(number, _): &mut (_, _)| wakes_all || *number <= self.acknowledged();
        let done: SmallVec<[_; 16]> = tail.sleepers.extract_if(.., is_done).collect();
        let next_writer = tail.sleepers.pop();
        drop(tail);
        next_writer.into_iter().chain(done).for_each(|(_, thread)| thread.unpark());
    }

    /// Writes all that has been reserved, without the lock meanwhile. Nobody else is writing.
    fn write_reserved(&self, mut tail: MutexGuard<'_, Tail>) -> Result<()> {
        self.note_stored(&mut tail);
        let unwritten = tail.logs.iter().map(|open| (&open.pair, open.stored_end..open.pair.end()));
        let unwritten: SmallVec<[(Arc<Pair>, Range<u64>); 2]> = unwritten
            .filter(|(_, bytes)| !bytes.is_empty())
            .map(|(pair, bytes)| (Arc::clone(pair), bytes))
            .collect();
        let head = (self.durability == Durability::Synced).then(|| tail.head.clone()).flatten();
        let last = tail.reserved;
        self.set_writing(&mut tail, true);
        drop(tail);

        self.progress.wait(last);
        let outcome = unwritten.iter().try_for_each(|(pair, Range { start, end })| {
            let Pair { log, table } = &**pair;
            #[allow(unsafe_code)]
            // SAFETY: these are the places of commits up to `last`, which have all been published.
            let records = unsafe { table.records(start - LogFile::START..end - LogFile::START) };
            match self.durability {
                Durability::Synced => {
                    log.write_for_sync(records, *start)?;
                    log.sync().and_then(|()| log.check_present())
                }
                Durability::Buffered => log.write(records, *start),
            }
        });
        head.filter(|_| outcome.is_ok()).inspect(|head| head.advance(last));

        let mut tail = sync::lock_soon(&self.tail);
        let announce =
            |()| if tail.fault.is_none() { self.progress.announce(last) } else { Ok(()) };
        let outcome = outcome.and_then(announce);
        match &outcome {
            Err(fault) if fault.is_shortage() => self.failed.store(true, Ordering::Release),
            Err(fault) => self.fail(&mut tail, fault.clone()),
            // A barrier has failed meanwhile, and these commits have been told so.
            Ok(()) if tail.fault.is_some() => {}
            Ok(()) => {
                for (pair, bytes) in &unwritten {
                    let open = tail.logs.iter_mut().filter(|open| Arc::ptr_eq(&open.pair, pair));
                    open.for_each(|open| open.stored_end = open.stored_end.max(bytes.end));
                }
                self.progress.acknowledge(last);
                if self.durability == Durability::Synced {
                    tail.durable = tail.durable.max(last);
                }
                if self.has_failed() {
                    self.failed.store(false, Ordering::Release);
                }
            }
        }
        self.end_write(tail);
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
        let reserved = self.tail.lock().reserved;
        let outcome = self.write_until(reserved);
        let mut tail = self.tail.lock();
        while tail.writing {
            Self::sleep(tail, CommitNumber::ZERO);
            tail = self.tail.lock();
        }
        outcome
    }

    /// Makes every acknowledged commit durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_through(CommitNumber::END)
    }

    /// The same, unless those up to `number` are durable already, or become so meanwhile.
    pub fn sync_through(&self, number: CommitNumber) -> Result<()> {
        let _barrier = self.barrier.lock();
        let mut tail = self.tail.lock();
        let (target, durable) = (self.acknowledged(), tail.durable);
        match &tail.fault {
            _ if durable >= target.min(number) => return Ok(()),
            Some(fault) => return Err(Error::OutcomeUnknown { cause: fault.clone().into() }),
            None if tail.logs.is_empty() => return Err(Error::Closed),
            None => {}
        }
        let pairs = tail.logs.iter().map(|open| Arc::clone(&open.pair));
        let pairs: Vec<_> = pairs.filter(|pair| pair.table.last_commit() > durable).collect();
        if let Some(OpenLog { pair, .. }) = tail.logs.last() {
            let share_bytes = pair.table.capacity_bytes / WRITTEN_AFTER_SYNC_PER_TABLE;
            tail.mapped_from = pair.end() + share_bytes.min(WRITTEN_AFTER_SYNC_BYTES);
        }
        let head = tail.head.clone();
        drop(tail);
        let outcome = pairs
            .iter()
            .try_for_each(|pair| pair.log.sync())
            .and_then(|()| self.check_log_present());
        head.filter(|_| outcome.is_ok()).inspect(|head| head.advance(target));
        let mut tail = self.tail.lock();
        if let Err(fault) = outcome {
            self.fail(&mut tail, fault.clone());
            return Err(Error::OutcomeUnknown { cause: fault.into() });
        }
        tail.durable = tail.durable.max(target);
        Ok(())
    }

    /// Makes a sealed log durable as a file, for the history, and gives its size. One that this journal has not written has none.
    pub fn sync_log(&self, log: LogRef, will_be_read: bool) -> Result<Option<u64>> {
        let _barrier = self.barrier.lock();
        let tail = self.tail.lock();
        let open = tail.logs.iter().find(|open| open.pair.log.id == log && tail.fault.is_none());
        let (pair, durable) = (open.map(|open| Arc::clone(&open.pair)), tail.durable);
        drop(tail);
        let Some(pair) = pair else { return Ok(None) };
        if pair.table.last_commit() > durable {
            pair.log
                .finish(will_be_read)
                .inspect_err(|fault| self.fail(&mut self.tail.lock(), fault.clone()))?;
        }
        Ok(Some(pair.log.file_bytes()))
    }

    /// Makes `HEAD` durable, so that it confirms the last sync after a power cut too.
    pub fn sync_head(&self) {
        let head = self.tail.lock().head.clone();
        head.inspect(|head| head.sync());
    }

    /// Fails if the active log has been removed, as with its whole folder.
    pub fn check_log_present(&self) -> Result<()> {
        let Some(pair) = self.active() else { return Ok(()) };
        // One that has been flushed meanwhile is gone by rights.
        let is_active = || self.tail.lock().active == Some(pair.log.id);
        pair.log.check_present().or_else(|gone| if is_active() { Err(gone) } else { Ok(()) })
    }
}
