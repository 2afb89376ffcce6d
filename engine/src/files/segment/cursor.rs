//! A position among a segment's entries.
//!
//! Every entry that a cursor passes is checked, those that it skips included, because a damaged
//! length would otherwise hide the entries after it.

use std::ops::Range;

use kindred_format::CommitNumber;
use kindred_format::entity::Body;
use kindred_format::segment::Shape;

use super::Segment;
use super::storage::Window;
use crate::record::{KeyBuffer, Record, successor};
use crate::{Error, Result};

/// The cursor does not hold its segment: every call must be given the same one. A call
/// that moves says whether it found an entry to stand on. Given an escaped `kind`, it may pass
/// over blocks that have no entry of that kind.
#[derive(Default)]
pub(crate) struct SegmentCursor {
    window: Window,
    key: KeyBuffer,
    commit: CommitNumber,
    body: Option<BodyPlace>,
    offset: u64,
    end: u64,
    /// Going forward in search of a kind: the offset at which to look for the next block with it.
    skip_at: u64,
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

/// Most groups end within this, and are read without a look at the block index.
const BYTES_BEFORE_SKIPPING: u64 = 8 << 10;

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
        (self.end, self.skip_at) = (offset, offset.saturating_add(BYTES_BEFORE_SKIPPING));
        while self.step_forward(segment, None)? {
            if self.key() >= start {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes to the first entry whose key is at least `start`.
    pub fn seek_forward(
        &mut self,
        segment: &Segment,
        start: &[u8],
        kind: Option<&[u8]>,
    ) -> Result<bool> {
        let Some(block) = first_block_from(segment, start, kind)? else { return Ok(false) };
        let found = self.seek_from(segment, block.start, start);
        self.skip_at = block.end;
        found
    }

    #[inline]
    pub fn step_forward(&mut self, segment: &Segment, kind: Option<&[u8]>) -> Result<bool> {
        if kind.is_some() && self.end >= self.skip_at {
            let Some(block) = first_block_from(segment, &successor(&self.key), kind)? else {
                return Ok(false);
            };
            (self.end, self.skip_at) = (block.start.max(self.end), block.end);
        }
        while self.end != segment.footer.entries_end() {
            if self.load(segment, self.end)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Goes to the last entry whose key is below `end`.
    pub fn seek_backward(
        &mut self,
        segment: &Segment,
        end: &[u8],
        kind: Option<&[u8]>,
    ) -> Result<bool> {
        let after =
            segment.ask_index(|index| Some(index.block_count().min(index.seek(end)? + 1)))?;
        let Some(block) = last_block_below(segment, after, kind)? else { return Ok(false) };
        self.enter_block(segment, block, Some(end))?;
        self.step_backward(segment, kind)
    }

    pub fn step_backward(&mut self, segment: &Segment, kind: Option<&[u8]>) -> Result<bool> {
        loop {
            if let Some(offset) = self.earlier.pop() {
                return self.load(segment, offset);
            }
            let Some(block) = last_block_below(segment, self.block, kind)? else {
                return Ok(false);
            };
            self.enter_block(segment, block, None)?;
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

/// The place of the first block that may have a key of `kind` from `start` on.
fn first_block_from(
    segment: &Segment,
    start: &[u8],
    kind: Option<&[u8]>,
) -> Result<Option<Range<u64>>> {
    let of_kind = kind.map(|kind| segment.kind_map().map(|map| map.blocks_of(kind))).transpose()?;
    segment.ask_index(|index| {
        let first = index.seek(start)?;
        match of_kind.map_or(Some(first), |set| set.first_from(first)) {
            Some(block) if block < index.block_count() => Some(Some(index.block(block)?.bytes)),
            _ => Some(None),
        }
    })
}

fn last_block_below(segment: &Segment, end: usize, kind: Option<&[u8]>) -> Result<Option<usize>> {
    match kind {
        Some(kind) => Ok(segment.kind_map()?.blocks_of(kind).last_below(end)),
        None => Ok(end.checked_sub(1)),
    }
}
