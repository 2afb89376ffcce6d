//! Codes: the bytes of a value whose order is the order of values.
//!
//! A code is a tag and what the tag defines. None is a prefix of another, and values that compare
//! equal have one code. Filters, sorts, cursors and indexes all compare codes and nothing else.

use std::borrow::Cow;
use std::ops::Range;

use super::number::{self, LEAST_EXCESS, Number};
use crate::bytes::{Reader, unzigzag};
use crate::catalog::{Collation, Settings};
use crate::entity::quantity::{self, Quantity};
use crate::entity::{Body, Embedded, Property, Value, encoding};
use crate::key::{EncodedKey, Key};
use crate::limits::{MAX_INDEXED_CODE_BYTES, MAX_NESTING};

/// Under Datastore's collation, stands in an index entry for a property that the entity has no value for.
pub const ABSENT: u8 = 0x08;
/// The whole code of null.
pub const NULL: u8 = 0x10;
const INTEGER: u8 = 0x20;
const BOOLEAN: u8 = 0x30;
const NUMBER: u8 = 0x40;
const NOT_A_NUMBER: u8 = 0x44;
/// Format version 1 had whole microseconds.
const OLD_TIME: u8 = 0x48;
const TIME: u8 = 0x4a;
/// What the code of a string starts with.
pub const TEXT: u8 = 0x50;
const BLOB: u8 = 0x58;
const DOUBLE: u8 = 0x60;
const GEO_POINT: u8 = 0x70;
const USER: u8 = 0x80;
const KEY: u8 = 0x90;
const ENTITY: u8 = 0xa0;
const ARRAY: u8 = 0xb0;

/// A code followed by this byte is above all that start with that code, and below the next code.
pub const AFTER: u8 = 0xff;

const SIGN: u64 = 1 << 63;

/// The first 16 bytes of a code, filled up with zeros, as a number.
pub type Head = u128;

/// The head of `code`.
#[inline]
pub fn head(code: &[u8]) -> Head {
    if let Some(whole) = code.first_chunk() {
        return Head::from_be_bytes(*whole);
    }
    (0..).zip(code).fold(0, |head, (place, &byte)| head | Head::from(byte) << (120 - 8 * place))
}

/// A code that its head holds whole, and its length.
#[derive(Clone, Copy)]
struct Short(Head, usize);

impl Short {
    #[inline(always)]
    fn new(tag: u8, bits: u64, more_bits: u16, len: usize) -> Self {
        Self(Head::from(tag) << 120 | Head::from(bits) << 56 | Head::from(more_bits) << 40, len)
    }

    #[inline(always)]
    fn of_number(Number { floor, excess }: Number) -> Self {
        Self::new(NUMBER, double_bits(floor), excess, 11)
    }

