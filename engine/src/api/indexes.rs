//! The calls that declare, list and drop indexes.

use kindred_format::index::{Collator, Index, Stage};
use kindred_format::key::Key;

use super::Db;
use crate::interrupt;
use crate::{Error, Result};

/// One of a store's indexes, from [`Db::indexes`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexStatus {
    /// What it is on.
    pub index: Index,
    /// Whether queries can use it.
    pub state: IndexState,
}

/// How far an index has come. Queries give the same results in every state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexState {
    /// Older entities are still being entered. That goes on after a crash or a close.
    Building,
    /// Queries use it.
    Ready,
    /// It was given up, because an entity would have had too many entries, or has the same values as
    /// another in a unique index. Once that entity has been changed, creating the index again builds it afresh.
    #[non_exhaustive]
    Failed {
        /// The entity.
        key: Key,
        /// The other one, if it was for their values.
        holder: Option<Key>,
    },
}

impl Db {
    /// Makes sure that the store has `index`, and returns once queries can use it. Reads and writes go
    /// on while it is built. A program can call this at each start: an index that is there costs nothing.
    ///
    /// An index covers strings of any length, of which it holds about 250 bytes. While a unique index is being
    /// built, a write that it would list waits for the build.
    ///
    /// An expiry also takes text in ISO 8601 as a time. An expired entity's key and unique values are free at
    /// once, and a snapshot or a transaction goes by the time at which it began.
    ///
    /// ```
    /// # use kindred_db::{Db, Index, Op, Query};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let largest = Query::kind("Order").filter("status", Op::Eq, "open").order_by_desc("total");
    /// let wanted = db.explain(&largest)?.indexes_to_add;
    /// assert_eq!(wanted, [Index::new("Order", ["status", "total"])]);
    ///
    /// db.create_index(Index::new("Order", ["status", "total"]))?;
    /// assert_eq!(db.explain(&largest)?.indexes_used, wanted);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create_index(&self, index: Index) -> Result<()> {
        self.create_indexes([index])
    }

    /// The same for several. Those of one kind are built in one pass.
    pub fn create_indexes(&self, indexes: impl IntoIterator<Item = Index>) -> Result<()> {
        let wanted = Vec::from_iter(indexes);
        self.declare_indexes(wanted.clone())?;
        self.build_indexes(|index| wanted.contains(index))
    }

    /// Like [`create_indexes`](Self::create_indexes), and returns at once. The store builds them in
    /// the background, and [`indexes`](Self::indexes) says when it has.
    pub fn declare_indexes(&self, indexes: impl IntoIterator<Item = Index>) -> Result<()> {
        self.confinement.require_whole_store("the indexes")?;
        self.store.declare_indexes(&Vec::from_iter(indexes))
    }

    /// Returns once no index is being built, and the entries of dropped ones have been deleted.
    /// [`indexes`](Self::indexes) then says whether any has failed.
    pub fn wait_for_indexes(&self) -> Result<()> {
        while self.store.indexing_step()? {
            interrupt::check()?;
        }
        Ok(())
    }

    /// Drops `index`, and says whether the store had it. Its entries are deleted in the background,
    /// and compaction then frees their space.
    pub fn drop_index(&self, index: &Index) -> Result<bool> {
        self.confinement.require_whole_store("the indexes")?;
        // What has expired must not come back.
        if index.is_expiry() {
            self.wait_for_indexes().and_then(|()| self.store.delete_expired())?;
        }
        self.store.drop_index(index)
    }

    /// The store's indexes, oldest first.
    pub fn indexes(&self) -> Result<Vec<IndexStatus>> {
        self.confinement.require_whole_store("the indexes")?;
        let now = self.store.acknowledged()?;
        let catalog = &now.view.indexes.catalog;
        let is_current = catalog.suits(&Collator::of(&now.view.settings));
        let statuses = catalog.indexes.iter().map(|stored| {
            let is_current = is_current && !now.view.lacks_entries(stored);
            let state = match &stored.stage {
                Stage::Ready(since) if is_current && *since <= now.at => IndexState::Ready,
                Stage::Failed(key, holder) if is_current => {
                    IndexState::Failed { key: Key::clone(key), holder: holder.as_deref().cloned() }
                }
                _ => IndexState::Building,
            };
            IndexStatus { index: stored.definition.clone(), state }
        });
        Ok(statuses.collect())
    }

    fn build_indexes(&self, is_wanted: impl Fn(&Index) -> bool) -> Result<()> {
        loop {
            let mut wanted = self.indexes()?;
            wanted.retain(|status| is_wanted(&status.index));
            if wanted.iter().any(|status| status.state == IndexState::Building) {
                interrupt::check()?;
                self.store.indexing_step()?;
                continue;
            }
            return wanted.into_iter().try_for_each(|IndexStatus { index, state }| match state {
                IndexState::Failed { key, holder } => Err(Error::unlisted(key, holder, &index)),
                _ => Ok(()),
            });
        }
    }
}
