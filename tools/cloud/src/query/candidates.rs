//! A query as Datastore is asked it, and its results batch by batch.

use std::collections::VecDeque;

use kindred_db::internals::errors::{missing_index, service, unsupported};
use kindred_db::{Entity, Error, Index, Result};
use kindred_format::index::KEY_PROPERTY;
use kindred_wire::filter::FilterType;
use kindred_wire::value::Content;
use kindred_wire::{self as wire, Direction, Junction, MoreResults, Operator, aggregation};
use prost::Message;

use crate::remote::{Reader, malformed};

#[derive(Clone, Default)]
pub struct Request {
    pub namespace: String,
    pub kind: Option<String>,
    /// All of these must match.
    pub filters: Vec<wire::Filter>,
    pub order: Vec<wire::PropertyOrder>,
    pub is_keys_only: bool,
}

impl Request {
    pub fn query(&self) -> wire::Query {
        wire::Query {
            kind: Vec::from_iter(self.kind.clone().map(|name| wire::KindExpression { name })),
            filter: match &self.filters[..] {
                [] => None,
                [only] => Some(only.clone()),
                all => Some(wire::Filter::joining(Junction::And, all.to_vec())),
            },
            order: self.order.clone(),
            projection: Vec::from_iter(self.is_keys_only.then(|| KEY_PROPERTY.into())),
            ..Default::default()
        }
    }

    /// Tells whether one of Datastore's cursors is from this request.
    pub fn checksum(&self) -> [u8; 4] {
        crc32fast::hash(&self.query().encode_to_vec()).to_le_bytes()
    }

    /// How many entries of its index it finds.
    pub fn count(&self, reader: &Reader, up_to: Option<i64>) -> Result<i64> {
        let count = aggregation::Operator::Count(wire::Count { up_to: up_to.map(Into::into) });
        self.integer(reader, count)?.ok_or_else(|| malformed("a count is no integer"))
    }

    pub fn integer(&self, reader: &Reader, operator: aggregation::Operator) -> Result<Option<i64>> {
        let query = wire::Query { projection: Vec::new(), ..self.query() };
        let figure = reader
            .aggregate(&self.namespace, query, operator)
            .map_err(|error| self.explain(reader, error))?;
        Ok(if let Some(Content::IntegerValue(figure)) = figure.content {
            Some(figure)
        } else {
            None
        })
    }

    fn explain(&self, reader: &Reader, error: Error) -> Error {
        let Error::Service { status, message, .. } = &error else { return error };
        match (*status, &self.kind) {
            ("FAILED_PRECONDITION", Some(kind))
                if message.to_ascii_lowercase().contains("index") =>
            {
                missing_index(self.index(kind), message)
            }
            ("UNKNOWN", None) if reader.remote.is_emulated() && reader.transaction().is_some() => {
                unsupported(
                    "Google's emulator runs no query without a kind in a transaction, as deleting a tree needs",
                )
            }
            _ => error,
        }
    }

    /// The composite index that serves it. Of alternatives it takes the first, and Datastore's message names any other.
    fn index(&self, kind: &str) -> Index {
        let (mut names, mut is_by_ancestor, mut filters) =
            (Vec::new(), false, Vec::from_iter(&self.filters));
        while let Some(filter) = filters.pop() {
            match &filter.filter_type {
                Some(FilterType::PropertyFilter(it)) if it.op() == Operator::HasAncestor => {
                    is_by_ancestor = true
                }
                Some(FilterType::PropertyFilter(it))
                    if matches!(it.op(), Operator::Equal | Operator::In) =>
                {
                    names.extend(Some(it.name()).filter(|name| *name != KEY_PROPERTY));
                }
                Some(FilterType::CompositeFilter(it)) if it.op() == Junction::Or => {
                    filters.extend(it.filters.first())
                }
                Some(FilterType::CompositeFilter(it)) => filters.extend(&it.filters),
                _ => {}
            }
        }
        names.sort_unstable();
        names.dedup();
        names.extend(
            self.order.iter().map(wire::PropertyOrder::name).filter(|name| *name != KEY_PROPERTY),
        );
        let descending =
            self.order.iter().filter(|order| order.direction() == Direction::Descending);
        let index =
            descending.fold(Index::new(kind, names), |index, order| index.descending(order.name()));
        if is_by_ancestor { index.by_ancestor() } else { index }
    }
}

pub struct Candidates {
    reader: Reader,
    request: Request,
    batch: VecDeque<wire::EntityResult>,
    /// Where the next batch starts, unless there is none.
    next: Option<Vec<u8>>,
}

impl Candidates {
    pub fn new(reader: Reader, request: Request, start: Vec<u8>) -> Self {
        Self { reader, request, batch: VecDeque::new(), next: Some(start) }
    }

    /// The next, with Datastore's cursor after it. If it takes a request, that asks for `batch_len`.
    pub fn next(&mut self, batch_len: u16) -> Result<Option<(Entity, Vec<u8>)>> {
        let mut stalls = self.reader.remote.backoff();
        loop {
            if let Some(result) = self.batch.pop_front() {
                return Ok(Some((self.reader.remote.entity(&result)?, result.cursor)));
            }
            let Some(start) = self.next.clone() else { return Ok(None) };
            let limit = Some(i32::from(batch_len).into());
            let query = wire::Query { start_cursor: start.clone(), limit, ..self.request.query() };
            let batch = self
                .reader
                .batch(&self.request.namespace, query)
                .map_err(|it| self.request.explain(&self.reader, it))?;
            let has_ended = match batch.more_results() {
                MoreResults::NotFinished => false,
                MoreResults::NoMoreResults => true,
                // The older emulator always says that the limit has ended it.
                _ => batch.entity_results.len() < batch_len.into(),
            };
            let has_moved = !batch.end_cursor.is_empty() && batch.end_cursor != start;
            if !has_ended && !has_moved {
                if !stalls.may_retry() {
                    return Err(service("DEADLINE_EXCEEDED", "a query's batches make no progress"));
                }
                continue;
            }
            self.next = (!has_ended).then_some(batch.end_cursor);
            self.batch = batch.entity_results.into();
        }
    }
}
