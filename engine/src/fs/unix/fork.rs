//! Keeps a forked child away from its parent's stores.
//!
//! The child has a copy of each handle, without its threads, and with any mutex as it happened to be.
//! So it must be able to tell, without a system call, that a handle is not its own. It would also
//! share each lock and socket, and keep them open after the parent's death, so it closes those at once.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

/// How many forks lie between this process and the one that first opened a store.
static FORKS: AtomicU64 = AtomicU64::new(0);

static UNINHERITED: Descriptors = Descriptors::new();

/// A bit for each descriptor. The list only grows, so a child can read it whatever other threads were doing.
struct Descriptors {
    words: [AtomicU64; Self::WORDS],
    higher: OnceLock<Box<Descriptors>>,
}

impl Descriptors {
    const WORDS: usize = 256;

    const fn new() -> Self {
        Self { words: [const { AtomicU64::new(0) }; Self::WORDS], higher: OnceLock::new() }
    }

    fn bit(&self, descriptor: usize) -> (&AtomicU64, u64) {
        match self.words.get(descriptor / 64) {
            Some(word) => (word, 1 << (descriptor % 64)),
            None => {
                self.higher.get_or_init(|| Box::new(Self::new())).bit(descriptor - 64 * Self::WORDS)
            }
        }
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

/// Whether a thread may wait by parking, as channels and some of the standard library's locks do. On macOS that takes a
/// port of the kernel, which a forked child does not inherit, and dies of using. There a child polls instead.
#[inline]
pub fn may_park() -> bool {
    !cfg!(any(target_os = "macos", like_macos)) || FORKS.load(Ordering::Relaxed) == 0
}

#[allow(unsafe_code)]
extern "C" fn enter_child() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    let lists =
        std::iter::successors(Some(&UNINHERITED), |list| list.higher.get().map(Box::as_ref));
    for (first, word) in (0..).step_by(64).zip(lists.flat_map(|list| &list.words)) {
        let mut bits = word.swap(0, Ordering::SeqCst);
        while bits != 0 {
            // A fork copies the descriptors before the memory, so one that was opened between the two is not here.
            // SAFETY: a descriptor is listed only while its `Uninherited` has it open, and in a child
            // that never uses or closes it.
            unsafe { libc::close(first + bits.trailing_zeros() as RawFd) };
            bits &= bits - 1;
        }
    }
}

/// A descriptor that a forked child does not keep.
pub(super) struct Uninherited {
    descriptor: Option<OwnedFd>,
    process: Process,
}

impl Uninherited {
    pub fn new(descriptor: OwnedFd) -> Self {
        let process = Process::current();
        let (word, bit) = UNINHERITED.bit(descriptor.as_raw_fd() as usize);
        word.fetch_or(bit, Ordering::SeqCst);
        Self { descriptor: Some(descriptor), process }
    }

    pub fn get(&self) -> io::Result<BorrowedFd<'_>> {
        let own = self.descriptor.as_ref().filter(|_| self.process.is_current());
        own.map(AsFd::as_fd).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        match self.descriptor.take() {
            Some(own) if self.process.is_current() => {
                let (word, bit) = UNINHERITED.bit(own.as_raw_fd() as usize);
                word.fetch_and(!bit, Ordering::SeqCst);
            }
            closed => std::mem::forget(closed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_survives_a_listed_descriptor_that_it_does_not_have() {
        Process::current();
        let (word, bit) = UNINHERITED.bit(16_000);
        word.fetch_or(bit, Ordering::SeqCst);
        // With a path of its own to search, it is forked rather than spawned.
        let status = std::process::Command::new("true").env("PATH", "/usr/bin:/bin").status();
        word.fetch_and(!bit, Ordering::SeqCst);
        assert!(status.unwrap().success());
    }
}
