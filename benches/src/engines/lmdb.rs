//! LMDB through heed. Unsynced, it writes through its mapping, which is its fastest mode.

use std::path::Path;

use anyhow::Result;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions};
use kindred_db::Durability;

use super::{Engine, codec};
use crate::data::{Address, Order};

struct Lmdb {
    env: Env,
    table: Database<'static, Bytes, Bytes>,
}

#[allow(unsafe_code)]
pub(super) fn open(folder: &Path, durability: Durability) -> Result<Box<dyn Engine>> {
    let flags = match durability {
        Durability::Buffered => EnvFlags::NO_SYNC | EnvFlags::WRITE_MAP,
        _ => EnvFlags::empty(),
    };
    // SAFETY: the folder is new, nothing else opens it, and no one relies on it after a crash.
    let env = unsafe { EnvOpenOptions::new().map_size(16 << 30).flags(flags).open(folder) }?;
    let created = env.create_databases_and_commit(env.write_txn()?, |opener, tx| {
        opener.create_database(tx, None).map(CommitOrAbort::<_, ()>::Commit)
    });
    let table = created?.unwrap_commit();
    Ok(Box::new(Lmdb { env, table }))
}

impl Engine for Lmdb {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        let (mut tx, mut value) = (self.env.write_txn()?, Vec::with_capacity(256));
        for order in orders {
            codec::encode(order, &mut value);
            self.table.put(&mut tx, &codec::key(order.address), &value)?;
        }
        Ok(tx.commit()?)
    }

    fn total(&self, address: Address) -> Result<Option<f64>> {
        let tx = self.env.read_txn()?;
        Ok(self.table.get(&tx, &codec::key(address))?.and_then(codec::total))
    }

    fn settle(&self) -> Result<()> {
        Ok(self.env.force_sync()?)
    }
}
