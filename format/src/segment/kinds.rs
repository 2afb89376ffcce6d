//! Which kinds a segment holds, so that a search for one kind can pass over whole blocks.

use crate::bytes::{Reader, Writer, is_same};

/// The kinds that have a bit of their own. All further kinds share the last bit.
const MAX_LISTED: usize = 63;

/// The first kinds of a segment. Kind `n` has bit `n` in the kind mask of each block.
#[derive(Debug, Default)]
pub struct Kinds {
    escaped: Vec<Box<[u8]>>,
    last_used: usize,
}

impl Kinds {
    /// Reads a kinds section.
    pub fn decode(section: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(section);
        let mut kinds = Self::default();
        while !reader.is_empty() && kinds.escaped.len() < MAX_LISTED {
            kinds.escaped.push(reader.sized()?.into());
        }
        reader.is_empty().then_some(kinds)
    }

    /// The bit that is set for each block with an entry of the kind `escaped`, if any block may have one.
    #[inline]
    pub fn bit(&self, escaped: &[u8]) -> Option<usize> {
        let listed = self.escaped.iter().position(|known| **known == *escaped);
        listed.or((self.escaped.len() == MAX_LISTED).then_some(MAX_LISTED))
    }

    /// All the segment's kinds, escaped, unless it may have more than it lists.
    pub fn all(&self) -> Option<&[Box<[u8]>]> {
        Some(&self.escaped[..]).filter(|listed| listed.len() < MAX_LISTED)
    }

    /// The escaped kinds that a block's `mask` stands for, unless some of them are not listed.
    pub(super) fn in_mask(&self, mask: u64) -> Option<Vec<Vec<u8>>> {
        let marked = (0..).zip(&self.escaped).filter(|(bit, _)| mask >> bit & 1 == 1);
        (mask >> self.escaped.len() == 0).then(|| marked.map(|(_, kind)| kind.to_vec()).collect())
    }

    /// Notes an entry of the kind `escaped`, and gives its bit.
    #[inline]
    pub(super) fn note(&mut self, escaped: &[u8]) -> u64 {
        if self.escaped.get(self.last_used).is_none_or(|last| !is_same(last, escaped)) {
            let listed = self.escaped.iter().position(|known| **known == *escaped);
            self.last_used = listed.unwrap_or(self.escaped.len());
            if listed.is_none() && self.escaped.len() < MAX_LISTED {
                self.escaped.push(escaped.into());
            }
        }
        1 << self.last_used
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut section = Vec::new();
        self.escaped.iter().for_each(|kind| section.put_sized(kind));
        section
    }
}
