//! SQLite with a write-ahead log, a mapped file, prepared statements and a table clustered by key.
//!
//! Writers share one connection, so none sleeps on a busy database. Each reader borrows its own.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};

use super::key_value::{Batch, Key, KeyValue, end_of, incremented};
use super::{Engine, Setup};
use crate::data::Shape;

const GET: &str = "SELECT value FROM orders WHERE key = ?";
const UNPOISONED: &str = "no worker panics";

struct Sqlite {
    path: PathBuf,
    setup: Setup,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
}

fn connect(path: &Path, setup: Setup) -> Result<Connection> {
    // The second locks the file once, where the default one does so for each transaction.
    let vfs = if setup.shared { "unix" } else { "unix-excl" };
    let connection = Connection::open_with_flags_and_vfs(path, Default::default(), vfs)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", if setup.synced { "FULL" } else { "OFF" })?;
    connection.pragma_update(None, "cache_size", -(setup.cache_bytes as i64 >> 10))?;
    connection.pragma_update(None, "mmap_size", i32::MAX)?;
    Ok(connection)
}

pub(super) fn open(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let path = folder.join("orders.sqlite");
    let writer = connect(&path, setup)?;
    let layout = if setup.shape == Shape::Large { "" } else { "WITHOUT ROWID" };
    let create =
        format!("CREATE TABLE IF NOT EXISTS orders (key BLOB PRIMARY KEY, value BLOB) {layout}");
    writer.execute(&create, [])?;
    let sqlite = Sqlite { path, setup, readers: Mutex::default(), writer: writer.into() };
    Ok(sqlite.holding(setup.shape))
}

impl Sqlite {
    fn write(&self, change: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
        let writer = self.writer.lock().expect(UNPOISONED);
        writer.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        change(&writer)?;
        writer.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }

    fn read<T>(&self, look: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let idle = self.readers.lock().expect(UNPOISONED).pop();
        let reader = idle.map_or_else(|| connect(&self.path, self.setup), Ok)?;
        let found = look(&reader)?;
        self.readers.lock().expect(UNPOISONED).push(reader);
        Ok(found)
    }
}

impl KeyValue for Sqlite {
    fn commit(&self, batch: Batch<'_>) -> Result<()> {
        self.write(|writer| {
            let mut put = writer.prepare_cached("INSERT OR REPLACE INTO orders VALUES (?, ?)")?;
            batch.put_each(|key, value| Ok(put.execute([key, value]).map(drop)?))
        })
    }

    fn delete(&self, key: &[u8]) -> Result<()> {
        self.write(|writer| {
            Ok(writer
                .prepare_cached("DELETE FROM orders WHERE key = ?")?
                .execute([key])
                .map(drop)?)
        })
    }

    fn increment(&self, mut keys: impl Iterator<Item = Key>) -> Result<()> {
        self.write(|writer| {
            let mut get = writer.prepare_cached(GET)?;
            let mut update = writer.prepare_cached("UPDATE orders SET value = ? WHERE key = ?")?;
            keys.try_for_each(|key| {
                let value =
                    get.query_row([&*key], |row| Ok(incremented(row.get_ref(0)?.as_blob()?)))?;
                Ok(update.execute([&value[..], &key]).map(drop)?)
            })
        })
    }

    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        self.read(|reader| {
            let mut get = reader.prepare_cached(GET)?;
            get.query_row([key], |row| Ok(read(row.get_ref(0)?.as_blob()?))).optional()
        })
    }

    fn scan(&self, prefix: &[u8], mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
        self.read(|reader| {
            let sql = "SELECT value FROM orders WHERE key >= ? AND key < ? ORDER BY key";
            let mut statement = reader.prepare_cached(sql)?;
            let mut rows = statement.query([prefix, &end_of(prefix)])?;
            while let Some(row) = rows.next()?
                && visit(row.get_ref(0)?.as_blob()?).is_continue()
            {}
            Ok(())
        })
    }

    fn pack(self) -> Result<()> {
        let writer = self.writer.lock().expect(UNPOISONED);
        Ok(writer.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")?)
    }
}
