//! Finds the table in a file: its delimiter, its header, and which rows are data.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::dates::{self, DateOrder};
use super::numbers::{self, DecimalMark};
use super::options::{self, OddRows, TableOptions};
use super::rows::{Dialect, Row, Rows};
use crate::input::Input;
use crate::output::{counted, quoted_start};
use crate::pipeline::{self, Feed};

/// How much of a file's start is looked at.
const HEAD_ROWS: usize = 200;
const HEAD_BYTES: usize = 1 << 20;

/// Of delimiters that fit equally well, the last is taken: a comma is the likeliest inside a cell.
const DELIMITERS: [u8; 4] = *b",|;\t";

const TOTAL_LABELS: [&str; 5] = ["total", "totals", "grand total", "sum", "summe"];

pub struct Layout {
    pub dialect: Dialect,
    /// As the file has them: perhaps empty or repeated.
    pub names: Vec<String>,
    /// The header's line, or 0 if there is none.
    pub header_line: u64,
    /// How many rows above the header have been taken for titles.
    pub titles: usize,
    /// The number of cells that a row must have.
    min_cells: usize,
    units_line: Option<u64>,
    odd_rows: Option<OddRows>,
}

pub fn line_of(input: &Input, line: u64) -> String {
    format!("{}, line {line}", input.name)
}

impl Layout {
    pub fn find(input: &Input, options: &TableOptions, is_tsv: bool) -> Result<Self> {
        let mut start = Vec::new();
        input.text(None)?.take(HEAD_BYTES as u64).read_to_end(&mut start).context("cannot read")?;
        let start = String::from_utf8_lossy(&start);
        let declared = declared_delimiter(&start);
        let dialect = |delimiter| Dialect { delimiter, has_quotes: !options.no_quotes };
        let found =
            DELIMITERS.into_iter().map(|delimiter| (fit(&start, dialect(delimiter)), delimiter));
        let found = found.filter(|(fit, _)| fit.is_some()).max_by_key(|(fit, _)| *fit);
        let given = options.delimiter.or(declared).or(found.map(|(_, delimiter)| delimiter));
        let dialect = dialect(given.unwrap_or(if is_tsv { b'\t' } else { b',' }));

        let first_line = options.header_line.unwrap_or(1 + u64::from(declared.is_some()));
        let head = read_head(input, dialect, first_line)?;
        let mut layout = Self {
            dialect,
            names: options.columns.clone(),
            header_line: first_line - 1,
            titles: 0,
            min_cells: options.columns.len(),
            units_line: None,
            odd_rows: options.odd_rows,
        };
        if options.columns.is_empty() {
            layout.find_header(input, &head, options.header_line)?;
        }
        Ok(layout)
    }

    fn find_header(&mut self, input: &Input, head: &[Row], given_line: Option<u64>) -> Result<()> {
        self.titles = if given_line.is_some() { 0 } else { count_titles(head) };
        let Some((header, data)) = head[self.titles..].split_first() else {
            bail!("{} has no header and no rows", input.name)
        };
        let check = || match (given_line, header.cells().find(|cell| is_number_or_date(cell))) {
            (Some(line), _) if line != header.line => {
                bail!("--header-line {line} names no row; this is the next")
            }
            (None, Some(cell)) => bail!(
                "{} looks like a value, and not like a column's name; if the file has no header, name \
                 the columns with --columns, and otherwise give --header-line",
                quoted_start(cell)
            ),
            _ => Ok(()),
        };
        check().with_context(|| line_of(input, header.line))?;
        self.names = header.cells().map(|name| name.trim().to_owned()).collect();
        (self.header_line, self.min_cells) = (header.line, header.extent());
        self.units_line = find_units(data);
        Ok(())
    }

    /// Passes on each row of data, and says how many odd rows it has skipped. An error names its line.
    pub fn for_each_row(
        &self,
        input: &Input,
        doing: &'static str,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<u64> {
        let mut take = |row: &Row| take(row).with_context(|| line_of(input, row.line));
        let mut skipped = 0;
        let mut is_kept = |row: &Row, oddness: String| match self.odd_rows {
            Some(action) => {
                skipped += u64::from(action == OddRows::Skip);
                Ok(action == OddRows::Keep)
            }
            None => bail!(
                "{}: {oddness}; --odd-rows skip leaves out such rows, and --odd-rows keep imports them",
                line_of(input, row.line)
            ),
        };
        // A row that says "Total" is odd only if no more data follows it.
        let mut total = None;
        pipeline::run(
            |feed| self.read_rows(input, doing, feed),
            |row| {
                if !self.oddness(row).map_or(Ok(true), |oddness| is_kept(row, oddness))? {
                    return Ok(());
                }
                total.take().map_or(Ok(()), |earlier| take(&earlier))?;
                total = is_labelled_total(row).then(|| row.clone());
                if total.is_none() { take(row) } else { Ok(()) }
            },
        )?;
        match total {
            Some(last) if is_kept(&last, "the last row looks like totals".into())? => take(&last)?,
            _ => {}
        }
        Ok(skipped)
    }

    fn read_rows(&self, input: &Input, doing: &'static str, feed: &mut Feed<Row>) -> Result<()> {
        let mut rows = Rows::new(input.text(Some(doing))?, self.dialect);
        loop {
            let row = feed.next_item();
            if !rows.read(row).with_context(|| line_of(input, row.line))? {
                return Ok(());
            } else if row.line > self.header_line {
                self.check_width(row).with_context(|| line_of(input, row.line))?;
                let row_bytes = row.size_bytes();
                feed.send(row_bytes)?;
            }
        }
    }

