//! The states that a store has been in, which its history and its feed must give back.

use std::time::Duration;

use kindred_db::{Changes, CommitNumber, Db, Error, Mutation, Result, Scope, SettingsChange};

use crate::constraints::has_expired;
use crate::oracle::State;
use crate::{contents, indexes};

/// So many states are read back at a time, unless all are.
const SAMPLED_STATES: usize = 3;

#[derive(Default)]
pub(crate) struct Timeline {
    /// Oldest first.
    states: Vec<(CommitNumber, State)>,
    /// Whether the disk has been full, when a history gives way.
    pub may_have_gaps: bool,
}

/// Makes on `state` the commits that `changes` has for now, and shows `reached` each state that it leaves.
pub fn follow(
    changes: &mut Changes,
    state: &mut State,
    mut reached: impl FnMut(CommitNumber, &State),
) -> Result<()> {
    for commit in changes {
        let commit = commit?;
        for mutation in commit.mutations() {
            match mutation? {
                Mutation::Put(entity) if has_expired(&entity.key, &entity) => {
                    state.remove(&entity.key)
                }
                Mutation::Put(entity) => state.insert(entity.key, entity.properties),
                Mutation::Delete(key) => state.remove(&key),
            };
        }
        reached(commit.number(), state);
    }
    Ok(())
}

impl Timeline {
    /// Has a store that has just been opened keep its history, and forgets the commits that a crash has taken.
    pub fn resume(&mut self, db: &Db, may_have_lost: bool) -> Result<()> {
        while let Some((commit, _)) = self.states.last().filter(|_| may_have_lost) {
            match db.snapshot_at(*commit) {
                Err(Error::NotInHistory { reason, .. }) if reason.contains("has no commit") => {
                    self.states.pop()
                }
                Err(Error::NotInHistory { .. }) => break,
                Ok(_) => break,
                Err(other) => return Err(other),
            };
        }
        db.configure(&SettingsChange::new().history(Duration::from_hours(24 * 365))).map(drop)
    }

    /// Notes that the store is now in `state`.
    pub fn note(&mut self, db: &Db, state: &State) -> Result<()> {
        if self.states.last().is_none_or(|(_, last)| last != state) {
            self.states.push((db.snapshot()?.last_commit(), state.clone()));
        }
        Ok(())
    }

    /// Checks earlier states, and that the feed leads from the first through every other to `now`.
    pub fn check(&self, db: &Db, now: &State, is_thorough: bool) -> Result<()> {
        let allowing_gaps = |outcome| match outcome {
            Err(Error::NotInHistory { .. }) if self.may_have_gaps => Ok(()),
            Err(gap @ Error::NotInHistory { .. }) => panic!("the history has a gap: {gap}"),
            other => other,
        };
        let stride =
            if is_thorough { 1 } else { self.states.len().div_ceil(SAMPLED_STATES).max(1) };
        for (commit, state) in self.states.iter().rev().skip(1).step_by(stride) {
            allowing_gaps(db.snapshot_at(*commit).and_then(|then| {
                assert!(contents(then.scan(..))? == *state, "the state at {commit} differs");
                indexes::check_queries(&then, state)
            }))?;
        }
        let Some(((first, state), later)) = self.states.split_first() else { return Ok(()) };
        allowing_gaps(db.changes(*first, &Scope::all()).and_then(|mut changes| {
            let (mut replayed, mut later) = (state.clone(), later.iter().peekable());
            let mut before = replayed.clone();
            follow(&mut changes, &mut replayed, |commit, after| {
                while let Some((noted, state)) = later.next_if(|(noted, _)| *noted < commit) {
                    assert!(before == *state, "the feed differs at {noted}");
                }
                before.clone_from(after);
            })?;
            assert!(replayed == *now, "the feed does not add up to the store");
            Ok(())
        }))
    }
}
