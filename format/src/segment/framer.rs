//! Gathers items, and writes them out as [frames](super::frames).
//!
//! A read unpacks a whole frame, so small ones are quick, and they compress well only with a codebook.
//! One is made from the first frames of each stretch of a segment, and serves the rest of it.
//!
//! Items lose their own checksums in a frame, since those do not compress.

use super::frames::{CODEBOOK_TAG, PLAIN_TAG, ZSTD_TAG};
use super::{item_len, zstd};
use crate::bytes::Writer;
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::header::HEADER_BYTES;

/// A frame ends with the first entry that takes it to this size, without and with a codebook.
const FRAME_BYTES: usize = 8 << 10;
const SMALL_FRAME_BYTES: usize = 2 << 10;

/// Making a codebook of so many bytes takes a quarter as long as compressing its stretch.
const SAMPLED_BYTES: usize = 192 << 10;
const STRETCH_BYTES: u64 = 16 << 20;

pub(super) struct Framer {
    /// Those that are in no frame yet.
    pub items: Vec<u8>,
    items_start: u64,
    table: Vec<u8>,
    /// Without one, frames hold their items as they are.
    compressor: Option<zstd::Compressor>,
    /// The number of the fragment that the compressor has for its codebook.
    codebook: Option<usize>,
    /// The one that the frames after this will have, and its number.
    next_codebook: Option<(usize, Vec<u8>)>,
    /// The items from this offset on are sampled, without their checksums.
    sampled_from: u64,
    samples: Vec<u8>,
    /// A copy of the frame's items without their checksums.
    bare: Vec<u8>,
}

impl Framer {
    pub fn new() -> Self {
        Self {
            items: Vec::new(),
            items_start: HEADER_BYTES as u64,
            table: Vec::new(),
            compressor: zstd::Compressor::new(&[]),
            codebook: None,
            next_codebook: None,
            sampled_from: 0,
            samples: Vec::new(),
            bare: Vec::new(),
        }
    }

    /// The offset of the next item.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.items_start + self.items.len() as u64
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.items.len() >= if self.codebook.is_some() { SMALL_FRAME_BYTES } else { FRAME_BYTES }
    }

    /// A new codebook, if one is due at the start of this frame.
    #[inline]
    pub fn train(&mut self) -> Option<Vec<u8>> {
        if self.samples.len() < SAMPLED_BYTES || !self.items.is_empty() {
            return None;
        }
        self.sampled_from = self.items_start + STRETCH_BYTES;
        let samples = std::mem::take(&mut self.samples);
        zstd::train(&samples, &Vec::from_iter(samples.chunks(SMALL_FRAME_BYTES).map(<[u8]>::len)))
    }

    /// Has the frames after this one use `codebook`, which is the fragment `id`. This one has its
    /// definition, and so uses none: it can be salvaged whatever else is lost.
    pub fn adopt(&mut self, id: usize, codebook: Vec<u8>) {
        self.compressor = zstd::Compressor::new(&[]);
        (self.codebook, self.next_codebook) = (None, Some((id, codebook)));
    }

    /// Appends a frame of the items so far, which will lie at `offset`.
    pub fn end_frame(&mut self, out: &mut Vec<u8>, salt: Salt, offset: u64) {
        self.items.clone_into(&mut self.bare);
        clear_checksums(&mut self.bare);
        if self.items_start >= self.sampled_from {
            self.samples
                .extend(self.bare.iter().take(SAMPLED_BYTES.saturating_sub(self.samples.len())));
        }
        let (start, mut prefix) = (out.len(), Vec::new());
        let items = if self.codebook.is_some() { &self.bare } else { &self.items };
        let packed = self.compressor.as_mut().and_then(|compressor| compressor.compress(items));
        let (tag, content) = match (packed, self.codebook) {
            (Some(shorter), Some(id)) => {
                prefix.put_varint(id as u64);
                (CODEBOOK_TAG, shorter)
            }
            (Some(shorter), None) => (ZSTD_TAG, shorter),
            (None, _) => (PLAIN_TAG, &self.items[..]),
        };
        let fields = [tag, (prefix.len() + content.len()) as u32, self.items.len() as u32];
        fields.into_iter().for_each(|field| out.put_u32(field));
        out.put_u64(self.items_start);
        out.extend_from_slice(&prefix);
        out.extend_from_slice(content);
        salt.seal(offset, out, start);

        self.add_row(offset);
        self.items_start = self.offset();
        self.items.clear();
        if let Some((id, codebook)) = self.next_codebook.take() {
            self.compressor = zstd::Compressor::new(&codebook);
            self.codebook = Some(id);
        }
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

/// Checksums cannot be compressed, and the frame's own covers them all.
fn clear_checksums(mut items: &mut [u8]) {
    while let Ok(len) = item_len(items, 0)
        && let Some((item, rest)) = items.split_at_mut_checked(len)
    {
        item.last_chunk_mut().into_iter().for_each(|checksum| *checksum = [0; CHECKSUM_BYTES]);
        items = rest;
    }
}
