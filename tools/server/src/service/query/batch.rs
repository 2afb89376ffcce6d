//! `RunQuery`: one batch of results, and exactly what follows it.

use std::time::Instant;

use kindred_db::internals::QueryParts;
use kindred_db::{Cursor, Entity, Results, Snapshot};
use prost::Message;

use super::translate::Translated;
use super::{explain, gql, scatter};
use crate::service::paths::Mask;
use crate::service::reads::{Digest, Reader};
use crate::service::results::{RESPONSE_BYTES, entity_result};
use crate::service::version::Version;
use crate::service::{Datastore, Ticket, one_of};
use kindred_wire::Result;
use kindred_wire::Scope;
use kindred_wire::limits::INDEX_VALUE;
use kindred_wire::require;
use kindred_wire::run_query_request::QueryType;
use kindred_wire::value::Content;
use kindred_wire::{self as wire, EntityResult, MoreResults, QueryResultBatch, ResultType};

const BATCH_RESULTS: u64 = 500;

/// Without an index, each batch reads and sorts everything anew, so there are fewer of them.
const SORTED_BATCH_RESULTS: u64 = 20_000;

impl Datastore {
    pub(in crate::service) fn run_query(
        &self,
        scope: Scope<'_>,
        request: &wire::RunQueryRequest,
        ticket: &mut Ticket,
    ) -> Result<wire::RunQueryResponse> {
        let (start, partition) = (Instant::now(), scope.partition(request.partition_id.as_ref())?);
        let mut parsed = None;
        let given = match one_of(request.query_type.as_ref(), "query and gql_query")? {
            QueryType::Query(query) => query,
            QueryType::GqlQuery(text) => {
                let (query, aggregations) = gql::parse(scope, partition, text)?;
                require!(
                    aggregations.is_empty(),
                    "COUNT, SUM and AVG need the method RunAggregationQuery"
                );
                parsed.insert(query)
            }
        };
        let sampled = scatter::population(given)?;
        let translated = Translated::new(scope, partition, sampled.as_ref().unwrap_or(given))?;
        let mask = Mask::parse(request.property_mask.as_ref())?;
        require!(
            mask.is_none() || given.projection.is_empty(),
            "a query cannot have both a projection and a mask"
        );

        let run = Run { scope, translated: &translated, mask: mask.as_ref() };
        let ((batch, explain_metrics), transaction) =
            self.read(scope, request.read_options.as_ref(), &[], ticket, |reader| {
                if request.explain_options.as_ref().is_some_and(|options| !options.analyze) {
                    let plan =
                        explain::plan(&reader.moment.snapshot.query(&translated.query)?.explain());
                    return Ok((run.empty_batch(reader), Some(plan)));
                }
                let (batch, results) = match sampled {
                    Some(_) => run.sample(reader, given.limit.map(|limit| limit.value))?,
                    None => run.batch(reader)?,
                };
                let analysis =
                    |_| explain::analysis(&results.explain(), batch.entity_results.len(), start);
                let metrics = request.explain_options.as_ref().map(analysis);
                Ok((batch, metrics))
            })?;
        Ok(wire::RunQueryResponse {
            batch: Some(batch),
            query: parsed,
            transaction,
            explain_metrics,
        })
    }
}

struct Run<'a> {
    scope: Scope<'a>,
    translated: &'a Translated,
    mask: Option<&'a Mask>,
}

