//! `HEAD`: how far the logs are known to be synced, kept apart from them so that it outlives their ends.
//!
//! Its two slots are written by turns, in sectors of their own, so a torn write leaves the other.

use crate::bytes::{Reader, Writer};
use crate::checksum::{CHECKSUM_BYTES, Salt};
use crate::header::{FileKind, Header};
use crate::{CommitNumber, Damage, FileError, FileNumber, StoreId};

const SLOT_OFFSETS: [usize; 2] = [512, 1024];
const SLOT_BYTES: usize = size_of::<u64>() + CHECKSUM_BYTES;

/// The size of the file.
pub const HEAD_BYTES: usize = SLOT_OFFSETS[1] + SLOT_BYTES;

/// What the file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The store that it belongs to.
    pub store: StoreId,
    /// What its checksums are bound to.
    pub salt: Salt,
    /// Every commit up to this one had been synced before it was written here.
    pub durable: CommitNumber,
}

impl Head {
    /// The whole file, with `durable` in both slots.
    pub fn encode(&self) -> Vec<u8> {
        let Self { store, salt, .. } = *self;
        let mut out = Header { kind: FileKind::Head, store, number: FileNumber(0), salt }.encode();
        for (offset, slot) in [0, 1].map(|turn| self.slot(turn)) {
            out.resize(offset as usize, 0);
            out.extend(slot);
        }
        out
    }

    /// The offset and the bytes of the write that is the file's `turn`th.
    pub fn slot(&self, turn: u64) -> (u64, Vec<u8>) {
        let offset = if turn.is_multiple_of(2) { SLOT_OFFSETS[0] } else { SLOT_OFFSETS[1] } as u64;
        let mut out = Vec::with_capacity(SLOT_BYTES);
        out.put_u64(self.durable.get());
        self.salt.seal(offset, &mut out, 0);
        (offset, out)
    }

    /// Reads a file, and takes the higher of its valid slots.
    pub fn decode(file: &[u8]) -> Result<Self, FileError> {
        let Header { kind, store, salt, .. } = Header::decode(file)?;
        let read = |offset: usize| {
            let slot = salt.unseal(offset as u64, file.get(offset..offset + SLOT_BYTES)?)?;
            Reader::new(slot).u64().map(CommitNumber::new).filter(|&n| n < CommitNumber::END)
        };
        let durable = SLOT_OFFSETS.into_iter().filter_map(read).max();
        let durable = durable.filter(|_| kind == FileKind::Head);
        let durable = durable.ok_or(Damage::at(SLOT_OFFSETS[0] as u64, "neither slot is valid"))?;
        Ok(Self { store, salt, durable })
    }
}
