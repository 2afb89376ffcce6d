//! The one interface between a store and the world.
//!
//! All I/O passes through it, and so do the clock and the randomness that end up in files. A
//! store's files therefore depend only on its calls and on this trait's answers.

// These items are public only through the `internals` module.
#![allow(missing_docs)]

mod mapping;
mod memory;
mod os;
mod per_process;
mod prefetch;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::memory::{populate, zeroed_memory};
pub use self::os::OsFileSystem;
pub(crate) use self::per_process::PerProcess;
pub(crate) use self::prefetch::{prefetch, prefetch_end, prefetch_next_record};
pub use self::system::{Permissions, may_park};
pub(crate) use self::system::{Process, is_bad_sector, is_out_of_descriptors};
#[cfg(feature = "internals")]
pub use self::system::{birthmark, open_to_finish, symlink};
#[cfg(unix)]
use self::unix as system;
#[cfg(windows)]
use self::windows as system;

/// An empty file, which also takes the locks and flags of its folder where the system has none on folders.
pub(crate) const LOCK_FILE: &str = "LOCK";

pub trait FileSystem: Send + Sync {
    /// Where paths start. It serves only the calls that take one.
    fn working_directory(&self) -> Arc<dyn Directory>;
    fn random(&self) -> io::Result<u64>;
    fn unix_micros(&self) -> i64;
}

