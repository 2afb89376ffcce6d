//! Walks only what is live, and leaps over what is known not to be.

use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::key::stored;

use super::{Merge, Scope, Source};
use crate::Result;
use crate::record::{Direction, KeyBuffer, KeyRange, range_holding};
use crate::tree::dead::{DeadRanges, Stretch};

/// So many tombstones in a row are stepped over before a shorter way is looked for.
const FEW_TOMBSTONES: u64 = 2;

/// A stretch that takes as much work as this many tombstones is made known to later walks.
const MANY_TOMBSTONES: u64 = 8;
const TOMBSTONES_PER_LEAP: u64 = 4;

/// A long stretch is made known in parts, each before too many puts have overtaken it.
const TOMBSTONES_PER_PART: u64 = 4096;

#[derive(Default)]
pub(super) struct Skipping {
    /// What is known to be dead in the store, and the commit that is being read.
    known: Option<(Arc<DeadRanges>, CommitNumber)>,
    /// Whether the walk has met nothing live yet.
    is_at_start: bool,
    /// The boundary at which it was to begin, if it has begun further on.
    origin: Option<Box<KeyBuffer>>,
    /// What the reader has deleted from the tables and runs, in order.
    hidden: Vec<KeyRange>,
    /// How many records have been stepped onto and not given.
    passed: u64,
}

impl Skipping {
    /// Has the walk add nothing to what is known to be dead.
    pub fn stop_teaching(&mut self) {
        self.known = None;
    }

    #[inline]
    pub fn hides_nothing(&self) -> bool {
        self.hidden.is_empty()
    }
}

impl Merge {
    /// Has the walk use and add to what is known of the store after the commit `at`.
    #[inline]
    pub(in crate::tree) fn skip_dead(&mut self, dead_ranges: &Arc<DeadRanges>, at: CommitNumber) {
        let Scope { range, direction, kind, .. } = &self.scope;
        let origin = if *direction == Direction::Forward { &range.start } else { &range.end };
        if let Some(reach) = dead_ranges.reach(origin, *direction, kind.as_deref(), at) {
            self.skipping.origin = Some(origin.clone().into());
            self.narrow(reach);
        }
        self.skipping.known = Some((Arc::clone(dead_ranges), at));
        self.skipping.is_at_start = true;
    }

    /// Has [`advance_to_live`](Self::advance_to_live) leave out what tables and runs hold in `ranges`.
    pub fn hide(&mut self, ranges: Vec<KeyRange>) {
        self.skipping.hidden = ranges;
    }

    /// How many records [`advance_to_live`](Self::advance_to_live) has stepped over since this was last asked.
    #[inline]
    pub fn take_passed(&mut self) -> u64 {
        std::mem::take(&mut self.skipping.passed)
    }

    /// Steps onto the next key that is not deleted, and is of the kind if one is looked for.
    #[inline(always)]
    pub fn advance_to_live(&mut self) -> Result<bool> {
        let has_record = self.advance()?;
        if has_record && !(self.skipping.hidden.is_empty() && self.is_wanted()) {
            return self.pass_unwanted();
        }
        self.skipping.is_at_start = false;
        Ok(has_record)
    }

    #[inline(never)]
    fn pass_unwanted(&mut self) -> Result<bool> {
        let (mut has_record, mut tombstones) = (true, 0);
        while has_record {
            if !self.skipping.hidden.is_empty()
                && let Some(boundary) = self.end_of_hidden()
            {
                has_record = self.advance()? && self.seek(boundary)?;
                continue;
            } else if self.is_wanted() {
                self.skipping.is_at_start = false;
                return Ok(true);
            }
            self.skipping.passed += 1;
            tombstones += u64::from(self.record().body.is_none());
            has_record = match tombstones > FEW_TOMBSTONES && self.skipping.known.is_some() {
                true => self.pass_dead_stretch()?,
                false => self.advance()?,
            };
        }
        Ok(false)
    }

