//! The Cloud Datastore v1 API over a Kindred store, as `kindred serve` offers it.
//!
//! **This crate is internal to the `kindred` command, and any release may change it.**
//!
//! [`Datastore`] answers the messages of `kindred-wire` with the engine's public API and no async
//! code, and [`Server`] carries them over gRPC and HTTP.

#[cfg(feature = "testing")]
pub mod client;
mod http;
mod service;

pub use self::http::{Config, Server};
pub use self::service::Datastore;
#[cfg(feature = "testing")]
pub use self::service::Method;
