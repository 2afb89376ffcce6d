//! Changes the index catalog, and does the work that a change leaves behind.
//!
//! Readers and writers learn of a new catalog at the very point of its commit, and a commit whose
//! index entries were worked out under another is made afresh. So every commit after a declaration
//! keeps the new index up, and only older entities are left for the backfill.

mod backfill;
#[cfg(feature = "internals")]
pub(crate) mod check;
mod sweep;

use std::sync::Arc;

use kindred_format::entity::EncodedProperties;
use kindred_format::index::{
    BACKFILL_KEY, Collator, INDEXES_KEY, Index, IndexCatalog, IndexId, Stage, add_directions,
    fault_of,
};
use kindred_format::limits::MAX_INDEXES;
use kindred_format::space;

use super::pool::Job;
use super::room::Growth;
use super::{Request, Store};
use crate::commit::{GroupHash, Locks, Prerequisite, Priority, Proposal};
use crate::record::{KeyBuffer, KeyRange};
use crate::tree::{Indexes, policy};
use crate::{Error, Result};

/// Leaves room in the record for each index to fail and name two keys of the greatest size.
const MAX_DECLARED_BYTES: usize = 2 << 20;

/// The most entries that one step writes, which bounds how long it keeps groups locked.
const MAX_STEP_BYTES: u64 = 128 << 10;

/// The most keys that one step looks at, so that a close need not wait long for it.
pub(super) const MAX_STEP_KEYS: usize = 4096;

/// Whoever holds this may change the catalog, or do a step.
#[derive(Default)]
pub(super) struct Indexing {
    /// No entry of a dropped index is left below this key. A sweep that is cut short starts again.
    swept_below: KeyBuffer,
}

impl Store {
    pub fn declare_indexes(&self, wanted: &[Index]) -> Result<()> {
        self.current_view()?;
        let is_guest = self.is_guest() && !self.options.read_only;
        let mut indexing = self.indexing.lock();
        let current = self.current_catalog()?;
        let mut catalog = current.clone();
        let refuse =
            |index: &Index, reason| Error::InvalidIndex { index: index.clone().into(), reason };
        for index in wanted {
            if let Some(reason) = fault_of(index) {
                return Err(refuse(index, reason));
            }
            catalog.indexes.retain(|stored| stored.definition != *index || stored.is_kept());
            if let Some(stored) = catalog.indexes.iter_mut().find(|it| it.definition == *index) {
                add_directions(&mut stored.definition, index);
            } else if catalog.indexes.len() >= MAX_INDEXES
                || catalog.declare(index.clone()).is_none()
            {
                return Err(refuse(
                    index,
                    format!("a store can have at most {MAX_INDEXES} indexes; drop some"),
                ));
            }
        }
        match catalog.indexes.last() {
            // After a commit whose outcome is unknown, the catalog may not be the one that is stored.
            _ if catalog.encode() == current.encode() => {
                drop(indexing);
                if self.options.read_only { Ok(()) } else { self.check_writable() }
            }
            Some(last) if catalog.encode().size_bytes() > MAX_DECLARED_BYTES => Err(refuse(
                &last.definition,
                "the names in all indexes take more than 2 MiB; drop some".into(),
            )),
            _ if is_guest => {
                drop(indexing);
                let is_done = self.ask_owner(&Request::DeclareIndexes(wanted.to_vec()))?.is_some();
                if is_done { Ok(()) } else { self.declare_indexes(wanted) }
            }
            _ => self.store_catalog(&mut indexing, catalog),
        }
    }

    pub fn drop_index(&self, index: &Index) -> Result<bool> {
        self.check_writable()?;
        if !self.current_view()?.indexes.catalog.indexes.iter().any(|it| it.definition == *index) {
            return Ok(false);
        } else if self.ask_owner(&Request::DropIndex(index.clone()))?.is_some() {
            return Ok(true);
        }
        let mut indexing = self.indexing.lock();
        let mut catalog = self.current_catalog()?;
        let Some(position) = catalog.indexes.iter().position(|stored| stored.definition == *index)
        else {
            return Ok(false);
        };
        catalog.indexes.remove(position);
        catalog.has_leftovers = true;
        self.store_catalog(&mut indexing, catalog).map(|()| true)
    }

    /// The catalog, or what must replace it because the order of values has changed, or entries are lost.
    fn current_catalog(&self) -> Result<IndexCatalog> {
        let view = self.view()?;
        let (catalog, collator) = (&view.indexes.catalog, Collator::of(&view.settings));
        let current = if catalog.suits(&collator) || catalog.indexes.is_empty() {
            let mut current = IndexCatalog { collator, is_outdated: false, ..catalog.clone() };
            let damaged = current.indexes.extract_if(.., |index| view.lacks_entries(index));
            let damaged = Vec::from_iter(damaged);
            current.has_leftovers |= !damaged.is_empty();
            let declared =
                damaged.into_iter().try_for_each(|it| current.declare(it.definition).map(drop));
            declared.map(|()| current)
        } else {
            catalog.rebuilt(collator)
        };
        current.ok_or_else(|| Error::InvalidIndex {
            index: catalog.indexes[0].definition.clone().into(),
            reason: "the store has used up its index ids; copy its entities into a new one".into(),
        })
    }

