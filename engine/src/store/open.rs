//! Opens a store: as its owner, after creating or recovering it if need be, or else as a guest.
//!
//! Nothing is changed until everything has been read and found whole. Recovery then flushes what it
//! has replayed, like any other table, so it can be cut short anywhere.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use kindred_format::{CommitNumber, FileNumber, StoreId};

use super::load::Unsynced;
use super::sharing::await_healing;
use super::{Store, settings};
use crate::commit::{GroupTable, Journal, LogWriter};
use crate::files::{FileName, Flag, Folder, Listing, manifest};
use crate::fs::{LockGuard, LockMode, Process};
use crate::sync::{ArcSwap, AtomicBool, Mutex};
use crate::tree::{Losses, SegmentFactory, TableFactory, View};
use crate::{Error, Options, Result};

const PAUSE: Duration = Duration::from_millis(1);

impl Store {
    pub fn open(folder: &Folder, options: &Options) -> Result<Arc<Self>> {
        Error::require_support(options.settings.compression.unwrap_or_default(), folder.path())?;
        let store = if !options.internals.takes_lock {
            Self::open_alone(folder, options, Vec::new())?
        } else if options.exclusive {
            let mode = if options.read_only { LockMode::Shared } else { LockMode::Exclusive };
            prepare(folder, options)?;
            let mut locks = vec![folder.lock(mode)?];
            locks.extend(
                options.read_only.then(|| folder.raise(Flag::ExclusiveReader)).transpose()?,
            );
            Self::open_alone(folder, options, locks)?
        } else {
            prepare(folder, options)?;
            let presence = folder.join(!options.read_only)?;
            let store = Self::open_shared(folder, options)?;
            store.locks.lock().insert(0, presence);
            store
        };
        if !options.read_only {
            store.configure(&options.settings).map_err(Error::into_cause)?;
        }
        if !store.is_guest() {
            // Otherwise the first tick does, so that no open waits for it.
            if !options.internals.background_threads {
                store.listen();
            }
            store.report();
        }
        store.start_background();
        Ok(store)
    }

    fn open_shared(folder: &Folder, options: &Options) -> Result<Arc<Self>> {
        if options.read_only {
            return Self::open_as_guest(folder, options);
        }
        let (start, locked) = (Instant::now(), || Error::Locked { path: folder.path().to_owned() });
        loop {
            if let Some(lock) = folder.try_lock(FileName::Itself, LockMode::Exclusive)? {
                return Self::open_alone(folder, options, vec![lock]);
            } else if folder.has(Flag::ExclusiveReader..=Flag::ExclusiveReader)? {
                return Err(locked());
            }
            match Self::open_as_guest(folder, options) {
                // The owner is still creating it.
                Err(Error::NotAStore { .. }) if start.elapsed() < options.owner_timeout => {}
                Err(Error::NotAStore { .. }) => return Err(locked()),
                outcome => return outcome,
            }
            thread::sleep(PAUSE);
        }
    }

    fn open_as_guest(folder: &Folder, options: &Options) -> Result<Arc<Self>> {
        if !vet(folder, folder.list()?, options)?.has_manifest() {
            return Err(folder.not_a_store("the folder is empty"));
        }
        let loaded = manifest::current(folder).or_else(|fault| {
            let is_healed =
                fault.is_damage() && await_healing(folder, (&fault, None), options.owner_timeout);
            if is_healed { manifest::current(folder) } else { Err(fault) }
        });
        let store = Self::new(folder, options, loaded?.manifest.store);
        store.become_guest()?;
        store.check_wanted(store.journal.acknowledged(), &store.view.load(), false)?;
        Ok(store)
    }

    /// Opens a store that nobody else changes, since this handle has the `locks`.
    fn open_alone(folder: &Folder, options: &Options, locks: Vec<LockGuard>) -> Result<Arc<Self>> {
        let listing = vet(folder, folder.list()?, options)?;
        let id = match listing.has_manifest() {
            true => manifest::load(folder, &listing)?.manifest.store,
            false => StoreId(u128::from(folder.random()?) << 64 | u128::from(folder.random()?)),
        };
        let store = Self::new(folder, options, id);
        *store.locks.lock() = locks;
        if options.read_only {
            store.load_as_own(&listing, Unsynced::Settled)?;
        } else {
            store.load_for_writing(&listing).map_err(Error::into_cause)?;
        }
        Ok(store)
    }

    fn load_as_own(&self, listing: &Listing, unsynced: Unsynced) -> Result<()> {
        let mut found = self.load(listing, unsynced)?;
        self.check_wanted(found.last, &found.view, self.options.may_create())?;
        let least_number = self.prepare_to_own(&mut found)?;
        self.install(found, least_number);
        Ok(())
    }

