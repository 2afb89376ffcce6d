//! Kindred, through its public API. Each query is built and planned afresh.

use std::path::Path;

use anyhow::{Context, Result};
use kindred_benches::data::Order;
use kindred_benches::engines::kindred;
use kindred_db::{Aggregate, Db, Durability, Index, Key, Op, Options, Query};

use crate::{Digest, Orders, PAGE};

pub fn open(folder: &Path) -> Result<Db> {
    let db = Options::new().durability(Durability::Buffered).open(folder)?;
    db.create_indexes([
        Index::new("Order", ["status", "total"]),
        Index::new("Order", ["created"]),
    ])?;
    Ok(db)
}

fn read(db: &Db, query: Query, digest: &mut Digest) -> Result<()> {
    db.query(query)?.try_for_each(|order| {
        let order = order?;
        let read = || Some((order.key.as_id()?, order.get_f64("total")?, order.get_str("note")?));
        let (id, total, note) = read().context("an order lacks a property")?;
        digest.add(id, total, note);
        Ok(())
    })
}

impl Orders for Db {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        kindred::commit(self, orders)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.compact()?)
    }

    fn largest(&self, status: &str, below: f64, digest: &mut Digest) -> Result<()> {
        let query =
            Query::kind("Order").filter("status", Op::Eq, status).filter("total", Op::Lt, below);
        read(self, query.order_by_desc("total").limit(PAGE), digest)
    }

    fn of_customer(&self, name: &str, digest: &mut Digest) -> Result<()> {
        read(self, Query::kind("Order").ancestor(&Key::name("Customer", name)?), digest)
    }

    fn filtered(&self, quantity: i64, above: f64, digest: &mut Digest) -> Result<()> {
        let query = Query::kind("Order").filter("quantity", Op::Eq, quantity).filter(
            "total",
            Op::Gt,
            above,
        );
        read(self, query.order_by("__key__"), digest)
    }

    fn first_by_note(&self, digest: &mut Digest) -> Result<()> {
        read(self, Query::kind("Order").order_by("note").limit(PAGE), digest)
    }

    fn by_quantity(&self, digest: &mut Digest) -> Result<()> {
        let groups = Query::kind("Order").group_by(["quantity"]).figure("orders", Aggregate::Count);
        self.rows(groups.figure("largest", Aggregate::Max("total".into())))?.try_for_each(|row| {
            let row = row?;
            let (orders, largest) = row
                .get_i64("orders")
                .zip(row.get_f64("largest"))
                .context("a row lacks a figure")?;
            digest.add(orders, largest, "");
            Ok(())
        })
    }
}
