//! The part of a segment that a reader has copied out, so that what it checks cannot change.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

/// A thread keeps so many buffers of at most this size, and its later reads allocate nothing.
const MAX_SPARE_BUFFERS: usize = 8;
const MAX_SPARE_BYTES: usize = 64 << 10;
const MIN_BUFFER_BYTES: usize = 4 << 10;

thread_local!(static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

#[derive(Default)]
pub(super) struct Window {
    /// Its first `len` bytes are those of the file from `start` on.
    buffer: Vec<u8>,
    start: u64,
    len: usize,
    /// Whether the items at hand have passed the checksums of their pages or their frame, and need none of their own.
    pub is_checked: bool,
    /// A checksum page that has passed its own checksum, and where it lies.
    pub checksums: Option<Box<(u64, Vec<u32>)>>,
    /// Whether a walk has had to wait for the disk.
    pub is_cold: bool,
    /// How much the next read takes at least, if the file has it.
    pub read_ahead: usize,
    /// Where a walk of a mapped file can go before it has to advise the system again.
    pub advised: Range<u64>,
    /// The frame last entered in a compressed segment.
    pub unpacked: Option<Arc<Unpacked>>,
}

/// The items of one frame.
pub(super) struct Unpacked {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Window {
    /// All that it has of the file from `offset` on.
    #[inline(always)]
    pub fn stored_from(&self, offset: u64) -> &[u8] {
        let skipped = usize::try_from(offset.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        self.buffer.get(skipped..self.len).unwrap_or_default()
    }

    /// All that it has of the items from `offset` on.
    #[inline(always)]
    pub fn items_from(&self, offset: u64) -> &[u8] {
        let Some(frame) = &self.unpacked else { return self.stored_from(offset) };
        let skipped = usize::try_from(offset.wrapping_sub(frame.start)).unwrap_or(usize::MAX);
        frame.bytes.get(skipped..).unwrap_or_default()
    }

    /// Where what it has of the file ends.
    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.len as u64
    }

    /// Keeps its last `kept_len` bytes, which end at `offset`, and has `read` give the `len` after them.
    /// If that fails, the window is empty.
    #[inline]
    pub fn fill<E>(
        &mut self,
        kept_len: usize,
        (offset, len): (u64, usize),
        read: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = kept_len + len;
        if self.buffer.len() < end {
            self.grow(end);
        }
        if kept_len > 0 {
            self.buffer.copy_within(self.len - kept_len..self.len, 0);
        }
        (self.start, self.len, self.is_checked) = (offset - kept_len as u64, 0, false);
        read(&mut self.buffer[kept_len..end]).map(|()| self.len = end)
    }

    #[inline]
    fn grow(&mut self, len: usize) {
        if self.buffer.is_empty() {
            // A store may be read while its thread's own data is being dropped.
            let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
            self.buffer = spare.ok().flatten().unwrap_or_default();
        }
        if self.buffer.len() < len {
            self.buffer.resize(len.max(MIN_BUFFER_BYTES).max(MAX_SPARE_BYTES.min(2 * len)), 0);
        }
    }
}

impl Drop for Window {
    #[inline]
    fn drop(&mut self) {
        if (1..=MAX_SPARE_BYTES).contains(&self.buffer.len()) {
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MAX_SPARE_BUFFERS {
                    spare.push(std::mem::take(&mut self.buffer));
                }
            });
        }
    }
}
