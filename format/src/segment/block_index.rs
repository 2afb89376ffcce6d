//! The block index, which orders a segment's blocks and says what each holds.

use std::ops::Range;

use crate::bytes::{Reader, Writer};

/// A run of whole entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block<'a> {
    /// Its place in the file.
    pub bytes: Range<u64>,
    /// The key of its first entry.
    pub first_key: &'a [u8],
    /// The key of its last entry.
    pub last_key: &'a [u8],
    /// How many entries it has, tombstones included.
    pub entries: u64,
    /// How many of them are tombstones.
    pub tombstones: u64,
    /// The [`Kinds`](super::Kinds) of its entries.
    pub kind_mask: u64,
}

impl<'a> Block<'a> {
    /// Takes one record off the start of `records`.
    #[inline]
    pub fn read(records: &mut &'a [u8]) -> Option<Self> {
        let mut record = Reader::new(records);
        let (last_key, first_key) = (record.sized()?, record.sized()?);
        let start = record.varint()?;
        let bytes = start..start.checked_add(record.varint()?)?;
        let (entries, tombstones, kind_mask) =
            (record.varint()?, record.varint()?, record.varint()?);
        *records = record.rest();
        Some(Self { bytes, first_key, last_key, entries, tombstones, kind_mask })
    }
}

/// A block index section.
#[derive(Clone, Copy, Debug)]
pub struct BlockIndex<'a> {
    records: &'a [u8],
    record_offsets: &'a [[u8; 4]],
}

impl<'a> BlockIndex<'a> {
    /// Splits a section into its records and their table. A segment has at least one block.
    #[inline]
    pub fn decode(section: &'a [u8]) -> Option<Self> {
        let (rest, count) = section.split_last_chunk()?;
        let table_len = usize::try_from(u32::from_le_bytes(*count)).ok()?.checked_mul(4)?;
        let (records, table) = rest.split_at_checked(rest.len().checked_sub(table_len)?)?;
        (table_len > 0).then_some(Self { records, record_offsets: table.as_chunks().0 })
    }

    /// The number of blocks.
    pub fn block_count(&self) -> usize {
        self.record_offsets.len()
    }

    #[inline]
    fn record(&self, offset: &[u8; 4]) -> Option<Reader<'a>> {
        self.records.get(u32::from_le_bytes(*offset) as usize..).map(Reader::new)
    }

    /// The block at `position`, unless that is out of range or its record is malformed.
    pub fn block(&self, position: usize) -> Option<Block<'a>> {
        Block::read(&mut self.record(self.record_offsets.get(position)?)?.rest())
    }

    /// The position of the first block whose last key is at least `key`, or the block count.
    /// Gives `None` if the search meets a malformed record.
    pub fn seek(&self, key: &[u8]) -> Option<usize> {
        let mut intact = true;
        let position = self.record_offsets.partition_point(|offset| {
            let last_key = self.record(offset).and_then(|mut record| record.sized());
            intact &= last_key.is_some();
            last_key < Some(key)
        });
        intact.then_some(position)
    }
}

#[derive(Default)]
pub(super) struct BlockIndexBuilder {
    records: Vec<u8>,
    record_offsets: Vec<u32>,
}

impl BlockIndexBuilder {
    pub fn add(&mut self, block: &Block<'_>) {
        self.record_offsets.push(self.records.len() as u32);
        self.records.put_sized(block.last_key);
        self.records.put_sized(block.first_key);
        let len = block.bytes.end - block.bytes.start;
        for number in [block.bytes.start, len, block.entries, block.tombstones, block.kind_mask] {
            self.records.put_varint(number);
        }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn finish(self) -> Vec<u8> {
        let Self { mut records, record_offsets } = self;
        record_offsets.iter().for_each(|&offset| records.put_u32(offset));
        records.put_u32(record_offsets.len() as u32);
        records
    }
}
