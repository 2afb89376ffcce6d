//! A store's files: the format crate's bytes, read and written through the file system.

mod folder;
pub(crate) mod log;
pub(crate) mod manifest;
mod names;
pub(crate) mod replay;
pub(crate) mod segment;
pub(crate) mod strays;

pub(crate) use self::folder::{Folder, OpenFile};
pub(crate) use self::names::{FileName, Listing};
