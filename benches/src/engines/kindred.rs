//! Kindred, through its public API and with its default options.

use std::cell::RefCell;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kindred_db::{Batch, Compression, Db, Durability, Element, Id, Key, Options, Partition};
use kindred_db::{Properties, PropertiesIter, Property, Scan, Timestamp, Value};

use super::{Engine, Setup};
use crate::data::{Address, KeyPath, Order, Shape};
use crate::digest::Digest;

/// With `LENDS`, it uses the calls that allocate nothing, and otherwise those that own.
struct Kindred<const LENDS: bool> {
    db: Db,
    shape: Shape,
}

pub(super) fn open<const LENDS: bool>(folder: &Path, setup: Setup) -> Result<Box<dyn Engine>> {
    let mut options = Options::new();
    if !setup.synced {
        options = options.durability(Durability::Buffered);
    }
    if setup.compressed {
        options = options.compression(Compression::Zstd).cache_bytes(setup.cache_bytes as u64);
    }
    Ok(Box::new(Kindred::<LENDS> { db: options.open(folder)?, shape: setup.shape }))
}

#[inline]
fn key_in(shape: Shape, address: Address) -> Key {
    let key = shape.with_path(address, |path| match path {
        KeyPath::OfCustomer { name, id } => Key::from_path(
            Partition::DEFAULT,
            [
                Element { kind: "Customer", id: Id::Name(name) },
                Element { kind: "Order", id: Id::Number(id) },
            ],
        ),
        KeyPath::Named(name) => Key::name("Order", name),
        KeyPath::Numbered(id) => Key::id("Order", id),
    });
    key.expect("the key is legal")
}

/// The key of the order at `address`, in the usual shape.
pub fn key(address: Address) -> Key {
    key_in(Shape::Groups, address)
}

#[inline]
fn values(order: &Order) -> [(&str, Property<'_>); 6] {
    let created = Timestamp::from_unix_micros(order.created_micros).expect("the time is in range");
    [
        ("status", order.status.into()),
        ("total", order.total.into()),
        ("quantity", order.quantity.into()),
        ("created", created.into()),
        ("email", (&order.email).into()),
        ("note", (&order.note).into()),
    ]
}

/// The properties of `order`.
pub fn properties(order: &Order) -> Properties {
    Properties::from(values(order))
}

#[inline]
fn put_all(batch: &mut Batch, shape: Shape, orders: &[Order]) -> kindred_db::Result<()> {
    orders
        .iter()
        .try_for_each(|order| batch.put_values(&key_in(shape, order.address), &values(order)))
}

/// Writes `orders` in one commit, in the usual shape.
pub fn commit(db: &Db, orders: &[Order]) -> Result<()> {
    commit_in(db, Shape::Groups, orders)
}

fn commit_in(db: &Db, shape: Shape, orders: &[Order]) -> Result<()> {
    match orders {
        [order] => _ = db.put(&key_in(shape, order.address), &properties(order))?,
        _ => {
            _ = db.put_many(
                orders.iter().map(|order| (key_in(shape, order.address), properties(order))),
            )?
        }
    }
    Ok(())
}

#[inline]
fn decode(properties: PropertiesIter<'_>, digest: &mut Digest) -> Result<()> {
    digest.orders += 1;
    for (name, property) in properties {
        match property.value {
            Value::String(text) => digest.add_text(&text),
            Value::Integer(quantity) => digest.quantities += quantity,
            Value::Double(total) => digest.add_bits(total.to_bits()),
            Value::Timestamp(time) => digest.add_bits(time.unix_micros() as u64),
            _ => bail!("{name} has a type that no order has"),
        }
    }
    Ok(())
}

impl<const LENDS: bool> Kindred<LENDS> {
    fn decode_all(mut scan: Scan, digest: &mut Digest) -> Result<()> {
        if !LENDS {
            return scan.try_for_each(|entity| decode(entity?.iter(), digest));
        }
        while let Some(entity) = scan.next_ref()? {
            decode(entity.iter(), digest)?;
        }
        Ok(())
    }
}

impl<const LENDS: bool> Engine for Kindred<LENDS> {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        thread_local!(static BATCH: RefCell<Batch> = RefCell::default());
        if !LENDS {
            return commit_in(&self.db, self.shape, orders);
        }
        BATCH.with_borrow_mut(|batch| {
            put_all(batch, self.shape, orders)?;
            Ok(self.db.write(batch).map(drop)?)
        })
    }

    fn bulk_load(&self, orders: &[Order]) -> Result<bool> {
        if LENDS {
            self.db
                .bulk_load(orders.chunks(1), |batch, order| put_all(batch, self.shape, order))?;
        }
        Ok(LENDS)
    }

    fn delete(&self, address: Address) -> Result<()> {
        Ok(self.db.delete(&key_in(self.shape, address))?)
    }

    fn increment(&self, addresses: &[Address]) -> Result<()> {
        self.db.transact(|tx| {
            for &address in addresses {
                let mut order =
                    tx.get(&key_in(self.shape, address))?.context("an order is missing")?;
                let quantity = order.get_i64("quantity").context("a quantity is missing")?;
                order.properties.set("quantity", quantity + 1);
                tx.put(&order.key, &order.properties)?;
            }
            Ok(())
        })
    }

    fn total(&self, address: Address) -> Result<Option<f64>> {
        let key = key_in(self.shape, address);
        Ok(match LENDS {
            true => self.db.get_with(&key, |order| order.get_f64("total"))?.flatten(),
            false => self.db.get(&key)?.and_then(|order| order.get_f64("total")),
        })
    }

    fn first_total(&self) -> Result<Option<f64>> {
        Ok(self.db.scan(..)?.next_ref()?.and_then(|order| order.get_f64("total")))
    }

    fn has(&self, order: &Order) -> Result<bool> {
        let found = self.db.get(&key_in(self.shape, order.address))?;
        Ok(found.is_some_and(|found| found.properties == properties(order)))
    }

    fn read(&self, address: Address, digest: &mut Digest) -> Result<()> {
        let key = key_in(self.shape, address);
        let decoded = match LENDS {
            true => self.db.get_with(&key, |order| decode(order.iter(), digest))?,
            false => self.db.get(&key)?.map(|order| decode(order.iter(), digest)),
        };
        decoded.unwrap_or(Ok(()))
    }

    fn read_group(&self, group: u64, digest: &mut Digest) -> Result<()> {
        let root = Address { group, id: 1 }.with_name(|name| Key::name("Customer", name))?;
        Self::decode_all(self.db.scan_tree(&root)?, digest)
    }

    fn read_all(&self, digest: &mut Digest) -> Result<()> {
        Self::decode_all(self.db.scan(..)?, digest)
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.compact()?)
    }

    fn pack(self: Box<Self>) -> Result<()> {
        self.settle()?;
        Ok(self.db.close()?)
    }
}
