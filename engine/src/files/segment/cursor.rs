//! A position among a segment's entries.
//!
//! A search within a block finds where its items start from their lengths alone, and checks only
//! those that it reads. A damaged length hides nothing: a cursor never passes from one item to another
//! without checking the item whose length joins them.

use std::ops::Range;

use kindred_format::CommitNumber;
use kindred_format::entity::{Body, Layout};
use kindred_format::segment::{Item, Shape, item_len};

use super::window::Window;
use super::{GroupLocation, Segment};
use crate::record::{HashedKey, Record, successor};
use crate::{Error, Result};

/// The cursor does not hold its segment: every call must be given the same one. A call
/// that moves says whether it found an entry to stand on. Given an escaped `kind`, it may pass
/// over blocks that have no entry of that kind.
#[derive(Default)]
pub(crate) struct SegmentCursor {
    window: Window,
    key: Vec<u8>,
    /// The fragment that `key` starts with.
    key_fragment: usize,
    key_start_len: usize,
    /// The segment's, from which commits may be counted.
    base: Option<CommitNumber>,
    commit: CommitNumber,
    body: Option<BodyPlace>,
    offset: u64,
    end: u64,
    /// Going forward in search of a kind: the offset at which to look for the next block with it.
    skip_at: u64,
    /// Going backward: the block that the cursor is in, and the offsets of its earlier items.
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

const USUAL_KEY_BYTES: usize = 96;
const USUAL_BLOCK_ITEMS: usize = 64;

/// Most groups end within this, and are read without a look at the block index.
const BYTES_BEFORE_SKIPPING: u64 = 8 << 10;

impl SegmentCursor {
    /// Stands on the item at `offset`, and says whether it is an entry.
    #[inline(always)]
    fn load(&mut self, segment: &Segment, offset: u64) -> Result<bool> {
        let (resolved, end) = segment.read_item(&mut self.window, offset)?;
        (self.offset, self.end) = (offset, end);
        let Some(resolved) = resolved else { return Ok(false) };
        if std::mem::replace(&mut self.key_fragment, resolved.entry.key_fragment)
            != resolved.entry.key_fragment
        {
            self.key.clear();
            self.key.reserve(USUAL_KEY_BYTES);
            self.key.extend_from_slice(resolved.key_start);
        }
        (self.key_start_len, self.base) = (resolved.key_start.len(), segment.base());
        self.key.truncate(self.key_start_len);
        self.key.extend_from_slice(resolved.entry.key_rest);
        self.commit = resolved.commit;
        self.body = resolved.entry.content.map(|(shape, values)| {
            let (shape_fragment, inline_shape_len) = match shape {
                Shape::Inline(shape) => (0, shape.len()),
                Shape::Fragment(id) => (id, 0),
            };
            BodyPlace { shape_fragment, inline_shape_len, values_len: values.len() }
        });
        Ok(true)
    }

    /// Whether the entry is a put.
    #[inline]
    pub fn has_body(&self) -> bool {
        self.body.is_some()
    }

    /// Where the group of `root` starts, which the cursor is then ready to read.
    #[inline]
    pub fn locate_group(
        &mut self,
        segment: &Segment,
        root: HashedKey<'_>,
    ) -> Result<GroupLocation> {
        segment.locate_group(root, &mut self.window)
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
        let Some((block, starts_below)) = first_block_from(segment, start, kind)? else {
            return Ok(false);
        };
        let mut offset = block.start;
        if starts_below {
            self.list_items(segment, block.clone())?;
            let below = self.items_below(segment, start)?;
            offset = self.earlier.get(below).copied().unwrap_or(block.end);
        }
        let found = self.seek_from(segment, offset, start);
        self.skip_at = block.end;
        found
    }

