//! Walks one span in the order of the query's first columns, whatever their directions.
//!
//! A cursor moves one way. Where a later place goes the other way, the entries that tie on the
//! earlier ones are gathered and sorted if they are few, and get a cursor of their own if not.
//!
//! So an index that stores every code ascending serves every mix of directions. Values that agree in the bytes that
//! it holds of them are sorted from their entities.

use std::cmp::Ordering;

use kindred_format::index::{code, is_sole};
use smallvec::SmallVec;

use super::Context;
use super::sieve::Kept;
use crate::Result;
use crate::interrupt::{self, Checks};
use crate::query::plan::{Access, Span};
use crate::record::{Direction, KeyBuffer, KeyRange, Record, successor};
use crate::tree::Merge;

const MAX_GATHERED: usize = 32;

/// A scan gets other threads' help once it has passed over so many entities, less some for each that it kept.
const PASSED_BEFORE_HELP: u64 = 4096;
const PASSED_PER_KEPT: u64 = 16;

/// They take twice as many pieces each time, so that a caller who stops early has not paid for much more.
const FIRST_PIECES: usize = 2;
const MAX_PIECES: usize = 32;

/// An entry or an entity that may lead to results.
#[derive(Default)]
pub(super) struct Candidate {
    /// What the positions of the results that it stands for start with.
    pub rank: Vec<u8>,
    pub key: Vec<u8>,
    /// Where in `key` each place starts.
    starts: SmallVec<[usize; 4]>,
    /// Whether the rank takes in the entity's key, so that no other entity shares it.
    pub is_precise: bool,
    /// Whether no other entry of the index leads to the entity, and no code in this one is cut.
    pub is_complete: bool,
    /// Whether the entity lacks one of the index's properties.
    pub has_absent: bool,
}

impl Candidate {
    #[inline]
    pub fn code(&self, place: usize) -> &[u8] {
        &self.key[self.starts[place]..self.starts[place + 1]]
    }

    #[inline]
    pub fn path(&self) -> &[u8] {
        &self.key[self.starts[self.starts.len() - 1]..]
    }

    /// Gives `None` for a malformed entry.
    #[inline]
    fn read(&mut self, context: &Context, access: &Access, record: Record<'_>) -> Option<()> {
        let Self { rank, key, starts, .. } = self;
        key.clear();
        key.extend_from_slice(record.key);
        if starts.is_empty() {
            starts.resize(access.key_place + 1, 0);
        }
        let (starts, mut cut_places, mut has_absent) = (&mut starts[..], 0u128, false);
        starts[0] = access.start_bytes;
        for place in 0..access.key_place {
            let rest = record.key.get(starts[place]..)?;
            let (len, is_whole) = code::indexed_len(rest)?;
            has_absent |= rest[0] == code::ABSENT;
            if !is_whole {
                cut_places |= 1 << place;
            }
            starts[place + 1] = starts[place] + len;
        }
        record.key.get(starts[access.key_place])?;

        rank.clear();
        rank.reserve(key.len());
        let mut is_precise = false;
        for (column, &place) in context.query.order.columns.iter().zip(&access.ordered) {
            is_precise = place == access.key_place;
            column.put(
                rank,
                &record.key[starts[place]..*starts.get(place + 1).unwrap_or(&key.len())],
            );
            if cut_places != 0 && cut_places >> place & 1 == 1 {
                break;
            }
        }
        (self.is_precise, self.has_absent) = (is_precise, has_absent);
        self.is_complete =
            access.index.is_none() || cut_places == 0 && record.body.is_some_and(is_sole);
        Some(())
    }
}

/// A range whose keys are alike up to `place`.
struct Frame {
    range: KeyRange,
    place: usize,
}

pub(super) struct Walk {
    /// The number of the access in the plan, and of the span in the access.
    pub access: usize,
    span: usize,
    directions: SmallVec<[Direction; 4]>,
    /// What is left, with the next last.
    frames: SmallVec<[Frame; 1]>,
    /// A cursor over the last frame.
    merge: Option<Merge>,
    /// Entities that have been sifted ahead of the frame, with the current one last.
    sifted: Vec<Kept>,
    /// How many pieces to sift next, or zero while the cursor does that itself.
    pieces: usize,
    passed: u64,
    /// Candidates that are ready, with the next last.
    #[allow(clippy::vec_box, reason = "candidates are moved about far more often than made")]
    gathered: Vec<Box<Candidate>>,
    /// The first candidate after those, if it has been read.
    ahead: Option<Box<Candidate>>,
    #[allow(clippy::vec_box, reason = "the same")]
    spare: Vec<Box<Candidate>>,
    pub candidate: Box<Candidate>,
    /// How many stored keys have been stepped onto.
    pub steps: u64,
    checks: Checks,
}

