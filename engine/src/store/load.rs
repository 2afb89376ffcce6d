//! Reads a store's files as they are, and makes what was found the state of a handle.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use kindred_format::header::Header;
use kindred_format::history::History;
use kindred_format::index::{INDEXES_KEY, IndexCatalog};
use kindred_format::manifest::{LogRef, Loss, Manifest};
use kindred_format::{CommitNumber, FileNumber};

use super::healing::report_loss;
use super::publish::Layout;
use super::{Store, settings};
use crate::commit::clock;
use crate::files::manifest::{self, Loaded};
use crate::files::replay::Replay;
use crate::files::{FileName, Listing, head, strays};
use crate::tree::{Indexes, Losses, Memtable, Moment, Part, Past, Run, View};
use crate::{Error, Result};

/// What a crash has left to do, beside flushing the replayed tables.
pub(super) struct Recovery {
    /// Whether the manifest has to be written again, since it is the first, its copies differ, or files are to go.
    rewrites_manifest: bool,
    /// Whether that also heals a copy of it.
    heals_manifest: bool,
    drafts: Vec<FileName>,
    strays: Vec<FileName>,
    /// Those that have yet to get their names in the history.
    retired: Vec<FileName>,
}

/// How what a crashed process had not synced is made safe to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsynced {
    /// It is written again, into segments.
    Rewritten,
    /// It is synced where it lies, which changes no file and needs no space.
    Settled,
}

/// Segments that need not be opened again. A reader that keeps them over its attempts catches up with any owner.
pub(super) type Opened = BTreeMap<FileNumber, Part>;

/// A store as its files have it.
pub(super) struct Found {
    pub view: View,
    pub last: CommitNumber,
    pub logs: Vec<LogRef>,
    history: History,
    generation: FileNumber,
    header: Option<Header>,
    recovery: Option<Recovery>,
}

impl Store {
    /// Reads and checks the store, and changes no file.
    pub(super) fn load(&self, listing: &Listing, unsynced: Unsynced) -> Result<Found> {
        let folder = &self.folder;
        if let Some(number) = listing.unfinished_repair() {
            return Err(folder.damaged(FileName::RepairMark(number), 0, "a repair was cut short"));
        }
        let (mut manifest, header, copies_agree, fault) = if listing.has_manifest()
            || self.is_guest()
        {
            let Loaded { manifest, header, copies_agree, fault } = manifest::load(folder, listing)?;
            (manifest, Some(header), copies_agree, fault)
        } else {
            (Manifest::new(self.id), None, false, None)
        };
        self.note_manifest_copy(fault.as_ref());
        self.check_own(&manifest)?;
        // A history that gives way on a full disk loses its files before a manifest can say so.
        let present = BTreeSet::from_iter(listing.names.iter().filter_map(|it| it.any_number()));
        manifest.history.drop_needing(|number| !present.contains(&number));
        let strays = strays::find(folder, listing, &manifest)?;
        let drafts = Vec::from_iter(listing.names.iter().copied().filter(|name| name.is_draft()));
        // The first manifest may not be durable either, and a log that outlived it would look like damage.
        let is_first = manifest.flushed == CommitNumber::ZERO && manifest.logs.is_empty();
        let rewrites_manifest =
            is_first || !copies_agree || !strays.is_empty() || !drafts.is_empty();
        let has_crashed = rewrites_manifest || !manifest.logs.is_empty();
        if has_crashed && unsynced == Unsynced::Settled {
            folder.settle()?;
            for log in &manifest.logs {
                folder.open_file(FileName::Log(log.number))?.settle()?;
            }
        }

        let next_file = listing.highest_number().map_or(FileNumber(1), FileNumber::next);
        self.factory.file_numbers.skip_to(next_file.max(manifest.next_file));
        let runs = self.open_runs(&manifest, &mut Opened::new())?;
        let (tables, last) = self.replay(listing, &manifest)?;
        let mut view = View { tables, ..View::clone(&self.view.load()) };
        self.take_manifest(&mut view, &manifest, runs);
        self.read_catalog(&mut view, last)?;
        // A copy that could not be read may be one generation ahead.
        let is_in_doubt = header.is_some() && !copies_agree;
        let generation = FileNumber(manifest.generation.0 + u64::from(is_in_doubt));
        let heals_manifest = fault.is_some();
        let Manifest { logs, history, .. } = manifest;
        let kept = BTreeSet::from_iter(history.file_numbers());
        let (retired, strays) =
            strays.into_iter().partition(|name| name.number().is_some_and(|it| kept.contains(&it)));
        let recovery = Recovery { rewrites_manifest, heals_manifest, drafts, strays, retired };
        let recovery = has_crashed.then_some(recovery);
        Ok(Found { view, last, logs, history, generation, header, recovery })
    }

    /// Gives `view` the `runs` of `manifest` and all else that it says, and tells of each loss that this handle has not heard of.
    pub(super) fn take_manifest(&self, view: &mut View, manifest: &Manifest, runs: Vec<Arc<Run>>) {
        let (known, Manifest { flushed, damage, history, .. }) =
            (self.view.load().losses.clone(), manifest);
        (view.runs, view.flushed) = (runs, *flushed);
        (view.losses, view.healings) =
            (Losses::new(damage.losses.clone(), &view.folder), damage.healings);
        view.past = Past::of(history, *flushed, &manifest.file_numbers().collect());
        let is_new = |loss: &&Loss| known.all().iter().all(|it| it.segment != loss.segment);
        view.losses.all().iter().filter(is_new).for_each(|loss| report_loss(loss, &view.losses));
    }

