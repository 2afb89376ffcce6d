//! Copies a live store as it was after one commit.
//!
//! The copy is written afresh, so it has nothing that was deleted or overwritten. A snapshot pins the
//! segments, so merges may go on and remove them meanwhile. The manifest comes last: a backup that was
//! cut short is refused, rather than opened with something missing.

use std::path::Path;
use std::sync::Arc;

use kindred_format::index::{INDEXES_KEY, IndexCatalog, IndexId};
use kindred_format::{CommitNumber, FileNumber};

use super::publish::Layout;
use super::{Store, settings};
use crate::files::live::LiveFile;
use crate::files::{FileName, Folder, Listing};
use crate::fs::LockMode;
use crate::record::{Direction, KeyRange};
use crate::tree::{Moment, Output, SegmentFactory};
use crate::{Error, ReadMode, Result};

impl Store {
    pub fn backup(&self, destination: &Path) -> Result<CommitNumber> {
        let moment = self.acknowledged()?;
        let folder = Folder::new(Arc::clone(&self.options.internals.file_system), destination)?;
        let folder = folder.limited_to(self.factory.folder.copy_permissions()?);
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
    } else if listing.names.iter().any(|&name| !FileName::FOR_SHARING.contains(&name)) {
        Err(Error::StoreExists { path: folder.path().to_owned() })
    } else {
        Ok(())
    }
}

fn copy(moment: &Moment, factory: &SegmentFactory) -> Result<()> {
    let Moment { view, at, .. } = moment;
    // Damage to what is not copied is worth hearing of too, while parity can still heal it.
    view.parts().try_for_each(|part| part.segment.check(part.described.geometry))?;
    // The view's catalog may be a later commit's.
    let catalog =
        settings::read_record(moment, INDEXES_KEY, IndexCatalog::decode)?.unwrap_or_default();
    factory.compression.store(view.settings.compression);
    let mut merge = moment.merge(KeyRange::all(), Direction::Forward);
    let mut output = Output::new(factory, &[], view.stored_bytes());
    while merge.advance()? {
        if IndexId::of(merge.key()).is_none_or(|id| catalog.kept(id).is_some()) {
            output.add(&merge)?;
        }
    }
    let runs = Vec::from_iter(factory.run(output.finish()?));
    // Without it, each read of a read-only handle would have to look for it.
    LiveFile::create(&factory.folder, ReadMode::Unmapped)?;
    Layout { flushed: *at, logs: Vec::new(), runs }.store(factory, FileNumber(1)).map(drop)
}

/// Clears a failed backup away, so that it takes no space and can be tried again.
fn remove_all(folder: &Folder) {
    let names = folder.list().ok().flatten().unwrap_or_default().names;
    names.into_iter().filter(|&name| name != FileName::Lock).for_each(|name| folder.discard(name));
}
