//! The folder that every tool starts from, and how it is read beside writers.

use std::path::Path;
use std::sync::Arc;

use kindred_db::internals::{FileSystem, Folder, Listing, OsFileSystem};

use crate::Result;

/// The files of one store.
pub struct Offline {
    pub(crate) folder: Folder,
    pub(crate) progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl Offline {
    /// The store in the folder `path`. Nothing is read yet.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_file_system(Arc::new(OsFileSystem), path.as_ref())
    }

    /// The same on a simulated disk.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn on(file_system: Arc<dyn FileSystem>, path: &Path) -> Result<Self> {
        Self::with_file_system(file_system, path)
    }

    fn with_file_system(file_system: Arc<dyn FileSystem>, path: &Path) -> Result<Self> {
        Ok(Self { folder: Folder::new(file_system, path)?, progress: Arc::new(|_, _| {}) })
    }

    /// Has `progress` told, now and then, how many bytes have been checked and how many there are.
    #[must_use]
    pub fn with_progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    pub(crate) fn list(&self) -> Result<Listing> {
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

    /// Gives `read` the files as they are after one commit, and creates nothing. It may be called a second time.
    pub(crate) fn read_steadily<T>(
        &self,
        read: impl Fn(&Self, &Listing) -> Result<T>,
    ) -> Result<T> {
        self.list()?;
        let _presence = self.folder.join(false)?;
        self.folder.read_steadily(|folder| {
            let steady = Self { folder: folder.clone(), progress: Arc::clone(&self.progress) };
            read(&steady, &steady.list()?)
        })
    }
}
