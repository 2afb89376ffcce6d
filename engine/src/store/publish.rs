//! Changes which files make up the store.
//!
//! The order is always: new files synced, both manifests durable, readers told, old files removed.
//! If writing a manifest fails, either generation may be the one on disk. So nothing is removed, and
//! no further manifest is written.

use std::collections::BTreeSet;
use std::sync::Arc;

use kindred_format::manifest::{LogRef, Manifest};
use kindred_format::{CommitNumber, FileNumber};

use super::Store;
use super::stats::Retired;
use crate::files::{FileName, manifest};
use crate::tree::{Part, Run, SegmentFactory};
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

    /// Makes this the manifest of `factory`'s folder.
    pub fn store(&self, factory: &SegmentFactory, generation: FileNumber) -> Result<()> {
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
    pub generation: FileNumber,
    pub refusal: Option<Error>,
    /// Tables and segments that have left the store, and that readers may still hold.
    pub retired: Vec<Retired>,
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
        publisher.generation = publisher.generation.next();
        if let Err(fault) = layout.store(&self.factory, publisher.generation) {
            publisher.refusal = Some(fault.clone().into_stopped());
            return Err(fault);
        }

        let live = layout.file_names();
        let tables = self.view.load().tables.clone();
        self.edit_view(|view| {
            view.tables.retain(|table| layout.logs.contains(&table.log));
            (view.runs, view.flushed) = (layout.runs.clone(), layout.flushed);
        });
        let old = std::mem::replace(&mut publisher.layout, layout);

        publisher.retired.retain(Retired::is_pinned);
        for table in tables.iter().filter(|table| !live.contains(&FileName::Log(table.log.number)))
        {
            publisher.retired.push(Retired::new(table, table.memory_bytes()));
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
