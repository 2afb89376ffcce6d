//! The handle.

use std::borrow::Borrow;
use std::fmt;
use std::path::Path;

use kindred_db::internals::errors::unsupported;
use kindred_db::internals::{self, Expectation, Write, model};
use kindred_db::{
    Aggregate, Change, Collation, CommitNumber, Db, Entity, Error, Index, Key, Model,
};
use kindred_db::{Properties, Query, Result, Value};

use crate::options::Address;
use crate::query::{self, OwnWrites};
use crate::remote::{Atomicity, Remote};
use crate::{Options, Results, Transaction, transaction};

/// A store on this machine or on Cloud Datastore. It is cheap to clone, and its calls block and may come from any thread.
///
/// The calls mean what those of [`Db`] do. A write whose answer is lost fails with
/// [`Error::OutcomeUnknown`], and is never sent again.
#[derive(Clone)]
pub struct Store(pub(crate) Place);

#[derive(Clone)]
pub(crate) enum Place {
    Local(Db),
    Remote(Remote),
}

impl Options {
    /// Like [`Store::open`], with these options.
    pub fn open(&self, place: impl AsRef<Path>) -> Result<Store> {
        Ok(Store(match Address::parse(place.as_ref())? {
            Some(address) => Place::Remote(Remote::connect(address, self)?),
            None => Place::Local(self.local.open(place)?),
        }))
    }
}

impl From<Db> for Store {
    fn from(db: Db) -> Self {
        Self(Place::Local(db))
    }
}

impl Store {
    /// Opens the folder at a path, creating it if need be, or the database at `datastore://PROJECT[/DATABASE]`.
    pub fn open(place: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(place)
    }

    /// The engine's own handle, for all that only a local store can do.
    pub fn local(&self) -> Option<&Db> {
        if let Place::Local(db) = &self.0 { Some(db) } else { None }
    }

    /// See [`Db::close`]. Datastore needs no closing.
    pub fn close(self) -> Result<()> {
        if let Place::Local(db) = self.0 { db.close() } else { Ok(()) }
    }

    pub(crate) fn write(&self, writes: &[Write<'_>]) -> Result<(Vec<Key>, CommitNumber)> {
        match &self.0 {
            Place::Local(db) => internals::write(db, writes),
            Place::Remote(remote) => remote.write(writes, Atomicity::AllOrNone),
        }
    }

    /// The entity, if any, under each of `keys`, in their order and from one snapshot.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: Borrow<Key>>,
    ) -> Result<Vec<Option<Entity>>> {
        match &self.0 {
            Place::Local(db) => db.get_many(keys),
            Place::Remote(remote) => {
                let keys = keys.into_iter().map(|key| remote.complete_key(key.borrow()));
                remote.snapshot().lookup(&keys.collect::<Result<Vec<_>>>()?)
            }
        }
    }

    /// Replaces the entity only if it is still at `version`, and gives its new version. See [`Db::put_if_version`].
    pub fn put_if_version(
        &self,
        key: &Key,
        properties: &Properties,
        version: CommitNumber,
    ) -> Result<CommitNumber> {
        Ok(self.write_one(Write::put(key, properties).expecting(Expectation::Version(version)))?.1)
    }

