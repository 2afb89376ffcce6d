//! Reads all that can be read of a damaged store, without touching it.
//!
//! A temporary folder gets a symbolic link to each file, and is repaired instead. So only what has
//! to be rewritten takes space, and what is read is exactly what a real repair would leave.

use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use kindred_db::internals::{FileName, Listing, LockGuard, Permissions};
use kindred_db::{Db, Options, ReadMode};
use tempfile::TempDir;

use super::Plan;
use crate::report::{Outcome, Report};
use crate::{Error, Offline, RepairOptions, Result};

/// A new folder in `parent` that only its owner can enter, and that goes when it is dropped.
pub fn temporary_folder(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)
}

/// A store as it would be after a repair.
pub struct Salvaged {
    /// A read-only handle.
    pub db: Db,
    /// What is wrong with the real store, and so what may be missing here.
    pub report: Report,
    /// What a copy of the real store's data may have at most.
    pub permissions: Permissions,
    _shadow: Option<TempDir>,
    _lock: LockGuard,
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
        lock: LockGuard,
    ) -> Result<Salvaged> {
        let shadow = (plan.report.outcome != Outcome::Clean)
            .then(|| self.repair_shadow(&plan, listing))
            .transpose()?;
        let path = shadow.as_ref().map_or(self.folder.path(), TempDir::path);
        let db = Options::new().read_only(true).read_mode(ReadMode::Unmapped).open(path)?;
        Ok(Salvaged {
            db,
            report: plan.report,
            permissions: self.folder.copy_permissions()?,
            _shadow: shadow,
            _lock: lock,
        })
    }

    fn repair_shadow(&self, plan: &Plan, listing: &Listing) -> Result<TempDir> {
        let shadow =
            temporary_folder(&std::env::temp_dir(), "kindred-").map_err(Error::Temporary)?;
        for &name in listing.names.iter().filter(|&&name| name != FileName::Lock) {
            symlink(self.folder.path_of(name), shadow.path().join(name.to_string()))
                .map_err(Error::Temporary)?;
        }
        let mark = listing.unfinished_repair().unwrap_or_else(|| plan.survey.next_file());
        let offline = Self::new(shadow.path())?;
        let folder = offline.folder.limited_to(Permissions::PRIVATE);
        Self { folder, ..offline }.carry_out(plan, listing, mark)?;
        Ok(shadow)
    }
}
