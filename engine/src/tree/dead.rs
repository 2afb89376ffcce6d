//! Remembers ranges that hold only tombstones, so that the head of a queue is found without
//! stepping over all that has been taken from it.
//!
//! A walk that meets many tombstones at its start proves a range dead as of its own commit. Each
//! later put cuts the range short. Puts made *during* the walk are caught by a watch, which an
//! earlier walk has set.

use std::collections::VecDeque;

use kindred_format::CommitNumber;
use kindred_format::log::Commit;

use crate::record::{KeyBuffer, KeyRange, joined};
use crate::sync::{AtomicBool, Mutex, Ordering};

/// Every put is compared with each head, so there are few, and unused ones are dropped.
const MAX_HEADS: usize = 16;
const MAX_IDLE_COMMITS: u64 = 1 << 20;

/// Readers with older snapshots need older marks.
const MAX_MARKS: usize = 8;

#[derive(Default)]
pub(crate) struct DeadRanges {
    /// Set for good by the first long walk. Until then writers and readers do not take the lock.
    is_wanted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last commit noted. Every commit after the first such is noted too.
    noted: Option<CommitNumber>,
    /// The most recently used comes first.
    heads: Vec<Head>,
}

/// Where walks start, and the escaped kind that they look for.
struct Head {
    start: KeyBuffer,
    kind: Option<KeyBuffer>,
    used_at: CommitNumber,
    /// Nothing was live in these at their commits.
    proofs: Marks,
    watches: Marks,
    /// No mark ends later.
    reach: KeyBuffer,
}

/// For each, oldest first: no noted commit after this one has put a key from the head up to this.
#[derive(Default)]
struct Marks(VecDeque<(CommitNumber, KeyBuffer)>);

impl Marks {
    fn as_of(&self, at: CommitNumber) -> Option<&(CommitNumber, KeyBuffer)> {
        self.0.iter().rfind(|(since, _)| *since <= at)
    }

    fn add(&mut self, since: CommitNumber, end: &[u8]) {
        self.0.retain(|(other, _)| *other != since);
        self.0.insert(
            self.0.partition_point(|(other, _)| *other < since),
            (since, KeyBuffer::from_slice(end)),
        );
        if self.0.len() > MAX_MARKS {
            self.0.pop_front();
        }
    }
}

impl Head {
    fn cut(&mut self, key: &[u8]) {
        if self.start[..] <= *key && *key < self.reach[..] {
            self.reach = KeyBuffer::from_slice(key);
            let ends = self.proofs.0.iter_mut().chain(&mut self.watches.0).map(|(_, end)| end);
            ends.filter(|end| *key < end[..]).for_each(|end| *end = KeyBuffer::from_slice(key));
        }
    }
}

impl State {
    /// Moves the head to the front, if there is one.
    fn find(&mut self, start: &[u8], kind: Option<&[u8]>) -> Option<&mut Head> {
        let is_it = |head: &Head| head.start[..] == *start && head.kind.as_deref() == kind;
        let position = self.heads.iter().position(is_it)?;
        self.heads[..=position].rotate_right(1);
        self.heads.first_mut()
    }
}

impl DeadRanges {
    /// Takes in a commit before any reader can see it. Commits come one at a time, in order.
    #[inline]
    pub fn note(&self, number: CommitNumber, commit: Commit<'_>) {
        if self.is_wanted.load(Ordering::Relaxed) {
            self.cut(number, commit);
        }
    }

    fn cut(&self, number: CommitNumber, commit: Commit<'_>) {
        let State { noted, heads } = &mut *self.state.lock();
        if noted.replace(number).is_none() {
            // Earlier commits have gone unnoted, so only what was proved after the last one holds.
            heads.iter_mut().for_each(|head| head.proofs.0.retain(|(at, _)| at.next() == number));
        }
        heads.retain(|head| number.get().saturating_sub(head.used_at.get()) < MAX_IDLE_COMMITS);
        if heads.is_empty() {
            return;
        }
        for group in commit.groups() {
            for write in group.writes().filter(|write| write.body.is_some()) {
                let key = joined(group.root, write.suffix);
                heads.iter_mut().for_each(|head| head.cut(&key));
            }
        }
    }

    /// For keys that have entered the store in no commit.
    #[cfg(feature = "internals")]
    pub fn forget(&self) {
        self.state.lock().heads.clear();
    }

    /// A key before which, from `start` on, nothing of `kind` is live after the commit `at`.
    #[inline]
    pub(super) fn end(
        &self,
        start: &[u8],
        kind: Option<&[u8]>,
        at: CommitNumber,
    ) -> Option<KeyBuffer> {
        let mut state = self.is_wanted.load(Ordering::Relaxed).then(|| self.state.lock())?;
        let is_noting = state.noted.is_some();
        let head = state.find(start, kind)?;
        head.used_at = head.used_at.max(at);
        let (_, end) = head.proofs.as_of(at).filter(|(since, _)| is_noting || *since == at)?;
        Some(KeyBuffer::from_slice(end))
    }

    /// Learns that a walk of `range`, after the commit `at`, found nothing of `kind` live before `end`.
    pub(super) fn learn(
        &self,
        range: &KeyRange,
        kind: Option<&[u8]>,
        at: CommitNumber,
        end: &[u8],
    ) {
        self.is_wanted.store(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        if state.find(&range.start, kind).is_none() {
            let (start, kind) = (range.start.clone(), kind.map(KeyBuffer::from_slice));
            let (proofs, watches, reach) = Default::default();
            state.heads.insert(0, Head { start, kind, used_at: at, proofs, watches, reach });
            state.heads.truncate(MAX_HEADS);
        }
        let (noted, head) = (state.noted, &mut state.heads[0]);
        if noted.is_none_or(|noted| noted == at) {
            head.proofs.add(at, end);
        } else if let Some((_, unwritten_end)) = head.watches.as_of(at) {
            head.proofs.add(at, end.min(unwritten_end));
        }
        if let Some(noted) = noted {
            head.watches.add(noted, &range.end);
        }
        head.reach = (&head.reach).max(&range.end).clone();
    }
}
