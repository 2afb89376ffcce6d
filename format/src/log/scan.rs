//! Finds every record in a log, those beyond damage included, in time linear in its size.

use super::record::{Framed, RECORD_HEADER_BYTES, RecordHeader, TAG_START};
use crate::checksum::Salt;
use crate::header::HEADER_BYTES;

/// A record whose header is valid.
#[derive(Clone, Copy, Debug)]
pub struct Found<'a> {
    /// Where the record starts. If that is past the end of the one before, bytes were skipped.
    pub offset: u64,
    /// Where its header says that it ends.
    pub end: u64,
    /// The header.
    pub header: RecordHeader,
    /// When it was written, in microseconds since 1970.
    pub unix_micros: i64,
    /// The payload, unless it is cut short or fails its checksum.
    pub payload: Option<&'a [u8]>,
}

/// Iterates over the records of one log.
#[derive(Clone, Debug)]
pub struct Scan<'a> {
    file: &'a [u8],
    salt: Salt,
    position: usize,
}

impl<'a> Scan<'a> {
    /// Scans `file`, the whole of a log that has `salt`.
    pub fn new(file: &'a [u8], salt: Salt) -> Self {
        Self { file, salt, position: HEADER_BYTES }
    }
}

impl<'a> Found<'a> {
    /// The record that `bytes` start with, if they start with a valid header. They lie at `offset` in a log that has `salt`.
    pub fn at(bytes: &'a [u8], salt: Salt, offset: u64) -> Option<Self> {
        let Framed { header, unix_micros, payload_len, payload_checksum } =
            RecordHeader::decode(bytes, salt, offset)?;
        let len = RECORD_HEADER_BYTES + payload_len;
        let payload = bytes.get(RECORD_HEADER_BYTES..len);
        let payload = payload.filter(|payload| Salt::NONE.confirms(0, payload, payload_checksum));
        Some(Self { offset, end: offset + len as u64, header, unix_micros, payload })
    }
}

impl<'a> Iterator for Scan<'a> {
    type Item = Found<'a>;

    fn next(&mut self) -> Option<Found<'a>> {
        let rest = self.file.get(self.position..)?;
        let mut candidates = (self.position..).zip(rest).filter(|&(_, &byte)| byte == TAG_START);
        let found = candidates
            .find_map(|(start, _)| Found::at(self.file.get(start..)?, self.salt, start as u64));
        self.position = found.map_or(self.file.len(), |found| found.end as usize);
        found
    }
}
