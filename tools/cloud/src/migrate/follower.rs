//! Gathers the keys that a live store's commits change. One that changes often is then written once.

use std::collections::BTreeMap;
use std::time::Duration;

use kindred_db::{Changes, CommitNumber, Db, Error, Key, Result, Scope, Snapshot};

/// With more, it takes less memory to walk both stores again.
const MAX_CHANGED: usize = 1_000_000;

pub struct Follower {
    db: Db,
    /// `None` once it has lost track.
    changes: Option<Changes>,
    /// Each with the last commit that changed it.
    changed: BTreeMap<Key, CommitNumber>,
}

impl Follower {
    pub fn new(db: &Db) -> Result<(Snapshot, Self)> {
        let (snapshot, changes) = db.snapshot_and_changes(&Scope::all())?;
        Ok((snapshot, Self { db: db.clone(), changes: Some(changes), changed: BTreeMap::new() }))
    }

    /// Reads the commits until now, so that the store need not keep them.
    pub fn keep_up(&mut self) -> Result<()> {
        self.read_until(self.db.snapshot()?.last_commit())
    }

    fn read_until(&mut self, last: CommitNumber) -> Result<()> {
        while let Some(changes) =
            self.changes.as_mut().filter(|changes| changes.last_commit() < last)
        {
            let commit = match changes.next_within(Duration::from_millis(1)) {
                Ok(Some(commit)) => Some(commit),
                Ok(None) => continue,
                Err(Error::NotInHistory { .. }) => None,
                Err(other) => return Err(other),
            };
            for mutation in
                commit.iter().flat_map(|commit| commit.mutations().map(|it| (it, commit.number())))
            {
                self.changed.insert(mutation.0?.key().clone(), mutation.1);
                if self.changed.len() > MAX_CHANGED {
                    break;
                }
            }
            if commit.is_none() || self.changed.len() > MAX_CHANGED {
                (self.changes, self.changed) = (None, BTreeMap::new());
            }
        }
        Ok(())
    }

    /// The store as it is now, and the keys that may differ from the last such state, unless any may.
    pub fn take_changes(&mut self) -> Result<(Snapshot, Option<Vec<Key>>)> {
        let snapshot = self.db.snapshot()?;
        self.read_until(snapshot.last_commit())?;
        if self.changes.is_none() {
            let (snapshot, renewed) = Self::new(&self.db)?;
            *self = renewed;
            return Ok((snapshot, None));
        }
        let keys = self.changed.keys().cloned().collect();
        self.changed.retain(|_, commit| *commit > snapshot.last_commit());
        Ok((snapshot, Some(keys)))
    }

    /// Whether a key that `matters` may have changed since that state.
    pub fn has_changes(&mut self, matters: impl Fn(&Key) -> bool) -> Result<bool> {
        self.keep_up().map(|()| self.changes.is_none() || self.changed.keys().any(matters))
    }
}
