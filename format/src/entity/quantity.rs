//! Decimals and times that are stored as text, so that they lose nothing, and compare as what they spell.
//!
//! A meaning marks such a text. Text without one is only text, whatever it looks like.
//!
//! Serde says only that a `Decimal` or a `DateTime` is text, so such types are known by their names.

use std::borrow::Cow;
use std::num::NonZeroU32;

pub use bigdecimal::BigDecimal;
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, civil};

use super::scalars::EPOCH;
use super::{Properties, Property, Value};

const fn meaning(number: u32) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(number - 1)
}

/// The meaning of an embedded entity that is App Engine's legacy user.
pub const USER: NonZeroU32 = meaning(20);
/// The meaning of a text that is an exact number.
pub const DECIMAL: NonZeroU32 = meaning(19_201);
/// The meaning of a text that is a time or a duration.
pub const TIME: NonZeroU32 = meaning(19_202);
/// The same, for one that serde knows as a tuple of integers.
pub const TIME_PARTS: NonZeroU32 = meaning(19_203);

/// These bound the cost of arithmetic on a decimal.
const MAX_DECIMAL_BYTES: usize = 1000;
const MAX_EXPONENT_DIGITS: usize = 3;

/// Where a time lies that has a sign, and a year that cannot be read: beyond all others.
const FAR_NANOS: i128 = 1 << 72;

/// What a value stands for in comparisons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Quantity<'a> {
    /// A text for which [`is_decimal`] holds. A duration is its seconds.
    Decimal(Cow<'a, str>),
    /// The nanoseconds since 1970.
    Time(i128),
}

/// What `property` stands for, if it is a marked text, or is how serde gives a `SystemTime` or a `Duration`.
#[inline]
pub fn of<'a>(property: &'a Property<'_>) -> Option<Quantity<'a>> {
    match (&property.value, property.meaning) {
        (Value::String(text), Some(DECIMAL)) => {
            is_decimal(text).then(|| Quantity::Decimal(Cow::Borrowed(text)))
        }
        (Value::String(text), Some(TIME | TIME_PARTS)) => of_time_text(text),
        (Value::Entity(embedded), None) if embedded.key.is_none() => of_std(&embedded.properties),
        _ => None,
    }
}

/// The nanoseconds since 1970 of a timestamp, of any other value that stands for a time, or of text that spells one.
pub fn nanos_of(property: &Property<'_>) -> Option<i128> {
    match (&property.value, of(property)) {
        (Value::Timestamp(time), _) => Some(1000 * i128::from(time.unix_micros())),
        (_, Some(Quantity::Time(nanos))) => Some(nanos),
        (Value::String(text), None) => spelled_time(text),
        _ => None,
    }
}

pub(crate) fn of_time_text(text: &str) -> Option<Quantity<'static>> {
    let duration = || Some(seconds(read_duration(text)?.as_nanos()));
    read_time(text).map(Quantity::Time).or_else(duration)
}

fn of_std(fields: &Properties) -> Option<Quantity<'static>> {
    let nanos = |secs, nanos| {
        Some(1_000_000_000 * i128::from(fields.get_i64(secs)?) + i128::from(fields.get_i64(nanos)?))
    };
    let time = nanos("secs_since_epoch", "nanos_since_epoch").map(Quantity::Time);
    time.or_else(|| nanos("secs", "nanos").map(seconds)).filter(|_| fields.len() == 2)
}

fn seconds(nanos: i128) -> Quantity<'static> {
    Quantity::Decimal(BigDecimal::from((nanos, 9)).normalized().to_plain_string().into())
}

/// `text` with `meaning`.
pub fn marked<'a>(text: impl Into<Cow<'a, str>>, meaning: NonZeroU32) -> Property<'a> {
    Property { value: Value::String(text.into()), unindexed: false, meaning: Some(meaning) }
}

/// The shortest number that gives `double`. Of two that are as near it is the even one, as in JSON and Python, and unlike in `Display`.
pub fn shortest(double: f64) -> String {
    zmij::Buffer::new().format(double).to_owned()
}

