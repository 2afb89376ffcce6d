//! Frames, in which a compressed segment stores its items.
//!
//! Items keep the offsets that they would have in a plain segment, so the block index
//! and the directory are the same in both. A frame says where its items belong, so it can be
//! salvaged without the table of frames.

use std::ops::Range;

use super::{Dictionary, zstd};
use crate::Damage;
use crate::bytes::Reader;
use crate::checksum::{CHECKSUM_BYTES, Salt};

pub(super) const ZSTD_TAG: u32 = u32::from_le_bytes(*b"KZST");
pub(super) const CODEBOOK_TAG: u32 = u32::from_le_bytes(*b"KZSD");
pub(super) const PLAIN_TAG: u32 = u32::from_le_bytes(*b"KRAW");

/// The tag, the two lengths and the offset of the items.
const FRAME_HEADER_BYTES: usize = 20;

/// Above the largest frame: the largest entry, after its definitions and many smaller entries.
const MAX_FRAME_BYTES: usize = 24 << 20;

const ROW_BYTES: usize = 16;

/// A frame that has passed its checksum.
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    /// Its place in the file.
    pub stored: Range<u64>,
    /// The offsets of its items.
    pub items: Range<u64>,
    tag: u32,
    content: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The length that a frame at the start of `bytes` claims, if they start like one.
    #[inline]
    pub fn claimed_len(bytes: &[u8]) -> Option<usize> {
        let mut fields = Reader::new(bytes);
        fields.u32().filter(|tag| matches!(*tag, ZSTD_TAG | CODEBOOK_TAG | PLAIN_TAG))?;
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
        Some(Self { stored, items, tag, content: fields.rest() })
    }

    /// Whether its items have checksums of their own. If not, they have zeros there.
    pub fn has_item_checksums(&self) -> bool {
        self.tag != CODEBOOK_TAG
    }

    /// The bytes of its items. It may need a codebook from the segment's `dictionary`.
    pub fn unpack(&self, dictionary: &Dictionary) -> Result<Vec<u8>, Damage> {
        let (len, mut content) =
            ((self.items.end - self.items.start) as usize, Reader::new(self.content));
        let items = match self.tag {
            PLAIN_TAG => Some(self.content.to_vec()),
            ZSTD_TAG => zstd::decompress(self.content, len, None),
            _ => (content.length().and_then(|id| dictionary.codebook(id)))
                .and_then(|codebook| zstd::decompress(content.rest(), len, Some(codebook))),
        };
        items
            .filter(|items| items.len() == len)
            .ok_or(Damage::at(self.stored.start, "a frame cannot be unpacked"))
    }
}

/// The table of frames: where each starts among the items and in the file, and then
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
