//! Checks every byte of a segment, those that no read uses included.

use kindred_format::Damage;
use kindred_format::segment::{PAGE_BYTES, PageGuard};

use super::Segment;
use crate::Result;
use crate::files::OpenFile;

const STEP_BYTES: u64 = 1 << 20;

/// How far the check of one segment has come.
pub(crate) struct Check {
    guard: PageGuard,
    offset: u64,
}

impl Check {
    pub fn new(segment: &Segment) -> Self {
        Self { guard: PageGuard::new(segment.salt), offset: 0 }
    }

    /// Goes on for about `bytes` of the segment's `file`. It gives how many that were, and itself unless it is done.
    pub fn advance(
        self,
        segment: &Segment,
        file: &OpenFile,
        bytes: u64,
    ) -> Result<(u64, Option<Self>)> {
        let (len, expected) = (file.len()?, segment.geometry.file_bytes());
        if len != expected {
            return Err(file.fault(Damage::at(len.min(expected), "the file's length has changed")));
        }
        self.advance_by(segment, bytes, |buffer, offset| file.read_exact(buffer, offset))
    }

    fn advance_by(
        mut self,
        segment: &Segment,
        bytes: u64,
        read: impl Fn(&mut [u8], u64) -> Result<()>,
    ) -> Result<(u64, Option<Self>)> {
        let (geometry, start, mut buffer) = (segment.geometry, self.offset, Vec::new());
        let (data_bytes, pages) = (geometry.data_bytes(), bytes.div_ceil(PAGE_BYTES as u64));
        let end = data_bytes.min(start.saturating_add(pages.saturating_mul(PAGE_BYTES as u64)));
        while self.offset < end {
            buffer.resize(STEP_BYTES.min(end - self.offset) as usize, 0);
            read(&mut buffer, self.offset)?;
            self.guard.add(&buffer);
            self.offset += buffer.len() as u64;
        }
        if end < data_bytes {
            return Ok((end - start, Some(self)));
        }

        // The page checksums and the parity follow from the data, so they come out the same.
        let mut expected = Vec::new();
        self.guard.finish(&mut expected);
        buffer.resize(expected.len(), 0);
        read(&mut buffer, data_bytes)?;
        if let Some(position) =
            expected.iter().zip(buffer).position(|(ours, theirs)| *ours != theirs)
        {
            let own_page = data_bytes + (position / PAGE_BYTES * PAGE_BYTES) as u64;
            let offset = geometry.page_checked_at(position).unwrap_or(own_page);
            return Err(segment.damaged(offset, "a page and its checksum or parity disagree"));
        }
        Ok((geometry.file_bytes() - start, None))
    }
}

impl Segment {
    /// Finds out whether it is damaged, and what that costs. It reads through the open segment, whose name may be gone.
    pub fn check(&self) -> Result<()> {
        let read = |buffer: &mut [u8], offset| self.storage.read_exact(buffer, offset);
        let checked = Check::new(self).advance_by(self, u64::MAX, read);
        checked.map(drop).or_else(|fault| self.stand_in(fault).map(drop))
    }
}
