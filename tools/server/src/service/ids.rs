//! `AllocateIds` and `ReserveIds`. One sequence of ids serves all kinds and projects.

use kindred_db::Key;

use super::Datastore;
use kindred_wire::Result;
use kindred_wire::Scope;
use kindred_wire::limits;
use kindred_wire::require;
use kindred_wire::{AllocateIdsResponse, Empty, IdsRequest};

/// The store remembers each range that lies ahead of its own ids.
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
            ranges.count() <= MAX_RESERVED_RANGES,
            "one request can reserve at most {MAX_RESERVED_RANGES} separate ranges of ids"
        );
        kindred_db::internals::reserve_ids(&self.db, ids.iter().copied())?;
        Ok(Empty {})
    }
}
