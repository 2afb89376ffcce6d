//! A log record's header.
//!
//! The header has a checksum of its own, so a length is never believed unchecked. It names the commit
//! before it, which shows a hole, and the last one known to be durable, which is how recovery tells
//! damage from a torn tail.

use super::Commit;
use crate::CommitNumber;
use crate::bytes::{Reader, patch};
use crate::checksum::Salt;
use crate::limits::MAX_COMMIT_BYTES;

/// The size of a record's header.
pub const RECORD_HEADER_BYTES: usize = 40;

const COMMIT_TAG: u32 = u32::from_le_bytes(*b"KCM2");

/// Version 1 counted its commits, and wrote markers that held none.
const COUNTED_COMMIT_TAG: u32 = u32::from_le_bytes(*b"KCMT");
const MARKER_TAG: u32 = u32::from_le_bytes(*b"KMRK");

/// The first byte of every tag, which a search for headers looks for.
pub(super) const TAG_START: u8 = b'K';

/// What a header says of its payload, which can be worked out before its place in the log is known.
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    len: u32,
    checksum: u32,
}

impl Payload {
    /// Checksums `bytes`, of which there are at most [`MAX_COMMIT_BYTES`].
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u32, checksum: Salt::NONE.checksum(0, bytes) }
    }
}

/// What a record says apart from its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    /// The commit's number, or zero in a marker.
    pub number: CommitNumber,
    /// The commit directly before it.
    pub follows: CommitNumber,
    /// Every commit up to this one had been synced before the record was written.
    pub durable: CommitNumber,
}

/// A header read from a file, with what it promises of the payload.
pub(super) struct Framed {
    pub header: RecordHeader,
    pub unix_micros: i64,
    pub payload_len: usize,
    pub payload_checksum: u32,
}

impl RecordHeader {
    /// The commit's number, unless the record is a marker.
    pub fn commit(&self) -> Option<CommitNumber> {
        Some(self.number).filter(|&number| number > CommitNumber::ZERO)
    }

    /// The bytes that go before `payload`, in a record at `offset` in the log that has `salt`.
    #[inline]
    pub fn encode(&self, payload: Payload, salt: Salt, offset: u64) -> [u8; RECORD_HEADER_BYTES] {
        let mut out = [0; RECORD_HEADER_BYTES];
        patch(&mut out, 0, COMMIT_TAG.to_le_bytes());
        patch(&mut out, 4, payload.len.to_le_bytes());
        patch(&mut out, 8, self.number.get().to_le_bytes());
        patch(&mut out, 16, self.durable.get().to_le_bytes());
        patch(&mut out, 24, self.follows.get().to_le_bytes());
        patch(&mut out, 32, payload.checksum.to_le_bytes());
        let checksum = salt.checksum(offset, &out[..36]);
        patch(&mut out, 36, checksum.to_le_bytes());
        out
    }

    /// What stands for the header of a record that is only in memory: its number and its length, with no checksum.
    #[inline]
    pub fn outline(number: CommitNumber, payload: &[u8]) -> [u8; RECORD_HEADER_BYTES] {
        let mut out = [0; RECORD_HEADER_BYTES];
        patch(&mut out, 4, (payload.len() as u32).to_le_bytes());
        patch(&mut out, 8, number.get().to_le_bytes());
        out
    }

    /// The number and the commit of each of `records`, which have never left memory and are not checked.
    pub fn trusted(records: &[u8]) -> impl Iterator<Item = (CommitNumber, Commit<'_>)> {
        let mut reader = Reader::new(records);
        std::iter::from_fn(move || {
            let mut fields = Reader::new(reader.take(RECORD_HEADER_BYTES)?.get(4..)?);
            let (len, number) = (fields.u32()?, CommitNumber::new(fields.u64()?));
            Some((number, Commit { bytes: reader.take(len as usize)? }))
        })
    }

    /// Reads the header at the start of `bytes`, if a valid one lies there.
    pub(super) fn decode(bytes: &[u8], salt: Salt, offset: u64) -> Option<Framed> {
        let sealed = bytes.get(..RECORD_HEADER_BYTES)?;
        let mut fields = Reader::new(sealed);
        let tag = fields.u32()?;
        [COMMIT_TAG, COUNTED_COMMIT_TAG, MARKER_TAG].contains(&tag).then_some(())?;
        salt.unseal(offset, sealed)?;
        let payload_len = usize::try_from(fields.u32()?).ok()?;
        let (number, durable, last_field) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let (follows, unix_micros) = match (tag, number, payload_len) {
            (COMMIT_TAG, _, ..=MAX_COMMIT_BYTES) if last_field < number => (last_field, number),
            (COUNTED_COMMIT_TAG, 1.., ..=MAX_COMMIT_BYTES) => (number - 1, last_field),
            (MARKER_TAG, 0, 0) => (0, last_field),
            _ => return None,
        };
        let [number, follows, durable] = [number, follows, durable].map(CommitNumber::new);
        let (header, unix_micros) = (Self { number, follows, durable }, unix_micros.cast_signed());
        Some(Framed { header, unix_micros, payload_len, payload_checksum: fields.u32()? })
    }
}
