//! The engines behind one interface. Building keys and encoding values is part of each one's work.

#[cfg(any(feature = "fjall", feature = "lmdb"))]
mod codec;
#[cfg(feature = "fjall")]
mod fjall;
pub mod kindred;
#[cfg(feature = "lmdb")]
mod lmdb;

use std::path::Path;

use anyhow::Result;
use kindred_db::Durability;

use crate::data::{Address, Order};

/// An open store.
pub trait Engine: Sync {
    /// Writes `orders` in one atomic commit, as durably as the store was opened for.
    fn commit(&self, orders: &[Order]) -> Result<()>;
    /// Reads one property of one entity, from a fresh view of the store.
    fn total(&self, address: Address) -> Result<Option<f64>>;
    /// Flushes and compacts all that has been written, if the engine does such things.
    fn settle(&self) -> Result<()>;
}

/// Opens a store in an empty folder.
pub type Open = fn(&Path, Durability) -> Result<Box<dyn Engine>>;

/// Kindred, and then the peers that this build has.
pub const ALL: &[(&str, Open)] = &[
    ("Kindred", kindred::open),
    #[cfg(feature = "lmdb")]
    ("LMDB", lmdb::open),
    #[cfg(feature = "fjall")]
    ("fjall", fjall::open),
];
