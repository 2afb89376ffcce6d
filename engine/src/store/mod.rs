//! An open store: the tree, the journal and the group table, and the work that keeps them in shape.
//!
//! Locks are taken in this order: loading, ids, configuring or indexing, spending, rotation, flushing or
//! compactions, spare log, group locks, reserve or publisher, then the journal's.
//!
//! Background threads do nothing that a writer cannot do itself. A writer that needs a table flushed
//! or runs merged does that work, so it never waits for a thread that has failed or was not woken.

mod background;
mod backup;
pub(crate) mod bulk;
mod close;
mod compaction;
mod expiry;
mod flush;
mod ids;
pub(crate) mod indexing;
mod open;
mod past_log;
mod publish;
mod reclaim;
mod reserve;
mod room;
mod settings;
mod stats;
mod trees;
mod write;

use std::sync::Arc;

use arc_swap::Guard;
use kindred_format::CommitNumber;

pub(crate) use self::background::Background;
use self::background::Signals;
use self::compaction::Compaction;
use self::ids::Ids;
use self::indexing::Indexing;
use self::open::Recovery;
use self::publish::Publisher;
use self::reserve::Reserve;
pub use self::stats::Stats;
use self::stats::Tallies;
pub(crate) use self::write::{Basis, Condition, Expectation};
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
    /// Held for reading while a bulk load writes its files.
    loading: RwLock<()>,
    indexing: Mutex<Indexing>,
    /// Held while the active table or its log changes. A recovery has to end before the first does.
    rotation: Mutex<Option<Recovery>>,
    flushing: Mutex<()>,
    /// The merges that have been begun. The lock is held for one step of one.
    compactions: Mutex<Vec<Compaction>>,
    /// A log that the manifest names and that has no record yet.
    spare_log: Mutex<Option<LogFile>>,
    publisher: Mutex<Publisher>,
    reserve: Reserve,
    /// Tells long work to give up, because the store is being closed.
    closing: AtomicBool,
    signals: Signals,
    tallies: Tallies,
    folder_lock: Mutex<Option<LockGuard>>,
}

impl Store {
    /// Fails in a forked child, which must touch no lock and no file.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        self.view.load().check_process()
    }

    /// Fails unless the store takes writes.
    pub fn check_writable(&self) -> Result<()> {
        self.check_process().and_then(|()| self.journal.check_open())
    }

    /// The tables and runs as of now. They hold every commit whose number was read before.
    #[inline]
    pub fn view(&self) -> Result<Guard<Arc<View>>> {
        let view = self.view.load();
        view.check_process()?;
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

    /// What a transaction may build on: all that is applied, unless the log cannot take it.
    #[inline]
    pub fn basis(&self) -> Result<Moment> {
        if self.journal.has_failed() { self.acknowledged() } else { self.applied() }
    }

    /// A flush between reading `at` and loading the view moves the moment up to the flushed commit,
    /// which is acknowledged too.
    #[inline]
    fn moment(&self, at: CommitNumber) -> Result<Moment> {
        let view = self.view()?;
        Ok(Moment { at: at.max(view.flushed), unix_micros: self.time_for_expiry(&view), view })
    }

    /// The clock is read only if anything can expire.
    #[inline]
    pub fn time_for_expiry(&self, view: &View) -> i64 {
        if view.indexes.may_expire() {
            self.factory.folder.unix_micros().cast_signed()
        } else {
            i64::MIN
        }
    }

    /// Waits until what a reader has seen, up to the commit `seen`, is acknowledged.
    #[inline]
    pub fn confirm(&self, seen: CommitNumber) -> Result<()> {
        self.check_process()?;
        self.journal.wait(seen).map_err(Error::into_stopped)
    }

    fn edit_view(&self, edit: impl Fn(&mut View)) {
        self.view.rcu(|current| {
            let mut view = View::clone(current);
            edit(&mut view);
            view
        });
    }

    /// Stops all writing because upkeep has failed, unless by a shortage, and gives the error that
    /// writers now get.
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
