//! Adds to the history what leaves the store, and lets the oldest go.
//!
//! A store keeps what its settings ask for, and what a follower's flag says that it has yet to read. Both are bounded,
//! and give way to the store itself: no commit waits for a follower, or is refused for want of the history's space.
//!
//! A flushed log is renamed rather than removed. Small ones are joined, so a program that opens the store for each
//! commit keeps few files. A base comes after two tables' worth of logs, so a read of the past replays little, and
//! after each commit that bypasses the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use kindred_format::history::{History, Step, StepKind};
use kindred_format::log::{LogBuilder, RecordHeader};
use kindred_format::manifest::LogRef;
use kindred_format::{CommitNumber, FileNumber};

use crate::Result;
use crate::files::tail::LogTail;
use crate::files::{FileName, log};
use crate::store::Store;
use crate::store::publish::Layout;
use crate::store::room::unless_disk_full;
use crate::tree::{Memtable, Run};

/// A smaller log is copied onto the end of the one before, so that a store which is opened for each commit keeps few files.
const SMALL_LOG_BYTES: u64 = 256 << 10;

/// A read of the past replays at most the logs of so many tables, and one more.
const TABLES_PER_BASE: u64 = 2;

/// Steps go with their base, so this share of the period is how much longer than that they may stay.
const BASES_PER_PERIOD: u64 = 8;

/// Every manifest lists them all.
const MAX_STEPS: usize = 1 << 14;

/// Unless the settings say otherwise, followers may fall behind by this much, or by the size of the store.
const FOLLOWER_BYTES: u64 = 1 << 30;

/// The commits that a new manifest takes in.
#[derive(Clone, Copy)]
pub(in crate::store) enum Addition<'a> {
    /// Those of a table that has been flushed, with the size of its log if that can be kept as it is.
    Log(&'a Memtable, Option<u64>),
    /// One that bypasses the log.
    FirstRun,
}

/// What has to be written before a manifest can name it.
pub(in crate::store) type NewFiles = Vec<(FileName, Vec<u8>)>;

impl Store {
    fn history_micros(&self) -> u64 {
        self.view.load().settings.history.as_micros() as u64
    }

    pub(in crate::store) fn is_wanted_in_history(&self, commit: CommitNumber) -> bool {
        !self.reserve.is_short()
            && (self.history_micros() > 0 || self.folder.has_follower_before(commit))
    }

