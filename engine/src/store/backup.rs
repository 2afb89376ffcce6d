//! Copies a live store as it was after one commit.
//!
//! The copy is written afresh, so it has nothing that was deleted or overwritten. A snapshot pins the
//! segments, so merges may go on and remove them meanwhile. The manifest comes last: a backup that was
//! cut short is refused, rather than opened with something missing.

use std::path::Path;
use std::sync::Arc;

use kindred_format::index::{INDEXES_KEY, IndexCatalog, IndexId};
use kindred_format::{CommitNumber, FileNumber, space};

use super::publish::Layout;
use super::{Store, settings};
use crate::files::live::LiveFile;
use crate::files::{FileName, Folder, Listing};
use crate::fs::{LockGuard, LockMode};
use crate::interrupt::Checks;
use crate::record::{Direction, KeyRange};
use crate::tree::{Losses, Moment, Output, SegmentFactory};
use crate::{Error, ReadMode, Result};

impl Store {
    pub fn backup(&self, moment: &Moment, destination: &Path) -> Result<CommitNumber> {
        let folder = Folder::new(Arc::clone(&self.options.internals.file_system), destination)?;
        let folder = folder.limited_to(self.folder.copy_permissions()?);
        let _lock = claim(&folder)?;
        let factory =
            SegmentFactory::new(folder, self.id, self.factory.file_numbers.peek(), &self.options);
        let losses = copy(moment, &factory).inspect_err(|_| remove_all(&factory.folder))?;
        tracing::info!(?destination, last_commit = moment.at.get(), "made a backup");
        // Whoever rotates backups must not take this for one that can replace the last.
        for loss in losses.all() {
            if let Some(range) = loss.ranges.iter().find(|range| range.space() == space::ENTITIES) {
                return Err(Error::lost(losses.file_of(loss), range, &[]));
            }
        }
        Ok(moment.at)
    }
}

/// Makes sure that `folder` is there and empty, and keeps everyone else out of it.
pub(super) fn claim(folder: &Folder) -> Result<LockGuard> {
    check_empty(folder, folder.list()?)?;
    folder.create()?;
    let lock = folder.lock(LockMode::Exclusive)?;
    check_empty(folder, folder.list()?).map(|()| lock)
}

fn check_empty(folder: &Folder, listing: Option<Listing>) -> Result<()> {
    let listing = listing.unwrap_or_default();
    if listing.has_foreign_files {
        Err(folder.not_a_store("it holds other files, and a copy needs a new or empty folder"))
    } else if listing.names.iter().any(|&name| !FileName::FOR_SHARING.contains(&name)) {
        Err(Error::StoreExists { path: folder.path().to_owned() })
    } else {
        Ok(())
    }
}

/// Gives what is lost, which the copy has set aside too.
fn copy(moment: &Moment, factory: &SegmentFactory) -> Result<Losses> {
    let Moment { view, at, .. } = moment;
    // Damage to what is not copied is worth hearing of too, while parity can still heal it.
    view.parts().try_for_each(|part| part.segment.check())?;
    let losses = Losses::new(view.all_losses(*at), &view.folder);
    // The view's catalog may be a later commit's.
    let catalog =
        settings::read_record(moment, INDEXES_KEY, IndexCatalog::decode)?.unwrap_or_default();
    factory.compression.store(view.settings.compression);
    let mut merge = moment.merge(KeyRange::all(), Direction::Forward).past_losses();
    let mut output = Output::new(factory, (&[], &losses), view.stored_bytes());
    let mut checks = Checks::default();
    while merge.advance()? {
        checks.step()?;
        if IndexId::of(merge.key()).is_none_or(|id| catalog.kept(id).is_some()) {
            output.add(&merge)?;
        }
    }
    // The copy would not know of a loss that has come meanwhile, and could not be opened without its own records.
    let has_grown = view.all_losses(*at) != losses.all();
    let own_records = losses.overlaps(&KeyRange::prefixed(&[space::CATALOG]));
    if let Some(lost) = merge.passed_loss().filter(|_| has_grown || own_records) {
        return Err(lost);
    }
    let runs = Vec::from_iter(factory.run(output.finish()?));
    // Without it, each read of a read-only handle would have to look for it.
    LiveFile::create(&factory.folder, ReadMode::Unmapped)?;
    let layout = Layout { flushed: *at, runs, losses, ..Layout::default() };
    layout.store(factory, FileNumber(1)).map(|_| layout.losses)
}

/// Clears a failed backup away, so that it takes no space and can be tried again.
pub(super) fn remove_all(folder: &Folder) {
    let names = folder.list().ok().flatten().unwrap_or_default().names;
    names.into_iter().filter(|&name| name != FileName::Lock).for_each(|name| folder.discard(name));
}
