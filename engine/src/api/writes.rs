//! Writes outside a transaction. Each call is one commit, which can never meet a conflict.

use std::borrow::{Borrow, Cow};
use std::ops::RangeInclusive;

use kindred_format::CommitNumber;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::typed;
use smallvec::SmallVec;

use super::model::KeepUnknown;
use super::{Confinement, Db, Model};
use crate::commit::Proposal;
use crate::error::unless_lost;
use crate::store::{Condition, Expectation, Store};
use crate::{Entity, Error, Result, rules};

/// The most ids that one call allocates, which bounds the memory of its answer.
const MAX_ALLOCATED_IDS: usize = 1 << 20;

/// A put, or with no properties a delete, as the caller gave it.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Write<'a> {
    pub key: &'a Key,
    pub properties: Option<&'a Properties>,
    pub expects: Option<Expectation>,
    /// For the save of a model.
    pub keep_unknown: Option<KeepUnknown>,
}

#[doc(hidden)]
impl<'a> Write<'a> {
    #[inline]
    pub fn put(key: &'a Key, properties: &'a Properties) -> Self {
        Self { key, properties: Some(properties), expects: None, keep_unknown: None }
    }

    #[inline]
    pub fn save<M: Model>(key: &'a Key, properties: &'a Properties) -> Self {
        let keep_unknown = key.is_complete().then_some(typed::keep_unknown::<M> as KeepUnknown);
        Self { keep_unknown, ..Self::put(key, properties) }
    }

    #[inline]
    pub fn delete(key: &'a Key) -> Self {
        Self { key, properties: None, expects: None, keep_unknown: None }
    }

    #[inline]
    pub fn expecting(self, expects: Expectation) -> Self {
        Self { expects: Some(expects), ..self }
    }

    /// Checks the write against the rules, and gives its key as the store holds it.
    #[inline]
    pub(super) fn check(
        &self,
        settings: &crate::Settings,
        confinement: &Confinement,
    ) -> Result<Cow<'a, Key>> {
        let Some(properties) = self.properties else {
            return confinement.complete_key(settings, self.key);
        };
        if self.expects.is_some_and(|expects| expects != Expectation::Absent) {
            rules::check_complete(self.key)?;
        }
        let key = confinement.writable_key(settings, self.key)?;
        rules::check_entity(&key, properties)?;
        Ok(key)
    }

    /// What to put under `key` in place of `stored`, if that is not just the write's own properties.
    pub fn merged_with(&self, key: &Key, stored: &Properties) -> Result<Option<Properties>> {
        let merged =
            self.keep_unknown.zip(self.properties).and_then(|(keep, new)| keep(stored, new));
        merged.iter().try_for_each(|merged| rules::check_entity(key, merged)).map(|()| merged)
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        let body_bytes = self.properties.map_or(0, |properties| properties.size_bytes());
        self.key.encoded().len() + body_bytes + Proposal::WRITE_OVERHEAD_BYTES
    }
}

type Keys<'a> = SmallVec<[Cow<'a, Key>; 1]>;

/// Commits `writes` as one, and gives their complete keys. Of writes to one key, the last counts.
fn commit<'a>(
    store: &Store,
    confinement: &Confinement,
    writes: &[Write<'a>],
) -> Result<(Keys<'a>, CommitNumber)> {
    if writes.is_empty() {
        return store.check_writable().and_then(|()| Ok((Keys::new(), store.last_commit()?)));
    }
    loop {
        let mut keys = Keys::with_capacity(writes.len());
        let view = store.current_view()?;
        for write in writes {
            keys.push(write.check(&view.settings, confinement)?);
        }
        drop(view);
        complete_keys(store, writes, &mut keys)?;
        match commit_complete(store, writes, &keys) {
            // Another writer has put an entity under a fresh id, or changed one that is being saved.
            Err(Error::Conflict { .. })
                if writes.iter().any(|it| it.keep_unknown.is_some() || !it.key.is_complete()) => {}
            Err(Error::SettingsChanged) => {}
            outcome => return outcome.map(|number| (keys, number)),
        }
    }
}

