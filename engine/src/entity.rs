//! An entity that has been read: lent, or owned.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use kindred_format::entity::{
    Body, EncodedProperties, Layout, Properties, PropertiesIter, Property, Value,
};
use kindred_format::key::{EncodedKey, Key};
use kindred_format::typed::{self, MismatchError};
use kindred_format::{CommitNumber, Damage};

use crate::{Error, Result};

/// A stored entity. It derefs to its [`Properties`], of which only those asked for are decoded.
/// It holds no part of the store, so it can be kept for any time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entity {
    /// The entity's complete key.
    pub key: Key,
    /// The commit that last wrote it. It is zero for a transaction's own write, and for a result of
    /// [`select`](crate::Query::select) or [`keys_only`](crate::Query::keys_only), which is not the whole entity.
    pub version: CommitNumber,
    /// Its properties.
    pub properties: Properties,
    /// The names that were selected, unless it is whole.
    pub(crate) selected: Option<Arc<Vec<String>>>,
}

impl Deref for Entity {
    type Target = Properties;

    #[inline]
    fn deref(&self) -> &Properties {
        &self.properties
    }
}

/// A stored entity that is lent, by [`Db::get_with`](crate::Db::get_with) or
/// [`Scan::next_ref`](crate::Scan::next_ref). Its bytes have passed their checksum. It is read like an
/// [`Entity`], and needs no allocation.
#[derive(Clone, Copy)]
pub struct EntityRef<'a> {
    pub(crate) key: LentKey<'a>,
    pub(crate) version: CommitNumber,
    pub(crate) body: Body<'a>,
    pub(crate) layout: Option<&'a Layout>,
}

#[derive(Clone, Copy)]
pub(crate) enum LentKey<'a> {
    /// The caller's own.
    Given(&'a Key),
    /// It is parsed only if it is asked for.
    Stored { bytes: &'a [u8], folder: &'a Path },
}

impl<'a> EntityRef<'a> {
    #[inline]
    pub(crate) fn found(key: &'a Key, version: CommitNumber, body: Body<'a>) -> Self {
        Self { key: LentKey::Given(key), version, body, layout: None }
    }

    /// The entity's complete key. It fails only for a file that has a valid checksum and no valid key.
    #[inline]
    pub fn key(&self) -> Result<Key> {
        match self.key {
            LentKey::Given(key) => Ok(key.clone()),
            LentKey::Stored { bytes, folder } => (Key::from_encoded(bytes)
                .filter(Key::is_complete))
            .ok_or_else(|| Error::in_file(folder, Damage::at(0, "an entry's key is malformed"))),
        }
    }

    /// The commit that last wrote it, or zero for a transaction's own write.
    #[inline]
    pub fn version(&self) -> CommitNumber {
        self.version
    }

    /// The value of the property `name`. Only a key, an array or an embedded entity is allocated.
    #[inline]
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        self.body.get(name)
    }

    /// The property `name`, if it is a string.
    #[inline]
    pub fn get_str(&self, name: &str) -> Option<&'a str> {
        self.body.get_str(name)
    }

    /// The property `name`, if it is an integer.
    #[inline]
    pub fn get_i64(&self, name: &str) -> Option<i64> {
        self.body.get_i64(name)
    }

    /// The property `name`, if it is a number. An integer gives the nearest double.
    #[inline]
    pub fn get_f64(&self, name: &str) -> Option<f64> {
        self.body.get_f64(name)
    }

    /// The value of the property `name` with its marks.
    pub fn property(&self, name: &str) -> Option<Property<'a>> {
        self.body.property(name)
    }

    /// Every property, in order of name.
    #[inline]
    pub fn iter(&self) -> PropertiesIter<'a> {
        self.layout.map_or_else(|| self.body.iter(), |layout| self.body.iter_by(layout))
    }

    /// Reads the properties into a struct or a map, which may borrow text and bytes from them.
    pub fn to_serde<T: serde::Deserialize<'a>>(&self) -> Result<T, MismatchError> {
        typed::from_body(self.body)
    }

    /// A copy that can be kept.
    #[inline]
    pub fn to_entity(&self) -> Result<Entity> {
        Ok(self.with_key(self.key()?))
    }

    #[inline]
    pub(crate) fn with_key(&self, key: Key) -> Entity {
        Entity {
            key,
            version: self.version,
            properties: Properties::from_body(self.body),
            selected: None,
        }
    }
}

impl fmt::Debug for EntityRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_entity() {
            Ok(entity) => entity.fmt(f),
            Err(damage) => fmt::Debug::fmt(&damage, f),
        }
    }
}