    /// Does a little of whatever the catalog leaves to do, and says whether there was anything.
    pub(crate) fn indexing_step(&self) -> Result<bool> {
        self.check_process()?;
        if let Some(reply) = self.ask_owner(&Request::IndexingStep)? {
            return Ok(reply == [1]);
        }
        self.despite_loss(|| self.step_as_owner())
    }

    fn step_as_owner(&self) -> Result<bool> {
        let mut indexing = self.indexing.lock();
        let now = self.applied()?;
        let catalog = &now.view.indexes.catalog;
        let building = catalog.indexes.iter().find(|index| index.stage == Stage::Building);
        let is_stale = !catalog.indexes.is_empty()
            && !catalog.suits(&Collator::of(&now.view.settings))
            || catalog.indexes.iter().any(|index| now.view.lacks_entries(index));
        let has_losses = now.view.losses.overlaps(&KeyRange::prefixed(&[space::INDEXES]))
            && !self.options.read_only;
        if !is_stale && !has_losses && !catalog.has_leftovers && building.is_none() {
            // After a failed commit, the catalog may claim more than was stored.
            return if self.journal.has_failed() {
                self.log_writer.check_open().map(|()| false)
            } else {
                Ok(false)
            };
        }
        self.log_writer.check_open()?;
        let last_used = KeyRange::prefixed(&catalog.last_id.root());
        let unused = KeyRange { start: last_used.end, end: [space::INDEXES + 1][..].into() };
        match building {
            // Otherwise an index that is declared afresh would lack entries again, under every id in turn.
            _ if now.view.losses.overlaps(&unused) => {
                self.forget_lost_entries(&now.view, &unused.start)?
            }
            _ if is_stale => self.store_catalog(&mut indexing, self.current_catalog()?)?,
            _ if has_losses => self.forget_lost_entries(&now.view, &[space::INDEXES])?,
            // Leftovers go first, since a store at its quota needs their space.
            Some(first) if !catalog.has_leftovers => self.backfill(&mut indexing, &now, first)?,
            _ => self.sweep(&mut indexing, &now)?,
        }
        Ok(true)
    }

    /// Does what a commit needs, or a step of it.
    #[cold]
    pub(super) fn fulfil(&self, prerequisite: Prerequisite) -> Result<()> {
        match prerequisite {
            Prerequisite::Built => self.indexing_step().map(drop),
            Prerequisite::Mended => self.mend(),
            Prerequisite::Spelled(id, places) => {
                self.note_spelled(&mut self.indexing.lock(), id, places)
            }
        }
    }

    fn note_spelled(&self, indexing: &mut Indexing, id: IndexId, places: u128) -> Result<()> {
        let mut catalog = self.view()?.indexes.catalog.clone();
        match catalog
            .indexes
            .iter_mut()
            .find(|index| index.id == id && places & !index.spelled != 0)
        {
            Some(index) => index.spelled |= places,
            None => return self.log_writer.check_open(),
        }
        self.store_catalog(indexing, catalog)
    }

    /// Deletes the entries of indexes that are not kept, which still hold what entities once did.
    pub(super) fn sweep_leftovers(&self) -> Result<()> {
        while self.view()?.indexes.catalog.has_leftovers && self.indexing_step()? {}
        Ok(())
    }

    fn step_bytes(&self) -> usize {
        MAX_STEP_BYTES.min(self.table_bytes() / 4).max(1) as usize
    }

    /// Makes `catalog` the store's, durably.
    fn store_catalog(&self, indexing: &mut Indexing, catalog: IndexCatalog) -> Result<()> {
        let mut proposal = Proposal::new(0);
        if catalog.indexes.iter().all(|index| index.stage != Stage::Building) {
            proposal.write(BACKFILL_KEY, BACKFILL_KEY.len(), None)?;
        }
        proposal.write(INDEXES_KEY, INDEXES_KEY.len(), Some(catalog.encode().body()))?;
        indexing.swept_below.clear();
        let indexes = Arc::new(Indexes::new(catalog));
        let show = || self.edit_view(|view| view.indexes = Arc::clone(&indexes));
        self.commit_own(&mut proposal, &[], Growth::Frees, |_, _| Ok(()), show)?;
        self.wake(Job::Index);
        self.log_writer.sync()
    }

    /// Commits `proposal`, which has no entities, and waits for the outcome. `complete` runs while
    /// the entity groups `held` are locked, perhaps more than once, and `show` while no other commit can be reserved.
    fn commit_own(
        &self,
        proposal: &mut Proposal,
        held: &[GroupHash],
        growth: Growth,
        mut complete: impl FnMut(&mut Proposal, &Locks<'_>) -> Result<()>,
        show: impl Fn(),
    ) -> Result<()> {
        proposal.hash_groups(self.id);
        let hashes = [held, proposal.hashes()].concat();
        let admit = || {
            show();
            true
        };
        loop {
            self.make_room(proposal.size_bytes(), growth)?;
            let unix_micros = self.folder.unix_micros();
            // No version of theirs is raised, so a transaction that has a turn loses nothing by this.
            let mut locks = self.groups.lock(&hashes, Priority::Internal);
            complete(proposal, &locks)?;
            let view = self.view()?;
            if let Some(number) = self.append(proposal, &mut locks, &view, unix_micros, admit)? {
                let pause = policy::pause_nanos_per_byte(&view);
                drop((locks, view));
                self.after_commit(proposal.size_bytes(), pause);
                return self.log_writer.wait(number);
            }
        }
    }
}