    pub(super) fn check_own(&self, manifest: &Manifest) -> Result<()> {
        if manifest.store == self.id {
            return Ok(());
        }
        Err(Error::io("read", self.folder.path(), io::Error::other(manifest::REPLACED)))
    }

    /// Opens the segments of `manifest`, but for those that have been.
    pub(super) fn open_runs(
        &self,
        manifest: &Manifest,
        opened: &mut Opened,
    ) -> Result<Vec<Arc<Run>>> {
        let mut runs = Vec::new();
        for run in &manifest.runs {
            let parts = run.iter().cloned().map(|described| match opened.get(&described.number) {
                Some(part) if part.described.salt == described.salt => {
                    Ok(Part { described, segment: Arc::clone(&part.segment) })
                }
                _ => (self.factory.open(described))
                    .inspect(|part| _ = opened.insert(part.described.number, part.clone())),
            });
            runs.extend(self.factory.run(parts.collect::<Result<_>>()?));
        }
        Ok(runs)
    }

    /// Replays the logs into memory, and gives the last commit.
    fn replay(
        &self,
        listing: &Listing,
        manifest: &Manifest,
    ) -> Result<(Vec<Arc<Memtable>>, CommitNumber)> {
        let folder = &self.folder;
        let known_durable = head::read(folder, listing, manifest.store)?.unwrap_or_default();
        let mut replay = Replay::new(folder, manifest.store, manifest.flushed, known_durable);
        let (mut tables, mut commits) = (Vec::new(), 0);
        for &log in &manifest.logs {
            let file_bytes = folder.open_file(FileName::Log(log.number))?.len()?;
            let table =
                self.table_factory.create(log, self.options.write_buffer_bytes, file_bytes)?;
            replay.read(log, file_bytes, |number, commit| {
                table.apply(number, commit);
                commits += 1;
            })?;
            table.seal();
            tables.insert(0, Arc::new(table));
        }
        if commits > 0 {
            tracing::info!(commits, "replayed the log");
        }
        Ok((tables, replay.finish()?))
    }

    /// Gives `view` the settings and the indexes as of the commit `at`, and says whether that changed it.
    pub(super) fn read_catalog(&self, view: &mut View, at: CommitNumber) -> Result<bool> {
        let now = Moment { view: Arc::new(view.clone()).into(), at, unix_micros: i64::MIN };
        let settings = settings::read(&now, &self.options, &self.folder)?;
        let catalog =
            settings::read_record(&now, INDEXES_KEY, IndexCatalog::decode)?.unwrap_or_default();
        // Equal catalogs may differ in the directions that their indexes were declared with.
        if settings == *view.settings && catalog.encode() == view.indexes.catalog.encode() {
            return Ok(false);
        }
        (view.settings, view.indexes) = (settings.into(), Indexes::new(catalog).into());
        Ok(true)
    }

    /// Gives what was found an epoch of its own, and gives the least number of a new commit.
    pub(super) fn prepare_to_own(&self, found: &mut Found) -> Result<CommitNumber> {
        let (folder, seen) = (&self.folder, self.journal.applied());
        found.view.epoch = folder.random()?;
        clock::first_number(folder, found.last.max(seen).next().get()).map(CommitNumber::new)
    }

    /// Makes `found` the state of a handle that has not written yet, and that nobody else is changing.
    pub(super) fn install(&self, found: Found, least_number: CommitNumber) {
        let Found { view, last, logs, history, generation, header, recovery } = found;
        let layout = Layout::of(&view, logs, history);
        let old = self.view.load_full();
        let mut publisher = self.publisher.lock();
        (publisher.layout, publisher.generation, publisher.header) = (layout, generation, header);
        publisher.note_retired(&old, &view);
        drop(publisher);
        *self.rotation.lock() = recovery;
        // A transaction that has read a commit which is lost must not find its groups unchanged.
        let seen = self.journal.applied();
        self.groups.lock_all().raise_all(if seen > last { seen.next() } else { last });
        self.factory.compression.store(view.settings.compression);
        view.dead_ranges.forget(last);
        self.view.store(Arc::new(view));
        self.log_writer.restart(
            last,
            least_number,
            self.options.read_only.then_some(Error::ReadOnly),
        );
    }

    /// Ends the recovery that is `pending`, if one is. No log may follow one with a torn tail.
    pub(super) fn recover(&self, pending: &mut Option<Recovery>) -> Result<()> {
        let Some(Recovery { rewrites_manifest, heals_manifest, drafts, strays, retired }) = pending
        else {
            return Ok(());
        };
        let folder = &self.folder;
        // The manifest that was read may not be durable, so it is written again before anything goes.
        if *rewrites_manifest {
            drafts.iter().try_for_each(|&draft| folder.remove(draft))?;
            // Either manifest finds them under either name.
            retired.drain(..).for_each(|name| folder.retire(name));
            match heals_manifest {
                true => self.count_healing(FileName::Manifest)?,
                false => self.publish(|_| ()).map_err(|fault| self.stop(fault))?,
            }
            strays.iter().for_each(|&stray| folder.discard(stray));
            *rewrites_manifest = false;
        }
        self.flush_while(|view| !view.tables.is_empty())?;
        *pending = None;
        Ok(())
    }
}
