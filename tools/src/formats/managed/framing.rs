//! LevelDB's log framing: records cut into checksummed fragments that never span a 32 KiB block.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use kindred_db::limits::MAX_ENTITY_BYTES;

/// Far above Datastore's own limit, so that nearly every entity of a store can pass through.
pub const MAX_RECORD_BYTES: usize = 2 * MAX_ENTITY_BYTES;

/// The unit that fragments do not span.
pub const BLOCK_BYTES: usize = 32 << 10;
const HEADER_BYTES: usize = 7;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;

fn checksum(fragment_type: u8, payload: &[u8]) -> u32 {
    let crc = crc32c::crc32c_append(crc32c::crc32c(&[fragment_type]), payload);
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

/// The type and payload of the fragment that `bytes` start with.
fn fragment(bytes: &[u8]) -> Result<(u8, &[u8])> {
    const CUT: &str =
        "a record reaches past the end of its block or file, which is cut short or damaged";
    let (&[c0, c1, c2, c3, l0, l1, fragment_type], rest) =
        bytes.split_first_chunk().context(CUT)?;
    let payload = rest.get(..usize::from(u16::from_le_bytes([l0, l1]))).context(CUT)?;
    ensure!(
        u32::from_le_bytes([c0, c1, c2, c3]) == checksum(fragment_type, payload),
        "a record's checksum is wrong, so the file is damaged; copy it again"
    );
    Ok((fragment_type, payload))
}

/// Whether a file with this first block is in this framing.
pub fn starts_a_log(block: &[u8]) -> bool {
    fragment(block).is_ok()
}

/// Reads records, and takes nothing but zeros for padding.
pub struct Reader<R> {
    source: R,
    block: Vec<u8>,
    block_offset: u64,
    position: usize,
    /// Where a block of nothing but zeros starts. No writer puts records after one.
    blank_block: Option<u64>,
    /// The offset of the last record, or of the fault that was met in place of one.
    pub offset: u64,
}

impl<R: Read> Reader<R> {
    /// Starts at the beginning of a file.
    pub fn new(source: R) -> Self {
        Self {
            source,
            block: Vec::new(),
            block_offset: 0,
            position: 0,
            blank_block: None,
            offset: 0,
        }
    }

    /// The next record, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let mut begun: Option<(u64, Vec<u8>)> = None;
        loop {
            if !self.find_fragment()? {
                ensure!(begun.is_none(), "the file ends inside a record, so it is cut short");
                return Ok(None);
            }
            self.offset = self.blank_block.unwrap_or(self.block_offset + self.position as u64);
            ensure!(self.blank_block.is_none(), "a whole block is zeros, so the file is damaged");
            let (fragment_type, payload) = fragment(&self.block[self.position..])?;
            self.position += HEADER_BYTES + payload.len();
            let (start, record) = match (fragment_type, &mut begun) {
                (WHOLE | FIRST, None) => begun.insert((self.offset, Vec::new())),
                (MIDDLE | LAST, Some(begun)) => begun,
                _ => bail!("a part of a record is out of place, so the file is damaged"),
            };
            ensure!(
                record.len() + payload.len() <= MAX_RECORD_BYTES,
                "a record is longer than the limit of {MAX_RECORD_BYTES} bytes"
            );
            record.extend_from_slice(payload);
            if let WHOLE | LAST = fragment_type {
                self.offset = *start;
                return Ok(Some(std::mem::take(record)));
            }
        }
    }

    fn find_fragment(&mut self) -> Result<bool> {
        loop {
            let is_in_tail = BLOCK_BYTES - self.position < HEADER_BYTES;
            if !is_in_tail && self.block[self.position..].iter().any(|&byte| byte != 0) {
                return Ok(true);
            } else if self.position == 0 && !self.block.is_empty() {
                self.blank_block.get_or_insert(self.block_offset);
            }
            self.block_offset += self.block.len() as u64;
            self.position = 0;
            self.block.clear();
            let read = (&mut self.source).take(BLOCK_BYTES as u64).read_to_end(&mut self.block);
            if read.context("cannot read")? == 0 {
                return Ok(false);
            }
        }
    }
}

/// Writes records.
pub struct Writer<W> {
    /// Where they go.
    pub out: W,
    /// How much has gone there.
    pub written_bytes: u64,
}

impl<W: Write> Writer<W> {
    /// Starts at the beginning of a file.
    pub fn new(out: W) -> Self {
        Self { out, written_bytes: 0 }
    }

    /// Appends one record.
    pub fn write(&mut self, record: &[u8]) -> io::Result<()> {
        let mut rest = record;
        let mut is_first = true;
        while is_first || !rest.is_empty() {
            let room = BLOCK_BYTES - (self.written_bytes % BLOCK_BYTES as u64) as usize;
            let Some(payload_room) = room.checked_sub(HEADER_BYTES) else {
                self.put(&[0; HEADER_BYTES][..room])?;
                continue;
            };
            let payload;
            (payload, rest) = rest.split_at(rest.len().min(payload_room));
            let fragment_type = match (std::mem::take(&mut is_first), rest.is_empty()) {
                (true, true) => WHOLE,
                (true, false) => FIRST,
                (false, false) => MIDDLE,
                (false, true) => LAST,
            };
            self.put(&checksum(fragment_type, payload).to_le_bytes())?;
            self.put(&(payload.len() as u16).to_le_bytes())?;
            self.put(&[fragment_type])?;
            self.put(payload)?;
        }
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written_bytes += bytes.len() as u64;
        self.out.write_all(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(records: &[Vec<u8>]) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new());
        records.iter().for_each(|record| writer.write(record).unwrap());
        writer.out
    }

    fn read_all(file: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut reader = Reader::new(file);
        std::iter::from_fn(|| reader.read().transpose()).collect()
    }

    #[test]
    fn a_record_is_framed_as_datastore_frames_it() {
        assert_eq!(framed(&[b"3".into()]), [0xb8, 0x6d, 0x44, 0x4e, 1, 0, 1, 0x33]);
    }

    #[test]
    fn records_come_back_wherever_a_block_ends() {
        for first_len in BLOCK_BYTES - 3 * HEADER_BYTES..=BLOCK_BYTES {
            let records = [vec![1; first_len], vec![], vec![0; 3 * BLOCK_BYTES], vec![2]];
            assert_eq!(read_all(&framed(&records)).unwrap(), records, "{first_len}");
        }
    }

    #[test]
    fn padding_is_skipped_and_a_zeroed_block_is_damage() {
        let mut padded = framed(&[vec![1]]);
        padded.resize(BLOCK_BYTES, 0);
        let zeros = vec![0; BLOCK_BYTES];
        assert_eq!(read_all(&[&padded[..], &padded, &zeros].concat()).unwrap(), [[1], [1]]);
        let error = read_all(&[&padded[..], &zeros, &padded].concat()).unwrap_err();
        assert!(error.to_string().contains("a whole block is zeros"), "{error}");
    }

    #[test]
    fn every_flipped_bit_and_every_cut_inside_a_record_is_noticed() {
        let file = framed(&[vec![7; 40]]);
        for bit in 0..8 * file.len() {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read_all(&damaged).is_err(), "bit {bit}");
        }
        let long = framed(&[vec![7; BLOCK_BYTES]]);
        for len in (1..HEADER_BYTES + 2).chain(BLOCK_BYTES - 2..long.len()) {
            assert!(read_all(&long[..len]).is_err(), "{len} bytes");
        }
    }
}
