//! Walks several tables and runs as one, giving the newest version of each key, tombstones too.

use std::cmp::Ordering;
use std::sync::Arc;

use kindred_format::{CommitNumber, Damage, StoreId};
use smallvec::SmallVec;

use super::memtable::TableCursor;
use super::run::RunCursor;
use super::{DeadRanges, Memtable, RecordBuffer, Run};
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, Record};
use crate::{Error, Result};

/// With this many tombstones at its start, a walk tells later ones where they end.
const MANY_TOMBSTONES: usize = 8;

enum Source {
    /// Records that are already in range and in order, such as a transaction's own writes.
    Buffered(RecordBuffer),
    Table(TableCursor),
    Run(RunCursor),
}

impl Source {
    #[inline]
    fn key(&self) -> &[u8] {
        match self {
            Self::Buffered(buffer) | Self::Table(TableCursor { batch: buffer, .. }) => buffer.key(),
            Self::Run(cursor) => cursor.key(),
        }
    }
}

/// What a merge is to walk.
pub(super) struct Scope {
    pub range: KeyRange,
    pub direction: Direction,
    /// Escaped. What surely has no entity of this kind may be passed over.
    pub kind: Option<KeyBuffer>,
    /// The length and hash of the root.
    group: Option<(usize, u64)>,
}

impl Scope {
    /// The root of the one group that the range lies in, if it does.
    #[inline]
    pub fn group(&self) -> Option<HashedKey<'_>> {
        self.group.map(|(len, hash)| HashedKey { bytes: &self.range.start[..len], hash })
    }
}

/// Sources are added newest first, and all before the first [`advance`](Self::advance).
pub(crate) struct Merge {
    scope: Scope,
    sources: Vec<Source>,
    /// The sources that stand on a record, by key and then by age. The first has the current one.
    order: SmallVec<[usize; 8]>,
    started: bool,
    lesson: Option<Lesson>,
}

/// Whom to tell if the keys from `start` on are dead after the commit `at`.
struct Lesson {
    dead_ranges: Arc<DeadRanges>,
    start: KeyBuffer,
    at: CommitNumber,
}

impl Merge {
    pub fn new(store: StoreId, range: KeyRange, direction: Direction) -> Self {
        let group = range.group().map(|root| (root.len(), store.hash(root)));
        let scope = Scope { range, direction, kind: None, group };
        Self { scope, sources: Vec::new(), order: SmallVec::new(), started: false, lesson: None }
    }

    /// Looks only for the escaped `kind`. It still gives some keys of other kinds, and perhaps in
    /// old versions, so the caller must ignore those.
    #[inline]
    pub fn of_kind(mut self, kind: Option<&[u8]>) -> Self {
        self.scope.kind = kind.map(KeyBuffer::from_slice);
        self
    }

    pub fn add_buffered(&mut self, buffer: RecordBuffer) {
        self.sources.push(Source::Buffered(buffer));
    }

    /// Leaves out tombstones at the start of the store as it was after the commit `at`, whose tables
    /// and runs are added next.
    pub(super) fn skip_dead_start(&mut self, dead_ranges: &Arc<DeadRanges>, at: CommitNumber) {
        let Scope { range, direction: Direction::Forward, kind, .. } = &mut self.scope else {
            return;
        };
        if range.is_empty() {
            return;
        }
        // A transaction's own deletes say nothing of the store.
        self.lesson = self.sources.is_empty().then(|| Lesson {
            dead_ranges: Arc::clone(dead_ranges),
            start: KeyBuffer::from_slice(&range.start),
            at,
        });
        if let Some(end) = dead_ranges.end(&range.start, kind.as_deref(), at) {
            range.start = if end < range.end { end } else { range.end.clone() };
        }
    }

    /// Adds what `table` held after the commit `at`.
    pub fn add_table(&mut self, table: &Arc<Memtable>, at: CommitNumber) {
        self.sources.extend(TableCursor::new(table, at, &self.scope).map(Source::Table));
    }

