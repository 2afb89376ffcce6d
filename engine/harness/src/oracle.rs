//! What a store must hold: a `BTreeMap`, and which of its latest changes a crash may take back.

use std::collections::BTreeMap;

use kindred_db::{Key, Properties};

use crate::constraints::has_expired;

pub(crate) type State = BTreeMap<Key, Properties>;

/// One commit's puts and deletes, in the order that they were made.
pub(crate) type Writes = Vec<(Key, Option<Properties>)>;

#[derive(Default)]
pub(crate) struct Oracle {
    /// The state after the last acknowledged commit.
    pub state: State,
    /// How to take back each acknowledged commit that a power cut may lose, oldest first.
    undo: Vec<Writes>,
    /// A commit whose outcome is unknown. No later one can have been taken.
    in_doubt: Option<Writes>,
}

/// Applies `writes`, and gives the writes that take them back.
pub(crate) fn apply(state: &mut State, writes: Writes) -> Writes {
    let mut undo: Writes = Vec::new();
    for (key, properties) in writes {
        let before = match properties.filter(|properties| !has_expired(&key, properties)) {
            Some(properties) => state.insert(key.clone(), properties),
            None => state.remove(&key),
        };
        undo.push((key, before));
    }
    undo.reverse();
    undo
}

impl Oracle {
    pub fn acknowledge(&mut self, writes: Writes) {
        assert!(
            self.in_doubt.is_none(),
            "a commit was acknowledged after one whose outcome is unknown"
        );
        self.undo.push(apply(&mut self.state, writes));
    }

    pub fn doubt(&mut self, writes: Writes) {
        assert!(
            self.in_doubt.replace(writes).is_none(),
            "a commit was taken after the log had failed"
        );
    }

    /// Notes that the commit in doubt, if there is one, has been written after all.
    pub fn resolve_doubt(&mut self) {
        self.in_doubt.take().into_iter().for_each(|writes| self.acknowledge(writes));
    }

    /// Notes that every acknowledged commit has been promised to survive a power cut.
    pub fn promise_durable(&mut self) {
        self.undo.clear();
    }

    /// Checks that a reopened store holds a prefix of whole commits that is long enough.
    pub fn check_recovered(&self, found: &State, may_lose_unsynced: bool) {
        let mut candidate = self.state.clone();
        let with_doubtful = apply(&mut candidate, self.in_doubt.clone().unwrap_or_default());
        let lost = self.undo.iter().rev().filter(|_| may_lose_unsynced).cloned();
        for undo in [Vec::new(), with_doubtful].into_iter().chain(lost) {
            apply(&mut candidate, undo);
            if candidate == *found {
                return;
            }
        }
        let differs = |key: &&Key| self.state.get(key) != found.get(key);
        let keys: Vec<&Key> =
            self.state.keys().chain(found.keys()).filter(differs).take(8).collect();
        panic!(
            "the reopened store holds no permitted prefix of the commits; it differs at {keys:?}"
        );
    }

    /// Starts again from what a reopened store has shown, which must never be taken back.
    pub fn restart_from(&mut self, found: State) {
        *self = Self { state: found, ..Self::default() };
    }
}
