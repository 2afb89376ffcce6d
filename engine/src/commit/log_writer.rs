//! Writes and syncs the logs for the commits that the [journal](super::journal) has applied.
//!
//! It has no thread. Whoever waits while nobody is writing becomes the writer, and writes and syncs for all,
//! straight from the table. A write that finds the disk full is tried again by whoever waits next, and no
//! commit is taken meanwhile. After any other fault nothing more is written, since a retried sync lies.

use std::convert::identity;
use std::ops::Range;
use std::sync::Arc;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;
use kindred_format::manifest::LogRef;
use smallvec::SmallVec;

use super::journal::{Journal, LogAndTable};
use crate::files::head::HeadFile;
use crate::files::log::LogFile;
use crate::sync::thread::{self, Thread};
use crate::sync::{self, AtomicBool, BriefMutex, Mutex, MutexGuard, Ordering, Spin};
use crate::tree::Memtable;
use crate::{Durability, Error, Result};

pub(crate) struct LogWriter {
    journal: Arc<Journal>,
    durability: Durability,
    /// It is taken before the journal's lock.
    state: CachePadded<BriefMutex<State>>,
    /// Mirrors `State::writing`, for those who spin without the lock.
    writing: CachePadded<AtomicBool>,
    /// Held across an explicit sync, so that a second one does not return while the first still syncs.
    syncing: Mutex<()>,
}

#[derive(Default)]
struct State {
    writing: bool,
    /// The threads that sleep until the write ends, each with the commit that it waits for.
    sleepers: Vec<(CommitNumber, Thread)>,
    /// Those of this opening that have not been flushed, oldest first.
    logs: Vec<OpenLog>,
    head: Option<Arc<HeadFile>>,
    /// The failed write or sync, if it cannot be tried again.
    fault: Option<Error>,
}

struct OpenLog {
    pair: Arc<LogAndTable>,
    /// Up to here it needs no write.
    stored_end: u64,
}

impl State {
    fn unwritten(&self) -> SmallVec<[(Arc<LogAndTable>, Range<u64>); 2]> {
        let each = self.logs.iter().map(|open| (&open.pair, open.stored_end..open.pair.end()));
        let unwritten = each.filter(|(_, bytes)| !bytes.is_empty());
        unwritten.map(|(pair, bytes)| (Arc::clone(pair), bytes)).collect()
    }
}

impl LogWriter {
    pub fn new(journal: Arc<Journal>, durability: Durability) -> Self {
        Self {
            journal,
            durability,
            state: Default::default(),
            writing: AtomicBool::new(false).into(),
            syncing: Mutex::new(()),
        }
    }

    /// Has a journal that has taken no commit go on after the durable commit `last`, once it is given a log.
    pub fn restart(&self, last: CommitNumber, least_number: CommitNumber, refusal: Option<Error>) {
        let mut state = self.state.lock();
        *state = State::default();
        self.journal.restart(last, least_number, refusal);
    }

    /// Fails if no commit can be taken. What a full disk has left unwritten is written first.
    pub fn check_open(&self) -> Result<()> {
        self.journal.refusal().map_or(Ok(()), Err)?;
        if self.journal.has_failed() {
            self.write_until(self.journal.with_reserved(identity)).map_err(Error::into_stopped)
        } else {
            Ok(())
        }
    }

    /// Sends later commits to `log` and `table`. `show` runs while no commit is under way, so
    /// whoever learns of the new table from it can take the one before as complete.
    pub fn switch(&self, log: LogFile, table: Arc<Memtable>, show: impl FnOnce()) {
        let (pair, mut state) = (Arc::new(LogAndTable { log, table }), self.state.lock());
        self.journal.switch(Some(Arc::clone(&pair)), || {
            self.note_stored(&mut state);
            show();
        });
        state.logs.push(OpenLog { pair, stored_end: LogFile::START });
    }

    /// Takes no more commits until the next switch.
    pub fn seal(&self) {
        let mut state = self.state.lock();
        self.journal.switch(None, || {
            self.note_stored(&mut state);
            state.logs.last().inspect(|open| open.pair.table.seal());
        });
    }

    /// Lets go of the files and the tables of a store that has been closed.
    pub fn release(&self) {
        let mut state = self.state.lock();
        self.journal.switch(None, || {});
        (state.logs, state.head) = Default::default();
    }

