//! Makes a change to every result of a query, in one commit.

use std::borrow::Borrow;

use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::limits::MAX_COMMIT_BYTES;

use super::transaction::retry;
use super::writes::Write;
use super::{Db, Transaction};
use crate::query::{self, Execution, Purpose};
use crate::{Change, Error, Query, Result};

impl Db {
    /// Makes `change` to every result of `query`, as `UPDATE` and `DELETE` do, and says how many there were.
    ///
    /// It is one serializable commit under either rule set, and changes all of them or none. So together
    /// they must fit the [limit on a commit](crate::limits::MAX_COMMIT_BYTES). For more, give the query a limit and
    /// repeat it, or use [`backfill`](Self::backfill) or [`delete_kind`](Self::delete_kind).
    pub fn change(&self, query: impl Borrow<Query>, change: &Change) -> Result<u64> {
        retry::as_one_commit(&self.store, &self.confinement, |tx| tx.change(query.borrow(), change))
    }
}

impl Transaction {
    /// Makes `change` to every result of `query`, and says how many there were. See [`Db::change`].
    pub fn change(&mut self, query: impl Borrow<Query>, change: &Change) -> Result<u64> {
        change.check(query.borrow())?;
        query::without_lost_indexes(|| self.change_once(query.borrow(), change))
    }

    fn change_once(&mut self, query: &Query, change: &Change) -> Result<u64> {
        let (mut changed, mut count, mut size_bytes) = (Vec::new(), 0, 0);
        let mut execution = self.with_source(query, |query, source, budget_bytes| {
            Execution::new(query, source, budget_bytes, Purpose::Summing)
        })?;
        execution.for_each(|key, _, body| {
            let key = Key::from_encoded(key)
                .ok_or_else(|| query::invalid("an entity's key is malformed"))?;
            let new = change.applied_to(&key, &Properties::from_body(body))?;
            count += 1;
            if new.as_ref().is_none_or(|new| new.body() != body) {
                size_bytes += key.encoded().len() + new.as_ref().map_or(0, Properties::size_bytes);
                changed.push((key, new));
            }
            if size_bytes > 2 * MAX_COMMIT_BYTES { Err(Error::CommitTooLarge) } else { Ok(()) }
        })?;
        let writes = changed
            .iter()
            .map(|(key, new)| Write { properties: new.as_ref(), ..Write::delete(key) });
        self.write_all(&Vec::from_iter(writes)).map(|_| count)
    }
}
