//! Asks the processor for memory that is about to be read, so that several misses overlap.

const LINE_BYTES: usize = 64;

/// The processor follows a longer copy by itself.
const MAX_RECORD_BYTES: usize = 4 << 10;

/// Starts loading the `len` bytes at `start` into the cache. It never waits, and causes no page fault.
#[inline(always)]
pub(crate) fn prefetch(start: *const u8, len: usize) {
    let mut offset = 0;
    while offset < len {
        prefetch_line(start.wrapping_add(offset));
        offset += LINE_BYTES;
    }
}

/// Starts loading the memory that the next items of `list` will take. A lock that is let go of waits for
/// every earlier store, so one that misses the cache is dear.
#[inline(always)]
pub(crate) fn prefetch_end<T>(list: &[T]) {
    prefetch(list.as_ptr_range().end.cast::<u8>().wrapping_add(LINE_BYTES), size_of::<T>());
}

/// The same for a log, after a record of `len` bytes that ends at `end`. The next is likely to be of that size.
#[inline(always)]
pub(crate) fn prefetch_next_record(end: *const u8, len: usize) {
    prefetch(end.wrapping_add(LINE_BYTES), len.min(MAX_RECORD_BYTES));
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn prefetch_line(byte: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: the instruction needs only SSE, which every x86-64 has. It has no visible effect at any address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(byte.cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn prefetch_line(_: *const u8) {}
