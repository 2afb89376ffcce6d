//! The calls that run queries. They are the same on every handle.

use std::borrow::Borrow;
use std::sync::Arc;

use kindred_format::entity::Value;

use super::{Db, Results, Rows, Snapshot, Transaction};
use crate::Result;
use crate::meter::Call;
use crate::query::{self, Aggregate, Explanation, Query, Source};

/// Runs `query`, which has its result when it returns, and counts it.
pub(super) fn timed<T>(source: Source, query: impl FnOnce(Source) -> Result<T>) -> Result<T> {
    let meters = Arc::clone(&source.moment.view.meters);
    let timer = meters.start(Call::Query);
    query(source).inspect(|_| meters.stop(timer))
}

pub(crate) fn aggregate(
    query: &Query,
    aggregates: &[Aggregate],
    source: Source,
    budget_bytes: u64,
) -> Result<(Vec<Value<'static>>, Explanation)> {
    timed(source, |source| query::aggregate(query, aggregates, source, budget_bytes))
}

macro_rules! queries {
    ($(#[$doc:meta])* $handle:ident, $($receiver:tt)+) => {
        impl $handle {
            $(#[$doc])*
            #[inline]
            pub fn query(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<Results> {
                self.with_source(query.borrow(), |query, source, budget_bytes| {
                    Results::new(query, source, budget_bytes)
                })
            }

            /// Runs a query that has [groups](Query::group_by), [figures](Query::figure) or
            /// [selected properties](Query::select), and gives its rows.
            pub fn rows(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<Rows> {
                self.with_source(query.borrow(), Rows::new)
            }

            /// The value of each of `aggregates` over the results of `query`.
            pub fn aggregate(
                self: $($receiver)+ Self,
                query: impl Borrow<Query>,
                aggregates: &[Aggregate],
            ) -> Result<Vec<Value<'static>>> {
                self.with_source(query.borrow(), |query, source, budget_bytes| {
                    Ok(aggregate(query, aggregates, source, budget_bytes)?.0)
                })
            }

            /// How many results `query` has.
            pub fn count(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<u64> {
                let count = self.aggregate(query, &[Aggregate::Count])?.remove(0);
                Ok(count.as_i64().expect("a count is an integer").cast_unsigned())
            }

            /// The sum of the numbers under `property`. See [`Aggregate::Sum`].
            pub fn sum(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Value<'static>> {
                Ok(self.aggregate(query, &[Aggregate::Sum(property.to_owned())])?.remove(0))
            }

            /// The mean of the numbers under `property`, if there are any. See [`Aggregate`].
            pub fn average(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Option<f64>> {
                Ok(self.aggregate(query, &[Aggregate::Average(property.to_owned())])?[0].as_f64())
            }

            /// Runs `query` to its end, and gives its plan, what it read, and any index that would help.
            pub fn explain(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<Explanation> {
                if query.borrow().has_figures() {
                    let mut rows = self.rows(query)?;
                    return rows.by_ref().try_for_each(|row| row.map(drop)).map(|()| rows.explain());
                }
                let mut results = self.query(query)?;
                results.by_ref().try_for_each(|found| found.map(drop))?;
                Ok(results.explain())
            }
        }
    };
}

queries! {
    /// Runs `query` on the store as it is now. Later writes do not disturb its results.
    Db, &
}
queries! {
    /// Runs `query` on the snapshot.
    Snapshot, &
}
queries! {
    /// Runs `query` on the transaction's snapshot and its writes until now.
    ///
    /// Classic rules allow no query in a transaction. With an ancestor, that group counts as read. Any other
    /// query is run again at the commit, which conflicts if the results have changed. Other writers wait
    /// meanwhile, so such a query should have an index.
    Transaction, &mut
}

impl Db {
    #[inline]
    fn with_source<T>(
        &self,
        query: &Query,
        run: impl FnOnce(&Query, Source, u64) -> Result<T>,
    ) -> Result<T> {
        let source = self.store.acknowledged()?.into();
        run(&*self.confinement.query(query)?, source, self.store.options.sort_budget_bytes)
    }

    /// The kinds that have an entity in `namespace`, in order. The default namespace is `""`.
    pub fn kinds(&self, namespace: &str) -> Result<Vec<String>> {
        self.snapshot()?.kinds(namespace)
    }

    /// The namespaces that have an entity, in order.
    pub fn namespaces(&self) -> Result<Vec<String>> {
        self.snapshot()?.namespaces()
    }
}

impl Snapshot {
    #[inline]
    pub(crate) fn with_source<T>(
        &self,
        query: &Query,
        run: impl FnOnce(&Query, Source, u64) -> Result<T>,
    ) -> Result<T> {
        run(&*self.confinement.query(query)?, self.moment.clone().into(), self.sort_budget_bytes)
    }

    /// See [`Db::kinds`].
    pub fn kinds(&self, namespace: &str) -> Result<Vec<String>> {
        self.moment.view.check_process()?;
        query::kinds(&self.moment, &self.confinement.keys_of(namespace)?.start)
    }

    /// See [`Db::namespaces`].
    pub fn namespaces(&self) -> Result<Vec<String>> {
        self.moment.view.check_process()?;
        let mut all = query::namespaces(&self.moment, "", "")?;
        all.retain(|name| self.confinement.namespace(name).is_ok_and(|meant| meant == name));
        Ok(all)
    }
}
