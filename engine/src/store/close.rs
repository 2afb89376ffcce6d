//! Closes a store. After a clean close it has no logs, so parity or a twin protects every byte.

use super::publish::Layout;
use super::{Background, Store};
use crate::{Error, Result};

impl Store {
    /// Closes the store whatever happens, and reports why it was not clean, if it was not.
    pub fn close(&self, background: &mut Background) -> Result<()> {
        if self.view().is_err() {
            return Ok(());
        }
        let ids = self.return_unused_ids();
        background.stop(self);
        let earlier_refusal = {
            // No table or log is made from here on.
            let _in_the_making = (self.rotation.lock(), self.spare_log.lock());
            self.journal.refuse(Error::Closed)
        };
        let drained = self.journal.drain().map_err(Error::into_stopped);
        let outcome = match earlier_refusal {
            Some(Error::ReadOnly) => Ok(()),
            Some(stopped) => Err(stopped),
            None => ids.and(drained).and_then(|()| self.settle()).map_err(Error::into_cause),
        };
        // What could not be flushed is in the logs, and the next open replays it.
        let outcome = outcome.and(self.journal.sync());

        // Other threads may still be in a flush or a merge, and must be out before the lock goes.
        let _upkeep = (self.flushing.lock(), self.compactions.lock());
        let mut publisher = self.publisher.lock();
        (publisher.refusal, publisher.layout) = (Some(Error::Closed), Layout::default());
        drop(publisher);
        self.edit_view(|view| {
            (view.tables, view.runs, view.closed) = (Vec::new(), Vec::new(), true)
        });
        self.journal.release();
        self.spare_log.lock().take();
        self.folder_lock.lock().take();
        outcome
    }

    fn settle(&self) -> Result<()> {
        self.flush_while(|view| !view.tables.is_empty())?;
        if self.spare_log.lock().take().is_some() {
            self.publish(|layout| layout.logs.clear())?;
        }
        if self.tallies.flushes.get() > 0 { self.tidy() } else { Ok(()) }
    }
}
