//! Positions: how they are put together and taken apart, and how they become cursors.

use kindred_format::index::code;
use kindred_format::key::stored::{self, END_OF_PATH};
use smallvec::SmallVec;

use super::compile::{Compiled, Slot};
use super::cursor::{Cursor, Gap, not_a_cursor};
use super::invalid;
use crate::Result;
use crate::record::{Direction, KeyBuffer};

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

    fn starts_descending(&self) -> bool {
        self.columns[0].direction == Direction::Backward
    }
}

impl Compiled {
    fn order_checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        let mut add = |bytes: &[u8]| {
            hasher.update(&(bytes.len() as u64).to_le_bytes());
            hasher.update(bytes);
        };
        add(self.collator.collation.as_str().as_bytes());
        add(&self.partition);
        add(self.escaped_kind.as_deref().unwrap_or_default());
        for column in &self.order.columns[..self.order.identifying_len()] {
            add(column.slot.map_or("", |slot| self.slots.name(slot)).as_bytes());
            add(&[u8::from(column.direction == self.order.columns[0].direction)]);
        }
        hasher.finalize()
    }

    pub fn cursor_at(&self, gap: Gap) -> Cursor {
        let starts_descending = self.order.starts_descending();
        Cursor { order_checksum: self.order_checksum(), starts_descending, gap, hint: Vec::new() }
    }

    /// Where `cursor` lies in this query's order.
    pub fn gap_of(&self, cursor: &Cursor) -> Result<Gap> {
        if cursor.order_checksum != self.order_checksum() {
            return Err(invalid(
                "the cursor is from a query with another kind, namespace, sort order or collation; start from the first page",
            ));
        }
        let gap = match cursor.starts_descending == self.order.starts_descending() {
            true => cursor.gap.clone(),
            false => cursor.gap.reversed(),
        };
        let is_whole = |own: &Values| own.is_empty() || own.len() == self.order.identifying_len();
        let values = self.order.split(&gap.position).filter(is_whole).ok_or_else(not_a_cursor)?;
        let mut position = Vec::with_capacity(gap.position.len());
        for (column, value) in self.order.columns.iter().zip(&values) {
            let renewed = column.slot.and_then(|_| code::renewed(value));
            column.put(&mut position, renewed.as_deref().unwrap_or(value));
        }
        Ok(Gap { position, ..gap })
    }
}
