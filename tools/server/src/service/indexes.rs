//! The admin API's `ListIndexes`.

use kindred_db::{IndexState, IndexStatus};
use kindred_wire::{self as wire, AncestorMode, Direction, Result, Scope, invalid, require};

use super::Datastore;

impl Datastore {
    pub(super) fn list_indexes(
        &self,
        scope: Scope<'_>,
        request: &wire::ListIndexesRequest,
    ) -> Result<wire::ListIndexesResponse> {
        require!(request.filter.is_empty(), "the list of indexes takes no filter");
        let page_size = match usize::try_from(request.page_size) {
            Ok(0) => usize::MAX,
            size => size.map_err(|_| invalid("page_size cannot be negative"))?,
        };
        let mut indexes =
            Vec::from_iter(self.db.indexes()?.iter().flat_map(|it| entries(scope, it)));
        // A token is the last id of its page, so it outlasts changes to the list.
        indexes.retain(|index| index.index_id > request.page_token);
        indexes.sort_by(|left, right| left.index_id.cmp(&right.index_id));
        let next_page_token = match indexes.len() > page_size {
            true => indexes[page_size - 1].index_id.clone(),
            false => String::new(),
        };
        indexes.truncate(page_size);
        Ok(wire::ListIndexesResponse { indexes, next_page_token })
    }
}

/// Datastore has an index for each mix of directions.
fn entries(scope: Scope<'_>, status: &IndexStatus) -> Vec<wire::Index> {
    let IndexStatus { index, state, .. } = status;
    let ancestor =
        if index.is_by_ancestor() { AncestorMode::AllAncestors } else { AncestorMode::None };
    let state = match state {
        IndexState::Ready => wire::IndexState::Ready,
        IndexState::Failed { .. } => wire::IndexState::Error,
        _ => wire::IndexState::Creating,
    };
    let entry = |columns: Vec<(&str, bool)>| {
        let property = |&(name, is_descending): &(&str, bool)| wire::IndexedProperty {
            name: name.to_owned(),
            direction: if is_descending { Direction::Descending } else { Direction::Ascending }
                .into(),
        };
        let identity = format!("{:?}", (index.kind(), ancestor, &columns));
        wire::Index {
            project_id: scope.project.to_owned(),
            index_id: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes())),
            kind: index.kind().to_owned(),
            ancestor: ancestor.into(),
            properties: columns.iter().map(property).collect(),
            state: state.into(),
        }
    };
    index.declarations().map(entry).collect()
}
