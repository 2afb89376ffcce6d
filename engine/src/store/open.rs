//! Opens a store, after creating or recovering it if need be.
//!
//! Nothing is changed until everything has been read and found whole. Recovery then flushes what it
//! has replayed, like any other table, so it can be cut short anywhere.

use std::sync::Arc;

use kindred_format::index::{INDEXES_KEY, IndexCatalog};
use kindred_format::manifest::Manifest;
use kindred_format::{CommitNumber, FileNumber, StoreId};

use super::publish::{Layout, Publisher};
use super::{Reserve, Store, settings};
use crate::commit::{GroupTable, Journal, clock};
use crate::files::manifest::{self, Loaded};
use crate::files::replay::Replay;
use crate::files::{FileName, Folder, Listing, head, strays};
use crate::fs::{LockGuard, LockMode, Process};
use crate::sync::{ArcSwap, AtomicBool, Mutex};
use crate::tree::{Indexes, Memtable, Moment, SegmentFactory, View};
use crate::{Error, Options, Result};

/// What a crash has left to do, beside flushing the replayed tables.
pub(super) struct Recovery {
    /// Whether the manifest has to be written again, since its copies differ or files are to go.
    rewrites_manifest: bool,
    drafts: Vec<FileName>,
    strays: Vec<FileName>,
}

/// How what a crashed process had not synced is made safe to show.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unsynced {
    /// It is written again, into segments.
    Rewritten,
    /// It is synced where it lies, which changes no file and needs no space.
    Settled,
}

impl Store {
    pub fn open(folder: &Folder, options: &Options) -> Result<Self> {
        Error::require_support(options.settings.compression.unwrap_or_default(), folder.path())?;
        let (folder_lock, listing) = claim(folder, options)?;
        let store = match options.read_only {
            true => Self::load(folder, &listing, options, Unsynced::Settled)?,
            false => {
                Self::load_for_writing(folder, &listing, options).map_err(Error::into_cause)?
            }
        };
        *store.folder_lock.lock() = folder_lock;
        Ok(store)
    }

    fn load_for_writing(folder: &Folder, listing: &Listing, options: &Options) -> Result<Self> {
        let mut store = Self::load(folder, listing, options, Unsynced::Rewritten)?;
        let is_new = store.journal.applied() == CommitNumber::ZERO;
        match store.using_reserve(|| store.recover(&mut store.rotation.lock())) {
            // The store can still be read, and the first write tries again.
            Err(error) if error.is_disk_full() && !is_new => {
                tracing::warn!(%error, "the logs cannot be flushed for now");
                drop(store);
                let listing = folder.list()?.unwrap_or_default();
                store = Self::load(folder, &listing, options, Unsynced::Settled)?;
            }
            other => other?,
        }
        if is_new {
            // This first commit is the point at which the store comes to exist.
            let settings = Arc::clone(&store.view()?.settings);
            store.store_settings(&settings)?;
        } else {
            store.configure(&options.settings)?;
        }
        Ok(store)
    }

    /// Reads and checks the store, and changes no file.
    fn load(
        folder: &Folder,
        listing: &Listing,
        options: &Options,
        unsynced: Unsynced,
    ) -> Result<Self> {
        if let Some(number) = listing.unfinished_repair() {
            return Err(folder.damaged(FileName::RepairMark(number), 0, "a repair was cut short"));
        }
        let (manifest, header, copies_agree) = match listing.has_manifest() {
            true => manifest::load(folder, listing).map(
                |Loaded { manifest, header, copies_agree }| (manifest, Some(header), copies_agree),
            )?,
            false => (first_manifest(folder)?, None, false),
        };
        let strays = strays::find(folder, listing, &manifest)?;
        let drafts = Vec::from_iter(listing.names.iter().copied().filter(|name| name.is_draft()));
        let rewrites_manifest = !copies_agree || !strays.is_empty() || !drafts.is_empty();
        let has_crashed = rewrites_manifest || !manifest.logs.is_empty();
        if has_crashed && unsynced == Unsynced::Settled {
            folder.settle()?;
            for log in &manifest.logs {
                folder.open_file(FileName::Log(log.number))?.settle()?;
            }
        }

        let next_file = listing.highest_number().map_or(FileNumber(1), FileNumber::next);
        let next_file = next_file.max(manifest.next_file);
        let factory = SegmentFactory::new(folder.clone(), manifest.store, next_file, options);
        let now = read_back(&factory, listing, &manifest, options)?;
        let last = now.at;
        if last == CommitNumber::ZERO && !options.may_create() {
            return Err(folder.not_a_store("its creation was cut short"));
        } else if last > CommitNumber::ZERO && options.create_new {
            return Err(Error::StoreExists { path: folder.path().to_owned() });
        }
        let settings = Arc::new(settings::resolve(&now, options, folder)?);
        factory.compression.store(settings.compression);
        let catalog = settings::read_record(&now, INDEXES_KEY, IndexCatalog::decode)?;
        let indexes = Arc::new(Indexes::new(catalog.unwrap_or_default()));
        let view = View { settings, indexes, ..View::clone(&now.view) };

        let least_number = CommitNumber::new(clock::first_number(folder, last.next().get())?);
        let dead_ranges = Arc::clone(&view.dead_ranges);
        let journal = Journal::new(last, least_number, options.durability, dead_ranges);
        if options.read_only {
            journal.refuse(Error::ReadOnly);
        }
        let layout = Layout { flushed: view.flushed, logs: manifest.logs, runs: view.runs.clone() };
        // A copy that could not be read may be one generation ahead.
        let is_in_doubt = header.is_some() && !copies_agree;
        let generation = FileNumber(manifest.generation.0 + u64::from(is_in_doubt));
        Ok(Self {
            journal,
            groups: GroupTable::new(last, options.internals.group_slots),
            view: ArcSwap::from_pointee(view),
            ids: Mutex::new(None),
            configuring: Default::default(),
            loading: Default::default(),
            indexing: Default::default(),
            rotation: Mutex::new(has_crashed.then_some(Recovery {
                rewrites_manifest,
                drafts,
                strays,
            })),
            flushing: Mutex::new(()),
            compactions: Mutex::new(Vec::new()),
            spare_log: Mutex::new(None),
            publisher: Mutex::new(Publisher::new(layout, generation, header)),
            reserve: Reserve::default(),
            closing: AtomicBool::new(false),
            signals: Default::default(),
            tallies: Default::default(),
            folder_lock: Mutex::new(None),
            factory,
            options: options.clone(),
        })
    }

