//! Gets room for a commit before it is taken: in a table, in its log, under the quota and on the disk.
//! So a commit that finds none is refused whole.

use std::sync::Arc;
use std::time::Duration;

use kindred_format::log::RECORD_HEADER_BYTES;

use super::pool::Job;
use super::stats::Retired;
use super::{Request, Store};
use crate::sync::{Ordering, thread};
use crate::tree::{Memtable, View};
use crate::{Error, Result};

/// Shorter pauses are saved up, since a sleep cannot be much shorter.
const MIN_PAUSE: Duration = Duration::from_micros(200);

/// The most that one commit pauses, however large it is.
const MAX_PAUSE: Duration = Duration::from_millis(50);

/// A log doubles within these bounds, so that a short-lived process pays little.
const MIN_LOG_STEP_BYTES: u64 = 16 << 10;
const MAX_LOG_STEP_BYTES: u64 = 8 << 20;

/// A busy log is extended while it still has this much room, so that no writer waits for that.
const LOG_LEAD_BYTES: usize = 4 << 20;

/// The share of the reserve that deletes may take before the space that they free is reclaimed, and
/// the most that one commit may. The rest is for flushing them, and for rewriting segments.
const DELETES_PER_RESERVE: u64 = 16;
const COMMITS_PER_RESERVE: u64 = 4;

/// What a commit does to the size of the store, in the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Growth {
    /// It is refused when only the reserve is left.
    Adds,
    /// It only deletes, or changes the store's own records.
    Frees,
}

impl Store {
    /// Makes sure that there is a table and a log to commit to.
    pub(super) fn make_room(&self, commit_bytes: usize, growth: Growth) -> Result<()> {
        if self.has_room(&*self.view()?, commit_bytes, growth) {
            return Ok(());
        }
        self.find_room(commit_bytes, growth).map_err(|error| match growth {
            Growth::Adds if error.is_disk_full() => {
                self.reserve.refused_bytes.store((commit_bytes as u64).min(MAX_LOG_STEP_BYTES));
                self.only_reserve_left()
            }
            _ => error,
        })
    }

    /// Whether a commit is worth trying before room is made for it. The table's size is not looked at,
    /// since other writers keep changing that.
    #[inline]
    pub(super) fn is_likely_ready(&self, growth: Growth) -> bool {
        !self.options.read_only
            && !self.journal.has_failed()
            && (growth == Growth::Frees || !self.reserve.is_short())
    }

    /// Holds a writer back if upkeep is behind, once it has no lock.
    #[inline]
    pub(super) fn after_commit(&self, commit_bytes: usize, pause_nanos_per_byte: u64) {
        self.stir();
        if self.journal.take_preparation() {
            self.wake(Job::Prepare);
        }
        if pause_nanos_per_byte > 0 && self.options.internals.background_threads {
            self.pause(pause_nanos_per_byte * commit_bytes as u64);
        }
    }

    #[inline]
    fn has_room(&self, view: &View, commit_bytes: usize, growth: Growth) -> bool {
        view.tables.first().is_some_and(|table| table.has_room(commit_bytes))
            && !self.journal.has_failed()
            && (growth == Growth::Frees || !self.reserve.is_short())
    }

    /// Fails if the store takes no writes, or if the disk has been too full for a put, and still is.
    pub fn check_room(&self) -> Result<()> {
        if self.ask_owner(&Request::CheckRoom)?.is_some() {
            return Ok(());
        }
        self.check_writable()?;
        let refused_bytes = self.reserve.refused_bytes.load();
        if refused_bytes > 0 || self.reserve.is_short() {
            self.extend_log(refused_bytes as usize, Growth::Adds, None).map_err(|error| {
                if error.is_disk_full() { self.only_reserve_left() } else { error }
            })?;
            self.reserve.refused_bytes.store(0);
        }
        Ok(())
    }

    fn pause(&self, nanos: u64) {
        if Duration::from_nanos(self.tallies.owed_pause_nanos.add(nanos)) >= MIN_PAUSE {
            let pause = Duration::from_nanos(self.tallies.owed_pause_nanos.take()).min(MAX_PAUSE);
            tracing::trace!(?pause, "slowing a writer, because flushes or merges are behind");
            self.tallies.count_stall(pause);
            thread::sleep(pause);
        }
    }

    #[cold]
    fn find_room(&self, commit_bytes: usize, growth: Growth) -> Result<()> {
        let extend = || self.shedding_history(|| self.extend_log(commit_bytes, growth, None));
        let found_spent = self.reserve.found_spent.get();
        match extend() {
            Err(full)
                if full.is_disk_full() && (growth == Growth::Frees || self.has_garbage()?) => {}
            // A flush may still have the reserve, though the disk has room again.
            Err(full) if full.is_disk_full() && self.reserve.found_spent.get() != found_spent => {
                self.reserve.wait_for_spender();
                return extend();
            }
            other => return other,
        }
        let freed = self.free_space();
        let is_held_up = self.publisher.lock().retired.iter().any(Retired::is_pinned);
        self.reserve.is_held_up.store(is_held_up, Ordering::Relaxed);
        freed?;
        match extend() {
            Err(full) if full.is_disk_full() && growth == Growth::Frees => {
                self.spend_reserve(|reserve_bytes| {
                    match commit_bytes as u64 * COMMITS_PER_RESERVE {
                        needed_bytes if needed_bytes > reserve_bytes => Err(full),
                        _ => self.extend_log(
                            commit_bytes,
                            growth,
                            Some(reserve_bytes / DELETES_PER_RESERVE),
                        ),
                    }
                })
            }
            other => other,
        }
    }

    fn free_space(&self) -> Result<()> {
        self.spend_reserve(|reserve_bytes| {
            self.flush_all()?;
            // What could not be freed now may be after more deletes.
            self.reclaim_at_least(2 * reserve_bytes).or_else(unless_disk_full)
        })
    }

