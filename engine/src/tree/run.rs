//! A sorted run: segments whose live key ranges do not overlap. Every read obeys those ranges.

use std::ops::Range;
use std::sync::Arc;

use kindred_format::entity::Layout;
use kindred_format::manifest::SegmentRef;
use kindred_format::{StoreId, is_same, space};

use super::scope::Scope;
use crate::files::segment::{GroupLocation, Segment, SegmentCursor, StandIn};
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, Record, hint, successor};
use crate::{Error, Result};

/// Tells runs apart while merges change their parts. It is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunId(pub u64);

/// A segment, with what the manifest says of it.
#[derive(Clone)]
pub(crate) struct Part {
    pub described: SegmentRef,
    pub segment: Arc<Segment>,
}

impl Part {
    pub fn file_bytes(&self) -> u64 {
        self.segment.file_bytes
    }

    #[inline]
    pub fn first_key(&self) -> &[u8] {
        &self.described.first_key
    }

    #[inline]
    pub fn last_key(&self) -> &[u8] {
        &self.described.last_key
    }

    pub fn live_range(&self) -> KeyRange {
        KeyRange { start: self.first_key().into(), end: successor(self.last_key()) }
    }

    /// What an entry takes of the file, on average.
    pub fn entry_bytes(&self) -> u64 {
        self.file_bytes() / self.described.summary.entries.max(1)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.first_key() <= other.last_key() && other.first_key() <= self.last_key()
    }

    /// The same segment, with its entries below `start` dead.
    pub fn clipped(mut self, start: &[u8]) -> Self {
        if self.first_key() < start {
            self.described.first_key = start.to_vec();
            // It has dead entries now, so a merge into the oldest run must not leave it as it is.
            self.described.reclaimable_bytes = self.described.reclaimable_bytes.max(1);
        }
        self
    }
}

pub(crate) struct Run {
    pub id: RunId,
    /// In key order. There is at least one.
    pub parts: Vec<Part>,
    /// The position of the first part that has only entities. The store's own records would spoil the hints.
    first_hinted: usize,
    /// What the keys of all such parts start with.
    shared: KeyBuffer,
    /// The [`hint`] after that of each one's first and last key.
    hints: Vec<(u64, u64)>,
    pub has_tombstones: bool,
    /// Whether it hides more than half its size in older runs.
    pub mostly_overwrites: bool,
}

impl Run {
    /// The run of `parts`, unless there are none.
    pub fn of(id: RunId, parts: Vec<Part>) -> Option<Arc<Self>> {
        let has_tombstones = parts.iter().any(|part| part.described.summary.tombstones > 0);
        let first_hinted = parts.partition_point(|part| part.first_key() < &[space::ENTITIES][..]);
        let hinted = &parts[first_hinted..];
        let hinted = &hinted
            [..hinted.partition_point(|part| part.last_key().first() == Some(&space::ENTITIES))];
        let ends = hinted.first().zip(hinted.last());
        let (first, last) = ends
            .map_or_else(Default::default, |(first, last)| (first.first_key(), last.last_key()));
        let shared: KeyBuffer = first
            .iter()
            .zip(last)
            .map_while(|(one, other)| (one == other).then_some(*one))
            .collect();
        let ends = |part: &Part| {
            (hint(part.first_key(), shared.len()), hint(part.last_key(), shared.len()))
        };
        let hints = hinted.iter().map(ends).collect();
        let mut run = Self {
            id,
            parts,
            first_hinted,
            shared,
            hints,
            has_tombstones,
            mostly_overwrites: false,
        };
        run.mostly_overwrites = run.reclaimable_bytes() > run.file_bytes() / 2;
        (!run.parts.is_empty()).then(|| Arc::new(run))
    }

    pub fn file_bytes(&self) -> u64 {
        self.parts.iter().map(Part::file_bytes).sum()
    }

    pub fn reclaimable_bytes(&self) -> u64 {
        let each = self.parts.iter().map(|part| part.described.reclaimable_bytes);
        each.fold(0, u64::saturating_add)
    }

