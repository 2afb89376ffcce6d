//! A position among a segment's entries.
//!
//! Every entry that a cursor passes is checked, those that it skips included, because a damaged
//! length would otherwise hide the entries after it.

use kindred_format::CommitNumber;
use kindred_format::entity::Body;
use kindred_format::segment::Shape;

use super::Segment;
use super::storage::Window;
use crate::record::{KeyBuffer, Record};
use crate::{Error, Result};

/// The cursor does not hold its segment: every call must be given the same one. A call
/// that moves says whether it found an entry to stand on.
#[derive(Default)]
pub(crate) struct SegmentCursor {
    window: Window,
    key: KeyBuffer,
    commit: CommitNumber,
    body: Option<BodyPlace>,
    offset: u64,
    end: u64,
    /// Going backward: the block that the cursor is in, and the offsets of its earlier entries.
    block: usize,
    earlier: Vec<u64>,
}

/// An entry ends with its inline shape if it has one, its values and its checksum.
#[derive(Clone, Copy)]
struct BodyPlace {
    shape_fragment: usize,
    inline_shape_len: usize,
    values_len: usize,
}

const CHECKSUM_BYTES: usize = size_of::<u32>();

impl SegmentCursor {
    /// Stands on the item at `offset`, and says whether it is an entry.
    #[inline]
    fn load(&mut self, segment: &Segment, offset: u64) -> Result<bool> {
        let (resolved, end) = segment.read_item(&mut self.window, offset)?;
        (self.offset, self.end) = (offset, end);
        let Some(resolved) = resolved else { return Ok(false) };
        self.key.clear();
        self.key.extend_from_slice(resolved.key_start);
        self.key.extend_from_slice(resolved.entry.key_rest);
        self.commit = resolved.entry.commit;
        self.body = resolved.entry.content.map(|(shape, values)| {
            let (shape_fragment, inline_shape_len) = match shape {
                Shape::Inline(shape) => (0, shape.len()),
                Shape::Fragment(id) => (id, 0),
            };
            BodyPlace { shape_fragment, inline_shape_len, values_len: values.len() }
        });
        Ok(true)
    }

    /// Goes to the first entry from `offset` on whose key is at least `start`.
    pub fn seek_from(&mut self, segment: &Segment, offset: u64, start: &[u8]) -> Result<bool> {
        self.end = offset;
        while self.step_forward(segment)? {
            if self.key() >= start {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes to the first entry whose key is at least `start`.
    pub fn seek_forward(&mut self, segment: &Segment, start: &[u8]) -> Result<bool> {
        let offset = segment.ask_index(|index| match index.seek(start)? {
            position if position == index.block_count() => Some(segment.footer.entries_end()),
            position => Some(index.block(position)?.bytes.start),
        })?;
        self.seek_from(segment, offset, start)
    }

    #[inline]
    pub fn step_forward(&mut self, segment: &Segment) -> Result<bool> {
        while self.end != segment.footer.entries_end() {
            if self.load(segment, self.end)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes to the last entry whose key is below `end`.
    pub fn seek_backward(&mut self, segment: &Segment, end: &[u8]) -> Result<bool> {
        let block =
            segment.ask_index(|index| Some(index.seek(end)?.min(index.block_count() - 1)))?;
        self.enter_block(segment, block, Some(end))?;
        self.step_backward(segment)
    }

    pub fn step_backward(&mut self, segment: &Segment) -> Result<bool> {
        loop {
            match (self.earlier.pop(), self.block.checked_sub(1)) {
                (Some(offset), _) => return self.load(segment, offset),
                (None, Some(block)) => self.enter_block(segment, block, None)?,
                (None, None) => return Ok(false),
            }
        }
    }

    /// Entries can only be walked forward, so this notes where each of a block's starts.
    fn enter_block(&mut self, segment: &Segment, block: usize, end: Option<&[u8]>) -> Result<()> {
        let bytes = segment.ask_index(|index| Some(index.block(block)?.bytes))?;
        self.earlier.clear();
        (self.block, self.end) = (block, bytes.start);
        while self.end < bytes.end {
            if self.load(segment, self.end)? {
                if end.is_some_and(|end| self.key() >= end) {
                    break;
                }
                self.earlier.push(self.offset);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    pub fn record<'a>(&'a self, segment: &'a Segment) -> Record<'a> {
        let body = self.body.map(|place| {
            let len = place.inline_shape_len + place.values_len;
            let offset = self.end - (len + CHECKSUM_BYTES) as u64;
            let stored = segment.storage.at_hand(&self.window, offset, len);
            let (inline_shape, values) =
                stored.expect("the entry was just read").split_at(place.inline_shape_len);
            let shape = match place.shape_fragment {
                0 => Some(inline_shape),
                id => segment.dictionary().ok().and_then(|dictionary| dictionary.get(id)),
            };
            Body { shape: shape.expect("the entry's fragments were just looked up"), values }
        });
        Record { key: &self.key, commit: self.commit, body }
    }

    /// An error about the entry that the cursor stands on.
    pub fn damaged(&self, segment: &Segment, problem: &'static str) -> Error {
        segment.damaged(self.offset, problem)
    }
}
