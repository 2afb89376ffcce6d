//! Reads all that can be read of a damaged store, without touching it.
//!
//! A temporary folder gets a symbolic link to each file, and is repaired instead. So only what has
//! to be rewritten takes space, and what is read is exactly what a real repair would leave.

use std::os::unix::fs::symlink;

use kindred_db::internals::{FileName, Listing, LockGuard};
use kindred_db::{Db, Options, ReadMode};
use tempfile::TempDir;

use super::Plan;
use crate::report::{Outcome, Report};
use crate::{Error, Offline, RepairOptions, Result};

/// A store as it would be after a repair.
pub struct Salvaged {
    /// A read-only handle.
    pub db: Db,
    /// What is wrong with the real store, and so what may be missing here.
    pub report: Report,
    _shadow: Option<TempDir>,
    _lock: Option<LockGuard>,
}

impl Offline {
    /// Verifies the store, and opens it for reading around whatever damage it has.
    pub fn salvaged(&self) -> Result<Salvaged> {
        let (lock, listing) = self.lock_for_reading()?;
        self.salvage(self.plan(&listing, &RepairOptions::default())?, &listing, lock)
    }

    pub(crate) fn salvage(
        &self,
        plan: Plan,
        listing: &Listing,
        lock: Option<LockGuard>,
    ) -> Result<Salvaged> {
        let shadow = (plan.report.outcome != Outcome::Clean)
            .then(|| self.repair_shadow(&plan, listing))
            .transpose()?;
        let path = shadow.as_ref().map_or(self.folder.path(), TempDir::path);
        let db = Options::new().read_only(true).read_mode(ReadMode::Unmapped).open(path)?;
        Ok(Salvaged { db, report: plan.report, _shadow: shadow, _lock: lock })
    }

    fn repair_shadow(&self, plan: &Plan, listing: &Listing) -> Result<TempDir> {
        let shadow = tempfile::tempdir().map_err(Error::Temporary)?;
        for &name in listing.names.iter().filter(|&&name| name != FileName::Lock) {
            symlink(self.folder.path_of(name), shadow.path().join(name.to_string()))
                .map_err(Error::Temporary)?;
        }
        let mark = listing.unfinished_repair().unwrap_or_else(|| plan.survey.next_file());
        Self::new(shadow.path())?.carry_out(plan, listing, mark)?;
        Ok(shadow)
    }
}
