//! Asks the processor for memory that is about to be read, so that several misses overlap.

const LINE_BYTES: usize = 64;

/// Starts loading `bytes` into the cache. It never waits, and causes no page fault.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8]) {
    bytes.iter().step_by(LINE_BYTES).for_each(prefetch_line);
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn prefetch_line(byte: &u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: the instruction needs only SSE, which every x86-64 has, and has no visible effect.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn prefetch_line(_: &u8) {}
