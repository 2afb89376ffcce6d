//! The one interface between a store and the world.
//!
//! All I/O passes through it, and so do the clock and the randomness that end up in files. A
//! store's files therefore depend only on its calls and on this trait's answers.

// These items are public only through the `internals` module.
#![allow(missing_docs)]

mod os;

use std::ffi::OsString;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;

pub use self::os::OsFileSystem;

/// Folders and the names in them. A change to a folder is durable only after `sync_dir`.
pub trait FileSystem: Send + Sync {
    /// Creates one folder.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Creates a file that must not exist, for reading and writing.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, which must not exist.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    fn link(&self, existing: &Path, new: &Path) -> io::Result<()>;
    /// Removes a name. Open handles and mappings keep the file's contents.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Locks a file until the guard is dropped, or fails at once with `WouldBlock`.
    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<LockGuard>;
    fn random(&self) -> io::Result<u64>;
    fn unix_micros(&self) -> i64;
}

/// An open file. What is written is durable only after `sync`.
#[allow(clippy::len_without_is_empty)]
pub trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Maps the whole of a file that will never be written again.
    fn map(&self) -> io::Result<Mapping>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    /// For readers. The file is neither created nor opened for writing.
    Shared,
    /// For the one writer. The file is created if need be.
    Exclusive,
}

pub type LockGuard = Box<dyn Send + Sync>;

/// A file's bytes in memory.
pub enum Mapping {
    Os(memmap2::Mmap),
    #[cfg(feature = "testing")]
    Simulated(std::sync::Arc<Vec<u8>>),
}

impl Mapping {
    /// Tells the system how some of the bytes will be read. It is free to take no notice.
    pub(crate) fn advise(&self, advice: memmap2::Advice, bytes: Range<u64>) {
        let end = bytes.end.min(self.len() as u64);
        match self {
            Self::Os(map) if bytes.start < end => {
                let _ =
                    map.advise_range(advice, bytes.start as usize, (end - bytes.start) as usize);
            }
            _ => {}
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Os(map) => map,
            #[cfg(feature = "testing")]
            Self::Simulated(bytes) => bytes,
        }
    }
}