impl Run<'_> {
    fn empty_batch(&self, Reader { moment, .. }: &Reader) -> QueryResultBatch {
        QueryResultBatch {
            entity_result_type: self.translated.result_type as i32,
            more_results: MoreResults::NoMoreResults as i32,
            snapshot_version: Version::of_absence(moment.snapshot.last_commit()).number(),
            read_time: Some(moment.time.into()),
            ..Default::default()
        }
    }

    fn batch(&self, reader: &mut Reader) -> Result<(QueryResultBatch, Results)> {
        let (query, snapshot) = (&self.translated.query, &reader.moment.snapshot);
        let QueryParts { limit, end, .. } = query.parts();
        let most = limit.unwrap_or(u64::MAX).min(SORTED_BATCH_RESULTS);
        // One more is asked for, to see whether there is one.
        let mut results = snapshot.query(query.clone().limit(most + 1))?;
        let skipped = results.skip_offset()?;
        let mut batch = QueryResultBatch {
            skipped_results: skipped as i32,
            skipped_cursor: if skipped > 0 { results.cursor().to_bytes() } else { Vec::new() },
            end_cursor: results.cursor().to_bytes(),
            ..self.empty_batch(reader)
        };
        let (mut digest, mut size_bytes, mut count) = (Digest::of_skipped(skipped), 0, 0);
        let unread = loop {
            let Some(entity) = results.next().transpose()? else { break None };
            if Some(count) == limit {
                break Some(MoreResults::AfterLimit);
            }
            let result =
                EntityResult { cursor: results.cursor().to_bytes(), ..self.result(&entity)? };
            size_bytes += result.encoded_len();
            // Python's client forgets an end cursor after one batch, so that batch goes on.
            let is_full = count == most
                || count == BATCH_RESULTS && end.is_none() && results.explain().sort_bytes == 0
                || count > 0 && size_bytes > RESPONSE_BYTES;
            if is_full {
                break Some(MoreResults::NotFinished);
            }
            if reader.reads.is_some() {
                digest.add(&entity);
            }
            batch.end_cursor.clone_from(&result.cursor);
            batch.entity_results.push(result);
            count += 1;
        };
        batch.more_results = unread.map_or_else(|| self.beyond(end, snapshot), Ok)? as i32;
        // A client that has been told that nothing follows depends on that too.
        let depended_on = count + u64::from(unread.is_none());
        reader.note(|| self.translated.read(query.clone().limit(depended_on), Vec::new(), digest));
        Ok((batch, results))
    }

    /// One batch, since a sample that is cut short is still one.
    fn sample(
        &self,
        reader: &mut Reader,
        limit: Option<i32>,
    ) -> Result<(QueryResultBatch, Results)> {
        let (query, snapshot) =
            (self.translated.query.clone().keys_only(), &reader.moment.snapshot);
        let (mut results, mut digest) = (snapshot.query(&query)?, Digest::of_skipped(0));
        let keys =
            results.by_ref().map(|found| found.inspect(|it| digest.add(it)).map(|it| it.key));
        let (keys, mut batch, mut size_bytes) =
            (scatter::sample(keys, limit)?, self.empty_batch(reader), 0);
        for key in keys {
            let Some(mut entity) = snapshot.get(&key)?.filter(|_| size_bytes < RESPONSE_BYTES)
            else {
                break;
            };
            if self.translated.result_type == ResultType::KeyOnly {
                entity.properties = Default::default();
            }
            let result = self.result(&entity)?;
            size_bytes += result.encoded_len();
            batch.entity_results.push(result);
        }
        reader.note(|| self.translated.read(query, Vec::new(), digest));
        Ok((batch, results))
    }

    fn beyond(&self, end: Option<&Cursor>, snapshot: &Snapshot) -> Result<MoreResults> {
        let Some(end) = end else { return Ok(MoreResults::NoMoreResults) };
        let next = snapshot
            .query(self.translated.unbounded.clone().start_at(end.clone()).limit(1))?
            .next();
        Ok(if next.transpose()?.is_some() {
            MoreResults::AfterCursor
        } else {
            MoreResults::NoMoreResults
        })
    }

    fn result(&self, entity: &Entity) -> Result<EntityResult> {
        let mut result = entity_result(self.scope, entity, self.mask)?;
        if self.translated.result_type == ResultType::Projection {
            // Datastore reads these from an index, which holds a time as its microseconds.
            for value in result.entity.iter_mut().flat_map(|entity| entity.properties.values_mut())
            {
                if let Some(Content::TimestampValue(time)) = value.content {
                    value.content = Some(Content::IntegerValue(time.to_timestamp()?.unix_micros()));
                }
                value.meaning = INDEX_VALUE;
            }
        }
        Ok(result)
    }
}