    /// The part whose live range holds `key`.
    #[inline(always)]
    pub fn part_covering(&self, key: &[u8]) -> Option<&Part> {
        // A hint alone mostly tells, and that takes neither a call nor a branch that is hard to predict.
        let own = hint(key, self.shared.len());
        let position = self.hints.partition_point(|&(_, last)| last < own);
        if self.hints.get(position).is_some_and(|&(first, last)| first < own && own < last)
            && key.get(..self.shared.len()).is_some_and(|start| is_same(start, &self.shared))
        {
            return Some(&self.parts[self.first_hinted + position]);
        }
        let position = self.parts.partition_point(|part| part.last_key() < key);
        self.parts.get(position).filter(|part| part.first_key() <= key)
    }

    /// Whether it has keys of the space of `key`, and they are all below that.
    pub fn ends_before(&self, key: &[u8]) -> bool {
        let mut ends = self.parts.iter().map(Part::last_key);
        ends.rfind(|last| last.first() == key.first()).is_some_and(|last| last < key)
    }

    /// Whether it has a put or a tombstone of `key`.
    pub fn has(&self, store: StoreId, key: &[u8]) -> Result<bool> {
        let has = |part: &Part| part.segment.get(HashedKey::new(store, key), &mut |_| {});
        self.part_covering(key).map_or(Ok(false), has)
    }

    /// The positions of the parts whose live ranges overlap `range`.
    #[inline]
    pub fn overlapping(&self, range: &KeyRange) -> Range<usize> {
        let first = self.parts.partition_point(|part| part.last_key() < &range.start[..]);
        first..first.max(self.parts.partition_point(|part| part.first_key() < &range.end[..]))
    }
}

pub(super) struct RunCursor {
    run: Arc<Run>,
    /// The parts that overlap the range and have not been entered.
    unvisited: Range<usize>,
    /// The part that `cursor` is in.
    part: Option<usize>,
    /// Whether the range ends before that part does, so that the caller stops within it.
    pub outlasts_range: bool,
    /// Whether the walk may come to entries of that part which are dead.
    may_leave_part: bool,
    cursor: SegmentCursor,
}

impl RunCursor {
    /// A cursor before the first record, or `None` if no part overlaps `range`.
    pub fn new(run: &Arc<Run>, range: &KeyRange) -> Option<Self> {
        let unvisited = run.overlapping(range);
        (!unvisited.is_empty()).then(|| Self {
            run: Arc::clone(run),
            unvisited,
            part: None,
            outlasts_range: false,
            may_leave_part: false,
            cursor: SegmentCursor::default(),
        })
    }

    /// Goes back to before the first record of `range`.
    pub fn restart(&mut self, range: &KeyRange) {
        let unvisited = if range.is_empty() { 0..0 } else { self.run.overlapping(range) };
        (self.unvisited, self.part) = (unvisited, None);
    }

    /// Steps onto the next record. The caller stops at the end of the range: this may go past it.
    #[inline]
    pub fn advance(&mut self, scope: &Scope) -> Result<bool> {
        let (direction, kind) = (scope.direction, scope.kind.as_deref());
        if let Some(position) = self.part {
            let part = &self.run.parts[position];
            let stepped = match direction {
                Direction::Forward => self.cursor.step_forward(&part.segment, kind)?,
                Direction::Backward => self.cursor.step_backward(&part.segment, kind)?,
            };
            if stepped && (!self.may_leave_part || is_live(part, self.cursor.key(), direction)) {
                return Ok(true);
            }
        }
        self.enter_next_part(scope)
    }

    /// Going forward, steps onto the next record if that is a put in `scope`, has the last one's fragments,
    /// and is at hand. Otherwise nothing changes, and [`advance`](Self::advance) has to.
    #[inline(always)]
    pub fn advance_to_alike(&mut self, scope: &Scope) -> bool {
        let Some(part) = self.part.and_then(|position| self.run.parts.get(position)) else {
            return false;
        };
        let end = self.outlasts_range.then_some(&scope.range.end);
        !self.may_leave_part
            && self.cursor.step_to_alike(
                &part.segment,
                end.map(|end| &end[..]),
                scope.kind.is_some(),
            )
    }

