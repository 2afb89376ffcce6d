//! Enters the entities that are older than an index, a batch at a time, while writes go on.
//!
//! A batch is read with no lock held. Its groups are then locked, and an entity that has been written
//! meanwhile is left out, since its writer has entered it. Each commit says how far the pass has come.

use std::ops::Range;

use kindred_format::entity::EncodedProperties;
use kindred_format::index::{BACKFILL_KEY, Backfill, Entries, IndexId, Stage, StoredIndex};
use kindred_format::key::{EncodedKey, Key, stored};
use kindred_format::{CommitNumber, space};

use super::{Indexing, MAX_STEP_KEYS};
use crate::Result;
use crate::commit::{GroupHash, GroupVersion, IndexChanges, Locks, Proposal};
use crate::record::{Direction, KeyBuffer, KeyRange, successor};
use crate::store::room::Growth;
use crate::store::{Store, settings};
use crate::tree::{Merge, Moment};

#[derive(Default)]
struct Batch {
    entries: IndexChanges,
    entities: Vec<Entered>,
    outcome: Option<Outcome>,
}

struct Entered {
    key: KeyBuffer,
    group: GroupHash,
    version: CommitNumber,
    /// Which of the batch's entries are its own.
    entries: Range<usize>,
}

enum Outcome {
    Finished,
    TooManyEntries(IndexId, Key),
}

impl Store {
    /// Does one step of the pass that is under way, or else of one for the kind of `first`.
    pub(super) fn backfill(
        &self,
        indexing: &mut Indexing,
        now: &Moment,
        first: &StoredIndex,
    ) -> Result<()> {
        let (mut pass, kind) = self.current_pass(now, first)?;
        let batch = self.read_batch(now, &mut pass, kind)?;
        if batch.outcome.is_none() || !batch.entities.is_empty() {
            self.fit_quota(batch.entries.size_bytes())?;
            let mut proposal = Proposal::new(2 * batch.entries.size_bytes());
            proposal.write(BACKFILL_KEY, BACKFILL_KEY.len(), Some(pass.encode().body()))?;
            let groups: Vec<GroupHash> = batch.entities.iter().map(|entity| entity.group).collect();
            let complete = |proposal: &mut Proposal, locks: &Locks<'_>| {
                proposal.remove_index_changes();
                proposal.add_index_changes(&mut self.entries_of_unwritten(&batch, locks, now.at)?)
            };
            self.commit_own(&mut proposal, &groups, Growth::Adds, complete, || ())?;
        }

        let Some(outcome) = batch.outcome else { return Ok(()) };
        let mut catalog = now.view.indexes.catalog.clone();
        for index in catalog.indexes.iter_mut().filter(|index| pass.ids.contains(&index.id)) {
            match &outcome {
                Outcome::Finished => index.stage = Stage::Ready(self.journal.applied()),
                Outcome::TooManyEntries(id, key) if *id == index.id => {
                    tracing::warn!(index = %index.definition, %key, "gave up an index: an entity has too many entries");
                    (index.stage, catalog.has_leftovers) =
                        (Stage::Failed(key.clone().into()), true);
                }
                Outcome::TooManyEntries(..) => {}
            }
        }
        self.store_catalog(indexing, catalog)
    }

    fn current_pass<'a>(
        &self,
        now: &'a Moment,
        first: &'a StoredIndex,
    ) -> Result<(Backfill, &'a str)> {
        let kind = first.definition.kind();
        let building = now.view.indexes.catalog.indexes.iter();
        let building = building
            .filter(|index| index.stage == Stage::Building && index.definition.kind() == kind);
        let ids = building.map(|index| index.id);
        // Passes go in order of id, so the first index that is being built is in any that has begun.
        let pass = match settings::read_record(now, BACKFILL_KEY, Backfill::decode)? {
            Some(begun) if begun.ids.contains(&first.id) => Backfill {
                ids: ids.filter(|id| begun.ids.contains(id)).collect(),
                done_below: begun.done_below,
            },
            _ => Backfill { ids: ids.collect(), done_below: Vec::new() },
        };
        Ok((pass, kind))
    }

    /// Works out the entries of the next entities, and moves `pass` past them.
    fn read_batch(&self, now: &Moment, pass: &mut Backfill, kind: &str) -> Result<Batch> {
        let (indexes, kind) = (&now.view.indexes, stored::escape(kind));
        let mut range = KeyRange::prefixed(&[space::ENTITIES]);
        range.start = range.start.max(KeyBuffer::from_slice(&pass.done_below));
        let mut merge =
            now.add_to(Merge::new(now.view.store, range, Direction::Forward).of_kind(Some(&kind)));
        let (mut batch, mut entries) = (Batch::default(), Entries::default());
        for _ in 0..MAX_STEP_KEYS {
            if !merge.advance()? {
                return Ok(Batch { outcome: Some(Outcome::Finished), ..batch });
            }
            let record = merge.record();
            if *record.key < *pass.done_below {
                return Err(merge.damaged("an entry is out of order"));
            }
            if let Some(body) = record.body.filter(|_| stored::kind(record.key) == Some(&kind)) {
                entries.clear();
                // Older indexes count toward the entity's limit.
                for index in indexes
                    .kept_for(record.key)
                    .take_while(|index| Some(&index.id) <= pass.ids.last())
                {
                    if entries.add(index, &indexes.catalog.collator, record.key, body).is_err() {
                        let key =
                            Key::from_encoded(record.key).filter(|_| pass.ids.contains(&index.id));
                        let key = key
                            .ok_or_else(|| merge.damaged("an entity disagrees with its indexes"))?;
                        return Ok(Batch {
                            outcome: Some(Outcome::TooManyEntries(index.id, key)),
                            ..batch
                        });
                    }
                }
                let first = batch.entries.count();
                let is_new = |key| IndexId::of(key).is_some_and(|id| pass.ids.contains(&id));
                entries
                    .iter()
                    .filter(|entry| is_new(entry.key))
                    .for_each(|entry| batch.entries.put(entry));
                batch.entities.extend((batch.entries.count() > first).then(|| Entered {
                    key: KeyBuffer::from_slice(record.key),
                    group: GroupHash(now.view.store.hash(space::root(record.key))),
                    version: record.commit,
                    entries: first..batch.entries.count(),
                }));
            }
            successor(record.key)[..].clone_into(&mut pass.done_below);
            if batch.entries.size_bytes() >= self.step_bytes() {
                break;
            }
        }
        Ok(batch)
    }

    fn entries_of_unwritten(
        &self,
        batch: &Batch,
        locks: &Locks<'_>,
        read_at: CommitNumber,
    ) -> Result<IndexChanges> {
        let (now, mut entries) = (self.applied()?, batch.entries.clone());
        for entity in batch.entities.iter().rev() {
            let (GroupVersion::Exactly(bound) | GroupVersion::AtMost(bound)) =
                locks.version(entity.group);
            if bound > read_at && now.version(&entity.key)? != Some(entity.version) {
                entries.remove(entity.entries.clone());
            }
        }
        Ok(entries)
    }
}
