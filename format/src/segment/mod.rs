//! Segments: immutable files of sorted entries, one version of each key.
//!
//! ```text
//! header | entries | dictionary | kinds | block index | directory | footer | checksums | parity
//! \------------------------------ data pages ---------------------------/
//! ```
//!
//! Each structure in the data pages has a checksum that a reader checks before using it. The page
//! checksums and the parity lie under that layout.
//! In a compressed segment the entries lie in frames, and a table of those follows the block index.

mod block_index;
mod builder;
mod dictionary;
mod directory;
mod entry;
mod footer;
mod framer;
mod frames;
mod kinds;
mod pages;
pub mod salvage;
mod zstd;

pub use self::block_index::{Block, BlockIndex};
pub use self::builder::{Built, SegmentBuilder};
pub use self::dictionary::Dictionary;
pub use self::directory::{BUCKET_BYTES, Bucket, Directory};
pub use self::entry::{ENTRY_PREFIX_BYTES, Entry, Item, Resolved, Shape, StoredCommit, item_len};
pub use self::footer::{FOOTER_BYTES, Footer, Framing, Section, Summary};
pub use self::frames::{Frame, FrameTable};
pub use self::kinds::Kinds;
pub use self::pages::{CHECKSUMS_PER_PAGE, ChecksumPage, Geometry, PAGE_BYTES, PageGuard};
pub use self::zstd::HAS_ZSTD;
