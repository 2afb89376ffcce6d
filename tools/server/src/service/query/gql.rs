//! From GQL to the protocol's query, which clients get back and use for later batches.

use kindred_db::internals::{FilterParts, SortOrder};
use kindred_db::{Aggregate, Cursor, Filter, Gql, Partition, Query, Statement};

use super::translate::OPERATORS;
use crate::Result;
use crate::fault::{invalid, require};
use crate::service::one_of;
use crate::service::paths::KEY;
use crate::service::scope::Scope;
use crate::wire::{self, Direction, Junction, OnProperty, PropertyReference};

/// The query of a text, and its aggregations if it has any.
pub(super) fn parse(
    scope: Scope<'_>,
    partition: Partition<'_>,
    given: &wire::GqlQuery,
) -> Result<(wire::Query, Vec<wire::Aggregation>)> {
    let mut gql =
        Gql::new(&given.query_string).partition(partition).allow_literals(given.allow_literals);
    let positional = (1u32..).map(|number| number.to_string()).zip(&given.positional_bindings);
    let named = given.named_bindings.iter().map(|member| (member.name.clone(), &member.value));
    for (name, wire::GqlParameter { value, cursor }) in positional.chain(named) {
        one_of(
            [value.as_ref().map(drop), cursor.as_ref().map(drop)],
            "a parameter's value and cursor",
        )?;
        gql = match value {
            Some(value) => gql.bind(
                &name,
                scope.property(value).map_err(|fault| fault.within(format_args!("@{name}")))?,
            ),
            None => {
                gql.bind_cursor(&name, Cursor::from_bytes(cursor.as_deref().unwrap_or_default())?)
            }
        };
    }
    let Statement { query, aggregates, aliases, change, .. } = gql.parse()?;
    require!(
        change.is_none(),
        "Datastore has no UPDATE or DELETE; commit mutations, or use `kindred query`"
    );
    require!(query.parts().group_by.is_empty(), "Datastore has no GROUP BY");
    let aggregations =
        aggregates.iter().zip(aliases).map(|(aggregate, alias)| aggregation(aggregate, alias));
    Ok((wire_query(scope, &query)?, aggregations.collect::<Result<_>>()?))
}

fn reference(name: &str) -> PropertyReference {
    PropertyReference { name: name.to_owned() }
}

fn aggregation(aggregate: &Aggregate, alias: String) -> Result<wire::Aggregation> {
    let mut aggregation = wire::Aggregation { alias, ..Default::default() };
    match aggregate {
        Aggregate::Count => aggregation.count = Some(wire::Count { up_to: None }),
        Aggregate::CountUpTo(most) => {
            aggregation.count = Some(wire::Count { up_to: Some(most.cast_signed()) })
        }
        Aggregate::Sum(name) => aggregation.sum = Some(OnProperty { property: reference(name) }),
        Aggregate::Average(name) => {
            aggregation.avg = Some(OnProperty { property: reference(name) })
        }
        other => return Err(invalid(format_args!("Datastore has no aggregation {other}"))),
    }
    Ok(aggregation)
}

fn wire_query(scope: Scope<'_>, query: &Query) -> Result<wire::Query> {
    let parts = query.parts();
    let count = |count: u64| {
        i32::try_from(count).map_err(|_| invalid("an offset or a limit must fit into 32 bits"))
    };
    let order = |order: &SortOrder<'_>| wire::PropertyOrder {
        property: reference(order.property),
        direction: if order.is_descending { Direction::Descending } else { Direction::Ascending }
            as i32,
    };
    let projected = match parts.selection {
        Some([]) => vec![reference(KEY)],
        names => names.unwrap_or_default().iter().map(|name| reference(name)).collect(),
    };
    let filter = (!parts.filters.is_empty())
        .then(|| wire_filter(scope, &Filter::all(parts.filters.iter().cloned())));
    Ok(wire::Query {
        projection: projected.into_iter().map(|property| OnProperty { property }).collect(),
        kind: Vec::from_iter(parts.kind.map(|name| wire::KindExpression { name: name.to_owned() })),
        filter: filter.transpose()?,
        order: parts.order.iter().map(order).collect(),
        distinct_on: parts.distinct_on.iter().map(|name| reference(name)).collect(),
        start_cursor: parts.start.map(Cursor::to_bytes).unwrap_or_default(),
        end_cursor: parts.end.map(Cursor::to_bytes).unwrap_or_default(),
        offset: count(parts.offset)?,
        limit: parts.limit.map(count).transpose()?,
        find_nearest: None,
    })
}

fn wire_filter(scope: Scope<'_>, filter: &Filter) -> Result<wire::Filter> {
    let (junction, parts) = match filter.parts() {
        FilterParts::Comparison { property: name, op, value, .. } => {
            let known = OPERATORS.into_iter().find(|(_, own)| *own == op);
            let (operator, _) =
                known.ok_or_else(|| invalid(format_args!("Datastore has no {op}")))?;
            let comparison = wire::PropertyFilter {
                property: reference(name),
                op: operator as i32,
                value: scope.wire_value(value),
            };
            return Ok(wire::Filter {
                property_filter: Some(comparison.into()),
                composite_filter: None,
            });
        }
        FilterParts::All(parts) => (Junction::And, parts),
        FilterParts::Any(parts) => (Junction::Or, parts),
        FilterParts::Invalid(reason) => return Err(invalid(reason)),
    };
    let filters = parts.iter().map(|part| wire_filter(scope, part)).collect::<Result<_>>()?;
    Ok(wire::Filter {
        composite_filter: Some(wire::CompositeFilter { op: junction as i32, filters }),
        property_filter: None,
    })
}
