//! The index entries that a commit puts and deletes, so that indexes change with their entities.
//!
//! Entries are ordinary keys, so they are flushed, merged and healed like any. Commits that put a kind with a
//! unique index share one lock, under which they look for another holder of each value.

use std::collections::BTreeSet;
use std::ops::Range;

use kindred_format::entity::{Body, Value, quantity};
use kindred_format::index::{Collator, Entries, Entry, Index, IndexId, Stage, TooManyEntries};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::limits::MAX_COMMIT_BYTES;
use kindred_format::log::Commit;

use super::Claims;
use crate::record::{KeyBuffer, KeyRange};
use crate::tree::Moment;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct IndexChanges {
    keys: Vec<u8>,
    /// The place of each key, with its body or `None` for a delete.
    changes: Vec<(Range<usize>, Option<Body<'static>>)>,
    /// What has to be done, with no group locked, before the commit is worked out again.
    pub prerequisite: Option<Prerequisite>,
}

#[derive(Clone, Copy)]
pub(crate) enum Prerequisite {
    /// The catalog must say that these properties of an index have [spelled](kindred_format::index::StoredIndex::spelled) text.
    Spelled(IndexId, u128),
    /// A unique index must be ready, since only then does it show which values are taken.
    Built,
    /// A loss must be set aside, and an index that has lost entries declared afresh.
    Mended,
}

impl IndexChanges {
    /// What `commit` changes in the indexes of `now`, if it also deletes `trees`. The caller has locked its
    /// groups, and [that of all unique values](Claims::LOCK) if it [may claim](Claims::may_be_in) any.
    pub fn of(commit: Commit<'_>, trees: &[KeyRange], now: &Moment) -> Result<Self> {
        match Self::work_out(commit, trees, now) {
            Err(lost) if lost.is_loss() && now.view.needs_mending() => {
                Ok(Self { prerequisite: Some(Prerequisite::Mended), ..Self::default() })
            }
            outcome => outcome,
        }
    }

    fn work_out(commit: Commit<'_>, trees: &[KeyRange], now: &Moment) -> Result<Self> {
        let (mut changes, mut claims, mut key) =
            (Self::default(), Claims::default(), KeyBuffer::new());
        let (mut old_entries, mut new_entries) = Default::default();
        let indexes = &*now.view.indexes;
        for group in commit.groups() {
            for write in group.writes() {
                key.clear();
                key.extend_from_slice(group.root);
                key.extend_from_slice(write.suffix);
                if indexes.kept_for(&key).len() > 0 {
                    let mut replace = |old: Option<Body<'_>>| {
                        let new = (write.body, &mut new_entries);
                        changes.replace(now, &key, (old, &mut old_entries), new, &mut claims)
                    };
                    let root_len = group.root.len();
                    match now.view.get(&key, root_len, now.at, |_, old| replace(Some(old))) {
                        Ok(Some(replaced)) => replaced?,
                        Ok(None) => replace(None)?,
                        Err(lost) if lost.is_loss() && !now.view.needs_mending() => {
                            replace(None)?;
                            changes.delete_entries_of_lost(now, &key, &new_entries)?;
                        }
                        Err(other) => return Err(other),
                    }
                }
            }
        }
        match changes
            .prerequisite
            .is_none()
            .then(|| claims.first_clash(trees, now))
            .transpose()?
            .flatten()
        {
            Some((index, key, holder)) => {
                Err(Error::unlisted(key, Some(holder), &index.definition))
            }
            None => Ok(changes),
        }
    }

    /// Each version of the entity comes with a buffer for its entries.
    fn replace<'a>(
        &mut self,
        now: &'a Moment,
        key: &[u8],
        (old, old_entries): (Option<Body<'_>>, &mut Entries),
        (new, new_entries): (Option<Body<'_>>, &mut Entries),
        claims: &mut Claims<'a>,
    ) -> Result<()> {
        old_entries.clear();
        new_entries.clear();
        let indexes = &*now.view.indexes;
        for index in indexes.kept_for(key) {
            let (old_start, new_start) = (old_entries.count(), new_entries.count());
            let add = |entries: &mut Entries, body| {
                entries.add(index, &indexes.catalog.collator, key, body)
            };
            // An entity that is past the limit is older than the index, and was never entered.
            let _ = old.map(|body| add(old_entries, body));
            if let Some(Err(TooManyEntries)) = new.map(|body| add(new_entries, body)) {
                let key = Key::from_encoded(key).expect("these bytes come from a key");
                return Err(Error::unlisted(key, None, &index.definition));
            } else if new.is_some() && new_entries.spelled() & !index.spelled != 0 {
                self.prerequisite = Some(Prerequisite::Spelled(index.id, new_entries.spelled()));
            }
            if let Some(body) = new.filter(|_| index.definition.is_expiry()) {
                check_expiry(&index.definition, key, body)?;
            }
            // An index that is being built may lack the old entries.
            let has_old = index.stage != Stage::Building && !now.view.has_unlisted_entities(index);
            let entries = new_entries.iter().skip(new_start);
            if index.definition.is_unique()
                && claims.add(index, key, new, entries.clone())
                && !has_old
            {
                self.prerequisite = Some(Prerequisite::Built);
            }
            self.add_difference(old_entries.iter().skip(old_start), entries, has_old);
        }
        if self.size_bytes() > MAX_COMMIT_BYTES { Err(Error::CommitTooLarge) } else { Ok(()) }
    }

    /// Deletes what the indexes have of the lost entity `key`, but for the entries that it is to `keep`.
    #[cold]
    fn delete_entries_of_lost(&mut self, now: &Moment, key: &[u8], keep: &Entries) -> Result<()> {
        let keep = BTreeSet::from_iter(keep.iter().map(|entry| entry.key));
        for index in now.view.indexes.kept_for(key) {
            let old = now.entries_of_lost(index, key)?;
            old.iter().filter(|old| !keep.contains(&old[..])).for_each(|old| self.delete(old));
        }
        Ok(())
    }

    /// Both lists are in key order.
    fn add_difference<'a>(
        &mut self,
        old: impl Iterator<Item = Entry<'a>>,
        new: impl Iterator<Item = Entry<'a>>,
        has_old: bool,
    ) {
        let mut old = old.peekable();
        for entry in new {
            while let Some(gone) = old.next_if(|old| old.key < entry.key) {
                self.delete(gone.key);
            }
            if old.next_if(|old| old.key == entry.key) != Some(entry) || !has_old {
                self.put(entry);
            }
        }
        old.for_each(|gone| self.delete(gone.key));
    }

    #[inline]
    pub fn put(&mut self, entry: Entry<'_>) {
        self.add(entry.key, Some(entry.body));
    }

    #[inline]
    pub fn delete(&mut self, key: &[u8]) {
        self.add(key, None);
    }

    #[inline]
    fn add(&mut self, key: &[u8], body: Option<Body<'static>>) {
        self.changes.push((self.keys.len()..self.keys.len() + key.len(), body));
        self.keys.extend_from_slice(key);
    }

    pub fn count(&self) -> usize {
        self.changes.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.keys.len()
    }

    /// Takes back the changes with these numbers. Later ones move down.
    pub fn remove(&mut self, numbers: Range<usize>) {
        self.changes.drain(numbers);
    }

    pub fn in_key_order(&mut self) -> impl Iterator<Item = (&[u8], Option<Body<'static>>)> {
        let Self { keys, changes, .. } = self;
        changes.sort_unstable_by_key(|(place, _)| &keys[place.clone()]);
        changes.iter().map(|(place, body)| (&keys[place.clone()], *body))
    }
}

fn check_expiry(index: &Index, key: &[u8], body: Body<'_>) -> Result<()> {
    let (property, mut is_time) = (&index.properties()[0], true);
    Collator::default().visit_values(body, property, &mut |own| {
        is_time &= own.value == Value::Null || quantity::nanos_of(&own).is_some();
    });
    let key = || Key::from_encoded(key).expect("these bytes come from a key").into();
    if is_time {
        Ok(())
    } else {
        Err(Error::InvalidExpiry { key: key(), property: property.clone() })
    }
}
