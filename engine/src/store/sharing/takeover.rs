//! Makes a guest the owner, in place, so that its snapshots and transactions go on.

use std::sync::atomic::Ordering;

use super::Request;
use crate::files::FileName;
use crate::fs::LockMode;
use crate::store::Store;
use crate::store::load::Unsynced;
use crate::{Error, Result};

impl Store {
    /// Becomes the owner if there is none, and says whether this handle is the owner now.
    pub(super) fn take_over(&self) -> Result<bool> {
        let (following, folder) = (&self.sharing.following, &self.folder);
        let is_leaving = self.sharing.link.is_leaving.lock();
        if !self.is_guest() {
            return Ok(true);
        } else if *is_leaving {
            return Err(Error::Closed);
        }
        let Some(lock) = folder.try_lock(FileName::Itself, LockMode::Exclusive)? else {
            return Ok(false);
        };
        // Readers go on meanwhile, so what was never acknowledged has to be durable before it is shown.
        let mut found = self.load(&folder.list()?.unwrap_or_default(), Unsynced::Settled)?;
        let least_number = self.prepare_to_own(&mut found)?;
        self.announce(found.last, found.view.epoch)?;
        self.locks.lock().insert(0, lock);
        let mut follower = following.follower.lock();
        self.install(found, least_number);
        self.sharing.is_guest.store(false, Ordering::Release);
        following.release(&mut follower);
        drop(follower);
        tracing::info!("took the store over");

        self.sharing.link.hang_up();
        // The first write tries again, or hears why the store has stopped.
        let _ = self.using_reserve(|| self.recover(&mut self.rotation.lock()));
        self.listen();
        self.report();
        self.start_background();
        Ok(true)
    }

    /// What a guest does at each tick. The next call that needs either will meet the same fault, and report it.
    pub(in crate::store) fn look_after_guest(&self) {
        self.table_factory.free_spare_memory();
        if self.options.read_only || !self.take_over().unwrap_or(false) {
            let _ = self.drop_old_files();
        }
    }

    /// Makes a guest's commits durable, and keeps it from becoming the owner from then on.
    pub(in crate::store) fn leave(&self) -> Result<()> {
        let link = &self.sharing.link;
        let is_due = self.is_guest() && !link.unsynced.is_empty();
        let synced = self.confirming_durable(|| {
            if is_due { self.ask(&Request::Sync).map(drop) } else { Ok(()) }
        });
        *link.is_leaving.lock() = true;
        link.hang_up();
        synced
    }

    /// Runs `empty`, which closes the view, while no follower can put another in its place.
    pub(in crate::store) fn stop_following(&self, empty: impl FnOnce()) {
        let following = &self.sharing.following;
        let follower = self.is_guest().then(|| following.follower.lock());
        empty();
        follower.into_iter().for_each(|mut follower| following.release(&mut follower));
    }

    pub(in crate::store) fn is_owner_unanswering(&self) -> bool {
        self.is_guest() && self.sharing.link.is_unanswered.load(Ordering::Relaxed)
    }
}
