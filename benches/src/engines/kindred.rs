//! Kindred, through its public API and with its default options.

use std::path::Path;

use anyhow::Result;
use kindred_db::{
    Db, Durability, Element, Id, Key, Options, Partition, Properties, Timestamp, Value,
};

use super::Engine;
use crate::data::{Address, Order};

pub(super) fn open(folder: &Path, durability: Durability) -> Result<Box<dyn Engine>> {
    Ok(Box::new(Options::new().durability(durability).open(folder)?))
}

/// The key of the order at `address`.
pub fn key(address: Address) -> Key {
    let order = Element { kind: "Order", id: Id::Number(address.id as i64) };
    let key = address.with_name(|name| {
        Key::from_path(
            Partition::DEFAULT,
            [Element { kind: "Customer", id: Id::Name(name) }, order],
        )
    });
    key.expect("the key is legal")
}

/// The properties of `order`.
pub fn properties(order: &Order) -> Properties {
    Properties::from([
        ("status", Value::from(order.status)),
        ("total", order.total.into()),
        ("quantity", order.quantity.into()),
        (
            "created",
            Timestamp::from_unix_micros(order.created_micros).expect("the time is in range").into(),
        ),
        ("email", (&order.email).into()),
        ("note", (&order.note).into()),
    ])
}

impl Engine for Db {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        self.put_many(orders.iter().map(|order| (key(order.address), properties(order))))?;
        Ok(())
    }

    fn total(&self, address: Address) -> Result<Option<f64>> {
        Ok(self.get(&key(address))?.and_then(|entity| entity.get_f64("total")))
    }

    fn settle(&self) -> Result<()> {
        Ok(self.compact()?)
    }
}
