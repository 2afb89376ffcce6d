//! From a cell's text to a value of its column's type.

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use kindred_db::{Property, Value};

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use crate::formats::Type;
use crate::formats::json::{Node, plain, types};
use crate::streams::output::quoted_start;

/// A type, with the conventions by which its cells are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub value_type: Type,
    pub mark: DecimalMark,
    pub order: DateOrder,
}

/// Whether it is what programs write for no value. In a column of text, it is text.
pub fn means_no_value(cell: &str) -> bool {
    ["na", "n/a", "#n/a", "n.a.", "<na>", "nat", "null", "none", "nil", "\\n"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether it may mean no value, or zero, or something else again.
pub fn is_placeholder(cell: &str) -> bool {
    let is_formula_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    is_formula_error || cell.chars().all(|mark| "-–—?.*#".contains(mark))
}

pub fn is_number_or_date(cell: &str) -> bool {
    let is_number = |mark| numbers::parse(cell, mark).is_some_and(|number| !number.is_word());
    DecimalMark::BOTH.into_iter().any(is_number)
        || DateOrder::BOTH.into_iter().any(|order| dates::parse(cell, order).is_some())
}

/// Whether a column of such cells might not be read as text.
pub fn could_be_converted(cell: &str) -> bool {
    cell.len() < 48 && is_number_or_date(cell)
        || boolean(cell, false).is_some()
        || means_no_value(cell)
        || !cell.is_empty() && is_placeholder(cell)
}

/// Only `true` and `false` make a column boolean. The other words need it to be declared so.
#[inline]
pub fn boolean(cell: &str, is_declared: bool) -> Option<bool> {
    const WORDS: [[&str; 2]; 5] =
        [["false", "true"], ["no", "yes"], ["0", "1"], ["n", "y"], ["f", "t"]];
    let mut pairs = WORDS.iter().take(if is_declared { WORDS.len() } else { 1 });
    pairs
        .find_map(|pair| pair.iter().position(|word| cell.eq_ignore_ascii_case(word)))
        .map(|truth| truth == 1)
}

impl Reading {
    /// `zone` is that of times which name none.
    #[inline(always)]
    pub fn read<'a>(self, cell: &'a str, zone: &TimeZone) -> Result<Option<Property<'a>>> {
        let plain = match (self.value_type, self.mark) {
            (Type::String, _) => return Ok(Some(cell.into())),
            (Type::Integer, _) | (Type::Double, DecimalMark::Point) => numbers::parse_plain(cell),
            _ => None,
        };
        match (self.value_type, plain) {
            (Type::Integer, Some((value, 0))) => Ok(Some(Value::Integer(value as i64).into())),
            (Type::Double, Some((value, _))) => Ok(Some(value.into())),
            _ => self.read_any(cell.trim(), zone),
        }
    }

    fn read_any(self, cell: &str, zone: &TimeZone) -> Result<Option<Property<'static>>> {
        let Self { value_type, mark, order } = self;
        let value = match value_type {
            Type::Integer => {
                numbers::parse(cell, mark).and_then(|it| it.integer()).map(Property::from)
            }
            Type::Double => {
                numbers::parse(cell, mark).and_then(|it| it.double()).map(Property::from)
            }
            Type::Decimal => numbers::parse(cell, mark)
                .and_then(|it| types::convert(&it.plain().into(), value_type)),
            Type::Boolean => boolean(cell, true).map(Property::from),
            Type::Timestamp => {
                dates::parse(cell, order).and_then(|it| it.timestamp(zone)).map(Property::from)
            }
            Type::Json => Some(plain::read_value(Node::parse(cell)?)?.into()),
            _ => types::convert(&cell.into(), value_type),
        };
        ensure!(
            value.is_some() || means_no_value(cell),
            "{} is not of the type {value_type}; give another --type, or --missing if it means no value",
            quoted_start(cell)
        );
        Ok(value)
    }
}
