//! Numbers as people and spreadsheets write them.

use std::borrow::Cow;

/// What comes between a number's whole part and its fraction. The other mark may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    pub fn character(self) -> char {
        if self == Self::Point { '.' } else { ',' }
    }
}

/// No-break and thin spaces, and the Swiss apostrophe.
const GROUP_MARKS: [char; 8] = ['.', ',', ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// A well-formed number.
#[derive(Debug, PartialEq)]
pub struct Number<'a> {
    is_negative: bool,
    /// Digits, or a word for a double that is not finite.
    whole: Cow<'a, str>,
    pub fraction: &'a str,
    /// With its `e`.
    pub exponent: &'a str,
    /// Whether it is written like a postal code, a telephone number or an IP address, and would lose that.
    pub looks_like_code: bool,
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// The value of a number that is spelled as a program would print it, with up to 15 digits, and
/// its number of decimals. Such digits make an exact double, so one division rounds rightly.
#[inline]
pub fn parse_plain(cell: &str) -> Option<(f64, usize)> {
    const POWERS_OF_TEN: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let bytes = cell.as_bytes();
    let magnitude = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let has_good_start = matches!(magnitude, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]);
    if !has_good_start || magnitude.len() > 15 {
        return None;
    }
    let (mut digits, mut decimals) = (0i64, 0);
    for (position, &byte) in (1..).zip(magnitude) {
        match byte {
            b'0'..=b'9' => digits = 10 * digits + i64::from(byte - b'0'),
            b'.' if decimals == 0 && position < magnitude.len() => {
                decimals = magnitude.len() - position
            }
            _ => return None,
        }
    }
    let value = digits as f64 / POWERS_OF_TEN[decimals];
    Some((if magnitude.len() < bytes.len() { -value } else { value }, decimals))
}

pub fn parse(cell: &str, mark: DecimalMark) -> Option<Number<'_>> {
    let magnitude = cell.strip_prefix(['-', '−', '+']).unwrap_or(cell);
    let has_plus = cell.starts_with('+');
    let (leading, mut rest) = split_digits(magnitude);
    let mut number = Number {
        is_negative: magnitude.len() < cell.len() && !has_plus,
        whole: leading.into(),
        fraction: "",
        exponent: "",
        looks_like_code: leading.len() > 1 && leading.starts_with('0'),
    };
    if matches!(magnitude, "NaN" | "nan" | "Infinity" | "inf") {
        return Some(Number { whole: magnitude.into(), ..number });
    }
    let group_mark =
        rest.chars().next().filter(|&next| next != mark.character() && GROUP_MARKS.contains(&next));
    while let Some(after) = group_mark.and_then(|group_mark| rest.strip_prefix(group_mark)) {
        let group;
        (group, rest) = split_digits(after);
        if group.len() != 3 || !(1..=3).contains(&leading.len()) || leading.starts_with('0') {
            return None;
        }
        number.whole.to_mut().push_str(group);
    }
    if let Some(after) = rest.strip_prefix(mark.character()) {
        (number.fraction, rest) =
            Some(split_digits(after)).filter(|(digits, _)| !digits.is_empty())?;
    }
    if let Some(after) = rest.strip_prefix(['e', 'E']) {
        after.parse::<i16>().ok()?;
        (number.exponent, rest) = (rest, "");
    }
    number.looks_like_code |= (has_plus || group_mark == Some(' ')) && number.is_whole()
        || group_mark == Some('.')
            && cell.split('.').filter(|part| part.parse::<u8>().is_ok()).count() == 4;
    (rest.is_empty() && !(number.whole.is_empty() && number.fraction.is_empty())).then_some(number)
}

