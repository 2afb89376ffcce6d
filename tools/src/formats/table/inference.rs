//! Chooses each column's type from all of its cells. A column has a type only if every cell fits it,
//! and is otherwise text.

use anyhow::{Result, bail};

use super::cells::{self, Reading};
use super::dates::{self, DateOrder};
use super::layout::Layout;
use super::numbers::{self, DecimalMark, Number};
use super::options::TableOptions;
use crate::formats::Type;
use crate::streams::output::quoted_start;

/// What the first cell of its sort is noted for. The first five are the cells that rule a reading out.
#[derive(Clone, Copy)]
enum Sign {
    NoPointNumber,
    NoCommaNumber,
    NotDayFirst,
    NotMonthFirst,
    NoBoolean,
    NotYearFirst,
    NoValue,
    Placeholder,
    Quoted,
    BareNumber,
    /// A number that is no version and no code: negative, or with a fraction such as `.05`.
    PlainlyNumber,
    NumberByEachMark,
    PaddedFraction,
    BareExponent,
    TooManyDigits,
    DateByEachOrder,
    ShortYear,
    EitherCentury,
    UnlikelyYear,
    NoZone,
}

use Sign::*;

const MARKS: [Sign; 2] = [NoPointNumber, NoCommaNumber];
const ORDERS: [Sign; 2] = [NotDayFirst, NotMonthFirst];

/// What a column's cells have shown.
#[derive(Default)]
pub struct Evidence {
    declared: Option<Type>,
    order: Option<DateOrder>,
    /// How many hold anything.
    pub cells: u64,
    has_values: bool,
    /// A bit for each [`Sign`], and its line and text.
    seen: u32,
    examples: [(u64, String); NoZone as usize + 1],
    has_digits: bool,
    needs_double: [bool; 2],
    /// A bit for each number of decimals, and for each first and last number of a date with a short year.
    decimals: u128,
    date_ends: [u128; 2],
}

/// What a file's columns show together.
pub struct Conventions<'a> {
    options: &'a TableOptions,
    layout: &'a Layout,
    /// Whether some column can be read with each mark, and with each order, and not with the other.
    marks: [bool; 2],
    orders: [bool; 2],
    leaves_numbers_bare: bool,
}

impl<'a> Conventions<'a> {
    pub fn of(columns: &[Evidence], options: &'a TableOptions, layout: &'a Layout) -> Self {
        let showing = |ways: [Sign; 2], way: usize| {
            columns.iter().filter(move |it| it.fits(ways[way]) && it.has(ways[1 - way]))
        };
        Self {
            options,
            layout,
            marks: [0, 1].map(|way| showing(MARKS, way).any(|it| it.needs_double[way])),
            orders: [0, 1].map(|way| showing(ORDERS, way).count() > 0),
            leaves_numbers_bare: columns.iter().any(|it| it.has(BareNumber) && it.is_number()),
        }
    }
}

impl Evidence {
    pub fn new(declared: Option<Type>, options: &TableOptions) -> Self {
        let mut evidence = Self { declared, order: options.dates, ..Self::default() };
        // A flag rules the other way out. The first order then stands for the one that is given.
        options.decimal.inspect(|&mark| evidence.note(MARKS[1 - mark as usize], 0, ""));
        options.dates.inspect(|_| evidence.note(NotMonthFirst, 0, ""));
        evidence
    }

    #[inline]
    fn has(&self, sign: Sign) -> bool {
        self.seen & 1 << sign as u32 != 0
    }

    fn fits(&self, misfit: Sign) -> bool {
        self.has_values && !self.has(misfit)
    }

    fn is_number(&self) -> bool {
        self.has_digits && MARKS.into_iter().any(|misfit| self.fits(misfit))
    }

    #[inline]
    fn note(&mut self, sign: Sign, line: u64, cell: &str) {
        if !self.has(sign) {
            self.seen |= 1 << sign as u32;
            self.examples[sign as usize] = (line, quoted_start(cell));
        }
    }