    /// Takes in how far the active log has been filled through its mapping.
    fn note_stored(&self, state: &mut State) {
        if let Some(open) = state.logs.last_mut() {
            open.stored_end = open.stored_end.max(self.journal.progress.stored_end());
        }
    }

    /// Lets go of all but `logs`, because segments hold every commit up to `flushed`, which `show` shows.
    pub fn retire(
        &self,
        logs: &[LogRef],
        flushed: CommitNumber,
        show: impl FnOnce(),
    ) -> Result<()> {
        let mut state = self.state.lock();
        self.journal.note_flushed(flushed, show)?;
        let is_retired = |open: &mut OpenLog| !logs.contains(&open.pair.log.id);
        let retired: Vec<_> = state.logs.extract_if(.., is_retired).collect();
        drop((state, retired));
        Ok(())
    }

    /// Has `create` make `HEAD` for the last durable commit, unless there is one.
    pub fn ensure_head(&self, create: impl FnOnce(CommitNumber) -> Result<HeadFile>) -> Result<()> {
        if self.state.lock().head.is_none() {
            let head = create(self.journal.durable())?;
            self.state.lock().head = Some(Arc::new(head));
        }
        Ok(())
    }

    /// Waits until the commit `number` is acknowledged, unless it is another owner's, which has seen to that.
    #[inline]
    pub fn wait(&self, number: CommitNumber) -> Result<()> {
        if self.journal.acknowledged() >= number { Ok(()) } else { self.write_until(number) }
    }

    fn write_until(&self, number: CommitNumber) -> Result<()> {
        let journal = &*self.journal;
        if journal.applied() < number && journal.with_reserved(identity) < number {
            return Ok(());
        }
        journal.progress.wait(number);
        // A write that is not synced takes less time than falling asleep and being woken.
        let mut spin = (self.durability == Durability::Buffered).then(Spin::new);
        while journal.acknowledged() < number {
            spin.take_if(|spin| spin.is_over());
            if let Some(spin) = spin.as_mut().filter(|_| self.writing.load(Ordering::Relaxed)) {
                spin.pause();
                continue;
            }
            let state = sync::lock_soon(&self.state);
            if journal.acknowledged() >= number {
                break;
            } else if let Some(fault) = &state.fault {
                return Err(Error::OutcomeUnknown { cause: fault.clone().into() });
            } else if !state.writing {
                self.write_reserved(state)
                    .map_err(|cause| Error::OutcomeUnknown { cause: cause.into() })?;
            } else if spin.is_none() {
                Self::sleep(state, number);
            }
        }
        Ok(())
    }

    /// Sleeps while a write is under way, until `number` is acknowledged or needs this thread to write it.
    /// It may wake early.
    fn sleep(mut state: MutexGuard<'_, State>, number: CommitNumber) {
        let own = thread::current();
        state.sleepers.retain(|(_, other)| other.id() != own.id());
        state.sleepers.push((number, own));
        drop(state);
        if crate::fs::may_park() { thread::park() } else { thread::sleep(sync::locks::POLL) }
    }

    /// Ends a write. Waking a thread is dear, so of those who need another write only one is, to make it.
    fn end_write(&self, mut state: MutexGuard<'_, State>) {
        self.set_writing(&mut state, false);
        // Only a sync is sure to be needed still when that one wakes.
        let wakes_all = self.journal.has_failed() || self.durability == Durability::Buffered;
        let is_done =
            |(number, _): &mut (_, _)| wakes_all || *number <= self.journal.acknowledged();
        let done: SmallVec<[_; 16]> = state.sleepers.extract_if(.., is_done).collect();
        let next_writer = state.sleepers.pop();
        drop(state);
        next_writer.into_iter().chain(done).for_each(|(_, thread)| thread.unpark());
    }

