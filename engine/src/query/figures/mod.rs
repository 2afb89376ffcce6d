//! Figures about a query's results, or about groups of them.

mod groups;
mod sum;
mod summary;
mod tally;

use kindred_format::entity::Value;

#[cfg(feature = "internals")]
pub use self::groups::Figures;
use self::groups::Groups;
pub(crate) use self::summary::Summary;
pub use self::tally::Aggregate;
use super::{Explanation, Query, Source, invalid};
use crate::{Error, Result};

/// The value of each of `aggregates` over the results of `query`, and how they were found.
pub(crate) fn aggregate(
    query: &Query,
    aggregates: &[Aggregate],
    source: Source,
    sort_budget_bytes: u64,
) -> Result<(Vec<Value<'static>>, Explanation)> {
    if query.has_figures() {
        return Err(invalid("the query has groups or figures of its own; run it with `rows`"));
    }
    let mut groups = Groups::new(query, &[], aggregates.to_vec(), source, sort_budget_bytes)?;
    let values = groups
        .next()
        .map_err(|error| of_whole_budget(error, sort_budget_bytes))?
        .into_iter()
        .flatten()
        .map(|figure| figure.value);
    Ok((values.collect(), groups.explanation))
}

/// Each step has a share of the budget, which is not what its user has set.
fn of_whole_budget(error: Error, budget_bytes: u64) -> Error {
    match error {
        Error::SortTooLarge { indexes, .. } => Error::SortTooLarge { budget_bytes, indexes },
        other => other,
    }
}
