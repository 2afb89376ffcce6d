//! Ranges of stored keys, and what the loss of one means for a store's entities.

use std::ops::{Bound, RangeBounds};

use kindred_db::KeyBounds;
use kindred_format::key::stored;
use kindred_format::space;

use super::{Affected, Risk, Verdict};

/// A range of stored keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Bound<Vec<u8>>,
    pub end: Bound<Vec<u8>>,
}

impl Span {
    pub const ALL: Self = Self { start: Bound::Unbounded, end: Bound::Unbounded };

    pub fn inclusive(first: &[u8], last: &[u8]) -> Self {
        Self { start: Bound::Included(first.to_vec()), end: Bound::Included(last.to_vec()) }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        (self.start.as_ref().map(Vec::as_slice), self.end.as_ref().map(Vec::as_slice)).contains(key)
    }

    /// Whether all of the span is below `key`.
    pub fn ends_below(&self, key: &[u8]) -> bool {
        !(Bound::Unbounded, self.end.as_ref().map(Vec::as_slice)).contains(key)
    }

    /// The part from `first` to `last`, if it is not empty.
    pub fn within(&self, first: &[u8], last: &[u8]) -> Option<Self> {
        let starts_above =
            |key: &[u8]| !(self.start.as_ref().map(Vec::as_slice), Bound::Unbounded).contains(key);
        (!self.ends_below(first) && !starts_above(last)).then(|| Self {
            start: if starts_above(first) {
                self.start.clone()
            } else {
                Bound::Included(first.to_vec())
            },
            end: if self.ends_below(last) {
                self.end.clone()
            } else {
                Bound::Included(last.to_vec())
            },
        })
    }

    /// Makes `span` reach `key` too.
    pub fn extend(span: &mut Option<Self>, key: &[u8]) {
        let Self { start, end } = span.get_or_insert_with(|| Self::inclusive(key, key));
        match (start, end) {
            (Bound::Included(first), _) if key < &first[..] => key.clone_into(first),
            (_, Bound::Included(last)) if key > &last[..] => key.clone_into(last),
            _ => {}
        }
    }

    /// Inclusive bounds on the span's entities, unless it holds only the store's own records or
    /// only index entries.
    pub fn entities(&self) -> Option<KeyBounds> {
        let key = |bound: &Bound<Vec<u8>>| match bound {
            Bound::Included(key) | Bound::Excluded(key) => stored::key_at(key),
            Bound::Unbounded => None,
        };
        (!self.ends_below(&[space::ENTITIES]) && !self.is_in_indexes())
            .then(|| KeyBounds { first: key(&self.start), last: key(&self.end) })
    }

    pub fn is_in_indexes(&self) -> bool {
        matches!(&self.start, Bound::Included(key) | Bound::Excluded(key) if space::is_index_entry(key))
    }

    /// What it means to lose these keys. Index entries can be made again from their entities.
    pub fn verdict_of_loss(&self) -> Verdict {
        if self.is_in_indexes() { Verdict::Healable } else { Verdict::Lossy }
    }

    pub fn affected(&self, risk: Risk) -> Option<Affected> {
        self.entities().map(|KeyBounds { first, last }| Affected { first, last, risk })
    }
}
