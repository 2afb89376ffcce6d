//! The primitives of an ordinary build.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use std::thread;
use std::time::Instant;

pub(crate) use arc_swap::ArcSwap;
use crossbeam::utils::Backoff;
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

/// The time by which turns expire.
#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// Busy waiting, for a wait that is likely to be shorter than going to sleep and being woken.
pub(crate) struct Spin(Backoff);

impl Spin {
    #[inline]
    pub fn new() -> Self {
        Self(Backoff::new())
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
