//! Keeps a guest's sync from succeeding when its buffered commits have gone with an owner.
//!
//! A failed sync of the log can take acknowledged commits, and the next owner knows nothing of whose they were. It
//! counts the event in `LIVE`. A guest compares that count with the one under which it made its commits.

use std::io;

use kindred_format::CommitNumber;

use crate::error::SYNC;
use crate::files::live::{LiveFile, Word};
use crate::store::Store;
use crate::sync::locks::Mutex;
use crate::{Error, Result};

/// The commits that a guest has made since it last synced: the count of rollbacks at the first, and the number of the last.
#[derive(Default)]
pub(super) struct Unsynced(Mutex<Option<(u64, CommitNumber)>>);

impl Unsynced {
    pub fn add(&self, rollbacks: u64, commit: CommitNumber) {
        let mut noted = self.0.lock();
        *noted = Some((noted.map_or(rollbacks, |(first, _)| first.min(rollbacks)), commit));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_none()
    }
}

impl Store {
    /// How many owners have recovered less than had been acknowledged.
    pub(super) fn rollbacks(&self) -> Result<u64> {
        let count = |live: &LiveFile| live.get(Word::Rollbacks);
        match self.journal.live() {
            Some(live) => count(live),
            None => self.open_live()?.as_ref().map_or(Ok(0), count),
        }
    }

    /// Runs `sync`, which makes all commits durable, and fails if some that this handle made as a guest may be gone.
    pub fn confirming_durable(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check_process()?;
        let unsynced = &self.sharing.link.unsynced.0;
        let before = *unsynced.lock();
        sync()?;
        let Some((rollbacks, _)) = before else { return Ok(()) };
        if self.rollbacks()? != rollbacks {
            let cause =
                "an earlier owner's sync failed, and this handle's unsynced commits may be lost";
            return Err(Error::io(SYNC, self.folder.path(), io::Error::other(cause)));
        }
        // Another thread may have committed meanwhile.
        unsynced.lock().take_if(|now| Some(*now) == before);
        Ok(())
    }
}
