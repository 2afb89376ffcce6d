//! What a transaction has done so far: one snapshot, the groups read, and writes kept aside.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use kindred_format::CommitNumber;
use kindred_format::catalog::{IdLedger, Rules};
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key, stored};
use kindred_format::limits::MAX_COMMIT_BYTES;
use smallvec::SmallVec;

use super::small_map::SmallMap;
use crate::api::writes::{self, Write};
use crate::api::{Confinement, Scan, snapshot};
use crate::commit::{GroupHash, Priority, Proposal};
use crate::error::unless_lost;
use crate::query::{Asked, Query, Source};
use crate::record::{Direction, KeyBuffer, KeyRange, range_holding};
use crate::store::{Basis, Condition, Expectation, Recheck, Store};
use crate::tree::Moment;
use crate::{ClassicRule, EntityRef, Error, Result};

/// Deleted trees go through the log, key by key, while that takes no more memory than a table may.
const BYTES_PER_LISTED_DELETE: u64 = 512;

/// How many ids are gathered for one commit of the ledger.
const MAX_FUTURE_IDS: usize = 1 << 16;

pub(super) struct Work {
    basis: Moment,
    confinement: Confinement,
    pub is_classic: bool,
    /// Whether a change to any entity is a conflict.
    pub reads_everything: bool,
    /// The queries that reach beyond one group.
    asked: Vec<Asked>,
    /// The stored roots of the groups that have been read or written.
    groups: SmallMap<KeyBuffer, ()>,
    writes: SmallMap<Key, Pending>,
    /// Whatever the snapshot has in these is deleted, unless `writes` has it. They are in order, and apart.
    deleted_trees: Vec<KeyRange>,
    /// At most how many entities that is.
    tree_entities: u64,
    size_bytes: usize,
}

/// What is left of a transaction that has ended.
pub(super) struct Ended {
    /// The last commit that its snapshot held.
    pub seen: CommitNumber,
    pub has_writes: bool,
}

struct Pending {
    /// `None` for a delete.
    properties: Option<Properties>,
    has_been_put: bool,
}

impl Work {
    #[inline]
    pub fn new(basis: Moment, confinement: Confinement) -> Self {
        Self {
            is_classic: basis.view.settings.rules == Rules::Classic,
            basis,
            confinement,
            reads_everything: false,
            asked: Vec::new(),
            groups: SmallMap::new(),
            writes: SmallMap::new(),
            deleted_trees: Vec::new(),
            tree_entities: 0,
            size_bytes: 0,
        }
    }

    #[inline]
    pub fn ended(&self) -> Ended {
        Ended { seen: self.basis.at, has_writes: self.has_writes() }
    }

    #[inline]
    pub fn check_process(&self) -> Result<()> {
        self.basis.view.check_process()
    }

    fn has_writes(&self) -> bool {
        self.writes.len() > 0 || !self.deleted_trees.is_empty()
    }

    pub fn reads_beyond_groups(&self) -> bool {
        self.reads_everything || !self.asked.is_empty()
    }

    /// Fails if the transaction may not touch the group of `key`.
    #[inline]
    fn admit(&self, key: &Key) -> Result<()> {
        if self.is_classic && self.groups.iter().any(|(root, ())| root[..] != *key.encoded_root()) {
            Err(Error::classic(ClassicRule::OneGroup, key))
        } else {
            Ok(())
        }
    }

    /// Makes the transaction depend on the group of the complete `key`.
    #[inline]
    fn enter(&mut self, key: &Key) -> Result<()> {
        self.admit(key)?;
        if self.groups.get(key.encoded_root()).is_none() {
            self.groups.insert(KeyBuffer::from_slice(key.encoded_root()), ());
        }
        Ok(())
    }

    #[inline]
    pub fn get_with<T>(
        &mut self,
        key: &Key,
        read: impl FnOnce(EntityRef<'_>) -> T,
    ) -> Result<Option<T>> {
        let key = &*self.confinement.complete_key(&self.basis.view.settings, key)?;
        self.enter(key)?;
        let Moment { view, at, unix_micros } = &self.basis;
        match self.writes.get(key) {
            Some(own) => {
                let body = own.properties.as_ref().map(Properties::body);
                let live = body.filter(|&body| !self.basis.has_expired(key.encoded(), body));
                Ok(live.map(|body| read(EntityRef::found(key, CommitNumber::ZERO, body))))
            }
            None if range_holding(&self.deleted_trees, key.encoded()).is_some() => Ok(None),
            None => snapshot::get_with(view, (*at, *unix_micros), key, read),
        }
    }

    #[inline]
    fn own_writes(&self) -> impl Iterator<Item = (&[u8], Option<&Properties>)> {
        self.writes.iter().map(|(key, write)| (key.encoded(), write.properties.as_ref()))
    }

    fn own_writes_under<'a>(
        &'a self,
        ancestor: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Pending)> {
        self.writes.iter_from(ancestor).take_while(|(key, _)| key.starts_with(ancestor))
    }

