//! What a store has the [pool](super::pool) do: flush, compact and heal, build indexes, delete what has expired, set
//! up the log, scrub, and look after itself now and then. A step that fails, but for a shortage, has stopped the store.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::Store;
use super::expiry::Expiry;
use super::pool::{Job, Member, Worked};
use super::stats::Activity;
use crate::files::Flag;
use crate::sync::locks::Mutex;
use crate::sync::{Counter, Ordering};
use crate::tree::policy::{self, Workload};
use crate::{Error, Result};

/// How soon after a sync of the log `HEAD` is synced too.
const TICK: Duration = Duration::from_millis(250);

/// A store in which nothing has happened since the last tick waits this long for the next.
const QUIET_TICK: Duration = Duration::from_secs(1);

/// How soon a guest notices that there is no owner.
const GUEST_TICK: Duration = Duration::from_millis(500);

/// A few deletes may hide much data and never fill a table, so it is flushed after this many ticks.
const TICKS_TO_FLUSH_DELETES: u64 = 120;

/// A store is write-heavy for this many ticks after one that found it so.
const WRITE_HEAVY_TICKS: u64 = 4;

/// That takes a flush, and more than this many commits for each read.
const WRITE_HEAVY_COMMITS_PER_READ: u64 = 8;

/// Another program may fill the disk, make room on it, or remove files. That is looked for this often.
const TICKS_TO_LOOK_AROUND: u64 = 20;

/// A program that opens a store only briefly is spared the scrub.
const TICKS_TO_SCRUB: u64 = 3;

/// A guest that cannot read the log waits for the owner to see its flag.
const QUIET_TICKS_TO_WATCH_FLAGS: u64 = 4;

/// How long a flush or a merge that found no space, or no descriptor, waits before it tries again.
const SHORTAGE_RETRY: Duration = Duration::from_secs(2);

const INDEXING_RETRY: Duration = Duration::from_secs(30);

/// Expired entities are looked for this often, or less if that takes over a fiftieth of the time.
const EXPIRY_TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Background {
    member: OnceLock<Member>,
    /// Whether the last flush has met a shortage, which a merge may end.
    is_flush_stuck: AtomicBool,
    /// How many steps of merging in a row have met a shortage.
    shortages: Counter,
    /// The pass that is under way, and the time that it has taken.
    expiry: Mutex<(Expiry, Duration)>,
    ticks: Counter,
    write_heavy_until_tick: Counter,
    at_last_tick: Mutex<Activity>,
    /// Whether the next tick may be a `QUIET_TICK` away.
    is_quiet: AtomicBool,
}

impl Worked for Store {
    fn step(&self, job: Job) -> Option<Duration> {
        match job {
            _ if self.closing.load(Ordering::Acquire) => None,
            Job::Flush => self.flush_a_little(),
            Job::Compact => self.compact_a_little(),
            Job::Index => self.index_a_little(),
            Job::Prepare => {
                self.prepare_log();
                None
            }
            Job::Tick if self.is_guest() => {
                self.look_after_guest();
                Some(GUEST_TICK)
            }
            Job::Tick => Some(self.tick()),
            Job::Scrub => self.scrub_a_little(),
        }
    }
}

fn go_on_if(has_worked: bool) -> Option<Duration> {
    has_worked.then_some(Duration::ZERO)
}

fn retry_shortage(error: Error) -> Option<Duration> {
    error.is_shortage().then_some(SHORTAGE_RETRY)
}

impl Store {
    pub(super) fn start_background(&self) {
        let is_fixed = self.options.read_only && !self.is_guest();
        if !self.options.internals.background_threads || is_fixed {
            return;
        }
        self.background.member.get_or_init(|| Member::join(self.this.clone()));
        self.wake(Job::Tick);
        if !self.is_guest() {
            // Most opens find nothing to do, and are spared the threads.
            let view = self.view.load();
            let catalog = &view.indexes.catalog;
            let has_work = [
                (Job::Flush, view.tables.len() > 1),
                (Job::Compact, self.is_merge_due(&view.runs) || view.needs_mending()),
                (
                    Job::Index,
                    !catalog.indexes.is_empty() || catalog.has_leftovers || view.needs_mending(),
                ),
            ];
            has_work
                .into_iter()
                .filter(|(_, has_work)| *has_work)
                .for_each(|(job, _)| self.wake(job));
        }
    }

    /// Says that there may be work.
    pub(super) fn wake(&self, job: Job) {
        self.background.member.get().inspect(|member| member.wake(job));
    }

    pub(super) fn workload(&self) -> Workload {
        let Background { ticks, write_heavy_until_tick, .. } = &self.background;
        let is_write_heavy =
            ticks.get() < write_heavy_until_tick.get() && !self.closing.load(Ordering::Relaxed);
        if is_write_heavy { Workload::WriteHeavy } else { Workload::Mixed }
    }

    /// Garbage would cost a store its quota, and guests may read without the owner's knowing.
    fn is_write_heavy(&self, before: &Activity, now: &Activity) -> bool {
        now.writes - before.writes > WRITE_HEAVY_COMMITS_PER_READ * (now.reads - before.reads)
            && self.options.quota_bytes.is_none()
            && matches!(self.folder.has(Flag::WritingGuest..=Flag::ReadingGuest), Ok(false))
    }

