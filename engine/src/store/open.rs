//! Opens a store, after creating or recovering it if need be.
//!
//! Nothing is changed until everything has been read and found whole. Recovery then writes new
//! files, switches the manifest, and only then removes the logs, so it can be cut short anywhere.

use std::path::Path;
use std::sync::Arc;

use kindred_format::index::{INDEXES_KEY, IndexCatalog};
use kindred_format::manifest::Manifest;
use kindred_format::{CommitNumber, FileNumber, StoreId};

use super::publish::{Layout, Publisher};
use super::{Store, settings};
use crate::commit::{GroupTable, Journal};
use crate::files::manifest::{self, Loaded};
use crate::files::replay::Replay;
use crate::files::{FileName, Folder, Listing, strays};
use crate::fs::{LockGuard, LockMode};
use crate::sync::{ArcSwap, AtomicBool, Mutex};
use crate::tree::{Indexes, Memtable, Moment, SegmentFactory, View};
use crate::{Error, Options, Result};

impl Store {
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let folder = Folder::new(Arc::clone(&options.internals.file_system), path)?;
        Error::require_support(options.settings.compression.unwrap_or_default(), folder.path())?;
        let (folder_lock, listing) = claim(&folder, &options)?;
        if let Some(number) = listing.unfinished_repair() {
            return Err(folder.damaged(FileName::RepairMark(number), 0, "a repair was cut short"));
        }
        let Loaded { manifest, copies_agree } = if listing.has_manifest() {
            manifest::load(&folder, &listing)?
        } else {
            Loaded { manifest: first_manifest(&folder)?, copies_agree: false }
        };
        let strays = strays::find(&folder, &listing, &manifest)?;
        let next_file = listing.highest_number().map_or(FileNumber(1), FileNumber::next);
        let factory = SegmentFactory::new(
            folder,
            manifest.store,
            next_file.max(manifest.next_file),
            &options,
        );

        let Moment { view, at: last } = read_back(&factory, &manifest, &options)?;
        let is_new = last == CommitNumber::ZERO;
        if is_new && !options.may_create() {
            return Err(factory.folder.not_a_store("its creation was cut short"));
        } else if !is_new && options.create_new {
            return Err(Error::StoreExists { path: factory.folder.path().to_owned() });
        }
        let now = Moment { view, at: last };
        let settings = Arc::new(settings::resolve(&now, &options, &factory)?);
        factory.compression.store(settings.compression);
        let catalog = settings::read_record(&now, INDEXES_KEY, IndexCatalog::decode)?;
        let indexes = Arc::new(Indexes::new(catalog.unwrap_or_default()));
        let mut view = View { settings, indexes, ..View::clone(&now.view) };
        drop(now);

        let mut layout =
            Layout { flushed: view.flushed, logs: manifest.logs, runs: view.runs.clone() };
        let mut generation = manifest.generation;
        let drafts: Vec<FileName> =
            listing.names.iter().copied().filter(|name| name.is_draft()).collect();
        // The manifest just read may not be durable, so it is written again before anything goes.
        let is_tidy =
            copies_agree && layout.logs.is_empty() && strays.is_empty() && drafts.is_empty();
        if !options.read_only && !is_tidy {
            drafts.into_iter().try_for_each(|draft| factory.folder.remove(draft))?;
            let replayed = std::mem::take(&mut layout.logs);
            while let Some(table) = view.tables.pop() {
                let run = factory.write_table(&table, last, &layout.runs)?;
                layout.runs.splice(..0, run);
            }
            (layout.flushed, generation) = (last, generation.next());
            layout.store(&factory, generation)?;
            (view.runs, view.flushed) = (layout.runs.clone(), last);
            let logs = replayed.iter().map(|log| FileName::Log(log.number));
            logs.chain(strays).for_each(|name| factory.folder.discard(name));
        }

        let store = Self {
            journal: Journal::new(last, options.durability, Arc::clone(&view.dead_ranges)),
            groups: GroupTable::new(last, options.internals.groups_per_shard),
            view: ArcSwap::from_pointee(view),
            ids: Mutex::new(None),
            configuring: Default::default(),
            indexing: Default::default(),
            rotation: Mutex::new(()),
            flushing: Mutex::new(()),
            compactions: Mutex::new(Vec::new()),
            spare_log: Mutex::new(None),
            publisher: Mutex::new(Publisher {
                layout,
                generation,
                refusal: None,
                retired: Vec::new(),
            }),
            closing: AtomicBool::new(false),
            signals: Default::default(),
            tallies: Default::default(),
            folder_lock: Mutex::new(folder_lock),
            factory,
            options,
        };
        if store.options.read_only {
            store.journal.refuse(Error::ReadOnly);
        } else if is_new {
            // This first commit is the point at which the store comes to exist.
            store.store_settings(&store.view()?.settings).map_err(Error::into_cause)?;
        }
        Ok(store)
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
        let listing = vet(listing)?;
        if options.read_only {
            // Every writer makes a lock file, so none has this store.
            return Ok((None, listing));
        } else if listing.has_manifest() {
            manifest::load(folder, &listing)?;
        } else {
            folder.create()?;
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
fn read_back(factory: &SegmentFactory, manifest: &Manifest, options: &Options) -> Result<Moment> {
    let mut runs = Vec::new();
    for described in &manifest.runs {
        let parts = described.iter().map(|segment| factory.open(segment.clone()));
        runs.extend(factory.run(parts.collect::<Result<_>>()?));
    }
    let mut replay = Replay::new(&factory.folder, manifest.store, manifest.flushed);
    let mut tables = Vec::new();
    for &log in &manifest.logs {
        let table = Memtable::new(factory, log, options.write_buffer_bytes);
        replay.read(log, |number, commit| table.apply(number, commit))?;
        tables.insert(0, Arc::new(table));
    }
    let (at, flushed) = (replay.finish()?, manifest.flushed);
    if at > flushed {
        tracing::info!(commits = at.get() - flushed.get(), "replayed the log");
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
    };
    Ok(Moment { view: Arc::new(view).into(), at })
}
