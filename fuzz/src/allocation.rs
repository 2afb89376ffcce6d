//! Watches the size of allocations, so that a length taken on trust is a finding.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: every call is passed on unchanged, and noting a size neither allocates nor unwinds.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `work`, in which no one allocation may be larger than `limit_bytes`.
pub fn bounded(limit_bytes: usize, work: impl FnOnce()) {
    LARGEST.set(0);
    work();
    assert!(
        LARGEST.get() <= limit_bytes,
        "an allocation of {} bytes, above {limit_bytes}",
        LARGEST.get()
    );
}

/// Runs `work` on `input`. A value of one byte decodes to about 40, in a list that grows by doubling.
/// The constant leaves room for the backtrace that an error may carry.
pub fn in_proportion_to(input: &[u8], work: impl FnOnce()) {
    bounded((16 << 10) + 128 * input.len(), work);
}