impl Number<'_> {
    /// Whether it is NaN or an infinity.
    #[inline]
    pub fn is_word(&self) -> bool {
        self.whole.starts_with(|first: char| first.is_ascii_alphabetic())
    }

    /// Whether it is written as an integer.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_empty() && !self.is_word()
    }

    /// Its value, if that is an integer of 64 bits, however it is written.
    #[inline]
    pub fn integer(&self) -> Option<i64> {
        if !self.exponent.is_empty() {
            let point = self.whole.len().saturating_add_signed(self.exponent[1..].parse().ok()?);
            let mut fraction = self.whole.bytes().chain(self.fraction.bytes()).skip(point);
            let exact = |value: &f64| value.abs() < 1e15 && fraction.all(|digit| digit == b'0');
            return self.double().filter(exact).map(|value| value as i64);
        }
        let magnitude = i128::from(self.whole.parse::<u64>().ok()?);
        let value = if self.is_negative { -magnitude } else { magnitude };
        value.try_into().ok().filter(|_| self.fraction.bytes().all(|digit| digit == b'0'))
    }

    /// Its digits with a point, and no marks between thousands.
    #[inline]
    pub fn plain(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        let whole = if self.whole.is_empty() { "0" } else { &self.whole };
        let point = if self.fraction.is_empty() { "" } else { "." };
        [sign, whole, point, self.fraction, self.exponent].concat()
    }

    /// The nearest double, unless it is too large for one.
    #[inline]
    pub fn double(&self) -> Option<f64> {
        self.plain().parse().ok().filter(|value: &f64| value.is_finite() || self.is_word())
    }

    /// Whether it is a double's own digits, or has no more than tell doubles apart.
    #[inline]
    pub fn fits_double(&self) -> bool {
        if self.exponent.is_empty()
            && self.whole.len() <= 15
            && self.fraction.len() + self.whole.len() <= 17
        {
            return true;
        }
        let digits = [&self.whole, self.fraction].concat();
        let digits = digits.trim_matches('0');
        self.double().is_some_and(|value| match digits.len() {
            0 => true,
            1..=17 if !self.is_whole() && self.whole.len() <= 15 => value != 0.0,
            len => {
                len < 100
                    && format!("{:.*e}", len - 1, value.abs()).replace('.', "").starts_with(digits)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::*;

    #[test]
    fn numbers_are_read_under_their_mark() {
        for (cell, point, comma) in [
            ("5", Some(5.0), Some(5.0)),
            ("−7.25", Some(-7.25), None),
            (".5", Some(0.5), None),
            ("12,5", None, Some(12.5)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1234,567", None, Some(1234.567)),
            ("1,234,567.5", Some(1_234_567.5), None),
            ("1.234,5", None, Some(1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("1'234.5", Some(1234.5), None),
            ("1,5E+3", None, Some(1500.0)),
            ("-inf", Some(f64::NEG_INFINITY), Some(f64::NEG_INFINITY)),
        ] {
            let read = |mark| parse(cell, mark).and_then(|number| number.double());
            assert_eq!((read(Point), read(Comma)), (point, comma), "{cell}");
        }
        for cell in [
            "",
            "-",
            "5.",
            "e5",
            "1e",
            "1e999",
            "1.2.3",
            "1,23,456",
            "1,234 567",
            "0x10",
            "5 kg",
            "１２",
        ] {
            assert_eq!(parse(cell, Point).and_then(|number| number.double()), None, "{cell}");
        }
    }

    #[test]
    fn the_plain_reading_agrees_with_the_full_one() {
        let (mut random, mut plain) = (fastrand::Rng::with_seed(5), 0);
        for round in 0..50_000 {
            let character = |_| char::from(*random.choice(b"0012345678999.-").unwrap());
            let cell: String = (0..=round % 17).map(character).collect();
            let Some((value, decimals)) = parse_plain(&cell) else { continue };
            let full = parse(&cell, Point).unwrap();
            assert_eq!(
                (full.double().map(f64::to_bits), full.is_whole()),
                (Some(value.to_bits()), decimals == 0),
                "{cell}"
            );
            assert!(full.fits_double() && !full.looks_like_code, "{cell}");
            plain += 1;
        }
        assert!(plain > 10_000);
    }

    #[test]
    fn an_integer_keeps_every_digit_or_is_none() {
        let integer = |cell| parse(cell, Point).unwrap().integer();
        assert_eq!(integer("-9223372036854775808"), Some(i64::MIN));
        assert_eq!((integer("12.0"), integer("1.2e3")), (Some(12), Some(1200)));
        for cell in ["9223372036854775808", "12.5", "1.23457E+18", "NaN"] {
            assert_eq!(integer(cell), None, "{cell}");
        }
    }
}
