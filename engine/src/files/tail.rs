//! Reads a log one commit after another, while its owner may be writing further on.
//!
//! The reader asks only for commits that have been acknowledged, so those are whole. What it has read
//! beyond them may be stale, and counts only if it passes its checksums.

use kindred_format::header::HEADER_BYTES;
use kindred_format::log::{Commit, Found};
use kindred_format::manifest::LogRef;
use kindred_format::{CommitNumber, StoreId};

use super::log::{self, LogFile};
use super::{FileName, Folder, OpenFile, replay};
use crate::Result;

const MIN_READ_BYTES: u64 = 2 << 10;
const MAX_READ_AHEAD_BYTES: u64 = 1 << 20;

pub(crate) struct LogTail {
    pub id: LogRef,
    file: OpenFile,
    /// The least that the file has.
    len: u64,
    /// Where the next record starts.
    offset: u64,
    buffer: Vec<u8>,
}

impl LogTail {
    pub fn open(folder: &Folder, store: StoreId, id: LogRef) -> Result<Self> {
        let file = folder.open_file(FileName::Log(id.number))?;
        let len = file.len()?;
        let header = file.read(0, len.min(HEADER_BYTES as u64))?;
        log::header(store, id).confirm(&header).map_err(|error| file.fault(error))?;
        Ok(Self { id, file, len, offset: LogFile::START, buffer: Vec::new() })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Passes on the commits that this log has after `last` and up to `target`, and moves `last` along.
    pub fn read(
        &mut self,
        last: &mut CommitNumber,
        target: CommitNumber,
        mut apply: impl FnMut(CommitNumber, CommitNumber, Commit<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut wanted_bytes = MIN_READ_BYTES;
        while *last < target {
            if self.offset + wanted_bytes > self.len {
                self.len = self.file.len()?;
            }
            let (start, len) =
                (self.offset, wanted_bytes.min(self.len.saturating_sub(self.offset)));
            self.file.read_into(&mut self.buffer, start, len)?;
            let mut cut_record_bytes = 0;
            while *last < target
                && let rest = &self.buffer[(self.offset - start) as usize..]
                && let Some(Found { end, header, payload, .. }) =
                    Found::at(rest, self.id.salt, self.offset)
                && header.follows == *last
                && header.number <= target
            {
                let Some(payload) = payload else {
                    cut_record_bytes = end - self.offset;
                    break;
                };
                apply(*last, header.number, replay::decode(&self.file, self.offset, payload)?)?;
                (*last, self.offset) = (header.number, end);
            }
            if self.offset == start && cut_record_bytes <= wanted_bytes {
                break;
            }
            wanted_bytes = (4 * wanted_bytes).min(MAX_READ_AHEAD_BYTES).max(cut_record_bytes);
        }
        self.buffer.clear();
        self.buffer.shrink_to(MAX_READ_AHEAD_BYTES as usize);
        Ok(())
    }
}
