//! A segment that is being written.
//!
//! Another thread syncs it meanwhile, so that little is left to wait for at its end.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kindred_format::catalog::Compression;
use kindred_format::header::Header;
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::SegmentBuilder;
use kindred_format::{FileNumber, StoreId};

use crate::Result;
use crate::files::{FileName, Folder, OpenFile};
use crate::record::Record;

/// Aligned writes of this size let the page cache use huge pages, which makes reads cheaper.
pub(super) const WRITE_BYTES: usize = 2 << 20;

pub(crate) struct SegmentWriter {
    header: Header,
    builder: SegmentBuilder,
    file: Arc<OpenFile>,
    written_bytes: u64,
    /// How far the disk has been asked to set space aside. The file may be that long.
    allocated_bytes: u64,
    /// The size of each write: a whole number of pages.
    pub write_bytes: usize,
    /// A sync of what has been written so far leaves little for the last one to wait for. The system
    /// reports a fault only once, so the outcome of each counts.
    early_sync: EarlySync,
}

/// A sync that a thread of its own may be doing.
#[derive(Default)]
struct EarlySync(Option<JoinHandle<Result<()>>>);

impl EarlySync {
    /// Starts another unless one is under way, or there is no thread to be had.
    fn renew(&mut self, file: &Arc<OpenFile>) -> Result<()> {
        if self.0.as_ref().is_none_or(JoinHandle::is_finished) {
            self.wait()?;
            let file = Arc::clone(file);
            let thread = thread::Builder::new().name("kindred-write".into());
            self.0 = thread.spawn(move || file.sync()).ok();
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let outcome = self.0.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for EarlySync {
    fn drop(&mut self) {
        // The file is about to be removed, which frees its space only once it is closed.
        self.0.take().map(JoinHandle::join);
    }
}

impl SegmentWriter {
    pub fn create(
        folder: &Folder,
        store: StoreId,
        number: FileNumber,
        compression: Compression,
    ) -> Result<Self> {
        let header = super::header(store, number, folder.new_salt()?);
        let file = folder.create_file(FileName::Segment(number))?;
        Ok(Self {
            header,
            builder: SegmentBuilder::new(header, compression),
            file: Arc::new(file),
            written_bytes: 0,
            allocated_bytes: 0,
            write_bytes: WRITE_BYTES,
            early_sync: EarlySync::default(),
        })
    }

    #[inline]
    pub fn contents(&self) -> &SegmentBuilder {
        &self.builder
    }

    #[inline]
    pub fn add(&mut self, record: Record<'_>) -> Result<()> {
        self.builder.add(record.key, record.commit, record.body);
        self.builder.drain(self.write_bytes, |bytes| {
            let end = self.written_bytes + bytes.len() as u64;
            // The system then does not account for each page as it comes. If this fails, the write tells why.
            if end > self.allocated_bytes.max(WRITE_BYTES as u64) {
                self.allocated_bytes = end.next_multiple_of(WRITE_BYTES as u64);
                let _ = self.file.allocate(self.written_bytes..self.allocated_bytes);
            }
            self.file.write(bytes, self.written_bytes)?;
            self.written_bytes = end;
            let has_passed_a_mark = self.written_bytes % (WRITE_BYTES as u64) < bytes.len() as u64;
            if has_passed_a_mark { self.early_sync.renew(&self.file) } else { Ok(()) }
        })
    }

    /// Ends and syncs the file, which must have an entry.
    pub fn finish(mut self) -> Result<SegmentRef> {
        let (described, tail) = SegmentRef::of(self.header, self.builder.finish());
        let offsets = (self.written_bytes..).step_by(self.write_bytes);
        for (bytes, offset) in tail.chunks(self.write_bytes).zip(offsets) {
            self.file.write(bytes, offset)?;
        }
        if self.allocated_bytes > described.geometry.file_bytes() {
            self.file.truncate(described.geometry.file_bytes())?;
        }
        self.file.sync().and(self.early_sync.wait()).map(|()| described)
    }
}
