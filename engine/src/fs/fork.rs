//! Keeps a forked child away from its parent's stores.
//!
//! The child has a copy of each handle, without its threads, and with any mutex as it happened to be.
//! So it must be able to tell, without a system call, that a handle is not its own. It would also
//! share each lock, and keep it after the parent's death, so it closes those at once.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

use super::LockMode;

/// How many forks lie between this process and the one that first opened a store.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The descriptors that hold locks. The list only grows, so a child can read it whatever other
/// threads were doing.
static LOCKS: Slot = Slot::vacant();

const VACANT: RawFd = -1;

struct Slot {
    descriptor: AtomicI32,
    next: OnceLock<Box<Slot>>,
}

impl Slot {
    const fn vacant() -> Self {
        Self { descriptor: AtomicI32::new(VACANT), next: OnceLock::new() }
    }

    fn take(&self, descriptor: RawFd) -> bool {
        let order = Ordering::SeqCst;
        self.descriptor.compare_exchange(VACANT, descriptor, order, order).is_ok()
    }
}

/// The process in which something was made.
#[derive(Clone, Copy)]
pub(crate) struct Process(u64);

impl Process {
    #[allow(unsafe_code)]
    pub fn current() -> Self {
        static WATCHING: Once = Once::new();
        // SAFETY: the handler lives as long as this code, and uses only atomics and `close`, which a
        // forked child may.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(enter_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

#[allow(unsafe_code)]
extern "C" fn enter_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    for slot in std::iter::successors(Some(&LOCKS), |slot| slot.next.get().map(Box::as_ref)) {
        let descriptor = slot.descriptor.swap(VACANT, Ordering::SeqCst);
        if descriptor != VACANT {
            // SAFETY: a descriptor is listed only while its `Lock` has it open, and in a child a
            // `Lock` never uses or closes it.
            unsafe { rustix::io::close(descriptor) };
        }
    }
}

/// A lock that belongs to one process.
pub(super) struct Lock {
    file: Option<File>,
    slot: &'static Slot,
    process: Process,
}

impl Lock {
    pub fn take(file: File, mode: LockMode) -> io::Result<Self> {
        let (process, mut slot) = (Process::current(), &LOCKS);
        while !slot.take(file.as_raw_fd()) {
            slot = slot.next.get_or_init(|| Box::new(Slot::vacant()));
        }
        let taken =
            if mode == LockMode::Exclusive { file.try_lock() } else { file.try_lock_shared() };
        let lock = Self { file: Some(file), slot, process };
        Ok(taken.map(|()| lock)?)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let file = self.file.take();
        if !self.process.is_current() {
            return std::mem::forget(file);
        }
        // Closing is not enough: a program that another thread is spawning shares the descriptor.
        let _ = file.as_ref().map(File::unlock);
        self.slot.descriptor.store(VACANT, Ordering::SeqCst);
    }
}
