//! `RunAggregationQuery`.

use std::collections::BTreeSet;
use std::time::Instant;

use kindred_db::internals::explain_aggregate;
use kindred_db::limits::MAX_NAME_BYTES;
use kindred_db::{Aggregate, Query};

use super::translate::Translated;
use super::{explain, gql};
use crate::Result;
use crate::fault::{invalid, require};
use crate::service::limits::is_reserved;
use crate::service::paths::KEY;
use crate::service::reads::Digest;
use crate::service::scope::Scope;
use crate::service::{Datastore, one_of};
use crate::wire::{self, AggregationQuery, AggregationResult, Member, MoreResults};

const MAX_AGGREGATIONS: usize = 5;

impl Datastore {
    pub(in crate::service) fn run_aggregation_query(
        &self,
        scope: Scope<'_>,
        request: &wire::RunAggregationQueryRequest,
    ) -> Result<wire::RunAggregationQueryResponse> {
        let (start, partition) = (Instant::now(), scope.partition(Some(&request.partition_id))?);
        let parsed = request
            .gql_query
            .as_ref()
            .map(|text| gql::parse(scope, partition, text))
            .transpose()?;
        let parsed = parsed.map(|(query, aggregations)| AggregationQuery {
            nested_query: Some(query),
            aggregations,
        });
        let given = one_of(
            [request.aggregation_query.as_ref(), parsed.as_ref()],
            "aggregation_query and gql_query",
        )?;
        let nested = given
            .nested_query
            .as_ref()
            .ok_or_else(|| invalid("an aggregation needs a nested query"))?;
        let (aliases, aggregates) = aggregates(&given.aggregations)?;
        let translated = Translated::new(scope, partition, nested)?;
        let rows = index_rows(&translated, &aggregates);

        let ((batch, explain_metrics), transaction) =
            self.read(scope, &request.read_options, |reader| {
                let (query, snapshot) = (&rows, &reader.moment.snapshot);
                let mut batch = wire::AggregationResultBatch {
                    aggregation_results: Vec::new(),
                    more_results: MoreResults::NoMore as i32,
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
                    .map(|(name, figure)| Member { name, value: scope.wire_value(&figure.into()) });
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
        Ok(wire::RunAggregationQueryResponse { batch, query: parsed, transaction, explain_metrics })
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
    for wire::Aggregation { count, sum, avg, alias } in given {
        unnamed += usize::from(alias.is_empty());
        let alias = if alias.is_empty() { format!("property_{unnamed}") } else { alias.clone() };
        require!(!aliases.contains(&alias), "two aggregations have the alias {alias:?}");
        require!(
            alias.len() <= MAX_NAME_BYTES && !is_reserved(&alias),
            "the alias {alias:?} is too long or reserved"
        );
        aliases.push(alias);

        let counting = |count: &wire::Count| match count.up_to.map(u64::try_from) {
            None => Ok(Aggregate::Count),
            Some(most) => {
                most.map(Aggregate::CountUpTo).map_err(|_| invalid("up_to cannot be negative"))
            }
        };
        let name = |wire::OnProperty { property }: &wire::OnProperty| {
            require!(!property.name.is_empty(), "a sum or an average needs a property");
            require!(
                !is_reserved(&property.name),
                "{} cannot be summed or averaged",
                property.name
            );
            Ok(property.name.clone())
        };
        let choices = [
            count.as_ref().map(counting),
            sum.as_ref().map(|of| name(of).map(Aggregate::Sum)),
            avg.as_ref().map(|of| name(of).map(Aggregate::Average)),
        ];
        aggregates.push(one_of(choices, "count, sum and avg")??);
    }
    Ok((aliases, aggregates))
}
