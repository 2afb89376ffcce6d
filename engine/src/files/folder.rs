//! A store's folder. Every failed call comes back as an error that names its file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kindred_format::checksum::Salt;
use kindred_format::{Damage, FileError};

use super::{FileName, Listing};
use crate::fs::{File, FileSystem, LockGuard, LockMode, Mapping};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Folder {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
}

impl Folder {
    pub fn new(fs: Arc<dyn FileSystem>, path: &Path) -> Result<Self> {
        // The program may change its working directory while the store is open.
        let path = std::path::absolute(path).map_err(|cause| Error::io("find", path, cause))?;
        Ok(Self { fs, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    pub fn subfolder(&self, name: &str) -> Self {
        Self { fs: Arc::clone(&self.fs), path: self.path.join(name) }
    }

    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    pub fn parent(&self) -> Self {
        Self { fs: Arc::clone(&self.fs), path: self.path.parent().unwrap_or(&self.path).to_owned() }
    }

    #[cfg(feature = "internals")]
    pub(crate) fn file_system(&self) -> Arc<dyn FileSystem> {
        Arc::clone(&self.fs)
    }

    pub fn path_of(&self, name: FileName) -> PathBuf {
        match name {
            FileName::Itself => self.path.clone(),
            name => self.path.join(name.to_string()),
        }
    }

    pub fn not_a_store(&self, reason: &'static str) -> Error {
        Error::NotAStore { path: self.path.clone(), reason: reason.into() }
    }

    pub fn damaged(&self, name: FileName, offset: u64, problem: &'static str) -> Error {
        Error::in_file(&self.path_of(name), Damage::at(offset, problem))
    }

    /// What the folder holds, or `None` if it does not exist.
    pub fn list(&self) -> Result<Option<Listing>> {
        match self.fs.list(&self.path) {
            Ok(entries) => Ok(Some(Listing::new(entries))),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) if cause.kind() == ErrorKind::NotADirectory => {
                Err(self.not_a_store("a store is a folder, and this is a file"))
            }
            Err(cause) => Err(Error::io("list", &self.path, cause)),
        }
    }

    /// Creates the folder and its missing ancestors, if need be, and makes their names durable.
    pub fn create(&self) -> Result<()> {
        self.create_durably(&self.path)
    }

    fn create_durably(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        let mut created = self.fs.create_dir(path);
        if created.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
            self.create_durably(parent)?;
            created = self.fs.create_dir(path);
        }
        ignoring(ErrorKind::AlreadyExists, created)
            .map_err(|cause| Error::io("create", path, cause))?;
        self.fs.sync_dir(parent).map_err(|cause| Error::io("sync", parent, cause))
    }

    pub fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.path).map_err(|cause| Error::io("sync", &self.path, cause))
    }

    pub fn lock(&self, mode: LockMode) -> Result<LockGuard> {
        let path = self.path_of(FileName::Lock);
        self.fs.lock(&path, mode).map_err(|cause| match cause.kind() {
            ErrorKind::WouldBlock => Error::Locked { path: self.path.clone() },
            _ => Error::io("lock", &path, cause),
        })
    }

    pub fn create_file(&self, name: FileName) -> Result<OpenFile> {
        let path = self.path_of(name);
        let file = self.fs.create(&path).map_err(|cause| Error::io("create", &path, cause))?;
        Ok(OpenFile { file, path })
    }

    /// Opens a file that the store needs, so that its absence is damage.
    pub fn open_file(&self, name: FileName) -> Result<OpenFile> {
        let path = self.path_of(name);
        match self.fs.open(&path) {
            Ok(file) => Ok(OpenFile { file, path }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                Err(self.damaged(name, 0, "the file is missing"))
            }
            Err(cause) => Err(Error::io("open", &path, cause)),
        }
    }

    pub fn rename(&self, from: FileName, to: FileName) -> Result<()> {
        let (from, to) = (self.path_of(from), self.path_of(to));
        self.fs.rename(&from, &to).map_err(|cause| Error::io("replace", &to, cause))
    }

    /// Gives the file `name` the same name in `other`, unless that has such a file already.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    pub fn link_into(&self, name: FileName, other: &Self) -> Result<()> {
        let new = other.path_of(name);
        ignoring(ErrorKind::AlreadyExists, self.fs.link(&self.path_of(name), &new))
            .map_err(|cause| Error::io("create", &new, cause))
    }

    pub fn remove(&self, name: FileName) -> Result<()> {
        let path = self.path_of(name);
        ignoring(ErrorKind::NotFound, self.fs.remove(&path))
            .map_err(|cause| Error::io("remove", &path, cause))
    }

    /// Removes a file that no manifest names. Should that fail, the next open tries again.
    pub fn discard(&self, name: FileName) {
        if let Err(error) = self.remove(name) {
            tracing::warn!(%error, "an unused file was left behind");
        }
    }

    pub fn random(&self) -> Result<u64> {
        self.fs.random().map_err(|cause| Error::io("get random numbers for", &self.path, cause))
    }

    pub fn new_salt(&self) -> Result<Salt> {
        self.random().map(Salt)
    }

    #[inline]
    pub fn unix_micros(&self) -> i64 {
        self.fs.unix_micros()
    }
}

fn ignoring(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if cause.kind() == kind { Ok(()) } else { Err(cause) })
}

pub struct OpenFile {
    file: Box<dyn File>,
    path: PathBuf,
}

impl OpenFile {
    fn named<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| Error::io(action, &self.path, cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn fault(&self, error: impl Into<FileError>) -> Error {
        Error::in_file(&self.path, error)
    }

    pub fn len(&self) -> Result<u64> {
        self.named("read", self.file.len())
    }

    /// Replaces `buffer` with `len` bytes from `offset`, which the caller knows the file to have.
    pub fn read_into(&self, buffer: &mut Vec<u8>, offset: u64, len: u64) -> Result<()> {
        buffer.clear();
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        self.named("read", buffer.try_reserve_exact(len).map_err(io::Error::from))?;
        buffer.resize(len, 0);
        self.named("read", self.file.read_exact_at(buffer, offset)).inspect_err(|_| buffer.clear())
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        self.read_into(&mut buffer, offset, len).map(|()| buffer)
    }

    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.named("write", self.file.write_all_at(bytes, offset))
    }

    pub fn sync(&self) -> Result<()> {
        self.named("sync", self.file.sync())
    }

    pub fn map(&self) -> Result<Mapping> {
        self.named("map", self.file.map())
    }
}
