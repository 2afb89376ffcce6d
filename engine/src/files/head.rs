//! `HEAD`, which says how far the logs were synced, so that one that loses its end is noticed.
//!
//! It is written only after a sync has succeeded, so it is never ahead of the logs. No commit waits
//! for it to reach the disk, and no fault in it costs one.

use kindred_format::head::{HEAD_BYTES, Head};
use kindred_format::{CommitNumber, FileError, StoreId};

use super::{FileName, Folder, Listing, OpenFile};
use crate::fs::WritableMapping;
use crate::sync::Counter;
use crate::{ReadMode, Result};

pub(crate) struct HeadFile {
    file: OpenFile,
    /// A write with a system call would change the file's times, and the next sync of the log would wait for them.
    mapping: Option<Box<dyn WritableMapping>>,
    first: Head,
    writes: Counter,
    unsynced_writes: Counter,
}

impl HeadFile {
    /// Replaces any earlier file, which must confirm no commit after `durable`.
    pub fn create(
        folder: &Folder,
        store: StoreId,
        durable: CommitNumber,
        mode: ReadMode,
    ) -> Result<Self> {
        let first = Head { store, salt: folder.new_salt()?, durable };
        folder.remove(FileName::Head)?;
        let file = folder.create_file(FileName::Head)?;
        file.write(&first.encode(), 0)?;
        let mapping = (mode == ReadMode::Mapped).then(|| file.map_for_writing(HEAD_BYTES as u64));
        let (writes, unsynced_writes) = Default::default();
        Ok(Self { file, mapping: mapping.flatten(), first, writes, unsynced_writes })
    }

    /// Notes that the logs have been synced up to `durable`. Only one thread does so at a time.
    pub fn advance(&self, durable: CommitNumber) {
        let (offset, slot) = Head { durable, ..self.first }.slot(self.writes.add(1));
        if !self.mapping.as_ref().is_some_and(|mapping| mapping.write(&slot, offset)) {
            report(self.file.write(&slot, offset));
        }
        self.unsynced_writes.add(1);
    }

    pub fn sync(&self) {
        if self.unsynced_writes.take() > 0 {
            report(self.file.sync());
        }
    }
}

fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "could not note how far the log is synced");
    }
}

/// The last commit of `store` that was synced, if the folder says. A crash may leave the file in any
/// state, so only a newer format is an error.
pub fn read(folder: &Folder, listing: &Listing, store: StoreId) -> Result<Option<CommitNumber>> {
    if !listing.names.contains(&FileName::Head) {
        return Ok(None);
    }
    let read = |file: OpenFile| file.read(0, file.len()?.min(HEAD_BYTES as u64));
    match folder.open_file(FileName::Head).and_then(read).map(|bytes| Head::decode(&bytes)) {
        Ok(Ok(head)) => Ok((head.store == store).then_some(head.durable)),
        Ok(Err(too_new @ FileError::TooNew { .. })) => {
            Err(crate::Error::in_file(&folder.path_of(FileName::Head), too_new))
        }
        Err(error) if error.is_shortage() => Err(error),
        Ok(Err(FileError::Damaged(_))) | Err(_) => Ok(None),
    }
}
