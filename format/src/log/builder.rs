//! Makes a whole log in memory, of commits that have been made elsewhere.

use super::record::{Payload, RecordHeader};
use crate::CommitNumber;
use crate::checksum::Salt;
use crate::header::Header;

/// A log in the making. None of its records confirms a sync.
pub struct LogBuilder {
    bytes: Vec<u8>,
    salt: Salt,
    last: CommitNumber,
}

impl LogBuilder {
    /// Starts the log that has `header`, after the commit `follows`.
    pub fn new(header: Header, follows: CommitNumber) -> Self {
        Self { bytes: header.encode(), salt: header.salt, last: follows }
    }

    /// Adds the next commit.
    pub fn add(&mut self, number: CommitNumber, payload: &[u8]) {
        let header = RecordHeader { number, follows: self.last, durable: CommitNumber::ZERO };
        let offset = self.bytes.len() as u64;
        self.bytes.extend_from_slice(&header.encode(Payload::new(payload), self.salt, offset));
        self.bytes.extend_from_slice(payload);
        self.last = number;
    }

    /// The last commit so far.
    pub fn last(&self) -> CommitNumber {
        self.last
    }

    /// The size of the file so far.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The file.
    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}
