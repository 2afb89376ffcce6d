//! Dates and times as people and spreadsheets write them.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use kindred_db::Timestamp;

/// What the first number of a date is, where that does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(clippy::enum_variant_names, reason = "they are the values of a flag")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl DateOrder {
    pub const BOTH: [Self; 2] = [Self::DayFirst, Self::MonthFirst];
}

const EPOCH: DateTime = Date::constant(1970, 1, 1).at(0, 0, 0, 0);

/// Years of two digits below this are in the 2000s, as POSIX has it.
const CENTURY_PIVOT: i16 = 69;

/// A valid date, at midnight unless it has a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenTime {
    pub civil: DateTime,
    pub offset: Option<Offset>,
    pub has_short_year: bool,
}

impl WrittenTime {
    /// A time that `zone` skips or has twice gets the offset from before the clocks changed.
    pub fn timestamp(self, zone: &TimeZone) -> Option<Timestamp> {
        let offset =
            self.offset.unwrap_or_else(|| match zone.to_ambiguous_timestamp(self.civil).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => {
                    before
                }
            });
        let since_epoch = self.civil.duration_since(EPOCH) - offset.duration_since(Offset::UTC);
        let micros = since_epoch.as_secs() * 1_000_000
            + i64::from(since_epoch.subsec_nanos().div_euclid(1000));
        Timestamp::from_unix_micros(micros).ok()
    }
}

#[inline]
pub fn parse(cell: &str, order: DateOrder) -> Option<WrittenTime> {
    parse_iso(cell).or_else(|| parse_customary(cell, order))
}

/// The one form that needs no order.
#[inline]
pub fn parse_iso(cell: &str) -> Option<WrittenTime> {
    // ISO also allows an hour alone and leaves out hyphens, which is how many codes look.
    let bytes = cell.as_bytes();
    if bytes.get(4) != Some(&b'-') || bytes.get(13).map_or(bytes.len() != 10, |&byte| byte != b':')
    {
        return None;
    }
    let pieces = Pieces::parse(cell).ok().filter(|pieces| pieces.date().year() > 0)?;
    let offset = pieces.to_numeric_offset();
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN));
    (offset.is_some() || pieces.time_zone_annotation().is_none()).then_some(WrittenTime {
        civil,
        offset,
        has_short_year: false,
    })
}

fn parse_customary(cell: &str, order: DateOrder) -> Option<WrittenTime> {
    let time_start = cell.find(':').map_or(Some(cell.len()), |colon| cell[..colon].rfind(' '))?;
    let (date, has_short_year) = parse_date(cell[..time_start].trim_end_matches(','), order)?;
    let time = cell[time_start..].trim_start().to_ascii_uppercase();
    let (time, offset) = match time.strip_suffix("UTC").or(time.strip_suffix("GMT")) {
        Some(time) => (time, Some(Offset::UTC)),
        None => (&*time, None),
    };
    let time = time.replace([' ', '\u{202f}'], "");
    let parsed = if time.is_empty() {
        WrittenTime { civil: date.into(), offset, has_short_year }
    } else if time.ends_with('M') {
        let time = ["%I:%M:%S%p", "%I:%M%p"]
            .into_iter()
            .find_map(|form| Time::strptime(form, &time).ok())?;
        WrittenTime { civil: date.to_datetime(time), offset, has_short_year }
    } else {
        let padding = if time.find(':') == Some(1) { "0" } else { "" };
        parse_iso(&format!("{date}T{padding}{time}"))?
    };
    Some(WrittenTime { offset: parsed.offset.or(offset), has_short_year, ..parsed })
}

/// The date, and whether its year has two digits.
fn parse_date(text: &str, order: DateOrder) -> Option<(Date, bool)> {
    let separator = text.chars().find(|character| matches!(character, '/' | '.' | '-' | ' '))?;
    let mut parts = text.split(separator);
    let [first, second, third] = [parts.next()?, parts.next()?, parts.next()?];
    let month_named = |name: &str| {
        ["%b", "%B"].into_iter().find_map(|form| strtime::parse(form, name).ok()?.month())
    };
    let number = |digits: &str| {
        let is_short = digits.len() <= 2 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<i8>().ok().filter(|_| is_short)
    };
    // Version numbers have points too, but no leading zeros.
    let is_padded = text.len() == if first.len() == 4 || third.len() == 4 { 10 } else { 8 };
    let (year, month, day) = match (number(first), number(second)) {
        (Some(day), None) => (third, month_named(second)?, day),
        (None, _) if first.starts_with(char::is_alphabetic) => {
            (third, month_named(first)?, number(second.trim_end_matches(','))?)
        }
        _ if separator == ' ' || separator == '.' && third.len() != 4 && !is_padded => return None,
        (None, month) if first.len() == 4 => (first, month?, number(third)?),
        (_, month) if order == DateOrder::YearFirst => (first, month?, number(third)?),
        _ if separator == '-' && third.len() != 4 => return None,
        (Some(day), Some(month)) if order == DateOrder::DayFirst => (third, month, day),
        (month, day) => (third, month?, day?),
    };
    let is_year = matches!(year.len(), 2 | 4) && year.bytes().all(|byte| byte.is_ascii_digit());
    let full_year = match year.parse().ok().filter(|_| is_year && parts.next().is_none())? {
        full if year.len() == 4 => full,
        short if short < CENTURY_PIVOT => 2000 + short,
        short => 1900 + short,
    };
    Some((Date::new(full_year, month, day).ok().filter(|_| full_year > 0)?, year.len() == 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cell: &str, order: DateOrder) -> Option<String> {
        Some(parse(cell, order)?.timestamp(&TimeZone::UTC)?.to_string())
    }

    #[test]
    fn customary_forms_give_the_same_moment() {
        let day = [
            "2025-03-04",
            "2025/3/4",
            "04.03.2025",
            "4/3/25",
            "04-03-2025",
            "4 Mar 2025",
            "4-Mar-25",
            "March 4, 2025",
        ];
        for date in day {
            assert_eq!(
                read(date, DateOrder::DayFirst).as_deref(),
                Some("2025-03-04T00:00:00Z"),
                "{date}"
            );
            for time in [
                "09:30",
                "9:30:00",
                "9:30 am",
                "10:30:00+01:00",
                "10:30:00 +0100",
                "09:30:00.000 UTC",
            ] {
                let moment = read(&format!("{date} {time}"), DateOrder::DayFirst);
                assert_eq!(moment.as_deref(), Some("2025-03-04T09:30:00Z"), "{date} {time}");
            }
        }
        assert_eq!(
            read("3/4/2025 12:05 AM", DateOrder::MonthFirst).unwrap(),
            "2025-03-04T00:05:00Z"
        );
        assert_eq!(
            read("1969-12-31T23:59:59.9999999Z", DateOrder::DayFirst).unwrap(),
            "1969-12-31T23:59:59.999999Z"
        );
    }

    #[test]
    fn codes_versions_and_days_that_do_not_exist_are_no_dates() {
        for cell in [
            "20250304",
            "2025-03",
            "2025-02-30",
            "0000-01-01",
            "1.2.10",
            "2025.1.5",
            "12-11-10",
            "1 2 2025",
            "1/2/3",
            "1/2/2025/4",
            "09:30",
            "2025-03-04 12",
            "2025-03-04 25:00",
        ] {
            assert_eq!(DateOrder::BOTH.map(|order| read(cell, order)), [None, None], "{cell}");
        }
    }
}
