//! Orders in a store that knows only bytes.

mod codec;

use std::ops::ControlFlow;

use anyhow::Result;

pub use self::codec::{Key, incremented};
use super::Engine;
use crate::data::{Address, Order, Shape};
use crate::digest::Digest;

/// A peer's own operations. See [`Engine`] for their meaning.
#[allow(missing_docs)]
pub trait KeyValue: Sync + Sized + 'static {
    fn commit(&self, batch: Batch<'_>) -> Result<()>;
    fn delete(&self, key: &[u8]) -> Result<()>;
    /// Replaces the value of each key with what [`incremented`] makes of it.
    fn increment(&self, keys: impl Iterator<Item = Key> + Clone) -> Result<()>;
    fn get<T>(&self, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>>;
    /// Visits the values of the keys that start with `prefix`, in order.
    fn scan(&self, prefix: &[u8], visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()>;

    fn bulk_load(&self, _: Batch<'_>) -> Result<bool> {
        Ok(false)
    }

    fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn pack(self) -> Result<()> {
        self.settle()
    }

    fn holding(self, shape: Shape) -> Box<dyn Engine> {
        Box::new(Orders { store: self, shape })
    }
}

/// The orders of one commit.
#[derive(Clone, Copy)]
pub struct Batch<'a>(Shape, &'a [Order]);

impl Batch<'_> {
    /// Encodes each order in turn, and gives `put` its key and value.
    #[inline]
    pub fn put_each(self, mut put: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut value = Vec::with_capacity(256);
        self.1.iter().try_for_each(|order| {
            codec::encode(order, &mut value);
            put(&Key::of(self.0, order.address), &value)
        })
    }
}

/// The bytes of key and value that a peer is given for `order`, in the usual shape.
pub fn stored_bytes(order: &Order) -> usize {
    let mut value = Vec::new();
    codec::encode(order, &mut value);
    Key::of(Shape::Groups, order.address).len() + value.len()
}

/// The least bytes above every key that starts with `prefix`.
pub fn end_of(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[u8::MAX]].concat()
}

struct Orders<S> {
    store: S,
    shape: Shape,
}

impl<S: KeyValue> Orders<S> {
    fn decode_all(&self, prefix: &[u8], digest: &mut Digest) -> Result<()> {
        self.store.scan(prefix, |value| {
            codec::decode(value, digest);
            ControlFlow::Continue(())
        })
    }
}

impl<S: KeyValue> Engine for Orders<S> {
    fn commit(&self, orders: &[Order]) -> Result<()> {
        self.store.commit(Batch(self.shape, orders))
    }

    fn bulk_load(&self, orders: &[Order]) -> Result<bool> {
        self.store.bulk_load(Batch(self.shape, orders))
    }

    fn delete(&self, address: Address) -> Result<()> {
        self.store.delete(&Key::of(self.shape, address))
    }

    fn increment(&self, addresses: &[Address]) -> Result<()> {
        self.store.increment(addresses.iter().map(|&address| Key::of(self.shape, address)))
    }

    fn total(&self, address: Address) -> Result<Option<f64>> {
        Ok(self.store.get(&Key::of(self.shape, address), codec::total)?.flatten())
    }

    fn first_total(&self) -> Result<Option<f64>> {
        let mut total = None;
        self.store.scan(&[], |value| {
            total = codec::total(value);
            ControlFlow::Break(())
        })?;
        Ok(total)
    }

    fn has(&self, order: &Order) -> Result<bool> {
        let mut value = Vec::new();
        codec::encode(order, &mut value);
        let key = Key::of(self.shape, order.address);
        Ok(self.store.get(&key, |found| found == value)?.unwrap_or(false))
    }

    fn read(&self, address: Address, digest: &mut Digest) -> Result<()> {
        self.store
            .get(&Key::of(self.shape, address), |value| codec::decode(value, digest))
            .map(drop)
    }

    fn read_group(&self, group: u64, digest: &mut Digest) -> Result<()> {
        self.decode_all(&Key::of_group(group), digest)
    }

    fn read_all(&self, digest: &mut Digest) -> Result<()> {
        self.decode_all(&[], digest)
    }

    fn settle(&self) -> Result<()> {
        self.store.settle()
    }

    fn pack(self: Box<Self>) -> Result<()> {
        self.store.pack()
    }
}
