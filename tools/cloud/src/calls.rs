//! The calls that a store and a transaction share, built on the few that each has of its own.

use std::borrow::Borrow;

use kindred_db::internals::{Expectation, Write, model, with_deletes, with_puts};
use kindred_db::{Aggregate, Entity, Key, Model, Properties, Query, Result, Value, typed_writes};

use crate::{Store, Transaction};

macro_rules! calls {
    ($handle:ty, $($receiver:tt)+) => {
        typed_writes!($handle, $($receiver)+);

        impl $handle {
            pub(crate) fn write_one(self: $($receiver)+ Self, write: Write<'_>) -> Result<(Key, kindred_db::CommitNumber)> {
                self.write(&[write]).map(|(mut keys, version)| (keys.remove(0), version))
            }

            fn write_all(self: $($receiver)+ Self, writes: &[Write<'_>]) -> Result<Vec<Key>> {
                Ok(self.write(writes)?.0)
            }

            /// The entity under `key`, if there is one.
            pub fn get(self: $($receiver)+ Self, key: &Key) -> Result<Option<Entity>> {
                Ok(self.get_many([key])?.remove(0))
            }

            /// The entity under `key` as the type `M`, if there is one.
            pub fn load<M: Model>(self: $($receiver)+ Self, key: &Key) -> Result<Option<M>> {
                model::check_kind::<M>(key)?;
                self.get(key)?.map(|entity| entity.to_model()).transpose()
            }

            /// Creates or replaces the entity under `key`, and gives the key, with a fresh id if it had none.
            pub fn put(self: $($receiver)+ Self, key: &Key, properties: &Properties) -> Result<Key> {
                Ok(self.write_one(Write::put(key, properties))?.0)
            }

            /// Puts all of `entities` or none, and gives their complete keys. If a key repeats, the last counts.
            pub fn put_many<K: Borrow<Key>, P: Borrow<Properties>>(
                self: $($receiver)+ Self,
                entities: impl IntoIterator<Item = (K, P)>,
            ) -> Result<Vec<Key>> {
                with_puts(entities, |writes| self.write_all(writes))
            }

            /// Like [`put`](Self::put), and fails with [`Error::AlreadyExists`](crate::Error::AlreadyExists) rather than replace.
            pub fn insert(self: $($receiver)+ Self, key: &Key, properties: &Properties) -> Result<Key> {
                Ok(self.write_one(Write::put(key, properties).expecting(Expectation::Absent))?.0)
            }

            /// Like [`put`](Self::put), and fails with [`Error::NotFound`](crate::Error::NotFound) rather than create.
            pub fn update(self: $($receiver)+ Self, key: &Key, properties: &Properties) -> Result<()> {
                self.write_one(Write::put(key, properties).expecting(Expectation::Present)).map(drop)
            }

            /// Deletes the entity under `key`, if there is one. Its descendants stay.
            pub fn delete(self: $($receiver)+ Self, key: &Key) -> Result<()> {
                self.delete_many([key])
            }

            /// Deletes the entities under all of `keys` or none.
            pub fn delete_many(self: $($receiver)+ Self, keys: impl IntoIterator<Item: Borrow<Key>>) -> Result<()> {
                with_deletes(keys, |writes| self.write_all(writes).map(drop))
            }

            /// How many results `query` has.
            pub fn count(self: $($receiver)+ Self, query: impl Borrow<Query>) -> Result<u64> {
                let count = self.aggregate(query, &[Aggregate::Count])?.remove(0);
                Ok(count.as_i64().unwrap_or_default().cast_unsigned())
            }

            /// The sum of the numbers under `property`. See [`Aggregate::Sum`].
            pub fn sum(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Value<'static>> {
                Ok(self.aggregate(query, &[Aggregate::Sum(property.to_owned())])?.remove(0))
            }

            /// The mean of the numbers under `property`, if there are any.
            pub fn average(self: $($receiver)+ Self, query: impl Borrow<Query>, property: &str) -> Result<Option<f64>> {
                Ok(self.aggregate(query, &[Aggregate::Average(property.to_owned())])?[0].as_f64())
            }
        }
    };
}

calls!(Store, &);
calls!(Transaction<'_>, &mut);
