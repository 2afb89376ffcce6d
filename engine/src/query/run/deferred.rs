//! The results of entities with long arrays, kept for the candidates that they belong to.
//!
//! An index has an entry for each element. Evaluating the entity again for each would take time that
//! grows with the square of their number.

use std::collections::HashMap;

use super::sorter::{Held, size_of_row};

/// What an entity takes beside its path and its results.
const ENTITY_OVERHEAD_BYTES: usize = 112;

pub(super) type Row = (Box<[u8]>, Held);

#[derive(Default)]
pub(super) struct Deferred {
    /// By path, with the lowest position last. An entity stays when it has none left, for its other candidates.
    rows: HashMap<Vec<u8>, Vec<Row>>,
    size_bytes: usize,
    /// How many of those bytes are for entities that have none left.
    spent_bytes: usize,
}

impl Deferred {
    #[inline]
    pub fn has(&self, path: &[u8]) -> bool {
        !self.rows.is_empty() && self.rows.contains_key(path)
    }

    /// Whether one more entity can be kept, if need be in place of those that have no result left.
    pub fn has_room(&mut self, budget_bytes: u64) -> bool {
        if self.size_bytes as u64 >= budget_bytes && self.spent_bytes > self.size_bytes / 4 {
            self.rows.retain(|_, rows| !rows.is_empty());
            self.size_bytes -= std::mem::take(&mut self.spent_bytes);
        }
        (self.size_bytes as u64) < budget_bytes
    }

    pub fn keep(&mut self, path: &[u8], mut rows: Vec<Row>) {
        rows.sort_unstable_by(|(left, _), (right, _)| right.cmp(left));
        let row_bytes: usize =
            rows.iter().map(|(position, held)| size_of_row(position, held)).sum();
        self.size_bytes += ENTITY_OVERHEAD_BYTES + path.len() + row_bytes;
        self.spent_bytes += if rows.is_empty() { ENTITY_OVERHEAD_BYTES + path.len() } else { 0 };
        self.rows.insert(path.to_vec(), rows);
    }

    /// Takes the entity's next result, unless a candidate of a later rank stands for it.
    pub fn take_next(&mut self, path: &[u8], rank: &[u8]) -> Option<Row> {
        let rows = self.rows.get_mut(path)?;
        let (position, held) =
            rows.pop_if(|(position, _)| position.starts_with(rank) || **position < *rank)?;
        self.size_bytes -= size_of_row(&position, &held);
        if rows.is_empty() {
            rows.shrink_to_fit();
            self.spent_bytes += ENTITY_OVERHEAD_BYTES + path.len();
        }
        Some((position, held))
    }
}
