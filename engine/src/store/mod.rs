//! An open store: the tree, the journal and the group table, and the work that keeps them in shape.
//!
//! Locks are taken in this order: ids, configuring or indexing, rotation, flushing or compactions, spare log,
//! publisher, then the journal's. Group locks are held around the journal's only.
//!
//! Background threads do nothing that a writer cannot do itself. A writer that needs a table flushed
//! or runs merged does that work, so it never waits for a thread that has failed or was not woken.

mod background;
mod backup;
#[cfg(feature = "internals")]
pub(crate) mod bulk;
mod close;
mod compaction;
mod flush;
mod ids;
pub(crate) mod indexing;
mod open;
mod publish;
mod settings;
mod stats;
mod write;

use std::sync::Arc;

use arc_swap::Guard;
use kindred_format::CommitNumber;

pub(crate) use self::background::Background;
use self::background::Signals;
use self::compaction::Compaction;
use self::ids::Ids;
use self::indexing::Indexing;
use self::publish::Publisher;
pub use self::stats::Stats;
use self::stats::Tallies;
pub(crate) use self::write::{Condition, Expectation};
use crate::commit::{GroupTable, Journal};
use crate::files::log::LogFile;
use crate::fs::LockGuard;
use crate::sync::{ArcSwap, AtomicBool, Mutex, RwLock};
use crate::tree::{Moment, SegmentFactory, View};
use crate::{Error, Options, Result};

pub(crate) struct Store {
    pub options: Options,
    pub factory: SegmentFactory,
    pub journal: Journal,
    pub groups: GroupTable,
    view: ArcSwap<View>,
    /// Loaded on first use.
    ids: Mutex<Option<Ids>>,
    /// Held for writing while the settings change.
    configuring: RwLock<()>,
    indexing: Mutex<Indexing>,
    rotation: Mutex<()>,
    flushing: Mutex<()>,
    /// The merges that have been begun. The lock is held for one step of one.
    compactions: Mutex<Vec<Compaction>>,
    /// A log that the manifest names and that has no record yet.
    spare_log: Mutex<Option<LogFile>>,
    publisher: Mutex<Publisher>,
    /// Tells long work to give up, because the store is being closed.
    closing: AtomicBool,
    signals: Signals,
    tallies: Tallies,
    folder_lock: Mutex<Option<LockGuard>>,
}

impl Store {
    /// The tables and runs as of now. They hold every commit whose number was read before.
    #[inline]
    pub fn view(&self) -> Result<Guard<Arc<View>>> {
        let view = self.view.load();
        if view.closed { Err(Error::Closed) } else { Ok(view) }
    }

    /// The store after its last acknowledged commit.
    #[inline]
    pub fn acknowledged(&self) -> Result<Moment> {
        self.moment(self.journal.acknowledged())
    }

    /// The store after its last applied commit, which may yet be lost.
    #[inline]
    pub fn applied(&self) -> Result<Moment> {
        self.moment(self.journal.applied())
    }

    /// A flush between reading `at` and loading the view moves the moment up to the flushed commit,
    /// which is acknowledged too.
    #[inline]
    fn moment(&self, at: CommitNumber) -> Result<Moment> {
        let view = self.view()?;
        Ok(Moment { at: at.max(view.flushed), view })
    }

    /// Waits until what a reader has seen, up to the commit `seen`, is acknowledged.
    #[inline]
    pub fn confirm(&self, seen: CommitNumber) -> Result<()> {
        self.journal.wait(seen).map_err(Error::into_stopped)
    }

    fn edit_view(&self, edit: impl Fn(&mut View)) {
        self.view.rcu(|current| {
            let mut view = View::clone(current);
            edit(&mut view);
            view
        });
    }

    /// Stops all writing because upkeep has failed, and gives the error that writers now get.
    #[cold]
    fn stop(&self, cause: Error) -> Error {
        let refusal = cause.into_stopped();
        if matches!(refusal, Error::Stopped { .. })
            && self.journal.refuse(refusal.clone()).is_none()
        {
            tracing::error!(error = %refusal, "the store has stopped");
        }
        refusal
    }
}
