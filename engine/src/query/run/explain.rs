//! Puts a plan into words, and finds the indexes that would make it better.

use kindred_format::index::{Index, KEY_PROPERTY, Stage};

use super::Context;
use crate::query::explain::{Explanation, Work};
use crate::query::plan::{Access, ideal_index};
use crate::record::Direction;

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
