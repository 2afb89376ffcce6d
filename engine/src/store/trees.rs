//! Commits a transaction that deletes more than a table or a log record can list, or keys that are lost.
//!
//! Segments are dropped or clipped as far as they hold only what is deleted, and tombstones for the rest are written
//! straight into a new run. For a history, which has to list the keys, there is a tombstone for each. All of that is one commit, [which bypasses the log](super::unlogged).

use std::collections::BTreeSet;
use std::sync::Arc;

use kindred_format::index::{IndexId, StoredIndex};
use kindred_format::key::stored;
use kindred_format::log::RECORD_HEADER_BYTES;
use kindred_format::manifest::SegmentRef;
use kindred_format::{CommitNumber, space};

use super::{Basis, Store};
use crate::commit::{GroupHash, IndexChanges, Prerequisite, Priority, Proposal};
use crate::record::{Direction, HashedKey, KeyRange, Record, joined, range_holding};
use crate::tree::{Memtable, Merge, Moment, Output, Part, Run, View, entity_of};
use crate::{Error, Result};

impl Store {
    /// Applies `proposal` and deletes all else in `trees`, which are in order, apart and within its
    /// groups, unless one of those has changed since `basis`. The commit is durable on return.
    pub fn delete_trees(
        &self,
        trees: &[KeyRange],
        proposal: &mut Proposal,
        basis: Basis<'_>,
        priority: Priority,
    ) -> Result<CommitNumber> {
        if self.is_guest()
            && let Some(number) = self.send_transaction(proposal, trees, basis, priority)?
        {
            return Ok(number);
        }
        self.retire_deleted_ids(proposal)?;
        proposal.hash_groups(self.id);
        if proposal.puts_entities() {
            self.fit_quota(proposal.size_bytes())?;
            self.keep_reserve(proposal.size_bytes() as u64)?;
        }
        loop {
            let project = self.hold_project(proposal)?;
            // Turns are waited for now, since their holders cannot commit once the journal is sealed.
            drop(self.groups.lock(proposal.hashes(), priority));
            let outcome = match self.commit_unlogged(trees, proposal, basis) {
                Err(full) if full.is_disk_full() && !proposal.puts_entities() => {
                    self.spend_reserve(|_| self.commit_unlogged(trees, proposal, basis))
                }
                other => other,
            };
            drop(project);
            match outcome? {
                Ok(number) => return self.log_writer.wait(number).map(|()| number),
                Err(prerequisite) => self.fulfil(prerequisite)?,
            }
        }
    }

    /// The sealed journal takes no other commit, so this one needs no lock but its own groups'.
    fn commit_unlogged(
        &self,
        trees: &[KeyRange],
        proposal: &mut Proposal,
        basis: Basis<'_>,
    ) -> Result<Result<CommitNumber, Prerequisite>> {
        let (_rotation, log) = self.seal_and_flush()?;
        let _merges = self.compactions.lock();
        let mut locks = match basis.recheck {
            Some(_) => self.groups.lock_all(),
            None => self.groups.lock(proposal.hashes(), Priority::Internal),
        };
        self.check_unchanged(proposal, &locks, basis)?;
        let now = self.applied()?.clone();
        proposal.remove_index_changes();
        let mut changes = IndexChanges::of(proposal.commit(), trees, &now)?;
        if let Some(prerequisite) = changes.prerequisite {
            return Ok(Err(prerequisite));
        }
        proposal.add_index_changes(&mut changes)?;
        let number = self.journal.next_number(self.folder.unix_micros());
        let record_bytes = (RECORD_HEADER_BYTES + proposal.size_bytes()) as u64;
        let written = Arc::new(self.table_factory.create(log, 0, record_bytes)?);
        written.apply(number, proposal.commit());

        let indexes = indexes_of(trees, &now);
        let is_kept = self.is_wanted_in_history(number);
        let deletion =
            Deletion { trees, view: &now.view, indexes, written: &written, number, is_kept };
        let runs = match self.runs_after(&deletion) {
            Err(lost) if lost.is_loss() => return Ok(Err(Prerequisite::Mended)),
            runs => runs.map_err(|fault| self.stop(fault))?,
        };
        // With only lost keys to delete, there is no run, and the history has a gap.
        let is_kept = is_kept && runs.len() > now.view.runs.len();
        self.publish_unlogged((number, proposal.receipt), is_kept, |layout| {
            (layout.runs, layout.losses) = (runs, layout.losses.without(trees));
        })?;
        let of_trees =
            trees.iter().map(|tree| GroupHash(now.view.store.hash(space::root(&tree.start))));
        of_trees.for_each(|hash| locks.raise(hash, number));
        proposal.for_each_written(|hash| locks.raise(hash, number));
        Ok(Ok(number))
    }

