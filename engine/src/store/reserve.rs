//! Holds some of the disk back in the file `RESERVE`, so that a full store can be deleted from.
//!
//! Deleting takes space before it frees any: for a log, for flushing that, and for writing a segment
//! again without its dead entries. Puts are refused unless the reserve is whole. Only work that frees
//! space may let go of it, and then takes back all that it can.

use std::io;

use crossbeam::atomic::AtomicCell;

use super::Store;
use crate::files::{FileName, OpenFile};
use crate::sync::{AtomicBool, Counter, Mutex, Ordering};
use crate::tree::Part;
use crate::{Error, Result};

/// For manifests, a new log and the least of segments.
const SLACK_BYTES: u64 = 128 << 10;
const PAGE_BYTES: u64 = 4096;

/// With this much free, the store cannot fill the disk before it looks again. A small reserve then
/// serves, against other programs that do.
const AMPLE_BYTES: u64 = 1 << 30;
const SMALL_RESERVE_BYTES: u64 = 1 << 20;
const STORED_PER_SMALL_RESERVE: u64 = 256;

/// No table or segment takes more than such a share of a small disk, so that the reserve stays small too.
const FILES_PER_DISK: u64 = 32;
const MIN_FILE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Reserve {
    /// Held by the one who spends it.
    spending: Mutex<()>,
    state: Mutex<State>,
    is_short: AtomicBool,
    /// How often it could not be kept only because it was being spent.
    pub found_spent: Counter,
    /// Whether snapshots kept files from going when space was last freed.
    pub is_held_up: AtomicBool,
    /// The size of the last commit that found the disk full, until room for it has been seen.
    pub refused_bytes: AtomicCell<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Kept,
    Spent,
    Closed,
}

impl Reserve {
    /// Whether the disk was too full for it when last asked, or it is being spent.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short.load(Ordering::Relaxed)
    }

    pub fn wait_for_spender(&self) {
        drop(self.spending.lock());
    }

    /// Waits for whoever spends it. Its file is not touched again.
    pub fn close(&self) {
        let _spending = self.spending.lock();
        *self.state.lock() = State::Closed;
    }
}

impl Store {
    pub(super) fn fit_files_to_disk(&self) {
        let free_bytes = self.folder.free_bytes().unwrap_or(u64::MAX);
        let disk_bytes = free_bytes.saturating_add(self.view.load().stored_bytes());
        self.factory.max_file_bytes.store(MIN_FILE_BYTES.max(disk_bytes / FILES_PER_DISK));
    }

    /// The size that the reserve should have, if a table or a segment of `coming_bytes` is on its way.
    fn wanted_reserve_bytes(&self, coming_bytes: u64, spare_bytes: u64) -> u64 {
        let view = self.view.load();
        let stored_bytes = view.stored_bytes();
        let table_bytes =
            view.tables.iter().map(|table| table.size_bytes()).fold(coming_bytes, u64::max);
        let largest_bytes = view.parts().map(Part::file_bytes).fold(table_bytes, u64::max);
        // Files from a larger disk must not take all of this one, though each table has to be flushed.
        let most_bytes = (spare_bytes.saturating_add(stored_bytes) / 3).max(table_bytes);
        let whole_bytes = (2 * largest_bytes).min(most_bytes) + SLACK_BYTES;
        let wanted_bytes = match spare_bytes > AMPLE_BYTES.max(4 * whole_bytes) {
            true => {
                whole_bytes.min(SMALL_RESERVE_BYTES.max(stored_bytes / STORED_PER_SMALL_RESERVE))
            }
            false => whole_bytes,
        };
        wanted_bytes.next_multiple_of(PAGE_BYTES)
    }

    /// Brings the reserve to its size, or as near as the disk allows, and then fails as a full disk does.
    pub(super) fn keep_reserve(&self, coming_bytes: u64) -> Result<()> {
        self.shedding_history(|| self.try_to_keep_reserve(coming_bytes))
    }

