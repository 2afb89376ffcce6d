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

use kindred_format::checksum::Salt;
use kindred_format::header::{FileKind, Header};
use kindred_format::{FileNumber, StoreId};

fn header(store: StoreId, number: FileNumber, salt: Salt) -> Header {
    Header { kind: FileKind::Segment, store, number, salt }
}
