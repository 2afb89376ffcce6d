//! A commit that is too large for the log goes into segments, and one manifest makes it visible and durable.
//!
//! Every table is flushed first, and other writers wait, so that its run is the newest of all.

use kindred_format::CommitNumber;
use kindred_format::manifest::LogRef;

use super::Store;
use super::history::Addition;
use super::pool::Job;
use super::publish::Layout;
use crate::files::live::Receipt;
use crate::{Error, Result};

impl Store {
    /// Leaves the store without tables until the guard is dropped. Also gives the log that comes next.
    pub(super) fn seal_and_flush(&self) -> Result<(impl Sized, LogRef)> {
        let mut rotation = self.rotation.lock();
        self.log_writer.check_open()?;
        self.recover(&mut rotation)?;
        // Beside a manifest that names no log, the new segments would show it to be an old one.
        let log = self.prepare_spare_log()?;
        self.log_writer.seal();
        self.flush_while(|view| !view.tables.is_empty())?;
        self.void_unmade()?;
        Ok((rotation, log))
    }

    /// Takes back the note of a guest's commit that has failed to bypass the log, since after a later commit the next
    /// owner would take it for made. The caller holds the rotation of a store with no tables, as any later commit has to.
    pub(super) fn void_unmade(&self) -> Result<()> {
        let voided = self.journal.live().map(|live| live.void_after(self.journal.applied()));
        voided.unwrap_or(Ok(())).map_err(|fault| self.stop(fault))
    }

    /// Makes what `edit` does to the sealed store its commit `number`. The history gets it if it `is_kept`, and
    /// then the first run must have all its writes and no others.
    pub(super) fn publish_unlogged(
        &self,
        (number, receipt): (CommitNumber, Option<Receipt>),
        is_kept: bool,
        edit: impl FnOnce(&mut Layout),
    ) -> Result<()> {
        self.note_receipt(receipt, number).map_err(|fault| self.stop(fault))?;
        let published = self.publish_keeping(is_kept.then_some(Addition::FirstRun), |layout| {
            edit(layout);
            layout.flushed = number;
        });
        published.map(|()| self.wake(Job::Compact)).map_err(|fault| {
            self.stop(fault.clone());
            if !fault.is_shortage() && !matches!(fault, Error::Stopped { .. }) {
                return Error::OutcomeUnknown { cause: fault.into_cause().into() };
            }
            fault
        })
    }
}