/// `value` as a decimal, if it is a finite number or spells one. A double gives the [`shortest`].
pub fn to_decimal(value: &Value<'_>) -> Option<Property<'static>> {
    let text = match value {
        Value::Integer(integer) => integer.to_string(),
        Value::Double(double) => {
            shortest(*double).parse::<BigDecimal>().ok()?.normalized().to_plain_string()
        }
        Value::String(text) => text.to_string(),
        _ => return None,
    };
    is_decimal(&text).then(|| marked(text, DECIMAL))
}

/// Whether `double`, which is the nearest to the number in `text`, would give another as a [decimal](to_decimal).
#[inline]
pub fn is_rounded(text: &str, double: f64) -> bool {
    let is_short =
        text.len() <= f64::DIGITS as usize && (double.is_normal() || !text.contains(['e', 'E']));
    !is_short && significant_digits(text) != significant_digits(&shortest(double))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.chars().take_while(|it| !matches!(it, 'e' | 'E'));
    String::from_iter(mantissa.filter(char::is_ascii_digit)).trim_matches('0').to_owned()
}

/// Whether a text that starts so could spell a number or a time.
#[inline(always)]
pub fn may_spell_one(text: &[u8]) -> bool {
    matches!(text, [b'0'..=b'9' | b'-', ..])
}

/// Whether `text` reads as a number. Unmarked, it is only text.
#[inline]
pub fn spells_number(text: &str) -> bool {
    may_spell_one(text.as_bytes()) && is_plain_decimal(text)
}

/// The nanoseconds since 1970 that `text` reads as, if any.
#[inline]
pub fn spelled_time(text: &str) -> Option<i128> {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', ..]).then(|| read_time(text))?
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is a number as programs write one, with no exponent. A code such as `007` is not.
pub fn is_plain_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    text.len() <= MAX_DECIMAL_BYTES
        && is_digits(whole)
        && is_digits(fraction)
        && (whole.len() == 1 || !whole.starts_with('0'))
}

/// The same, perhaps with an exponent.
pub fn is_decimal(text: &str) -> bool {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    is_plain_decimal(digits) && is_digits(exponent) && exponent.len() <= MAX_EXPONENT_DIGITS
}

/// The nanoseconds since 1970 of a date, or of a date and time, in ISO 8601. With no offset it is in UTC.
pub fn read_time(text: &str) -> Option<i128> {
    let (year, rest) = text.strip_prefix(['+', '-']).unwrap_or(text).split_once('-')?;
    let has_month_and_day = matches!(
        rest.as_bytes(),
        [b'0' | b'1', b'0'..=b'9', b'-', b'0'..=b'3', b'0'..=b'9', after @ ..]
            if !after.first().is_some_and(u8::is_ascii_digit)
    );
    (year.len() >= 4 && is_digits(year) && has_month_and_day).then_some(())?;
    let Some((date, time, offset_seconds)) = read_civil(text) else {
        return [('+', FAR_NANOS), ('-', -FAR_NANOS)]
            .into_iter()
            .find_map(|(sign, far)| text.starts_with(sign).then_some(far));
    };
    let since_epoch = date.to_datetime(time.unwrap_or_default()).duration_since(EPOCH);
    Some(since_epoch.as_nanos() - 1_000_000_000 * i128::from(offset_seconds.unwrap_or(0)))
}

/// The date, the time of day and the seconds of the offset.
pub(crate) fn read_civil(text: &str) -> Option<(civil::Date, Option<civil::Time>, Option<i32>)> {
    // The crate `time` has a space before the offset.
    let joined = match text.rsplit_once(' ') {
        Some((local, offset)) if offset.starts_with(['+', '-']) => [local, offset].concat().into(),
        _ => Cow::Borrowed(text),
    };
    let pieces = Pieces::parse(&*joined).ok()?;
    Some((pieces.date(), pieces.time(), pieces.to_numeric_offset().map(|offset| offset.seconds())))
}

pub(crate) fn read_duration(text: &str) -> Option<SignedDuration> {
    text.trim_start_matches('-').starts_with("PT").then(|| text.parse().ok())?
}
