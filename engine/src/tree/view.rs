//! An unchanging list of the tables and runs that make up a store. Holding one pins them.

use std::sync::Arc;

use kindred_format::catalog::Settings;
use kindred_format::entity::Properties;
use kindred_format::{CommitNumber, StoreId, space};

use super::{Memtable, Merge, RecordBuffer, Run};
use crate::Result;
use crate::record::{Direction, HashedKey, KeyRange, Version};

#[derive(Clone)]
pub(crate) struct View {
    pub store: StoreId,
    /// Newest first. They hold every commit after `flushed`.
    pub tables: Vec<Arc<Memtable>>,
    /// Newest first. They hold only commits that have been acknowledged.
    pub runs: Vec<Arc<Run>>,
    pub flushed: CommitNumber,
    pub settings: Arc<Settings>,
    /// Set on the empty view that a closed store is left with, which must not be read.
    pub closed: bool,
}

impl View {
    /// The version and properties that `key` had after the commit `at`, or after `flushed` if
    /// that is later. The key's first `root_len` bytes are its root.
    #[inline]
    pub fn get(
        &self,
        key: &[u8],
        root_len: usize,
        at: CommitNumber,
    ) -> Result<Option<(CommitNumber, Properties)>> {
        let live = |Version { commit, properties }| Some((commit, properties?));
        if !self.tables.is_empty() {
            let (root, suffix) = key.split_at(root_len);
            let root = HashedKey::new(self.store, root);
            if let Some(version) = self.tables.iter().find_map(|table| table.get(root, suffix, at))
            {
                return Ok(live(version));
            }
        }
        let key = HashedKey::new(self.store, key);
        for run in &self.runs {
            if let Some(version) = run.get(key)? {
                return Ok(live(version));
            }
        }
        Ok(None)
    }

    /// The last commit after `flushed` that changed the group of `root`.
    #[inline]
    pub fn group_version(&self, root: HashedKey<'_>) -> Option<CommitNumber> {
        self.tables.iter().find_map(|table| table.group_version(root))
    }

    /// The bytes of the segments and of the logs' commit records.
    pub fn stored_bytes(&self) -> u64 {
        let segments = self.runs.iter().map(|run| run.file_bytes());
        segments.chain(self.tables.iter().map(|table| table.log_bytes())).sum()
    }
}

/// The whole store as it was after one commit.
#[derive(Clone)]
pub(crate) struct Moment {
    pub view: Arc<View>,
    pub at: CommitNumber,
}

impl Moment {
    pub fn get(&self, key: &[u8]) -> Result<Option<(CommitNumber, Properties)>> {
        self.view.get(key, space::root(key).len(), self.at)
    }

    /// Walks `range`. Records in `overlay`, which are in range and in order, take precedence.
    pub fn merge(
        &self,
        range: KeyRange,
        direction: Direction,
        overlay: Option<RecordBuffer>,
    ) -> Merge {
        let mut merge = Merge::new(self.view.store, range, direction);
        overlay.into_iter().for_each(|buffer| merge.add_buffered(buffer));
        self.view.tables.iter().for_each(|table| merge.add_table(table, self.at));
        self.view.runs.iter().for_each(|run| merge.add_run(run));
        merge
    }

    /// Walks the key `ancestor` and its descendants, in order.
    pub fn subtree(&self, ancestor: &[u8]) -> Merge {
        self.merge(KeyRange::prefixed(ancestor), Direction::Forward, None)
    }

    /// Whether the group of `root` holds the same versions of the same keys here as in `other`.
    pub fn has_same_group(&self, other: &Self, root: &[u8]) -> Result<bool> {
        let (mut ours, mut theirs) = (self.subtree(root), other.subtree(root));
        loop {
            match (ours.advance_to_live()?, theirs.advance_to_live()?) {
                (false, false) => return Ok(true),
                (true, true)
                    if ours.key() == theirs.key()
                        && ours.record().commit == theirs.record().commit => {}
                _ => return Ok(false),
            }
        }
    }
}
