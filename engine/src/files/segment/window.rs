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

    /// Has `read` give the `len` bytes at `offset`. If it fails, the window is empty.
    #[inline]
    pub fn fill<E>(
        &mut self,
        offset: u64,
        len: usize,
        read: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.buffer.is_empty() {
            // A store may be read while its thread's own data is being dropped.
            let spare = SPARE.try_with(|spare| spare.borrow_mut().pop());
            self.buffer = spare.ok().flatten().unwrap_or_default();
        }
        if self.buffer.len() < len {
            self.buffer = vec![0; len.max(MIN_BUFFER_BYTES).max(MAX_SPARE_BYTES.min(2 * len))];
        }
        (self.start, self.len) = (offset, 0);
        read(&mut self.buffer[..len]).map(|()| self.len = len)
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
