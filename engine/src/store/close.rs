//! Closes a store. After a clean close it has no logs, so parity or a twin protects every byte.

use super::Store;
use super::publish::Layout;
use super::room::unless_disk_full;
use crate::files::{FileName, Flag};
use crate::{Error, Result};

impl Store {
    /// Closes the store whatever happens, and reports why it was not clean, if it was not.
    pub fn close(&self) -> Result<()> {
        if self.view().is_err() {
            return Ok(());
        }
        let (left, await_guests) = (self.leave(), self.stop_listening());
        // Ids that are not given back are only skipped.
        let ids = self.return_unused_ids().or_else(unless_disk_full);
        self.stop_background();
        await_guests();
        let earlier_refusal = {
            // No table or log is made from here on.
            let _in_the_making = (self.rotation.lock(), self.spare_log.lock());
            self.journal.refuse(Error::Closed)
        };
        drop(self.loading.write());
        let drained = self.using_reserve(|| self.log_writer.drain().map_err(Error::into_stopped));
        let outcome = match earlier_refusal {
            Some(Error::ReadOnly) => Ok(()),
            Some(stopped) => Err(stopped),
            None => ids.and(drained).and_then(|()| self.settle()).map_err(Error::into_cause),
        };
        // What could not be flushed is in the logs, and the next open replays it.
        let outcome = if self.is_guest() { outcome } else { outcome.and(self.log_writer.sync()) };
        let outcome = left.and(outcome);

        // Other threads may still be in a flush or a merge, and must be out before the lock goes.
        self.reserve.close();
        let _upkeep = (self.flushing.lock(), self.compactions.lock());
        let mut publisher = self.publisher.lock();
        (publisher.refusal, publisher.layout) = (Some(Error::Closed), Layout::default());
        drop(publisher);
        self.stop_following(|| {
            self.edit_view(|view| {
                (view.tables, view.runs, view.closed) = (Vec::new(), Vec::new(), true)
            });
        });
        self.log_writer.release();
        self.table_factory.free_spare_memory();
        self.spare_log.lock().take();
        if !self.options.read_only {
            self.folder.sweep();
        }
        self.locks.lock().drain(..).rev().for_each(drop);
        outcome
    }

    fn settle(&self) -> Result<()> {
        self.log_writer.seal();
        self.spare_log.lock().take();
        self.heal().or_else(unless_disk_full)?;
        self.trim_history()?;
        let has_logs = || !self.publisher.lock().layout.logs.is_empty();
        if !has_logs() && self.tallies.flushes.get() == 0 {
            return Ok(());
        }
        self.using_reserve(|| {
            self.recover(&mut self.rotation.lock())?;
            self.flush_while(|view| !view.tables.is_empty())?;
            if has_logs() { self.publish(|layout| layout.logs.clear()) } else { Ok(()) }
        })?;
        self.folder.discard(FileName::Head);
        // A guest that waits to take over merges in the background instead.
        if !self.folder.has(Flag::WritingGuest..=Flag::WritingGuest)? {
            self.tidy().or_else(unless_disk_full)?;
        }
        self.keep_reserve(0).or_else(unless_disk_full)
    }
}
