//! A segment that is being written.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use kindred_format::catalog::Compression;
use kindred_format::header::Header;
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::{Built, SegmentBuilder};
use kindred_format::{FileNumber, StoreId};

use crate::files::{FileName, Folder, OpenFile};
use crate::record::Record;
use crate::{Error, Result};

/// Aligned writes of this size let the page cache use huge pages, which makes reads cheaper.
pub(super) const WRITE_BYTES: usize = 2 << 20;

pub(crate) struct SegmentWriter {
    header: Header,
    builder: SegmentBuilder,
    file: Arc<OpenFile>,
    written_bytes: u64,
    /// Whether another thread makes the system calls, which pays only if a core is idle.
    pub writes_behind: bool,
    last_write: Errand<Vec<u8>>,
    /// A sync of what has been written so far leaves little for the last one to wait for. The system
    /// reports a fault only once, so the outcome of each counts.
    early_sync: Errand<()>,
}

/// Work on the file that a thread of its own may be doing.
#[derive(Default)]
struct Errand<T>(Option<JoinHandle<Result<T>>>);

impl<T: Default + Send + 'static> Errand<T> {
    fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> io::Result<Self> {
        Ok(Self(Some(thread::Builder::new().name("kindred-write".into()).spawn(work)?)))
    }

    fn is_over(&self) -> bool {
        self.0.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn wait(&mut self) -> Result<T> {
        let outcome = self.0.take().map_or(Ok(Ok(T::default())), JoinHandle::join);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<T> Drop for Errand<T> {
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
            writes_behind: false,
            last_write: Errand::default(),
            early_sync: Errand::default(),
        })
    }

    #[inline]
    pub fn contents(&self) -> &SegmentBuilder {
        &self.builder
    }

    #[inline]
    pub fn add(&mut self, record: Record<'_>) -> Result<()> {
        self.builder.add(record.key, record.commit, record.body);
        self.builder.drain(WRITE_BYTES, |bytes| {
            let (file, offset) = (Arc::clone(&self.file), self.written_bytes);
            if self.writes_behind {
                let mut copy = self.last_write.wait()?;
                bytes.clone_into(&mut copy);
                self.last_write = Errand::start(move || file.write(&copy, offset).map(|()| copy))
                    .map_err(|cause| {
                    Error::io("start a thread for", self.file.path(), cause)
                })?;
            } else {
                file.write(bytes, offset)?;
            }
            self.written_bytes += bytes.len() as u64;
            if self.early_sync.is_over() {
                self.early_sync.wait()?;
                let file = Arc::clone(&self.file);
                self.early_sync = Errand::start(move || file.sync()).unwrap_or_default();
            }
            Ok(())
        })
    }

    /// Ends and syncs the file, which must have an entry.
    pub fn finish(mut self) -> Result<SegmentRef> {
        let Built { tail, geometry, summary, first_key, last_key } = self.builder.finish();
        self.last_write.wait()?;
        self.file.write(&tail, self.written_bytes)?;
        self.file.sync().and(self.early_sync.wait())?;
        let Header { number, salt, .. } = self.header;
        Ok(SegmentRef {
            number,
            salt,
            geometry,
            summary,
            reclaimable_bytes: 0,
            first_key,
            last_key,
        })
    }
}
