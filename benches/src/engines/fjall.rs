//! fjall. Its transactions have a single writer, and large values lie apart from their keys.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use fjall::config::{CompressionPolicy, HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{CompressionType, KeyspaceCreateOptions, KvSeparationOptions, PersistMode, Readable};
use fjall::{SingleWriterTxDatabase, SingleWriterTxKeyspace};

use super::key_value::{Batch, Key, KeyValue, incremented};
use super::{Engine, Setup};
use crate::data::Shape;

struct Fjall {
    db: SingleWriterTxDatabase,
    keyspace: SingleWriterTxKeyspace,
    persist: Option<PersistMode>,
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let compression = if setup.compressed { CompressionType::Lz4 } else { CompressionType::None };
    let db = SingleWriterTxDatabase::builder(folder)
        .cache_size(setup.cache_bytes as u64)
        .journal_compression(compression)
        .open()?;
    let keyspace = db.keyspace("orders", || {
        let separation = KvSeparationOptions::default().compression(compression);
        KeyspaceCreateOptions::default()
            .data_block_compression_policy(CompressionPolicy::all(compression))
            .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PartitioningPolicy::all(false))
            .index_block_partitioning_policy(PartitioningPolicy::all(false))
            .with_kv_separation((setup.shape == Shape::Large).then_some(separation))
    })?;
    let persist = Some(if setup.synced { PersistMode::SyncData } else { PersistMode::Buffer });
    Ok(Fjall { db, keyspace, persist }.holding(setup.shape))
}

impl KeyValue for Fjall {
    fn commit(&self, orders: Batch<'_>) -> Result<()> {
        let mut batch = self.db.inner().batch().durability(self.persist);
        orders.put_each(|key, value| {
            batch.insert(self.keyspace.inner(), key, value);
            Ok(())
        })?;
        Ok(batch.commit()?)
    }

    fn bulk_load(&self, orders: Batch<'_>) -> Result<bool> {
        let mut ingestion = self.keyspace.inner().start_ingestion()?;
        orders.put_each(|key, value| Ok(ingestion.write(key, value)?))?;
        Ok(ingestion.finish().map(|()| true)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        let mut batch = self.db.inner().batch().durability(self.persist);
        batch.remove(self.keyspace.inner(), key);
        Ok(batch.commit()?)
    }

    fn increment(&self, keys: impl Iterator<Item = Key>) -> Result<()> {
        let mut tx = self.db.write_tx().durability(self.persist);
        for key in keys {
            let value =
                incremented(&tx.get(&self.keyspace, &*key)?.context("an order is missing")?);
            tx.insert(&self.keyspace, &*key, value);
        }
        Ok(tx.commit()?)
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.keyspace.inner().get(key)?.map(|value| read(&value)))
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        for found in self.keyspace.inner().prefix(prefix) {
            if visit(&found.value()?).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        self.keyspace.inner().rotate_memtable_and_wait()?;
        Ok(self.keyspace.inner().major_compact()?)
    }
}
