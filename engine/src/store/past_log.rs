//! A commit that is too large for the log goes into segments, and one manifest makes it visible and durable.
//!
//! Every table is flushed first, and other writers wait, so that its run is the newest of all.

use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::manifest::LogRef;

use super::Store;
use crate::tree::Run;
use crate::{Error, Result};

impl Store {
    /// Leaves the store without tables until the guard is dropped. Also gives the log that comes next.
    pub(super) fn seal_and_flush(&self) -> Result<(impl Sized, LogRef)> {
        let mut rotation = self.rotation.lock();
        self.journal.check_open()?;
        self.recover(&mut rotation)?;
        // Beside a manifest that names no log, the new segments would show it to be an old one.
        let log = self.prepare_spare_log()?;
        self.journal.seal();
        self.flush_while(|view| !view.tables.is_empty())?;
        Ok((rotation, log))
    }

    /// Makes what `edit` does to the runs of the sealed store its commit `number`.
    pub(super) fn publish_past_log(
        &self,
        number: CommitNumber,
        edit: impl FnOnce(&mut Vec<Arc<Run>>),
    ) -> Result<()> {
        let published = self.publish(|layout| {
            edit(&mut layout.runs);
            layout.flushed = number;
        });
        published.map(|()| self.signals.compact.raise()).map_err(|fault| {
            self.stop(fault.clone());
            let is_refused = fault.is_shortage() || matches!(fault, Error::Stopped { .. });
            if is_refused { fault } else { Error::OutcomeUnknown { cause: fault.into() } }
        })
    }
}
