//! An open store: the tree, the journal and the group table, and the work that keeps them in shape.
//!
//! Locks are taken in this order: scrub, loading, ids, configuring or indexing, spending, rotation, flushing or
//! compactions, spare log, group locks, reserve or publisher, then the log writer's and the journal's.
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
mod healing;
pub(crate) mod history;
mod ids;
pub(crate) mod indexing;
mod load;
mod open;
mod pool;
mod prometheus;
mod publish;
mod reclaim;
mod reserve;
mod room;
mod scrub;
mod settings;
pub(crate) mod sharing;
mod stats;
mod trees;
mod unlogged;
mod write;

use std::sync::{Arc, Weak};

use arc_swap::Guard;
use kindred_format::entity::Properties;
use kindred_format::{CommitNumber, StoreId};

use self::background::Background;
use self::compaction::Compaction;
use self::ids::Ids;
use self::indexing::Indexing;
use self::load::Recovery;
use self::publish::Publisher;
use self::reserve::Reserve;
use self::scrub::Scrub;
use self::sharing::{Request, Sharing};
use self::stats::Tallies;
pub use self::stats::{Health, Stats};
pub(crate) use self::write::{Basis, Recheck};
pub use self::write::{Condition, Expectation};
use crate::commit::{GroupTable, Journal, LogWriter};
use crate::files::Folder;
use crate::files::log::LogFile;
use crate::fs::{LockGuard, Process};
use crate::meter::Meters;
use crate::sync::{ArcSwap, AtomicBool, Mutex, RwLock};
use crate::tree::{Moment, SegmentFactory, TableFactory, View};
use crate::{Error, Options, Result};

pub(crate) struct Store {
    this: Weak<Store>,
    pub options: Options,
    process: Process,
    pub id: StoreId,
    pub folder: Folder,
    table_factory: Arc<TableFactory>,
    pub factory: SegmentFactory,
    pub journal: Arc<Journal>,
    pub log_writer: LogWriter,
    pub groups: GroupTable,
    pub meters: Arc<Meters>,
    view: ArcSwap<View>,
    /// Loaded on first use.
    ids: Mutex<Option<Ids>>,
    /// Their record as it was last read or written. No other lock is taken under this one.
    ledger: crate::sync::locks::Mutex<Option<Properties>>,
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
    background: Background,
    scrub: Scrub,
    sharing: Sharing,
    tallies: Tallies,
    /// Those on files, which are released last first.
    locks: Mutex<Vec<LockGuard>>,
}

impl Store {
    /// Fails in a forked child, which must touch no lock and no file.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// Fails unless the store takes writes.
    pub fn check_writable(&self) -> Result<()> {
        self.check_process()?;
        if self.ask_owner(&Request::CheckWritable)?.is_some() {
            Ok(())
        } else {
            self.log_writer.check_open()
        }
    }

    /// The last commit that has been acknowledged to anyone.
    #[inline]
    pub fn last_commit(&self) -> Result<CommitNumber> {
        self.follow().map(|()| self.journal.visible())
    }

    /// A view with the settings and the indexes as anyone last changed them.
    #[inline]
    pub fn current_view(&self) -> Result<Guard<Arc<View>>> {
        self.follow().and_then(|()| self.view())
    }

    /// Makes every acknowledged commit durable.
    pub fn sync(&self) -> Result<()> {
        self.view()?;
        match self.ask_owner(&Request::Sync)? {
            None if !self.is_guest() => self.log_writer.sync().inspect(|()| self.stir()),
            _ => Ok(()),
        }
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
        self.moment(self.last_commit()?)
    }

    /// The store after its last applied commit, which may yet be lost.
    #[inline]
    pub fn applied(&self) -> Result<Moment> {
        self.moment(self.last_commit()?.max(self.journal.applied()))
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
        if view.indexes.may_expire() { self.folder.unix_micros().cast_signed() } else { i64::MIN }
    }

    /// Waits until what a reader has seen, up to the commit `seen`, is acknowledged.
    #[inline]
    pub fn confirm(&self, seen: CommitNumber) -> Result<()> {
        self.check_process()?;
        self.log_writer.wait(seen).map_err(Error::into_stopped)
    }

    fn edit_view(&self, edit: impl Fn(&mut View)) {
        self.view.rcu(|current| {
            let mut view = View::clone(current);
            edit(&mut view);
            view
        });
    }

    /// Stops all writing because upkeep has failed, unless by a shortage or a loss, and gives the error that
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
