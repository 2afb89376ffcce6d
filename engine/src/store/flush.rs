//! Replaces a full memory table with a new one, and writes the full one out as a run.
//!
//! A table and its log are born and retired together. Every table but the newest is *sealed*: no
//! commit is applied to it any more.

use std::sync::Arc;
use std::time::Instant;

use kindred_format::manifest::LogRef;

use super::pool::Job;
use super::{Request, Store};
use crate::files::head::HeadFile;
use crate::files::log::LogFile;
use crate::tree::{Memtable, View, policy, write_table};
use crate::{Durability, ReadMode, Result};

/// A table takes the addresses for all its records at once.
const MAX_TABLE_BYTES: u64 = 4 << 30;

impl Store {
    /// Starts a new table and log that take a commit of `commit_bytes`, if `is_needed` still says so
    /// once this thread may.
    #[cold]
    pub(super) fn rotate(
        &self,
        commit_bytes: usize,
        is_needed: impl Fn(&View) -> bool,
    ) -> Result<()> {
        let mut rotation = self.rotation.lock();
        self.log_writer.check_open()?;
        self.recover(&mut rotation)?;
        if !is_needed(&*self.view()?) {
            return Ok(());
        }
        if self.view()?.tables.is_empty() {
            self.void_unmade()?;
        }
        self.catch_up()?;
        let mut spare = self.spare_log.lock();
        let mut log = spare.take().map_or_else(|| self.create_log(), Ok)?;
        self.fit_files_to_disk();
        let table =
            match self.table_factory.create_for_commits(log.id, self.table_bytes(), commit_bytes) {
                Ok(table) => Arc::new(table),
                Err(no_memory) => {
                    *spare = Some(log);
                    return Err(no_memory);
                }
            };
        drop(spare);
        if (self.options.durability, self.options.read_mode)
            == (Durability::Buffered, ReadMode::Mapped)
        {
            log.map(table.max_log_bytes());
        }
        let show = || self.edit_view(|view| view.tables.insert(0, Arc::clone(&table)));
        self.log_writer.switch(log, Arc::clone(&table), show);
        self.wake(Job::Flush);
        Ok(())
    }

    /// The size at which a new table is full.
    pub fn table_bytes(&self) -> u64 {
        self.options.write_buffer_bytes.min(self.factory.max_file_bytes.load()).min(MAX_TABLE_BYTES)
    }

    /// Does the upkeep without which one more table would be too many.
    fn catch_up(&self) -> Result<()> {
        let is_flush_behind = || self.view.load().tables.len() > policy::MAX_SEALED_TABLES;
        let is_merging_behind = policy::backlog(&self.view.load().runs) > policy::MAX_BACKLOG;
        let reason = match (is_flush_behind(), is_merging_behind) {
            (false, false) => return Ok(()),
            (true, _) => "flushing is behind",
            (false, true) => "compaction is behind",
        };
        let start = Instant::now();
        self.flush_while(|view| view.tables.len() > policy::MAX_SEALED_TABLES)?;
        // A merge can do without space for longer than writers can.
        if is_merging_behind
            && let Err(fault) = self.compaction_step()
            && !fault.is_disk_full()
        {
            return Err(fault);
        }
        let elapsed = start.elapsed();
        self.tallies.count_stall(elapsed);
        tracing::warn!(reason, ?elapsed, "writes stalled");
        Ok(())
    }

    /// Creates a log and names it in the manifest. The caller holds the spare log's lock, so logs
    /// are used in the order of their numbers.
    fn create_log(&self) -> Result<LogFile> {
        let (folder, store) = (&self.folder, self.id);
        let head = |durable| HeadFile::create(folder, store, durable, self.options.read_mode);
        let log = (self.announce(self.journal.durable(), self.view()?.epoch))
            .and_then(|()| self.log_writer.ensure_head(head))
            .and_then(|()| LogFile::create(folder, store, self.factory.file_numbers.take()))
            .and_then(|log| self.publish(|layout| layout.logs.push(log.id)).map(|()| log));
        log.map_err(|fault| self.stop(fault))
    }

    /// Makes sure that the next log is ready, and gives its name in the manifest.
    pub(super) fn prepare_spare_log(&self) -> Result<LogRef> {
        let mut spare = self.spare_log.lock();
        self.log_writer.check_open()?;
        let log = spare.take().map_or_else(|| self.create_log(), Ok)?;
        Ok(spare.insert(log).id)
    }

    /// The flushing thread's work. Says whether there was any.
    pub(crate) fn flush_step(&self) -> Result<bool> {
        if self.view.load().tables.len() <= 1 || self.is_guest() {
            return Ok(false);
        }
        self.using_reserve(|| {
            // A store that has filled one table will fill another, and should not wait for its log.
            self.prepare_spare_log()?;
            self.flush_oldest_if(|view| view.tables.len() > 1)
        })
    }

    /// Writes every commit that has been applied so far into segments.
    pub fn flush(&self) -> Result<()> {
        if self.ask_owner(&Request::Flush)?.is_some() {
            Ok(())
        } else {
            self.using_reserve(|| self.flush_all())
        }
    }

    pub(super) fn flush_all(&self) -> Result<()> {
        let target = self.journal.applied();
        self.rotate(0, |view| view.tables.first().is_some_and(|table| table.log_bytes() > 0))?;
        self.flush_while(|view| view.tables.len() > 1 && view.flushed < target)
    }

    /// Flushes the oldest table for as long as `is_due`, which must mean that it is sealed.
    pub(super) fn flush_while(&self, is_due: impl Fn(&View) -> bool) -> Result<()> {
        while self.flush_oldest_if(&is_due)? {}
        Ok(())
    }

    fn flush_oldest_if(&self, is_due: impl Fn(&View) -> bool) -> Result<bool> {
        if !is_due(&*self.view()?) {
            return Ok(false);
        }
        let _flushing = self.flushing.lock();
        let view = Arc::clone(&*self.view()?);
        let Some(table) = view.tables.last().filter(|_| is_due(&view)) else { return Ok(false) };
        self.flush_table(table, &view).map_err(|fault| self.stop(fault))?;
        self.wake(Job::Compact);
        Ok(true)
    }

    fn flush_table(&self, table: &Arc<Memtable>, view: &View) -> Result<()> {
        let (start, flushed) = (Instant::now(), view.flushed.max(table.last_commit()));
        self.log_writer.wait(flushed)?;
        let (run, addition) =
            self.keeping_log(table, || write_table(&self.factory, table, flushed, view))?;
        let bytes = run.as_ref().map_or(0, |run| run.file_bytes());
        self.publish_keeping(addition, |layout| {
            layout.logs.retain(|log| *log != table.log);
            layout.runs.splice(..0, run);
            layout.flushed = flushed;
        })?;
        self.tallies.flushes.add(1);
        self.tallies.segment_bytes_written.add(bytes);
        tracing::info!(last_commit = flushed.get(), bytes, elapsed = ?start.elapsed(), "flushed a table");
        Ok(())
    }
}
