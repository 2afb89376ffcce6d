//! Indexes: what one is, the order of values, and the entries that an entity has in one.
//!
//! ```text
//! 03 | index id | partition | [ancestor's path 00] | one code for each property | entity's path
//! ```
//!
//! Every code is stored ascending. A reader walks each property in either direction, so one index
//! serves every combination of sort directions.

mod catalog;
pub mod code;
mod definition;
mod entries;
mod number;
mod values;

pub use self::catalog::{BACKFILL_KEY, Backfill, INDEXES_KEY, IndexCatalog, IndexId};
pub use self::catalog::{Stage, StoredIndex};
pub use self::code::Collator;
pub use self::definition::{Index, KEY_PROPERTY, add_directions, fault_of};
pub use self::entries::{Entries, Entry, TooManyEntries, is_sole};
