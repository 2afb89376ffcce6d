//! What a transaction has done so far: one snapshot, the groups read, and writes kept aside.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use kindred_format::CommitNumber;
use kindred_format::catalog::Rules;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::limits::MAX_COMMIT_BYTES;
use smallvec::SmallVec;

use crate::api::writes::{self, Write};
use crate::api::{Scan, rules, snapshot};
use crate::commit::{GroupHash, Priority, Proposal};
use crate::query::{self, Query, Source};
use crate::record::{KeyBuffer, KeyRange};
use crate::store::{Condition, Store};
use crate::tree::Moment;
use crate::{ClassicRule, Entity, Error, Result};

pub(super) struct Work {
    basis: Moment,
    /// The stored roots of the groups that have been read or written.
    groups: BTreeSet<KeyBuffer>,
    writes: BTreeMap<Key, Pending>,
    size_bytes: usize,
}

struct Pending {
    /// `None` for a delete.
    properties: Option<Properties>,
    has_been_put: bool,
}

impl Work {
    #[inline]
    pub fn new(basis: Moment) -> Self {
        Self { basis, groups: BTreeSet::new(), writes: BTreeMap::new(), size_bytes: 0 }
    }

    /// The last commit that the snapshot holds.
    pub fn seen(&self) -> CommitNumber {
        self.basis.at
    }

    fn is_classic(&self) -> bool {
        self.basis.view.settings.rules == Rules::Classic
    }

    /// Fails if the transaction may not touch the group of `key`.
    #[inline]
    fn admit(&self, key: &Key) -> Result<()> {
        let is_another = self.groups.first().is_some_and(|root| root[..] != *key.encoded_root());
        if is_another && self.is_classic() {
            Err(Error::classic(ClassicRule::OneGroup, key))
        } else {
            Ok(())
        }
    }

    /// Makes the transaction depend on the group of the complete `key`.
    #[inline]
    fn enter(&mut self, key: &Key) -> Result<()> {
        self.admit(key)?;
        if !self.groups.contains(key.encoded_root()) {
            self.groups.insert(KeyBuffer::from_slice(key.encoded_root()));
        }
        Ok(())
    }

    #[inline]
    pub fn get(&mut self, key: &Key) -> Result<Option<Entity>> {
        let key = rules::complete_key(&self.basis.view.settings, key)?;
        self.enter(&key)?;
        let Some(Pending { properties, .. }) = self.writes.get(&key) else {
            return snapshot::get(&self.basis.view, self.basis.at, &key);
        };
        Ok(properties
            .clone()
            .map(|properties| Entity::found(&key, (CommitNumber::ZERO, properties))))
    }

