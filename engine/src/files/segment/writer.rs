//! A segment that is being written.

use kindred_format::catalog::Compression;
use kindred_format::header::Header;
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::{Built, SegmentBuilder};
use kindred_format::{FileNumber, StoreId};

use crate::Result;
use crate::files::{FileName, Folder, OpenFile};
use crate::record::Record;

/// Aligned writes of this size let the page cache use huge pages, which makes reads cheaper.
pub(super) const WRITE_BYTES: usize = 2 << 20;

pub(crate) struct SegmentWriter {
    header: Header,
    builder: SegmentBuilder,
    file: OpenFile,
    written_bytes: u64,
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
            file,
            written_bytes: 0,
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
            self.file.write(bytes, self.written_bytes)?;
            self.file.will_sync(self.written_bytes..self.written_bytes + bytes.len() as u64);
            self.written_bytes += bytes.len() as u64;
            Ok(())
        })
    }

    /// Ends and syncs the file, which must have an entry.
    pub fn finish(self) -> Result<SegmentRef> {
        let Built { tail, geometry, summary, first_key, last_key } = self.builder.finish();
        self.file.write(&tail, self.written_bytes)?;
        self.file.sync()?;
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
