//! A store's files, for Kindred's own tools. This carries no promise of stability.

pub use crate::files::manifest::store as store_manifest;
pub use crate::files::{FileName, Folder, Listing, OpenFile};
pub use crate::fs::{File, FileSystem, LockGuard, LockMode, Mapping, OsFileSystem};
pub use crate::store::bulk::BulkPut;
use crate::store::indexing::check;
pub use crate::store::indexing::check::IndexFault;
use crate::{Db, Error, Index, Options, ReadMode, Result};

/// Opens a store for reading, for a caller that holds its lock already.
pub fn open_locked(folder: &Folder) -> Result<Db> {
    let mut options = Options::new().read_only(true).read_mode(ReadMode::Unmapped);
    (options.internals.file_system, options.internals.takes_lock) = (folder.file_system(), false);
    options.open(folder.path())
}

/// How each index that is wrong differs from what the entities make.
pub fn check_indexes(db: &Db) -> Result<Vec<IndexFault>> {
    check::check_indexes(&db.snapshot()?.moment)
}

/// Each index that is kept, with the number of its entries and their bytes.
pub fn index_sizes(db: &Db) -> Result<Vec<(Index, u64, u64)>> {
    check::index_sizes(&db.snapshot()?.moment)
}

/// Stores all the entities that `fill` puts, or none, without writing them to the log.
///
/// No lock guards them, so nothing else may use the store meanwhile. They must have passed
/// [`check_put`](crate::check_put), and their keys must not name the store's own project. Keys that get
/// ids must be in order with those ids, and cannot share a load with others of their kind and parent.
pub fn bulk_load<E: From<Error>>(
    db: &mut Db,
    fill: impl FnOnce(BulkPut<'_>) -> Result<(), E>,
) -> Result<(), E> {
    db.store.bulk_load(fill)
}
