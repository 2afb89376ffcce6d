//! From the protocol's query to the engine's.

use std::collections::BTreeSet;

use kindred_db::internals::{comparison, for_server};
use kindred_db::{Cursor, Filter, Op, Partition, Query, Value};
use kindred_wire::Code;
use prost::Message;

use super::rules::{self, Outline};
use crate::service::paths::KEY;
use crate::service::reads::{Digest, QueryRead, Read};
use crate::service::{named, one_of};
use kindred_wire::Scope;
use kindred_wire::filter::FilterType;
use kindred_wire::limits::is_reserved;
use kindred_wire::require;
use kindred_wire::{self as wire, Direction, Junction, OPERATORS, ResultType, invalid};
use kindred_wire::{Fault, Result};

pub(super) struct Translated {
    pub query: Query,
    /// The same with no cursors, offset or limit.
    pub unbounded: Query,
    pub result_type: ResultType,
    /// The properties that have an inequality.
    pub ranged: BTreeSet<String>,
    has_ancestor: bool,
    size_bytes: usize,
}

impl Translated {
    pub fn new(scope: Scope<'_>, partition: Partition<'_>, given: &wire::Query) -> Result<Self> {
        if given.find_nearest.is_some() {
            return Err(Fault::new(
                Code::Unimplemented,
                "Kindred has no search for nearest vectors",
            ));
        }
        require!(given.kind.len() <= 1, "a query can have at most one kind");
        require!(
            given.offset >= 0 && given.limit.is_none_or(|limit| limit.value >= 0),
            "an offset or a limit cannot be negative"
        );
        let kind = given.kind.first().map(|kind| &kind.name[..]);
        let mut query =
            for_server(kind.map_or_else(Query::kindless, Query::kind).partition(partition));
        if let Some(given) =
            given.filter.as_ref().filter(|&given| *given != wire::Filter::default())
        {
            query = query.matching(filter(scope, given)?);
        }
        let Outline { has_ancestor, has_alternatives, ranged } = rules::check(given)?;
        // Datastore sorts by these, so an entity needs them whichever alternative it meets.
        for name in ranged.iter().filter(|_| has_alternatives) {
            query = query.filter(name, Op::NotIn, Value::Array(Vec::new()));
        }
        for order in &given.order {
            query = match named::<Direction>(order.direction)? {
                Direction::Descending => query.order_by_desc(order.name()),
                Direction::Ascending | Direction::Unspecified => query.order_by(order.name()),
            };
        }
        query = query.distinct_on(given.distinct_on.iter().map(|property| &property.name));
        let projected = given.projection.iter().map(wire::OnProperty::name);
        let (unbounded, result_type) = match projected.clone().any(|name| name != KEY) {
            true => (query.select(projected), ResultType::Projection),
            false if given.projection.is_empty() => (query, ResultType::Full),
            false => (query.keys_only(), ResultType::KeyOnly),
        };

        let mut query = unbounded.clone().offset(given.offset.cast_unsigned().into());
        if let Some(limit) = given.limit {
            query = query.limit(limit.value.cast_unsigned().into());
        }
        if !given.start_cursor.is_empty() {
            query = query.start_at(Cursor::from_bytes(&given.start_cursor)?);
        }
        if !given.end_cursor.is_empty() {
            query = query.end_at(Cursor::from_bytes(&given.end_cursor)?);
        }
        // The kinds that list what the store has are made from all of it, whatever their ancestor.
        let has_ancestor = has_ancestor && !kind.is_some_and(is_reserved);
        Ok(Self {
            query,
            unbounded,
            result_type,
            ranged,
            has_ancestor,
            size_bytes: given.encoded_len(),
        })
    }

    /// What a transaction remembers of having run `query`, which is this one or its start.
    pub fn read(
        &self,
        query: Query,
        aggregates: Vec<kindred_db::Aggregate>,
        digest: Digest,
    ) -> Read {
        let Self { has_ancestor, size_bytes, .. } = *self;
        Read::Query(Box::new(QueryRead { query, aggregates, has_ancestor, size_bytes, digest }))
    }
}

fn filter(scope: Scope<'_>, given: &wire::Filter) -> Result<Filter> {
    match one_of(given.filter_type.as_ref(), "property_filter and composite_filter")? {
        FilterType::PropertyFilter(given) => {
            let compare = || {
                let known = OPERATORS.into_iter().find(|(operator, _)| *operator == given.op());
                let (_, op) = known.ok_or_else(|| invalid("it has none of the operators"))?;
                let value = given.value.as_ref().ok_or_else(|| invalid("it has no value"))?;
                Ok(comparison(given.name(), op, scope.property(value)?))
            };
            compare().map_err(|fault: Fault| {
                fault.within(format_args!("the filter on {:?}", given.name()))
            })
        }
        FilterType::CompositeFilter(given) => {
            require!(!given.filters.is_empty(), "a composite filter needs at least one filter");
            let parts: Vec<Filter> =
                given.filters.iter().map(|part| filter(scope, part)).collect::<Result<_>>()?;
            match given.op() {
                Junction::And => Ok(Filter::all(parts)),
                Junction::Or => Ok(Filter::any(parts)),
                Junction::Unspecified => {
                    Err(invalid("a composite filter's operator must be AND or OR"))
                }
            }
        }
    }
}