    /// Ends a quiet spell, after a commit or a sync.
    #[inline]
    pub(super) fn stir(&self) {
        let is_quiet = &self.background.is_quiet;
        if is_quiet.load(Ordering::SeqCst) && is_quiet.swap(false, Ordering::SeqCst) {
            self.wake(Job::Tick);
        }
    }

    /// A merge drops the step that it is in, and a flush finishes.
    pub(super) fn stop_background(&self) {
        self.closing.store(true, Ordering::Release);
        self.background.member.get().inspect(|member| member.leave());
    }

    fn flush_a_little(&self) -> Option<Duration> {
        let outcome = self.flush_step();
        let was_stuck = self.background.is_flush_stuck.swap(outcome.is_err(), Ordering::AcqRel);
        if outcome.is_err() && !was_stuck {
            self.wake(Job::Compact);
        }
        outcome.map_or_else(retry_shortage, go_on_if)
    }

    fn compact_a_little(&self) -> Option<Duration> {
        // A flush wakes this job again when it ends or gets stuck.
        if policy::yields_to_flush(&self.view.load())
            && !self.background.is_flush_stuck.load(Ordering::Acquire)
        {
            return None;
        }
        match self.compaction_step() {
            Err(error) if !matches!(error, Error::Stopped { .. } | Error::Closed) => {
                tracing::warn!(%error, "cannot go on merging for now");
                Some(SHORTAGE_RETRY * (1 << (self.background.shortages.add(1) - 1).min(7)))
            }
            outcome => {
                self.background.shortages.take();
                go_on_if(outcome.unwrap_or(false))
            }
        }
    }

    /// A full quota or a damaged entity stops an index and not the store, and may be mended meanwhile.
    fn index_a_little(&self) -> Option<Duration> {
        let (expiry, spent) = &mut *self.background.expiry.lock();
        let step = self.indexing_step().and_then(|has_indexed| {
            let start = Instant::now();
            let is_unfinished = self.expiry_step(expiry)?;
            *spent += start.elapsed();
            Ok(has_indexed || is_unfinished)
        });
        match step {
            Ok(false) if self.view.load().indexes.may_expire() => {
                Some((50 * std::mem::take(spent)).clamp(EXPIRY_TICK, INDEXING_RETRY))
            }
            Ok(has_worked) => go_on_if(has_worked),
            Err(Error::Stopped { .. } | Error::Closed) => None,
            Err(error) => {
                tracing::warn!(%error, "cannot go on with the indexes for now");
                Some(INDEXING_RETRY)
            }
        }
    }

    /// A quiet store seldom makes a system call, so that a process can have thousands.
    pub(crate) fn tick(&self) -> Duration {
        // A commit from here on either shows below, or finds this set.
        self.background.is_quiet.store(true, Ordering::SeqCst);
        let (mut before, now) = (self.background.at_last_tick.lock(), self.activity());
        let view = self.view.load();
        let is_quiet = now == *before && !view.tables.iter().any(|table| table.has_tombstones());
        let is_flushing = now.flushes != before.flushes || view.tables.len() > 1;
        let is_write_heavy = is_flushing && self.is_write_heavy(&before, &now);
        let has_written = !view.tables.is_empty();
        let is_quiet = is_quiet && self.journal.applied() == self.journal.acknowledged();
        self.background.is_quiet.fetch_and(is_quiet, Ordering::SeqCst);
        *before = now;
        drop((view, before));
        if !is_flushing {
            self.table_factory.free_spare_memory();
        }
        let ticks = self.background.ticks.add(1);
        if is_write_heavy {
            self.background.write_heavy_until_tick.raise(ticks + WRITE_HEAVY_TICKS);
        } else if ticks == self.background.write_heavy_until_tick.get() {
            self.wake(Job::Compact);
        }
        let looks_around = ticks.is_multiple_of(TICKS_TO_LOOK_AROUND);
        if ticks == 1 || looks_around {
            self.listen();
        }
        if ticks == TICKS_TO_SCRUB {
            self.wake(Job::Scrub);
        }
        if ticks > 1 && (!is_quiet || ticks.is_multiple_of(QUIET_TICKS_TO_WATCH_FLAGS)) {
            self.watch_for_flags(looks_around);
        }
        if has_written && (looks_around || self.reserve.is_short()) {
            let _ = self.check_writable().and_then(|()| self.keep_reserve(0));
        }
        if looks_around || ticks == 1 {
            let _ = self.trim_history();
        }
        if looks_around || !is_quiet {
            let _ = self.idle_step();
        }
        if is_quiet { QUIET_TICK } else { TICK }
    }

    pub(crate) fn idle_step(&self) -> Result<()> {
        if self.is_guest() {
            self.look_after_guest();
            return Ok(());
        }
        self.log_writer.sync_head();
        self.folder.sweep();
        self.groups.turns.end_expired();
        let present = self.journal.check_log_present().and_then(|()| self.check_live_present());
        let present = present.map_err(|gone| self.stop(gone));
        self.report();
        present?;
        let ticks = self.view()?.tables.first().map_or(0, |table| table.tick());
        if ticks >= TICKS_TO_FLUSH_DELETES { self.flush() } else { Ok(()) }
    }
}
