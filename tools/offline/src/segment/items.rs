//! Finds a segment's items, those beyond damage included.
//!
//! An item's checksum is bound to its offset, so trying each byte finds the next real item, and
//! never a copy of one inside a value or a parity page.

use kindred_format::checksum::Salt;
use kindred_format::header::HEADER_BYTES;
use kindred_format::segment::{self, Dictionary, Item};

/// A candidate of up to this size is always tried.
const SMALL_ITEM_BYTES: usize = 1024;

pub(super) struct Items<'a> {
    pub bytes: &'a [u8],
    pub salt: Salt,
    /// How many more bytes may be checksummed for large candidates. Without a limit, bytes that
    /// claim large lengths everywhere would take time that grows with the square of the file.
    pub effort: usize,
}

impl<'a> Items<'a> {
    pub fn new(bytes: &'a [u8], salt: Salt) -> Self {
        Self { bytes, salt, effort: bytes.len().saturating_mul(1024) }
    }

    #[inline]
    fn claimed(&self, offset: usize) -> Option<&'a [u8]> {
        let rest = self.bytes.get(offset..)?;
        rest.get(..segment::item_len(rest, offset as u64).ok()?)
    }

    /// The item at `offset` and the offset after it, if a whole one lies there.
    #[inline]
    pub fn at(&self, offset: usize) -> Option<(Item<'a>, usize)> {
        let bytes = self.claimed(offset)?;
        Some((Item::decode(bytes, self.salt, offset as u64).ok()?, offset + bytes.len()))
    }

    /// The offset of the first whole item from `start` on.
    pub fn search(&mut self, start: usize) -> Option<usize> {
        (start..self.bytes.len()).find(|&offset| {
            let Some(bytes) = self.claimed(offset).filter(|bytes| Item::unchecked(bytes).is_some())
            else {
                return false;
            };
            let is_affordable = bytes.len() <= self.effort.max(SMALL_ITEM_BYTES);
            self.effort -= if is_affordable { bytes.len().min(self.effort) } else { 0 };
            is_affordable && self.at(offset).is_some()
        })
    }

    /// The next whole item from `offset` on: where it starts, the item, and where it ends.
    #[inline]
    pub fn next_from(&mut self, offset: usize) -> Option<(usize, Item<'a>, usize)> {
        if let Some((item, end)) = self.at(offset) {
            return Some((offset, item, end));
        }
        let start = self.search(offset + 1)?;
        self.at(start).map(|(item, end)| (start, item, end))
    }

    /// Pieces a dictionary together from the spare copies of its fragments.
    pub fn definitions(mut self) -> Dictionary {
        let (mut dictionary, mut offset) = (Dictionary::default(), HEADER_BYTES);
        while let Some((_, item, end)) = self.next_from(offset) {
            if let Item::Definition { id, fragment } = item {
                dictionary.define(id, fragment);
            }
            offset = end;
        }
        dictionary
    }
}