    fn runs_after(&self, deletion: &Deletion<'_>) -> Result<Vec<Arc<Run>>> {
        let Deletion { trees, view, written, number, .. } = *deletion;
        let mut older = Vec::new();
        for run in &view.runs {
            let parts = run.parts.iter().filter_map(|part| deletion.trim(run, part).transpose());
            older.extend(Run::of(run.id, parts.collect::<Result<_>>()?));
        }

        let mut own = Merge::new(view.store, KeyRange::all(), Direction::Forward);
        own.add_table(written, number);
        let losses = view.losses.without(trees);
        let (mut has_own, mut output) =
            (own.advance()?, Output::new(&self.factory, (&older, &losses), u64::MAX));
        let add_own = |output: &mut Output<'_>, own: &Merge| match deletion.is_kept {
            true => output.check_order(own).and_then(|()| output.append(own.record())),
            false => output.add(own),
        };
        deletion.for_each_key(&older, |merge| {
            while has_own && own.key() < merge.key() {
                add_own(&mut output, &own)?;
                has_own = own.advance()?;
            }
            output.check_order(merge)?;
            output.append(Record { key: merge.key(), commit: number, body: None })
        })?;
        while has_own {
            add_own(&mut output, &own)?;
            has_own = own.advance()?;
        }
        let newest = self.factory.run(output.finish()?);
        self.tallies.segment_bytes_written.add(newest.as_ref().map_or(0, |run| run.file_bytes()));
        Ok(newest.into_iter().chain(older).collect())
    }
}

struct Deletion<'a> {
    trees: &'a [KeyRange],
    view: &'a View,
    /// Only these are clipped, since a tombstone that is clipped off has to be written again.
    indexes: Vec<&'a StoredIndex>,
    /// The transaction's own writes, with the index entries that they change.
    written: &'a Arc<Memtable>,
    number: CommitNumber,
    /// Whether it is for the history.
    is_kept: bool,
}

impl Deletion<'_> {
    /// `part` less the deleted entries at both ends of its live range, unless that is all.
    fn trim(&self, run: &Arc<Run>, part: &Part) -> Result<Option<Part>> {
        let ends = [part.first_key(), part.last_key()];
        if self.is_kept {
            return Ok(Some(part.clone()));
        } else if range_holding(self.trees, ends[0]).is_some_and(|tree| tree.contains(ends[1])) {
            return Ok(None);
        } else if !ends.into_iter().any(|key| self.deletes(key)) {
            return Ok(Some(part.clone()));
        }
        let mut trimmed_entries = 0;
        let mut first_kept = |direction| {
            let mut merge = Merge::new(self.view.store, part.live_range(), direction);
            merge.add_run(run);
            while merge.advance()? {
                if !self.deletes(merge.key()) {
                    return Ok(Some(merge.key().to_vec()));
                }
                trimmed_entries += 1;
            }
            Ok::<_, Error>(None)
        };
        let Some(first_key) = first_kept(Direction::Forward)? else { return Ok(None) };
        let last_key = first_kept(Direction::Backward)?.filter(|last| *last >= first_key);
        let last_key = last_key.unwrap_or_else(|| first_key.clone());
        let freed_bytes = part.entry_bytes().saturating_mul(trimmed_entries);
        let reclaimable_bytes = part.described.reclaimable_bytes.saturating_add(freed_bytes).max(1);
        let described = SegmentRef { first_key, last_key, reclaimable_bytes, ..part.described };
        Ok(Some(Part { described, segment: Arc::clone(&part.segment) }))
    }

    /// Whether `key` is a deleted entity's, or that of one of its index entries.
    fn deletes(&self, key: &[u8]) -> bool {
        match IndexId::of(key) {
            Some(id) => (self.indexes.iter().find(|index| index.id == id))
                .and_then(|index| entity_of(index, key))
                .is_some_and(|entity| self.is_deleted(&entity)),
            None => self.is_deleted(key),
        }
    }

    /// Visits, in order, each entity and index entry of `runs` that needs a tombstone.
    fn for_each_key(
        &self,
        runs: &[Arc<Run>],
        mut visit: impl FnMut(&Merge) -> Result<()>,
    ) -> Result<()> {
        let walk = |range: KeyRange| {
            let mut merge = Merge::new(self.view.store, range, Direction::Forward);
            runs.iter().for_each(|run| merge.add_run(run));
            merge
        };
        for tree in self.trees {
            let mut merge = walk(tree.clone());
            while merge.advance_to_live()? {
                self.is_deleted(merge.key()).then(|| visit(&merge)).transpose()?;
            }
        }
        let partitions =
            self.trees.iter().filter_map(|tree| stored::split(&tree.start)?.0.get(1..));
        let partitions = BTreeSet::from_iter(partitions);
        for index in &self.indexes {
            for partition in &partitions {
                let mut merge = walk(KeyRange::prefixed(&joined(&index.id.root(), partition)));
                while merge.advance_to_live()? {
                    let entity = entity_of(index, merge.key());
                    let entity =
                        entity.ok_or_else(|| merge.damaged("an entry's key is malformed"))?;
                    self.is_deleted(&entity).then(|| visit(&merge)).transpose()?;
                }
            }
        }
        Ok(())
    }

    fn is_deleted(&self, entity: &[u8]) -> bool {
        let is_written = || {
            let (root, suffix) = entity.split_at(space::root(entity).len());
            self.written.get(HashedKey::new(self.view.store, root), suffix, self.number).is_some()
        };
        range_holding(self.trees, entity).is_some() && !is_written()
    }
}

/// The indexes that may list entities of `trees`.
fn indexes_of<'a>(trees: &[KeyRange], now: &'a Moment) -> Vec<&'a StoredIndex> {
    let each: Option<Vec<_>> = trees.iter().map(|tree| now.listed_kinds(tree)).collect();
    let kinds = each.map(|each| BTreeSet::from_iter(each.into_iter().flatten()));
    let may_list_some = |index: &&StoredIndex| {
        let kind = stored::escape(index.definition.kind());
        index.is_kept() && kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind[..]))
    };
    now.view.indexes.catalog.indexes.iter().filter(may_list_some).collect()
}