    pub fn add_run(&mut self, run: &Arc<Run>) {
        self.sources.extend(RunCursor::new(run, &self.scope.range).map(Source::Run));
    }

    /// Steps onto the next key, if there is one. It must not be called again after an error.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if let ([Source::Run(only)], [_]) = (&mut self.sources[..], &self.order[..]) {
            if only.advance(&self.scope)?
                && !(only.outlasts_range
                    && self.scope.range.is_passed(only.key(), self.scope.direction))
            {
                return Ok(true);
            }
            self.order.clear();
        } else if !self.started {
            return self.start();
        } else if let Some(&current) = self.order.first() {
            while let Some(&older) = self.order.get(1)
                && self.sources[older].key() == self.sources[current].key()
            {
                self.step(1)?;
            }
            self.step(0)?;
        }
        Ok(self.stop_at_end())
    }

    fn start(&mut self) -> Result<bool> {
        self.started = true;
        for source in 0..self.sources.len() {
            if !self.scope.range.is_empty() || matches!(self.sources[source], Source::Buffered(_)) {
                self.order.insert(0, source);
                self.step(0)?;
            }
        }
        let mut has_record = self.stop_at_end();
        let Some(Lesson { dead_ranges, start, at }) = self.lesson.take() else {
            return Ok(has_record);
        };
        let mut tombstones = 0;
        while has_record && self.record().body.is_none() {
            (has_record, tombstones) = (self.advance()?, tombstones + 1);
        }
        if tombstones >= MANY_TOMBSTONES {
            let range = KeyRange { start, end: self.scope.range.end.clone() };
            let end = if has_record { self.key() } else { &range.end };
            dead_ranges.learn(&range, self.scope.kind.as_deref(), at, end);
        }
        Ok(has_record)
    }

    /// Ends the walk if it has left the range, and says whether it stands on a record.
    #[inline]
    fn stop_at_end(&mut self) -> bool {
        if !self.order.is_empty() && self.scope.range.is_passed(self.key(), self.scope.direction) {
            self.order.clear();
        }
        !self.order.is_empty()
    }

    /// Advances the source at `rank` in the order, and moves it back to its new rank.
    #[inline]
    fn step(&mut self, mut rank: usize) -> Result<()> {
        let source = self.order[rank];
        let has_record = match &mut self.sources[source] {
            Source::Buffered(buffer) => buffer.advance(),
            Source::Table(cursor) => cursor.advance(),
            Source::Run(cursor) => cursor.advance(&self.scope)?,
        };
        if !has_record {
            self.order.remove(rank);
            return Ok(());
        }
        let key = self.sources[source].key();
        while let Some(&next) = self.order.get(rank + 1) {
            let by_key = match self.scope.direction {
                Direction::Forward => key.cmp(self.sources[next].key()),
                Direction::Backward => self.sources[next].key().cmp(key),
            };
            if by_key.then(source.cmp(&next)) == Ordering::Less {
                break;
            }
            self.order.swap(rank, rank + 1);
            rank += 1;
        }
        Ok(())
    }

    /// Steps onto the next key that is not deleted.
    #[inline]
    pub fn advance_to_live(&mut self) -> Result<bool> {
        while self.advance()? {
            if self.record().body.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.sources[self.order[0]].key()
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        match &self.sources[self.order[0]] {
            Source::Buffered(buffer) | Source::Table(TableCursor { batch: buffer, .. }) => {
                buffer.record()
            }
            Source::Run(cursor) => cursor.record(),
        }
    }

    /// An error about a current record that passed its checksum and cannot be right all the same.
    #[cold]
    pub fn damaged(&self, problem: &'static str) -> Error {
        match &self.sources[self.order[0]] {
            Source::Run(cursor) => cursor.damaged(problem),
            Source::Table(cursor) => Error::in_file(cursor.log_path(), Damage::at(0, problem)),
            Source::Buffered(_) => unreachable!("a transaction's own write is wrong: {problem}"),
        }
    }
}