    pub fn scan_tree(&mut self, ancestor: &Key) -> Result<Scan> {
        let ancestor = self.confinement.complete_key(&self.basis.view.settings, ancestor)?;
        Ok(Scan::new(self.read_tree(&ancestor)?, KeyRange::prefixed(ancestor.encoded())))
    }

    fn read_tree(&mut self, ancestor: &Key) -> Result<Source> {
        self.enter(ancestor)?;
        let own = self.own_writes_under(ancestor);
        let own_writes = own.map(|(key, write)| (key.clone(), write.properties.clone())).collect();
        let overlapping = self.trees_overlapping(&KeyRange::prefixed(ancestor.encoded()));
        let deleted_trees = self.deleted_trees[overlapping].to_vec();
        Ok(Source { moment: self.basis.clone(), own_writes, deleted_trees })
    }

    /// The positions of the deleted trees that lie within `tree`, or of the one that it lies in.
    fn trees_overlapping(&self, tree: &KeyRange) -> Range<usize> {
        let first = self.deleted_trees.partition_point(|other| other.end <= tree.start);
        first..self.deleted_trees.partition_point(|other| other.start < tree.end)
    }

    /// Notes the tree, and none of its keys, of which there may be any number.
    pub fn delete_tree(&mut self, store: &Store, ancestor: &Key) -> Result<u64> {
        let ancestor = self.confinement.complete_key(&self.basis.view.settings, ancestor)?;
        let tree = KeyRange::prefixed(ancestor.encoded());
        let merge = self.read_tree(&ancestor)?.merge(tree.clone(), Direction::Forward, None);
        let mut merge = merge.past_losses();
        let (mut count, mut future_ids, future) =
            (0, Vec::new(), store.least_fresh_id()..IdLedger::END);
        let mut stored_count = 0;
        loop {
            let has_entity = merge.advance_to_live()?;
            if future_ids.len() > MAX_FUTURE_IDS || !has_entity && !future_ids.is_empty() {
                store.retire_ids(future_ids.drain(..))?;
            }
            if !has_entity {
                break;
            }
            future_ids.extend(stored::ids(merge.key()).filter(|id| future.contains(id)));
            stored_count += 1;
            count += u64::from(
                !self.basis.has_expired(merge.key(), merge.record().body.unwrap_or_default()),
            );
        }

        let own =
            self.writes.iter_mut_from(&ancestor).take_while(|(key, _)| key.starts_with(&ancestor));
        for (_, Pending { properties, .. }) in own {
            self.size_bytes -= properties.take().map_or(0, |properties| properties.size_bytes());
        }
        // Keys that are lost cannot be listed.
        let stored_count = if merge.passed_loss().is_some() { u64::MAX } else { stored_count };
        if stored_count > 0 && range_holding(&self.deleted_trees, ancestor.encoded()).is_none() {
            self.deleted_trees.splice(self.trees_overlapping(&tree), [tree]);
            self.tree_entities = self.tree_entities.saturating_add(stored_count);
        }
        Ok(count)
    }

    /// What `query` is to read. Only a group has a version, so a query that reaches beyond one is kept for the commit.
    pub fn source_for(
        &mut self,
        query: &Query,
        is_read_only: bool,
        budget_bytes: u64,
    ) -> Result<Source> {
        if self.is_classic {
            return Err(Error::ClassicRule { rule: ClassicRule::NoQueries, key: None });
        } else if is_read_only {
            return Ok(self.basis.clone().into());
        } else if let Some(ancestor) = query.common_ancestor(&self.basis.view.settings)? {
            return self.read_tree(&ancestor);
        }
        let own = self
            .writes
            .iter()
            .filter(|(key, _)| query.kind_name().is_none_or(|kind| kind == key.kind()));
        let own_writes = own.map(|(key, write)| (key.clone(), write.properties.clone())).collect();
        let source = Source {
            moment: self.basis.clone(),
            own_writes,
            deleted_trees: self.deleted_trees.clone(),
        };
        self.asked.push(Asked::new(query, &source, budget_bytes));
        Ok(source)
    }