    fn load_for_writing(&self, listing: &Listing) -> Result<()> {
        self.load_as_own(listing, Unsynced::Rewritten)?;
        let is_new = self.journal.applied() == CommitNumber::ZERO;
        match self.using_reserve(|| self.recover(&mut self.rotation.lock())) {
            // The store can still be read, and the first write tries again.
            Err(error) if error.is_disk_full() && !is_new => {
                tracing::warn!(%error, "the logs cannot be flushed for now");
                let listing = self.folder.list()?.unwrap_or_default();
                self.load_as_own(&listing, Unsynced::Settled)?;
            }
            other => other?,
        }
        match self.using_reserve(|| self.announce(self.journal.applied(), self.view()?.epoch)) {
            Err(full) if full.is_disk_full() => {}
            other => other?,
        }
        if is_new {
            // This first commit is the point at which the store comes to exist.
            self.store_settings(&Arc::clone(&self.view()?.settings))?;
        }
        Ok(())
    }

    /// Fails unless a store with the commits up to `last` is one that the options ask for.
    fn check_wanted(&self, last: CommitNumber, view: &View, may_be_new: bool) -> Result<()> {
        let folder = &self.folder;
        if last == CommitNumber::ZERO && !may_be_new {
            Err(folder.not_a_store("its creation was cut short"))
        } else if last > CommitNumber::ZERO && self.options.create_new {
            Err(Error::StoreExists { path: folder.path().to_owned() })
        } else {
            settings::check_asked(&view.settings, &self.options, folder)
        }
    }

    /// A handle with nothing in it.
    fn new(folder: &Folder, options: &Options, id: StoreId) -> Arc<Self> {
        let factory = SegmentFactory::new(folder.clone(), id, FileNumber(1), options);
        let view = View {
            store: id,
            epoch: 0,
            folder: folder.path().into(),
            tables: Vec::new(),
            runs: Vec::new(),
            flushed: CommitNumber::ZERO,
            losses: Losses::default(),
            healings: 0,
            past: Default::default(),
            healer: Arc::clone(&factory.healer),
            settings: Arc::default(),
            indexes: Arc::default(),
            dead_ranges: Arc::default(),
            meters: Arc::default(),
            closed: false,
            process: Process::current(),
        };
        let journal = Arc::new(Journal::new(Arc::clone(&view.dead_ranges)));
        let store = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            options: options.clone(),
            process: view.process,
            id,
            folder: folder.clone(),
            table_factory: TableFactory::new(folder.clone(), id),
            factory,
            log_writer: LogWriter::new(Arc::clone(&journal), options.durability),
            journal,
            groups: GroupTable::new(options.internals.group_slots),
            meters: Arc::clone(&view.meters),
            view: ArcSwap::from_pointee(view),
            ids: Mutex::new(None),
            ledger: Default::default(),
            configuring: Default::default(),
            loading: Default::default(),
            indexing: Default::default(),
            rotation: Mutex::new(None),
            flushing: Mutex::new(()),
            compactions: Mutex::new(Vec::new()),
            spare_log: Mutex::new(None),
            publisher: Mutex::default(),
            reserve: Default::default(),
            closing: AtomicBool::new(false),
            background: Default::default(),
            scrub: Default::default(),
            sharing: Default::default(),
            tallies: Default::default(),
            locks: Mutex::default(),
        });
        let this = Arc::downgrade(&store);
        store
            .factory
            .healer
            .alarm
            .get_or_init(|| Box::new(move |number| Self::alarm(&this, number)));
        store
    }
}

/// Fails unless the folder is a store, or may become one.
fn vet(folder: &Folder, listing: Option<Listing>, options: &Options) -> Result<Listing> {
    match listing {
        Some(listing) if listing.has_manifest() => Ok(listing),
        Some(listing) if listing.has_foreign_files && !listing.names.contains(&FileName::Lock) => {
            Err(folder.not_a_store("it holds other files, and no manifest"))
        }
        Some(listing) if listing.highest_number().is_some() => {
            Err(folder.damaged(FileName::Manifest, 0, "the file and its copy are missing"))
        }
        Some(listing) if listing.has_foreign_files => {
            Err(folder.not_a_store("it holds other files, and no manifest"))
        }
        listing if options.may_create() => Ok(listing.unwrap_or_default()),
        Some(_) => Err(folder.not_a_store("the folder is empty")),
        None => Err(folder.not_a_store("there is no such folder")),
    }
}

/// Makes sure that there is a folder to lock. One that is refused is left as it was found, without even a lock file.
fn prepare(folder: &Folder, options: &Options) -> Result<()> {
    let listing = folder.list()?;
    if listing.as_ref().is_some_and(|listing| listing.names.contains(&FileName::Lock)) {
        return Ok(());
    }
    match vet(folder, listing, options)? {
        _ if options.read_only => Ok(()),
        listing if listing.has_manifest() => manifest::load(folder, &listing).map(drop),
        _ => folder.create(),
    }
}
