//! `AllocateIds` and `ReserveIds`. One sequence of ids serves all kinds and projects.

use kindred_db::Key;

use super::scope::Scope;
use super::{Datastore, limits};
use crate::Result;
use crate::fault::require;
use crate::wire::{AllocateIdsResponse, Empty, IdsRequest};

/// Each range is synced on its own.
const MAX_RESERVED_RANGES: usize = 1000;

fn writable_keys(scope: Scope<'_>, request: &IdsRequest, are_complete: bool) -> Result<Vec<Key>> {
    let read = |key| {
        let key = scope.key(key)?;
        require!(
            key.is_complete() == are_complete,
            "{key} must {} a name or an id",
            if are_complete { "end in" } else { "not yet have" }
        );
        limits::check_writable(&key).map(|()| key)
    };
    request.keys.iter().map(read).collect()
}

impl Datastore {
    pub(super) fn allocate_ids(
        &self,
        scope: Scope<'_>,
        request: &IdsRequest,
    ) -> Result<AllocateIdsResponse> {
        let mut keys = Vec::new();
        for same in writable_keys(scope, request, false)?.chunk_by(Key::eq) {
            keys.extend(
                self.db.allocate_ids(&same[0], same.len())?.iter().map(|key| scope.wire_key(key)),
            );
        }
        Ok(AllocateIdsResponse { keys })
    }

    pub(super) fn reserve_ids(&self, scope: Scope<'_>, request: &IdsRequest) -> Result<Empty> {
        let mut ids: Vec<i64> =
            writable_keys(scope, request, true)?.iter().filter_map(Key::as_id).collect();
        ids.sort_unstable();
        let ranges = ids.chunk_by(|id, next| id.abs_diff(*next) <= 1);
        require!(
            ranges.clone().count() <= MAX_RESERVED_RANGES,
            "one request can reserve at most {MAX_RESERVED_RANGES} separate ranges of ids"
        );
        for range in ranges {
            self.db.reserve_ids(range[0]..=range[range.len() - 1])?;
        }
        Ok(Empty {})
    }
}