    #[inline(always)]
    fn is_wanted(&self) -> bool {
        let has_body = match &self.sources[self.current] {
            Source::Run(cursor) => cursor.has_body(),
            _ => self.record().body.is_some(),
        };
        let is_of = |kind: &KeyBuffer| stored::kind(self.key()) == Some(kind);
        has_body && self.scope.kind.as_ref().is_none_or(is_of)
    }

    /// The boundary at which a walk enters `range`, or with `is_far` leaves it.
    #[inline]
    fn boundary(&self, range: &KeyRange, is_far: bool) -> KeyBuffer {
        let is_end = is_far == (self.scope.direction == Direction::Forward);
        KeyBuffer::from_slice(if is_end { &range.end } else { &range.start })
    }

    /// Where the hidden range ends that the current record is stored in, if it is in one.
    #[cold]
    fn end_of_hidden(&self) -> Option<KeyBuffer> {
        let is_stored = !matches!(self.sources[self.current], Source::Buffered(_));
        let range = range_holding(&self.skipping.hidden, self.key()).filter(|_| is_stored)?;
        Some(self.boundary(range, true))
    }

    /// Goes from the record that the walk stands on, which is not wanted, to the next that is.
    #[inline(never)]
    fn pass_dead_stretch(&mut self) -> Result<bool> {
        let Some((dead_ranges, at)) = self.skipping.known.clone() else { return self.advance() };
        let (first, mut last) = (KeyRange::only(self.key()), KeyBuffer::from_slice(self.key()));
        let origin = match (std::mem::take(&mut self.skipping.is_at_start), &self.skipping.origin) {
            (true, Some(origin)) => KeyBuffer::clone(origin),
            (true, None) => self.boundary(&self.scope.range, false),
            (false, _) => self.boundary(&first, false),
        };
        // A reader's own deletes say nothing of the store.
        let may_teach = self.skipping.hidden.is_empty()
            && !matches!(self.sources.first(), Some(Source::Buffered(_)));
        let teach = |merge: &Self, last: &[u8], reached: KeyBuffer| {
            let span = |one: KeyBuffer, other: KeyBuffer| match merge.scope.direction {
                Direction::Forward => KeyRange { start: one, end: other },
                Direction::Backward => KeyRange { start: other, end: one },
            };
            let after_last = merge.boundary(&KeyRange::only(last), true);
            let tombstones = span(merge.boundary(&first, false), after_last);
            let (kind, range) = (merge.scope.kind.as_deref(), span(origin.clone(), reached));
            may_teach.then(|| dead_ranges.learn(&Stretch { kind, at, range, tombstones }));
        };

        let (mut work, mut since_leap) = (FEW_TOMBSTONES, 0u64);
        loop {
            let mut leap = None;
            if self.record().body.is_none() {
                (work, since_leap) = (work + 1, since_leap + 1);
                last.clear();
                last.extend_from_slice(self.key());
                // Asking ever more seldom wastes at most as many steps as could not be spared.
                if since_leap.is_power_of_two() {
                    let from = self.boundary(&KeyRange::only(&last), false);
                    let kind = self.scope.kind.as_deref();
                    leap = dead_ranges.reach(&from, self.scope.direction, kind, at);
                }
                if since_leap.is_multiple_of(TOMBSTONES_PER_PART) {
                    teach(self, &last, self.boundary(&KeyRange::only(&last), true));
                }
            }
            let mut has_record = self.advance()?;
            if let Some(boundary) = leap.filter(|_| has_record) {
                (work, since_leap) = (work + TOMBSTONES_PER_LEAP, 0);
                has_record = self.seek(boundary)?;
            }
            if has_record && !self.is_wanted() {
                self.skipping.passed += 1;
                continue;
            } else if work >= MANY_TOMBSTONES {
                let reached = match has_record {
                    true => self.boundary(&KeyRange::only(self.key()), false),
                    false => self.boundary(&self.scope.range, true),
                };
                teach(self, &last, reached);
            }
            return Ok(has_record);
        }
    }
}
