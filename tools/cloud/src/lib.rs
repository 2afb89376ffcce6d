//! One handle for a Kindred store and for Cloud Datastore.
//!
//! A [`Store`] has the entity calls of [`kindred_db::Db`], under the same names. A path opens a store on this
//! machine, and `datastore://PROJECT` or `datastore://PROJECT/DATABASE` opens Cloud Datastore. With
//! `DATASTORE_EMULATOR_HOST` set, that URL reaches an emulator or `kindred serve`.
//!
//! ```
//! use kindred_cloud::Store;
//! use kindred_db::{Key, Op, Properties, Query};
//!
//! # let folder = tempfile::tempdir()?;
//! # let place = folder.path();
//! let store = Store::open(place)?;
//! let show = store.put(&Key::name("Show", "tosca")?, &Properties::new().with("seats", 3))?;
//! store.transact(|tx| {
//!     let seats = tx.get(&show)?.and_then(|show| show.get_i64("seats")).unwrap_or(0);
//!     tx.put(&show, &Properties::new().with("seats", seats - 1))
//! })?;
//! assert_eq!(store.count(Query::kind("Show").filter("seats", Op::Eq, 2))?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each call gives the same answer in both places, or on Datastore fails with [`Error::Unsupported`] or
//! [`Error::MissingIndex`], which say why. It has been tested on Google's emulator, and not on the service.

mod calls;
#[doc(hidden)]
pub mod migrate;
mod options;
mod query;
mod remote;
mod results;
mod store;
mod transaction;

pub use kindred_db::{Error, Result};

pub use self::options::Options;
pub use self::results::{Models, Results};
pub use self::store::Store;
pub use self::transaction::Transaction;
