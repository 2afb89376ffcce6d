//! Finds the character between cells from a file's first rows.

use super::numbers::DecimalMark;
use super::options::{self, TableOptions};
use super::rows::{Dialect, Row, Rows};

const SAMPLED_ROWS: usize = 200;

/// Of delimiters that fit equally well, the last is taken: a comma is the likeliest inside a cell.
const DELIMITERS: [u8; 4] = *b",|;\t";

/// How well a delimiter fits, best last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// Whether it cuts most rows into as many cells as the first.
    agrees_with_first: bool,
    /// How many rows have the commonest number of cells.
    rows: usize,
    cells: usize,
}

/// Excel reads a first line such as `sep=;` as the delimiter.
pub fn declared(start: &str) -> Option<u8> {
    options::delimiter(start.split(['\r', '\n']).next()?.trim_matches('"').strip_prefix("sep=")?)
        .ok()
}

/// The delimiter of the rows from `first_line` on.
pub fn find(start: &str, first_line: u64, options: &TableOptions, is_tsv: bool) -> u8 {
    let has_decimal_comma = options.decimal == Some(DecimalMark::Comma);
    let fits = DELIMITERS.into_iter().filter_map(|delimiter| {
        let fit = fit(start, first_line, options.dialect(delimiter))?;
        // Below a first row with one cell, the delimiter may only be part of a lone column's text.
        let is_doubted =
            is_tsv || options.header_line.is_some() || has_decimal_comma && delimiter == b',';
        let is_expected = is_tsv && delimiter == b'\t';
        (is_expected || fit.agrees_with_first || !is_doubted).then_some((
            is_expected,
            fit,
            delimiter,
        ))
    });
    match fits.max_by_key(|&(is_expected, fit, _)| (is_expected, fit)) {
        Some((.., delimiter)) => delimiter,
        None if is_tsv => b'\t',
        None if has_decimal_comma => b';',
        None => b',',
    }
}

/// A delimiter that splits neither the first row nor most of them does not fit.
fn fit(start: &str, first_line: u64, dialect: Dialect) -> Option<Fit> {
    // Quotes are judged later, so here a fault only ends the count.
    let mut rows = Rows::new(start.as_bytes(), dialect, first_line).ok()?;
    let mut row = Row::default();
    let lengths = std::iter::from_fn(|| rows.read(&mut row).ok()?.then(|| row.len()));
    let lengths: Vec<usize> = lengths.take(SAMPLED_ROWS).collect();
    let mut split: Vec<usize> = lengths.iter().copied().filter(|&cells| cells > 1).collect();
    split.sort_unstable();
    let (rows, cells) = split.chunk_by(|a, b| a == b).map(|same| (same.len(), same[0])).max()?;
    let like_first = split.iter().filter(|&&cells| cells == lengths[0]).count();
    let fit = Fit { agrees_with_first: 2 * like_first >= lengths.len(), rows, cells };
    (lengths[0] > 1 || 2 * split.len() >= lengths.len()).then_some(fit)
}
