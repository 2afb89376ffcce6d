//! The calls that run queries. They are the same on every handle.

use std::borrow::Borrow;

use kindred_format::entity::Value;
use kindred_format::key::{Partition, stored};

use super::{Db, Results, Snapshot, Transaction};
use crate::Result;
use crate::query::{self, Aggregate, Execution, Explanation, Purpose, Query, Source};

macro_rules! queries {
    ($(#[$doc:meta])* $handle:ident, $($receiver:tt)+) => {
        impl $handle {
            $(#[$doc])*
            #[inline]
            pub fn query(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<Results> {
                let (source, budget) = self.source_for(query.borrow())?;
                Execution::new(query.borrow(), source, budget, Purpose::Listing).map(Results::new)
            }

            /// The value of each of `aggregates` over the results of `query`, from one pass.
            pub fn aggregate(
                self: $($receiver)+ Self,
                query: impl Borrow<Query>,
                aggregates: &[Aggregate],
            ) -> Result<Vec<Value<'static>>> {
                Ok(self.explain_aggregate(query, aggregates)?.0)
            }

            /// The same, with the plan and what was read.
            pub fn explain_aggregate(
                self: $($receiver)+ Self,
                query: impl Borrow<Query>,
                aggregates: &[Aggregate],
            ) -> Result<(Vec<Value<'static>>, Explanation)> {
                let (source, budget) = self.source_for(query.borrow())?;
                query::aggregate(query.borrow(), aggregates, source, budget)
            }

            /// How many results `query` has.
            pub fn count(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<u64> {
                let count = self.aggregate(query, &[Aggregate::Count])?.remove(0);
                Ok(count.as_i64().expect("a count is an integer").cast_unsigned())
            }

            /// The sum of the numbers under `property`: an integer if all are and it fits, and
            /// otherwise a double. See [`Aggregate`].
            pub fn sum(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Value<'static>> {
                Ok(self.aggregate(query, &[Aggregate::Sum(property.to_owned())])?.remove(0))
            }

            /// The mean of the numbers under `property`, if there are any. See [`Aggregate`].
            pub fn average(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Option<f64>> {
                Ok(self.aggregate(query, &[Aggregate::Average(property.to_owned())])?[0].as_f64())
            }

            /// Runs `query` to its end, and gives its plan, what it read, and any index that would help.
            pub fn explain(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<Explanation> {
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
    /// Classic rules allow no query in a transaction. Under modern rules it needs an ancestor, whose
    /// group then counts as read, unless the transaction is read-only.
    Transaction, &mut
}

impl Db {
    #[inline]
    fn source_for(&self, _: &Query) -> Result<(Source, u64)> {
        Ok((self.store.acknowledged()?.into(), self.store.options.sort_budget_bytes))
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
    fn source_for(&self, _: &Query) -> Result<(Source, u64)> {
        Ok((self.moment.clone().into(), self.sort_budget_bytes))
    }

    /// See [`Db::kinds`].
    pub fn kinds(&self, namespace: &str) -> Result<Vec<String>> {
        self.moment.view.check_process()?;
        query::kinds(&self.moment, &stored::partition_prefix(Partition::new("", "", namespace)?))
    }

    /// See [`Db::namespaces`].
    pub fn namespaces(&self) -> Result<Vec<String>> {
        self.moment.view.check_process()?;
        query::namespaces(&self.moment, "", "")
    }
}
