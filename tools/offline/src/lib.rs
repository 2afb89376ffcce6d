//! Inspects, verifies and repairs a Kindred store from its files alone, whether or not it opens.
//!
//! Files are read with system calls and a few at a time, so a bad sector is damage rather than a
//! signal, and memory is bounded by four segments and the logs. Only a repair changes
//! anything. This library serves the `kindred` command, and promises no stability of its own.

mod files;
mod history;
mod indexes;
mod inspect;
mod log;
mod plan;
mod repair;
mod report;
mod salvaged;
mod segment;
mod stats;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kindred_db::internals::{
    FileName, FileSystem, Folder, Listing, LockGuard, LockMode, OsFileSystem,
};

pub use self::history::{History, KeyVersion, Standing};
pub use self::inspect::Sink;
pub use self::log::HeldCommit;
pub use self::repair::{Describe, RepairOptions};
pub use self::report::{Affected, Finding, Outcome, Report, Risk, Verdict};
pub use self::salvaged::Salvaged;
pub use self::stats::{Share, Stats};

/// The result of an offline tool. Damage is not an error: it is what the tools report.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tool could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The store is in use, too new or not a store, or the system refused a call.
    #[error(transparent)]
    Store(#[from] kindred_db::Error),
    /// No file says what the store held.
    #[error("{0:?} has no readable manifest, log or segment; restore the store from a backup")]
    NothingLeft(PathBuf),
    /// The manifests agree with each other, and the only other file is another store's.
    #[error(
        "in {0:?}, the manifests and the only other file belong to different stores; move away whichever does not belong, and try again"
    )]
    TwoStores(PathBuf),
    /// A file to inspect is none of Kindred's.
    #[error("{0:?} is not a Kindred store, manifest, log or segment")]
    UnknownFile(PathBuf),
    /// The temporary folder for reading around damage could not be made.
    #[error("cannot prepare a temporary folder: {0}")]
    Temporary(std::io::Error),
}

/// Is told how many bytes have been checked, and how many there are.
pub type Progress = Arc<dyn Fn(u64, u64)>;

/// The files of one store.
pub struct Offline {
    folder: Folder,
    progress: Progress,
}

impl Offline {
    /// The store in the folder `path`, or the lone file there.
    pub fn new(path: &Path) -> Result<Self> {
        Self::on(Arc::new(OsFileSystem), path)
    }

    /// The same on another file system, for tests.
    pub fn on(file_system: Arc<dyn FileSystem>, path: &Path) -> Result<Self> {
        Ok(Self { folder: Folder::new(file_system, path)?, progress: Arc::new(|_, _| {}) })
    }

    /// Has `progress` told how the checking of files goes.
    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Checks every byte of every file, and says what a repair would do and lose.
    pub fn verify(&self) -> Result<Report> {
        self.plan_repair(&RepairOptions::default())
    }

    fn list(&self) -> Result<Listing> {
        let mut listing = self
            .folder
            .list()?
            .ok_or_else(|| self.folder.not_a_store("there is no such folder"))?;
        if !listing.has_manifest() && listing.highest_number().is_none() {
            return Err(self.folder.not_a_store("it has no manifest, log or segment").into());
        }
        // A name with no file behind it, such as a dangling link, is as good as missing.
        let is_missing =
            |name| matches!(self.folder.open_file(name), Err(kindred_db::Error::Damaged { .. }));
        listing.names.retain(|&name| !is_missing(name));
        Ok(listing)
    }

    /// Keeps writers out, creating nothing, and lists the files.
    fn lock_for_reading(&self) -> Result<(Option<LockGuard>, Listing)> {
        let has_lock_file = self.list()?.names.contains(&FileName::Lock);
        let lock = has_lock_file.then(|| self.folder.lock(LockMode::Shared)).transpose()?;
        Ok((lock, self.list()?))
    }
}