    #[inline(always)]
    pub fn step_forward(&mut self, segment: &Segment, kind: Option<&[u8]>) -> Result<bool> {
        if kind.is_some() && self.end >= self.skip_at && !self.skip_blocks(segment, kind)? {
            return Ok(false);
        }
        while self.end != segment.items_end {
            if self.load(segment, self.end)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Steps onto the next item if it is a sound put below `end` that is at hand, has the last one's
    /// fragments, and needs no look at the blocks for a kind. So a walk pays for little else between reads.
    #[inline(never)]
    pub fn step_to_alike(&mut self, segment: &Segment, end: Option<&[u8]>, has_kind: bool) -> bool {
        let (offset, items) = (self.end, self.window.items_from(self.end));
        if let Some(place @ BodyPlace { shape_fragment: 1.., .. }) = &mut self.body
            && !(has_kind && offset >= self.skip_at)
            && let Some(item) = item_len(items, offset).ok().and_then(|len| items.get(..len))
            && offset + item.len() as u64 <= segment.items_end
            && (self.window.is_checked || Item::check(item, segment.salt, offset).is_ok())
            && let Some(Item::Entry(entry)) = Item::unchecked(item)
            && let Some((Shape::Fragment(shape_fragment), values)) = entry.content
            && (entry.key_fragment, shape_fragment) == (self.key_fragment, place.shape_fragment)
            && let Some(commit) = segment.sole_commit.or_else(|| entry.commit.resolve(self.base))
            && end.is_none_or(|end| is_below(&self.key[..self.key_start_len], entry.key_rest, end))
        {
            self.key.truncate(self.key_start_len);
            self.key.extend_from_slice(entry.key_rest);
            (self.commit, place.values_len) = (commit, values.len());
            (self.offset, self.end) = (offset, offset + item.len() as u64);
            return true;
        }
        false
    }

    /// Passes over the blocks without `kind`, and says whether any is left.
    #[inline(never)]
    fn skip_blocks(&mut self, segment: &Segment, kind: Option<&[u8]>) -> Result<bool> {
        let Some((block, _)) = first_block_from(segment, &successor(&self.key), kind)? else {
            return Ok(false);
        };
        (self.end, self.skip_at) = (block.start.max(self.end), block.end);
        Ok(true)
    }

    /// Goes to the last entry whose key is below `end`.
    pub fn seek_backward(
        &mut self,
        segment: &Segment,
        end: &[u8],
        kind: Option<&[u8]>,
    ) -> Result<bool> {
        let mut blocks = segment.blocks()?;
        let after = blocks.count().min(blocks.seek(end)? + 1);
        let Some(block) = last_block_below(segment, after, kind)? else { return Ok(false) };
        self.enter_block(segment, block)?;
        let below = self.items_below(segment, end)?;
        self.earlier.truncate(below);
        self.step_backward(segment, kind)
    }

    pub fn step_backward(&mut self, segment: &Segment, kind: Option<&[u8]>) -> Result<bool> {
        loop {
            while let Some(offset) = self.earlier.pop() {
                if self.load_listed(segment, offset)? {
                    return Ok(true);
                }
            }
            let Some(block) = last_block_below(segment, self.block, kind)? else {
                return Ok(false);
            };
            self.enter_block(segment, block)?;
        }
    }

    fn enter_block(&mut self, segment: &Segment, block: usize) -> Result<()> {
        self.block = block;
        let bytes = segment.blocks()?.get(block)?.bytes;
        segment.hold_earlier_block(&mut self.window, bytes.clone())?;
        self.list_items(segment, bytes)
    }

    /// Notes where each item of the block at `bytes` starts.
    fn list_items(&mut self, segment: &Segment, bytes: Range<u64>) -> Result<()> {
        self.earlier.clear();
        self.earlier.reserve(USUAL_BLOCK_ITEMS);
        let mut offset = bytes.start;
        while offset < bytes.end {
            let mut items = segment.hold_part(&mut self.window, offset..bytes.end)?;
            while !items.is_empty() {
                self.earlier.push(offset);
                let Some(len) = item_len(items, 0).ok().filter(|&len| len <= items.len()) else {
                    let problem = "the block index disagrees with an entry";
                    return Err(segment.damaged_item(bytes.start, problem));
                };
                (items, offset) = (&items[len..], offset + len as u64);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn load_listed(&mut self, segment: &Segment, offset: u64) -> Result<bool> {
        self.load(segment, offset)
    }

    /// How many of the listed items come before the first entry from `key` on, less any definitions
    /// directly before that entry. The items on both sides of the answer have been checked.
    fn items_below(&mut self, segment: &Segment, key: &[u8]) -> Result<usize> {
        let (mut low, mut high) = (0, self.earlier.len());
        while low < high {
            let (middle, mut entry) = (low.midpoint(high), low.midpoint(high));
            while entry < high && !self.load_listed(segment, self.earlier[entry])? {
                entry += 1;
            }
            if entry < high && self.key() < key { low = entry + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// After a step that has failed, it is still that of the entry before.
    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline(always)]
    pub fn record<'a>(&'a self, segment: &'a Segment) -> Record<'a> {
        self.record_by(|id| Some((segment.loaded_dictionary()?.get(id)?, ()))).0
    }

    #[inline(always)]
    pub fn record_with_layout<'a>(
        &'a self,
        segment: &'a Segment,
    ) -> (Record<'a>, Option<&'a Layout>) {
        self.record_by(|id| segment.loaded_dictionary()?.shape(id))
    }

    /// The record, and what else `look_up` has for its shape.
    #[inline(always)]
    fn record_by<'a, T: Default>(
        &'a self,
        look_up: impl Fn(usize) -> Option<(&'a [u8], T)>,
    ) -> (Record<'a>, T) {
        let (key, commit) = (&self.key[..], self.commit);
        let Some(place) = self.body else {
            return (Record { key, commit, body: None }, T::default());
        };
        let len = place.inline_shape_len + place.values_len;
        let stored = &self.window.items_from(self.end - (len + CHECKSUM_BYTES) as u64)[..len];
        let (inline_shape, values) = stored.split_at(place.inline_shape_len);
        let (shape, more) = match place.shape_fragment {
            0 => (inline_shape, T::default()),
            id => look_up(id).expect("the entry's fragments were just looked up"),
        };
        (Record { key, commit, body: Some(Body { shape, values }) }, more)
    }

    /// An error about the entry that the cursor stands on.
    pub fn damaged(&self, segment: &Segment, problem: &'static str) -> Error {
        segment.damaged_item(self.offset, problem)
    }
}

/// Whether the key that is `start` and then `rest` is below `end`.
#[inline(always)]
fn is_below(start: &[u8], rest: &[u8], end: &[u8]) -> bool {
    end.strip_prefix(start).map_or_else(|| start < end, |end| rest < end)
}

/// The bytes of the first block that may have a key of `kind` from `start` on, and whether it has a lower key too.
fn first_block_from(
    segment: &Segment,
    start: &[u8],
    kind: Option<&[u8]>,
) -> Result<Option<(Range<u64>, bool)>> {
    let of_kind = kind.map(|kind| segment.kind_map().map(|map| map.blocks_of(kind))).transpose()?;
    let mut blocks = segment.blocks()?;
    let first = blocks.seek(start)?;
    let position = of_kind.map_or(Some(first), |set| set.first_from(first));
    let Some(position) = position.filter(|&position| position < blocks.count()) else {
        return Ok(None);
    };
    blocks.get(position).map(|block| Some((block.bytes, block.first_key < start)))
}

fn last_block_below(segment: &Segment, end: usize, kind: Option<&[u8]>) -> Result<Option<usize>> {
    match kind {
        Some(kind) => Ok(segment.kind_map()?.blocks_of(kind).last_below(end)),
        None => Ok(end.checked_sub(1)),
    }
}
