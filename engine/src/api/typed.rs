//! The calls that take and give [`Model`]s. They are the same on every handle that has them.

use std::borrow::Borrow;

use kindred_format::key::Key;

use super::writes::Write;
use super::{Db, Model, Snapshot, Transaction, model};
use crate::Result;
use crate::store::Expectation;

macro_rules! typed_reads {
    ($handle:ident, $($receiver:tt)+) => {
        impl $handle {
            /// The entity under `key` as the type `M`, if there is one.
            pub fn load<M: Model>(self: $($receiver)+ Self, key: &Key) -> Result<Option<M>> {
                model::check_kind::<M>(key)?;
                self.get_with(key, |entity| entity.to_model())?.transpose()
            }
        }
    };
}

/// `kindred-cloud` has these calls too. They need `insert`, `write_one`, `write_all`, and this file's imports.
#[cfg_attr(feature = "internals", macro_export)]
#[doc(hidden)]
#[allow(clippy::crate_in_macro_def, reason = "only the docs' links have it")]
macro_rules! typed_writes {
    ($handle:ty, $($receiver:tt)+) => {
        impl $handle {
            /// Puts `model` under `key`, and gives the complete key. The stored properties that `M` does not know stay.
            pub fn save<M: Model>(self: $($receiver)+ Self, key: &Key, model: &M) -> Result<Key> {
                Ok(self.write_one(Write::save::<M>(key, &model::encode(key, model)?))?.0)
            }

            /// Like [`save`](Self::save), and fails with [`Error::AlreadyExists`](crate::Error::AlreadyExists) rather than replace.
            pub fn save_new<M: Model>(self: $($receiver)+ Self, key: &Key, model: &M) -> Result<Key> {
                self.insert(key, &model::encode(key, model)?)
            }

            /// Like [`save`](Self::save), and fails with [`Error::NotFound`](crate::Error::NotFound) rather than create.
            pub fn save_existing<M: Model>(self: $($receiver)+ Self, key: &Key, model: &M) -> Result<()> {
                let properties = model::encode(key, model)?;
                self.write_one(Write::save::<M>(key, &properties).expecting(Expectation::Present)).map(drop)
            }

            /// Saves all of `models` or none, and gives their complete keys. See [`put_many`](Self::put_many).
            pub fn save_many<'m, M: Model + 'm>(
                self: $($receiver)+ Self,
                models: impl IntoIterator<Item = (impl Borrow<Key>, &'m M)>,
            ) -> Result<Vec<Key>> {
                let encoded = models.into_iter().map(|(key, model)| Ok((model::encode(key.borrow(), model)?, key)));
                let encoded: Vec<_> = encoded.collect::<Result<_>>()?;
                let writes = encoded.iter().map(|(properties, key)| Write::save::<M>(key.borrow(), properties));
                self.write_all(&Vec::from_iter(writes))
            }

            /// Puts `model` as a new root with a fresh id, and gives its key.
            pub fn add<M: Model>(self: $($receiver)+ Self, model: &M) -> Result<Key> {
                self.save(&Key::incomplete(M::KIND)?, model)
            }

            /// Puts `model` as a new child of `parent` with a fresh id, and gives its key.
            pub fn add_child<M: Model>(self: $($receiver)+ Self, parent: &Key, model: &M) -> Result<Key> {
                self.save(&parent.child_incomplete(M::KIND)?, model)
            }

            /// Saves `model` under the key in its [`key_fields`](Model::key_fields). If it has none
            /// yet, it gets an id, under its parent if it names one. The fields are then filled in.
            pub fn persist<M: Model>(self: $($receiver)+ Self, model: &mut M) -> Result<Key> {
                let key = model.key_fields().read(M::KIND)?;
                let version = model.key_fields().read_version().filter(|_| key.is_complete());
                let (properties, expects) = (model::encode(&key, model)?, version.map(Expectation::Version));
                let (key, version) = self.write_one(Write { expects, ..Write::save::<M>(&key, &properties) })?;
                model.key_fields().fill(&key, version);
                Ok(key)
            }
        }
    };
}

typed_reads!(Db, &);
typed_reads!(Snapshot, &);
typed_reads!(Transaction, &mut);
typed_writes!(Db, &);
typed_writes!(Transaction, &mut);

impl Db {
    /// The entity under `key`, after saving the one that `create` makes if there is none.
    /// Of racing calls exactly one saves, and the others get what it saved.
    pub fn load_or_insert_with<M: Model>(
        &self,
        key: &Key,
        create: impl FnOnce() -> M,
    ) -> Result<M> {
        model::check_kind::<M>(key)?;
        self.get_or_try_insert(key, || model::encode(key, &create()))?.to_model()
    }
}
