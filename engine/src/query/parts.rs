//! A query taken apart again, for Kindred's own tools.

use kindred_format::entity::Property;
use kindred_format::key::Partition;

use super::filter::{Comparison, Node};
use super::{Aggregate, Cursor, Filter, Op, Query};
use crate::record::Direction;

/// What a [`Query`] asks for, from [`Query::parts`].
#[derive(Clone, Debug, PartialEq)]
pub struct QueryParts<'a> {
    /// Where it looks, if that was named and is legal. See [`Query::namespace`].
    pub partition: Option<Partition<'a>>,
    /// `None` for all kinds.
    pub kind: Option<&'a str>,
    /// All of these must match.
    pub filters: &'a [Filter],
    /// The sort orders, of which the first counts most.
    pub order: Vec<SortOrder<'a>>,
    /// `None` for whole entities, and empty for keys only.
    pub selection: Option<&'a [String]>,
    /// See [`Query::distinct_on`].
    pub distinct_on: &'a [String],
    /// See [`Query::offset`].
    pub offset: u64,
    /// See [`Query::limit`].
    pub limit: Option<u64>,
    /// See [`Query::start_at`].
    pub start: Option<&'a Cursor>,
    /// See [`Query::end_at`].
    pub end: Option<&'a Cursor>,
    /// See [`Query::group_by`].
    pub group_by: &'a [String],
    /// See [`Query::figure`].
    pub figures: &'a [(String, Aggregate)],
    /// Whether it has either of those, or [`Query::having`].
    pub is_grouped: bool,
}

/// One of a query's sort orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortOrder<'a> {
    /// A property's name or dotted path, or `__key__`.
    pub property: &'a str,
    /// Whether the greatest value comes first.
    pub is_descending: bool,
}

/// The top level of a [`Filter`], from [`Filter::parts`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterParts<'a> {
    /// See [`Filter::new`].
    Comparison {
        /// A property's name or dotted path, or `__key__`.
        property: &'a str,
        /// How it is compared.
        op: Op,
        /// What it is compared with.
        value: &'a Property<'static>,
    },
    /// See [`Filter::all`].
    All(&'a [Filter]),
    /// See [`Filter::any`].
    Any(&'a [Filter]),
    /// Why no query with it can be run.
    Invalid(&'a str),
}

#[doc(hidden)]
impl Query {
    pub fn parts(&self) -> QueryParts<'_> {
        let order = self.order.iter().map(|(property, way)| SortOrder {
            property,
            is_descending: *way == Direction::Backward,
        });
        QueryParts {
            partition: self.partition.as_ref().and_then(|[project, database, namespace]| {
                Partition::new(project, database, namespace).ok()
            }),
            kind: self.kind.as_deref(),
            filters: &self.filters,
            order: order.collect(),
            selection: self.selection.as_deref(),
            distinct_on: &self.distinct_on,
            offset: self.offset,
            limit: self.limit,
            start: self.start.as_ref(),
            end: self.end.as_ref(),
            group_by: self.grouping.as_ref().map_or(&[], |grouping| &grouping.by),
            figures: self.grouping.as_ref().map_or(&[], |grouping| &grouping.figures),
            is_grouped: self.has_figures(),
        }
    }
}

#[doc(hidden)]
impl Filter {
    pub fn parts(&self) -> FilterParts<'_> {
        match &self.node {
            Node::Comparison(Comparison { property, op, value }) => {
                FilterParts::Comparison { property, op: *op, value }
            }
            Node::All(parts) => FilterParts::All(parts),
            Node::Any(parts) => FilterParts::Any(parts),
            Node::Invalid(reason) => FilterParts::Invalid(reason),
        }
    }
}
