//! Reads all that can be read of a damaged store, without touching it.
//!
//! A temporary folder gets a symbolic link to each file, and is repaired instead. So only what has
//! to be rewritten takes space, and what is read is exactly what a real repair would leave.

use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use kindred_db::Db;
use kindred_db::internals::{FileName, Listing, Permissions, open_locked};
use tempfile::TempDir;

use super::Plan;
use crate::report::{Outcome, Report};
use crate::{Error, Offline, RepairOptions, Result, files};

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
}

impl Offline {
    /// Verifies the store, and opens it for reading around whatever damage it has.
    #[doc(hidden)]
    pub fn salvaged(&self) -> Result<Salvaged> {
        self.read_steadily(|files, listing| {
            files.salvage(files.plan(listing, &RepairOptions::default())?, listing)
        })
    }

    pub(crate) fn salvage(&self, plan: Plan, listing: &Listing) -> Result<Salvaged> {
        let shadow = (plan.report.outcome != Outcome::Clean)
            .then(|| self.repair_shadow(&plan, listing))
            .transpose()?;
        let repaired = shadow.as_ref().map(|shadow| Self::new(shadow.path())).transpose()?;
        // It holds its files open, so it reads the same whatever becomes of the store.
        let db = open_locked(&repaired.as_ref().unwrap_or(self).folder)?;
        Ok(Salvaged {
            db,
            report: plan.report,
            permissions: self.folder.copy_permissions()?,
            _shadow: shadow,
        })
    }

    fn repair_shadow(&self, plan: &Plan, listing: &Listing) -> Result<TempDir> {
        let shadow =
            temporary_folder(&std::env::temp_dir(), "kindred-").map_err(Error::Temporary)?;
        for &name in listing.names.iter().filter(|name| !FileName::FOR_SHARING.contains(name)) {
            let path = shadow.path().join(name.to_string());
            match self.folder.is_in_memory(name) {
                true => std::fs::write(path, files::read_all(&self.folder, name)?.bytes),
                false => symlink(self.folder.path_of(name), path),
            }
            .map_err(Error::Temporary)?;
        }
        let mark = listing.unfinished_repair().unwrap_or_else(|| plan.survey.next_file());
        let offline = Self::new(shadow.path())?;
        let folder = offline.folder.limited_to(Permissions::PRIVATE);
        Self { folder, ..offline }.carry_out(plan, listing, mark)?;
        Ok(shadow)
    }
}