    fn check_width(&self, row: &Row) -> Result<()> {
        ensure!(
            row.extent() <= self.names.len(),
            "the row has {} cells, and there {}; put a cell that holds {:?} in double quotes, or if the \
             header or the delimiter was mistaken, give --header-line or --delimiter",
            row.extent(),
            match self.names.len() {
                1 => "is 1 column".to_owned(),
                count => format!("are {count} columns"),
            },
            char::from(self.dialect.delimiter)
        );
        Ok(())
    }

    #[inline]
    fn oddness(&self, row: &Row) -> Option<String> {
        if row.len() < self.min_cells {
            Some(format!(
                "the row has {} of {}",
                counted(row.len() as u64, "cell", "cells"),
                self.min_cells
            ))
        } else if self.units_line == Some(row.line) {
            Some("the row looks like units or a second header, with text above numbers".into())
        } else {
            let repeats = row.cells().zip(&self.names).all(|(cell, name)| cell == name);
            repeats.then(|| "the row repeats the column names".into())
        }
    }
}

/// Excel reads a first line such as `sep=;` as the delimiter.
fn declared_delimiter(start: &str) -> Option<u8> {
    options::delimiter(start.split(['\r', '\n']).next()?.trim_matches('"').strip_prefix("sep=")?)
        .ok()
}

/// How many rows `dialect` splits into the same number of cells, and that number. If it splits
/// neither the first row nor most of them, it does not fit.
fn fit(start: &str, dialect: Dialect) -> Option<(usize, usize)> {
    // Quotes are judged later, so here a fault only ends the count.
    let (mut rows, mut row) = (Rows::new(start.as_bytes(), dialect), Row::default());
    let lengths = std::iter::from_fn(|| rows.read(&mut row).ok()?.then(|| row.len()));
    let lengths: Vec<usize> = lengths.take(HEAD_ROWS).collect();
    let mut split: Vec<usize> = lengths.iter().copied().filter(|&cells| cells > 1).collect();
    split.sort_unstable();
    let commonest = split.chunk_by(|a, b| a == b).map(|same| (same.len(), same[0])).max();
    commonest.filter(|_| lengths[0] > 1 || 2 * split.len() >= lengths.len())
}

fn read_head(input: &Input, dialect: Dialect, first_line: u64) -> Result<Vec<Row>> {
    let (mut rows, mut row) = (Rows::new(input.text(None)?, dialect), Row::default());
    let (mut head, mut head_bytes) = (Vec::new(), 0);
    while head.len() < HEAD_ROWS
        && head_bytes < 8 * HEAD_BYTES
        && rows.read(&mut row).with_context(|| line_of(input, row.line))?
    {
        if row.line >= first_line {
            head_bytes += row.size_bytes();
            head.push(row.clone());
        }
    }
    Ok(head)
}

/// How many rows lie above the header. Only what could not be the header of the table below is a title.
fn count_titles(head: &[Row]) -> usize {
    let is_label = |row: &Row| row.cell(0).ends_with(':') && row.extent() <= 2;
    let is_title_above = |row: &Row, header: &Row| {
        is_label(row)
            || row.extent() < header.extent() && (row.extent() == 1 || header.follows_blank)
    };
    let is_header = |&position: &usize| {
        let (header, below) = (&head[position], &head[position + 1..]);
        let fitting =
            below.iter().filter(|row| (row.extent()..=row.len()).contains(&header.extent()));
        head[..position].iter().all(|row| is_title_above(row, header))
            && 2 * fitting.count() > below.len()
            && !below.first().is_some_and(|next| is_title_above(header, next))
            && !header.cells().any(is_number_or_date)
    };
    (1..head.len()).find(is_header).unwrap_or(0)
}

fn is_number_or_date(cell: &str) -> bool {
    DecimalMark::BOTH
        .into_iter()
        .any(|mark| numbers::parse(cell, mark).is_some_and(|number| !number.is_word()))
        || DateOrder::BOTH.into_iter().any(|order| dates::parse(cell, order).is_some())
}

/// The first row's line, if it has no number itself, and has text above two columns of numbers or
/// brackets above one.
fn find_units(data: &[Row]) -> Option<u64> {
    let (first, rest) = data.split_first()?;
    let is_above_numbers = |(position, cell): &(usize, &str)| {
        let mut below =
            rest.iter().map(|row| row.cell(*position)).filter(|cell| !cell.is_empty()).peekable();
        !cell.is_empty() && below.peek().is_some() && below.all(is_number_or_date)
    };
    let units: Vec<_> = first.cells().enumerate().filter(is_above_numbers).collect();
    let are_units = units.len() > 1 || units.iter().any(|(_, cell)| cell.starts_with(['(', '[']));
    (are_units && !first.cells().any(is_number_or_date)).then_some(first.line)
}

#[inline]
fn is_labelled_total(row: &Row) -> bool {
    let label = row.filled_cells().next().unwrap_or_default().trim_end_matches(':');
    TOTAL_LABELS.iter().any(|total| label.eq_ignore_ascii_case(total))
        && row.cells().any(is_number_or_date)
}
