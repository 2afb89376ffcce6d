//! `ORDER BY __scatter__`: a sample of keys, by which clients split a query into even parts.

use std::collections::BinaryHeap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kindred_db::Key;

use crate::service::paths::KEY;
use kindred_wire::require;
use kindred_wire::{self as wire, Result};

const SCATTER: &str = "__scatter__";

/// Without a limit, a sample has about as large a share as Datastore's does.
const ENTITIES_PER_SAMPLE: u64 = 128;
const MAX_SAMPLED: usize = 20_000;

/// The query for all that `query` is to sample, if it asks for a sample.
pub(super) fn population(query: &wire::Query) -> Result<Option<wire::Query>> {
    if query.order.first().is_none_or(|order| order.name() != SCATTER) {
        return Ok(None);
    }
    require!(
        query.start_cursor.is_empty()
            && query.end_cursor.is_empty()
            && query.offset == 0
            && query.limit.is_none_or(|limit| limit.value >= 0)
            && query.projection.iter().all(|projected| projected.name() == KEY),
        "a query that is sorted by {SCATTER} takes no cursor, offset or negative limit, and projects only {KEY}"
    );
    Ok(Some(wire::Query { order: Vec::new(), limit: None, ..query.clone() }))
}

/// The keys with the lowest hashes, in that order. So the same keys give the same sample.
pub(super) fn sample(
    keys: impl Iterator<Item = kindred_db::Result<Key>>,
    limit: Option<i32>,
) -> Result<Vec<Key>> {
    let most = limit.map_or(MAX_SAMPLED, |limit| MAX_SAMPLED.min(limit as usize));
    let mut lowest = BinaryHeap::new();
    for key in keys {
        let key = key?;
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&key);
        if limit.is_some() || hash <= u64::MAX / ENTITIES_PER_SAMPLE {
            lowest.push((hash, key));
        }
        if lowest.len() > most {
            lowest.pop();
        }
    }
    Ok(lowest.into_sorted_vec().into_iter().map(|(_, key)| key).collect())
}
