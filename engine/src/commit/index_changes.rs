//! The index entries that a commit puts and deletes, so that indexes change with their entities.

use std::ops::Range;

use kindred_format::entity::Body;
use kindred_format::index::{Entries, Entry, Stage, TooManyEntries};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::limits::MAX_COMMIT_BYTES;
use kindred_format::log::Commit;

use crate::record::KeyBuffer;
use crate::tree::{Indexes, Moment};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct IndexChanges {
    keys: Vec<u8>,
    /// The place of each key, with its body or `None` for a delete.
    changes: Vec<(Range<usize>, Option<Body<'static>>)>,
}

impl IndexChanges {
    /// What `commit` changes in the indexes of `now`. The caller has locked its groups.
    pub fn of(commit: Commit<'_>, now: &Moment) -> Result<Self> {
        let (mut changes, mut key) = (Self::default(), KeyBuffer::new());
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
                        changes.replace(indexes, &key, (old, &mut old_entries), new)
                    };
                    let replaced = now
                        .view
                        .get(&key, group.root.len(), now.at, |_, old| replace(Some(old)))?;
                    replaced.unwrap_or_else(|| replace(None))?;
                }
            }
        }
        Ok(changes)
    }

    /// Each version of the entity comes with a buffer for its entries.
    fn replace(
        &mut self,
        indexes: &Indexes,
        key: &[u8],
        (old, old_entries): (Option<Body<'_>>, &mut Entries),
        (new, new_entries): (Option<Body<'_>>, &mut Entries),
    ) -> Result<()> {
        old_entries.clear();
        new_entries.clear();
        for index in indexes.kept_for(key) {
            let (old_start, new_start) = (old_entries.count(), new_entries.count());
            let add = |entries: &mut Entries, body| {
                entries.add(index, &indexes.catalog.collator, key, body)
            };
            // An entity that is past the limit is older than the index, and was never entered.
            let _ = old.map(|body| add(old_entries, body));
            if let Some(Err(TooManyEntries)) = new.map(|body| add(new_entries, body)) {
                let key = Key::from_encoded(key).expect("these bytes come from a key");
                return Err(Error::too_many_entries(key, &index.definition));
            }
            // An index that is being built may lack the old entries.
            let has_old = index.stage != Stage::Building;
            self.add_difference(
                old_entries.iter().skip(old_start),
                new_entries.iter().skip(new_start),
                has_old,
            );
        }
        if self.size_bytes() > MAX_COMMIT_BYTES { Err(Error::CommitTooLarge) } else { Ok(()) }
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
        let Self { keys, changes } = self;
        changes.sort_unstable_by_key(|(place, _)| &keys[place.clone()]);
        changes.iter().map(|(place, body)| (&keys[place.clone()], *body))
    }
}
