//! `RunAggregationQuery`.

use std::collections::BTreeSet;
use std::time::Instant;

use kindred_db::internals::explain_aggregate;
use kindred_db::limits::MAX_NAME_BYTES;
use kindred_db::{Aggregate, Query};

use super::translate::Translated;
use super::{explain, gql};
use crate::service::paths::KEY;
use crate::service::reads::Digest;
use crate::service::{Datastore, Ticket, one_of};
use kindred_wire::Result;
use kindred_wire::Scope;
use kindred_wire::aggregation::Operator;
use kindred_wire::limits::{MAX_AGGREGATIONS, is_reserved};
use kindred_wire::run_aggregation_query_request::QueryType;
use kindred_wire::{self as wire, AggregationQuery, AggregationResult, MoreResults};
use kindred_wire::{invalid, require};

impl Datastore {
    pub(in crate::service) fn run_aggregation_query(
        &self,
        scope: Scope<'_>,
        request: &wire::RunAggregationQueryRequest,
        ticket: &mut Ticket,
    ) -> Result<wire::RunAggregationQueryResponse> {
        let (start, partition) = (Instant::now(), scope.partition(request.partition_id.as_ref())?);
        let mut parsed = None;
        let given = match one_of(request.query_type.as_ref(), "aggregation_query and gql_query")? {
            QueryType::AggregationQuery(query) => query,
            QueryType::GqlQuery(text) => {
                let (query, aggregations) = gql::parse(scope, partition, text)?;
                parsed.insert(AggregationQuery { nested_query: Some(query), aggregations })
            }
        };
        let nested = given
            .nested_query
            .as_ref()
            .ok_or_else(|| invalid("an aggregation needs a nested query"))?;
        let (aliases, aggregates) = aggregates(&given.aggregations)?;
        let translated = Translated::new(scope, partition, nested)?;
        let rows = index_rows(&translated, &aggregates);

        let ((batch, explain_metrics), transaction) =
            self.read(scope, request.read_options.as_ref(), &[], ticket, |reader| {
                let (query, snapshot) = (&rows, &reader.moment.snapshot);
                let mut batch = wire::AggregationResultBatch {
                    aggregation_results: Vec::new(),
                    more_results: MoreResults::NoMoreResults as i32,
                    read_time: Some(reader.moment.time.into()),
                };
                if request.explain_options.as_ref().is_some_and(|options| !options.analyze) {
                    return Ok((batch, Some(explain::plan(&snapshot.query(query)?.explain()))));
                }
                let (figures, explanation) = explain_aggregate(snapshot, query, &aggregates)?;
                reader.note(|| {
                    translated.read(query.clone(), aggregates, Digest::of_figures(&figures))
                });
                let members = aliases
                    .into_iter()
                    .zip(figures)
                    .map(|(name, figure)| (name, scope.wire_value(&figure.into())));
                batch
                    .aggregation_results
                    .push(AggregationResult { aggregate_properties: members.collect() });
                Ok((
                    batch,
                    request
                        .explain_options
                        .as_ref()
                        .map(|_| explain::analysis(&explanation, 1, start)),
                ))
            })?;
        Ok(wire::RunAggregationQueryResponse {
            batch: Some(batch),
            query: parsed,
            transaction,
            explain_metrics,
        })
    }
}

/// Datastore aggregates the rows of one index, on all the properties that are summed, sorted by or have an
/// inequality. So an entity counts once for each combination of its values, and not at all if it lacks one.
fn index_rows(Translated { query, ranged, .. }: &Translated, aggregates: &[Aggregate]) -> Query {
    let parts = query.parts();
    let summed = aggregates.iter().filter_map(|aggregate| match aggregate {
        Aggregate::Sum(name) | Aggregate::Average(name) => Some(&name[..]),
        _ => None,
    });
    let named = parts.selection.unwrap_or_default().iter().chain(ranged).map(String::as_str);
    let sorted = parts.order.iter().map(|order| order.property).take_while(|name| *name != KEY);
    let columns =
        BTreeSet::from_iter(summed.chain(named).chain(sorted).filter(|name| *name != KEY));
    // A cursor is a place among the query's own results, which further columns would put in another order.
    let keeps_results = columns.is_empty() || parts.start.or(parts.end).is_some();
    if keeps_results { query.clone() } else { query.clone().select(columns) }
}

/// The alias of each aggregation, and what it asks for.
fn aggregates(given: &[wire::Aggregation]) -> Result<(Vec<String>, Vec<Aggregate>)> {
    require!(
        (1..=MAX_AGGREGATIONS).contains(&given.len()),
        "the query needs 1 to {MAX_AGGREGATIONS} aggregations"
    );
    let (mut aliases, mut aggregates, mut unnamed) = (Vec::new(), Vec::new(), 0);
    for wire::Aggregation { operator, alias } in given {
        unnamed += usize::from(alias.is_empty());
        let alias = if alias.is_empty() { format!("property_{unnamed}") } else { alias.clone() };
        require!(!aliases.contains(&alias), "two aggregations have the alias {alias:?}");
        require!(
            alias.len() <= MAX_NAME_BYTES && !is_reserved(&alias),
            "the alias {alias:?} is too long or reserved"
        );
        aliases.push(alias);

        let counting = |count: &wire::Count| match count.up_to.map(|most| u64::try_from(most.value))
        {
            None => Ok(Aggregate::Count),
            Some(most) => {
                most.map(Aggregate::CountUpTo).map_err(|_| invalid("up_to cannot be negative"))
            }
        };
        let name = |summed: &wire::OnProperty| {
            let name = summed.name();
            require!(!name.is_empty(), "a sum or an average needs a property");
            require!(!is_reserved(name), "{name} cannot be summed or averaged");
            Ok(name.to_owned())
        };
        aggregates.push(match one_of(operator.as_ref(), "count, sum and avg")? {
            Operator::Count(count) => counting(count)?,
            Operator::Sum(summed) => Aggregate::Sum(name(summed)?),
            Operator::Avg(summed) => Aggregate::Average(name(summed)?),
        });
    }
    Ok((aliases, aggregates))
}
