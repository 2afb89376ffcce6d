//! Copies a live store as it was after one commit.
//!
//! A snapshot pins the segments, so merges may go on and remove them meanwhile. The manifest comes
//! last: a backup that was cut short is refused, rather than opened with something missing.

use std::path::Path;
use std::sync::Arc;

use kindred_format::{CommitNumber, FileNumber};

use super::Store;
use super::publish::Layout;
use crate::files::{FileName, Folder, Listing};
use crate::fs::LockMode;
use crate::tree::{Moment, SegmentFactory};
use crate::{Error, Result};

impl Store {
    pub fn backup(&self, destination: &Path) -> Result<CommitNumber> {
        let moment = self.acknowledged()?;
        let folder = Folder::new(Arc::clone(&self.options.internals.file_system), destination)?;
        check_empty(&folder, folder.list()?)?;
        folder.create()?;
        let _lock = folder.lock(LockMode::Exclusive)?;
        check_empty(&folder, folder.list()?)?;

        let factory = SegmentFactory::new(
            folder,
            self.factory.store,
            self.factory.next_file(),
            &self.options,
        );
        copy(&moment, &factory).inspect_err(|_| remove_all(&factory.folder))?;
        tracing::info!(?destination, last_commit = moment.at.get(), "made a backup");
        Ok(moment.at)
    }
}

fn check_empty(folder: &Folder, listing: Option<Listing>) -> Result<()> {
    let listing = listing.unwrap_or_default();
    if listing.has_foreign_files {
        Err(folder.not_a_store("it holds other files, and a backup needs a new or empty folder"))
    } else if listing.names.iter().any(|&name| name != FileName::Lock) {
        Err(Error::StoreExists { path: folder.path().to_owned() })
    } else {
        Ok(())
    }
}

fn copy(Moment { view, at }: &Moment, factory: &SegmentFactory) -> Result<()> {
    factory.compression.store(view.settings.compression);
    let mut layout = Layout { flushed: *at, logs: Vec::new(), runs: view.runs.clone() };
    for part in layout.parts() {
        let target = factory.folder.create_file(FileName::Segment(part.described.number))?;
        part.segment.copy_to(&target, part.described.geometry)?;
    }
    for table in view.tables.iter().rev() {
        let run = factory.write_table(table, *at, &layout.runs)?;
        layout.runs.splice(..0, run);
    }
    layout.store(factory, FileNumber(1))
}

/// Clears a failed backup away, so that it takes no space and can be tried again.
fn remove_all(folder: &Folder) {
    let names = folder.list().ok().flatten().unwrap_or_default().names;
    names.into_iter().filter(|&name| name != FileName::Lock).for_each(|name| folder.discard(name));
}
