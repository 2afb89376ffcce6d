//! Codes: the bytes of a value whose order is the order of values.
//!
//! A code is a tag and what the tag defines. None is a prefix of another, and values that compare
//! equal have one code. Filters, sorts, cursors and indexes all compare codes and nothing else.

use std::ops::Range;

use crate::catalog::{Collation, Settings};
use crate::entity::{Embedded, Property, Value};
use crate::key::{EncodedKey, Key};
use crate::limits::{MAX_INDEXED_CODE_BYTES, MAX_NESTING};

/// Stands in an index entry for a property that the entity has no value for.
pub const ABSENT: u8 = 0x08;
const NULL: u8 = 0x10;
const INTEGER: u8 = 0x20;
const BOOLEAN: u8 = 0x30;
const NUMBER: u8 = 0x40;
const NOT_A_NUMBER: u8 = 0x44;
const TIMESTAMP: u8 = 0x48;
const TEXT: u8 = 0x50;
const BLOB: u8 = 0x58;
const DOUBLE: u8 = 0x60;
const GEO_POINT: u8 = 0x70;
const USER: u8 = 0x80;
const KEY: u8 = 0x90;
const ENTITY: u8 = 0xa0;
const ARRAY: u8 = 0xb0;

/// A code followed by this byte is above all that start with that code, and below the next code.
pub const AFTER: u8 = 0xff;

/// App Engine's legacy user type is an embedded entity with this meaning.
const USER_MEANING: u32 = 20;

const SIGN: u64 = 1 << 63;

/// All that the code of a value depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Collator {
    /// The order of types.
    pub collation: Collation,
    /// The store's project id, which a key value may spell out or not.
    pub project: Option<String>,
}

impl Collator {
    /// The collator of a store with `settings`.
    pub fn of(settings: &Settings) -> Self {
        Self { collation: settings.collation, project: settings.project.clone() }
    }

    /// Appends the code of `property`.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, property: &Property<'_>) {
        self.put_nested(out, property, 0);
    }

    fn put_nested(&self, out: &mut Vec<u8>, property: &Property<'_>, depth: usize) {
        let natural = self.collation == Collation::Natural;
        let mut fixed = |tag: u8, bits: u64| {
            out.push(tag);
            out.extend_from_slice(&bits.to_be_bytes());
        };
        match &property.value {
            Value::Null => out.push(NULL),
            Value::Boolean(value) => out.extend([BOOLEAN, u8::from(*value)]),
            Value::Integer(value) if natural => {
                let (floor, remainder) = split_integer(*value);
                fixed(NUMBER, double_bits(floor));
                out.extend_from_slice(&remainder.to_be_bytes());
            }
            Value::Integer(value) => fixed(INTEGER, value.cast_unsigned() ^ SIGN),
            Value::Double(value) if natural && value.is_nan() => out.push(NOT_A_NUMBER),
            Value::Double(value) if natural => {
                fixed(NUMBER, double_bits(*value));
                out.extend([0, 0]);
            }
            Value::Double(value) => fixed(DOUBLE, double_bits(*value)),
            Value::Timestamp(time) => {
                let tag = if natural { TIMESTAMP } else { INTEGER };
                fixed(tag, time.unix_micros().cast_unsigned() ^ SIGN);
            }
            Value::GeoPoint(point) => {
                fixed(GEO_POINT, double_bits(point.latitude()));
                out.extend_from_slice(&double_bits(point.longitude()).to_be_bytes());
            }
            Value::String(text) => put_tagged(out, TEXT, text.as_bytes()),
            Value::Blob(bytes) => put_tagged(out, if natural { BLOB } else { TEXT }, bytes),
            Value::Key(key) => self.put_key(out, key),
            Value::Entity(user) if property.meaning.is_some_and(|m| m.get() == USER_MEANING) => {
                let mut content = Vec::new();
                for name in ["email", "auth_domain"] {
                    put_escaped(
                        &mut content,
                        user.properties.get_str(name).unwrap_or("").as_bytes(),
                    );
                }
                put_tagged(out, USER, &content);
            }
            Value::Entity(embedded) => put_tagged(out, ENTITY, &self.members(embedded, depth)),
            Value::Array(elements) => {
                let mut content = Vec::new();
                for element in elements.iter().filter(|element| !element.unindexed) {
                    self.put_nested(&mut content, element, depth);
                }
                put_tagged(out, ARRAY, &content);
            }
        }
    }

    fn put_key(&self, out: &mut Vec<u8>, key: &Key) {
        let local = self.project.as_deref().and_then(|project| key.relative_to(project));
        put_tagged(out, KEY, local.as_ref().unwrap_or(key).encoded());
    }

    fn members(&self, embedded: &Embedded, depth: usize) -> Vec<u8> {
        let mut content = Vec::new();
        match &embedded.key {
            Some(key) => self.put_key(&mut content, key),
            None => content.push(NULL),
        }
        // Only bytes that break the format nest deeper, and they must not exhaust the stack.
        let members = embedded.properties.iter().take_while(|_| depth < MAX_NESTING);
        for (name, member) in members.filter(|(_, member)| !member.unindexed) {
            put_escaped(&mut content, name.as_bytes());
            self.put_nested(&mut content, &member, depth + 1);
        }
        content
    }

    /// The tags of the codes that a range filter with the bound `code` can reach.
    pub fn reach(&self, code: &[u8]) -> Range<u8> {
        match code.first() {
            Some(&tag) if self.collation == Collation::Natural => tag..tag.saturating_add(1),
            _ => ANY_TAG,
        }
    }
}

