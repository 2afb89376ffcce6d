//! Reads that all see the same state of the database.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use kindred_db::internals::errors::service;
use kindred_db::{Entity, Error, Key, Result};
use kindred_wire::limits::MAX_LOOKUP_KEYS;
use kindred_wire::{self as wire, Code, Time, Value, Wire};

use super::transport::Repeat;
use super::{Remote, malformed};

/// Its clones see what it does.
#[derive(Clone)]
pub struct Reader {
    pub remote: Remote,
    view: Arc<View>,
}

enum View {
    /// Whatever each request finds, for a scan that may outlast the hour for which Datastore keeps a state.
    Latest,
    /// What the first request finds.
    Snapshot(OnceLock<Time>),
    Transaction {
        id: Vec<u8>,
        is_aborted: AtomicBool,
        has_ended: AtomicBool,
    },
}

impl Remote {
    pub fn snapshot(&self) -> Reader {
        Reader { remote: self.clone(), view: View::Snapshot(OnceLock::new()).into() }
    }

    pub fn latest(&self) -> Reader {
        Reader { remote: self.clone(), view: View::Latest.into() }
    }

    pub(super) fn reader_in(&self, id: Vec<u8>) -> Reader {
        let view = View::Transaction { id, is_aborted: false.into(), has_ended: false.into() };
        Reader { remote: self.clone(), view: view.into() }
    }
}

impl Reader {
    pub fn transaction(&self) -> Option<&[u8]> {
        if let View::Transaction { id, .. } = &*self.view { Some(id) } else { None }
    }

    pub(super) fn is_aborted(&self) -> bool {
        matches!(&*self.view, View::Transaction { is_aborted, .. } if is_aborted.load(Ordering::Relaxed))
    }

    /// Says whether the transaction was open until now.
    pub(super) fn end(&self) -> bool {
        matches!(&*self.view, View::Transaction { has_ended, .. } if !has_ended.swap(true, Ordering::Relaxed))
    }

    fn options(&self) -> Result<Option<wire::ReadOptions>> {
        Ok(match &*self.view {
            View::Latest => None,
            View::Snapshot(time) => time
                .get()
                .map(|time| wire::ReadOptions { read_time: Some(*time), ..Default::default() }),
            View::Transaction { has_ended, .. } if has_ended.load(Ordering::Relaxed) => {
                return Err(Error::TransactionEnded);
            }
            View::Transaction { id, .. } => {
                Some(wire::ReadOptions { transaction: Some(id.clone()), ..Default::default() })
            }
        })
    }

    fn call<R: Wire>(&self, method: &str, request: &impl Wire) -> Result<R> {
        let repeat =
            if self.transaction().is_some() { Repeat::UnlessAborted } else { Repeat::Freely };
        Ok(self.remote.shared.transport.call(method, request, repeat).inspect_err(|failure| {
            if let (View::Transaction { is_aborted, .. }, Code::Aborted) =
                (&*self.view, failure.fault.code)
            {
                is_aborted.store(true, Ordering::Relaxed);
            }
        })?)
    }

    fn stay_at(&self, read_time: Option<Time>) {
        if let (View::Snapshot(time), Some(read_time)) = (&*self.view, read_time) {
            time.get_or_init(|| read_time);
        }
    }

    /// `keys` must be [complete](Remote::complete_key).
    pub fn lookup(&self, keys: &[Key]) -> Result<Vec<Option<Entity>>> {
        let mut unanswered = Vec::from_iter(keys);
        unanswered.sort_unstable_by(|left, right| right.cmp(left));
        unanswered.dedup();
        let (scope, mut answers) = (self.remote.scope(), HashMap::new());
        let mut stalls = self.remote.backoff();
        while !unanswered.is_empty() {
            let asked = unanswered.split_off(unanswered.len().saturating_sub(MAX_LOOKUP_KEYS));
            let (project_id, database_id) = self.remote.ids();
            let request = wire::LookupRequest {
                read_options: self.options()?,
                keys: asked.iter().rev().map(|key| scope.wire_key(key)).collect(),
                property_mask: None,
                project_id,
                database_id,
            };
            let response: wire::LookupResponse = self.call("lookup", &request)?;
            self.stay_at(response.read_time);
            for (results, is_found) in [(&response.found, true), (&response.missing, false)] {
                for result in results {
                    let entity = self.remote.entity(result)?;
                    answers.insert(entity.key.clone(), is_found.then_some(entity));
                }
            }
            let deferred =
                Vec::from_iter(asked.iter().copied().filter(|key| !answers.contains_key(key)));
            if deferred.len() < asked.len() {
                stalls = self.remote.backoff();
            } else if !stalls.may_retry() {
                return Err(service(
                    "DEADLINE_EXCEEDED",
                    "it keeps deferring every key of a lookup",
                ));
            }
            unanswered.extend(deferred);
        }
        Ok(keys.iter().map(|key| answers[key].clone()).collect())
    }

    fn partition(&self, namespace: &str) -> Option<wire::PartitionId> {
        let (project_id, database_id) = self.remote.ids();
        Some(wire::PartitionId { project_id, database_id, namespace_id: namespace.to_owned() })
    }

    pub fn batch(&self, namespace: &str, query: wire::Query) -> Result<wire::QueryResultBatch> {
        let (project_id, database_id) = self.remote.ids();
        let request = wire::RunQueryRequest {
            read_options: self.options()?,
            partition_id: self.partition(namespace),
            query_type: Some(wire::run_query_request::QueryType::Query(query)),
            project_id,
            database_id,
            ..Default::default()
        };
        let response: wire::RunQueryResponse = self.call("runQuery", &request)?;
        let batch = response.batch.ok_or_else(|| malformed("a query has no batch"))?;
        self.stay_at(batch.read_time);
        Ok(batch)
    }

    pub fn aggregate(
        &self,
        namespace: &str,
        query: wire::Query,
        operator: wire::aggregation::Operator,
    ) -> Result<Value> {
        let aggregations =
            vec![wire::Aggregation { operator: Some(operator), alias: "figure".into() }];
        let query = wire::AggregationQuery { nested_query: Some(query), aggregations };
        let (project_id, database_id) = self.remote.ids();
        let request = wire::RunAggregationQueryRequest {
            read_options: self.options()?,
            partition_id: self.partition(namespace),
            query_type: Some(wire::run_aggregation_query_request::QueryType::AggregationQuery(
                query,
            )),
            project_id,
            database_id,
            explain_options: None,
        };
        let response: wire::RunAggregationQueryResponse =
            self.call("runAggregationQuery", &request)?;
        let mut batch = response.batch.unwrap_or_default();
        self.stay_at(batch.read_time);
        let figure = batch
            .aggregation_results
            .pop()
            .and_then(|mut row| row.aggregate_properties.remove("figure"));
        figure.ok_or_else(|| malformed("an aggregation has no result"))
    }
}
