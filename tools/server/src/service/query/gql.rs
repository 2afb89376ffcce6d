//! From GQL to the protocol's query, which clients get back and use for later batches.

use kindred_db::internals::{FilterParts, SortOrder};
use kindred_db::{Aggregate, Cursor, Filter, Gql, Partition, Query, Statement};

use crate::service::one_of;
use crate::service::paths::KEY;
use kindred_wire::Result;
use kindred_wire::Scope;
use kindred_wire::aggregation::Operator;
use kindred_wire::gql_parameter::ParameterType;
use kindred_wire::{self as wire, Junction};
use kindred_wire::{invalid, require};

/// The query of a text, and its aggregations if it has any.
pub(super) fn parse(
    scope: Scope<'_>,
    partition: Partition<'_>,
    given: &wire::GqlQuery,
) -> Result<(wire::Query, Vec<wire::Aggregation>)> {
    let mut gql =
        Gql::new(&given.query_string).partition(partition).allow_literals(given.allow_literals);
    let positional = (1u32..).map(|number| number.to_string()).zip(&given.positional_bindings);
    let named = given.named_bindings.iter().map(|(name, parameter)| (name.clone(), parameter));
    for (name, parameter) in positional.chain(named) {
        gql = match one_of(parameter.parameter_type.as_ref(), "a parameter's value and cursor")? {
            ParameterType::Value(value) => gql.bind(
                &name,
                scope.property(value).map_err(|fault| fault.within(format_args!("@{name}")))?,
            ),
            ParameterType::Cursor(cursor) => gql.bind_cursor(&name, Cursor::from_bytes(cursor)?),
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

fn aggregation(aggregate: &Aggregate, alias: String) -> Result<wire::Aggregation> {
    let operator = match aggregate {
        Aggregate::Count => Operator::Count(wire::Count { up_to: None }),
        Aggregate::CountUpTo(most) => {
            Operator::Count(wire::Count { up_to: Some(most.cast_signed().into()) })
        }
        Aggregate::Sum(name) => Operator::Sum(name[..].into()),
        Aggregate::Average(name) => Operator::Avg(name[..].into()),
        other => return Err(invalid(format_args!("Datastore has no aggregation {other}"))),
    };
    Ok(wire::Aggregation { alias, operator: Some(operator) })
}

fn wire_query(scope: Scope<'_>, query: &Query) -> Result<wire::Query> {
    let parts = query.parts();
    let count = |count: u64| {
        i32::try_from(count).map_err(|_| invalid("an offset or a limit must fit into 32 bits"))
    };
    let order =
        |order: &SortOrder<'_>| wire::PropertyOrder::new(order.property, order.is_descending);
    let projection = match parts.selection {
        Some([]) => vec![KEY.into()],
        names => names.unwrap_or_default().iter().map(|name| name[..].into()).collect(),
    };
    let filter = (!parts.filters.is_empty())
        .then(|| wire_filter(scope, &Filter::all(parts.filters.iter().cloned())));
    Ok(wire::Query {
        projection,
        kind: Vec::from_iter(parts.kind.map(|name| wire::KindExpression { name: name.to_owned() })),
        filter: filter.transpose()?,
        order: parts.order.iter().map(order).collect(),
        distinct_on: parts.distinct_on.iter().map(|name| name[..].into()).collect(),
        start_cursor: parts.start.map(Cursor::to_bytes).unwrap_or_default(),
        end_cursor: parts.end.map(Cursor::to_bytes).unwrap_or_default(),
        offset: count(parts.offset)?,
        limit: parts.limit.map(count).transpose()?.map(Into::into),
        find_nearest: None,
    })
}

fn wire_filter(scope: Scope<'_>, filter: &Filter) -> Result<wire::Filter> {
    let (junction, parts) = match filter.parts() {
        FilterParts::Comparison { property: name, op, value, .. } => {
            let operator = wire::Operator::of(op)
                .ok_or_else(|| invalid(format_args!("Datastore has no {op}")))?;
            return Ok(wire::Filter::comparing(name, operator, scope.wire_value(value)));
        }
        FilterParts::All(parts) => (Junction::And, parts),
        FilterParts::Any(parts) => (Junction::Or, parts),
        FilterParts::Invalid(reason) => return Err(invalid(reason)),
    };
    let filters = parts.iter().map(|part| wire_filter(scope, part)).collect::<Result<_>>()?;
    Ok(wire::Filter::joining(junction, filters))
}