/// Gives a fresh id to each key that the caller left without one.
#[inline]
fn complete_keys(store: &Store, writes: &[Write<'_>], keys: &mut Keys<'_>) -> Result<()> {
    if writes.iter().all(|write| write.key.is_complete()) {
        return Ok(());
    }
    let given = writes.iter().zip(&*keys).filter(|(write, _)| write.key.is_complete());
    let mut given: Vec<Key> = given.map(|(_, key)| Key::clone(key)).collect();
    given.sort_unstable();
    let mut ids = store.fresh_ids();
    for (_, key) in writes.iter().zip(keys).filter(|(write, _)| !write.key.is_complete()) {
        let is_taken = |candidate: &Key| {
            let next_given = given.get(given.partition_point(|other| other < candidate));
            Ok(next_given.is_some_and(|other| other.starts_with(candidate))
                || is_in_use(store, candidate)?)
        };
        *key = Cow::Owned(ids.complete(key, is_taken)?);
    }
    Ok(())
}

/// Whether there is an entity under `key` or below it. A new entity must not adopt orphans either.
pub(super) fn is_in_use(store: &Store, key: &Key) -> Result<bool> {
    store.applied()?.has_subtree(key)
}

#[inline]
fn commit_complete(
    store: &Store,
    writes: &[Write<'_>],
    keys: &[Cow<'_, Key>],
) -> Result<CommitNumber> {
    let mut order: SmallVec<[usize; 16]> = (0..writes.len()).collect();
    if !keys.is_sorted_by(|left, right| left < right) {
        order.sort_unstable_by(|&left, &right| keys[left].cmp(&keys[right]).then(right.cmp(&left)));
        order.dedup_by_key(|position| &keys[*position]);
    }
    let mut proposal = Proposal::new(writes.iter().map(Write::size_bytes).sum());
    let mut conditions = Vec::new();
    for position in order {
        let (write, key) = (&writes[position], &*keys[position]);
        let expects = if write.key.is_complete() {
            write.expects
        } else {
            Some(Expectation::Unchanged(None))
        };
        conditions.extend(expects.map(|expects| Condition { key, expects }));
        let mut merged = None;
        if write.keep_unknown.is_some() {
            let (expects, stored) = read_for_save(store, key)?;
            conditions.push(Condition { key, expects });
            merged = stored.map(|stored| write.merged_with(key, &stored)).transpose()?.flatten();
        }
        let body = merged.as_ref().or(write.properties).map(Properties::body);
        proposal.write(key.encoded(), key.encoded_root().len(), body)?;
    }
    store.commit(&mut proposal, &conditions)
}

/// The entity that a write is to be worked out from, and the condition that it is still so.
pub(super) fn read_for_save(store: &Store, key: &Key) -> Result<(Expectation, Option<Properties>)> {
    let now = store.basis()?;
    let stored = unless_lost(now.get(key.encoded()))?
        .filter(|(_, it)| !now.has_expired(key.encoded(), it.body()));
    let (version, stored) = stored.unzip();
    Ok((Expectation::Unchanged(version), stored))
}

#[inline]
pub(super) fn commit_one(
    store: &Store,
    confinement: &Confinement,
    write: Write<'_>,
) -> Result<(Key, CommitNumber)> {
    let (mut keys, number) = commit(store, confinement, &[write])?;
    Ok((keys.pop().expect("each write has a key").into_owned(), number))
}

pub(super) fn commit_many(
    store: &Store,
    confinement: &Confinement,
    writes: &[Write<'_>],
) -> Result<Vec<Key>> {
    Ok(commit(store, confinement, writes)?.0.into_iter().map(Cow::into_owned).collect())
}

#[doc(hidden)]
pub fn with_puts<K: Borrow<Key>, P: Borrow<Properties>, T>(
    entities: impl IntoIterator<Item = (K, P)>,
    then: impl FnOnce(&[Write<'_>]) -> T,
) -> T {
    let entities: SmallVec<[(K, P); 16]> = entities.into_iter().collect();
    let writes =
        entities.iter().map(|(key, properties)| Write::put(key.borrow(), properties.borrow()));
    then(&writes.collect::<SmallVec<[_; 16]>>())
}

#[doc(hidden)]
pub fn with_deletes<T>(
    keys: impl IntoIterator<Item: Borrow<Key>>,
    then: impl FnOnce(&[Write<'_>]) -> T,
) -> T {
    let keys: Vec<_> = keys.into_iter().collect();
    then(&keys.iter().map(|key| Write::delete(key.borrow())).collect::<Vec<_>>())
}

/// What `get` finds, after inserting what `create` makes if it finds nothing.
pub fn get_or_insert(
    get: impl Fn() -> Result<Option<Entity>>,
    create: impl FnOnce() -> Result<Properties>,
    insert: impl Fn(&Properties) -> Result<(Key, CommitNumber)>,
) -> Result<Entity> {
    if let Some(entity) = get()? {
        return Ok(entity);
    }
    let properties = create()?;
    loop {
        match insert(&properties) {
            Ok((key, version)) => return Ok(Entity { key, version, properties, selected: None }),
            Err(Error::AlreadyExists { .. }) => {}
            Err(other) => return Err(other),
        }
        if let Some(entity) = get()? {
            return Ok(entity);
        }
    }
}

impl Db {
    #[inline]
    pub(crate) fn write_one(&self, write: Write<'_>) -> Result<(Key, CommitNumber)> {
        commit_one(&self.store, &self.confinement, write)
    }

    pub(crate) fn write_all(&self, writes: &[Write<'_>]) -> Result<Vec<Key>> {
        commit_many(&self.store, &self.confinement, writes)
    }

    /// Creates or replaces the entity under `key`, and gives the complete key.
    ///
    /// A key with neither name nor id gets an id that has never been handed out, and under which
    /// nothing is or has been stored. Ids have 16 digits. They usually rise, and nothing may rely on that.
    #[inline]
    pub fn put(&self, key: &Key, properties: &Properties) -> Result<Key> {
        Ok(self.write_one(Write::put(key, properties))?.0)
    }

    /// Puts all of `entities` or none, and gives their complete keys in the same order. This is not
    /// a transaction, so under either rule set it may span groups. If a key repeats, the last counts.
    pub fn put_many<K: Borrow<Key>, P: Borrow<Properties>>(
        &self,
        entities: impl IntoIterator<Item = (K, P)>,
    ) -> Result<Vec<Key>> {
        with_puts(entities, |writes| self.write_all(writes))
    }

    /// Like [`put`](Self::put), and fails with [`Error::AlreadyExists`] rather than replace.
    pub fn insert(&self, key: &Key, properties: &Properties) -> Result<Key> {
        Ok(self.write_one(Write::put(key, properties).expecting(Expectation::Absent))?.0)
    }

    /// Like [`put`](Self::put), and fails with [`Error::NotFound`] rather than create.
    pub fn update(&self, key: &Key, properties: &Properties) -> Result<()> {
        self.write_one(Write::put(key, properties).expecting(Expectation::Present)).map(drop)
    }

    /// Replaces the entity only if it is still at `version`, and gives its new version. Otherwise
    /// it fails with [`Error::VersionMismatch`]. This suits an edit that outlasts any transaction.
    ///
    /// ```
    /// # use kindred_db::{Db, Error, Key, Properties};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let page = db.put(&Key::name("Page", "home")?, &Properties::new().with("text", "Hello"))?;
    /// let shown = db.get(&page)?.unwrap().version;
    ///
    /// db.put_if_version(&page, &Properties::new().with("text", "Hello, Ann"), shown)?;
    /// let late = db.put_if_version(&page, &Properties::new().with("text", "Hello, Bo"), shown);
    /// assert!(matches!(late, Err(Error::VersionMismatch { .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn put_if_version(
        &self,
        key: &Key,
        properties: &Properties,
        version: CommitNumber,
    ) -> Result<CommitNumber> {
        Ok(self.write_one(Write::put(key, properties).expecting(Expectation::Version(version)))?.1)
    }

    /// The entity under `key`, after putting the one that `create` makes if there is none.
    /// Of racing calls exactly one puts, and the others get what it put.
    pub fn get_or_insert_with(
        &self,
        key: &Key,
        create: impl FnOnce() -> Properties,
    ) -> Result<Entity> {
        self.get_or_try_insert(key, || Ok(create()))
    }

    pub(super) fn get_or_try_insert(
        &self,
        key: &Key,
        create: impl FnOnce() -> Result<Properties>,
    ) -> Result<Entity> {
        let insert = |properties: &Properties| {
            self.write_one(Write::put(key, properties).expecting(Expectation::Absent))
        };
        get_or_insert(|| self.get(key), create, insert)
    }

    /// Deletes the entity under `key`, if there is one. Its descendants stay.
    pub fn delete(&self, key: &Key) -> Result<()> {
        commit(&self.store, &self.confinement, &[Write::delete(key)]).map(drop)
    }

    /// Deletes the entities under all of `keys` or none. Like [`put_many`](Self::put_many), it may
    /// span groups.
    pub fn delete_many(&self, keys: impl IntoIterator<Item: Borrow<Key>>) -> Result<()> {
        with_deletes(keys, |writes| commit(&self.store, &self.confinement, writes).map(drop))
    }

    /// Deletes the entity only if it is still at `version`. Otherwise it fails with
    /// [`Error::VersionMismatch`].
    pub fn delete_if_version(&self, key: &Key, version: CommitNumber) -> Result<()> {
        commit(
            &self.store,
            &self.confinement,
            &[Write::delete(key).expecting(Expectation::Version(version))],
        )
        .map(drop)
    }

    /// Completes the key `incomplete` with `count` fresh ids, at most 2²⁰, and stores no entity.
    pub fn allocate_ids(&self, incomplete: &Key, count: usize) -> Result<Vec<Key>> {
        if incomplete.is_complete() {
            return Err(Error::unusable(incomplete, "it already has a name or an id"));
        } else if count > MAX_ALLOCATED_IDS {
            return Err(Error::unusable(
                incomplete,
                format!("at most {MAX_ALLOCATED_IDS} ids can be allocated in one call"),
            ));
        }
        let key =
            self.confinement.writable_key(&self.store.current_view()?.settings, incomplete)?;
        let mut ids = self.store.fresh_ids();
        let allocate = |_| ids.complete(&key, |candidate| is_in_use(&self.store, candidate));
        let keys: Vec<Key> = (0..count).map(allocate).collect::<Result<_>>()?;
        keys.last().and_then(Key::as_id).inspect(|&id| self.store.wait_for_clock(id, count));
        Ok(keys)
    }

    /// Makes sure that none of `ids` is handed out from now on, for any kind or parent. Use it for
    /// ids that entities will be given later, or that are in use outside the store.
    pub fn reserve_ids(&self, ids: RangeInclusive<i64>) -> Result<()> {
        self.confinement.require_whole_store("the ids that all namespaces share")?;
        self.store.reserve_ids(vec![ids.into_inner()])
    }
}
