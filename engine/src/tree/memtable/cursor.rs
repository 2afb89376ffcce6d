//! Walks a memory table as of one commit, holding no lock between calls.

use std::path::Path;
use std::sync::Arc;

use kindred_format::{CommitNumber, space};

use super::Memtable;
use super::arena::Address;
use super::kinds::KindSlot;
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, followed_by, successor};
use crate::tree::RecordBuffer;
use crate::tree::merge::Scope;

/// Batches start small, for a scan that wants one entity, and grow for one that wants them all.
const FIRST_BATCH_BYTES: usize = 2 << 10;
const FIRST_INDEX_BATCH_BYTES: usize = 256;
const MAX_BATCH_BYTES: usize = 64 << 10;

/// A guess at a group's size, from which the number of roots in a batch follows.
const GROUP_BYTES: usize = 1 << 10;

fn first_batch_bytes(range: &KeyRange) -> usize {
    if space::is_index_entry(&range.start) { FIRST_INDEX_BATCH_BYTES } else { FIRST_BATCH_BYTES }
}

pub(crate) struct TableCursor {
    table: Arc<Memtable>,
    at: CommitNumber,
    direction: Direction,
    kind: Option<KindSlot>,
    /// The part of the range that has not been copied yet.
    remaining: KeyRange,
    batch_bytes: usize,
    pub batch: RecordBuffer,
}

impl TableCursor {
    /// A cursor before the first record, or `None` if the table surely has nothing in `scope`.
    pub(in crate::tree) fn new(
        table: &Arc<Memtable>,
        at: CommitNumber,
        scope: &Scope,
    ) -> Option<Self> {
        let kind = match &scope.kind {
            Some(kind) => Some(table.kinds.find(kind)?),
            None => None,
        };
        if let Some(root) = scope.group() {
            table.group_version(root)?;
        }
        Some(Self {
            table: Arc::clone(table),
            at,
            direction: scope.direction,
            kind,
            remaining: scope.range.clone(),
            batch_bytes: first_batch_bytes(&scope.range),
            batch: RecordBuffer::default(),
        })
    }

    /// Goes back to before the first record of `range`, which is part of what remained.
    pub fn restart(&mut self, range: &KeyRange) {
        self.batch.clear();
        (self.remaining, self.batch_bytes) = (range.clone(), first_batch_bytes(range));
    }

    pub fn log_path(&self) -> &Path {
        &self.table.log_path
    }

    #[inline]
    pub fn advance(&mut self) -> bool {
        while !self.batch.advance() {
            if self.remaining.is_empty() {
                return false;
            }
            self.refill();
        }
        true
    }

    fn refill(&mut self) {
        self.batch.clear();
        let finished = match self.remaining.group().map(KeyBuffer::from_slice) {
            Some(root) => self.copy_group(&root),
            None => {
                let limit = self.batch_bytes.div_ceil(GROUP_BYTES);
                let roots =
                    self.table.roots_of(self.kind).first_in(&self.remaining, self.direction, limit);
                roots.iter().all(|root| self.copy_group(root)) && roots.len() < limit
            }
        };
        if finished {
            self.remaining.end.clear();
        }
        self.batch_bytes = MAX_BATCH_BYTES.min(2 * self.batch_bytes);
    }

    /// Copies what remains of one group, takes that out of the remaining range, and says whether
    /// the batch had room for all of it.
    fn copy_group(&mut self, root: &[u8]) -> bool {
        let Self { table, at, direction, remaining, batch_bytes, batch, .. } = self;
        let stopped_at = table.with_group(HashedKey::new(table.store, root), |group, arena| {
            let (start, end) = group.places(root, remaining, arena);
            let fills_batch = |&address: &Address| {
                if let Some(node) = arena.node_as_of(address, *at) {
                    batch.push(root, node.suffix, node.commit, node.body);
                }
                batch.size_bytes() >= *batch_bytes
            };
            let mut addresses = group.keys.between(start, end);
            let last = match direction {
                Direction::Forward => addresses.find(fills_batch),
                Direction::Backward => addresses.rfind(fills_batch),
            };
            Some([root, arena.suffix(last?)].concat())
        });
        match (*direction, &stopped_at) {
            (Direction::Forward, Some(key)) => remaining.start = successor(key),
            (Direction::Forward, None) => remaining.start = followed_by(root, space::SUBTREE_END),
            (Direction::Backward, Some(key)) => remaining.end = KeyBuffer::from_slice(key),
            (Direction::Backward, None) => remaining.end = KeyBuffer::from_slice(root),
        }
        stopped_at.is_none()
    }
}
