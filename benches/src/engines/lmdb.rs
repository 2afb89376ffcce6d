//! LMDB through heed. Unsynced, it writes through its mapping, which is its fastest mode.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, PutFlags};

use super::key_value::{Batch, Key, KeyValue, incremented};
use super::{Engine, Setup};

struct Lmdb {
    env: Env,
    table: Database<'static, Bytes, Bytes>,
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let flags =
        if setup.synced { EnvFlags::empty() } else { EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP };
    Ok(Lmdb::open(folder, flags)?.holding(setup.shape))
}

impl Lmdb {
    #[allow(unsafe_code)]
    fn open(folder: &Path, flags: EnvFlags) -> Result<Self> {
        // SAFETY: nothing else has the folder open, and no one relies on it after a power cut.
        let env = unsafe { EnvOpenOptions::new().map_size(16 << 30).flags(flags).open(folder) }?;
        let created = env.create_databases_and_commit(env.write_txn()?, |opener, tx| {
            opener.create_database(tx, None).map(CommitOrAbort::<_, ()>::Commit)
        });
        Ok(Self { table: created?.unwrap_commit(), env })
    }
}

impl KeyValue for Lmdb {
    fn commit(&self, batch: Batch<'_>) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        batch.put_each(|key, value| Ok(self.table.put(&mut tx, key, value)?))?;
        Ok(tx.commit()?)
    }

    fn bulk_load(&self, batch: Batch<'_>) -> Result<bool> {
        let mut tx = self.env.write_txn()?;
        batch.put_each(|key, value| {
            Ok(self.table.put_with_flags(&mut tx, PutFlags::APPEND, key, value)?)
        })?;
        tx.commit()?;
        Ok(self.env.force_sync().map(|()| true)?)
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        self.table.delete(&mut tx, key)?;
        Ok(tx.commit()?)
    }

    fn increment(&self, keys: impl Iterator<Item = Key>) -> Result<()> {
        let mut tx = self.env.write_txn()?;
        for key in keys {
            let value = incremented(self.table.get(&tx, &key)?.context("an order is missing")?);
            self.table.put(&mut tx, &key, &value)?;
        }
        Ok(tx.commit()?)
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let tx = self.env.read_txn()?;
        Ok(self.table.get(&tx, key)?.map(read))
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        let tx = self.env.read_txn()?;
        let mut step = |found: heed::Result<(&[u8], &[u8])>| match found {
            Ok((_, value)) => visit(value).map_break(Ok),
            Err(error) => ControlFlow::Break(Err(error)),
        };
        // LMDB cannot seek to an empty key.
        let end = match prefix {
            [] => self.table.iter(&tx)?.try_for_each(&mut step),
            _ => self.table.prefix_iter(&tx, prefix)?.try_for_each(&mut step),
        };
        Ok(end.break_value().unwrap_or(Ok(()))?)
    }

    /// A compacting copy would keep pages half empty. Appending in order, as `mdb_load` can, fills them.
    fn pack(self) -> Result<()> {
        let folder = tempfile::tempdir_in(self.env.path())?;
        let copy = Self::open(folder.path(), EnvFlags::empty())?;
        let (reader, mut writer) = (self.env.read_txn()?, copy.env.write_txn()?);
        for found in self.table.iter(&reader)? {
            let (key, value) = found?;
            copy.table.put_with_flags(&mut writer, PutFlags::APPEND, key, value)?;
        }
        writer.commit()?;
        Ok(fs::rename(folder.path().join("data.mdb"), self.env.path().join("data.mdb"))?)
    }
}
