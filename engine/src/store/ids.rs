//! Hands out ids, each of which is the time in microseconds, or the least after it that is free.
//!
//! So no id that is in the past is ever handed out, whichever store has used it: this one, an earlier
//! life of it, or the source of an import. The ledger has the rest: a bound on what has been handed
//! out, for a clock that goes back, and the ids in the future that are spoken for.

use std::time::Duration;

use kindred_format::CommitNumber;
use kindred_format::catalog::{IDS_KEY, IdLedger};
use kindred_format::entity::Properties;
use kindred_format::key::Key;

use super::sharing::MAX_IDS;
use super::{Request, Store, settings};
use crate::commit::clock;
use crate::error::DAMAGE_EVENTS;
use crate::sync::thread;
use crate::{Error, Result};

/// How far ahead ids are reserved with one sync. A clean close gives the rest back, and after a crash it is
/// waited out: an id from the future could also be handed out by a copy of the store.
const BLOCK_IDS: i64 = 1 << 18;

/// A clock that is later than this would use the ids up, and is not believed.
const LATEST_TIME: i64 = IdLedger::END - (1 << 48);

const MAX_SKIPPED_IDS: u64 = 1 << 32;

pub(super) struct Ids {
    free: IdLedger,
    /// The stored ledger has no id below this. `None` if its last commit has failed.
    reserved_below: Option<i64>,
}

/// A guest asks for more ids each time. It keeps none beyond one call, since another process may reserve them.
pub(crate) struct FreshIds<'a> {
    store: &'a Store,
    granted: std::vec::IntoIter<u64>,
    count: u32,
}

impl FreshIds<'_> {
    /// `incomplete` with an id that has never been handed out, and for which `is_taken` is false.
    pub fn complete(
        &mut self,
        incomplete: &Key,
        mut is_taken: impl FnMut(&Key) -> Result<bool>,
    ) -> Result<Key> {
        // Imported ids tend to come in long ranges, so each further miss leaps twice as far.
        let mut skipped_ids = 0;
        loop {
            let key = incomplete.with_id(self.take(skipped_ids)?)?;
            if !is_taken(&key)? {
                return Ok(key);
            }
            skipped_ids = (2 * skipped_ids + 1).min(MAX_SKIPPED_IDS);
        }
    }

    #[inline]
    fn take(&mut self, skipped: u64) -> Result<i64> {
        if self.granted.len() == 0 || skipped > 0 {
            let count = if skipped > 0 { 1 } else { self.count };
            let Some(ids) = self.store.ask_owner(&Request::TakeIds { count, skipped })? else {
                return self.store.take_id(skipped);
            };
            (self.granted, self.count) = (ids.into_iter(), MAX_IDS.min(2 * count));
        }
        self.granted.next().map(u64::cast_signed).ok_or(Error::IdsExhausted)
    }
}

impl Store {
    /// No id below this is handed out from now on. Commits keep the time when the clock goes back.
    #[inline]
    pub fn least_fresh_id(&self) -> i64 {
        let now = self.folder.unix_micros().max(self.journal.applied().get());
        now.cast_signed().min(LATEST_TIME)
    }

