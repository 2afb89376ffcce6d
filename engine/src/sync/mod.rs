//! The primitives through which threads meet, named in one place.
//!
//! The locks are the standard library's. Those of parking_lot share a table of waiters, which in a forked child
//! would list the parent's threads.

/// Those for threads that are never a test scheduler's.
#[cfg_attr(shuttle, allow(dead_code))]
pub(crate) mod locks;
#[cfg_attr(not(shuttle), path = "real.rs")]
#[cfg_attr(shuttle, path = "scheduled.rs")]
mod primitives;

pub(crate) use std::sync::atomic::Ordering;

use kindred_format::CommitNumber;

pub(crate) use self::primitives::*;

/// A commit number that a thread raises after doing all that the number stands for.
#[derive(Default)]
pub(crate) struct Watermark(AtomicU64);

impl Watermark {
    #[inline]
    pub fn get(&self) -> CommitNumber {
        CommitNumber::new(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn set(&self, commit: CommitNumber) {
        self.0.store(commit.get(), Ordering::Release);
    }

    /// Like [`set`](Self::set), unless another thread has gone further.
    pub fn raise(&self, commit: CommitNumber) {
        self.0.fetch_max(commit.get(), Ordering::AcqRel);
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

    pub fn raise(&self, least: u64) {
        self.0.fetch_max(least, Ordering::Relaxed);
    }

    /// Starts again from zero, and gives the total until now.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }
}
