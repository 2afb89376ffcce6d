//! Remembers ranges that hold only tombstones, so that the next item of a queue is found without
//! stepping over all that has been taken from it.
//!
//! A walk that meets many tombstones in a row proves their range dead as of its own commit. Each later
//! put cuts the range at its key. Puts made *during* the walk are found in a list of the latest.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Included, Unbounded};

use kindred_format::CommitNumber;
use kindred_format::key::stored;
use kindred_format::log::Commit;

use crate::record::{Direction, KeyBuffer, KeyRange, joined, successor};
use crate::sync::{AtomicBool, BriefMutex, Ordering};

const MAX_KINDS: usize = 16;
const MAX_GAPS_PER_KIND: usize = 1024;
const MAX_RECENT_PUTS: usize = 4096;

/// After this many puts with no walk that had a use for a gap, writers are spared the work.
const MAX_IDLE_PUTS: u64 = 1 << 20;

/// The newest gaps are not joined to their neighbours, which older snapshots could then not use.
const YOUNG_GAPS: u64 = 8;

#[derive(Default)]
pub(crate) struct DeadRanges {
    /// Set by a long walk. Until then writers and readers do not take the lock.
    is_wanted: AtomicBool,
    state: BriefMutex<State>,
}

#[derive(Default)]
struct State {
    /// `recent_puts` has those of every commit after this one. `None` until a commit has been noted.
    watched_after: Option<CommitNumber>,
    recent_puts: VecDeque<(CommitNumber, KeyBuffer)>,
    /// By the escaped kind that walks look for, which is empty for those that want all.
    by_kind: BTreeMap<KeyBuffer, Gaps>,
    idle_puts: u64,
}

/// Ranges that do not overlap, by their starts.
#[derive(Default)]
struct Gaps {
    by_start: BTreeMap<KeyBuffer, Gap>,
    /// How many walks have been learnt from, which serves as a clock.
    walks: u64,
}

#[derive(Clone)]
struct Gap {
    end: KeyBuffer,
    /// Nothing has been live here since this commit.
    since: CommitNumber,
    /// Where its tombstones are. What a put cuts off outside this is not worth keeping.
    tombstones: KeyRange,
    learnt_at: u64,
    used_at: u64,
}

/// What a walk has found dead.
pub(super) struct Stretch<'a> {
    pub kind: Option<&'a [u8]>,
    pub at: CommitNumber,
    pub range: KeyRange,
    pub tombstones: KeyRange,
}

impl Gaps {
    /// The start of the last gap that starts no later than `key`, or else `key`.
    fn start_at_or_before(&self, key: &[u8]) -> KeyBuffer {
        let before = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back();
        KeyBuffer::from_slice(before.map_or(key, |(start, _)| start))
    }

    /// How far the gaps that `is_usable` accepts lead on from the boundary `from`, without a break.
    fn reach(
        &mut self,
        from: &[u8],
        direction: Direction,
        is_usable: impl Fn(&Gap) -> bool,
    ) -> Option<KeyBuffer> {
        let (mut reach, now) = (from, self.walks);
        match direction {
            Direction::Forward => {
                for (start, gap) in self.by_start.range_mut(self.start_at_or_before(from)..) {
                    if *reach < start[..] || gap.end[..] <= *reach || !is_usable(gap) {
                        break;
                    }
                    (gap.used_at, reach) = (now, &gap.end);
                }
            }
            Direction::Backward => {
                let earlier = self.by_start.range_mut::<[u8], _>((Unbounded, Excluded(from)));
                for (start, gap) in earlier.rev() {
                    if gap.end[..] < *reach || !is_usable(gap) {
                        break;
                    }
                    (gap.used_at, reach) = (now, start);
                }
            }
        }
        (reach != from).then(|| KeyBuffer::from_slice(reach))
    }

    /// Makes gaps of the parts of `stretch` that are in none yet, and joins old ones within it.
    /// Unless commits are watched, a gap holds for its own commit alone.
    fn add(&mut self, Stretch { at, range, tombstones, .. }: &Stretch<'_>, is_watched: bool) {
        self.walks += 1;
        let (now, first) = (self.walks, self.start_at_or_before(&range.start));
        let new_gap = |hole: KeyRange| {
            let tombstones = tombstones.intersection(&hole);
            let gap = Gap { end: hole.end, since: *at, tombstones, learnt_at: now, used_at: now };
            (hole.start, gap)
        };
        let may_join = |one: &Gap, next: &Gap| {
            one.learnt_at.max(next.learnt_at) + YOUNG_GAPS < now
                && (is_watched || one.since == next.since)
        };
        let (mut rest, mut gaps) = (range.clone(), Vec::<(KeyBuffer, Gap)>::new());
        for (start, gap) in self.by_start.extract_if(first..range.end.clone(), |_, _| true) {
            if rest.start < start {
                gaps.push(new_gap(KeyRange { start: rest.start.clone(), end: start.clone() }));
            }
            rest.start = rest.start.max(gap.end.clone());
            match gaps.last_mut() {
                Some((_, last)) if last.end == start && may_join(last, &gap) => last.join(gap),
                _ => gaps.push((start, gap)),
            }
        }
        gaps.extend((!rest.is_empty()).then(|| new_gap(rest)));
        self.by_start.extend(gaps);
        self.trim();
    }

