//! Changes which files make up the store.
//!
//! The order is always: new files synced, both manifests durable, readers told, old files removed.
//! A shortage of space or descriptors changes nothing, and the new files go again. After any other
//! failure either generation may be the one on disk, so nothing is removed and no further one written.

use std::collections::BTreeSet;
use std::sync::Arc;

use kindred_format::header::Header;
use kindred_format::history::History;
use kindred_format::manifest::{DamageRecord, LogRef, Manifest};
use kindred_format::{CommitNumber, FileNumber};

use super::Store;
use super::history::{Addition, NewFiles};
use super::stats::Retired;
use crate::error::DAMAGE_EVENTS;
use crate::files::live::Word;
use crate::files::{FileName, manifest};
use crate::tree::{Losses, Part, Past, Run, RunId, SegmentFactory, View};
use crate::{Error, Result};

/// What a manifest says, with the segments open.
#[derive(Clone, Default)]
pub(super) struct Layout {
    pub flushed: CommitNumber,
    /// Oldest first.
    pub logs: Vec<LogRef>,
    /// Newest first.
    pub runs: Vec<Arc<Run>>,
    pub losses: Losses,
    pub healings: u64,
    pub history: History,
}

impl Layout {
    pub fn of(view: &View, logs: Vec<LogRef>, history: History) -> Self {
        let View { flushed, healings, .. } = *view;
        Self {
            flushed,
            logs,
            runs: view.runs.clone(),
            losses: view.losses.clone(),
            healings,
            history,
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.runs.iter().flat_map(|run| &run.parts)
    }

    /// The numbers of the live segments, and of the damaged ones that are kept.
    pub fn segment_numbers(&self) -> BTreeSet<FileNumber> {
        let kept = self.losses.all().iter().map(|loss| &loss.segment);
        self.parts().map(|part| &part.described).chain(kept).map(|it| it.number).collect()
    }

    pub fn file_names(&self) -> BTreeSet<FileName> {
        let (logs, segments) = (self.logs.iter().map(|log| log.number), self.segment_numbers());
        let past = self.history.file_numbers().filter(|number| !segments.contains(number));
        let segments = segments.iter().copied().map(FileName::Segment);
        logs.map(FileName::Log).chain(segments).chain(past.map(FileName::Past)).collect()
    }

    pub fn past(&self) -> Past {
        Past::of(&self.history, self.flushed, &self.segment_numbers())
    }

    /// Gives the run `id` these parts, or with none removes it.
    pub fn replace_run(&mut self, id: RunId, parts: Vec<Part>) {
        if let Some(position) = self.runs.iter().position(|run| run.id == id) {
            self.runs.splice(position..=position, Run::of(id, parts));
        }
    }

    /// A manifest of its segments alone.
    pub fn base(&self, factory: &SegmentFactory, generation: FileNumber) -> Manifest {
        let describe =
            |run: &Arc<Run>| run.parts.iter().map(|part| part.described.clone()).collect();
        Manifest {
            store: factory.store,
            generation,
            flushed: self.flushed,
            next_file: factory.file_numbers.peek(),
            runs: self.runs.iter().map(describe).collect(),
            damage: DamageRecord { healings: self.healings, losses: self.losses.all().to_vec() },
            ..Manifest::new(factory.store)
        }
    }

    /// Makes this the manifest of `factory`'s folder.
    pub fn store(&self, factory: &SegmentFactory, generation: FileNumber) -> Result<Header> {
        let (logs, history) = (self.logs.clone(), self.history.clone());
        manifest::store(
            &factory.folder,
            &Manifest { logs, history, ..self.base(factory, generation) },
        )
    }
}

#[derive(Default)]
pub(super) struct Publisher {
    pub layout: Layout,
    pub generation: FileNumber,
    /// That of the manifest on disk, if there is one yet.
    pub header: Option<Header>,
    pub refusal: Option<Error>,
    /// The last log that was found damaged, which the history must not keep as it is.
    pub damaged_log: Option<LogRef>,
    /// Tables and segments that have left the store, and that readers may still hold.
    pub retired: Vec<Retired>,
    /// The segments that the last manifest has passed to the history. Their merge still had them mapped then.
    cached_past: Vec<FileName>,
}

impl Publisher {
    /// Keeps track of the tables and segments that `old` has and `new` does not.
    pub fn note_retired(&mut self, old: &View, new: &View) {
        self.retired.retain(Retired::is_pinned);
        let gone =
            old.tables.iter().filter(|&table| !new.tables.iter().any(|it| Arc::ptr_eq(it, table)));
        self.retired.extend(gone.map(|table| Retired::new(table, table.size_bytes())));
        let kept = BTreeSet::from_iter(new.parts().map(|part| Arc::as_ptr(&part.segment)));
        let gone = old.parts().filter(|part| !kept.contains(&Arc::as_ptr(&part.segment)));
        self.retired.extend(gone.map(|part| Retired::new(&part.segment, part.file_bytes())));
    }

