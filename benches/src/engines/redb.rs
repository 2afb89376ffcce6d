//! redb. Its unsynced commits do not survive the death of the process, as the others' do.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use redb::{CompactionMode, Database, Durability, ReadableDatabase, ReadableTable};
use redb::{Table, TableDefinition};

use super::key_value::{Batch, Key, KeyValue, end_of, incremented};
use super::{Engine, Setup};

const ORDERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("orders");

struct Redb {
    db: Database,
    durability: Durability,
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let path = folder.join("orders.redb");
    let is_new = !path.exists();
    let db = Database::builder().set_cache_size(setup.cache_bytes).create(path)?;
    let durability = if setup.synced { Durability::Immediate } else { Durability::None };
    let redb = Redb { db, durability };
    if is_new {
        redb.write(Durability::Immediate, |_| Ok(()))?;
    }
    Ok(redb.holding(setup.shape))
}

impl Redb {
    fn write(
        &self,
        durability: Durability,
        change: impl FnOnce(&mut Table<'_, &'static [u8], &'static [u8]>) -> Result<()>,
    ) -> Result<()> {
        let mut tx = self.db.begin_write()?;
        tx.set_durability(durability)?;
        change(&mut tx.open_table(ORDERS)?)?;
        Ok(tx.commit()?)
    }
}

impl KeyValue for Redb {
    fn commit(&self, batch: Batch<'_>) -> Result<()> {
        self.write(self.durability, |table| {
            batch.put_each(|key, value| Ok(table.insert(key, value).map(drop)?))
        })
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(self.durability, |table| Ok(table.remove(key).map(drop)?))
    }

    fn increment(&self, mut keys: impl Iterator<Item = Key>) -> Result<()> {
        self.write(self.durability, |table| {
            keys.try_for_each(|key| {
                let value = incremented(table.get(&*key)?.context("an order is missing")?.value());
                Ok(table.insert(&*key, &value[..]).map(drop)?)
            })
        })
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let table = self.db.begin_read()?.open_table(ORDERS)?;
        Ok(table.get(key)?.map(|value| read(value.value())))
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        let table = self.db.begin_read()?.open_table(ORDERS)?;
        for found in table.range(prefix..&end_of(prefix)[..])? {
            if visit(found?.1.value()).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        self.write(Durability::Immediate, |_| Ok(()))
    }

    fn pack(mut self) -> Result<()> {
        self.settle()?;
        self.db.compact(CompactionMode::Maximum)?;
        Ok(self.db.close()?)
    }
}
