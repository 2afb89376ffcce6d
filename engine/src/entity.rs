//! An entity that has been read.

use std::ops::Deref;

use kindred_format::CommitNumber;
use kindred_format::entity::Properties;
use kindred_format::key::Key;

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
}

impl Entity {
    #[inline]
    pub(crate) fn found(key: &Key, (version, properties): (CommitNumber, Properties)) -> Self {
        Self { key: key.clone(), version, properties }
    }
}

impl Deref for Entity {
    type Target = Properties;

    #[inline]
    fn deref(&self) -> &Properties {
        &self.properties
    }
}
