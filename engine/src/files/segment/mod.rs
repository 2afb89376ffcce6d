//! Segment files: written once, then read by key or in order.

mod blocks;
mod check;
mod cursor;
mod filter;
mod frames;
mod healing;
mod kinds;
mod lookup;
mod pages;
mod reader;
mod sift;
mod storage;
mod window;
mod writer;

pub(crate) use self::check::Check;
pub(crate) use self::cursor::SegmentCursor;
pub(crate) use self::frames::FrameCache;
pub(crate) use self::healing::{Healer, StandIn, check_not_lost};
pub(crate) use self::lookup::GroupLocation;
pub(crate) use self::reader::Segment;
pub(crate) use self::writer::SegmentWriter;

use std::sync::OnceLock;

use kindred_format::checksum::Salt;
use kindred_format::header::{FileKind, Header};
use kindred_format::{FileNumber, StoreId};

use crate::Result;

fn header(store: StoreId, number: FileNumber, salt: Salt) -> Header {
    Header { kind: FileKind::Segment, store, number, salt }
}

/// What `cell` holds, after `load` has made it if need be.
#[inline(always)]
fn kept<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    #[cold]
    #[inline(never)]
    fn fill<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        load().map(|loaded| cell.get_or_init(|| loaded))
    }
    cell.get().map_or_else(|| fill(cell, load), Ok)
}