    /// A source of ids for one call.
    #[inline]
    pub fn fresh_ids(&self) -> FreshIds<'_> {
        FreshIds { store: self, granted: Vec::new().into_iter(), count: 1 }
    }

    pub(super) fn take_id(&self, skipped_ids: u64) -> Result<i64> {
        let skipped_ids = skipped_ids.min(MAX_SKIPPED_IDS).cast_signed();
        self.with_ids(|ids| {
            ids.free.withhold(1..=ids.free.next().max(self.least_fresh_id()) - 1 + skipped_ids);
            let id = ids.free.take().ok_or(Error::IdsExhausted)?;
            if ids.reserved_below.is_none_or(|end| id >= end) {
                self.store_ledger(ids, id + BLOCK_IDS)?;
            }
            Ok(id)
        })
    }

    /// Waits for the clock to pass `last_id`, if only the `count` ids up to it have outrun it.
    pub fn wait_for_clock(&self, last_id: i64, count: usize) {
        let lead = last_id.cast_unsigned().saturating_sub(self.folder.unix_micros());
        if (1..=count as u64).contains(&lead) {
            thread::sleep(Duration::from_micros(lead));
        }
    }

    /// Makes sure, durably, that no id from the first to the last of any of `ranges` is handed out from now on.
    pub fn reserve_ids(&self, ranges: Vec<(i64, i64)>) -> Result<()> {
        if self.is_guest() && self.ask_owner(&Request::ReserveIds(ranges.clone()))?.is_some() {
            return Ok(());
        }
        self.with_ids(|ids| {
            let before = ids.free.clone();
            ranges.into_iter().for_each(|(first, last)| ids.free.withhold(first..=last));
            match ids.reserved_below {
                Some(_) if ids.free == before => self.check_writable(),
                end => self.store_ledger(ids, end.unwrap_or(0)).map(drop),
            }
        })
    }

    /// Keeps the future ids among `deleted` from being handed out once their entities are gone.
    #[cold]
    pub fn retire_ids(&self, deleted: impl Iterator<Item = i64>) -> Result<()> {
        let future = self.least_fresh_id()..IdLedger::END;
        self.reserve_ids(deleted.filter(|id| future.contains(id)).map(|id| (id, id)).collect())
    }

    /// Makes a commit that changes nothing, and gives its number.
    pub(super) fn commit_ledger(&self) -> Result<CommitNumber> {
        self.with_ids(|ids| self.store_ledger(ids, ids.reserved_below.unwrap_or(0)))
    }

    pub(super) fn return_unused_ids(&self) -> Result<()> {
        match &mut *self.ids.lock() {
            Some(ids) if ids.reserved_below > Some(ids.free.next()) => {
                self.store_ledger(ids, 0).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Stores the free ids, less those below `end`.
    fn store_ledger(&self, ids: &mut Ids, end: i64) -> Result<CommitNumber> {
        let mut stored = ids.free.clone();
        stored.withhold(1..=end - 1);
        ids.reserved_below = None;
        *self.ledger.lock() = Some(stored.encode());
        let number = self.commit_record(IDS_KEY, &stored.encode()).map_err(Error::into_stopped)?;
        ids.reserved_below = Some(stored.next());
        Ok(number)
    }

    /// What to store in place of a ledger that is lost. Ids come from the clock, so only those ahead of that can be forgotten.
    pub(super) fn remembered_ledger(&self) -> Properties {
        self.ledger.lock().clone().unwrap_or_else(|| {
            tracing::error!(
                target: DAMAGE_EVENTS,
                "the record of used ids is lost; if reserve_ids has been called for ids of 16 digits, call it again"
            );
            let mut ledger = IdLedger::default();
            ledger.withhold(1..=self.least_fresh_id() + BLOCK_IDS);
            ledger.encode()
        })
    }

    fn with_ids<T>(&self, work: impl FnOnce(&mut Ids) -> Result<T>) -> Result<T> {
        self.check_process()?;
        match &mut *self.ids.lock() {
            Some(ids) => work(ids),
            unloaded => {
                let read =
                    || settings::read_record(&self.acknowledged()?, IDS_KEY, IdLedger::decode);
                let mut free = self.despite_loss(read)?.unwrap_or_default();
                *self.ledger.lock() = Some(free.encode());
                let reserved_below = Some(free.next());
                self.wait_for_clock(free.next(), BLOCK_IDS as usize);
                let first = clock::first_number(&self.folder, free.next().cast_unsigned())?;
                free.withhold(1..=first.cast_signed() - 1);
                work(unloaded.insert(Ids { free, reserved_below }))
            }
        }
    }
}
