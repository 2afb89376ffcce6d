//! A store's files, for Kindred's own offline tools. This carries no promise of stability.

pub use crate::files::manifest::store as store_manifest;
pub use crate::files::{FileName, Folder, Listing, OpenFile};
pub use crate::fs::{File, FileSystem, LockGuard, LockMode, Mapping, OsFileSystem};