    fn cut(&mut self, key: &[u8]) {
        let before = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back();
        let start = before.filter(|(_, gap)| *key < gap.end[..]).map(|(start, _)| start.clone());
        let Some((start, gap)) = start.and_then(|it| self.by_start.remove_entry(&it)) else {
            return;
        };
        let below = KeyRange { start, end: KeyBuffer::from_slice(key) };
        for half in [below, KeyRange { start: successor(key), end: gap.end.clone() }] {
            let tombstones = gap.tombstones.intersection(&half);
            if !tombstones.is_empty() {
                self.by_start.insert(half.start, Gap { end: half.end, tombstones, ..gap });
            }
        }
        self.trim();
    }

    /// Forgets the half that has gone unused for longest, once there are too many.
    fn trim(&mut self) {
        if self.by_start.len() > MAX_GAPS_PER_KIND {
            let mut gaps = Vec::from_iter(std::mem::take(&mut self.by_start));
            gaps.sort_by_key(|(_, gap)| gap.used_at);
            self.by_start = gaps.into_iter().skip(MAX_GAPS_PER_KIND / 2).collect();
        }
    }
}

impl Gap {
    /// Takes in the gap that starts where this one ends.
    fn join(&mut self, next: Self) {
        if self.tombstones.is_empty() {
            self.tombstones = next.tombstones;
        } else if !next.tombstones.is_empty() {
            self.tombstones.end = next.tombstones.end;
        }
        (self.end, self.since) = (next.end, self.since.max(next.since));
    }
}

/// Whether a put of `key` matters to walks that look for the escaped `kind`, which is empty for all.
fn concerns(kind: &[u8], key: &[u8]) -> bool {
    kind.is_empty() || stored::kind(key) == Some(kind)
}

impl DeadRanges {
    /// Takes in a commit before any reader can see it. Commits come one at a time, in order.
    #[inline]
    pub fn note(&self, follows: CommitNumber, number: CommitNumber, commit: Commit<'_>) {
        if self.is_wanted.load(Ordering::Relaxed) {
            self.cut(follows, number, commit);
        }
    }

    fn cut(&self, follows: CommitNumber, number: CommitNumber, commit: Commit<'_>) {
        let state = &mut *self.state.lock();
        if state.watched_after.is_none() {
            // Earlier commits have gone unnoted, so only what was proved after the last one holds.
            let all = state.by_kind.values_mut();
            all.for_each(|gaps| gaps.by_start.retain(|_, gap| gap.since == follows));
            state.watched_after = Some(follows);
        }
        for group in commit.groups() {
            for write in group.writes().filter(|write| write.body.is_some()) {
                let key = joined(group.root, write.suffix);
                let concerned = state.by_kind.iter_mut().filter(|(kind, _)| concerns(kind, &key));
                concerned.for_each(|(_, gaps)| gaps.cut(&key));
                if state.recent_puts.len() == MAX_RECENT_PUTS {
                    state.watched_after = state.recent_puts.pop_front().map(|(commit, _)| commit);
                }
                state.recent_puts.push_back((number, key));
                state.idle_puts += 1;
            }
        }
        if state.idle_puts > MAX_IDLE_PUTS {
            *state = State::default();
            self.is_wanted.store(false, Ordering::Relaxed);
        }
    }

    /// For keys that bypass the log, as of the commit `number`.
    pub fn forget(&self, number: CommitNumber) {
        let state = &mut *self.state.lock();
        *state = State { watched_after: state.watched_after.map(|_| number), ..State::default() };
    }

    /// The boundary up to which, from the boundary `from`, nothing of `kind` is live after the commit
    /// `at`. Keys from a boundary on lie above it.
    #[inline]
    pub(super) fn reach(
        &self,
        from: &[u8],
        direction: Direction,
        kind: Option<&[u8]>,
        at: CommitNumber,
    ) -> Option<KeyBuffer> {
        let mut state = self.is_wanted.load(Ordering::Relaxed).then(|| self.state.lock())?;
        let is_watched = state.watched_after.is_some();
        let is_usable = |gap: &Gap| gap.since == at || gap.since < at && is_watched;
        let reach =
            state.by_kind.get_mut(kind.unwrap_or_default())?.reach(from, direction, is_usable);
        reach.inspect(|_| state.idle_puts = 0)
    }

    pub(super) fn learn(&self, stretch: &Stretch<'_>) {
        let State { watched_after, recent_puts, by_kind, idle_puts } = &mut *self.state.lock();
        self.is_wanted.store(true, Ordering::Relaxed);
        let kind = stretch.kind.unwrap_or_default();
        if watched_after.is_some_and(|after| stretch.at < after) || stretch.range.is_empty() {
            return;
        } else if by_kind.len() == MAX_KINDS && !by_kind.contains_key(kind) {
            let least_used = by_kind.iter().min_by_key(|(_, gaps)| gaps.walks);
            least_used.map(|(kind, _)| kind.clone()).and_then(|kind| by_kind.remove(&kind));
        }
        let gaps = by_kind.entry(KeyBuffer::from_slice(kind)).or_default();
        gaps.add(stretch, watched_after.is_some());
        let later = recent_puts.iter().rev().take_while(|(commit, _)| *commit > stretch.at);
        later.filter(|(_, key)| concerns(kind, key)).for_each(|(_, key)| gaps.cut(key));
        *idle_puts = 0;
    }
}
