//! The messages of the Cloud Datastore v1 API, and Kindred's keys and values as such messages.
//!
//! **This crate is internal to Kindred's client and server, and any release may change it.**

// The protocol documents these names.
#![allow(missing_docs)]

mod encoding;
mod fault;
mod json;
pub mod limits;
mod messages;
mod queries;
mod room;
mod scope;

pub use pbjson_types as well_known;

pub use self::encoding::{Encoding, Wire};
pub use self::fault::{Fault, Result, invalid};
pub use self::messages::*;
pub use self::queries::OPERATORS;
pub use self::scope::Scope;
