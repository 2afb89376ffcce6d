//! What all the segments of a store share: their folder, their settings and their cache.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;
use kindred_format::catalog::Compression;
use kindred_format::manifest::SegmentRef;
use kindred_format::{FileNumber, StoreId};

use super::{Part, Run, RunId};
use crate::files::segment::{FrameCache, Healer, Segment, SegmentWriter};
use crate::files::{FileNumbers, Folder};
use crate::sync::Counter;
use crate::{Options, ReadMode, Result};

/// Makes and opens the segments of one store.
pub(crate) struct SegmentFactory {
    pub folder: Folder,
    pub store: StoreId,
    /// What a table or a segment may take at most of a small disk.
    pub max_file_bytes: AtomicCell<u64>,
    segment_bytes: u64,
    /// That of new segments. It follows the store's settings.
    pub compression: AtomicCell<Compression>,
    pub cache: Arc<FrameCache>,
    pub healer: Arc<Healer>,
    pub file_numbers: FileNumbers,
    read_mode: ReadMode,
    last_run: Counter,
}

impl SegmentFactory {
    pub fn new(folder: Folder, store: StoreId, next_file: FileNumber, options: &Options) -> Self {
        Self {
            healer: Healer::new(folder.clone(), store),
            folder,
            store,
            max_file_bytes: AtomicCell::new(u64::MAX),
            segment_bytes: options.internals.segment_bytes,
            compression: AtomicCell::default(),
            cache: Arc::new(FrameCache::new(options.cache_bytes)),
            file_numbers: FileNumbers::starting_at(next_file),
            read_mode: options.read_mode,
            last_run: Counter::default(),
        }
    }

    /// The size at which a segment ends.
    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes.min(self.max_file_bytes.load())
    }

    pub fn new_run_id(&self) -> RunId {
        RunId(self.last_run.add(1))
    }

    /// The run of `parts`, unless there are none.
    pub fn run(&self, parts: Vec<Part>) -> Option<Arc<Run>> {
        Run::of(self.new_run_id(), parts)
    }

    pub fn open(&self, described: SegmentRef) -> Result<Part> {
        let segment = Segment::open(&self.healer, &described, self.read_mode, &self.cache)?;
        Ok(Part { described, segment: Arc::new(segment) })
    }

    /// Starts a segment, and gives its number.
    pub(super) fn create(&self) -> Result<(FileNumber, SegmentWriter)> {
        let number = self.file_numbers.take();
        Ok((
            number,
            SegmentWriter::create(&self.folder, self.store, number, self.compression.load())?,
        ))
    }
}