    fn own_writes_under<'a>(
        &'a self,
        ancestor: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Pending)> {
        self.writes.range(ancestor..).take_while(|(key, _)| key.starts_with(ancestor))
    }

    pub fn scan_tree(&mut self, ancestor: &Key) -> Result<Scan> {
        let ancestor = rules::complete_key(&self.basis.view.settings, ancestor)?;
        Ok(Scan::new(self.read_tree(&ancestor)?, KeyRange::prefixed(ancestor.encoded())))
    }

    fn read_tree(&mut self, ancestor: &Key) -> Result<Source> {
        self.enter(ancestor)?;
        let own = self.own_writes_under(ancestor);
        let own_writes = own.map(|(key, write)| (key.clone(), write.properties.clone())).collect();
        Ok(Source { moment: self.basis.clone(), own_writes })
    }

    /// What `query` is to read. Only a group has a version, so a transaction that may write cannot
    /// depend on a query that reaches beyond one.
    pub fn source_for(&mut self, query: &Query, is_read_only: bool) -> Result<Source> {
        if self.is_classic() {
            return Err(Error::ClassicRule { rule: ClassicRule::NoQueries, key: None });
        } else if is_read_only {
            return Ok(self.basis.clone().into());
        }
        let Some(ancestor) = query.common_ancestor(&self.basis.view.settings)? else {
            return Err(query::invalid(
                "a query in a transaction that can write needs an ancestor, so that a conflict can be \
                 noticed; add one, or query a snapshot or a read-only transaction",
            ));
        };
        self.read_tree(&ancestor)
    }

    /// Checks a write and completes its key. It changes nothing but what has been read.
    #[inline]
    fn prepare(&mut self, store: &Store, write: Write<'_>) -> Result<Key> {
        let mut key = write.check(&self.basis.view.settings)?;
        self.admit(&key)?;
        if !key.is_complete() {
            // Should another writer take the id after this look, the group's version will show it.
            let is_taken = |candidate: &Key| {
                Ok(self.own_writes_under(candidate).next().is_some()
                    || writes::is_in_use(store, candidate)?)
            };
            key = Cow::Owned(store.complete_key(&key, is_taken)?);
        }
        let is_second_put = || self.writes.get(&key).is_some_and(|earlier| earlier.has_been_put);
        if write.properties.is_some() && self.is_classic() && is_second_put() {
            return Err(Error::classic(ClassicRule::OneWritePerEntity, &key));
        }
        if let Some(expects) = write.expects.filter(|_| write.key.is_complete()) {
            Condition { key: &key, expects }.check(self.get(&key)?.map(|entity| entity.version))?;
        }
        Ok(key.into_owned())
    }

    /// Keeps a prepared write, and gives the one that it replaces.
    #[inline]
    fn record(&mut self, key: Key, properties: Option<&Properties>) -> Result<Option<Pending>> {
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
        self.record(key.clone(), write.properties).map(|_| key)
    }

    /// Keeps all of `writes` or none, and gives their keys.
    pub fn write_all(&mut self, store: &Store, writes: &[Write<'_>]) -> Result<Vec<Key>> {
        let (size_bytes, was_in_no_group) = (self.size_bytes, self.groups.is_empty());
        let mut order: Vec<usize> = (0..writes.len()).collect();
        // Keys that are complete go first, so that no fresh id is one of theirs.
        order.sort_by_key(|&position| !writes[position].key.is_complete());
        let mut done = Vec::new();
        for position in order {
            let write = writes[position];
            let outcome = self.prepare(store, write).and_then(|key| {
                self.record(key.clone(), write.properties)
                    .map(|replaced| done.push((position, key, replaced)))
            });
            if let Err(error) = outcome {
                for (_, key, replaced) in done.into_iter().rev() {
                    match replaced {
                        Some(replaced) => self.writes.insert(key, replaced),
                        None => self.writes.remove(&key),
                    };
                }
                self.size_bytes = size_bytes;
                self.groups.retain(|_| !was_in_no_group);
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
        if self.writes.is_empty() {
            return Ok(self.basis.at);
        }
        let parts = self.groups.len() + self.writes.len();
        let mut proposal = Proposal::new(store.factory.store, self.size_bytes + 48 * parts);
        let mut writes = self.writes.iter().peekable();
        for root in &self.groups {
            proposal.enter(root);
            while let Some((key, write)) =
                writes.next_if(|(key, _)| *key.encoded_root() == root[..])
            {
                proposal.write(
                    key.encoded(),
                    root.len(),
                    write.properties.as_ref().map(Properties::body),
                )?;
            }
        }
        store.apply_transaction(&mut proposal, &self.basis, priority)
    }

    pub fn group_hashes(&self) -> SmallVec<[GroupHash; 4]> {
        GroupHash::lock_order(
            self.groups.iter().map(|root| GroupHash(self.basis.view.store.hash(root))),
        )
    }

    /// Waits for the outcome of [`apply`](Self::apply) to be one that the caller may be told.
    #[inline]
    pub fn conclude(self, store: &Store, applied: Result<CommitNumber>) -> Result<CommitNumber> {
        let (seen, has_writes) = (self.basis.at, !self.writes.is_empty());
        drop(self);
        match applied {
            Ok(number) if has_writes => store.journal.wait(number).map(|()| number),
            // The commit that won must not be one that is then lost.
            Err(conflict @ Error::Conflict { .. }) => {
                store.confirm(store.journal.last_taken()).and(Err(conflict))
            }
            other => store.confirm(seen).and(other),
        }
    }
}