    /// Runs `flush`, which writes the sealed `table` out, and gets its log ready for the history if that wants it.
    pub(in crate::store) fn keeping_log<'a>(
        &self,
        table: &'a Memtable,
        flush: impl FnOnce() -> Result<Option<Arc<Run>>>,
    ) -> Result<(Option<Arc<Run>>, Option<Addition<'a>>)> {
        let is_large = table.log_bytes() >= self.small_log_bytes();
        let is_followed = || self.folder.has_follower_before(table.last_commit());
        let sync = || self.log_writer.sync_log(table.log, is_followed());
        let is_early = table.log_bytes() >= SMALL_LOG_BYTES && self.history_micros() > 0;
        let (run, synced) = thread::scope(|scope| {
            let thread = thread::Builder::new().name("kindred-write".into());
            let early = is_early.then(|| thread.spawn_scoped(scope, sync).ok()).flatten();
            (flush(), early.map(|early| early.join()))
        });
        // A follower that keeps up has moved on by now.
        let (run, last) = (run?, table.last_commit());
        let is_wanted = last > CommitNumber::ZERO && self.is_wanted_in_history(last);
        let file_bytes = match synced {
            Some(joined) => joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None if is_wanted && is_large => sync(),
            None => Ok(None),
        };
        let is_sound = self.publisher.lock().damaged_log != Some(table.log);
        let file_bytes = file_bytes?.filter(|_| is_sound);
        Ok((run, is_wanted.then_some(Addition::Log(table, file_bytes))))
    }

    fn small_log_bytes(&self) -> u64 {
        SMALL_LOG_BYTES.min(self.table_bytes() / 2)
    }

    /// Gives `after`, which is about to replace `before`, its history.
    pub(in crate::store) fn update_history(
        &self,
        before: &Layout,
        after: &mut Layout,
        addition: Option<Addition<'_>>,
    ) -> Result<NewFiles> {
        let (mut history, mut files) = (after.history.clone(), NewFiles::new());
        if let Some(addition) = addition {
            if self.is_base_due(&history, before.flushed) {
                files.push(self.add_base(&mut history, before, before.flushed)?);
            }
            match addition {
                Addition::FirstRun => {
                    files.push(self.add_base(&mut history, after, before.flushed)?)
                }
                Addition::Log(table, Some(bytes)) => {
                    let (LogRef { number, salt }, kind) = (table.log, StepKind::Log);
                    let (follows, last) = (before.flushed, after.flushed);
                    history.steps.push(Step { kind, number, salt, follows, last, bytes });
                }
                Addition::Log(table, None) => {
                    files.push(self.add_copy(&mut history, table, before.flushed)?)
                }
            }
        }
        self.trim(&mut history, after);
        files.retain(|(name, _)| history.steps.iter().any(|it| FileName::Past(it.number) == *name));
        after.history = history;
        Ok(files)
    }

    fn is_base_due(&self, history: &History, flushed: CommitNumber) -> bool {
        let (period, steps) = (self.history_micros(), history.leading_to(flushed));
        let Some(position) = steps.iter().rposition(Step::is_base) else { return period > 0 };
        let log_bytes =
            steps[position + 1..].iter().map(|log| log.bytes).fold(0, u64::saturating_add);
        let age = self.folder.unix_micros().saturating_sub(steps[position].last.get());
        log_bytes / TABLES_PER_BASE >= self.table_bytes()
            || period > 0 && log_bytes > 0 && age > period / BASES_PER_PERIOD
    }

    fn new_file(&self) -> Result<LogRef> {
        Ok(LogRef { number: self.factory.file_numbers.take(), salt: self.folder.new_salt()? })
    }

    fn add_base(
        &self,
        history: &mut History,
        layout: &Layout,
        follows: CommitNumber,
    ) -> Result<(FileName, Vec<u8>)> {
        let LogRef { number, salt } = self.new_file()?;
        let file = layout.base(&self.factory, number).encode(salt);
        let (kind, last, bytes) = (StepKind::Base, layout.flushed, file.len() as u64);
        let segments = layout.parts().map(|part| (part.described.number, part.file_bytes()));
        history.add_base(Step { kind, number, salt, follows, last, bytes }, segments);
        Ok((FileName::Past(number), file))
    }

    /// Adds a new log with the commits of `table`. It takes the place of the last one if both are small.
    fn add_copy(
        &self,
        history: &mut History,
        table: &Memtable,
        flushed: CommitNumber,
    ) -> Result<(FileName, Vec<u8>)> {
        let (id, folder, store) = (self.new_file()?, &self.folder, self.id);
        let start = |follows| (follows, LogBuilder::new(log::header(store, id), follows));
        let copy = |&Step { number, salt, follows, last, .. }: &Step| {
            let mut tail = LogTail::open(folder, store, LogRef { number, salt }).ok()?;
            let (_, mut copy) = start(follows);
            while let Some(header) = tail.peek(last).ok()?.filter(|it| it.follows == copy.last()) {
                copy.add(header.number, tail.take_payload());
            }
            (copy.last() == last).then_some((follows, copy))
        };
        let is_small = |step: &&Step| {
            !step.is_base()
                && step.bytes.saturating_add(table.log_bytes()) <= self.small_log_bytes()
        };
        let joined = history.leading_to(flushed).last().filter(is_small).and_then(copy);
        history.steps.pop_if(|_| joined.is_some());
        let (follows, mut log) = joined.unwrap_or_else(|| start(flushed));
        #[allow(unsafe_code)]
        // SAFETY: the table is being flushed, so it is sealed and all its commits have been published.
        let records = unsafe { table.records(0..table.log_bytes()) };
        RecordHeader::trusted(records).for_each(|(number, commit)| log.add(number, commit.bytes()));
        let (kind, last, bytes) = (StepKind::Log, log.last(), log.size_bytes() as u64);
        history.steps.push(Step { kind, number: id.number, salt: id.salt, follows, last, bytes });
        Ok((FileName::Past(id.number), log.finish()))
    }

    /// Takes out of `history` what nobody wants any more, and what a store with `layout` has no room for.
    fn trim(&self, history: &mut History, layout: &Layout) {
        if history.is_empty() {
            return;
        }
        let (folder, steps) = (&self.folder, &history.steps);
        let is_read = |step: &Step| !folder.has_follower_before(step.last);
        let unwanted = steps[..self.first_in_period(steps)].partition_point(is_read);
        history.drop_oldest(unwanted.max(steps.len().saturating_sub(MAX_STEPS)));

        let (view, live) = (self.view.load(), layout.segment_numbers());
        let stored_bytes = view.stored_bytes();
        let bounds = [
            view.settings
                .history_bytes
                .or((self.history_micros() == 0).then(|| FOLLOWER_BYTES.max(stored_bytes))),
            folder.free_bytes().map(|free| free.saturating_add(history.bytes(&live)) / 2),
            self.options.quota_bytes.map(|quota| quota.saturating_sub(stored_bytes)),
        ];
        shorten(history, &live, bounds.into_iter().flatten().min().unwrap_or(u64::MAX));
    }

    /// The position of the first step that is needed to read the store at the start of its period.
    fn first_in_period(&self, steps: &[Step]) -> usize {
        let period = self.history_micros();
        let start = self.folder.unix_micros().saturating_sub(period);
        let mut first = steps.partition_point(|step| period == 0 || step.last.get() < start);
        while let (Some(earlier), Some(step)) = (steps[..first].last(), steps.get(first))
            && earlier.last == step.follows
            && !(step.is_base() && step.last.get() < start)
        {
            first -= 1;
        }
        first
    }

    /// Lets go of what has aged, or has been read, since the last manifest.
    pub(in crate::store) fn trim_history(&self) -> Result<()> {
        let publisher = self.publisher.lock();
        let mut history = publisher.layout.history.clone();
        self.trim(&mut history, &publisher.layout);
        if history == publisher.layout.history {
            return Ok(());
        }
        drop(publisher);
        let published = self.shedding_history(|| self.publish(|_| ()));
        published.map_err(|fault| self.stop(fault)).or_else(unless_disk_full)
    }

    /// Runs `work` until the disk has room for it, or the history has no more to give.
    pub(in crate::store) fn shedding_history<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(full) if full.is_disk_full() && self.shed_history() => {}
                outcome => return outcome,
            }
        }
    }

    /// Deletes the older half of the history, and says whether there was any. The files go first, since a manifest needs space.
    #[cold]
    pub(in crate::store) fn shed_history(&self) -> bool {
        let mut publisher = self.publisher.lock();
        if publisher.layout.history.is_empty()
            || publisher.refusal.is_some()
            || self.options.read_only
        {
            return false;
        }
        let layout = &mut publisher.layout;
        let (before, live) = (layout.file_names(), layout.segment_numbers());
        let half_bytes = layout.history.bytes(&live) / 2;
        layout.history.drop_oldest(1);
        shorten(&mut layout.history, &live, half_bytes);
        before.difference(&layout.file_names()).for_each(|&name| self.folder.discard(name));
        let past = layout.past();
        self.edit_view(|view| view.past = past);
        drop(publisher);
        tracing::warn!(kept_bytes = past.bytes, "the history has given way, for want of space");
        let _ = self.publish(|_| ()).map_err(|fault| self.stop(fault));
        true
    }
}

/// Lets go of the oldest steps until the rest take at most `most_bytes`.
fn shorten(history: &mut History, live: &BTreeSet<FileNumber>, most_bytes: u64) {
    while !history.is_empty() && history.bytes(live) > most_bytes {
        history.drop_oldest(history.steps.len().div_ceil(256));
    }
}
