//! Walks a memory table as of one commit, holding no lock between calls.

use std::path::Path;
use std::sync::Arc;

use kindred_format::{CommitNumber, space};

use super::Memtable;
use super::image::Span;
use super::shard::suffixes;
use super::versions::{Address, Version};
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, Record};
use crate::record::{followed_by, joined, successor};
use crate::tree::scope::Scope;

/// Batches start small, for a scan that wants one entity, and grow for one that wants them all.
const FIRST_BATCH_LEN: usize = 16;
const MAX_BATCH_LEN: usize = 512;

/// A guess at the size of a group, from which the number of roots in a batch follows.
const GROUP_LEN: usize = 8;

pub(crate) struct TableCursor {
    table: Arc<Memtable>,
    at: CommitNumber,
    direction: Direction,
    kind: Option<KeyBuffer>,
    /// The part of the range that has not been listed yet.
    remaining: KeyRange,
    batch_len: usize,
    /// The next versions, each after its root.
    batch: Vec<(Span, Version)>,
    /// How many of them have been stepped onto.
    visited: usize,
    key: Vec<u8>,
}

impl TableCursor {
    /// A cursor before the first record, or `None` if the table surely has nothing in `scope`.
    pub(in crate::tree) fn new(
        table: &Arc<Memtable>,
        at: CommitNumber,
        scope: &Scope,
    ) -> Option<Self> {
        if let Some(root) = scope.group() {
            table.group_version(root)?;
        }
        Some(Self {
            table: Arc::clone(table),
            at,
            direction: scope.direction,
            kind: scope.kind.as_deref().map(KeyBuffer::from_slice),
            remaining: scope.range.clone(),
            batch_len: FIRST_BATCH_LEN,
            batch: Vec::with_capacity(FIRST_BATCH_LEN),
            visited: 0,
            key: Vec::with_capacity(64),
        })
    }

    /// Goes back to before the first record of `range`, which is part of what remained.
    pub fn restart(&mut self, range: &KeyRange) {
        self.batch.clear();
        (self.remaining, self.batch_len, self.visited) = (range.clone(), FIRST_BATCH_LEN, 0);
    }

    pub fn log_path(&self) -> &Path {
        &self.table.log_path
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline]
    pub fn record(&self) -> Record<'_> {
        let (_, version) = self.batch[self.visited - 1];
        Record {
            key: &self.key,
            commit: version.commit,
            body: version.read(&self.table.image).body,
        }
    }

    #[inline]
    pub fn advance(&mut self) -> bool {
        while self.visited == self.batch.len() {
            if self.remaining.is_empty() {
                return false;
            }
            self.refill();
        }
        let ((root, version), image) = (self.batch[self.visited], &self.table.image);
        self.visited += 1;
        self.batch.get(self.visited + 2).inspect(|(_, later)| image.prefetch(later.write));
        self.key.clear();
        self.key.extend_from_slice(image.get(root));
        self.key.extend_from_slice(version.suffix(image));
        true
    }

    fn refill(&mut self) {
        self.batch.clear();
        self.visited = 0;
        let finished = match self.remaining.group().map(KeyBuffer::from_slice) {
            Some(root) => self.list_group(&root),
            None => {
                let limit = self.batch_len / GROUP_LEN;
                let roots = self.table.first_roots(
                    (&self.remaining, self.direction, self.kind.as_deref()),
                    self.at,
                    limit,
                );
                roots.iter().all(|root| self.list_group(root)) && roots.len() < limit
            }
        };
        if finished {
            self.remaining.end.clear();
        }
        self.batch_len = MAX_BATCH_LEN.min(2 * self.batch_len);
    }

    /// Lists what remains of one group, takes that out of the remaining range, and says whether
    /// the batch had room for all of it.
    fn list_group(&mut self, root: &[u8]) -> bool {
        let Self { table, at, direction, remaining, batch_len, batch, .. } = self;
        let stopped_at = table.with_group(HashedKey::new(table.store, root), |group, shard| {
            let [start, end] = shard.places(group, remaining, &table.image);
            let fills_batch = |&address: &Address| {
                batch.extend(shard.versions.as_of(address, *at).map(|found| (group.root, found)));
                batch.len() >= *batch_len
            };
            let mut addresses = group.keys.between(start, end);
            let last = match direction {
                Direction::Forward => addresses.find(fills_batch),
                Direction::Backward => addresses.rfind(fills_batch),
            };
            Some(joined(root, suffixes(&shard.versions, &table.image)(last?)))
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
