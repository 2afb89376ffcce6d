//! fjall, with a block cache that holds all the data, as the page cache does for the others.

use std::path::Path;

use anyhow::Result;
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use kindred_db::Durability;

use super::{Engine, codec};
use crate::data::{Address, Order};

struct Fjall {
    db: Database,
    keyspace: Keyspace,
    persist: PersistMode,
}

pub(super) fn open(folder: &Path, durability: Durability) -> Result<Box<dyn Engine>> {
    let db = Database::builder(folder).cache_size(1 << 30).open()?;
    let keyspace = db.keyspace("orders", KeyspaceCreateOptions::default)?;
    let persist = if durability == Durability::Buffered {
        PersistMode::Buffer
    } else {
        PersistMode::SyncData
    };
    Ok(Box::new(Fjall { db, keyspace, persist }))
}

impl Engine for Fjall {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        let (mut batch, mut value) =
            (self.db.batch().durability(Some(self.persist)), Vec::with_capacity(256));
        for order in orders {
            codec::encode(order, &mut value);
            batch.insert(&self.keyspace, codec::key(order.address), &value[..]);
        }
        Ok(batch.commit()?)
    }

    fn total(&self, address: Address) -> Result<Option<f64>> {
        Ok(self.keyspace.get(codec::key(address))?.and_then(|value| codec::total(&value)))
    }

    fn settle(&self) -> Result<()> {
        self.keyspace.rotate_memtable_and_wait()?;
        Ok(self.keyspace.major_compact()?)
    }
}
