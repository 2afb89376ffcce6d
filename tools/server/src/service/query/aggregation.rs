//! `RunAggregationQuery`.

use std::time::Instant;

use kindred_db::Aggregate;
use kindred_db::limits::MAX_NAME_BYTES;

use super::translate::Translated;
use super::{explain, gql};
use crate::Result;
use crate::fault::{invalid, require};
use crate::service::limits::is_reserved;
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
        let translated =
            Translated::new(scope, partition, &in_datastores_order(nested, &given.aggregations))?;

        let ((batch, explain_metrics), transaction) =
            self.read(scope, &request.read_options, |reader| {
                let (query, snapshot) = (&translated.query, &reader.moment.snapshot);
                let mut batch = wire::AggregationResultBatch {
                    aggregation_results: Vec::new(),
                    more_results: MoreResults::NoMore as i32,
                    read_time: Some(reader.moment.time.into()),
                };
                if request.explain_options.as_ref().is_some_and(|options| !options.analyze) {
                    return Ok((batch, Some(explain::plan(&snapshot.query(query)?.explain()))));
                }
                let (figures, explanation) = snapshot.explain_aggregate(query, &aggregates)?;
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

/// Datastore sums a property from its index. So where a query leaves the order open, and only some
/// results count, they are those with the least values.
fn in_datastores_order(query: &wire::Query, aggregations: &[wire::Aggregation]) -> wire::Query {
    let is_cut = query.limit.is_some() || query.offset > 0;
    let is_order_open = query.order.is_empty()
        && query.distinct_on.is_empty()
        && query.start_cursor.is_empty()
        && query.end_cursor.is_empty();
    let mut query = query.clone();
    if is_cut && is_order_open && !query.kind.is_empty() {
        let summed = aggregations.iter().flat_map(|own| own.sum.iter().chain(&own.avg));
        query.order.extend(
            summed.map(|of| wire::PropertyOrder {
                property: of.property.clone(),
                ..Default::default()
            }),
        );
    }
    query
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
