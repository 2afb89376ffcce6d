//! Chooses each column's type from all of its cells.
//!
//! A column has a type only if every cell fits it with nothing lost, and is otherwise text.

use anyhow::{Result, bail};

use super::cells::Reading;
use super::dates::DateOrder;
use super::evidence::{Evidence, Example, Tally};
use super::numbers::DecimalMark;
use super::options::{TableOptions, Type};

/// What a file's columns show together, each by way of writing: whether one of them fits it alone.
pub struct Conventions<'a> {
    options: &'a TableOptions,
    delimiter: u8,
    marks: [bool; 2],
    orders: [bool; 2],
}

/// How a column is read, and what the user should know about that.
pub struct Decision {
    pub reading: Reading,
    pub remarks: Vec<String>,
}

impl<'a> Conventions<'a> {
    pub fn of<'b>(
        columns: impl Iterator<Item = &'b Evidence>,
        options: &'a TableOptions,
        delimiter: u8,
    ) -> Self {
        let mut conventions = Self { options, delimiter, marks: [false; 2], orders: [false; 2] };
        for column in columns {
            for way in 0..2 {
                let (this, other) = (&column.numbers[way], &column.numbers[1 - way]);
                conventions.marks[way] |=
                    this.tally.is_full() && this.needs_double && !other.tally.is_full();
                conventions.orders[way] |=
                    column.dates[way].is_full() && !column.dates[1 - way].is_full();
            }
        }
        conventions
    }

    /// The mark by which to read a cell such as `1.234`. No column may speak against it, and two of
    /// three things must speak for it: another column, the delimiter, and that the cell has that mark.
    fn settle_mark(&self, doubtful: &Example) -> Option<DecimalMark> {
        DecimalMark::BOTH.into_iter().find(|&mark| {
            let votes = [
                self.marks[mark as usize],
                (self.delimiter == b';') == (mark == DecimalMark::Comma),
                doubtful.quoted.contains(mark.character()),
            ];
            !self.marks[1 - mark as usize] && votes.into_iter().filter(|&vote| vote).count() >= 2
        })
    }
}

impl Evidence {
    /// Fails, with the line to blame, if the column can be read in two ways.
    pub fn decide(&self, conventions: &Conventions<'_>) -> Result<Decision> {
        let plainly = |reading| Ok(Decision { reading, remarks: Vec::new() });
        match self.declared {
            Some(Type::String) => plainly(Reading::String),
            Some(Type::Boolean) => plainly(Reading::Boolean),
            Some(Type::Key) => plainly(Reading::Key),
            Some(Type::Blob) => plainly(Reading::Blob),
            Some(Type::Json) => plainly(Reading::Json),
            Some(Type::Integer | Type::Double) => self.decide_number(conventions),
            Some(Type::Timestamp) => self.decide_date(conventions),
            None if self.booleans.is_full() => plainly(Reading::Boolean),
            None if self.numbers.iter().any(|way| way.tally.is_full() && way.has_digits) => {
                self.decide_number(conventions)
            }
            None if self.dates.iter().any(Tally::is_full) => self.decide_date(conventions),
            None => {
                // A column that mostly has another type is worth a word.
                let tallies = self
                    .numbers
                    .iter()
                    .map(|way| &way.tally)
                    .chain(&self.dates)
                    .chain([&self.booleans]);
                let nearest = tallies
                    .filter(|tally| tally.fits >= tally.misfits)
                    .max_by_key(|tally| tally.fits);
                Ok(text_because(nearest.and_then(|tally| tally.first_misfit.as_ref()), ""))
            }
        }
    }

