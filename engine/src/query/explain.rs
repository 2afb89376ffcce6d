//! What a query did, for people.

use std::fmt;

use kindred_format::index::{Index, KEY_PROPERTY, Stage};

use super::plan::{Access, ideal_index};
use super::run::Context;
use crate::record::Direction;

/// How a query was run, from [`Db::explain`](crate::Db::explain). `Display` gives all of it as text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The steps of the plan, in words that may change from one release to the next.
    pub plan: Vec<String>,
    /// The indexes that were read.
    pub indexes_used: Vec<Index>,
    /// The indexes that would save reading or sorting, and that the store does not have ready.
    pub indexes_to_add: Vec<Index>,
    /// How many index entries were read.
    pub index_entries_read: u64,
    /// How many entities were read, of any kind, deleted ones included.
    pub entities_read: u64,
    /// The most memory that sorting and grouping took.
    pub sort_bytes: u64,
    /// How many results were given.
    pub results: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub is_counting: bool,
    pub index_entries_read: u64,
    pub entities_read: u64,
    pub sort_bytes: u64,
    pub skipped: u64,
    pub results: u64,
}

impl Context {
    fn index_of(&self, access: &Access) -> Option<&Index> {
        access
            .index
            .map(|number| &self.source.moment.view.indexes.catalog.indexes[number].definition)
    }

    pub(super) fn missing_indexes(&self) -> Vec<Index> {
        let stored = &self.source.moment.view.indexes.catalog.indexes;
        let is_missing = |index: &Index| {
            let serves = |own: &Index| {
                (own.kind(), own.properties(), own.is_by_ancestor())
                    == (index.kind(), index.properties(), index.is_by_ancestor())
            };
            !stored
                .iter()
                .any(|own| serves(&own.definition) && matches!(own.stage, Stage::Ready(_)))
        };
        let ideal = |&branch: &usize| {
            ideal_index(&self.query, &self.query.branches[branch], self.needs_order)
        };
        distinct(self.plan.wanting.iter().filter_map(ideal).filter(is_missing))
    }

    fn describe(&self, access: &Access) -> String {
        let ranges = match access.spans.len() {
            1 => "one range".to_owned(),
            count => format!("{count} ranges"),
        };
        let entities =
            self.query.kind.as_ref().map_or("entities".into(), |kind| format!("{kind} entities"));
        let reading = match (self.index_of(access), access.is_narrowed) {
            (Some(index), true) => format!("read {ranges} of the index {index}"),
            (Some(index), false) => format!("read the index {index}"),
            (None, true) => format!("scan the {entities} in {ranges} of keys"),
            (None, false) => format!("scan all {entities}"),
        };
        format!("{reading}{}", if access.is_tight { "" } else { ", and filter" })
    }

    fn describe_sort(&self) -> Option<String> {
        let access = self.plan.accesses.first().filter(|_| self.needs_order)?;
        let columns = self.query.order.columns[access.ordered.len()..].iter().map(|column| {
            let name = column.slot.map_or(KEY_PROPERTY, |slot| self.query.slots.name(slot));
            format!("{name}{}", if column.direction == Direction::Backward { " DESC" } else { "" })
        });
        let what = if access.ordered.is_empty() { "sort" } else { "sort ties" };
        (!access.is_fully_ordered())
            .then(|| format!("{what} by {}", Vec::from_iter(columns).join(", ")))
    }
}

fn distinct(indexes: impl Iterator<Item = Index>) -> Vec<Index> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(indexes))
}

impl Explanation {
    pub(super) fn new(context: &Context, work: &Work) -> Self {
        let accesses = context.plan.accesses.iter();
        let reading = accesses.clone().map(|access| context.describe(access));
        Self {
            plan: reading.chain(context.describe_sort()).collect(),
            indexes_used: distinct(accesses.filter_map(|access| context.index_of(access).cloned())),
            indexes_to_add: context.missing_indexes(),
            index_entries_read: work.index_entries_read,
            entities_read: work.entities_read,
            sort_bytes: work.sort_bytes,
            results: work.results,
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Plan: {}", self.plan.join("; "))?;
        let Self { index_entries_read, entities_read, results, .. } = self;
        write!(
            f,
            "Index entries read: {index_entries_read}. Entities read: {entities_read}. Results: {results}."
        )?;
        if !self.indexes_to_add.is_empty() {
            f.write_str("\nThis would help, in index.yaml:\n\nindexes:")?;
        }
        self.indexes_to_add
            .iter()
            .try_for_each(|index| write!(f, "\n{}", index.to_yaml().trim_end()))
    }
}
