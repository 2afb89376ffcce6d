//! A table's copy of its log's records, which any number of threads fill and read at once.
//!
//! Each byte is handed out once, as part of a [`Blank`], and is never written again after that has been
//! filled. Only filled bytes have a [`Span`], so a reader needs no lock.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr, slice};

use memmap2::MmapRaw;

use crate::fs;

/// A span's length takes this many of its bits, which is enough for any write.
const LEN_BITS: u32 = 25;

pub(super) struct Image {
    memory: MmapRaw,
    /// Up to here its pages have been set up, for this table or an earlier one.
    prepared_len: AtomicU64,
}

/// Bytes that have been handed out, and not filled.
pub(crate) struct Blank<'a> {
    image: &'a Image,
    start: usize,
    len: usize,
}

/// Where some filled bytes lie. It serves only the image that it came from, and never leaves its table.
#[derive(Clone, Copy, Default)]
pub(super) struct Span(u64);

impl Image {
    /// Memory is taken only as it is filled.
    pub fn new(len: u64) -> io::Result<Self> {
        let len = usize::try_from(len).ok().filter(|_| len < 1 << (u64::BITS - LEN_BITS));
        let memory = fs::zeroed_memory(len.ok_or(io::ErrorKind::OutOfMemory)?)?;
        Ok(Self { memory, prepared_len: AtomicU64::new(0) })
    }

    pub fn len(&self) -> u64 {
        self.memory.len() as u64
    }

    pub fn prepare(&self, bytes: Range<u64>) {
        let start = self.prepared_len.fetch_max(bytes.end, Ordering::Relaxed).max(bytes.start);
        fs::populate(&self.memory, start..bytes.end);
    }

    /// The next `len` bytes.
    ///
    /// # Safety
    /// For as long as anything is lent from the image, every call must be given the same `used`, which
    /// counts the bytes that have been handed out. Nothing else may change it.
    #[inline]
    pub unsafe fn take(&self, used: &AtomicU64, len: usize) -> Blank<'_> {
        let start = used.fetch_add(len as u64, Ordering::Relaxed);
        assert!(start + len as u64 <= self.len(), "a writer has made room");
        Blank { image: self, start: start as usize, len }
    }

    /// The place of `bytes`, which are part of what [`Blank::fill`] gave.
    #[inline]
    pub fn span_of(&self, bytes: &[u8]) -> Span {
        let start = bytes.as_ptr().addr().wrapping_sub(self.memory.as_ptr().addr());
        assert!(start < self.memory.len() && bytes.len() <= Span::MAX_LEN);
        Span((start as u64) << LEN_BITS | bytes.len() as u64)
    }

    #[inline(always)]
    pub fn get(&self, span: Span) -> &[u8] {
        // SAFETY: a span is made only of bytes that were lent from this image, so they are filled.
        unsafe { self.filled(span.bytes()) }
    }

    /// # Safety
    /// The blanks of all these bytes must have been filled, and that must happen before this call.
    #[inline(always)]
    pub unsafe fn filled(&self, Range { start, end }: Range<u64>) -> &[u8] {
        assert!(start <= end && end <= self.len());
        // SAFETY: they lie in the memory, and nothing writes them again.
        unsafe {
            slice::from_raw_parts(self.memory.as_ptr().add(start as usize), (end - start) as usize)
        }
    }

    /// Asks memory for the start of `span`.
    #[inline]
    pub fn prefetch(&self, span: Span) {
        let Range { start, end } = span.bytes();
        fs::prefetch(
            self.memory.as_ptr().wrapping_add(start as usize),
            (end - start).min(448) as usize + 63,
        );
    }
}

impl Span {
    pub const MAX_LEN: usize = (1 << LEN_BITS) - 1;

    #[inline(always)]
    fn bytes(self) -> Range<u64> {
        let start = self.0 >> LEN_BITS;
        start..start + (self.0 & ((1 << LEN_BITS) - 1))
    }
}

impl<'a> Blank<'a> {
    #[inline]
    pub fn offset(&self) -> u64 {
        self.start as u64
    }

    /// Fills it with `header` and then `payload`.
    #[inline]
    pub(super) fn fill(self, header: &[u8], payload: &[u8]) -> &'a [u8] {
        assert!(header.len() + payload.len() == self.len);
        // SAFETY: `take` gave these bytes of the memory to this blank alone, which ends here. So nothing
        // else points to them, `header` and `payload` included.
        unsafe {
            let start = self.image.memory.as_mut_ptr().add(self.start);
            ptr::copy_nonoverlapping(header.as_ptr(), start, header.len());
            ptr::copy_nonoverlapping(payload.as_ptr(), start.add(header.len()), payload.len());
            slice::from_raw_parts(start, self.len)
        }
    }
}
