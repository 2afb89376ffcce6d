//! CSV and TSV, as people save them.
//!
//! One rule holds throughout: convert only what loses nothing, read an ordinary file without flags,
//! and where a file allows two readings, stop and name the flag. A table is read twice: once to learn
//! each column's type from all its cells, and once for the entities.

mod cells;
mod columns;
mod dates;
mod delimiter;
mod formulas;
mod inference;
mod layout;
mod numbers;
mod options;
mod reader;
mod rows;
mod writer;

pub(super) use self::dates::parse_iso;
pub use self::options::TableOptions;
pub use self::reader::TableSource;
pub use self::writer::{Header, TableWriter};

/// The widest table, which is also the most that spreadsheets take.
const MAX_COLUMNS: usize = 16_384;
