//! A store's files: the format crate's bytes, read and written through the file system.

// Some of this is public, and only through the `internals` module.
#![allow(missing_docs, clippy::len_without_is_empty)]

mod folder;
pub(crate) mod head;
pub(crate) mod live;
pub(crate) mod log;
pub(crate) mod manifest;
mod names;
mod numbers;
mod open_file;
pub(crate) mod past;
#[cfg_attr(not(feature = "internals"), allow(dead_code))]
mod pinned;
pub(crate) mod replay;
pub(crate) mod segment;
pub(crate) mod strays;
pub(crate) mod tail;

pub(crate) use self::folder::Flag;
pub use self::folder::Folder;
pub use self::names::{FileName, Listing};
pub(crate) use self::numbers::FileNumbers;
#[cfg(feature = "internals")]
pub use self::open_file::Contents;
pub use self::open_file::OpenFile;
