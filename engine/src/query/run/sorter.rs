//! Holds the results that the plan cannot give in order, and never more of them than are wanted.
//!
//! Beyond its first mebibyte it keeps only keys, and their entities are read again in their turn. Beyond
//! its budget it drops the last results, and its owner makes another pass for them.
//!
//! Nothing spills to disk, so a read-only handle needs no temporary file.

use std::collections::BTreeMap;
use std::ops::Bound;

use kindred_format::CommitNumber;
use kindred_format::entity::Properties;

const MAX_ENTITY_BYTES: usize = 1 << 20;

/// How often a query reads the same entities, at most, to keep within its budget.
pub(in crate::query) const MAX_PASSES: u64 = 256;

/// A row's share of a B-tree whose nodes are two thirds full, and of the allocator's own bytes.
const ROW_OVERHEAD_BYTES: usize = size_of::<(Box<[u8]>, Held)>() * 3 / 2 + 16;

pub(in crate::query) type Content = (CommitNumber, Properties);

pub(in crate::query) struct Held {
    pub identifying_bytes: usize,
    pub content: Option<Box<Content>>,
}

#[derive(Default)]
pub(in crate::query) struct Sorter {
    rows: BTreeMap<Box<[u8]>, Held>,
    pub budget_bytes: u64,
    size_bytes: usize,
    pub peak_bytes: usize,
    /// The least position that there has been no room for.
    ceiling: Option<Box<[u8]>>,
    /// How many results have been left for later passes.
    left_over: u64,
}

pub(super) fn size_of_row(position: &[u8], held: &Held) -> usize {
    let content_bytes = |content: &Content| size_of::<Content>() + 32 + content.1.size_bytes();
    ROW_OVERHEAD_BYTES + position.len() + held.content.as_deref().map_or(0, content_bytes)
}

impl Sorter {
    pub fn new(budget_bytes: u64) -> Self {
        Self { budget_bytes, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn has_room_for_entities(&self) -> bool {
        self.size_bytes < MAX_ENTITY_BYTES.min((self.budget_bytes / 16) as usize)
    }

    /// The last position, once there are `wanted`.
    #[inline]
    pub fn cutoff(&self, wanted: u64) -> Option<&[u8]> {
        (self.rows.len() as u64 >= wanted).then(|| Some(&self.rows.last_key_value()?.0[..]))?
    }

    /// Whether a result at `position` could be among the first `wanted`, and belongs to this pass.
    #[inline]
    pub fn would_keep(&mut self, position: &[u8], wanted: u64) -> bool {
        let is_later = self.ceiling.as_deref().is_some_and(|ceiling| position >= ceiling);
        self.left_over += u64::from(is_later);
        !is_later && self.cutoff(wanted).is_none_or(|last| position < last)
    }

    #[inline]
    pub fn needs_too_many_passes(&self, wanted: u64) -> bool {
        self.left_over.min(wanted) > (MAX_PASSES - 1) * self.rows.len().max(1) as u64
    }

    /// Whether results have been left for another pass, which can now begin.
    pub fn take_overflow(&mut self) -> bool {
        self.left_over = 0;
        self.ceiling.take().is_some()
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
        self.rows.insert(position.into(), held);
        while self.size_bytes as u64 > self.budget_bytes && self.rows.len() > 1 {
            let last = self.rows.pop_last();
            self.ceiling = self.forget(last).map(|(position, _)| position);
            self.left_over += 1;
        }
        self.peak_bytes = self.peak_bytes.max(self.size_bytes);
    }

    pub fn pop_first(&mut self) -> Option<(Box<[u8]>, Held)> {
        let first = self.rows.pop_first();
        self.forget(first)
    }

    fn forget(&mut self, row: Option<(Box<[u8]>, Held)>) -> Option<(Box<[u8]>, Held)> {
        row.inspect(|(position, held)| self.size_bytes -= size_of_row(position, held))
    }
}
