//! A query's results as a table.

use std::fmt;
use std::iter::FusedIterator;

use kindred_format::entity::Properties;
use kindred_format::index::KEY_PROPERTY;

use super::Results;
use super::queries::timed;
use crate::Result;
use crate::query::{self, Explanation, Query, Source, Summary};

/// An iterator over the rows of a query that has groups, figures or selected properties, all from one
/// snapshot. After an error it gives nothing more.
///
/// Each row has its values under the names of the [`columns`](Self::columns), and
/// [`Properties::to_serde`] reads it into a struct. A selected property that an entity lacks is left out.
#[must_use = "a query reads nothing until its rows are iterated"]
pub struct Rows {
    columns: Vec<String>,
    origin: Origin,
    has_failed: bool,
}

enum Origin {
    Selection(Results),
    Summary(Box<Summary>),
}

impl Rows {
    pub(super) fn new(query: &Query, source: Source, budget_bytes: u64) -> Result<Self> {
        let (columns, origin) = if query.has_figures() {
            let summary = timed(source, |source| Summary::new(query, source, budget_bytes))?;
            (summary.columns.clone(), Origin::Summary(summary.into()))
        } else {
            let results = Results::new(query, source, budget_bytes)?;
            let whole =
                || query::invalid("rows need selected properties, groups or figures; use `query`");
            let selected = results.execution.selected().ok_or_else(whole)?;
            let columns =
                if selected.is_empty() { vec![KEY_PROPERTY.to_owned()] } else { selected.to_vec() };
            (columns, Origin::Selection(results))
        };
        Ok(Self { columns, origin, has_failed: false })
    }

    /// The names of the columns, in the order that the query asks for them.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The plan, and what has been read until now.
    pub fn explain(&self) -> Explanation {
        match &self.origin {
            Origin::Selection(results) => results.explain(),
            Origin::Summary(summary) => summary.explain(),
        }
    }
}

impl Iterator for Rows {
    type Item = Result<Properties>;

    fn next(&mut self) -> Option<Self::Item> {
        let has_key = self.columns.iter().any(|name| name == KEY_PROPERTY);
        let row = match &mut self.origin {
            _ if self.has_failed => return None,
            Origin::Summary(summary) => summary.next().transpose()?,
            Origin::Selection(results) => results.next()?.map(|entity| match has_key {
                true => entity.properties.with(KEY_PROPERTY, entity.key),
                false => entity.properties,
            }),
        };
        self.has_failed = row.is_err();
        Some(row)
    }
}

impl FusedIterator for Rows {}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("columns", &self.columns).finish_non_exhaustive()
    }
}
