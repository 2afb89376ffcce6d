//! Finds a segment's items, those beyond damage included.
//!
//! The checksum of an item or a frame is bound to its offset, so trying each byte finds the next real
//! one, and never a copy of one inside a value or a parity page.

use std::cell::RefCell;
use std::ops::Range;

use crate::checksum::Salt;
use crate::header::HEADER_BYTES;
use crate::segment::{self, Dictionary, Frame, Item};

/// A candidate of up to this size is always tried.
const SMALL_ITEM_BYTES: usize = 1024;

/// Where an item is.
#[derive(Clone)]
pub struct Place {
    /// Its bytes in the file, or those of its frame.
    pub stored: Range<u64>,
    /// Its offsets, as the block index and the directory count them.
    pub offsets: Range<u64>,
}

/// What a walk through a segment comes to.
pub(super) enum Step<'a> {
    Item(Item<'a>, Place),
    /// A frame, before its items.
    Frame(Place),
    /// Bytes of the file that cannot be read.
    Gap(Range<u64>),
}

/// What lies in the file itself. No item starts as a frame does.
pub(super) enum Piece<'a> {
    Item(Item<'a>),
    Frame(Frame<'a>),
}

impl<'a> Piece<'a> {
    /// How much of a piece [`claimed_len`](Self::claimed_len) needs to see.
    pub const PREFIX_BYTES: usize = 8;

    #[inline]
    pub fn claimed_len(prefix: &[u8]) -> Option<usize> {
        Frame::claimed_len(prefix).or_else(|| segment::item_len(prefix, 0).ok())
    }

    /// The piece at the start of `bytes` and its length, if a whole one with this `offset` lies there.
    #[inline]
    pub fn decode(bytes: &'a [u8], salt: Salt, offset: u64) -> Option<(Self, usize)> {
        let bytes = bytes.get(..Self::claimed_len(bytes)?)?;
        let piece = match Frame::claimed_len(bytes) {
            Some(_) => Frame::decode(bytes, salt, offset).map(Self::Frame),
            None => Item::decode(bytes, salt, offset).map(Self::Item),
        };
        Some((piece.ok()?, bytes.len()))
    }
}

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

    /// The piece at `offset` and the offset after it, if a whole one lies there.
    #[inline]
    pub fn at(&self, offset: usize) -> Option<(Piece<'a>, usize)> {
        let (piece, len) = Piece::decode(self.bytes.get(offset..)?, self.salt, offset as u64)?;
        Some((piece, offset + len))
    }

    /// The offset of the first whole piece from `start` on.
    pub fn search(&mut self, start: usize) -> Option<usize> {
        let is_plausible =
            |bytes: &&[u8]| Frame::claimed_len(bytes).is_some() || Item::unchecked(bytes).is_some();
        (start..self.bytes.len()).find(|&offset| {
            let rest = self.bytes.get(offset..).unwrap_or_default();
            let claimed = Piece::claimed_len(rest).and_then(|len| rest.get(..len));
            let Some(bytes) = claimed.filter(is_plausible) else { return false };
            let is_affordable = bytes.len() <= self.effort.max(SMALL_ITEM_BYTES);
            self.effort -= if is_affordable { bytes.len().min(self.effort) } else { 0 };
            is_affordable && self.at(offset).is_some()
        })
    }

    /// Visits all that can be read with `dictionary`, and gives the place in the file after the last of it.
    #[inline]
    pub fn walk(self, dictionary: &Dictionary, mut visit: impl FnMut(Step<'_>)) -> u64 {
        self.walk_unpacking(|frame| frame.unpack(dictionary).ok(), &mut visit)
    }

    #[inline]
    fn walk_unpacking(
        mut self,
        unpack: impl Fn(&Frame<'_>) -> Option<Vec<u8>>,
        visit: &mut impl FnMut(Step<'_>),
    ) -> u64 {
        let mut offset = HEADER_BYTES;
        loop {
            while let Some((piece, end)) = self.at(offset) {
                let stored = std::mem::replace(&mut offset, end) as u64..end as u64;
                match piece {
                    Piece::Item(item) => {
                        visit(Step::Item(item, Place { offsets: stored.clone(), stored }))
                    }
                    Piece::Frame(frame) => {
                        self.walk_frame(&frame, &unpack(&frame).unwrap_or_default(), visit)
                    }
                }
            }
            let Some(next) = self.search(offset + 1) else { return offset as u64 };
            visit(Step::Gap(std::mem::replace(&mut offset, next) as u64..next as u64));
        }
    }

    fn walk_frame(&self, frame: &Frame<'_>, mut items: &[u8], visit: &mut impl FnMut(Step<'_>)) {
        let (place, mut offset) =
            (|offsets| Place { stored: frame.stored.clone(), offsets }, frame.items.start);
        visit(Step::Frame(place(frame.items.clone())));
        while let Some(bytes) =
            segment::item_len(items, offset).ok().and_then(|len| items.split_off(..len))
            && (!frame.has_item_checksums() || Item::check(bytes, self.salt, offset).is_ok())
            && let Some(item) = Item::unchecked(bytes)
        {
            visit(Step::Item(item, place(offset..offset + bytes.len() as u64)));
            offset += bytes.len() as u64;
        }
        if offset != frame.items.end {
            visit(Step::Gap(frame.stored.clone()));
        }
    }

    /// Pieces a dictionary together from the spare copies of its fragments. A codebook's comes before its frames.
    pub fn definitions(self) -> Dictionary {
        let dictionary = RefCell::new(Dictionary::default());
        self.walk_unpacking(|frame| frame.unpack(&dictionary.borrow()).ok(), &mut |step| {
            if let Step::Item(Item::Definition { id, fragment }, _) = step {
                dictionary.borrow_mut().define(id, fragment);
            }
        });
        dictionary.into_inner()
    }
}