    fn store(
        &mut self,
        layout: &Layout,
        kept: Result<NewFiles>,
        factory: &SegmentFactory,
    ) -> Result<()> {
        let discard_new_files = |_: &Error| {
            let new = &layout.file_names() - &self.layout.file_names();
            new.into_iter().for_each(|name| factory.folder.discard(name));
        };
        if let Some(header) = self.header {
            manifest::check_unreplaced(&factory.folder, header).inspect_err(discard_new_files)?;
        }
        let write = |(name, bytes): (_, Vec<u8>)| factory.folder.write_file(name, &bytes);
        kept.and_then(|all| all.into_iter().try_for_each(write)).inspect_err(discard_new_files)?;
        let stored = layout.store(factory, self.generation.next());
        if let Some(shortage) = stored.as_ref().err().filter(|fault| fault.is_shortage()) {
            discard_new_files(shortage);
        }
        (self.header, self.generation) = (Some(stored?), self.generation.next());
        Ok(())
    }
}

impl Store {
    /// Makes `edit` durable and visible, and removes the files that it leaves unused.
    pub(super) fn publish(&self, edit: impl FnOnce(&mut Layout)) -> Result<()> {
        self.publish_keeping(None, edit)
    }

    /// The same for an edit that takes in commits, which the history gets as `addition`.
    pub(super) fn publish_keeping(
        &self,
        addition: Option<Addition<'_>>,
        edit: impl FnOnce(&mut Layout),
    ) -> Result<()> {
        let mut publisher = self.publisher.lock();
        if let Some(refusal) = &publisher.refusal {
            return Err(refusal.clone());
        } else if self.is_guest() || self.options.read_only {
            // Its layout is not the store's.
            return Err(Error::ReadOnly);
        }
        let mut layout = publisher.layout.clone();
        edit(&mut layout);
        let kept = self.update_history(&publisher.layout, &mut layout, addition);
        // Any merge may be the one that replaces a damaged segment.
        let live = layout.file_names();
        let damaged = publisher.layout.parts().filter(|part| part.segment.is_damaged());
        let damaged = damaged.map(|part| FileName::Segment(part.described.number));
        let healed = Vec::from_iter(damaged.filter(|name| !live.contains(name)));
        layout.healings = layout.healings.saturating_add(healed.len() as u64);
        if let Err(fault) = publisher.store(&layout, kept, &self.factory) {
            publisher.refusal = (!fault.is_shortage()).then(|| fault.clone().into_stopped());
            return Err(fault);
        }

        if let Some(marks) = self.journal.live() {
            // Without it a guest only keeps old files for longer.
            let _ = marks.set(Word::Generation, publisher.generation.0);
        }
        self.note_manifest_copy(None);
        for file in healed.into_iter().map(|name| self.folder.path_of(name)) {
            tracing::warn!(target: DAMAGE_EVENTS, "{file:?} has been replaced, and nothing is lost");
        }
        let (before, past) = (self.view.load_full(), layout.past());
        let announced = self.log_writer.retire(&layout.logs, layout.flushed, || {
            self.edit_view(|view| {
                view.tables.retain(|table| layout.logs.contains(&table.log));
                (view.runs, view.flushed) = (layout.runs.clone(), layout.flushed);
                (view.losses, view.healings, view.past) =
                    (layout.losses.clone(), layout.healings, past);
            })
        });
        if let Err(cause) = announced {
            // The next owner will find the commit, so no later one may be made without it.
            publisher.refusal = Some(Error::Stopped { cause: cause.clone().into() });
            self.journal.refuse(Error::Stopped { cause: cause.clone().into() });
            return Err(Error::OutcomeUnknown { cause: cause.into() });
        }
        let old = std::mem::replace(&mut publisher.layout, layout);
        publisher.note_retired(&before, &self.view.load());
        let is_kept =
            |name: &FileName| name.number().is_some_and(|it| live.contains(&FileName::Past(it)));
        let (kept, gone) = (&old.file_names() - &live).into_iter().partition::<Vec<_>, _>(is_kept);
        // The next manifest may let them go, and looks for them under their new names.
        kept.iter().for_each(|&name| self.folder.retire(name));
        let segments = kept.into_iter().filter(|name| matches!(name, FileName::Segment(_)));
        let cached = std::mem::replace(&mut publisher.cached_past, segments.collect());
        drop(publisher);
        cached.into_iter().for_each(|name| self.folder.evict(name));
        gone.into_iter().for_each(|name| self.folder.discard(name));
        Ok(())
    }
}