    /// Writes all that has been reserved, without the lock meanwhile. Nobody else is writing.
    fn write_reserved(&self, mut state: MutexGuard<'_, State>) -> Result<()> {
        let journal = &*self.journal;
        self.note_stored(&mut state);
        let (last, unwritten) = journal.with_reserved(|last| (last, state.unwritten()));
        let head = (self.durability == Durability::Synced).then(|| state.head.clone()).flatten();
        self.set_writing(&mut state, true);
        drop(state);

        journal.progress.wait(last);
        let outcome = unwritten.iter().try_for_each(|(pair, Range { start, end })| {
            let LogAndTable { log, table } = &**pair;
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

        let mut state = sync::lock_soon(&self.state);
        let announce =
            |()| if state.fault.is_none() { journal.progress.announce(last) } else { Ok(()) };
        let outcome = outcome.and_then(announce);
        match &outcome {
            Err(fault) if fault.is_shortage() => journal.set_failed(true),
            Err(fault) => self.fail(&mut state, fault.clone()),
            // An explicit sync has failed meanwhile, and these commits have been told so.
            Ok(()) if state.fault.is_some() => {}
            Ok(()) => {
                for (pair, bytes) in &unwritten {
                    let open = state.logs.iter_mut().filter(|open| Arc::ptr_eq(&open.pair, pair));
                    open.for_each(|open| open.stored_end = open.stored_end.max(bytes.end));
                }
                if self.durability == Durability::Synced {
                    journal.durable.raise(last);
                }
                journal.progress.acknowledge(last);
                if journal.has_failed() {
                    journal.set_failed(false);
                }
            }
        }
        self.end_write(state);
        outcome
    }

    #[inline]
    fn set_writing(&self, state: &mut State, writing: bool) {
        state.writing = writing;
        self.writing.store(writing, Ordering::Relaxed);
    }

    #[cold]
    fn fail(&self, state: &mut State, fault: Error) {
        tracing::error!(error = %fault, "the log has failed, and the store takes no more writes");
        self.journal.refuse(fault.clone().into_stopped());
        state.fault.get_or_insert(fault);
        self.journal.set_failed(true);
    }

    /// Waits until nothing is left to write, or being written. No commit can be taken any more.
    pub fn drain(&self) -> Result<()> {
        let outcome = self.write_until(self.journal.with_reserved(identity));
        let mut state = self.state.lock();
        while state.writing {
            Self::sleep(state, CommitNumber::ZERO);
            state = self.state.lock();
        }
        outcome
    }

    /// Makes every acknowledged commit durable.
    pub fn sync(&self) -> Result<()> {
        self.sync_through(CommitNumber::END)
    }

    /// The same, unless those up to `number` are durable already, or become so meanwhile.
    pub fn sync_through(&self, number: CommitNumber) -> Result<()> {
        let _syncing = self.syncing.lock();
        let (journal, state) = (&*self.journal, self.state.lock());
        let (target, durable) = (journal.acknowledged(), journal.durable());
        match &state.fault {
            _ if durable >= target.min(number) => return Ok(()),
            Some(fault) => return Err(Error::OutcomeUnknown { cause: fault.clone().into() }),
            None if state.logs.is_empty() => return Err(Error::Closed),
            None => {}
        }
        let pairs = state.logs.iter().map(|open| Arc::clone(&open.pair));
        let pairs: Vec<_> = pairs.filter(|pair| pair.table.last_commit() > durable).collect();
        journal.pause_mapping();
        let head = state.head.clone();
        drop(state);
        let outcome = pairs
            .iter()
            .try_for_each(|pair| pair.log.sync())
            .and_then(|()| journal.check_log_present());
        head.filter(|_| outcome.is_ok()).inspect(|head| head.advance(target));
        let mut state = self.state.lock();
        if let Err(fault) = outcome {
            self.fail(&mut state, fault.clone());
            return Err(Error::OutcomeUnknown { cause: fault.into() });
        }
        journal.durable.raise(target);
        Ok(())
    }

    /// Makes a sealed log durable as a file, for the history, and gives its size. One of an earlier opening has none.
    pub fn sync_log(&self, log: LogRef, will_be_read: bool) -> Result<Option<u64>> {
        let _syncing = self.syncing.lock();
        let state = self.state.lock();
        let open = state.logs.iter().find(|open| open.pair.log.id == log && state.fault.is_none());
        let (pair, durable) = (open.map(|open| Arc::clone(&open.pair)), self.journal.durable());
        drop(state);
        let Some(pair) = pair else { return Ok(None) };
        if pair.table.last_commit() > durable {
            pair.log
                .finish(will_be_read)
                .inspect_err(|fault| self.fail(&mut self.state.lock(), fault.clone()))?;
        }
        Ok(Some(pair.log.file_bytes()))
    }

    /// Makes `HEAD` durable, so that it confirms the last sync after a power cut too.
    pub fn sync_head(&self) {
        let head = self.state.lock().head.clone();
        head.inspect(|head| head.sync());
    }
}
