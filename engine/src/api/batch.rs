//! Puts and deletes that are encoded as they are added, in the form that the log has.

use std::collections::BTreeMap;
use std::fmt;

use kindred_format::CommitNumber;
use kindred_format::catalog::{Rules, Settings};
use kindred_format::entity::{EncodedProperties, Encoder, Properties, Property, Value};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::log::{Mark, Write};
use kindred_format::typed;

use super::model::KeepUnknown;
use super::{Confinement, Db, Model, model, writes};
use crate::commit::Proposal;
use crate::fs::prefetch;
use crate::record::{KeyBuffer, joined};
use crate::store::{Condition, Expectation, bulk};
use crate::{Error, Result, rules};

const PREFETCHED_TEXT_BYTES: usize = 128;

/// Puts and deletes in any groups, for [`Db::write`] to commit together. Of writes to one key, the last counts.
///
/// It keeps its memory, so filling it again allocates nothing. It is fastest with keys that rise.
/// A call that fails adds nothing. The store's rules and a handle's namespace are checked when it is written.
///
/// ```
/// use kindred_db::{Batch, Db, Key};
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// let mut batch = Batch::new();
/// for id in 1..=100 {
///     batch.put_values(&Key::id("Order", id)?, &[("status", "paid".into()), ("total", 19.5.into())])?;
/// }
/// batch.delete(&Key::id("Order", 7)?)?;
/// db.write(&mut batch)?;
///
/// assert!(batch.is_empty());
/// assert_eq!(db.scan(..)?.count(), 99);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Batch {
    proposal: Proposal,
    len: usize,
    last_key: Vec<u8>,
    /// Whether some key is not above the one before it.
    is_unsorted: bool,
    /// The first key that is put, and that only modern rules allow.
    modern_key: Option<Key>,
    /// The writes that save a model, by their place among all.
    saves: BTreeMap<usize, KeepUnknown>,
    /// While a bulk load lends it, where the writes of the item in hand start.
    item_start: Option<ItemStart>,
    encoder: Encoder,
    /// For sorting: the proposal to come, and where each write's root and bytes lie in the present one.
    sorted: Proposal,
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
struct ItemStart {
    mark: Mark,
    len: usize,
    has_modern_key: bool,
}

#[derive(Clone, Copy)]
struct Place {
    root_start: u32,
    root_len: u32,
    write_start: u32,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates or replaces the entity under `key`, which needs its name or id. For a fresh id, see
    /// [`Db::allocate_ids`].
    #[inline]
    pub fn put(&mut self, key: &Key, properties: &Properties) -> Result<()> {
        let is_modern = check_put(key)?;
        rules::check_entity(key, properties)?;
        self.proposal.write(key.encoded(), key.encoded_root().len(), Some(properties.body()))?;
        self.count(key, is_modern);
        Ok(())
    }