    /// After `fault`, has the walk read a stand-in for the part that it is in. It gives that, and what is left
    /// of the part's keys. The walk then goes on with [`resume`](Self::resume).
    #[cold]
    pub fn take_stand_in(
        &mut self,
        scope: &Scope,
        fault: Error,
    ) -> Result<(Arc<StandIn>, KeyRange)> {
        let position = self.part.expect("only a part can fail");
        let mut parts = self.run.parts.clone();
        let stand_in = parts[position].segment.stand_in(fault)?;
        parts[position].segment = Arc::clone(&stand_in.segment);
        let rest = self.rest_of(&parts[position].live_range(), scope.direction);
        self.run = Run::of(self.run.id, parts).expect("it has that part");
        match scope.direction {
            Direction::Forward => self.unvisited.start = position,
            Direction::Backward => self.unvisited.end = position + 1,
        }
        Ok((stand_in, rest))
    }

    /// Steps onto the record that a failed step was to find.
    #[cold]
    pub fn resume(&mut self, scope: &Scope) -> Result<bool> {
        let range = self.rest_of(&scope.range, scope.direction);
        self.enter_next_part(&scope.with_range(range))
    }

    /// What the walk has yet to see of `range`, after a step that has failed.
    fn rest_of(&self, range: &KeyRange, direction: Direction) -> KeyRange {
        match self.cursor.key().is_empty() {
            true => range.clone(),
            false => range.beyond(&KeyRange::only(self.cursor.key()), direction),
        }
    }

    #[inline(never)]
    fn enter_next_part(&mut self, scope: &Scope) -> Result<bool> {
        // A search that fails may have stood on any key.
        self.search_next_part(scope).inspect_err(|_| self.cursor = SegmentCursor::default())
    }

    #[inline(always)]
    fn search_next_part(&mut self, scope: &Scope) -> Result<bool> {
        let (range, group) = (&scope.range, scope.group());
        let (direction, kind) = (scope.direction, scope.kind.as_deref());
        loop {
            self.part = match direction {
                Direction::Forward => self.unvisited.next(),
                Direction::Backward => self.unvisited.next_back(),
            };
            let Some(position) = self.part else { return Ok(false) };
            let part = &self.run.parts[position];
            let segment = &*part.segment;
            self.cursor = SegmentCursor::default();
            let far_end =
                if direction == Direction::Forward { part.last_key() } else { part.first_key() };
            self.outlasts_range = range.is_passed(far_end, direction);
            let location = match group {
                Some(root) => self.cursor.locate_group(segment, root)?,
                None => GroupLocation::Unknown,
            };
            let start = part.first_key().max(&range.start);
            let found = match (direction, location) {
                (_, GroupLocation::Absent) => false,
                // From the group's first entry, unless a walk to `start` could be long.
                (Direction::Forward, GroupLocation::At(offset))
                    if group.is_some_and(|root| root.bytes == start) =>
                {
                    self.cursor.seek_from(segment, offset, start)?
                }
                (Direction::Forward, _) => self.cursor.seek_forward(segment, start, kind)?,
                (Direction::Backward, _) => {
                    let live_end = successor(part.last_key());
                    self.cursor.seek_backward(segment, (&live_end).min(&range.end), kind)?
                }
            };
            if found && is_live(part, self.cursor.key(), direction) {
                let ends_with_segment =
                    || direction == Direction::Forward && segment.is_known_to_end_with(far_end);
                self.may_leave_part = !self.outlasts_range && !ends_with_segment();
                return Ok(true);
            }
        }
    }

    #[inline(always)]
    fn segment(&self) -> &Segment {
        &self.run.parts[self.part.expect("the cursor stands on a record")].segment
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        self.cursor.key()
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        self.cursor.record(self.segment())
    }

    #[inline(always)]
    pub fn record_with_layout(&self) -> (Record<'_>, Option<&Layout>) {
        self.cursor.record_with_layout(self.segment())
    }

    #[inline]
    pub fn has_body(&self) -> bool {
        self.cursor.has_body()
    }

    pub fn damaged(&self, problem: &'static str) -> Error {
        self.cursor.damaged(self.segment(), problem)
    }
}

/// Whether a walk that began inside `part`'s live range is still inside it at `key`.
#[inline]
fn is_live(part: &Part, key: &[u8], direction: Direction) -> bool {
    match direction {
        Direction::Forward => key <= part.last_key(),
        Direction::Backward => key >= part.first_key(),
    }
}
