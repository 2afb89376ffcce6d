//! The one ordered key space, and what storage needs to know of any key in it.
//!
//! A *stored key* is a tag byte and what that tag defines. Logs, tables and segments treat it as
//! bytes, and ask this module only where its group's root ends.

use crate::key::encoding;
use crate::limits::MAX_STORED_KEY_BYTES;

/// The tag of the store's own records.
pub const CATALOG: u8 = 0x01;

/// The tag of entities.
pub const ENTITIES: u8 = encoding::TAG;

/// The tag of index entries.
pub const INDEXES: u8 = 0x03;

/// The tag and the id that all entries of one index start with.
pub const INDEX_ROOT_BYTES: usize = 5;

/// The root of the group that holds `key`. The entries of an index are one group, and each of the
/// store's own records is another.
#[inline]
pub fn root(key: &[u8]) -> &[u8] {
    shared_root(key).unwrap_or(key)
}

/// The root of an entity group or of an index that `bytes` start with, if they start with one.
#[inline]
pub fn shared_root(bytes: &[u8]) -> Option<&[u8]> {
    if is_index_entry(bytes) { bytes.get(..INDEX_ROOT_BYTES) } else { entity_root(bytes) }
}

/// Whether `key` lies among the store's own records.
#[inline]
pub fn is_catalog(key: &[u8]) -> bool {
    key.first() == Some(&CATALOG)
}

/// Whether `key` lies among the index entries.
#[inline]
pub fn is_index_entry(key: &[u8]) -> bool {
    key.first() == Some(&INDEXES)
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

/// Whether `key` is well formed as that of one of the store's own records or of an index entry.
#[inline]
pub fn is_internal(key: &[u8]) -> bool {
    let is_tagged = is_catalog(key) || is_index_entry(key) && key.len() >= INDEX_ROOT_BYTES;
    is_tagged && key.len() <= MAX_STORED_KEY_BYTES
}
