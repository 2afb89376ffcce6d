//! Inspects, verifies and repairs a Kindred store from its files alone, whether or not it opens.
//!
//! **This crate is internal to the `kindred` command, and any release may change it.** Programs
//! embed a store with `kindred-db`, and scripts call `kindred verify` and `kindred repair`.
//!
//! Files are read with system calls and a few at a time, so a bad sector is damage rather than a
//! signal, and memory is bounded by four segments and the logs. Only a repair changes anything.

mod error;
mod explain;
mod files;
mod handle;
mod log;
mod repair;
mod report;
mod segment;
mod survey;

pub use self::error::{Error, Result};
pub use self::explain::{History, KeyVersion, Share, Sink, Standing, Stats};
pub use self::handle::{Offline, Progress};
pub use self::log::HeldCommit;
pub use self::repair::{Describe, RepairOptions, Salvaged, temporary_folder};
pub use self::report::{Affected, Finding, KeyBounds, Outcome, Report, Risk, Verdict};
