//! Finds blocks through the block index, of which only an outline is kept in memory.
//!
//! The whole index is checked once. The outline then has the last key and a checksum for each few of its
//! records, so a search copies out and checks only those that it needs.

use std::ops::Range;

use kindred_format::segment::{Block, BlockIndex};

use super::Segment;
use super::window::Window;
use crate::Result;

const BLOCKS_PER_CHUNK: usize = 8;

/// About two mebibytes of entries.
const CHUNKS_PER_PIECE: usize = 64;

pub(super) struct BlockOutline {
    block_count: usize,
    chunks: Vec<Chunk>,
    last_keys: Vec<u8>,
}

struct Chunk {
    /// Where its records lie in the section.
    records: Range<u32>,
    checksum: u32,
    last_key: Range<u32>,
}

impl BlockOutline {
    /// The outline of `section`, unless that is malformed.
    pub fn new(section: &[u8]) -> Option<Self> {
        let index = BlockIndex::decode(section)?;
        let block_count = index.block_count();
        let (mut rest, mut chunks, mut last_keys) = (section, Vec::new(), Vec::new());
        for first in (0..block_count).step_by(BLOCKS_PER_CHUNK) {
            let (start, mut last_key) = (section.len() - rest.len(), &[][..]);
            for position in first..block_count.min(first + BLOCKS_PER_CHUNK) {
                let block = Block::read(&mut rest)?;
                last_key =
                    (Some(&block) == index.block(position).as_ref()).then_some(block.last_key)?;
            }
            let (end, key_start) = (section.len() - rest.len(), last_keys.len() as u32);
            last_keys.extend_from_slice(last_key);
            chunks.push(Chunk {
                records: start as u32..end as u32,
                checksum: crc32fast::hash(&section[start..end]),
                last_key: key_start..last_keys.len() as u32,
            });
        }
        last_keys.shrink_to_fit();
        Some(Self { block_count, chunks, last_keys })
    }

    pub fn last_key(&self) -> &[u8] {
        &self.last_keys[self.chunks.last().map_or(0, |chunk| chunk.last_key.start as usize)..]
    }
}

/// One reader's way into a segment's block index.
pub(super) struct Blocks<'a> {
    segment: &'a Segment,
    outline: &'a BlockOutline,
    window: Window,
    /// The chunk that `window` holds, checked.
    held: Option<usize>,
}

impl<'a> Blocks<'a> {
    pub fn new(segment: &'a Segment, outline: &'a BlockOutline) -> Self {
        Self { segment, outline, window: Window::default(), held: None }
    }

    pub fn count(&self) -> usize {
        self.outline.block_count
    }

    /// Keys in order, which cut the segment into pieces of a size that is worth a thread's while.
    pub fn piece_ends(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let BlockOutline { chunks, last_keys, .. } = self.outline;
        let last_key =
            |chunk: &Chunk| &last_keys[chunk.last_key.start as usize..chunk.last_key.end as usize];
        chunks.chunks(CHUNKS_PER_PIECE).filter_map(<[_]>::last).map(last_key)
    }

    fn chunk(&mut self, position: usize) -> Result<impl Iterator<Item = Block<'_>>> {
        let Chunk { records, checksum, .. } = &self.outline.chunks[position];
        let offset = self.segment.footer.block_index.offset + u64::from(records.start);
        if self.held.replace(position) != Some(position) {
            self.window.read_ahead = 0;
            let bytes = self.segment.storage.read(&mut self.window, offset, records.len());
            let damaged = || self.segment.damaged(offset, "the block index fails its checksum");
            let checked = bytes.and_then(|it| {
                (crc32fast::hash(it) == *checksum).then_some(()).ok_or_else(damaged)
            });
            checked.inspect_err(|_| self.held = None)?;
        }
        let mut rest = &self.window.stored_from(offset)[..records.len()];
        Ok(std::iter::from_fn(move || Block::read(&mut rest)))
    }

    /// The block at `position`, which is below the [count](Self::count).
    pub fn get(&mut self, position: usize) -> Result<Block<'_>> {
        let found = self.chunk(position / BLOCKS_PER_CHUNK)?.nth(position % BLOCKS_PER_CHUNK);
        Ok(found.expect("the outline was made from these records"))
    }

    /// The position of the first block whose last key is at least `key`, or the count.
    pub fn seek(&mut self, key: &[u8]) -> Result<usize> {
        let BlockOutline { block_count, chunks, last_keys } = self.outline;
        let is_below = |chunk: &Chunk| {
            last_keys[chunk.last_key.start as usize..chunk.last_key.end as usize] < *key
        };
        match chunks.partition_point(is_below) {
            chunk if chunk == chunks.len() => Ok(*block_count),
            chunk => {
                let below = self.chunk(chunk)?.take_while(|block| block.last_key < key).count();
                Ok(chunk * BLOCKS_PER_CHUNK + below)
            }
        }
    }
}
