//! What a column's cells show about its type.
//!
//! Numbers and dates can be written in two ways, so both are followed until the file shows which
//! it uses.

use super::cells::{self};
use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark, Number};
use super::options::Type;
use crate::streams::output::quoted_start;

/// After this many cells that do not fit, a type is not tried again.
const MAX_MISFITS: u64 = 16;

#[derive(Clone)]
pub(super) struct Example {
    pub line: u64,
    pub quoted: String,
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    line: u64,
    text: &'a str,
}

impl Cell<'_> {
    #[inline]
    fn note_in(self, first: &mut Option<Example>) {
        first.get_or_insert_with(|| Example { line: self.line, quoted: quoted_start(self.text) });
    }
}

/// How well one way of reading fits a column.
#[derive(Default)]
pub(super) struct Tally {
    pub fits: u64,
    pub misfits: u64,
    pub first_misfit: Option<Example>,
}

impl Tally {
    #[inline]
    fn is_open(&self) -> bool {
        self.misfits < MAX_MISFITS
    }

    pub fn is_full(&self) -> bool {
        self.fits > 0 && self.misfits == 0
    }

    #[inline]
    fn count(&mut self, cell: Cell<'_>, fits: bool) {
        if fits {
            self.fits += 1;
        } else {
            self.misfits += 1;
            cell.note_in(&mut self.first_misfit);
        }
    }
}

#[derive(Default)]
pub(super) struct NumberTally {
    pub tally: Tally,
    pub has_digits: bool,
    pub needs_double: bool,
    pub has_groups: bool,
    pub too_long_for_double: Option<Example>,
}

impl NumberTally {
    #[inline]
    fn count(&mut self, cell: Cell<'_>, number: Option<&Number<'_>>, is_declared: bool) {
        let is_sound = |number: &&Number<'_>| {
            is_declared
                || !number.looks_like_code && (!number.is_whole() || number.integer().is_some())
        };
        let number = number.filter(is_sound);
        self.tally.count(cell, number.is_some());
        if let Some(number) = number {
            self.has_digits |= !number.is_word();
            self.needs_double |= !number.is_whole();
            self.has_groups |= number.has_groups;
            if !number.fits_double() {
                cell.note_in(&mut self.too_long_for_double);
            }
        }
    }
}

/// What a column's cells have shown.
#[derive(Default)]
pub struct Evidence {
    pub declared: Option<Type>,
    pub cells: u64,
    /// No further cell can change anything.
    is_settled: bool,
    is_number_or_text: bool,
    pub(super) booleans: Tally,
    /// By [`DecimalMark`].
    pub(super) numbers: [NumberTally; 2],
    /// A cell that is a different number by each mark.
    pub(super) doubtful_number: Option<Example>,
    /// By [`DateOrder`].
    pub(super) dates: [Tally; 2],
    pub(super) doubtful_date: Option<Example>,
    pub(super) short_year: Option<Example>,
    pub(super) has_date_without_zone: bool,
}

impl Evidence {
    pub fn new(declared: Option<Type>) -> Self {
        Self { declared, ..Self::default() }
    }

    /// Takes in a cell that is not empty.
    #[inline]
    pub fn observe(&mut self, line: u64, text: &str) {
        self.cells += 1;
        if self.is_settled {
            return;
        }
        // Once the other types are out, such a number changes only what is counted here.
        if let (true, Some((_, has_point))) = (self.is_number_or_text, numbers::parse_plain(text))
            && !(has_point && self.numbers[1].tally.is_open())
        {
            for way in &mut self.numbers[..if has_point { 1 } else { 2 }] {
                way.tally.fits += 1;
                way.has_digits = true;
                way.needs_double |= has_point;
            }
            return;
        }
        self.observe_any(line, text);
    }

    fn observe_any(&mut self, line: u64, text: &str) {
        let cell = Cell { line, text: text.trim() };
        let may_be =
            |types: &[Type]| self.declared.is_none_or(|declared| types.contains(&declared));
        let may_be_boolean = self.declared.is_none() && self.booleans.is_open();
        let may_be_number = may_be(&[Type::Integer, Type::Double])
            && self.numbers.iter().any(|way| way.tally.is_open());
        let may_be_date = may_be(&[Type::Timestamp]) && self.dates.iter().any(Tally::is_open);
        self.is_number_or_text = !may_be_boolean && !may_be_date;
        self.is_settled = self.is_number_or_text && !may_be_number;
        if may_be_boolean {
            self.booleans.count(cell, cells::boolean(cell.text, false).is_some());
        }
        if may_be_number {
            self.observe_number(cell);
        }
        if may_be_date {
            self.observe_date(cell);
        }
    }

    #[inline]
    fn observe_number(&mut self, cell: Cell<'_>) {
        let is_declared = self.declared.is_some();
        let by_point = numbers::parse(cell.text, DecimalMark::Point);
        self.numbers[0].count(cell, by_point.as_ref(), is_declared);
        if !cell.text.bytes().any(|byte| matches!(byte, b'.' | b',')) {
            self.numbers[1].count(cell, by_point.as_ref(), is_declared);
        } else if self.numbers[1].tally.is_open() {
            let by_comma = numbers::parse(cell.text, DecimalMark::Comma);
            self.numbers[1].count(cell, by_comma.as_ref(), is_declared);
            if by_point.is_some() && by_comma.is_some() {
                cell.note_in(&mut self.doubtful_number);
            }
        }
    }

    #[inline]
    fn observe_date(&mut self, cell: Cell<'_>) {
        let moments = match dates::parse_iso(cell.text) {
            Some(moment) => [Some(moment); 2],
            None => DateOrder::BOTH.map(|order| dates::parse(cell.text, order)),
        };
        for (tally, moment) in self.dates.iter_mut().zip(moments) {
            tally.count(cell, moment.is_some());
            self.has_date_without_zone |= moment.is_some_and(|moment| moment.offset.is_none());
            if moment.is_some_and(|moment| moment.has_short_year) {
                cell.note_in(&mut self.short_year);
            }
        }
        if matches!(moments, [Some(one), Some(other)] if one != other) {
            cell.note_in(&mut self.doubtful_date);
        }
    }

    /// Whether some cell is a number.
    pub fn has_numbers(&self) -> bool {
        self.numbers[0].has_digits
    }
}
