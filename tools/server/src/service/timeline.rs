//! The store's recent states, by time.
//!
//! A state begins at the time of its last commit, unless something has been read at that time or later
//! meanwhile. It then begins just after, so a read at one time always gives the same.
//!
//! Another process may commit twice between two looks. The state in between is not known, so those times are read from
//! the store's own history, like those that are too old, or are refused.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kindred_db::internals::{foreign_commits, is_guest};
use kindred_db::{CommitNumber, Db, Error, Snapshot, Timestamp};
use kindred_wire::Code;
use parking_lot::Mutex;

use kindred_wire::Time;
use kindred_wire::require;
use kindred_wire::{Fault, Result};

const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_STATES: usize = 100_000;

/// Past states keep old memory tables and files from being freed.
const MAX_PINNED_BYTES: u64 = 256 << 20;

/// The store as it was at one time.
#[derive(Clone)]
pub(super) struct TimedSnapshot {
    pub time: Timestamp,
    pub snapshot: Snapshot,
}

pub(super) struct Timeline {
    db: Db,
    past: Mutex<Past>,
}

#[derive(Default)]
struct Past {
    /// Each state from when it began, oldest first. The last is the current one.
    states: VecDeque<(TimedSnapshot, Instant)>,
    /// The latest time that has been given out, which stands in for a clock that goes back.
    latest: Timestamp,
    /// The engine's count of other processes' commits at the last look.
    foreign_commits: Option<u64>,
    /// Pairs of times between which the store may have had states that were not seen, oldest first.
    gaps: VecDeque<[Timestamp; 2]>,
    /// The last state that was read from the history, which a client's next call is likely to ask for too.
    recalled: Option<TimedSnapshot>,
}

impl Past {
    /// Takes in the commits that have been made since the last look.
    fn catch_up(&mut self, db: &Db) -> Result<TimedSnapshot> {
        let snapshot = db.snapshot()?;
        let is_new = self
            .states
            .back()
            .is_none_or(|(last, _)| last.snapshot.last_commit() < snapshot.last_commit());
        let earliest = Timestamp::from_unix_micros(self.latest.unix_micros() + i64::from(is_new))?;
        // The first state may be older than its server, which knows nothing of what was read before.
        let made = snapshot.last_commit().time().filter(|_| is_new && !self.states.is_empty());
        let began = made.unwrap_or_else(Timestamp::now).max(earliest);
        if is_new {
            let foreign = foreign_commits(db);
            if std::mem::replace(&mut self.foreign_commits, foreign) != foreign || foreign.is_none()
            {
                self.gaps.push_back([self.latest, began]);
            }
            let oldest = self.states.front().map_or(began, |(state, _)| state.time);
            self.gaps.drain(..self.gaps.partition_point(|[_, end]| *end <= oldest));
        }
        self.latest = Timestamp::now().max(began);
        let moment = TimedSnapshot { time: self.latest, snapshot };
        if is_new {
            if self.states.len() == MAX_STATES {
                self.states.pop_front();
            }
            self.states
                .push_back((TimedSnapshot { time: began, ..moment.clone() }, Instant::now()));
        }
        Ok(moment)
    }
}

impl Timeline {
    pub fn new(db: Db) -> Result<Self> {
        let mut past = Past::default();
        past.catch_up(&db)?;
        Ok(Self { db, past: Mutex::new(past) })
    }

    pub fn now(&self) -> Result<TimedSnapshot> {
        self.past.lock().catch_up(&self.db)
    }

    /// A guest cannot tell its own commit from others', so it looks just before, which leaves only a short gap.
    pub fn expect_commit(&self) -> Result<()> {
        if is_guest(&self.db) { self.now().map(drop) } else { Ok(()) }
    }

    /// The store at `read_time`, or else now.
    pub fn at(&self, read_time: Option<Time>) -> Result<TimedSnapshot> {
        let mut past = self.past.lock();
        let now = past.catch_up(&self.db)?;
        let Some(time) = read_time.map(Time::to_timestamp).transpose()? else { return Ok(now) };
        require!(time <= now.time, "the read time {time} is in the future; it is now {}", now.time);
        let position = past.states.partition_point(|(state, _)| state.time <= time).checked_sub(1);
        let gap = past.gaps.get(past.gaps.partition_point(|[_, end]| *end <= time));
        let refusal = match (position, gap.filter(|[start, _]| *start < time)) {
            (Some(position), None) => {
                return Ok(TimedSnapshot {
                    time,
                    snapshot: past.states[position].0.snapshot.clone(),
                });
            }
            (Some(_), Some([start, end])) => format!(
                "another process wrote to the store around the read time {time}; \
                 the nearest times that can be read are {start} and {end}"
            ),
            (None, _) => {
                let earliest = self
                    .db
                    .stats()?
                    .history_since
                    .unwrap_or(Timestamp::MAX)
                    .min(past.states[0].0.time);
                format!(
                    "the read time {time} is too old; the earliest that can be read is {earliest}"
                )
            }
        };
        let recalled = past.recalled.clone().filter(|it| it.time == time);
        drop(past);
        recalled
            .map_or_else(|| self.recall(time), |it| Ok(Some(it)))?
            .ok_or_else(|| Fault::new(Code::FailedPrecondition, refusal))
    }

    /// The state at `time`, if the store keeps a history that has it.
    fn recall(&self, time: Timestamp) -> Result<Option<TimedSnapshot>> {
        if self.db.settings()?.history.is_zero() {
            return Ok(None);
        }
        let moment = match self.db.snapshot_at(time) {
            Err(Error::NotInHistory { .. }) => return Ok(None),
            snapshot => TimedSnapshot { time, snapshot: snapshot? },
        };
        // A commit that is under way may yet come before that time, unless a later one has been acknowledged.
        let is_final = moment.snapshot.last_commit() < self.db.snapshot()?.last_commit();
        self.past.lock().recalled = is_final.then(|| moment.clone());
        Ok(Some(moment))
    }

    /// The first time at which a read sees the acknowledged `commit`.
    pub fn time_of(&self, commit: CommitNumber) -> Result<Timestamp> {
        let mut past = self.past.lock();
        past.catch_up(&self.db)?;
        let with_it = past
            .states
            .iter()
            .rev()
            .take_while(|(state, _)| state.snapshot.last_commit() >= commit);
        Ok(with_it.last().map_or(past.latest, |(state, _)| state.time))
    }

    pub fn sweep(&self, now: Instant) -> Result<()> {
        self.forget(|states| {
            states.partition_point(|(_, began)| now - *began > MAX_AGE).saturating_sub(1)
        })?;
        while self.db.stats()?.pinned_bytes > MAX_PINNED_BYTES
            && self.forget(|states| states.len().div_ceil(4))?
        {}
        Ok(())
    }

    pub fn forget_the_past(&self) -> Result<()> {
        self.forget(VecDeque::len).map(drop)
    }

    /// Lets go of so many of the oldest states, but never of the current one. Says whether any went.
    fn forget(
        &self,
        count: impl FnOnce(&VecDeque<(TimedSnapshot, Instant)>) -> usize,
    ) -> Result<bool> {
        let mut past = self.past.lock();
        let (now, states) = (past.catch_up(&self.db)?, &mut past.states);
        let last = states.len() - 1;
        // A fresh snapshot of the current state holds no file that has been merged away.
        let stale = std::mem::replace(&mut states[last].0.snapshot, now.snapshot);
        let count = count(states).min(last);
        let forgotten: Vec<_> = states.drain(..count).collect();
        let recalled = past.recalled.take();
        drop(past);
        drop((stale, forgotten, recalled));
        Ok(count > 0)
    }
}