    /// Checks a write and completes its key. It changes nothing but what has been read.
    #[inline]
    fn prepare(&mut self, store: &Store, write: Write<'_>) -> Result<Key> {
        let mut key = write.check(&self.basis.view.settings, &self.confinement)?;
        self.admit(&key)?;
        if !key.is_complete() {
            // Should another writer take the id after this look, the group's version will show it.
            let is_taken = |candidate: &Key| {
                Ok(self.own_writes_under(candidate).next().is_some()
                    || writes::is_in_use(store, candidate)?)
            };
            key = Cow::Owned(store.fresh_ids().complete(&key, is_taken)?);
        }
        let is_second_put = || self.writes.get(&key).is_some_and(|earlier| earlier.has_been_put);
        if write.properties.is_some() && self.is_classic && is_second_put() {
            return Err(Error::classic(ClassicRule::OneWritePerEntity, &key));
        }
        if let Some(expects) = write.expects.filter(|_| write.key.is_complete()) {
            match (self.get_with(&key, |entity| entity.version)?, expects) {
                // Its own write has no version yet.
                (Some(CommitNumber::ZERO), Expectation::Version(_)) => {}
                (found, _) => Condition { key: &key, expects }.check(found)?,
            }
        }
        Ok(key.into_owned())
    }

    /// Keeps a prepared write, and gives the one that it replaces.
    #[inline]
    fn record(&mut self, key: Key, write: Write<'_>) -> Result<Option<Pending>> {
        let merge =
            |stored: EntityRef<'_>| write.merged_with(&key, &Properties::from_body(stored.body));
        let merged = match write.keep_unknown {
            Some(_) => unless_lost(self.get_with(&key, merge))?.transpose()?.flatten(),
            None => None,
        };
        let properties = merged.as_ref().or(write.properties);
        let size = |properties: Option<&Properties>| {
            key.encoded().len() - key.encoded_root().len()
                + properties.map_or(0, |p| p.size_bytes())
        };
        let earlier = self.writes.get(&key);
        let size_bytes =
            self.size_bytes + size(properties) - earlier.map_or(0, |e| size(e.properties.as_ref()));
        // A lower bound, which stops the memory from growing. The commit checks the exact size.
        if size_bytes > MAX_COMMIT_BYTES {
            return Err(Error::CommitTooLarge);
        }
        let has_been_put =
            properties.is_some() || earlier.is_some_and(|earlier| earlier.has_been_put);
        self.enter(&key)?;
        self.size_bytes = size_bytes;
        Ok(self.writes.insert(key, Pending { properties: properties.cloned(), has_been_put }))
    }

    #[inline]
    pub fn write(&mut self, store: &Store, write: Write<'_>) -> Result<Key> {
        let key = self.prepare(store, write)?;
        self.record(key.clone(), write).map(|_| key)
    }