    /// Like [`put`](Self::put), with no [`Properties`] to build first. Of properties with one name, the last counts.
    #[inline]
    pub fn put_values(&mut self, key: &Key, properties: &[(&str, Property<'_>)]) -> Result<()> {
        for (_, property) in properties {
            // Each copy would otherwise wait for memory in turn.
            if let Value::String(text) = &property.value {
                prefetch(text.as_ptr(), text.len().min(PREFETCHED_TEXT_BYTES));
            }
        }
        let (is_modern, properties) = (check_put(key)?, (&mut self.encoder, properties));
        let refusal = |cause| Error::InvalidEntity { key: key.clone().into(), cause };
        self.proposal.encode(key.encoded(), key.encoded_root().len(), properties, refusal)?;
        self.count(key, is_modern);
        Ok(())
    }

    /// Like [`put`](Self::put), for a typed entity. See [`Db::save`].
    pub fn save<M: Model>(&mut self, key: &Key, model: &M) -> Result<()> {
        self.put(key, &model::encode(key, model)?)?;
        self.saves.insert(self.len - 1, typed::keep_unknown::<M>);
        Ok(())
    }

    /// Deletes the entity under `key`, if there is one. Its descendants stay.
    #[inline]
    pub fn delete(&mut self, key: &Key) -> Result<()> {
        rules::check_complete(key)?;
        self.proposal.write(key.encoded(), key.encoded_root().len(), None)?;
        self.count(key, false);
        Ok(())
    }

    #[inline]
    fn count(&mut self, key: &Key, is_modern: bool) {
        self.len += 1;
        self.is_unsorted = self.is_unsorted || *key.encoded() <= *self.last_key;
        if !self.is_unsorted {
            key.encoded().clone_into(&mut self.last_key);
        }
        if is_modern && self.modern_key.is_none() {
            self.modern_key = Some(key.clone());
        }
    }

    /// How many puts and deletes have been added, those that later ones replace included.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether none has.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What they count towards the [limit on a commit](crate::limits::MAX_COMMIT_BYTES).
    pub fn size_bytes(&self) -> usize {
        self.proposal.size_bytes()
    }

    /// Takes them all back. In a [bulk load](Db::bulk_load), it takes back those of the item in hand.
    pub fn clear(&mut self) {
        if let Some(ItemStart { mark, len, has_modern_key }) = self.item_start {
            self.proposal.rewind(mark);
            self.saves.split_off(&len);
            self.modern_key.take_if(|_| !has_modern_key);
            self.len = len;
            return;
        }
        self.proposal.clear();
        self.last_key.clear();
        self.saves.clear();
        (self.len, self.is_unsorted, self.modern_key) = (0, false, None);
    }

    /// Has `add` add the writes of one item of a bulk load, and keeps it from dropping those of the others.
    #[inline]
    pub(super) fn add_item<T>(&mut self, add: impl FnOnce(&mut Self) -> T) -> T {
        let (mark, len, has_modern_key) =
            (self.proposal.mark(), self.len, self.modern_key.is_some());
        self.item_start = Some(ItemStart { mark, len, has_modern_key });
        let outcome = add(self);
        let is_same = self.item_start.take().is_some_and(|start| start.len == len);
        assert!(is_same, "the batch of a bulk load was replaced; only add to it");
        outcome
    }

    /// Lends `take` the writes as `db` holds them, in order, and the conditions under which those stand.
    /// The batch itself stays as it was, so that it can go to another store if this one refuses it.
    #[inline]
    pub(super) fn with_prepared<T>(
        &mut self,
        db: &Db,
        take: impl FnOnce(&mut Proposal, &[Condition<'_>]) -> Result<T>,
    ) -> Result<T> {
        let view = db.store.current_view()?;
        self.modern_key.iter().try_for_each(|key| rules::check_names(view.settings.rules, key))?;
        let is_foreign = db.confinement.is_bound()
            || view.settings.project.is_some() && self.proposal.names_project();
        let local = is_foreign.then(|| self.localized(&view.settings, &db.confinement));
        let mut rewritten = local.transpose()?;
        drop(view);
        let mut expectations = Vec::new();
        if !self.saves.is_empty() {
            let own = rewritten.as_ref().unwrap_or(&self.proposal);
            for (key, merged) in self.merged_saves(own, db, &mut expectations)? {
                let all = rewritten.get_or_insert_with(|| self.proposal.clone());
                all.write(key.encoded(), key.encoded_root().len(), Some(merged.body()))?;
            }
        }
        let proposal = match rewritten.as_ref().or(self.is_unsorted.then_some(&self.proposal)) {
            Some(unsorted) => {
                sort(unsorted, &mut self.sorted, &mut self.places).map(|()| &mut self.sorted)?
            }
            None => &mut self.proposal,
        };
        let conditions =
            expectations.iter().map(|(key, expects)| Condition { key, expects: *expects });
        take(proposal, &Vec::from_iter(conditions))
    }

    /// Two of the batch's keys can be one in the store.
    /// The entities that end with more than their last write has, since a save keeps what its model does
    /// not know. That comes from an earlier write in the batch, or else from the store.
    fn merged_saves(
        &self,
        proposal: &Proposal,
        db: &Db,
        expectations: &mut Vec<(Key, Expectation)>,
    ) -> Result<BTreeMap<Key, Properties>> {
        let (mut written, mut merged) = (BTreeMap::new(), BTreeMap::<Key, Properties>::new());
        let groups = proposal.commit().groups();
        let writes = groups.flat_map(|group| group.writes().map(move |write| (group.root, write)));
        for (place, (root, Write { suffix, body })) in writes.enumerate() {
            let key = Key::from_encoded(&joined(root, suffix)).expect("these come from keys");
            let (earlier, kept) = (written.insert((root, suffix), body), merged.remove(&key));
            let Some((keep_unknown, new)) = self.saves.get(&place).zip(body) else { continue };
            let before = match earlier {
                Some(earlier) => kept.or_else(|| earlier.map(Properties::from_body)),
                None => {
                    let (expects, stored) = writes::read_for_save(&db.store, &key)?;
                    expectations.push((key.clone(), expects));
                    stored
                }
            };
            if let Some(all) = before.and_then(|it| keep_unknown(&it, &Properties::from_body(new)))
            {
                rules::check_entity(&key, &all)?;
                merged.insert(key, all);
            }
        }
        Ok(merged)
    }

    /// The writes, with their keys as the store holds them.
    fn localized(&self, settings: &Settings, confinement: &Confinement) -> Result<Proposal> {
        let mut local = Proposal::new(self.size_bytes());
        for group in self.proposal.commit().groups() {
            let root = Key::from_encoded(group.root).expect("these roots come from keys");
            let root = match group.writes().any(|write| write.body.is_some()) {
                true => confinement.writable_key(settings, &root)?,
                false => confinement.key(settings, &root)?,
            };
            for Write { suffix, body } in group.writes() {
                local.write(&joined(root.encoded(), suffix), root.encoded().len(), body)?;
            }
        }
        Ok(local)
    }

    /// Fails unless each key is above the one before it.
    pub(super) fn check_sorted(&self) -> Result<()> {
        let groups =
            self.is_unsorted.then(|| self.proposal.commit().groups()).into_iter().flatten();
        let mut keys =
            groups.flat_map(|it| it.writes().map(move |write| joined(it.root, write.suffix)));
        let first = keys.next().unwrap_or_default();
        keys.try_fold(first, |last, key| bulk::check_order(&last, &key).map(|()| key)).map(drop)
    }
}

#[inline]
fn check_put(key: &Key) -> Result<bool> {
    if !key.is_complete() {
        return Err(Error::unusable(
            key,
            "a batch needs its name or id; Db::allocate_ids gives fresh ids",
        ));
    } else if !key.may_break_a_naming_rule() {
        return Ok(false);
    }
    rules::check_names(Rules::Modern, key).map(|()| rules::has_leading_digit(key))
}

/// Fills `sorted` with the last write of `unsorted` to each key.
fn sort(unsorted: &Proposal, sorted: &mut Proposal, places: &mut Vec<Place>) -> Result<()> {
    let bytes = unsorted.commit().bytes();
    let start_of = |part: &[u8]| (part.as_ptr().addr() - bytes.as_ptr().addr()) as u32;
    places.clear();
    for group in unsorted.commit().groups() {
        let (root_start, root_len) = (start_of(group.root), group.root.len() as u32);
        let starts = group.encoded_writes().map(|(_, write)| start_of(write));
        places.extend(starts.map(|write_start| Place { root_start, root_len, write_start }));
    }
    let root = |place: &Place| &bytes[place.root_start as usize..][..place.root_len as usize];
    let write = |place: &Place| {
        Write::decode(&bytes[place.write_start as usize..]).expect("a write starts there")
    };
    let order = |one: &Place, other: &Place| {
        root(one).cmp(root(other)).then_with(|| write(one).suffix.cmp(write(other).suffix))
    };
    places.sort_unstable_by(|one, other| {
        order(one, other).then(other.write_start.cmp(&one.write_start))
    });
    places.dedup_by(|earlier, later| order(earlier, later).is_eq());

    sorted.clear();
    let mut key = KeyBuffer::new();
    places.iter().try_for_each(|place| {
        let (root, Write { suffix, body }) = (root(place), write(place));
        key.clear();
        key.extend_from_slice(root);
        key.extend_from_slice(suffix);
        sorted.write(&key, root.len(), body)
    })
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Db {
    /// Commits all of `batch` or none, and gives the commit's number, which is the new version of each
    /// entity that was put. The batch is then empty. After an error it is as it was. An empty batch commits nothing,
    /// and gives the number of the last commit.
    ///
    /// This is not a transaction, so under either rule set it may span groups, and it meets no conflict.
    #[inline]
    pub fn write(&self, batch: &mut Batch) -> Result<CommitNumber> {
        assert!(batch.item_start.is_none(), "a bulk load writes its batch itself; only add to it");
        if batch.is_empty() {
            return self.store.check_writable().and_then(|()| self.store.last_commit());
        }
        loop {
            let outcome = batch.with_prepared(self, |proposal, conditions| {
                let outcome = self.store.commit(proposal, conditions);
                proposal.remove_index_changes();
                outcome
            });
            match outcome {
                Err(error) if error.is_overtaken() => {}
                outcome => return outcome.inspect(|_| batch.clear()),
            }
        }
    }
}
