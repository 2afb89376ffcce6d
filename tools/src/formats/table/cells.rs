//! From a cell's text to a value of its column's type.

use std::fmt;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::tz::TimeZone;
use kindred_db::Value;

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use crate::formats::json::{Node, plain};
use crate::keys;
use crate::streams::output::quoted_start;

/// A type, with the convention by which its cells are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    String,
    Integer(DecimalMark),
    Double(DecimalMark),
    Boolean,
    Timestamp(DateOrder),
    Key,
    Blob,
    Json,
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
    pub fn read<'a>(self, cell: &'a str, zone: &TimeZone) -> Result<Value<'a>> {
        let plain = match self {
            Self::String => return Ok(cell.into()),
            Self::Integer(_) | Self::Double(DecimalMark::Point) => numbers::parse_plain(cell),
            _ => None,
        };
        match (self, plain) {
            (Self::Integer(_), Some((value, false))) => Ok(Value::Integer(value as i64)),
            (Self::Double(_), Some((value, _))) => Ok(value.into()),
            _ => self.read_any(cell, zone),
        }
    }

    fn read_any<'a>(self, cell: &'a str, zone: &TimeZone) -> Result<Value<'a>> {
        let trimmed = cell.trim();
        let value = match self {
            Self::String => Some(cell.into()),
            Self::Integer(mark) => {
                numbers::parse(trimmed, mark).and_then(|number| number.integer()).map(Value::from)
            }
            Self::Double(mark) => {
                numbers::parse(trimmed, mark).and_then(|number| number.double()).map(Value::from)
            }
            Self::Boolean => boolean(trimmed, true).map(Value::from),
            Self::Timestamp(order) => dates::parse(trimmed, order)
                .and_then(|moment| moment.timestamp(zone))
                .map(Value::from),
            Self::Key => keys::parse(trimmed).ok().map(Value::from),
            Self::Blob => BASE64_STANDARD.decode(trimmed).ok().map(Value::blob),
            Self::Json => Some(plain::read_value(Node::parse(trimmed)?)?),
        };
        value.with_context(|| {
            format!("{} is not of the type {self}; give another --type, or --missing if it means no value", quoted_start(cell))
        })
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::String => "string",
            Self::Integer(_) => "integer",
            Self::Double(_) => "double",
            Self::Boolean => "boolean",
            Self::Timestamp(_) => "timestamp",
            Self::Key => "key",
            Self::Blob => "blob",
            Self::Json => "json",
        })
    }
}