impl Walk {
    /// A walk that has nothing to give until it has been told to [`seek`](Self::seek).
    pub fn new(context: &Context, access: usize, span: usize) -> Self {
        Self {
            access,
            span,
            directions: context.plan.accesses[access].directions(&context.query),
            frames: SmallVec::new(),
            merge: None,
            sifted: Vec::new(),
            pieces: 0,
            passed: 0,
            gathered: Vec::new(),
            ahead: None,
            spare: Vec::new(),
            candidate: Box::default(),
            steps: 0,
            checks: Checks::default(),
        }
    }

    /// Starts again from the positions that start with `values`, or with `is_after` from those above.
    /// It may start earlier.
    pub fn seek(&mut self, context: &Context, values: &[KeyBuffer], is_after: bool) {
        let access = &context.plan.accesses[self.access];
        let Span { prefix, range } = &access.spans[self.span];
        (self.merge, self.ahead, self.pieces) = (None, None, 0);
        self.sifted.clear();
        self.frames.clear();
        self.spare.append(&mut self.gathered);

        let (mut prefix, mut rest) =
            (KeyBuffer::from_slice(prefix), Frame { range: range.clone(), place: access.fixed });
        let columns = context.query.order.columns.iter().zip(&access.ordered);
        for (value, (column, &place)) in values.iter().zip(columns) {
            let stored = if place == access.key_place { value } else { code::cut(value) };
            if place < access.fixed {
                let order = fixed_code(&prefix[access.start_bytes..], place).cmp(stored);
                match if column.direction == Direction::Forward { order } else { order.reverse() } {
                    Ordering::Less => return,
                    Ordering::Greater => return self.frames.push(rest),
                    Ordering::Equal => {}
                }
            } else {
                prefix.extend_from_slice(stored);
                let is_key = place == access.key_place;
                let tie =
                    if is_key { KeyRange::only(&prefix) } else { KeyRange::prefixed(&prefix) };
                self.frames.push(Frame { range: rest.range.beyond(&tie, column.direction), place });
                rest = Frame {
                    range: rest.range.intersection(&tie),
                    place: access.key_place.min(place + 1),
                };
            }
            if stored.len() < value.len() {
                return self.frames.push(rest);
            }
        }
        if !is_after || values.len() > access.ordered.len() {
            self.frames.push(rest);
        }
    }

    /// Steps onto the next candidate, if there is one.
    #[inline]
    pub fn advance(&mut self, context: &Context) -> Result<bool> {
        loop {
            if let Some(candidate) = self.gathered.pop() {
                self.spare.push(std::mem::replace(&mut self.candidate, candidate));
                return Ok(true);
            }
            let Some(&Frame { place, .. }) = self.frames.last() else { return Ok(false) };
            let turns = |&later: &usize| self.directions[later] != self.directions[place];
            match (place + 1..self.directions.len()).find(turns) {
                Some(turn) => self.gather(context, turn)?,
                None if self.step(context)? => return Ok(true),
                None => {}
            }
        }
    }

