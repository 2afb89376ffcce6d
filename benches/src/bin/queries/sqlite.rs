//! SQLite at its best for this work: typed columns clustered by key, prepared statements, an index
//! in the very order of the query, and the whole file in memory.

use std::path::Path;

use anyhow::Result;
use kindred_benches::data::Order;
use rusqlite::{Connection, Params, params};

use crate::{Digest, Orders};

pub fn open(folder: &Path) -> Result<Connection> {
    let connection = Connection::open(folder.join("orders.sqlite"))?;
    connection.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
         PRAGMA cache_size = -1048576; PRAGMA mmap_size = 2000000000;
         CREATE TABLE orders (
             customer TEXT, id INTEGER, status TEXT, total REAL, quantity INTEGER, created INTEGER,
             email TEXT, note TEXT, PRIMARY KEY (customer, id)
         ) WITHOUT ROWID;
         CREATE INDEX by_status_and_total ON orders (status, total DESC);
         CREATE INDEX by_created ON orders (created);",
    )?;
    Ok(connection)
}

fn read(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    digest: &mut Digest,
) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        digest.add(row.get(1)?, row.get(3)?, row.get_ref(7)?.as_str()?);
    }
    Ok(())
}

impl Orders for Connection {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        self.prepare_cached("BEGIN")?.execute([])?;
        let mut insert =
            self.prepare_cached("INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        for Order { address, status, total, quantity, created_micros, email, note } in orders {
            let id = address.id as i64;
            address.with_name(|name| {
                insert.execute(params![
                    name,
                    id,
                    status,
                    total,
                    quantity,
                    created_micros,
                    email,
                    note
                ])
            })?;
        }
        self.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        Ok(self.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")?)
    }

    fn largest(&self, status: &str, below: f64, digest: &mut Digest) -> Result<()> {
        let sql = "SELECT * FROM orders WHERE status = ? AND total < ? ORDER BY total DESC, customer, id LIMIT 20";
        read(self, sql, (status, below), digest)
    }

    fn of_customer(&self, name: &str, digest: &mut Digest) -> Result<()> {
        read(self, "SELECT * FROM orders WHERE customer = ? ORDER BY id", [name], digest)
    }

    fn filtered(&self, quantity: i64, above: f64, digest: &mut Digest) -> Result<()> {
        let sql = "SELECT * FROM orders WHERE quantity = ? AND total > ? ORDER BY customer, id";
        read(self, sql, (quantity, above), digest)
    }

    fn first_by_note(&self, digest: &mut Digest) -> Result<()> {
        read(self, "SELECT * FROM orders ORDER BY note, customer, id LIMIT 20", [], digest)
    }

    fn by_quantity(&self, digest: &mut Digest) -> Result<()> {
        let mut statement =
            self.prepare_cached("SELECT COUNT(*), MAX(total) FROM orders GROUP BY quantity")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            digest.add(row.get(0)?, row.get(1)?, "");
        }
        Ok(())
    }
}
