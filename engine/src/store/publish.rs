//! Changes which files make up the store.
//!
//! The order is always: new files synced, both manifests durable, readers told, old files removed.
//! A shortage of space or descriptors changes nothing, and the new files go again. After any other
//! failure either generation may be the one on disk, so nothing is removed and no further one written.

use std::collections::BTreeSet;
use std::sync::Arc;

use kindred_format::header::Header;
use kindred_format::manifest::{LogRef, Manifest};
use kindred_format::{CommitNumber, FileNumber};

use super::Store;
use super::stats::Retired;
use crate::files::{FileName, manifest};
use crate::tree::{Part, Run, RunId, SegmentFactory};
use crate::{Error, Result};

/// What a manifest says, with the segments open.
#[derive(Clone, Default)]
pub(super) struct Layout {
    pub flushed: CommitNumber,
    /// Oldest first.
    pub logs: Vec<LogRef>,
    /// Newest first.
    pub runs: Vec<Arc<Run>>,
}

impl Layout {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.runs.iter().flat_map(|run| &run.parts)
    }

    pub fn file_names(&self) -> BTreeSet<FileName> {
        let segments = self.parts().map(|part| FileName::Segment(part.described.number));
        self.logs.iter().map(|log| FileName::Log(log.number)).chain(segments).collect()
    }

    /// Gives the run `id` these parts, or with none removes it.
    pub fn replace_run(&mut self, id: RunId, parts: Vec<Part>) {
        if let Some(position) = self.runs.iter().position(|run| run.id == id) {
            self.runs.splice(position..=position, Run::of(id, parts));
        }
    }

    /// Makes this the manifest of `factory`'s folder.
    pub fn store(&self, factory: &SegmentFactory, generation: FileNumber) -> Result<Header> {
        let describe =
            |run: &Arc<Run>| run.parts.iter().map(|part| part.described.clone()).collect();
        let manifest = Manifest {
            store: factory.store,
            generation,
            flushed: self.flushed,
            next_file: factory.next_file(),
            logs: self.logs.clone(),
            runs: self.runs.iter().map(describe).collect(),
        };
        manifest::store(&factory.folder, &manifest)
    }
}

pub(super) struct Publisher {
    pub layout: Layout,
    generation: FileNumber,
    /// That of the manifest on disk, if there is one yet.
    header: Option<Header>,
    pub refusal: Option<Error>,
    /// Tables and segments that have left the store, and that readers may still hold.
    pub retired: Vec<Retired>,
}

impl Publisher {
    pub fn new(layout: Layout, generation: FileNumber, header: Option<Header>) -> Self {
        Self { layout, generation, header, refusal: None, retired: Vec::new() }
    }

    fn store(&mut self, layout: &Layout, factory: &SegmentFactory) -> Result<()> {
        let discard_new_files = |_: &Error| {
            let new = &layout.file_names() - &self.layout.file_names();
            new.into_iter().for_each(|name| factory.folder.discard(name));
        };
        if let Some(header) = self.header {
            manifest::check_unreplaced(&factory.folder, header).inspect_err(discard_new_files)?;
        }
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
        let mut publisher = self.publisher.lock();
        if let Some(refusal) = &publisher.refusal {
            return Err(refusal.clone());
        }
        let mut layout = publisher.layout.clone();
        edit(&mut layout);
        if let Err(fault) = publisher.store(&layout, &self.factory) {
            publisher.refusal = (!fault.is_shortage()).then(|| fault.clone().into_stopped());
            return Err(fault);
        }

        let live = layout.file_names();
        let tables = self.view.load().tables.clone();
        self.journal.retire(&layout.logs, layout.flushed, || {
            self.edit_view(|view| {
                view.tables.retain(|table| layout.logs.contains(&table.log));
                (view.runs, view.flushed) = (layout.runs.clone(), layout.flushed);
            })
        });
        let old = std::mem::replace(&mut publisher.layout, layout);

        publisher.retired.retain(Retired::is_pinned);
        for table in tables.iter().filter(|table| !live.contains(&FileName::Log(table.log.number)))
        {
            publisher.retired.push(Retired::new(table, table.size_bytes()));
        }
        for part in
            old.parts().filter(|part| !live.contains(&FileName::Segment(part.described.number)))
        {
            publisher.retired.push(Retired::new(&part.segment, part.file_bytes()));
        }
        drop(publisher);
        old.file_names().difference(&live).for_each(|&name| self.factory.folder.discard(name));
        Ok(())
    }
}
