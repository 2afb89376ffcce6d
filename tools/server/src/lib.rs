//! The Cloud Datastore v1 API over a Kindred store, as `kindred serve` offers it.
//!
//! **This crate is internal to the `kindred` command, and any release may change it.**
//!
//! `wire` has the messages, [`Datastore`] answers them with the engine's public API and no async
//! code, and [`Server`] carries them over gRPC and HTTP.

#[cfg(feature = "testing")]
pub mod client;
mod fault;
mod http;
mod service;
#[cfg(feature = "testing")]
pub mod wire;
#[cfg(not(feature = "testing"))]
mod wire;

#[cfg(feature = "testing")]
pub use tonic::Code;

pub use self::fault::{Fault, Result};
pub use self::http::{Config, Server};
pub use self::service::Datastore;
#[cfg(feature = "testing")]
pub use self::service::Method;