    /// The entity that a walk of the entities stands on.
    #[inline]
    pub fn record(&self) -> Record<'_> {
        match &self.merge {
            Some(merge) => merge.record(),
            None => self.sifted.last().expect("the walk stands on a candidate").record(),
        }
    }

    /// Reads the last frame's next candidate, or ends the frame.
    #[inline]
    fn step(&mut self, context: &Context) -> Result<bool> {
        let access = &context.plan.accesses[self.access];
        if !self.step_in_frame(context)? {
            return Ok(false);
        }
        let record = match &self.merge {
            Some(merge) => merge.record(),
            None => self.sifted.last().expect("it stands on a record").record(),
        };
        let malformed = || context.damaged(record.key, "an entry's key is malformed");
        self.candidate.read(context, access, record).map(|()| true).ok_or_else(malformed)
    }

    /// Steps a walk of the entities onto the next one, and makes no candidate of it.
    #[inline]
    pub fn advance_record(&mut self, context: &Context) -> Result<bool> {
        while !self.frames.is_empty() {
            if self.step_in_frame(context)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Steps onto the last frame's next live record of the query's kind, or ends the frame.
    #[inline]
    fn step_in_frame(&mut self, context: &Context) -> Result<bool> {
        let access = &context.plan.accesses[self.access];
        let is_scan = access.index.is_none();
        loop {
            let is_ahead = self.pieces > 0 || !self.sifted.is_empty();
            let has_record = match is_scan && (is_ahead || !context.sieve.keeps_all()) {
                true => self.step_to_kept(context)?,
                false => self.step_to_live(context, is_scan)?,
            };
            if !has_record {
                self.merge = None;
                self.frames.pop();
                return Ok(false);
            }
            let moment = &context.source.moment;
            let has_expired =
                |Record { key, body, .. }| moment.has_expired(key, body.unwrap_or_default());
            if !(is_scan && moment.view.indexes.may_expire() && has_expired(self.record())) {
                return Ok(true);
            }
        }
    }

    #[inline(always)]
    fn open_frame(&mut self, context: &Context, is_scan: bool) -> Option<&mut Merge> {
        if self.merge.is_none() {
            let Frame { range, place } =
                self.frames.last().filter(|frame| !frame.range.is_empty())?;
            let kind = context.query.escaped_kind.as_deref().filter(|_| is_scan);
            self.merge = Some(context.source.merge(range.clone(), self.directions[*place], kind));
        }
        self.merge.as_mut()
    }

    #[inline(always)]
    fn step_to_live(&mut self, context: &Context, is_scan: bool) -> Result<bool> {
        self.checks.step()?;
        let Some(merge) = self.open_frame(context, is_scan) else { return Ok(false) };
        let has_record = merge.advance_to_live()?;
        self.steps += merge.take_passed() + u64::from(has_record);
        Ok(has_record)
    }

    /// Steps onto the next entity that the sieve keeps.
    fn step_to_kept(&mut self, context: &Context) -> Result<bool> {
        let Context { query, source, sieve, .. } = context;
        self.sifted.pop();
        while self.sifted.is_empty() {
            if let Some(frame) = self.frames.last_mut().filter(|_| self.pieces > 0) {
                interrupt::check()?;
                let sifted = sieve.sift(query, source, &mut frame.range, self.pieces);
                self.pieces = if sifted.may_go_on { MAX_PIECES.min(2 * self.pieces) } else { 0 };
                (self.sifted, self.steps) = (sifted.kept, self.steps + sifted.steps);
                continue;
            }
            if !self.step_to_live(context, true)? {
                return Ok(false);
            } else if self.record().body.is_some_and(|body| sieve.keeps(query, body)) {
                self.passed = self.passed.saturating_sub(PASSED_PER_KEPT);
                return Ok(true);
            }
            self.passed += 1;
            if self.passed < PASSED_BEFORE_HELP {
                continue;
            }
            let start = successor(self.record().key);
            self.passed = 0;
            if let Some(frame) =
                self.frames.last_mut().filter(|_| self.directions[0] == Direction::Forward)
            {
                // After an entry that is out of order, the walk would never end.
                if start <= frame.range.start {
                    return Err(context.damaged(&frame.range.start, "an entry is out of order"));
                }
                (frame.range.start, self.merge, self.pieces) = (start, None, FIRST_PIECES);
            }
        }
        Ok(true)
    }

    #[inline]
    fn take_candidate(&mut self, context: &Context) -> Result<Option<Box<Candidate>>> {
        if self.ahead.is_some() || !self.step(context)? {
            return Ok(self.ahead.take());
        }
        Ok(Some(std::mem::replace(&mut self.candidate, self.spare.pop().unwrap_or_default())))
    }

    /// Makes ready the next candidates that are alike up to the place `turn`, or else a frame for them.
    fn gather(&mut self, context: &Context, turn: usize) -> Result<()> {
        while let Some(candidate) = self.take_candidate(context)? {
            let tie = &candidate.key[..candidate.starts[turn]];
            if self.gathered.first().is_some_and(|first| !first.key.starts_with(tie)) {
                self.ahead = Some(candidate);
                break;
            }
            if self.gathered.len() == MAX_GATHERED {
                let (tie, frame) =
                    (KeyRange::prefixed(tie), self.frames.last_mut().expect("it is being walked"));
                let inner = Frame { range: frame.range.intersection(&tie), place: turn };
                if !frame.range.contains(&candidate.key) {
                    return Err(context.damaged(&candidate.key, "an entry is out of order"));
                }
                frame.range = frame.range.beyond(&tie, self.directions[frame.place]);
                self.frames.push(inner);
                self.merge = None;
                self.spare.append(&mut self.gathered);
                break;
            }
            self.gathered.push(candidate);
        }
        // If only the key turns, the last that was read is already the first to give.
        if turn + 1 < self.directions.len() {
            self.gathered.sort_unstable_by(|left, right| right.rank.cmp(&left.rank));
        }
        Ok(())
    }
}

fn fixed_code(mut codes: &[u8], place: usize) -> &[u8] {
    let mut next = || {
        let len = code::indexed_len(codes).expect("a span's prefix is made of codes").0;
        codes.split_off(..len).expect("the code was just measured")
    };
    (0..place).fold(next(), |_, _| next())
}