    /// Whether snapshots kept files from going when space was last freed.
    pub fn is_space_held_up(&self) -> bool {
        self.reserve.is_held_up.load(Ordering::Relaxed)
    }

    /// A transaction that frees space as it commits is in its own way, since its snapshot keeps the
    /// files that it replaces. So the next one does the rest, before it has a snapshot.
    #[inline]
    pub fn resume_freeing_space(&self) {
        let is_held_up = &self.reserve.is_held_up;
        if is_held_up.load(Ordering::Relaxed) && is_held_up.swap(false, Ordering::Relaxed) {
            // Its commit will meet whatever stands in the way.
            let _ = self.check_process().and_then(|()| self.free_space());
        }
    }

    /// Sets space aside in the log for a commit and some more: `granted_bytes` of the reserve, or
    /// else only what leaves that whole.
    fn extend_log(
        &self,
        commit_bytes: usize,
        growth: Growth,
        granted_bytes: Option<u64>,
    ) -> Result<()> {
        let is_full = |table: &Arc<Memtable>| table.is_full_for(commit_bytes);
        self.rotate(commit_bytes, |view| view.tables.first().is_none_or(is_full))?;
        let _rotation = self.rotation.lock();
        self.log_writer.check_open()?;
        let view = self.view()?;
        let table = view.tables.first().filter(|_| !self.has_room(&view, commit_bytes, growth));
        let Some(table) = table.filter(|table| !is_full(table)) else { return Ok(()) };
        self.allocate_log(&view, table, commit_bytes, granted_bytes)
    }

    /// Has the space and the pages that commits will fill next set up, which they would otherwise do themselves.
    pub(super) fn prepare_log(&self) {
        if let Some(_rotation) = self.rotation.try_lock()
            && let Ok(view) = self.view()
            && let Some(table) = view.tables.first()
            && !table.has_room(LOG_LEAD_BYTES)
            && !table.is_full_for(LOG_LEAD_BYTES)
            && self.is_likely_ready(Growth::Adds)
        {
            // A writer that needs the space will hear why there is none.
            let _ = self.allocate_log(&view, table, LOG_LEAD_BYTES, None);
        }
        self.journal.prepare_pages();
    }

    /// The caller holds the rotation, and `table` is the active one.
    fn allocate_log(
        &self,
        view: &View,
        table: &Memtable,
        commit_bytes: usize,
        granted_bytes: Option<u64>,
    ) -> Result<()> {
        // A store that is still writing out a large table is likely to fill this one.
        let step_bytes = view
            .tables
            .iter()
            .map(|table| table.log_bytes())
            .max()
            .unwrap_or(0)
            .min(self.table_bytes() / 4);
        let step_bytes = step_bytes.clamp(MIN_LOG_STEP_BYTES, MAX_LOG_STEP_BYTES);
        let more_bytes =
            (RECORD_HEADER_BYTES + commit_bytes) as u64 + granted_bytes.unwrap_or(step_bytes);
        if granted_bytes.is_none() {
            self.keep_reserve(table.size_bytes() + more_bytes)?;
        }
        self.journal.extend_log(more_bytes).map_err(|fault| self.stop(fault))
    }

    /// Fails if a commit of `commit_bytes` would pass the quota, even after space has been freed.
    #[inline]
    pub(super) fn fit_quota(&self, commit_bytes: usize) -> Result<()> {
        self.options
            .quota_bytes
            .map_or(Ok(()), |quota_bytes| self.fit_within(quota_bytes, commit_bytes))
    }

    pub(super) fn fit_within(&self, quota_bytes: u64, commit_bytes: usize) -> Result<()> {
        let check = || self.check_within(quota_bytes, commit_bytes);
        check().or_else(|_| self.free_quota(quota_bytes).and_then(|()| check()))?;
        let rest_bytes = || quota_bytes.saturating_sub(self.view.load().past.bytes);
        while self.check_within(rest_bytes(), commit_bytes).is_err() && self.shed_history() {}
        Ok(())
    }

    #[inline]
    pub(super) fn check_quota(&self, commit_bytes: usize) -> Result<()> {
        self.options
            .quota_bytes
            .map_or(Ok(()), |quota_bytes| self.check_within(quota_bytes, commit_bytes))
    }

    fn check_within(&self, quota_bytes: u64, commit_bytes: usize) -> Result<()> {
        let used_bytes = self.view()?.stored_bytes();
        match (RECORD_HEADER_BYTES + commit_bytes) as u64 {
            write_bytes if used_bytes + write_bytes > quota_bytes => {
                Err(Error::QuotaExceeded { used_bytes, write_bytes, quota_bytes })
            }
            _ => Ok(()),
        }
    }

    /// Does now the upkeep that would free space later: a store that refuses puts never fills its
    /// table, so nothing else would start it.
    #[cold]
    fn free_quota(&self, quota_bytes: u64) -> Result<()> {
        self.log_writer.check_open()?;
        let is_worth_flushing =
            |table: &Arc<Memtable>| table.has_tombstones() || table.log_bytes() > quota_bytes / 64;
        if self.view()?.tables.iter().any(is_worth_flushing) {
            self.flush()?;
        }
        let mut merged = Ok(true);
        while matches!(merged, Ok(true)) {
            merged = self.compaction_step();
        }
        match merged {
            Err(full) if full.is_disk_full() && self.has_garbage()? => {
                self.spend_reserve(|_| self.reclaim_at_least(u64::MAX))
            }
            other => other.map(drop),
        }
    }
}

pub(super) fn unless_disk_full(error: Error) -> Result<()> {
    if error.is_disk_full() { Ok(()) } else { Err(error) }
}
