//! The one ordered key space, and what storage needs to know of any key in it.
//!
//! A *stored key* is a tag byte and what that tag defines. Logs, tables and segments treat it as
//! bytes, and ask this module only where its group's root ends.

use crate::key::encoding;

/// The tag of the store's own records.
pub const CATALOG: u8 = 0x01;

/// The tag of entities.
pub const ENTITIES: u8 = 0x02;

/// The root of the group that holds `key`. A key that is not an entity's is a group of its own.
#[inline]
pub fn root(key: &[u8]) -> &[u8] {
    entity_root(key).unwrap_or(key)
}

/// The root entity's key that `bytes` start with, if they start with one.
#[inline]
pub fn entity_root(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..encoding::root_len(bytes)?)
}

/// Whether `key` is an entity's, and spells out a project or a database.
#[inline]
pub fn names_project(key: &[u8]) -> bool {
    key.starts_with(&[ENTITIES, encoding::FULL_PARTITION])
}

/// A key followed by this byte is above all its descendants, because no kind starts with it.
pub const SUBTREE_END: u8 = 0xff;
