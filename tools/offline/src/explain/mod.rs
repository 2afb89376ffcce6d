//! The tools that only describe a store: its structure, one key's past, and where its space goes.

mod history;
mod inspect;
mod stats;

pub use self::history::{History, KeyVersion, Standing};
pub use self::inspect::Sink;
pub use self::stats::{Share, Stats};