    /// Ends the recovery that is `pending`, if one is. No log may follow one with a torn tail.
    pub(super) fn recover(&self, pending: &mut Option<Recovery>) -> Result<()> {
        let Some(Recovery { rewrites_manifest, drafts, strays }) = pending else { return Ok(()) };
        let folder = &self.factory.folder;
        // The manifest that was read may not be durable, so it is written again before anything goes.
        if *rewrites_manifest {
            drafts.iter().try_for_each(|&draft| folder.remove(draft))?;
            self.publish(|_| ()).map_err(|fault| self.stop(fault))?;
            strays.iter().for_each(|&stray| folder.discard(stray));
            *rewrites_manifest = false;
        }
        self.flush_while(|view| !view.tables.is_empty())?;
        *pending = None;
        Ok(())
    }
}

/// Checks that the folder is a store, or may become one, and locks it. A folder that is refused
/// is left as it was found, without even a lock file.
fn claim(folder: &Folder, options: &Options) -> Result<(Option<LockGuard>, Listing)> {
    let vet = |listing: Option<Listing>| match listing {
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
    };
    let listing = folder.list()?;
    if !options.internals.takes_lock {
        return Ok((None, vet(listing)?));
    } else if listing.as_ref().is_none_or(|listing| !listing.names.contains(&FileName::Lock)) {
        match vet(listing)? {
            _ if options.read_only => {}
            listing if listing.has_manifest() => drop(manifest::load(folder, &listing)?),
            _ => folder.create()?,
        }
    }
    let lock =
        folder.lock(if options.read_only { LockMode::Shared } else { LockMode::Exclusive })?;
    Ok((Some(lock), vet(folder.list()?)?))
}

fn first_manifest(folder: &Folder) -> Result<Manifest> {
    Ok(Manifest {
        store: StoreId(u128::from(folder.random()?) << 64 | u128::from(folder.random()?)),
        generation: FileNumber(0),
        flushed: CommitNumber::ZERO,
        next_file: FileNumber(1),
        logs: Vec::new(),
        runs: Vec::new(),
    })
}

/// Opens the segments, and replays the logs into memory.
fn read_back(
    factory: &SegmentFactory,
    listing: &Listing,
    manifest: &Manifest,
    options: &Options,
) -> Result<Moment> {
    let mut runs = Vec::new();
    for described in &manifest.runs {
        let parts = described.iter().map(|segment| factory.open(segment.clone()));
        runs.extend(factory.run(parts.collect::<Result<_>>()?));
    }
    let vouched = head::read(&factory.folder, listing, manifest.store)?.unwrap_or_default();
    let mut replay = Replay::new(&factory.folder, manifest.store, manifest.flushed, vouched);
    let (mut tables, mut commits) = (Vec::new(), 0);
    for &log in &manifest.logs {
        let file_bytes = factory.folder.open_file(FileName::Log(log.number))?.len()?;
        let table = Memtable::new(factory, log, options.write_buffer_bytes, file_bytes)?;
        replay.read(log, |number, commit| {
            table.apply(number, commit);
            commits += 1;
        })?;
        table.seal();
        tables.insert(0, Arc::new(table));
    }
    let (at, flushed) = (replay.finish()?, manifest.flushed);
    if commits > 0 {
        tracing::info!(commits, "replayed the log");
    }
    let view = View {
        store: manifest.store,
        folder: factory.folder.path().into(),
        tables,
        runs,
        flushed,
        settings: Arc::default(),
        indexes: Arc::default(),
        dead_ranges: Arc::default(),
        closed: false,
        process: Process::current(),
    };
    Ok(Moment { view: Arc::new(view).into(), at, unix_micros: i64::MIN })
}
