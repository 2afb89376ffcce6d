//! Holds the results that the plan cannot give in order, and never more of them than are wanted.
//!
//! Beyond its first mebibyte it keeps only keys, and their entities are read again in their turn.

use std::collections::BTreeMap;
use std::ops::Bound;

use kindred_format::CommitNumber;
use kindred_format::entity::Properties;

const MAX_ENTITY_BYTES: usize = 1 << 20;

/// A row's share of a B-tree whose nodes are two thirds full, and of the allocator's own bytes.
const ROW_OVERHEAD_BYTES: usize = size_of::<(Box<[u8]>, Held)>() * 3 / 2 + 16;

pub(super) type Content = (CommitNumber, Properties);

pub(super) struct Held {
    pub identifying_bytes: usize,
    pub content: Option<Box<Content>>,
}

#[derive(Default)]
pub(super) struct Sorter {
    rows: BTreeMap<Box<[u8]>, Held>,
    pub size_bytes: usize,
    pub peak_bytes: usize,
}

pub(super) fn size_of_row(position: &[u8], held: &Held) -> usize {
    let content_bytes = |content: &Content| size_of::<Content>() + 32 + content.1.size_bytes();
    ROW_OVERHEAD_BYTES + position.len() + held.content.as_deref().map_or(0, content_bytes)
}

impl Sorter {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn has_room_for_entities(&self, budget_bytes: u64) -> bool {
        self.size_bytes < MAX_ENTITY_BYTES.min((budget_bytes / 16) as usize)
    }

    /// Whether a result at `position` could be among the first `wanted`.
    #[inline]
    pub fn would_keep(&self, position: &[u8], wanted: u64) -> bool {
        (self.rows.len() as u64) < wanted
            || self.rows.last_key_value().is_some_and(|(last, _)| position < &last[..])
    }

    /// Of results that their identifying bytes do not tell apart, only the first stays.
    pub fn insert(&mut self, position: &[u8], held: Held, wanted: u64) {
        let identity = &position[..held.identifying_bytes];
        let next = self.rows.range::<[u8], _>((Bound::Included(identity), Bound::Unbounded)).next();
        match next.map(|(other, _)| other).filter(|other| other.starts_with(identity)) {
            Some(other) if other[..] <= *position => return,
            Some(other) => {
                let removed = self.rows.remove_entry(&other.clone());
                self.forget(removed);
            }
            None if self.rows.len() as u64 >= wanted => {
                let removed = self.rows.pop_last();
                self.forget(removed);
            }
            None => {}
        }
        self.size_bytes += size_of_row(position, &held);
        self.peak_bytes = self.peak_bytes.max(self.size_bytes);
        self.rows.insert(position.into(), held);
    }

    pub fn pop_first(&mut self) -> Option<(Box<[u8]>, Held)> {
        let first = self.rows.pop_first();
        self.forget(first)
    }

    fn forget(&mut self, row: Option<(Box<[u8]>, Held)>) -> Option<(Box<[u8]>, Held)> {
        row.inspect(|(position, held)| self.size_bytes -= size_of_row(position, held))
    }
}
