//! Frames, in which a compressed segment stores its items.
//!
//! Items keep the offsets and checksums that they would have in a plain segment, so the block index
//! and the directory are the same in both. A frame says where its items belong, so it can be
//! salvaged without the table of frames.

use std::ops::Range;

use super::zstd;
use crate::Damage;
use crate::bytes::{Reader, Writer};
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::header::HEADER_BYTES;

const ZSTD_TAG: u32 = u32::from_le_bytes(*b"KZST");
const PLAIN_TAG: u32 = u32::from_le_bytes(*b"KRAW");

/// The tag, the two lengths and the offset of the items.
const FRAME_HEADER_BYTES: usize = 20;

/// A frame ends with the first block that takes it to this size. Larger ones compress a little
/// better, and make every read that misses the cache dearer.
const FRAME_BYTES: usize = 8 << 10;

/// Above the largest block: the largest entry, after its definitions and many smaller entries.
const MAX_FRAME_BYTES: usize = 24 << 20;

const ROW_BYTES: usize = 16;

/// A frame that has passed its checksum.
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    /// Its place in the file.
    pub stored: Range<u64>,
    /// The offsets of its items.
    pub items: Range<u64>,
    is_compressed: bool,
    content: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The length that a frame at the start of `bytes` claims, if they start like one.
    #[inline]
    pub fn claimed_len(bytes: &[u8]) -> Option<usize> {
        let mut fields = Reader::new(bytes);
        fields.u32().filter(|tag| matches!(*tag, ZSTD_TAG | PLAIN_TAG))?;
        let content_len = fields.u32()? as usize;
        (content_len <= MAX_FRAME_BYTES).then(|| FRAME_HEADER_BYTES + content_len + CHECKSUM_BYTES)
    }

    /// Checks the frame that is exactly `bytes`, and lies at `offset`.
    pub fn decode(bytes: &'a [u8], salt: Salt, offset: u64) -> Result<Self, Damage> {
        let fields =
            salt.unseal(offset, bytes).ok_or(Damage::at(offset, "a frame fails its checksum"))?;
        Self::parse(Reader::new(fields), offset..offset + bytes.len() as u64)
            .filter(|_| Self::claimed_len(bytes) == Some(bytes.len()))
            .ok_or(Damage::at(offset, "a frame is malformed"))
    }

    fn parse(mut fields: Reader<'a>, stored: Range<u64>) -> Option<Self> {
        let (tag, _, items_len) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let start =
            fields.u64().filter(|_| (1..=MAX_FRAME_BYTES).contains(&(items_len as usize)))?;
        let items = start..start.checked_add(items_len.into())?;
        Some(Self { stored, items, is_compressed: tag == ZSTD_TAG, content: fields.rest() })
    }

    /// The bytes of its items.
    pub fn unpack(&self) -> Result<Vec<u8>, Damage> {
        let len = (self.items.end - self.items.start) as usize;
        let items = if self.is_compressed {
            zstd::decompress(self.content, len)
        } else {
            Some(self.content.to_vec())
        };
        items
            .filter(|items| items.len() == len)
            .ok_or(Damage::at(self.stored.start, "a frame cannot be unpacked"))
    }
}

/// The table of frames, read in place: where each starts among the items and in the file, and then
/// where the last one ends.
#[derive(Clone, Copy, Debug)]
pub struct FrameTable<'a>(&'a [[u8; ROW_BYTES]]);

impl<'a> FrameTable<'a> {
    /// Splits a section into its rows. A segment has at least one frame.
    #[inline]
    pub fn decode(section: &'a [u8]) -> Option<Self> {
        let (rows, rest) = section.as_chunks();
        (rest.is_empty() && rows.len() > 1).then_some(Self(rows))
    }

    /// The number of frames.
    pub fn frame_count(self) -> usize {
        self.0.len() - 1
    }

    #[inline]
    fn row(row: &[u8; ROW_BYTES]) -> (u64, u64) {
        let both = u128::from_le_bytes(*row);
        (both as u64, (both >> 64) as u64)
    }

    /// The offsets of the items of the frame at `position`, and its place in the file.
    #[inline]
    pub fn frame(self, position: usize) -> Option<(Range<u64>, Range<u64>)> {
        let [start, end] = self.0.get(position..)?.first_chunk()?.each_ref().map(Self::row);
        (start.0 < end.0 && start.1 < end.1).then_some((start.0..end.0, start.1..end.1))
    }

    /// Like [`frame`](Self::frame), for the one that holds the item at `offset`.
    #[inline]
    pub fn frame_holding(self, offset: u64) -> Option<(Range<u64>, Range<u64>)> {
        let after = self.0.partition_point(|row| Self::row(row).0 <= offset);
        self.frame(after.checked_sub(1)?)
    }
}

/// Gathers items, and writes them out as frames.
pub(super) struct Framer {
    /// Those that are in no frame yet.
    pub items: Vec<u8>,
    items_start: u64,
    table: Vec<u8>,
    compressor: zstd::Compressor,
}

impl Framer {
    pub fn new() -> Self {
        let (items_start, compressor) = (HEADER_BYTES as u64, zstd::Compressor::new());
        Self { items: Vec::new(), items_start, table: Vec::new(), compressor }
    }

    /// The offset of the next item.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.items_start + self.items.len() as u64
    }

    pub fn is_full(&self) -> bool {
        self.items.len() >= FRAME_BYTES
    }

    /// Appends a frame of the items so far, which will lie at `offset`.
    pub fn end_frame(&mut self, out: &mut Vec<u8>, salt: Salt, offset: u64) {
        let (tag, content) = match self.compressor.compress(&self.items) {
            Some(shorter) => (ZSTD_TAG, shorter),
            None => (PLAIN_TAG, &self.items[..]),
        };
        let start = out.len();
        [tag, content.len() as u32, self.items.len() as u32]
            .into_iter()
            .for_each(|field| out.put_u32(field));
        out.put_u64(self.items_start);
        out.extend_from_slice(content);
        salt.seal(offset, out, start);
        self.add_row(offset);
        self.items_start = self.offset();
        self.items.clear();
    }

    fn add_row(&mut self, stored_offset: u64) {
        self.table.put_u64(self.items_start);
        self.table.put_u64(stored_offset);
    }

    /// The table, given where the last frame ended.
    pub fn finish(mut self, stored_end: u64) -> Vec<u8> {
        self.add_row(stored_end);
        self.table
    }
}