/// An open folder. Paths are relative to it, wherever it is moved and whatever takes its name.
/// A change to its names is durable only after `sync`.
pub trait Directory: Send + Sync {
    fn open_directory(&self, path: &Path) -> io::Result<Arc<dyn Directory>>;
    /// Creates one folder, for files with `permissions`.
    fn create_directory(&self, path: &Path, permissions: Permissions) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<OsString>>;
    fn sync(&self) -> io::Result<()>;
    /// Syncs the names that another process has made, unless the medium cannot be written.
    fn settle(&self) -> io::Result<()>;
    /// Makes the name that this folder has in its parent durable.
    fn sync_own_name(&self) -> io::Result<()>;
    /// Creates a file that must not exist, for reading and writing.
    fn create(&self, path: &Path, permissions: Permissions) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a file for writing, and never one that a link of that name leads to.
    fn open_for_writing(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Replaces `to` atomically. If the system [keeps](Self::keeps_files_in_use) that, it fails with `ResourceBusy`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, which must not exist.
    #[cfg_attr(not(feature = "internals"), allow(dead_code))]
    fn link(&self, existing: &Path, new: &Path) -> io::Result<()>;
    /// Removes a name. Open handles and mappings keep the file's contents.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Whether a file that is in use may refuse to be removed or replaced, or keep its name until it is closed.
    /// It can still be renamed.
    fn keeps_files_in_use(&self) -> bool;
    /// Locks a file or a folder until the guard is dropped, or fails at once with `WouldBlock`.
    /// A forked child does not share the lock.
    fn lock(&self, path: &Path, mode: LockMode) -> io::Result<LockGuard>;
    /// Raises one of a file's or a folder's numbered flags, until the guard is dropped or the process ends.
    /// Any number may raise one, it needs only permission to read, and it is never in the way of anything.
    fn raise_flag(&self, path: &Path, flag: u64) -> io::Result<LockGuard>;
    /// Whether anyone has raised one of these flags.
    fn has_flag(&self, path: &Path, flags: Range<u64>) -> io::Result<bool>;
    /// Those of a file, or those that a folder leaves to its files.
    fn permissions(&self, path: &Path) -> io::Result<Permissions>;
    /// Takes from this folder what files with `permissions` would not give.
    fn restrict(&self, permissions: Permissions) -> io::Result<()>;
    /// The space that the disk has left, if it says.
    fn free_bytes(&self) -> Option<u64>;
    /// Creates a socket that must not exist, for those who may write the file `like`. Until the listener is
    /// dropped, `accept` is given each connection, and must not wait.
    fn listen(&self, path: &Path, like: &Path, accept: Accept) -> io::Result<Listener>;
    /// Fails at once if nobody listens, or with `WouldBlock` if too many wait for the listener already.
    fn connect(&self, path: &Path) -> io::Result<Arc<dyn Channel>>;
}

/// An open file. What is written is durable only after `sync`.
#[allow(clippy::len_without_is_empty)]
pub trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// How much of the disk it really holds.
    fn allocated_bytes(&self) -> io::Result<u64>;
    /// Whether it has lost its last name.
    fn is_removed(&self) -> io::Result<bool>;
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// The same, from the disk itself where the system allows that. Its cache is neither trusted nor filled.
    fn read_uncached(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Sets space aside for `bytes`, on a file system that can. What the file gains is zeros.
    fn allocate(&self, bytes: Range<u64>) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Syncs what another process has written, and has later reads come from the disk: after a
    /// failed sync, the system's cache holds pages that no later one will write.
    fn settle(&self) -> io::Result<()>;
    /// Maps the whole of a file that will never be written again.
    fn map(&self) -> io::Result<Box<dyn Mapping>>;
    /// Maps the first `len` bytes, which the file need not have yet, if its file system makes that safe.
    fn map_for_writing(&self, len: u64) -> Option<Box<dyn WritableMapping>>;
    /// Maps the first `len` bytes, which the file has, for processes to meet in.
    fn share(&self, len: u64, may_write: bool) -> Option<Box<dyn SharedWords>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

pub type LockGuard = Box<dyn Send + Sync>;

/// A file that is read with no system call. The system is free to take no notice of hints.
#[allow(clippy::len_without_is_empty)]
pub trait Mapping: Send + Sync {
    /// How long the file was when it was mapped.
    fn len(&self) -> u64;
    /// Copies bytes that the file had when it was mapped. Those that cannot be read now are zeros.
    fn read(&self, buffer: &mut [u8], offset: u64);
    /// Hints that these bytes are about to be read from memory.
    fn prefetch(&self, _offset: u64, _len: usize) {}
    /// Hints that a read of one of these bytes says nothing about its neighbours.
    fn expect_lookups(&self, _bytes: Range<u64>) {}
    /// Hints that these bytes should be read from the disk now.
    fn will_need(&self, _bytes: Range<u64>) {}
}

/// A file that is written with no system call. That is durable only after the file's `sync`.
pub trait WritableMapping: Send + Sync {
    /// Copies to bytes that the file has, and says whether all of them reached it.
    #[must_use]
    fn write(&self, bytes: &[u8], offset: u64) -> bool;
    /// Hints that these bytes, which the file has, are about to be written.
    fn will_write(&self, _bytes: Range<u64>) {}
    /// Hints that nothing more will be written. A sync would otherwise interrupt every core, for each page that it protects.
    fn has_been_written(&self) {}
}

/// A file's aligned words, which are read and written atomically and with no system call. After a page
/// has failed, every call does.
pub trait SharedWords: Send + Sync {
    fn load(&self, offset: u64) -> Option<u64>;
    #[must_use]
    fn store(&self, offset: u64, value: u64) -> bool;
    /// Stores `value`, unless the word is higher.
    #[must_use]
    fn raise(&self, offset: u64, value: u64) -> bool;
    /// Sleeps while the word is `seen`, until any process [wakes](Self::wake) it or `time` has passed. It may end sooner.
    fn wait(&self, _offset: u64, _seen: u64, time: Duration) {
        std::thread::sleep(time.min(Duration::from_millis(2)));
    }
    fn wake(&self, _offset: u64) {}
}

pub type Accept = Box<dyn Fn(Arc<dyn Channel>) + Send + Sync>;
pub type Listener = Box<dyn Send + Sync>;

/// How long a channel waits at most, before it fails with `WouldBlock`.
pub const CHANNEL_PATIENCE: Duration = Duration::from_millis(100);

/// One end of a stream of bytes between two processes. It ends when either drops it or dies.
pub trait Channel: Send + Sync {
    /// Gives 0 at the end.
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;
    fn write(&self, bytes: &[u8]) -> io::Result<usize>;
    /// Has reads give what the other end has written so far, and then the end. Its later writes fail, or where
    /// the system cannot tell it so, are never read.
    fn refuse_more(&self);
}
