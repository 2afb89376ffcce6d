//! The Cloud Datastore v1 API over a Kindred store, as `kindred serve` offers it.
//!
//! **This crate is internal to the `kindred` command, and any release may change it.**
//!
//! [`Datastore`] answers the messages of `kindred-wire` with the engine's public API and no async
//! code, and [`Server`] carries them over gRPC and HTTP.
//!
//! # Finer points of its behaviour
//!
//! `docs/serve.md` has the main ones, and `kindred serve --help` the limits.
//!
//! - An aggregation with a cursor counts the query's own results, not the rows of an index. A timestamp adds up
//!   as its microseconds.
//! - `ORDER BY __scatter__` gives a sample in one batch: as many entities as its limit, up to 20,000, or without
//!   a limit about one in 128. It takes no cursor or offset, and ignores any further order.
//! - A retry that names its `previous_transaction` is as old as that transaction. For 5 seconds after
//!   transactions have clashed at an entity, lookups take turns at it, oldest first, so that none is aborted. A
//!   turn lasts at most a second, and a lookup waits at most 20.
//! - Any query can run in a transaction. The commit runs it again, and if it has no ancestor, other commits wait
//!   meanwhile.
//! - `index_updates` counts only the built-in indexes. Explain gives `indexes_to_add`, and the work of one
//!   batch.
//! - `update_time` is the time of the commit, which is no real time for an entity that release 1.0.0 wrote. Amid
//!   other requests, a read sees a commit only from a moment later, which a transaction is told as its
//!   `commit_time`.

#[cfg(feature = "testing")]
pub mod client;
mod http;
mod service;

pub use self::http::{Config, Server};
pub use self::service::Datastore;
#[cfg(feature = "testing")]
pub use self::service::Method;
