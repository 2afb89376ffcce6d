//! The parts of an entity's stored key, for code that handles keys as bytes.
//!
//! A *path* is what follows the partition. No kind starts with a zero byte, so a path that is
//! followed by one delimits itself, and still sorts before its descendants.

use super::encoding::{self, KeyBytes, RawId};
use super::{EncodedKey, Key, Partition};
use crate::bytes::Reader;

/// Follows a path that something else comes after.
pub const END_OF_PATH: u8 = 0x00;

/// The bytes that start every key of `partition`, and no other.
pub fn partition_prefix(partition: Partition<'_>) -> Vec<u8> {
    let mut bytes = KeyBytes::new();
    encoding::put_partition(&mut bytes, partition.texts());
    bytes.to_vec()
}

/// The bytes that start every key that names `project`, and no other.
pub fn project_prefix(project: &str) -> Vec<u8> {
    [&[encoding::TAG, encoding::FULL_PARTITION], project.as_bytes(), &[0]].concat()
}

/// Splits a stored key into its tag and partition, and its path.
#[inline]
pub fn split(key: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut reader = Reader::new(key);
    encoding::partition(&mut reader)?;
    key.split_at_checked(key.len() - reader.rest().len())
}

/// The escaped kind of each element at the start of `path`, and the offset at which it ends.
#[inline]
pub fn elements(path: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    let mut reader = Reader::new(path);
    std::iter::from_fn(move || {
        reader.rest().first().filter(|&&byte| byte != END_OF_PATH)?;
        let (kind, _) = encoding::element(&mut reader)?;
        Some((kind, path.len() - reader.rest().len()))
    })
}

/// The escaped kind of the last element of `path`.
#[inline]
pub fn last_kind(path: &[u8]) -> Option<&[u8]> {
    elements(path).last().map(|(kind, _)| kind)
}

/// The escaped kind of the entity whose stored key is `key`.
#[inline]
pub fn kind(key: &[u8]) -> Option<&[u8]> {
    last_kind(split(key)?.1)
}

/// The ids in the path of the entity whose stored key is `key`.
#[inline]
pub fn ids(key: &[u8]) -> impl Iterator<Item = i64> {
    let mut reader = Reader::new(split(key).unwrap_or_default().1);
    let elements = std::iter::from_fn(move || encoding::element(&mut reader));
    elements.filter_map(|(_, id)| if let RawId::Id(id) = id { Some(id) } else { None })
}

/// A kind as keys spell it, without the zero byte that ends it there.
pub fn escape(kind: &str) -> KeyBytes {
    let mut escaped = KeyBytes::new();
    encoding::put_text(&mut escaped, kind);
    escaped.pop();
    escaped
}

/// Gives back what [`escape`] was given.
pub fn unescape(escaped: &[u8]) -> Option<String> {
    encoding::unescape(escaped)
}

/// The entity's key that the bound of a range stands for: a stored key, or one with a byte added.
pub fn key_at(bound: &[u8]) -> Option<Key> {
    let complete = |bytes| Key::from_encoded(bytes).filter(Key::is_complete);
    complete(bound).or_else(|| complete(bound.split_last()?.1))
}
