//! The primitives through which threads meet, named in one place.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
pub(crate) use std::thread;

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

use kindred_format::CommitNumber;

/// A commit number that one thread at a time raises, after doing all that the number stands for.
#[derive(Debug, Default)]
pub(crate) struct Watermark(AtomicU64);

impl Watermark {
    pub fn new(commit: CommitNumber) -> Self {
        Self(AtomicU64::new(commit.get()))
    }

    #[inline]
    pub fn get(&self) -> CommitNumber {
        CommitNumber::new(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, commit: CommitNumber) {
        self.0.store(commit.get(), Ordering::Release);
    }
}

/// A running total on which no other memory depends.
#[derive(Debug, Default)]
pub(crate) struct Counter(std::sync::atomic::AtomicU64);

impl Counter {
    /// Adds `amount`, and gives the new total.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Ordering::Relaxed).wrapping_add(amount)
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Starts again from zero, and gives the total until now.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }
}

/// Busy waiting, for a wait that is likely to be shorter than going to sleep and being woken.
pub(crate) struct Spin(crossbeam::utils::Backoff);

impl Spin {
    #[inline]
    pub fn new() -> Self {
        Self(crossbeam::utils::Backoff::new())
    }

    /// Whether it is time to sleep instead.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.0.is_completed()
    }

    #[inline]
    pub fn pause(&mut self) {
        self.0.snooze();
    }
}
