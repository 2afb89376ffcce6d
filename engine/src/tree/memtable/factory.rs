//! The memory of a store's tables. Each takes over that of the last one that has gone.
//!
//! Fresh memory has to be cleared and faulted in, and lists have to grow, all while writers wait.

use std::sync::Arc;

use kindred_format::StoreId;
use kindred_format::log::RECORD_HEADER_BYTES;
use kindred_format::manifest::LogRef;

use super::image::Image;
use super::shard::Shard;
use super::{Memtable, SHARDS};
use crate::files::{FileName, Folder};
use crate::sync::locks::Mutex;
use crate::{Error, Result};

/// The commit that fills a table still goes into it, unless it is larger than this.
const LAST_COMMIT_BYTES: usize = 1 << 20;

pub(super) type Memory = (Arc<Image>, Vec<Shard>);

pub(crate) struct TableFactory {
    folder: Folder,
    pub(super) store: StoreId,
    spare: Mutex<Option<Memory>>,
}

impl TableFactory {
    pub fn new(folder: Folder, store: StoreId) -> Arc<Self> {
        Arc::new(Self { folder, store, spare: Mutex::default() })
    }

    /// An empty table that can hold `record_bytes`, and is full once it takes more than `capacity_bytes`.
    pub fn create(
        self: &Arc<Self>,
        log: LogRef,
        capacity_bytes: u64,
        record_bytes: u64,
    ) -> Result<Memtable> {
        let log_path = self.folder.path_of(FileName::Log(log.number));
        let spare = self.spare.lock().take();
        let fits = |(image, _): &Memory| (record_bytes..=2 * record_bytes).contains(&image.len());
        let fresh = || {
            Ok((Image::new(record_bytes)?.into(), (0..SHARDS).map(|_| Shard::default()).collect()))
        };
        let memory = spare.filter(fits).map_or_else(fresh, Ok);
        let memory = memory.map_err(|cause| Error::io("find memory for", &log_path, cause))?;
        Ok(Memtable::new(self, (log, log_path), capacity_bytes, memory))
    }

    /// The same, for commits to come, of which the first has `commit_bytes`.
    pub fn create_for_commits(
        self: &Arc<Self>,
        log: LogRef,
        capacity_bytes: u64,
        commit_bytes: usize,
    ) -> Result<Memtable> {
        let last_bytes = (RECORD_HEADER_BYTES + commit_bytes).max(LAST_COMMIT_BYTES);
        self.create(log, capacity_bytes, capacity_bytes + last_bytes as u64)
    }

    /// The table that had this is being dropped, so nothing is lent from it any more.
    pub(super) fn keep(&self, (image, mut shards): Memory) {
        shards.iter_mut().for_each(Shard::clear);
        let replaced = self.spare.lock().replace((image, shards));
        drop(replaced);
    }

    /// For a store that has fallen idle.
    pub fn free_spare_memory(&self) {
        let spare = self.spare.lock().take();
        drop(spare);
    }
}
