//! A log record's header.
//!
//! The header has a checksum of its own, so a length is never believed unchecked. It also names
//! the last commit known to be durable, which is how recovery tells damage from a torn tail.

use crate::CommitNumber;
use crate::bytes::{Reader, Writer};
use crate::checksum::Salt;
use crate::limits::MAX_COMMIT_BYTES;

/// The size of a record's header.
pub const RECORD_HEADER_BYTES: usize = 40;

const COMMIT_TAG: u32 = u32::from_le_bytes(*b"KCMT");
const MARKER_TAG: u32 = u32::from_le_bytes(*b"KMRK");

/// The first byte of both tags, which a search for headers looks for.
pub(super) const TAG_START: u8 = b'K';

/// What a record is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// The payload is this commit.
    Commit(CommitNumber),
    /// There is no payload: the record only vouches for a sync.
    Marker,
}

/// A payload with its checksum, which can be worked out before its place in the log is known.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    bytes: &'a [u8],
    checksum: u32,
}

impl<'a> Payload<'a> {
    /// Checksums `bytes`, of which there are at most [`MAX_COMMIT_BYTES`].
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, checksum: Salt::NONE.checksum(0, bytes) }
    }
}

/// What a record says apart from its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordHeader {
    /// A commit or a marker.
    pub kind: RecordKind,
    /// When it was written, in microseconds since the Unix epoch. Nothing depends on this.
    pub unix_micros: i64,
    /// Every commit up to this one had been synced before the record was written.
    pub durable: CommitNumber,
}

/// A header read from a file, with what it promises of the payload.
pub(super) struct Framed {
    pub header: RecordHeader,
    pub payload_len: usize,
    pub payload_checksum: u32,
}

impl RecordHeader {
    /// Appends the whole record, which will lie at `offset` in the log that has `salt`.
    pub fn put(&self, out: &mut Vec<u8>, payload: Payload<'_>, salt: Salt, offset: u64) {
        let (tag, commit) = match self.kind {
            RecordKind::Commit(commit) => (COMMIT_TAG, commit),
            RecordKind::Marker => (MARKER_TAG, CommitNumber::ZERO),
        };
        let start = out.len();
        out.put_u32(tag);
        out.put_u32(payload.bytes.len() as u32);
        out.put_u64(commit.get());
        out.put_u64(self.durable.get());
        out.put_u64(self.unix_micros as u64);
        out.put_u32(payload.checksum);
        salt.seal(offset, out, start);
        out.extend_from_slice(payload.bytes);
    }

    /// Reads the header at the start of `bytes`, if a valid one lies there.
    pub(super) fn decode(bytes: &[u8], salt: Salt, offset: u64) -> Option<Framed> {
        let sealed = bytes.get(..RECORD_HEADER_BYTES)?;
        let mut fields = Reader::new(sealed);
        let tag = fields.u32().filter(|tag| matches!(*tag, COMMIT_TAG | MARKER_TAG))?;
        salt.unseal(offset, sealed)?;
        let payload_len = usize::try_from(fields.u32()?).ok()?;
        let kind = match (tag, fields.u64()?, payload_len) {
            (COMMIT_TAG, commit @ 1.., ..=MAX_COMMIT_BYTES) => {
                RecordKind::Commit(CommitNumber::new(commit))
            }
            (MARKER_TAG, 0, 0) => RecordKind::Marker,
            _ => return None,
        };
        let durable = CommitNumber::new(fields.u64()?);
        let header = Self { kind, durable, unix_micros: fields.u64()? as i64 };
        Some(Framed { header, payload_len, payload_checksum: fields.u32()? })
    }
}
