//! Walks several tables and runs as one, giving the newest version of each key, tombstones too.

mod damage;
mod live;

use std::cmp::Ordering;
use std::sync::Arc;

use kindred_format::entity::Layout;
use kindred_format::{CommitNumber, Damage, StoreId};
use smallvec::SmallVec;

use self::damage::Obstacles;
use self::live::Skipping;
use super::memtable::TableCursor;
use super::run::RunCursor;
use super::scope::Scope;
use super::{Memtable, RecordBuffer, Run};
use crate::record::{Direction, KeyBuffer, KeyRange, Record};
use crate::{Error, Result};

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
            Self::Buffered(buffer) => buffer.key(),
            Self::Table(cursor) => cursor.key(),
            Self::Run(cursor) => cursor.key(),
        }
    }
}

/// Sources are added newest first, and all before the first [`advance`](Self::advance).
pub(crate) struct Merge {
    scope: Scope,
    sources: Vec<Source>,
    /// The sources that stand on a record, by key and then by age. The first has the current one.
    order: SmallVec<[usize; 8]>,
    /// The first of `order`.
    current: usize,
    /// Whether that is the only one, and all that it has going forward is wanted.
    is_plain: bool,
    started: bool,
    skipping: Skipping,
    obstacles: Obstacles,
}

impl Merge {
    pub fn new(store: StoreId, range: KeyRange, direction: Direction) -> Self {
        let group = range.group().map(|root| (root.len(), store.hash(root)));
        let scope = Scope { range, direction, kind: None, group };
        Self {
            scope,
            sources: Vec::new(),
            order: SmallVec::new(),
            current: 0,
            is_plain: false,
            started: false,
            skipping: Skipping::default(),
            obstacles: Obstacles::default(),
        }
    }

    /// Looks only for the escaped `kind`. [`advance`](Self::advance) still gives some keys of other
    /// kinds, and perhaps in old versions, so its caller must ignore those.
    #[inline]
    pub fn of_kind(mut self, kind: Option<&[u8]>) -> Self {
        self.scope.kind = kind.map(KeyBuffer::from_slice);
        self
    }

    pub(super) fn range(&self) -> &KeyRange {
        &self.scope.range
    }

    pub fn add_buffered(&mut self, buffer: RecordBuffer) {
        self.sources.push(Source::Buffered(buffer));
    }

    /// Adds what `table` held after the commit `at`.
    pub fn add_table(&mut self, table: &Arc<Memtable>, at: CommitNumber) {
        self.sources.extend(TableCursor::new(table, at, &self.scope).map(Source::Table));
    }

    pub fn add_run(&mut self, run: &Arc<Run>) {
        self.sources.extend(RunCursor::new(run, &self.scope.range).map(Source::Run));
    }

    /// Steps onto the next live key by a shorter way, if one run is all that is left to walk, and has
    /// [a like entry](RunCursor::advance_to_alike) at hand. Otherwise nothing changes.
    #[inline(always)]
    pub fn advance_to_alike(&mut self) -> bool {
        match self.sources.get_mut(self.current) {
            Some(Source::Run(only)) if self.is_plain => only.advance_to_alike(&self.scope),
            _ => false,
        }
    }

    /// Steps onto the next key, if there is one. It must not be called again after an error.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        if self.advance_to_alike() {
            return Ok(true);
        }
        self.advance_any()
    }

    fn advance_any(&mut self) -> Result<bool> {
        if let ([_], Some(Source::Run(only))) =
            (&self.order[..], self.sources.get_mut(self.current))
        {
            match only.advance(&self.scope) {
                Ok(true) if !only.outlasts_range => return Ok(true),
                Ok(true) if !self.scope.range.is_passed(only.key(), self.scope.direction) => {
                    return Ok(true);
                }
                Ok(_) => self.order.clear(),
                Err(fault) => {
                    if !self.go_round(self.current, fault)? {
                        self.order.clear();
                    }
                }
            }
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
        self.stop_at_end()
    }

    fn start(&mut self) -> Result<bool> {
        self.started = true;
        self.stop_before_recorded_losses();
        for source in 0..self.sources.len() {
            if !self.scope.range.is_empty() || matches!(self.sources[source], Source::Buffered(_)) {
                self.order.insert(0, source);
                self.step(0)?;
            }
        }
        self.stop_at_end()
    }

    /// Takes all before `boundary` out of the range.
    fn narrow(&mut self, boundary: KeyBuffer) {
        let KeyRange { start, end } = &mut self.scope.range;
        match self.scope.direction {
            Direction::Forward if boundary > *start => *start = boundary.min(end.clone()),
            Direction::Backward if boundary < *end => *end = boundary.max(start.clone()),
            _ => {}
        }
    }

    /// Moves the tables and runs on to `boundary`, and says whether the walk then stands on a record.
    fn seek(&mut self, boundary: KeyBuffer) -> Result<bool> {
        self.narrow(boundary);
        // From the last, so that each source moves back among others that are in order.
        for rank in (0..self.order.len()).rev() {
            let (source, Scope { range, direction, .. }) =
                (&mut self.sources[self.order[rank]], &self.scope);
            match source {
                _ if range.contains(source.key()) || range.is_passed(source.key(), *direction) => {
                    continue;
                }
                Source::Buffered(_) => continue,
                Source::Table(cursor) => cursor.restart(range),
                Source::Run(cursor) => cursor.restart(range),
            }
            self.step(rank)?;
        }
        self.stop_at_end()
    }

    /// Ends the walk if it has left the range, and says whether it stands on a record.
    #[inline]
    fn stop_at_end(&mut self) -> Result<bool> {
        self.current = self.order.first().copied().unwrap_or(0);
        if !self.order.is_empty() && self.scope.range.is_passed(self.key(), self.scope.direction) {
            self.order.clear();
        }
        self.is_plain = self.order.len() == 1
            && self.scope.direction == Direction::Forward
            && self.skipping.hides_nothing();
        if self.order.is_empty() { self.obstacles.check_end().map(|()| false) } else { Ok(true) }
    }

    /// Advances the source at `rank` in the order, and moves it back to its new rank.
    #[inline]
    fn step(&mut self, mut rank: usize) -> Result<()> {
        let source = self.order[rank];
        let has_record = match &mut self.sources[source] {
            Source::Buffered(buffer) => buffer.advance(),
            Source::Table(cursor) => cursor.advance(),
            Source::Run(cursor) => match cursor.advance(&self.scope) {
                Ok(has_record) => has_record,
                Err(fault) => self.go_round(source, fault)?,
            },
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

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.sources[self.current].key()
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        match &self.sources[self.current] {
            Source::Buffered(buffer) => buffer.record(),
            Source::Table(cursor) => cursor.record(),
            Source::Run(cursor) => cursor.record(),
        }
    }

    /// The same, with the layout of its shape if that has been parsed.
    #[inline(always)]
    pub fn record_with_layout(&self) -> (Record<'_>, Option<&Layout>) {
        match &self.sources[self.current] {
            Source::Run(cursor) => cursor.record_with_layout(),
            _ => (self.record(), None),
        }
    }

    /// An error about a current record that passed its checksum and cannot be right all the same.
    #[cold]
    pub fn damaged(&self, problem: &'static str) -> Error {
        match &self.sources[self.current] {
            Source::Run(cursor) => cursor.damaged(problem),
            Source::Table(cursor) => Error::in_file(cursor.log_path(), Damage::at(0, problem)),
            Source::Buffered(_) => unreachable!("a transaction's own write is wrong: {problem}"),
        }
    }
}
