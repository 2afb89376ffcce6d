//! A log that is being written: with system calls, and where that is safe through a mapping too.
//!
//! An unsynced commit is a copy into a mapping whose space has been allocated, and whose pages a thread sets up
//! ahead. That needs a file system that writes in place, so on any but ext4, XFS and tmpfs it is a `pwrite`. A
//! synced log is never mapped. It is zeroed ahead of its records, because a sync that does not grow the file is
//! faster.

use std::ops::Range;

use kindred_format::header::{FileKind, HEADER_BYTES, Header};
use kindred_format::manifest::LogRef;
use kindred_format::{FileNumber, StoreId};

use super::{FileName, Folder, OpenFile};
use crate::Result;
use crate::fs::WritableMapping;
use crate::sync::Counter;

/// Zeroing starts small, so that a short-lived process pays little.
const MIN_ZEROED_STEP: u64 = 16 << 10;
const MAX_ZEROED_STEP: u64 = 1 << 20;

/// A write this large is limited by its own bytes, so zeroing for it would only double them.
const LARGE_WRITE_BYTES: usize = 64 << 10;

/// Larger writes give the page cache larger units, which makes each later small write dearer.
static ZEROS: [u8; 16 << 10] = [0; 16 << 10];

pub(crate) struct LogFile {
    pub id: LogRef,
    file: OpenFile,
    mapping: Option<Box<dyn WritableMapping>>,
    /// How far it has been written for a sync, with records or zeros.
    len: Counter,
    /// How far the disk has been asked to set space aside for it.
    allocated_len: Counter,
    /// How far it is known to have done so. What is copied past the file's end would be lost.
    mappable_len: Counter,
    /// How far its mapping's pages have been set up.
    prepared_len: Counter,
}

pub(crate) fn header(store: StoreId, LogRef { number, salt }: LogRef) -> Header {
    Header { kind: FileKind::Log, store, number, salt }
}

impl LogFile {
    /// The offset of the first record.
    pub const START: u64 = HEADER_BYTES as u64;

    /// Creates a log with a synced header. No record may be written until a manifest names it.
    pub fn create(folder: &Folder, store: StoreId, number: FileNumber) -> Result<Self> {
        let id = LogRef { number, salt: folder.new_salt()? };
        let (name, (len, allocated_len, mappable_len, prepared_len)) =
            (FileName::Log(number), Default::default());
        let file = folder.create_file(name)?;
        let log = Self { id, file, mapping: None, len, allocated_len, mappable_len, prepared_len };
        let written = log.write(&header(store, id).encode(), 0).and_then(|()| log.file.sync());
        written.inspect_err(|_| folder.discard(name)).map(|()| log)
    }

    /// Maps the place of the first `record_bytes`, if the file system allows.
    pub fn map(&mut self, record_bytes: u64) {
        self.mapping = self.file.map_for_writing(Self::START + record_bytes);
    }

    /// Sets space aside for `record_bytes` in all, so that a full disk refuses a commit before it is
    /// taken. Only one thread does so at a time.
    pub fn allocate(&self, record_bytes: u64) -> Result<()> {
        let (start, end) = (self.allocated_len.get(), Self::START + record_bytes);
        if start < end {
            self.file.allocate(start..end)?;
            self.allocated_len.add(end - start);
            if self.mapping.is_some() && self.file.len().is_ok_and(|len| len >= end) {
                self.mappable_len.add(end - self.mappable_len.get());
            }
        }
        Ok(())
    }

    /// Hands `record` to the system without a call, and says whether that could be done. If not, it
    /// has to be written, which also tells what is wrong. Any number of threads may do this at once.
    #[inline]
    pub fn copy_in(&self, record: &[u8], offset: u64) -> bool {
        offset + record.len() as u64 <= self.mappable_len.get()
            && self.mapping.as_ref().is_some_and(|mapping| mapping.write(record, offset))
    }

    /// Has the pages of `bytes` set up, if they are mapped, before writers come to them.
    pub fn prepare(&self, bytes: Range<u64>) {
        let end = bytes.end.min(self.mappable_len.get());
        let start = bytes.start.max(self.prepared_len.get());
        self.prepared_len.raise(end);
        self.mapping.as_ref().inspect(|mapping| mapping.will_write(start..end));
    }

    /// Only one thread writes at a time.
    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.write(bytes, offset)?;
        self.len.add((offset + bytes.len() as u64).saturating_sub(self.len.get()));
        Ok(())
    }

    /// Writes, and keeps zeros ahead of the records: a sync that does not grow the file has no
    /// metadata to commit, and is much faster. The log must not be mapped.
    pub fn write_for_sync(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.write(bytes, offset)?;
        let end = offset + bytes.len() as u64;
        if end < self.len.get() || bytes.len() >= LARGE_WRITE_BYTES {
            return Ok(());
        }
        let target = end + end.clamp(MIN_ZEROED_STEP, MAX_ZEROED_STEP);
        let target = target.min(self.allocated_len.get());
        while self.len.get() < target {
            let start = self.len.get();
            let zeros = &ZEROS[start as usize % ZEROS.len()..];
            self.write(&zeros[..zeros.len().min((target - start) as usize)], start)?;
        }
        Ok(())
    }

    pub fn file_bytes(&self) -> u64 {
        self.allocated_len.get().max(self.len.get())
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync()
    }

    /// Syncs a log that takes no more records. Unless it `will_be_read`, it leaves the system's cache to what is.
    pub fn finish(&self, will_be_read: bool) -> Result<()> {
        self.mapping.as_ref().inspect(|mapping| mapping.has_been_written());
        if will_be_read { self.file.sync() } else { self.file.settle() }
    }

    pub fn check_present(&self) -> Result<()> {
        self.file.check_present()
    }
}
