//! The tree: memory tables over sorted runs of segments, read as one.
//!
//! For any key, a table has a newer version than every run, and an earlier table or run has a
//! newer version than a later one. So a read takes the first version that it finds.

mod buffer;
mod dead;
mod factory;
mod indexes;
mod losses;
mod memtable;
mod merge;
mod output;
pub(crate) mod policy;
mod run;
mod scope;
mod view;

pub(crate) use self::buffer::RecordBuffer;
pub(crate) use self::dead::DeadRanges;
pub(crate) use self::factory::SegmentFactory;
pub(crate) use self::indexes::{EntryParts, Indexes, entity_of};
pub(crate) use self::losses::Losses;
pub(crate) use self::memtable::{Memtable, TableFactory};
pub(crate) use self::merge::Merge;
pub(crate) use self::output::{ENTRY_OVERHEAD_BYTES, Output, write_table};
pub(crate) use self::run::{Part, Run, RunId};
pub(crate) use self::view::{Moment, Past, View};
