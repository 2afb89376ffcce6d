//! Conditions on an entity's properties and key.

use std::fmt;

use kindred_format::entity::Property;
use serde::Serialize;

/// The most levels of AND within OR, and OR within AND.
pub(super) const MAX_FILTER_DEPTH: usize = 32;

/// How a property is compared with a value.
///
/// An array matches if any of its elements does. All inequalities on one property must be met by
/// the same element. A missing property acts as null, except under Datastore's collation, where it
/// matches only [`Missing`](Self::Missing).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// Equal to the value.
    Eq,
    /// Of any other value, whatever its type. As in SQL that leaves out null, except under Datastore's collation.
    Ne,
    /// Below the value.
    Lt,
    /// Below the value, or equal to it.
    Le,
    /// Above the value.
    Gt,
    /// Above the value, or equal to it.
    Ge,
    /// Equal to an element of the value, which is an array.
    In,
    /// Equal to no element of the value, which is an array.
    NotIn,
    /// For `__key__`: the given key, or a descendant of it.
    HasAncestor,
    /// For `__key__`: a direct child of the given key.
    HasParent,
    /// A text that fits the pattern, in which `%` is any text, `_` any character, and a backslash makes the
    /// next one plain. The letters A to Z match in either case.
    Like,
    /// A text that does not fit the pattern.
    NotLike,
    /// With `true`, the entity has no value for the property, not even null. With `false`, it has one.
    Missing,
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eq => "=",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::In => "IN",
            Self::NotIn => "NOT IN",
            Self::HasAncestor => "HAS ANCESTOR",
            Self::HasParent => "HAS PARENT",
            Self::Like => "LIKE",
            Self::NotLike => "NOT LIKE",
            Self::Missing => "IS MISSING",
        })
    }
}

/// A comparison, or several joined by AND and OR, for [`Query::matching`](crate::Query::matching).
///
/// ```
/// # use kindred_db::{Filter, Op, Query};
/// let urgent = Filter::new("priority", Op::Ge, 4);
/// let overdue = Filter::all([Filter::new("open", Op::Eq, true), Filter::new("age", Op::Gt, 30)]);
/// let query = Query::kind("Ticket").matching(Filter::any([urgent, overdue]));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub(super) node: Node,
    depth: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node {
    Comparison(Comparison),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    /// Why no query with this filter can be run.
    Invalid(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Comparison {
    pub property: String,
    pub op: Op,
    pub value: Property<'static>,
}

impl Filter {
    /// Compares `property`, which may be a dotted path or `__key__`, with `value`.
    pub fn new(property: &str, op: Op, value: impl Serialize) -> Self {
        match Property::from_serde(&value) {
            Ok(value) => Self::comparing(property, op, value),
            Err(cause) => Self::invalid(format!("in the filter {property} {op} …, {cause}")),
        }
    }

    pub(super) fn invalid(reason: String) -> Self {
        Self { node: Node::Invalid(reason), depth: 0 }
    }

    pub(crate) fn comparing<'a>(property: &str, op: Op, value: impl Into<Property<'a>>) -> Self {
        let (property, value) = (property.to_owned(), value.into().into_owned());
        Self { node: Node::Comparison(Comparison { property, op, value }), depth: 0 }
    }

    /// Matches what all of `filters` match.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::joining(filters, Node::All)
    }

    /// Matches what any of `filters` matches.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::joining(filters, Node::Any)
    }

    fn joining(filters: impl IntoIterator<Item = Self>, join: fn(Vec<Self>) -> Node) -> Self {
        let is_all = matches!(join(Vec::new()), Node::All(_));
        let (mut parts, mut depth) = (Vec::new(), 0);
        for filter in filters {
            match (filter.node, is_all) {
                (Node::All(inner), true) | (Node::Any(inner), false) => {
                    depth = depth.max(filter.depth);
                    parts.extend(inner);
                }
                (node, _) => {
                    depth = depth.max(filter.depth + 1);
                    parts.push(Self { node, ..filter });
                }
            }
        }
        match <[Self; 1]>::try_from(parts) {
            Ok([only]) => only,
            // A deeper one could not be walked or dropped safely.
            Err(_) if depth > MAX_FILTER_DEPTH => Self::invalid(format!(
                "AND and OR cannot be nested more than {MAX_FILTER_DEPTH} levels deep"
            )),
            Err(parts) => Self { node: join(parts), depth },
        }
    }

    /// The first of the filter's comparisons for which `find` has an answer.
    pub(super) fn find_map<'a, T>(
        &'a self,
        find: &impl Fn(&'a Comparison) -> Option<T>,
    ) -> Option<T> {
        match &self.node {
            Node::Comparison(comparison) => find(comparison),
            Node::All(parts) | Node::Any(parts) => {
                parts.iter().find_map(|part| part.find_map(find))
            }
            Node::Invalid(_) => None,
        }
    }
}