    /// Deletes the entity only if it is still at `version`.
    pub fn delete_if_version(&self, key: &Key, version: CommitNumber) -> Result<()> {
        self.write_one(Write::delete(key).expecting(Expectation::Version(version))).map(drop)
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

    /// The same for a model.
    pub fn load_or_insert_with<M: Model>(
        &self,
        key: &Key,
        create: impl FnOnce() -> M,
    ) -> Result<M> {
        model::check_kind::<M>(key)?;
        self.get_or_try_insert(key, || model::encode(key, &create()))?.to_model()
    }

    fn get_or_try_insert(
        &self,
        key: &Key,
        create: impl FnOnce() -> Result<Properties>,
    ) -> Result<Entity> {
        let insert = |properties: &Properties| {
            self.write_one(Write::put(key, properties).expecting(Expectation::Absent))
        };
        internals::get_or_insert(|| self.get(key), create, insert)
    }

    /// Completes the key `incomplete` with `count` fresh ids, and stores no entity.
    pub fn allocate_ids(&self, incomplete: &Key, count: usize) -> Result<Vec<Key>> {
        match &self.0 {
            Place::Local(db) => db.allocate_ids(incomplete, count),
            Place::Remote(remote) => remote.allocate_ids(incomplete, count),
        }
    }

    /// Makes sure that no fresh id makes one of `keys`. Datastore reserves keys, where [`Db::reserve_ids`] takes a range.
    pub fn reserve_ids(&self, keys: impl IntoIterator<Item: Borrow<Key>>) -> Result<()> {
        let mut keys = Vec::from_iter(keys.into_iter().map(|key| key.borrow().clone()));
        keys.iter().try_for_each(internals::check_complete)?;
        keys.retain(|key| key.as_id().is_some());
        match &self.0 {
            Place::Local(db) => internals::reserve_ids(db, keys.iter().filter_map(Key::as_id)),
            Place::Remote(remote) => remote.reserve_ids(&keys),
        }
    }

    /// Runs `work` in a transaction and commits it, running it again after each conflict. See [`Db::transact`].
    ///
    /// On Datastore it is retried until the [timeout](Options::timeout). There, a write through the `Store` from
    /// inside `work` waits for the locks of what `work` has read.
    pub fn transact<T, E: From<Error>>(
        &self,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        match &self.0 {
            Place::Local(db) => {
                db.transact(|tx| work(&mut Transaction(transaction::Place::Local(tx))))
            }
            Place::Remote(remote) => Ok(remote
                .transact(|own| work(&mut Transaction(transaction::Place::Remote(own))))?
                .0),
        }
    }

    /// Runs `query` on the store as it is now. Later writes do not disturb its results.
    pub fn query(&self, query: impl Borrow<Query>) -> Result<Results> {
        let query = query.borrow();
        match &self.0 {
            Place::Local(db) => db.query(query).map(Results::local),
            Place::Remote(remote) => Results::remote(remote.snapshot(), query, OwnWrites::new()),
        }
    }

    /// The value of each of `aggregates` over the results of `query`.
    pub fn aggregate(
        &self,
        query: impl Borrow<Query>,
        aggregates: &[Aggregate],
    ) -> Result<Vec<Value<'static>>> {
        match &self.0 {
            Place::Local(db) => db.aggregate(query, aggregates),
            Place::Remote(remote) => {
                query::aggregate(remote.snapshot(), query.borrow(), aggregates, OwnWrites::new())
            }
        }
    }

    /// Makes `change` to every result of `query` in one commit, and says how many there were.
    pub fn change(&self, query: impl Borrow<Query>, change: &Change) -> Result<u64> {
        match &self.0 {
            Place::Local(db) => db.change(query, change),
            Place::Remote(_) => self.transact(|tx| tx.change(query.borrow(), change)),
        }
    }

    /// Deletes the entity under `ancestor` and all its descendants in one commit, and says how many there were.
    pub fn delete_tree(&self, ancestor: &Key) -> Result<u64> {
        match &self.0 {
            Place::Local(db) => db.delete_tree(ancestor),
            Place::Remote(_) => self.transact(|tx| tx.delete_tree(ancestor)),
        }
    }

    /// See [`Db::create_index`]. Datastore takes its indexes from `index.yaml`, so there this does nothing, and a query that
    /// lacks one fails with [`Error::MissingIndex`]. It refuses an index that is unique or for expiry.
    pub fn create_index(&self, index: Index) -> Result<()> {
        match &self.0 {
            Place::Local(db) => db.create_index(index).map(drop),
            Place::Remote(_) => check_index(&index),
        }
    }
}

type Runner = Box<dyn Fn(&Query) -> Result<Results>>;

/// For the `kindred` command.
#[doc(hidden)]
impl Store {
    pub fn collation(&self) -> Result<Collation> {
        match &self.0 {
            Place::Local(db) => Ok(db.settings()?.collation),
            Place::Remote(remote) => Ok(remote.collation),
        }
    }

    pub fn project(&self) -> Result<Option<String>> {
        match &self.0 {
            Place::Local(db) => Ok(db.settings()?.project),
            Place::Remote(remote) => Ok(Some(remote.project().to_owned())),
        }
    }

    /// Runs queries that all see the same state.
    pub fn snapshot(&self) -> Result<Runner> {
        Ok(match &self.0 {
            Place::Local(db) => {
                let snapshot = db.snapshot()?;
                Box::new(move |query| snapshot.query(query).map(Results::local))
            }
            Place::Remote(remote) => {
                let reader = remote.snapshot();
                Box::new(move |query| Results::remote(reader.clone(), query, OwnWrites::new()))
            }
        })
    }
}

pub(crate) fn check_index(index: &Index) -> Result<()> {
    if index.is_unique() {
        Err(unsupported(format!(
            "Datastore cannot keep the index {index}; make the value the name of a key, and insert that in the same transaction"
        )))
    } else if index.is_expiry() {
        Err(unsupported(format!(
            "Datastore cannot keep the index {index}; give it a TTL policy, which deletes later, and filter by the time"
        )))
    } else {
        Ok(())
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(db) => f.debug_tuple("Store").field(db).finish(),
            Place::Remote(remote) => f.debug_tuple("Store").field(&remote.ids()).finish(),
        }
    }
}
