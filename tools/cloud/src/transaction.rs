//! A transaction in either place.

use std::borrow::Borrow;
use std::fmt;

use kindred_db::internals::errors::unsupported;
use kindred_db::internals::{Write, check_change, preview, write_in};
use kindred_db::{Aggregate, Change, CommitNumber, Entity, Key, Query, Result, Value};
use kindred_wire::limits::MAX_REQUEST_BYTES;

use crate::Results;
use crate::query;
use crate::remote::Work;

/// What [`Store::transact`](crate::Store::transact) gives its closure. It is serializable, and reads its own writes.
pub struct Transaction<'a>(pub(crate) Place<'a>);

pub(crate) enum Place<'a> {
    Local(&'a mut kindred_db::Transaction),
    Remote(&'a mut Work),
}

impl Transaction<'_> {
    pub(crate) fn write(&mut self, writes: &[Write<'_>]) -> Result<(Vec<Key>, CommitNumber)> {
        match &mut self.0 {
            Place::Local(tx) => write_in(tx, writes),
            Place::Remote(work) => Ok((work.write(writes)?, CommitNumber::ZERO)),
        }
    }

    /// The entity, if any, under each of `keys`, in their order.
    pub fn get_many(
        &mut self,
        keys: impl IntoIterator<Item: Borrow<Key>>,
    ) -> Result<Vec<Option<Entity>>> {
        match &mut self.0 {
            Place::Local(tx) => tx.get_many(keys),
            Place::Remote(work) => work.get_many(Vec::from_iter(keys).iter().map(Borrow::borrow)),
        }
    }

    /// Runs `query` on what the transaction sees, with its writes until now.
    pub fn query(&mut self, query: impl Borrow<Query>) -> Result<Results> {
        let query = query.borrow();
        match &mut self.0 {
            Place::Local(tx) => tx.query(query).map(Results::local),
            Place::Remote(work) => Results::remote(work.reader()?, query, work.own_writes()),
        }
    }

    /// The value of each of `aggregates` over the results of `query`.
    pub fn aggregate(
        &mut self,
        query: impl Borrow<Query>,
        aggregates: &[Aggregate],
    ) -> Result<Vec<Value<'static>>> {
        match &mut self.0 {
            Place::Local(tx) => tx.aggregate(query, aggregates),
            Place::Remote(work) => {
                query::aggregate(work.reader()?, query.borrow(), aggregates, work.own_writes())
            }
        }
    }

    /// Makes `change` to every result of `query`, and says how many there were.
    pub fn change(&mut self, query: impl Borrow<Query>, change: &Change) -> Result<u64> {
        if let Place::Local(tx) = &mut self.0 {
            return tx.change(query, change);
        }
        check_change(change, query.borrow())?;
        let (mut changed, mut size_bytes) = (Vec::new(), 0);
        for found in self.query(query)? {
            let Entity { key, properties, .. } = found?;
            let new = preview(change, &key, &properties)?;
            size_bytes += kindred_format::entity::datastore_key_bytes(&key)
                + new.as_ref().map_or(0, |new| new.size_bytes());
            if size_bytes > MAX_REQUEST_BYTES {
                return Err(unsupported(format!(
                    "a commit can take at most {MAX_REQUEST_BYTES} bytes; give the query a limit, and repeat it"
                )));
            }
            changed.push((key, new));
        }
        let writes = changed
            .iter()
            .map(|(key, new)| new.as_ref().map_or(Write::delete(key), |new| Write::put(key, new)));
        self.write(&Vec::from_iter(writes)).map(|_| changed.len() as u64)
    }

    /// Deletes the entity under `ancestor` and all its descendants, and says how many there were.
    pub fn delete_tree(&mut self, ancestor: &Key) -> Result<u64> {
        match &mut self.0 {
            Place::Local(tx) => tx.delete_tree(ancestor),
            Place::Remote(_) => {
                self.change(Query::kindless().ancestor(ancestor), &Change::delete())
            }
        }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
