//! What every layer of storage deals in: stored keys, ranges of them, and their versions.

use kindred_format::entity::Body;
use kindred_format::{CommitNumber, StoreId, space};
use smallvec::SmallVec;

/// Holds the usual stored key without an allocation.
pub(crate) type KeyBuffer = SmallVec<[u8; 56]>;

/// A stored key with its hash, which serves every table and segment of one store.
#[derive(Clone, Copy)]
pub(crate) struct HashedKey<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> HashedKey<'a> {
    #[inline]
    pub fn new(store: StoreId, bytes: &'a [u8]) -> Self {
        Self { bytes, hash: store.hash(bytes) }
    }
}

/// One version of one key, borrowed from wherever it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: &'a [u8],
    pub commit: CommitNumber,
    /// `None` for a tombstone.
    pub body: Option<Body<'a>>,
}

/// What a lookup finds, borrowed likewise.
#[derive(Clone, Copy)]
pub(crate) struct Version<'a> {
    pub commit: CommitNumber,
    /// `None` for a tombstone.
    pub body: Option<Body<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// The stored keys from `start` up to, and without, `end`. The bounds need not be keys.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct KeyRange {
    pub start: KeyBuffer,
    pub end: KeyBuffer,
}

/// A derived one would copy a byte at a time.
impl Clone for KeyRange {
    #[inline]
    fn clone(&self) -> Self {
        Self { start: KeyBuffer::from_slice(&self.start), end: KeyBuffer::from_slice(&self.end) }
    }
}

impl KeyRange {
    /// Every key of every space.
    pub fn all() -> Self {
        Self::prefixed(&[])
    }

    /// The keys that start with `prefix`: a space, a partition, or an entity and its descendants.
    #[inline]
    pub fn prefixed(prefix: &[u8]) -> Self {
        Self { start: KeyBuffer::from_slice(prefix), end: followed_by(prefix, space::SUBTREE_END) }
    }

    /// The one key `key`.
    pub fn only(key: &[u8]) -> Self {
        Self { start: KeyBuffer::from_slice(key), end: successor(key) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.start[..] <= *key && *key < self.end[..]
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let (start, end) = ((&self.start).max(&other.start), (&self.end).min(&other.end));
        Self { start: KeyBuffer::from_slice(start), end: KeyBuffer::from_slice(end) }
    }

    /// The part that a walk in `direction` comes to after all of `other`.
    pub fn beyond(&self, other: &Self, direction: Direction) -> Self {
        let (start, end) = match direction {
            Direction::Forward => ((&self.start).max(&other.end), &self.end),
            Direction::Backward => (&self.start, (&self.end).min(&other.start)),
        };
        Self { start: KeyBuffer::from_slice(start), end: KeyBuffer::from_slice(end) }
    }

    /// The root of the one group that the whole range lies in, if there is one.
    #[inline]
    pub fn group(&self) -> Option<&[u8]> {
        space::shared_root(&self.start).filter(|root| self.end.starts_with(root))
    }

    /// Whether a walk in `direction` that has come to `key` has left the range.
    #[inline]
    pub fn is_passed(&self, key: &[u8], direction: Direction) -> bool {
        match direction {
            Direction::Forward => key >= &self.end[..],
            Direction::Backward => key < &self.start[..],
        }
    }
}

/// The one of `ranges`, which are in order and apart, that holds `key`.
pub(crate) fn range_holding<'a>(ranges: &'a [KeyRange], key: &[u8]) -> Option<&'a KeyRange> {
    let range = ranges.get(ranges.partition_point(|range| range.end[..] <= *key))?;
    range.contains(key).then_some(range)
}

/// Eight bytes of `key` after its first `shared_len`. Among keys that agree in those, hints are in the
/// order of their keys, though different keys may have the same.
#[inline]
pub(crate) fn hint(key: &[u8], shared_len: usize) -> u64 {
    let rest = key.get(shared_len..).unwrap_or_default();
    if let Some(word) = rest.first_chunk() {
        return u64::from_be_bytes(*word);
    }
    match key.last_chunk() {
        Some(word) => u64::from_be_bytes(*word).unbounded_shl(64 - 8 * rest.len() as u32),
        None => (0..).zip(rest).fold(0, |hint, (n, &byte)| hint | u64::from(byte) << (56 - 8 * n)),
    }
}

/// The least byte string above `key`.
pub(crate) fn successor(key: &[u8]) -> KeyBuffer {
    followed_by(key, 0)
}

#[inline]
pub(crate) fn followed_by(key: &[u8], byte: u8) -> KeyBuffer {
    joined(key, &[byte])
}

#[inline]
pub(crate) fn joined(start: &[u8], end: &[u8]) -> KeyBuffer {
    let mut key = KeyBuffer::from_slice(start);
    key.extend_from_slice(end);
    key
}