    #[inline]
    fn put(self, out: &mut Vec<u8>) {
        let end = out.len() + self.1;
        out.extend_from_slice(&self.0.to_be_bytes());
        out.truncate(end);
    }
}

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

    /// Whether a missing property counts as null, and an unindexed one as any other.
    #[inline(always)]
    pub fn is_natural(&self) -> bool {
        self.collation == Collation::Natural
    }

    /// Appends the code of `property`.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, property: &Property<'_>) {
        match self.short(&property.value) {
            Some(code) => code.put(out),
            None => self.put_nested(out, property, 0),
        }
    }

    /// The head of the code of the property `name`, which has no dot, if that is quick to tell: it has one plain
    /// value, or none. With `shuns_digits`, a text that may spell a number or a time is not plain.
    #[inline(always)]
    pub fn head_of(&self, body: Body<'_>, name: &str, shuns_digits: bool) -> Option<Head> {
        let Some(raw) = body.find(name.as_bytes()) else {
            return Some(head(&[if self.is_natural() { NULL } else { ABSENT }]));
        };
        if raw.meaning.is_some() || raw.unindexed && !self.is_natural() {
            return None;
        }
        // Each type is spelled out, so that no value is built.
        let mut content = Reader::new(raw.content);
        let Short(head, _) = match raw.type_code {
            encoding::STRING => {
                let start = raw.content.get(..size_of::<Head>()).unwrap_or(raw.content);
                let is_shunned = shuns_digits && quantity::may_spell_one(start);
                let is_plain = !is_shunned && !crate::key::encoding::needs_escapes(start);
                return is_plain.then(|| head(&[TEXT]) | head(start) >> 8);
            }
            encoding::INTEGER => self.integer(unzigzag(content.varint()?)),
            encoding::DOUBLE => self.double(f64::from_bits(content.u64()?)),
            encoding::TIMESTAMP => self.time(content.u64()?.cast_signed(), 0),
            encoding::NULL | encoding::BOOLEAN => self.short(&raw.value()?)?,
            _ => return None,
        };
        Some(head)
    }

    #[inline(always)]
    fn integer(&self, value: i64) -> Short {
        match self.is_natural() {
            true => Short::of_number(Number::of_integer(value, false)),
            false => Short::new(INTEGER, value.cast_unsigned() ^ SIGN, 0, 9),
        }
    }

    #[inline(always)]
    fn double(&self, value: f64) -> Short {
        match self.is_natural() {
            true if value.is_nan() => Short::new(NOT_A_NUMBER, 0, 0, 1),
            true => Short::of_number(Number::above(value, 0, false)),
            false => Short::new(DOUBLE, double_bits(value), 0, 9),
        }
    }

    #[inline(always)]
    fn short(&self, value: &Value<'_>) -> Option<Short> {
        Some(match *value {
            Value::Double(value) => self.double(value),
            Value::Integer(value) => self.integer(value),
            Value::Timestamp(time) => self.time(time.unix_micros(), 0),
            Value::Boolean(value) => Short::new(BOOLEAN, u64::from(value) << 56, 0, 2),
            Value::Null => Short::new(NULL, 0, 0, 1),
            _ => return None,
        })
    }

    #[inline(always)]
    fn time(&self, micros: i64, nanos: u16) -> Short {
        match self.is_natural() {
            true => Short::new(TIME, micros.cast_unsigned() ^ SIGN, nanos, 11),
            false => Short::new(INTEGER, micros.cast_unsigned() ^ SIGN, 0, 9),
        }
    }

    /// Appends the code of `quantity`.
    pub fn put_quantity(&self, out: &mut Vec<u8>, quantity: &Quantity<'_>) {
        match quantity {
            Quantity::Time(nanos) => {
                let micros = nanos.div_euclid(1000).clamp(i64::MIN.into(), i64::MAX.into());
                self.time(micros as i64, nanos.rem_euclid(1000) as u16).put(out);
            }
            Quantity::Decimal(text) if self.is_natural() => {
                let (number, digits) = Number::of_decimal(text);
                Short::of_number(number).put(out);
                digits.inspect(|value| number::put_digits(out, value));
            }
            Quantity::Decimal(text) => self.put(out, &text.parse::<f64>().ok().into()),
        }
    }

    fn put_nested(&self, out: &mut Vec<u8>, property: &Property<'_>, depth: usize) {
        if let Some(quantity) = quantity::of(property) {
            return self.put_quantity(out, &quantity);
        }
        let natural = self.is_natural();
        match &property.value {
            Value::GeoPoint(point) => {
                Short::new(GEO_POINT, double_bits(point.latitude()), 0, 9).put(out);
                out.extend_from_slice(&double_bits(point.longitude()).to_be_bytes());
            }
            Value::String(text) => put_tagged(out, TEXT, text.as_bytes()),
            Value::Blob(bytes) => put_tagged(out, if natural { BLOB } else { TEXT }, bytes),
            Value::Key(key) => self.put_key(out, key),
            Value::Entity(user) if property.meaning == Some(quantity::USER) => {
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
                for element in elements.iter().filter(|element| natural || !element.unindexed) {
                    self.put_nested(&mut content, element, depth);
                }
                put_tagged(out, ARRAY, &content);
            }
            _ => self.put(out, property),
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
        for (name, member) in members.filter(|(_, member)| self.is_natural() || !member.unindexed) {
            put_escaped(&mut content, name.as_bytes());
            self.put_nested(&mut content, &member, depth + 1);
        }
        content
    }

    /// The tags of the codes that a range filter with the bound `code` can reach.
    pub fn reach(&self, code: &[u8]) -> Range<u8> {
        match code.first() {
            Some(&tag) if self.is_natural() => tag..tag.saturating_add(1),
            _ => NULL..AFTER,
        }
    }

    /// The tags of the codes that can be other than some value. As in SQL, null is naturally not.
    pub fn unequal(&self) -> Range<u8> {
        NULL + u8::from(self.is_natural())..AFTER
    }
}

/// The codes of the texts that may spell a number or a time lie between these.
pub const SPELLED: Range<[u8; 2]> = [TEXT, b'-']..[TEXT, b'9' + 1];

/// Today's code for what format version 1 gave the whole code `old`, if that differs. Cursors hold such codes.
pub fn renewed(old: &[u8]) -> Option<Vec<u8>> {
    match *old {
        [OLD_TIME, ref micros @ ..] => Some([&[TIME], micros, &[0, 0]].concat()),
        [NUMBER, _, _, _, _, _, _, _, _, high, low] => {
            let excess = Some(u16::from_be_bytes([high, low])).filter(|&it| it < LEAST_EXCESS)?;
            Some([old.get(..9)?, &Number::above(0.0, excess, false).excess.to_be_bytes()].concat())
        }
        _ => None,
    }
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
        INTEGER | OLD_TIME | DOUBLE => 9,
        TIME => 11,
        NUMBER => match u16::from_be_bytes(*bytes.get(9..)?.first_chunk()?) {
            excess @ LEAST_EXCESS.. if excess & 1 == 1 => {
                11 + number::digits_len(bytes.get(11..)?)?
            }
            _ => 11,
        },
        GEO_POINT => 17,
        TEXT | BLOB | USER | KEY | ENTITY | ARRAY => crate::bytes::find_zero(bytes)? + 1,
        _ => return None,
    };
    (len <= bytes.len()).then_some(len)
}

/// The bytes of the string or blob that `code`, which may be cut, is of.
pub fn text_of(code: &[u8]) -> Option<Cow<'_, [u8]>> {
    let escaped = code.strip_prefix(&[TEXT])?;
    let escaped = escaped.strip_suffix(&[0]).unwrap_or(escaped);
    if !escaped.contains(&1) {
        return Some(escaped.into());
    }
    let mut bytes = escaped.iter();
    let next = || {
        bytes.next().and_then(|&it| if it == 1 { bytes.next()?.checked_sub(1) } else { Some(it) })
    };
    Some(std::iter::from_fn(next).collect())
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
