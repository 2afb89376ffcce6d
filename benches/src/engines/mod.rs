//! The engines behind one interface. Building keys and encoding values is part of each one's work.

#[cfg(feature = "fjall")]
mod fjall;
pub mod key_value;
pub mod kindred;
#[cfg(feature = "lmdb")]
mod lmdb;
#[cfg(feature = "redb")]
mod redb;
#[cfg(feature = "rocksdb")]
mod rocksdb;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "surrealkv")]
mod surrealkv;

use std::path::Path;

use anyhow::Result;

use crate::data::{Address, Order, Shape};
use crate::digest::Digest;

/// An open store. Each read takes a fresh view of it, and dropping it closes it cleanly.
pub trait Engine: Sync {
    /// Writes `orders` in one atomic commit, as durably as the store was opened for.
    fn commit(&self, orders: &[Order]) -> Result<()>;
    /// Writes `orders`, whose keys rise, in the engine's own way for that, and syncs. Says whether it has one.
    fn bulk_load(&self, orders: &[Order]) -> Result<bool>;
    /// Deletes one order.
    fn delete(&self, address: Address) -> Result<()>;
    /// Reads some orders, and writes each back with a quantity that is one higher, in one transaction.
    fn increment(&self, addresses: &[Address]) -> Result<()>;
    /// Reads one property of one order.
    fn total(&self, address: Address) -> Result<Option<f64>>;
    /// Reads that property of the order with the lowest key.
    fn first_total(&self) -> Result<Option<f64>>;
    /// Whether the store has `order`, exactly as it is.
    fn has(&self, order: &Order) -> Result<bool>;
    /// Decodes all of one order.
    fn read(&self, address: Address, digest: &mut Digest) -> Result<()>;
    /// Decodes all the orders of one customer.
    fn read_group(&self, group: u64, digest: &mut Digest) -> Result<()>;
    /// Decodes all orders.
    fn read_all(&self, digest: &mut Digest) -> Result<()>;
    /// Flushes and merges all that has been written, if the engine has such work.
    fn settle(&self) -> Result<()>;
    /// Makes the files as small as the engine can, and closes the store.
    fn pack(self: Box<Self>) -> Result<()>;
}

/// What a store is opened for.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// How orders are keyed.
    pub shape: Shape,
    /// Whether a commit waits for the disk. Otherwise it waits for the operating system.
    pub synced: bool,
    /// Whether other processes open it too.
    pub shared: bool,
    /// Whether files are compressed.
    pub compressed: bool,
    /// The size of the cache of an engine that does not read in place from the page cache.
    pub cache_bytes: usize,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            shape: Shape::Groups,
            synced: false,
            shared: false,
            compressed: false,
            cache_bytes: 4 << 30,
        }
    }
}

/// An engine that can be measured.
#[derive(Clone, Copy)]
pub struct Contender {
    /// What it is called in tables and arguments.
    pub name: &'static str,
    /// Whether it is compared in compression, and in the long runs that try log-structured engines.
    pub runs_long_suites: bool,
    /// Opens the store in a folder, or creates one if that is empty.
    pub open: fn(&Path, Setup) -> Result<Box<dyn Engine>>,
}

/// Kindred, with reads that lend and a batch that is used again.
pub const OURS: &str = "Kindred";

/// Kindred, with reads that give an `Entity` and writes that take `Properties`.
pub const OURS_OWNING: &str = "Owning";

/// Kindred, and then the peers that this build has.
pub const ALL: &[Contender] = &[
    Contender { name: OURS, runs_long_suites: true, open: kindred::open::<true> },
    Contender { name: OURS_OWNING, runs_long_suites: false, open: kindred::open::<false> },
    #[cfg(feature = "fjall")]
    Contender { name: "fjall", runs_long_suites: true, open: fjall::open },
    #[cfg(feature = "rocksdb")]
    Contender { name: "RocksDB", runs_long_suites: true, open: rocksdb::open },
    #[cfg(feature = "lmdb")]
    Contender { name: "LMDB", runs_long_suites: false, open: lmdb::open },
    #[cfg(feature = "redb")]
    Contender { name: "redb", runs_long_suites: false, open: redb::open },
    #[cfg(feature = "sqlite")]
    Contender { name: "SQLite", runs_long_suites: false, open: sqlite::open },
    #[cfg(feature = "surrealkv")]
    Contender { name: "SurrealKV", runs_long_suites: false, open: surrealkv::open },
];
