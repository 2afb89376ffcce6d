//! SurrealKV. Its commits are futures, which each caller waits for, and large values go to its value log.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use surrealkv::{
    CompactRangeOptions, Durability, Error, LSMIterator, Mode, Transaction, Tree, TreeBuilder,
};
use tokio::runtime::Runtime;

use super::key_value::{Batch, Key, KeyValue, end_of, incremented};
use super::{Engine, Setup};
use crate::data::Shape;

struct SurrealKv {
    tree: Tree,
    durability: Durability,
    runtime: Runtime,
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let runtime = Runtime::new()?;
    let builder = TreeBuilder::new()
        .with_path(folder.into())
        .with_block_cache_capacity(setup.cache_bytes as u64)
        .with_enable_vlog(setup.shape == Shape::Large)
        .without_compression();
    let tree = runtime.block_on(async { builder.build() })?;
    let durability = if setup.synced { Durability::Immediate } else { Durability::Eventual };
    Ok(SurrealKv { tree, durability, runtime }.holding(setup.shape))
}

impl SurrealKv {
    /// Commits what `change` does, and tries again after a conflict.
    fn write(&self, mode: Mode, change: impl Fn(&mut Transaction) -> Result<()>) -> Result<()> {
        loop {
            let mut tx = self.tree.begin_with_mode(mode)?.with_durability(self.durability);
            change(&mut tx)?;
            match self.runtime.block_on(tx.commit()) {
                Err(Error::TransactionWriteConflict | Error::TransactionRetry) => {}
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl Drop for SurrealKv {
    fn drop(&mut self) {
        self.runtime.block_on(self.tree.close()).expect("the store closes");
    }
}

impl KeyValue for SurrealKv {
    fn commit(&self, batch: Batch<'_>) -> Result<()> {
        self.write(Mode::WriteOnly, |tx| batch.put_each(|key, value| Ok(tx.set(key, value)?)))
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(Mode::WriteOnly, |tx| Ok(tx.delete(key)?))
    }

    fn increment(&self, keys: impl Iterator<Item = Key> + Clone) -> Result<()> {
        self.write(Mode::ReadWrite, |tx| {
            keys.clone().try_for_each(|key| {
                let value = incremented(&tx.get(&*key)?.context("an order is missing")?);
                Ok(tx.set(&*key, value)?)
            })
        })
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        Ok(self.tree.begin_with_mode(Mode::ReadOnly)?.get(key)?.map(|value| read(&value)))
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        let (tx, end) = (self.tree.begin_with_mode(Mode::ReadOnly)?, end_of(prefix));
        let mut cursor = tx.range(prefix, &end[..])?;
        cursor.seek_first()?;
        while cursor.valid() && visit(&cursor.value()?).is_continue() {
            cursor.next()?;
        }
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        let _runtime = self.runtime.enter();
        let options = CompactRangeOptions { flush_memtable: true, ..Default::default() };
        Ok(self.tree.compact_range(None, None, &options)?)
    }
}