    fn try_to_keep_reserve(&self, coming_bytes: u64) -> Result<()> {
        let state = self.reserve.state.lock();
        let kept = match *state {
            State::Kept => self.resize_reserve(coming_bytes),
            State::Spent => {
                self.reserve.found_spent.add(1);
                Ok(false)
            }
            State::Closed => Err(Error::Closed),
        };
        let is_whole = match kept {
            Err(error) if error.is_disk_full() => false,
            Err(error @ Error::Io { .. }) => {
                tracing::warn!(%error, "the reserve of disk space cannot be kept");
                true
            }
            other => other?,
        };
        self.reserve.is_short.store(!is_whole, Ordering::Relaxed);
        if is_whole { Ok(()) } else { Err(self.only_reserve_left()) }
    }

    pub(super) fn only_reserve_left(&self) -> Error {
        self.disk_full("add to", "delete entities and compact, or free other space")
    }

    fn disk_full(&self, action: &'static str, way_out: &str) -> Error {
        let reason = format!("No space left on device; {way_out}");
        Error::io(action, self.folder.path(), io::Error::new(io::ErrorKind::StorageFull, reason))
    }

    /// Says whether it is whole.
    fn resize_reserve(&self, coming_bytes: u64) -> Result<bool> {
        let file = self.folder.open_or_create(FileName::Reserve)?;
        let held_bytes = file.allocated_bytes()?;
        let free_bytes = self.folder.free_bytes().unwrap_or(u64::MAX);
        let spare_bytes = free_bytes.saturating_add(held_bytes);
        let wanted_bytes = self.wanted_reserve_bytes(coming_bytes, spare_bytes);
        if held_bytes > 2 * wanted_bytes {
            file.truncate(wanted_bytes)?;
        }
        // On a file system that sets nothing aside, leaving the space free is all that can be done. One
        // that frees space in the background may have had more to give than it said.
        Ok(held_bytes >= wanted_bytes
            || grow(&file, wanted_bytes)?
                && spare_bytes.max(file.allocated_bytes()?) >= wanted_bytes)
    }

    /// Runs `work`, which frees about as much space as it takes, with the reserve if it needs that.
    pub(super) fn using_reserve<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        self.check_process()?;
        match self.shedding_history(&work) {
            Err(full) if full.is_disk_full() => self.spend_reserve(|_| work()),
            other => other,
        }
    }

    /// Lets go of the reserve while `work` runs, which is told how large that was.
    pub(super) fn spend_reserve<T>(&self, work: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        let _spending = self.reserve.spending.lock();
        let mut state = self.reserve.state.lock();
        if *state == State::Closed {
            return Err(Error::Closed);
        }
        *state = State::Spent;
        self.reserve.is_short.store(true, Ordering::Relaxed);
        drop(state);
        while self.shed_history() {}
        let outcome = self.release_reserve().and_then(work);
        *self.reserve.state.lock() = State::Kept;
        // Whoever next needs it whole will hear that it is not.
        let _ = self.keep_reserve(0);
        outcome.map_err(|error| match error.is_disk_full() {
            true => self.disk_full(
                "make room in",
                "delete less at a time, or whole trees, or free other space, up to the size of the store's largest file",
            ),
            false => error,
        })
    }

    fn release_reserve(&self) -> Result<u64> {
        let folder = &self.folder;
        let held_bytes = match folder.open_or_create(FileName::Reserve) {
            Ok(file) => {
                file.allocated_bytes().and_then(|bytes| file.truncate(0).map(|()| bytes))?
            }
            Err(full) if full.is_disk_full() => 0,
            Err(other) => return Err(other),
        };
        Ok(if held_bytes > 0 { held_bytes } else { folder.free_bytes().unwrap_or(0) })
    }
}

/// Takes as much of `wanted_bytes` as the disk has, and says whether that is all.
fn grow(file: &OpenFile, wanted_bytes: u64) -> Result<bool> {
    let (mut held_bytes, mut step_bytes) = (0, wanted_bytes);
    while held_bytes < wanted_bytes && step_bytes >= PAGE_BYTES {
        let end = wanted_bytes.min(held_bytes + step_bytes);
        match file.allocate(held_bytes..end) {
            Ok(()) => held_bytes = end,
            Err(full) if full.is_disk_full() => {
                step_bytes = step_bytes / 2 / PAGE_BYTES * PAGE_BYTES
            }
            Err(other) => return Err(other),
        }
    }
    Ok(held_bytes == wanted_bytes)
}