    fn decide_number(&self, conventions: &Conventions<'_>) -> Result<Decision> {
        let [by_point, by_comma] = &self.numbers;
        let mark = match (conventions.options.decimal, &self.doubtful_number) {
            (Some(given), _) => given,
            (None, Some(doubtful)) if by_point.tally.is_full() && by_comma.tally.is_full() => {
                // In a column of integers, `1.000` is no likelier to be one than a thousand.
                let is_plausible = |mark: &DecimalMark| {
                    self.declared != Some(Type::Integer)
                        || !doubtful.quoted.contains(mark.character())
                };
                let Some(mark) = conventions.settle_mark(doubtful).filter(is_plausible) else {
                    bail!(
                        "line {}: {} is either a fraction or thousands; give --decimal point or --decimal comma",
                        doubtful.line,
                        doubtful.quoted
                    )
                };
                mark
            }
            _ if by_comma.tally.misfits < by_point.tally.misfits => {
                // Where a comma is not expected, `1,2` may be a list.
                let [has_points, has_commas] = conventions.marks;
                let misfit = by_point.tally.first_misfit.as_ref();
                match (conventions.delimiter, misfit) {
                    _ if self.declared.is_some() => {}
                    (b';', _) if has_commas || !has_points => {}
                    _ if has_points || !has_commas => {
                        return Ok(text_because(
                            misfit,
                            "; --decimal comma reads that as a number",
                        ));
                    }
                    (b',', Some(Example { line, quoted })) => bail!(
                        "line {line}: {quoted} is either a number or text; give --decimal comma, or --decimal point to keep it as text"
                    ),
                    _ => {}
                }
                DecimalMark::Comma
            }
            _ => DecimalMark::Point,
        };
        let way = &self.numbers[mark as usize];
        let reading = match self.declared {
            Some(Type::Integer) => Reading::Integer(mark),
            Some(_) => Reading::Double(mark),
            None if !way.tally.is_full() => {
                return Ok(text_because(way.tally.first_misfit.as_ref(), ""));
            }
            None if !way.needs_double => Reading::Integer(mark),
            None if way.too_long_for_double.is_some() => {
                return Ok(text_because(
                    way.too_long_for_double.as_ref(),
                    ", which a double cannot hold",
                ));
            }
            None => Reading::Double(mark),
        };
        let remarks = [
            (reading == Reading::Double(DecimalMark::Comma)).then_some("with a decimal comma"),
            way.has_groups.then_some("with thousands marked"),
        ];
        Ok(Decision { reading, remarks: remarks.into_iter().flatten().map(String::from).collect() })
    }

    fn decide_date(&self, conventions: &Conventions<'_>) -> Result<Decision> {
        const WAY_OUT: &str =
            "give --dates day-first or --dates month-first, or keep it as text with --type";
        let [day_first, month_first] = &self.dates;
        let order = match (conventions.options.dates, &self.short_year, &self.doubtful_date) {
            (Some(given), ..) => given,
            (None, Some(Example { line, quoted }), _) => {
                bail!(
                    "line {line}: {quoted} looks like a date with a year of two digits; {WAY_OUT}"
                )
            }
            (None, _, Some(Example { line, quoted }))
                if day_first.is_full() && month_first.is_full() =>
            {
                match conventions.orders {
                    [true, false] => DateOrder::DayFirst,
                    // Those who write dates with points do not put the month first.
                    [false, true] if !quoted.contains('.') => DateOrder::MonthFirst,
                    _ => bail!(
                        "line {line}: {quoted} is a date with either the day or the month first; {WAY_OUT}"
                    ),
                }
            }
            _ if month_first.misfits < day_first.misfits => DateOrder::MonthFirst,
            _ => DateOrder::DayFirst,
        };
        let way = &self.dates[order as usize];
        if self.declared.is_none() && !way.is_full() {
            return Ok(text_because(way.first_misfit.as_ref(), ""));
        }
        let order_matters =
            self.doubtful_date.is_some() || day_first.misfits != month_first.misfits;
        let zone = conventions
            .options
            .time_zone
            .as_ref()
            .and_then(|zone| zone.iana_name())
            .unwrap_or("UTC");
        let remarks = [
            order_matters.then(|| {
                if order == DateOrder::DayFirst { "day first" } else { "month first" }.into()
            }),
            self.has_date_without_zone.then(|| format!("in {zone}")),
        ];
        Ok(Decision {
            reading: Reading::Timestamp(order),
            remarks: remarks.into_iter().flatten().collect(),
        })
    }
}

fn text_because(misfit: Option<&Example>, more: &str) -> Decision {
    let remark =
        misfit.map(|Example { line, quoted }| format!("since line {line} has {quoted}{more}"));
    Decision { reading: Reading::String, remarks: remark.into_iter().collect() }
}
