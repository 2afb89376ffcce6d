//! Tells a header from the titles above it, and data from the rows that only look like it.
//!
//! Taking a header for a title loses a name and a record, so rows are left out only where something
//! confirms the header below them. A mere suspicion stops the import.

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use super::rows::Row;

/// What people write in place of a number.
const NO_VALUE: [&str; 9] = ["", "-", "?", "na", "n/a", "#n/a", "none", "null", "\\n"];

const TOTAL_LABELS: [&str; 8] =
    ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"];

/// Which of a file's first rows is its header.
pub enum Found {
    Sure(usize),
    /// Either that one or the first.
    Doubtful(usize),
}

/// `named` are the columns that flags have named, and `missing` the cells that they have made empty.
pub fn find(head: &[Row], named: &[&str], missing: &[String]) -> Found {
    let has_named = |row: &Row| {
        row.cells().any(|cell| named.iter().any(|name| name.eq_ignore_ascii_case(cell)))
    };
    let judge = |position: usize| {
        let (above, header, below) = (&head[..position], &head[position], &head[position + 1..]);
        let fitting =
            below.iter().filter(|row| (row.extent()..=row.len()).contains(&header.extent()));
        if 2 * fitting.count() <= below.len()
            || is_title_above(header, &below[0])
            || header.cells().any(is_number_or_date)
        {
            return None;
        }
        let is_typed = text_above_numbers(header, below, missing).next().is_some();
        let is_set_off = header.follows_blank && !below[0].follows_blank;
        if above.iter().all(|row| is_title_above(row, header)) {
            let is_under_title = is_set_off && above.iter().all(|row| row.extent() == 1);
            let is_sure = is_typed || is_under_title || has_named(header);
            return Some(if is_sure { Found::Sure(position) } else { Found::Doubtful(position) });
        }
        (is_typed && is_set_off).then(|| {
            if has_named(header) { Found::Sure(position) } else { Found::Doubtful(position) }
        })
    };
    let starts_with_header =
        head.first().is_none_or(|first| first.extent() > 1 && has_named(first));
    (1..head.len()).filter(|_| !starts_with_header).find_map(judge).unwrap_or(Found::Sure(0))
}

fn is_title_above(row: &Row, header: &Row) -> bool {
    let is_label = row.extent() <= 2 && row.cell(0).ends_with(':') && !row.cell(1).ends_with(':');
    let is_narrower = row.extent() < header.extent() && (row.extent() == 1 || header.follows_blank);
    is_label || is_narrower || row.cell(0).starts_with("# ")
}

pub fn is_number_or_date(cell: &str) -> bool {
    let is_number = |mark| numbers::parse(cell, mark).is_some_and(|number| !number.is_word());
    DecimalMark::BOTH.into_iter().any(is_number)
        || DateOrder::BOTH.into_iter().any(|order| dates::parse(cell, order).is_some())
}

/// The cells of `row` that have nothing but numbers or dates below them.
fn text_above_numbers<'a>(
    row: &'a Row,
    below: &[Row],
    missing: &[String],
) -> impl Iterator<Item = &'a str> {
    let has_value = move |cell: &&str| {
        !NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(cell))
            && !missing.iter().any(|word| word == cell)
    };
    let is_above_numbers = move |(position, cell): &(usize, &str)| {
        let mut column = below.iter().map(|row| row.cell(*position)).filter(has_value).peekable();
        has_value(cell) && column.peek().is_some() && column.all(is_number_or_date)
    };
    row.cells().enumerate().filter(is_above_numbers).map(|(_, cell)| cell)
}

/// The first row's line, if it has no number itself, and has text above two columns of numbers, or
/// brackets or a currency above one.
pub fn find_units(data: &[Row], missing: &[String]) -> Option<u64> {
    let (first, rest) = data.split_first()?;
    let units: Vec<_> = text_above_numbers(first, rest, missing).collect();
    let are_units = units.len() > 1
        || units.iter().any(|cell| cell.starts_with(['(', '[', '$', '€', '£', '¥', '%']));
    (are_units && !first.cells().any(is_number_or_date)).then_some(first.line)
}

#[inline]
pub fn is_labelled_total(row: &Row) -> bool {
    let label = row.filled_cells().next().unwrap_or_default().trim_end_matches(':');
    TOTAL_LABELS.iter().any(|total| label.eq_ignore_ascii_case(total))
        && row.cells().any(is_number_or_date)
}
