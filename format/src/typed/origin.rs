//! Recognizes the usual types for money and time, which tell serde only that they are a text or a tuple.
//!
//! They are known by the names of their types, so that none of their crates is a dependency. Should a
//! name change, its values are still stored and loaded, and the tests of those types fail.

use std::any::type_name;
use std::num::NonZeroU32;

use jiff::{SignedDuration, civil};

use crate::entity::quantity::{self, DECIMAL, TIME};

const DECIMAL_CRATES: [&str; 2] = ["rust_decimal", "bigdecimal"];
const TIME_CRATES: [&str; 3] = ["chrono", "jiff", "time"];

/// What is known of the Rust type of a value, or of a visitor.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    name: &'static str,
    /// `#[serde(transparent)]` hides the name of a `Decimal` or an `OffsetDateTime`, and not its layout.
    has_their_layout: bool,
}

impl Origin {
    #[inline]
    pub fn of<T: ?Sized>(value: &T) -> Self {
        let has_their_layout = (size_of_val(value), align_of_val(value)) == (16, 4);
        Self { name: type_name::<T>(), has_their_layout }
    }

    /// Whether it is what serde makes of a field that has `#[serde(with)]`, and so is no plain string.
    pub fn is_adapted(self) -> bool {
        self.name.contains("::__SerializeWith")
    }

    fn is_from(self, crates: &[&str]) -> bool {
        let mut paths = self.name.split(['<', '>', '&', ',', ' ']);
        paths.any(|path| path.split_once("::").is_some_and(|(first, _)| crates.contains(&first)))
    }

    pub fn is_time(self) -> bool {
        self.is_from(&TIME_CRATES)
    }

    /// The mark for a `text` that such a type gives.
    #[inline]
    pub fn meaning_of(self, text: &str) -> Option<NonZeroU32> {
        let may_be_one = text.starts_with(|first| matches!(first, '0'..='9' | '+' | '-' | 'P'));
        if !may_be_one || self.name == type_name::<String>() {
            None
        } else if quantity::is_decimal(text) {
            // The crate `time` gives a duration as its seconds.
            let is_number = self.is_from(&DECIMAL_CRATES) || self.is_time();
            // Digits alone may as well be hexadecimal.
            let is_adapted = self.is_adapted() && text.contains('.');
            (is_number || self.has_their_layout || is_adapted).then_some(DECIMAL)
        } else {
            // A `Span` has calendar units, and so no one length.
            let is_time = self.is_time() && !self.name.ends_with("::Span") || self.has_their_layout;
            ((is_time || self.is_adapted()) && quantity::of_time_text(text).is_some())
                .then_some(TIME)
        }
    }

    /// Whether a tuple of `len` integers that such a type gives may be a time or a duration.
    #[inline]
    pub fn may_give_time_parts(self, len: usize) -> bool {
        let is_named = |end| self.name.trim_end_matches('>').ends_with(end) && self.is_time();
        match len {
            2 => ["::Date", "Duration", "::TimeDelta"].into_iter().any(is_named),
            4 | 6 => is_named("Time"),
            9 => is_named("DateTime") || self.has_their_layout,
            _ => false,
        }
    }

    /// The text in ISO 8601 for such a tuple. [`time_parts`] gives it back.
    pub fn time_text(self, parts: &[i64]) -> Option<String> {
        let date = |year: i64, day: i64| {
            let first = civil::Date::new(year.try_into().ok()?, 1, 1).ok()?;
            first.with().day_of_year(day.try_into().ok()?).build().ok()
        };
        let time = |parts: &[i64]| {
            let [hour, minute, second] = parts.first_chunk()?.map(|part| i8::try_from(part).ok());
            civil::Time::new(hour?, minute?, second?, (*parts.get(3)?).try_into().ok()?).ok()
        };
        let text = match *parts {
            [year, day] if self.name.contains("::Date") => date(year, day)?.to_string(),
            [seconds, nanos] => {
                let whole = SignedDuration::from_secs(seconds);
                return Some(whole.checked_add(SignedDuration::from_nanos(nanos))?.to_string());
            }
            [_, _, _, _] => time(parts)?.to_string(),
            [year, day, ref rest @ ..] => {
                let offset = match *rest.get(4..)? {
                    [] => String::new(),
                    [0, 0, 0] => "Z".to_owned(),
                    [hours, minutes, seconds] => {
                        let sign = if hours.min(minutes).min(seconds) < 0 { '-' } else { '+' };
                        let [hours, minutes, seconds] =
                            [hours, minutes, seconds].map(i64::unsigned_abs);
                        let seconds = if seconds > 0 { &format!(":{seconds:02}") } else { "" };
                        format!("{sign}{hours:02}:{minutes:02}{seconds}")
                    }
                    _ => return None,
                };
                format!("{}{offset}", date(year, day)?.to_datetime(time(rest)?))
            }
            _ => return None,
        };
        (time_parts(&text)? == parts).then_some(text)
    }

    /// As much of `utc`, a timestamp's text, as such a visitor takes.
    pub fn trim_time(self, utc: &str) -> &str {
        match self.name.contains("::naive::") || self.name.contains("::civil::") {
            true if self.name.contains("DateVisitor") => utc.trim_end_matches("T00:00:00Z"),
            true => utc.trim_end_matches('Z'),
            false => utc,
        }
    }
}

/// The integers that the crate `time` has for a date, a time or a duration. `chrono` has the same for the last.
pub(super) fn time_parts(text: &str) -> Option<Vec<i64>> {
    let of_time = |time: civil::Time| {
        let [hour, minute, second] = [time.hour(), time.minute(), time.second()].map(i64::from);
        [hour, minute, second, time.subsec_nanosecond().into()]
    };
    if let Some(nanos) = quantity::read_duration(text).map(|duration| duration.as_nanos()) {
        let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
        return Some(vec![seconds, nanos.rem_euclid(1_000_000_000) as i64]);
    }
    let Some((date, time, offset)) = quantity::read_civil(text) else {
        return Some(of_time(text.parse().ok()?).into());
    };
    let mut parts = vec![date.year().into(), date.day_of_year().into()];
    parts.extend(time.into_iter().flat_map(of_time));
    parts.extend(
        offset.into_iter().map(i64::from).flat_map(|it| [it / 3600, it / 60 % 60, it % 60]),
    );
    Some(parts)
}