    /// Takes in a cell that is not empty.
    #[inline]
    pub fn observe(&mut self, line: u64, cell: &str, is_quoted: bool) {
        const NOTHING_FITS: u32 = (1 << NotYearFirst as u32) - 1;
        self.cells += 1;
        if self.seen & NOTHING_FITS == NOTHING_FITS {
            return;
        }
        // Once such a number has been seen, another changes little.
        if let (true, Some((_, decimals))) = (self.has(BareNumber), numbers::parse_plain(cell))
            && !is_quoted
            && (decimals == 0 || self.has(NoCommaNumber) && self.needs_double[0])
        {
            return self.observe_fraction(line, cell, &cell[cell.len() - decimals..]);
        }
        self.observe_any(line, cell.trim(), is_quoted);
    }

    fn observe_any(&mut self, line: u64, cell: &str, is_quoted: bool) {
        match cell.len() < 10 {
            true if cells::means_no_value(cell) => return self.note(NoValue, line, cell),
            true if cells::is_placeholder(cell) => return self.note(Placeholder, line, cell),
            _ => {}
        }
        self.has_values = true;
        // A comma is reason enough for quotes.
        if is_quoted && !cell.contains(',') {
            self.note(Quoted, line, cell);
        }
        if !self.has(NoBoolean) && cells::boolean(cell, false).is_none() {
            self.note(NoBoolean, line, cell);
        }
        if !(self.has(NoPointNumber) && self.has(NoCommaNumber)) {
            self.observe_number(line, cell, is_quoted);
        }
        if !(self.has(NotDayFirst) && self.has(NotMonthFirst)) {
            self.observe_date(line, cell);
        }
    }

