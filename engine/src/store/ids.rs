//! Hands out ids from blocks, each of which is durably reserved before its first id is used.
//!
//! One sequence serves all kinds and parents. A crash skips the rest of a block, and a clean close
//! gives it back.

use std::ops::RangeInclusive;

use kindred_format::catalog::{IDS_KEY, IdLedger};
use kindred_format::key::Key;

use super::{Store, settings};
use crate::{Error, Result};

/// Blocks start small, so that ids stay short, and grow so that a bulk load seldom syncs for one.
const BLOCK_IDS: RangeInclusive<i64> = 64..=1 << 18;

pub(super) struct Ids {
    free: IdLedger,
    /// The stored ledger has no id below this.
    reserved_below: i64,
    block_ids: i64,
}

impl Store {
    /// `incomplete` with an id that has never been handed out, and for which `is_taken` is false.
    pub fn complete_key(
        &self,
        incomplete: &Key,
        mut is_taken: impl FnMut(&Key) -> Result<bool>,
    ) -> Result<Key> {
        // Imported ids tend to come in long ranges, so each further miss leaps twice as far.
        let mut skipped_ids = 0;
        loop {
            let key = incomplete.with_id(self.take_id(skipped_ids)?)?;
            if !is_taken(&key)? {
                return Ok(key);
            }
            skipped_ids = (2 * skipped_ids + 1).min(1 << 32);
        }
    }

    fn take_id(&self, skipped_ids: i64) -> Result<i64> {
        self.with_ids(|ids| {
            ids.free.withhold(1..=ids.free.next() - 1 + skipped_ids);
            let id = ids.free.take().ok_or(Error::IdsExhausted)?;
            if id >= ids.reserved_below {
                self.store_ledger(ids, id + ids.block_ids)?;
                ids.block_ids = (4 * ids.block_ids).min(*BLOCK_IDS.end());
            }
            Ok(id)
        })
    }

    /// Makes sure, durably, that none of `range` is handed out from now on.
    pub fn reserve_ids(&self, range: RangeInclusive<i64>) -> Result<()> {
        self.with_ids(|ids| {
            ids.free.withhold(range);
            self.store_ledger(ids, ids.reserved_below)
        })
    }

    /// Makes a commit that changes nothing.
    #[cfg(feature = "internals")]
    pub(super) fn commit_ledger(&self) -> Result<()> {
        self.with_ids(|ids| self.store_ledger(ids, ids.reserved_below))
    }

    pub(super) fn return_unused_ids(&self) -> Result<()> {
        match &mut *self.ids.lock() {
            Some(ids) if ids.free.next() < ids.reserved_below => {
                self.store_ledger(ids, ids.free.next())
            }
            _ => Ok(()),
        }
    }

    /// Stores the free ids, less those below `end`.
    fn store_ledger(&self, ids: &mut Ids, end: i64) -> Result<()> {
        let mut stored = ids.free.clone();
        stored.withhold(1..=end - 1);
        // Should this fail, either ledger may be the stored one.
        ids.reserved_below = 0;
        self.commit_record(IDS_KEY, &stored.encode()).map_err(Error::into_stopped)?;
        ids.reserved_below = stored.next();
        Ok(())
    }

    fn with_ids<T>(&self, work: impl FnOnce(&mut Ids) -> Result<T>) -> Result<T> {
        match &mut *self.ids.lock() {
            Some(ids) => work(ids),
            unloaded => {
                let stored =
                    settings::read_record(&self.acknowledged()?, IDS_KEY, IdLedger::decode)?;
                let free = stored.unwrap_or_default();
                work(unloaded.insert(Ids {
                    reserved_below: free.next(),
                    free,
                    block_ids: *BLOCK_IDS.start(),
                }))
            }
        }
    }
}