    /// Keeps all of `writes` or none, and gives their keys.
    pub fn write_all(&mut self, store: &Store, writes: &[Write<'_>]) -> Result<Vec<Key>> {
        let (size_bytes, was_in_no_group) = (self.size_bytes, self.groups.len() == 0);
        let mut order: Vec<usize> = (0..writes.len()).collect();
        // Keys that are complete go first, so that no fresh id is one of theirs.
        order.sort_by_key(|&position| !writes[position].key.is_complete());
        let mut done = Vec::new();
        for position in order {
            let write = writes[position];
            let outcome = self.prepare(store, write).and_then(|key| {
                self.record(key.clone(), write).map(|replaced| done.push((position, key, replaced)))
            });
            if let Err(error) = outcome {
                for (_, key, replaced) in done.into_iter().rev() {
                    match replaced {
                        Some(replaced) => self.writes.insert(key, replaced),
                        None => self.writes.remove(&key),
                    };
                }
                self.size_bytes = size_bytes;
                if was_in_no_group {
                    self.groups = SmallMap::new();
                }
                return Err(error);
            }
        }
        done.sort_by_key(|(position, ..)| *position);
        Ok(done.into_iter().map(|(_, key, _)| key).collect())
    }

    /// Applies the writes, and gives the commit to wait for. With no writes there is nothing to
    /// check: the transaction takes its place in history at its snapshot.
    #[inline]
    pub fn apply(&self, store: &Store, priority: Priority) -> Result<CommitNumber> {
        if !self.has_writes() {
            Ok(self.basis.at)
        } else if !self.reads_beyond_groups() {
            self.apply_on(store, self.basis(None), priority)
        } else {
            self.apply_with_queries(store, priority)
        }
    }

    fn apply_with_queries(&self, store: &Store, priority: Priority) -> Result<CommitNumber> {
        // With no commit in between, no query is run again. Otherwise half of that is done before any lock is taken.
        let earlier = OnceCell::new();
        let earlier = || {
            earlier
                .get_or_init(|| Vec::from_iter(self.asked.iter().map(|it| it.digest(&self.basis))))
        };
        if store.journal.applied() != self.basis.at {
            earlier();
        }
        let conflict = |changed: Option<Key>| {
            let own = || Key::from_encoded(self.groups.iter().next()?.0);
            let key = changed.or_else(own).expect("a transaction that writes has a group");
            Err(Error::Conflict { group: key.root().into() })
        };
        let recheck = |now: &Moment| {
            if self.reads_everything
                && now.at != self.basis.at
                && store.has_changed_after(self.basis.at)
            {
                return conflict(None);
            }
            let changed = self.asked.iter().filter(|_| now.at != self.basis.at);
            for (place, asked) in changed.enumerate() {
                let digest = asked.digest(now)?;
                if !earlier()[place].as_ref().map_err(Error::clone)?.is_same_as(&digest) {
                    return conflict(digest.newer);
                }
            }
            Ok(())
        };
        self.apply_on(store, self.basis(Some(&recheck)), priority)
    }

    #[inline]
    fn basis<'a>(&'a self, recheck: Option<Recheck<'a>>) -> Basis<'a> {
        Basis { at: self.basis.at, moment: Some(&self.basis), recheck }
    }

    #[inline]
    fn apply_on(
        &self,
        store: &Store,
        basis: Basis<'_>,
        priority: Priority,
    ) -> Result<CommitNumber> {
        if self.deleted_trees.is_empty() {
            return store.apply_transaction(&mut self.propose(self.own_writes())?, basis, priority);
        } else if self.tree_entities <= store.table_bytes() / BYTES_PER_LISTED_DELETE {
            let listed = self.keys_in_deleted_trees().and_then(|deletes| {
                let deletes = deletes.iter().map(|key| (&key[..], None));
                let mut all = Vec::from_iter(self.own_writes().chain(deletes));
                all.sort_by_key(|(key, _)| *key);
                all.dedup_by_key(|(key, _)| *key);
                self.propose(all.into_iter())
            });
            match listed.and_then(|mut it| store.apply_transaction(&mut it, basis, priority)) {
                Err(error) if error.is_too_large() || error.is_loss() => {}
                outcome => return outcome,
            }
        }
        store.delete_trees(
            &self.deleted_trees,
            &mut self.propose(self.own_writes())?,
            basis,
            priority,
        )
    }

    fn keys_in_deleted_trees(&self) -> Result<Vec<KeyBuffer>> {
        let mut keys = Vec::new();
        for tree in &self.deleted_trees {
            let mut merge = self.basis.merge(tree.clone(), Direction::Forward);
            while merge.advance_to_live()? {
                let is_sound =
                    Key::from_encoded(merge.key()).is_some() && tree.contains(merge.key());
                is_sound
                    .then_some(())
                    .ok_or_else(|| merge.damaged("an entry's key is malformed"))?;
                keys.push(KeyBuffer::from_slice(merge.key()));
            }
        }
        Ok(keys)
    }

    /// The commit of `writes`, which are in key order, that depends on every group that was entered.
    #[inline]
    fn propose<'a>(
        &'a self,
        writes: impl Iterator<Item = (&'a [u8], Option<&'a Properties>)>,
    ) -> Result<Proposal> {
        let parts = self.groups.len() + self.writes.len();
        let mut proposal = Proposal::new(self.size_bytes + 48 * parts);
        let mut writes = writes.peekable();
        for (root, ()) in self.groups.iter() {
            proposal.enter(root);
            while let Some((key, properties)) = writes.next_if(|(key, _)| key.starts_with(root)) {
                proposal.write(key, root.len(), properties.map(Properties::body))?;
            }
        }
        Ok(proposal)
    }

    /// In order, as turns are taken.
    pub fn group_hashes(&self) -> SmallVec<[GroupHash; 4]> {
        let hashes =
            self.groups.iter().map(|(root, ())| GroupHash(self.basis.view.store.hash(root)));
        let mut hashes = SmallVec::<[_; 4]>::from_iter(hashes);
        hashes.sort_unstable();
        hashes
    }
}
