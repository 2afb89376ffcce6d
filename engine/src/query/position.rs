//! Positions: how they are put together and taken apart.

use kindred_format::index::code;
use kindred_format::key::stored::{self, END_OF_PATH};
use smallvec::SmallVec;

use crate::record::{Direction, KeyBuffer};

/// Numbers one of the properties that a query names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(pub usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    /// `None` for the key.
    pub slot: Option<Slot>,
    pub direction: Direction,
}

impl Column {
    /// Appends this column's part of a position, given its code or its path.
    #[inline]
    pub fn put(self, out: &mut Vec<u8>, value: &[u8]) {
        let flip = if self.direction == Direction::Backward { 0xff } else { 0 };
        let start = out.len();
        out.extend_from_slice(value);
        if flip != 0 {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        if self.slot.is_none() {
            out.push(END_OF_PATH ^ flip);
        }
    }
}

pub(super) struct Order {
    /// One is the key. Any after it tell apart the results of one entity.
    pub columns: Vec<Column>,
    /// How many columns at the start must differ from one result to the next, if not all.
    pub distinct_len: Option<usize>,
}

pub(super) type Values = SmallVec<[KeyBuffer; 3]>;

impl Order {
    /// The codes and the path that `position` is made of, which may be only those of its first columns.
    pub fn split(&self, mut position: &[u8]) -> Option<Values> {
        let mut values = Values::new();
        while !position.is_empty() {
            let column = self.columns.get(values.len())?;
            let mut value = KeyBuffer::from_slice(position);
            if column.direction == Direction::Backward {
                value.iter_mut().for_each(|byte| *byte = !*byte);
            }
            let (len, end) = match column.slot {
                Some(_) => code::len(&value).map(|len| (len, len))?,
                None => stored::elements(&value)
                    .last()
                    .filter(|&(_, len)| value.get(len) == Some(&END_OF_PATH))
                    .map(|(_, len)| (len, len + 1))?,
            };
            values.push(KeyBuffer::from_slice(&value[..len]));
            position = &position[end..];
        }
        Some(values)
    }

    /// How many columns identify a result.
    pub fn identifying_len(&self) -> usize {
        self.distinct_len.unwrap_or(self.columns.len())
    }

    pub fn starts_descending(&self) -> bool {
        self.columns[0].direction == Direction::Backward
    }
}