/// The tags of all values.
pub const ANY_TAG: Range<u8> = NULL..AFTER;

/// The greatest double that is not above `value`, and the difference, which is below 1,024.
fn split_integer(value: i64) -> (f64, u16) {
    let nearest = value as f64;
    let floor = if nearest as i128 > i128::from(value) { nearest.next_down() } else { nearest };
    (floor, (i128::from(value) - floor as i128) as u16)
}

/// Both zeros are one value, and so are all NaNs, which follow infinity.
#[inline]
fn double_bits(value: f64) -> u64 {
    match value {
        _ if value.is_nan() => u64::MAX,
        ..0.0 => !value.to_bits(),
        _ => value.to_bits() | SIGN,
    }
}

#[inline]
fn put_tagged(out: &mut Vec<u8>, tag: u8, content: &[u8]) {
    out.push(tag);
    put_escaped(out, content);
}

#[inline]
fn put_escaped(out: &mut Vec<u8>, content: &[u8]) {
    if crate::key::encoding::needs_escapes(content) {
        for &byte in content {
            if byte <= 1 { out.extend([1, byte + 1]) } else { out.push(byte) }
        }
    } else {
        out.extend_from_slice(content);
    }
    out.push(0);
}

/// The length of the whole code that `bytes` start with.
#[inline(always)]
pub fn len(bytes: &[u8]) -> Option<usize> {
    let len = match *bytes.first()? {
        ABSENT | NULL | NOT_A_NUMBER => 1,
        BOOLEAN => 2,
        INTEGER | TIMESTAMP | DOUBLE => 9,
        NUMBER => 11,
        GEO_POINT => 17,
        TEXT | BLOB | USER | KEY | ENTITY | ARRAY => crate::bytes::find_zero(bytes)? + 1,
        _ => return None,
    };
    (len <= bytes.len()).then_some(len)
}

/// As much of `code` as an index holds.
#[inline]
pub fn cut(code: &[u8]) -> &[u8] {
    code.get(..MAX_INDEXED_CODE_BYTES).unwrap_or(code)
}

/// The length of the code that an index entry has at the start of `bytes`, and whether it is whole.
#[inline]
pub fn indexed_len(bytes: &[u8]) -> Option<(usize, bool)> {
    match len(cut(bytes)) {
        Some(len) => Some((len, true)),
        None => (bytes.len() >= MAX_INDEXED_CODE_BYTES).then_some((MAX_INDEXED_CODE_BYTES, false)),
    }
}
