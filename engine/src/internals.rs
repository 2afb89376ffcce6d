//! A store's files, for Kindred's own offline tools. This carries no promise of stability.

pub use crate::files::manifest::store as store_manifest;
pub use crate::files::{FileName, Folder, Listing, OpenFile};
pub use crate::fs::{File, FileSystem, LockGuard, LockMode, Mapping, OsFileSystem};
use crate::store::indexing::check;
pub use crate::store::indexing::check::IndexFault;
use crate::{Db, Index, Options, ReadMode, Result};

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
