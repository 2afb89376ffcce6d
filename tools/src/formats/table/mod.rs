//! CSV and TSV, as people save them.
//!
//! A table is read twice: once to learn each column's type from all its cells, and once for the
//! entities. Where a file can be read in two ways, reading stops and names the flag that settles it.

mod cells;
mod columns;
mod dates;
mod delimiter;
mod evidence;
mod formulas;
mod header;
mod inference;
mod layout;
mod numbers;
mod options;
mod reader;
mod rows;
mod writer;

pub use self::columns::Precedent;
pub use self::options::TableOptions;
pub use self::reader::TableSource;
pub use self::writer::{Header, TableWriter};

/// The widest table, which is also the most that spreadsheets take.
const MAX_COLUMNS: usize = 16_384;