    fn observe_number(&mut self, line: u64, cell: &str, is_quoted: bool) {
        let mut readings = 0;
        let is_sound = |number: &Number<'_>| {
            let is_in_range = if number.is_whole() {
                number.integer().is_some()
            } else {
                number.exponent.is_empty() || number.double().is_some()
            };
            is_in_range && !number.looks_like_code
        };
        for (way, mark) in DecimalMark::BOTH.into_iter().enumerate() {
            let number = (!self.has(MARKS[way])).then(|| numbers::parse(cell, mark)).flatten();
            let Some(number) = number.filter(|it| self.declared.is_some() || is_sound(it)) else {
                self.note(MARKS[way], line, cell);
                continue;
            };
            readings += 1;
            self.has_digits |= !number.is_word();
            self.needs_double[way] |= !number.is_whole();
            let has_signed_exponent = number.exponent.contains(['+', '-']);
            for (sign, holds) in [
                (BareNumber, !is_quoted),
                (PlainlyNumber, has_signed_exponent || number.is_word()),
                (
                    BareExponent,
                    !number.exponent.is_empty()
                        && !has_signed_exponent
                        && number.fraction.is_empty(),
                ),
                (TooManyDigits, !number.is_word() && !number.fits_double()),
                (NumberByEachMark, readings == 2 && cell.contains(['.', ','])),
            ] {
                holds.then(|| self.note(sign, line, cell));
            }
            self.observe_fraction(line, cell, number.fraction);
        }
    }

    #[inline]
    fn observe_fraction(&mut self, line: u64, cell: &str, fraction: &str) {
        self.decimals |= 1 << fraction.len().min(127);
        if cell.starts_with('-')
            || fraction.starts_with('0') && fraction.bytes().any(|digit| digit != b'0')
        {
            self.note(PlainlyNumber, line, cell);
        } else if fraction.len() > 1 && fraction.ends_with('0') {
            self.note(PaddedFraction, line, cell);
        }
    }

    #[inline(always)]
    fn observe_date(&mut self, line: u64, cell: &str) {
        let orders = [self.order.unwrap_or(DateOrder::DayFirst), DateOrder::MonthFirst];
        let moments = match dates::parse_iso(cell) {
            Some(moment) => [Some(moment); 2],
            None => {
                [0, 1].map(|way| dates::parse(cell, orders[way]).filter(|_| !self.has(ORDERS[way])))
            }
        };
        let misfits = ORDERS.into_iter().zip(moments).filter(|(_, moment)| moment.is_none());
        misfits.for_each(|(sign, _)| self.note(sign, line, cell));
        let Some(moment) = moments[0].or(moments[1]) else { return };
        let (year, is_short) = (moment.civil.year(), moment.has_short_year);
        if is_short {
            self.date_ends[0] |= 1 << moment.civil.day();
            self.date_ends[1] |= 1 << (year % 100);
        }
        for (sign, holds) in [
            (DateByEachOrder, matches!(moments, [Some(one), Some(other)] if one != other)),
            (
                NotYearFirst,
                !(is_short
                    && cell.contains('/')
                    && dates::parse(cell, DateOrder::YearFirst).is_some()),
            ),
            (ShortYear, is_short),
            (EitherCentury, is_short && year >= 2040),
            // The first and the last year stand for "always" and "never".
            (UnlikelyYear, !matches!(year, 1 | 1600..=2200 | 9999)),
            (NoZone, moment.offset.is_none()),
        ] {
            holds.then(|| self.note(sign, line, cell));
        }
    }

    /// How the column is read, and what the user should know about that. Fails, with the line to blame
    /// and a flag for the column at `position`, if it can be read in two ways.
    pub fn decide(
        &self,
        file: &Conventions<'_>,
        position: usize,
    ) -> Result<(Reading, Vec<String>)> {
        let is_date = ORDERS.into_iter().any(|misfit| self.fits(misfit));
        let is_quoted_text = self.has(Quoted) && !is_date && file.leaves_numbers_bare;
        // If neither way fits, it is the one that went further.
        let further = |[one, other]: [Sign; 2]| {
            let reach =
                |sign| if self.has(sign) { self.examples[sign as usize].0 } else { u64::MAX };
            usize::from(reach(other) > reach(one))
        };
        let (mut mark, mut order) = (further(MARKS), further(ORDERS));
        let mut value_type = match self.declared {
            Some(declared) => declared,
            None if is_quoted_text => Type::String,
            None if self.fits(NoBoolean) => Type::Boolean,
            None if self.is_number() => Type::Integer,
            None if is_date => Type::Timestamp,
            None => Type::String,
        };
        if matches!(value_type, Type::Integer | Type::Double | Type::Decimal) {
            mark = self.settle_mark(file, mark)?;
            if self.declared.is_none() && self.needs_double[mark] {
                value_type = Type::Double;
            }
        } else if value_type == Type::Timestamp && self.order.is_none() {
            order = self.settle_order(file, order)?;
        }
        if self.declared.is_none() && value_type != Type::String {
            self.check_lossless(value_type, position, file.layout.is_export)?;
        }
        let order = self.order.unwrap_or(DateOrder::BOTH[order]);
        let reading = Reading { value_type, mark: DecimalMark::BOTH[mark], order };
        Ok((reading, self.remarks(reading, file)))
    }

    fn stop<T>(&self, sign: Sign, doubt: impl std::fmt::Display) -> Result<T> {
        let (line, cell) = &self.examples[sign as usize];
        bail!("line {line}: {cell} {doubt}")
    }

    fn settle_mark(&self, file: &Conventions<'_>, fitting: usize) -> Result<usize> {
        let ([shows_point, shows_comma], delimiter) = (file.marks, file.layout.dialect.delimiter);
        let expects_comma = !shows_point && (shows_comma || delimiter == b';');
        if !self.has(NumberByEachMark) || !MARKS.into_iter().all(|misfit| self.fits(misfit)) {
            let is_usual = delimiter == b';' || expects_comma && delimiter != b',';
            return match fitting == 0 || is_usual || self.declared.is_some() || file.options.decimal.is_some() {
                true => Ok(fitting),
                false => self.stop(NoPointNumber, "is either a number or text; give --decimal comma, or --decimal point to keep it as text"),
            };
        }
        // The cell's own mark is the decimal one if the file agrees. A point is never taken for thousands.
        let may_be_fraction = self.declared != Some(Type::Integer);
        match self.examples[NumberByEachMark as usize].1.contains(',') {
            false if may_be_fraction && !shows_comma && !expects_comma => Ok(0),
            true if may_be_fraction && expects_comma && delimiter != b',' => Ok(1),
            true if shows_point && !shows_comma && delimiter != b';' => Ok(0),
            _ => self.stop(
                NumberByEachMark,
                "is either a fraction or thousands; give --decimal point or --decimal comma",
            ),
        }
    }

    fn settle_order(&self, file: &Conventions<'_>, fitting: usize) -> Result<usize> {
        const WAY_OUT: &str =
            "give --dates day-first, month-first or year-first, or keep it as text with --type";
        let is_open =
            self.has(DateByEachOrder) && ORDERS.into_iter().all(|misfit| self.fits(misfit));
        let order = match file.orders {
            _ if !is_open => fitting,
            [true, false] => 0,
            // Those who write dates with points do not put the month first.
            [false, true] if !self.examples[DateByEachOrder as usize].1.contains('.') => 1,
            _ => {
                return self.stop(
                    DateByEachOrder,
                    format_args!("is a date with either the day or the month first; {WAY_OUT}"),
                );
            }
        };
        // Days vary more than years do.
        let [firsts, lasts] = self.date_ends.map(u128::count_ones);
        if self.fits(NotYearFirst) && firsts <= lasts {
            self.stop(
                ShortYear,
                format_args!("is a date with its year either first or last; {WAY_OUT}"),
            )
        } else if self.has(EitherCentury) {
            self.stop(
                EitherCentury,
                format_args!("may be in either century; to read years as 1969 to 2068, {WAY_OUT}"),
            )
        } else {
            Ok(order)
        }
    }

    /// Fails if a cell that fits `value_type` may mean something that the type would lose.
    fn check_lossless(&self, value_type: Type, position: usize, is_export: bool) -> Result<()> {
        let may_be_code = value_type == Type::Double && !self.has(PlainlyNumber);
        let has_uneven_fractions = (self.decimals >> 1).count_ones() > 1;
        let doubts = [
            (
                PaddedFraction,
                may_be_code && has_uneven_fractions,
                "may be a version, whose last 0 counts",
            ),
            (BareExponent, may_be_code && self.decimals <= 1, "may be a code"),
            (TooManyDigits, value_type == Type::Double, "has more digits than a double holds"),
            (UnlikelyYear, value_type == Type::Timestamp, "may be a code"),
        ];
        let flag = format!("--type {}=", position + 1);
        match doubts.into_iter().find(|&(sign, applies, _)| applies && !is_export && self.has(sign))
        {
            Some((sign, _, doubt)) => {
                self.stop(sign, format_args!("{doubt}; give {flag}string or {flag}{value_type}"))
            }
            None if self.has(Placeholder) => {
                let cell = self.examples[Placeholder as usize].1.trim_matches('`');
                self.stop(
                    Placeholder,
                    format_args!(
                        "may stand for no value; give --missing '{cell}', or {flag}string"
                    ),
                )
            }
            None => Ok(()),
        }
    }

    fn remarks(
        &self,
        Reading { value_type, mark, order }: Reading,
        file: &Conventions<'_>,
    ) -> Vec<String> {
        let example = |sign: Sign| &self.examples[sign as usize];
        if value_type == Type::String {
            // A column that began as another type is worth a word.
            let misfits = [NoPointNumber, NotDayFirst, NotMonthFirst, NoBoolean].map(example);
            let (line, cell) = misfits
                .into_iter()
                .max()
                .filter(|_| self.declared.is_none())
                .cloned()
                .unwrap_or_default();
            let first_line =
                misfits.into_iter().map(|(line, _)| *line).filter(|&line| line > 0).min();
            return Vec::from_iter(
                (first_line < Some(line) && line > 0)
                    .then(|| format!("since line {line} has {cell}")),
            );
        }
        let zone =
            file.options.time_zone.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC");
        let is_date = value_type == Type::Timestamp;
        let has_order =
            self.has(DateByEachOrder) || self.has(NotDayFirst) != self.has(NotMonthFirst);
        let first = ["day first", "month first", "year first"][order as usize];
        let remarks = [
            (matches!(value_type, Type::Double | Type::Decimal) && mark == DecimalMark::Comma)
                .then(|| "with a decimal comma".into()),
            (is_date && has_order).then(|| first.into()),
            (is_date && self.has(NoZone)).then(|| format!("in {zone}")),
            self.has(NoValue).then(|| format!("with {} as no value", example(NoValue).1)),
        ];
        remarks.into_iter().flatten().collect()
    }
}
