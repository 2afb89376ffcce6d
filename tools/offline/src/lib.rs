//! Verifies and repairs a Kindred store from its files alone, whether or not it opens. This is what
//! `kindred verify` and `kindred repair` run.
//!
//! An open store heals what parity can by itself. A repair is for one that does not open, or has lost entities.
//!
//! Until that repair, a get or a conditional write fails only for the keys that were in the damaged part, or for the
//! whole range if the segment's directory is lost too. Scans of other kinds, and of groups that have lost
//! nothing, work. An index that was built after the loss lacks those entities, so queries on their kind do
//! without it. If it is unique, putting a lost entity back fails as a duplicate once another has taken its
//! value.
//!
//! ```
//! use kindred_db::Db;
//! use kindred_offline::{Offline, Outcome, RepairOptions};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("shop.db");
//! # Db::open(&path)?.close()?;
//! # std::fs::write(path.join("MANIFEST"), "garbage")?;
//! let files = Offline::new(&path)?;
//! if files.verify()?.outcome != Outcome::Clean {
//!     let report = files.repair(&RepairOptions::default())?;
//!     for range in &report.affected {
//!         eprintln!("{:?}: {:?} to {:?}", range.risk, range.first, range.last);
//!     }
//! }
//! # assert_eq!(files.verify()?.outcome, Outcome::Clean);
//! let db = Db::open(&path)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! All that is documented here keeps working in later releases. The words of findings and actions may change.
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

pub use kindred_db::KeyBounds;

pub use self::error::{Error, Result};
#[doc(hidden)]
pub use self::explain::{History, KeyVersion, Share, Sink, Standing, Stats};
pub use self::handle::Offline;
pub use self::repair::RepairOptions;
#[doc(hidden)]
pub use self::repair::{Donor, Salvaged, TemporaryFolder};
pub use self::report::{Affected, Finding, Outcome, Report, Risk, Verdict};
