//! Between a query's positions and the cursors that users keep.

use kindred_format::index::code;

use super::Compiled;
use crate::Result;
use crate::query::cursor::{Cursor, Gap, not_a_cursor};
use crate::query::invalid;
use crate::query::position::Values;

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
