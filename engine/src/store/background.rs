//! The threads that flush, compact, build indexes, delete what has expired and set up the pages of the log, so that no long job holds up another.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};

use super::Store;
use super::expiry::Expiry;
use crate::sync::Ordering;
use crate::{Durability, Error, Result};

/// How soon after a sync of the log `HEAD` is synced too.
const IDLE_TICK: Duration = Duration::from_millis(250);

/// A few deletes may hide much data and never fill a table, so it is flushed after this many ticks.
const TICKS_TO_FLUSH_DELETES: u64 = 120;

/// Another program may fill the disk, or make room on it, so the reserve is looked at this often.
const TICKS_TO_KEEP_RESERVE: u64 = 20;

/// How long a flush or a merge that found no space, or no descriptor, waits before it tries again.
const SHORTAGE_RETRY: Duration = Duration::from_secs(2);

const INDEXING_RETRY: Duration = Duration::from_secs(30);

/// Expired entities are looked for this often, or less if that takes over a fiftieth of the time.
const EXPIRY_TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Signals {
    pub flush: Signal,
    pub compact: Signal,
    pub index: Signal,
    pub prepare: Signal,
}

/// Says that there may be work. It is remembered until the thread next looks, so none is lost.
pub(super) struct Signal(Sender<()>, Receiver<()>);

impl Default for Signal {
    fn default() -> Self {
        let (sender, receiver) = channel::bounded(1);
        Self(sender, receiver)
    }
}

impl Signal {
    pub fn raise(&self) {
        // A full channel means that it is raised already.
        let _ = self.0.try_send(());
    }
}

/// Owns a store's threads. They hold the store, so they cannot be owned by it.
#[derive(Default)]
pub(crate) struct Background {
    threads: Vec<JoinHandle<()>>,
}

impl Background {
    pub fn start(&mut self, store: &Arc<Store>) -> Result<()> {
        if store.options.internals.background_threads && !store.options.read_only {
            self.spawn("kindred-flush", store, flush_until_closed)?;
            self.spawn("kindred-compact", store, compact_until_closed)?;
            self.spawn("kindred-index", store, index_until_closed)?;
            if store.options.durability == Durability::Buffered {
                self.spawn("kindred-prepare", store, prepare_until_closed)?;
            }
        }
        Ok(())
    }

    fn spawn(&mut self, name: &str, store: &Arc<Store>, work: fn(&Store)) -> Result<()> {
        let shared = Arc::clone(store);
        let spawned = thread::Builder::new().name(name.into()).spawn(move || work(&shared));
        let path = store.factory.folder.path();
        self.threads.push(spawned.map_err(|cause| Error::io("start a thread for", path, cause))?);
        Ok(())
    }

    /// Ends the threads. A merge drops the step that it is in, and a flush finishes.
    pub fn stop(&mut self, store: &Store) {
        store.closing.store(true, Ordering::Release);
        store.signals.flush.raise();
        store.signals.compact.raise();
        store.signals.index.raise();
        store.signals.prepare.raise();
        for thread in self.threads.drain(..) {
            // A panic has been reported, and writers have done the thread's work since.
            let _ = thread.join();
        }
    }
}

// A step that fails, but for a shortage, has stopped the store with its error.

fn flush_until_closed(store: &Store) {
    let mut ticks = 0u64;
    while !store.closing.load(Ordering::Acquire) {
        let pause = match store.flush_step() {
            Ok(true) => continue,
            Ok(false) => IDLE_TICK,
            Err(_) => SHORTAGE_RETRY,
        };
        if store.signals.flush.1.recv_timeout(pause).is_err() {
            ticks += 1;
            let _ = store.idle_step();
            let has_written = !store.view.load().tables.is_empty();
            if has_written && ticks.is_multiple_of(TICKS_TO_KEEP_RESERVE) {
                let _ = store.check_writable().and_then(|()| store.keep_reserve(0));
            }
        }
    }
}

fn compact_until_closed(store: &Store) {
    let mut pause = SHORTAGE_RETRY;
    while !store.closing.load(Ordering::Acquire) {
        match store.compaction_step() {
            Ok(true) => pause = SHORTAGE_RETRY,
            Err(error) if error.is_shortage() => {
                tracing::warn!(%error, "cannot go on merging for now");
                let _ = store.signals.compact.1.recv_timeout(pause);
                pause = (2 * pause).min(100 * SHORTAGE_RETRY);
            }
            Ok(false) | Err(_) => _ = store.signals.compact.1.recv(),
        }
    }
}

/// A full quota or a damaged entity stops an index and not the store, and may be mended meanwhile.
fn index_until_closed(store: &Store) {
    let (mut expiry, mut spent) = (Expiry::default(), Duration::ZERO);
    while !store.closing.load(Ordering::Acquire) {
        let step = store.indexing_step().and_then(|has_indexed| {
            let start = Instant::now();
            let is_unfinished = store.expiry_step(&mut expiry)?;
            spent += start.elapsed();
            Ok(has_indexed || is_unfinished)
        });
        match step {
            Ok(true) => {}
            Ok(false) if store.view.load().indexes.may_expire() => {
                let pause = (50 * std::mem::take(&mut spent)).clamp(EXPIRY_TICK, INDEXING_RETRY);
                let _ = store.signals.index.1.recv_timeout(pause);
            }
            Ok(false) | Err(Error::Stopped { .. } | Error::Closed) => {
                let _ = store.signals.index.1.recv();
            }
            Err(error) => {
                tracing::warn!(%error, "cannot go on with the indexes for now");
                let _ = store.signals.index.1.recv_timeout(INDEXING_RETRY);
            }
        }
    }
}

fn prepare_until_closed(store: &Store) {
    while store.signals.prepare.1.recv().is_ok() && !store.closing.load(Ordering::Acquire) {
        store.prepare_log();
    }
}

impl Store {
    /// What is done at each tick when there is nothing to flush.
    pub(crate) fn idle_step(&self) -> Result<()> {
        self.factory.spare_memory.free();
        self.journal.sync_head();
        self.journal.check_log_present().map_err(|gone| self.stop(gone))?;
        let ticks = self.view()?.tables.first().map_or(0, |table| table.tick());
        if ticks >= TICKS_TO_FLUSH_DELETES { self.flush() } else { Ok(()) }
    }
}
