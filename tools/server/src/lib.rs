//! The Cloud Datastore v1 API over a Kindred store, as `kindred serve` offers it.
//!
//! [`wire`] has the messages, [`Datastore`] answers them with the engine's public API and no async
//! code, and [`Server`] carries them over gRPC and HTTP. This crate promises no stable Rust API.

#[cfg(feature = "client")]
pub mod client;
mod fault;
mod http;
mod service;
pub mod wire;

pub use tonic::Code;

pub use self::fault::{Fault, Result};
pub use self::http::{Config, Server};
pub use self::service::{Datastore, Method};
