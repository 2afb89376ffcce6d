//! The keys between which entities are lost.

use std::fmt;

use kindred_format::key::{Key, stored};
use kindred_format::segment::salvage::LostRange;

/// Inclusive bounds on keys, of which `None` is open.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyBounds {
    /// The first key.
    pub first: Option<Key>,
    /// The last key.
    pub last: Option<Key>,
}

impl KeyBounds {
    /// Whether `key` lies between them.
    pub fn contains(&self, key: &Key) -> bool {
        self.first.as_ref().is_none_or(|first| first <= key)
            && self.last.as_ref().is_none_or(|last| key <= last)
    }

    /// The nearest keys around `range`, of those that start with `prefix`.
    pub(crate) fn around(range: &LostRange, prefix: &[u8]) -> Self {
        let key = |bound: &[u8]| stored::key_at(bound).filter(|_| bound.starts_with(prefix));
        Self { first: key(&range.start), last: key(&range.end) }
    }
}

impl fmt::Display for KeyBounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound =
            |key: &Option<Key>, open: &str| key.as_ref().map_or(open.into(), Key::to_string);
        match (&self.first, &self.last) {
            (None, None) => f.write_str("the whole store"),
            (Some(first), Some(last)) if first == last => first.fmt(f),
            (first, last) => {
                write!(f, "{} to {}", bound(first, "the start"), bound(last, "the end"))
            }
        }
    }
}
