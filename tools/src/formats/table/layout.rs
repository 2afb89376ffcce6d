//! Finds the table in a file: its delimiter, its header, and which rows are data. No row is left out
//! on a guess, except titles above a header that something confirms.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::cells::{is_number_or_date, is_placeholder, means_no_value};
use super::dates::{self, DateOrder};
use super::delimiter;
use super::options::{OddRows, TableOptions};
use super::rows::{Dialect, Row, Rows};
use crate::formats::KeyRule;
use crate::formats::json::KEY;
use crate::streams::input::Input;
use crate::streams::output::quoted_start;
use crate::streams::pipeline::{self, Feed};

/// How much of a file's start is looked at.
const HEAD_ROWS: usize = 200;
const HEAD_BYTES: usize = 1 << 20;

/// More lines of one cell than this may be a table of their own.
const MAX_TITLES: usize = 5;

#[rustfmt::skip]
const TOTALS: [&str; 16] = [
    "total", "totals", "subtotal", "grand total", "sum", "average", "mean", "all", "summe", "zwischensumme",
    "gesamt", "gesamtergebnis", "somme", "totale", "totaal", "totalt",
];

pub struct Layout {
    pub dialect: Dialect,
    /// As the file has them: perhaps empty or repeated.
    pub names: Vec<String>,
    /// The header's line, or 0 if there is none.
    pub header_line: u64,
    /// How many rows above the header have been taken for titles.
    pub titles: usize,
    /// Whether it is as an export writes it, in which every row is data.
    pub is_export: bool,
    /// The columns whose first rows have mostly numbers or dates.
    numeric: Vec<usize>,
    /// Whether those rows, but for the file's last, all have a first cell.
    fills_first: bool,
    options: TableOptions,
}

pub fn line_of(input: &Input, line: u64) -> String {
    format!("{}, line {line}", input.name)
}

impl Layout {
    pub fn find(
        input: &Input,
        options: &TableOptions,
        rule: &KeyRule,
        is_tsv: bool,
    ) -> Result<Self> {
        let mut start = Vec::new();
        input.text(None)?.take(HEAD_BYTES as u64).read_to_end(&mut start).context("cannot read")?;
        let start = String::from_utf8_lossy(&start);
        let declared = delimiter::declared(&start);
        let first_line = options.header_line.unwrap_or(1 + u64::from(declared.is_some()));
        let find = || delimiter::find(&start, first_line, options, is_tsv);
        let dialect = options.dialect(options.delimiter.or(declared).unwrap_or_else(find));

        let head = read_head(input, dialect, first_line)?;
        let mut layout = Self {
            dialect,
            names: options.columns.clone(),
            header_line: options.header_line.unwrap_or(first_line - 1),
            titles: 0,
            is_export: head
                .first()
                .is_some_and(|first| first.cell(0) == KEY && !first.is_quoted(0)),
            numeric: Vec::new(),
            fills_first: false,
            options: options.clone(),
        };
        let data = if options.columns.is_empty() {
            layout.take_header(input, &head, rule)?
        } else {
            &head
        };
        layout
            .numeric
            .extend((0..layout.names.len()).filter(|&at| is_mostly(data, at, is_number_or_date)));
        layout.fills_first =
            data.len() > 2 && data.iter().all(|row| row.is_last || !row.cell(0).is_empty());
        Ok(layout)
    }

    /// Gives the rows below it.
    fn take_header<'a>(
        &mut self,
        input: &Input,
        head: &'a [Row],
        rule: &KeyRule,
    ) -> Result<&'a [Row]> {
        ensure!(!head.is_empty(), "{} has no header and no rows", input.name);
        let is_given = self.options.header_line.is_some() || head[0].cell(0) == KEY;
        self.titles = if is_given { 0 } else { count_titles(input, head, rule)? };
        let (header, data) = (&head[self.titles], &head[self.titles + 1..]);
        let place = line_of(input, header.line);
        if let Some(line) = self.options.header_line.filter(|&line| line != header.line) {
            bail!("{place}: --header-line {line} names no row; this is the next");
        } else if let Some(cell) = value_in(header, data).filter(|_| !is_given) {
            bail!(
                "{place}: {} looks like a value, and not like a column's name; if the file has no header, name \
                 the columns with --columns, and otherwise give --header-line {}",
                quoted_start(cell),
                header.line
            );
        }
        let name = |cell: &str| if self.is_export { cell } else { cell.trim() }.to_owned();
        (self.names, self.header_line) = (header.cells().map(name).collect(), header.line);
        Ok(data)
    }

    /// Passes on each row of data, and says how many odd rows it has skipped. An error names its line.
    pub fn for_each_row(
        &self,
        input: &Input,
        doing: &'static str,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<u64> {
        let mut skipped = 0;
        let take_row = |row: &mut Row| take(row).with_context(|| line_of(input, row.line));
        pipeline::run(
            |feed| self.read_rows(input, doing, feed).map(|odd| skipped = odd),
            take_row,
        )?;
        Ok(skipped)
    }

    fn read_rows(&self, input: &Input, doing: &'static str, feed: &mut Feed<Row>) -> Result<u64> {
        let mut rows = Rows::new(input.text(Some(doing))?, self.dialect, self.header_line)?;
        let (mut skipped, mut is_first) = (0, true);
        loop {
            let row = feed.next_item();
            if !rows.read(row).with_context(|| line_of(input, row.line))? {
                return Ok(skipped);
            } else if row.line <= self.header_line {
                continue;
            }
            match (self.oddness(row, std::mem::take(&mut is_first)), self.options.odd_rows) {
                (Some(_), Some(OddRows::Skip)) => skipped += 1,
                (Some(oddness), None) => bail!(
                    "{}: {oddness}; --odd-rows skip leaves out such rows, and --odd-rows keep imports them",
                    line_of(input, row.line)
                ),
                _ => {
                    self.check_width(row).with_context(|| line_of(input, row.line))?;
                    let row_bytes = row.size_bytes();
                    feed.send(row_bytes)?;
                }
            }
        }
    }

    fn check_width(&self, row: &Row) -> Result<()> {
        let may_be_rows = row.cells_per_line == Some(self.names.len()) && self.names.len() > 1;
        ensure!(
            !may_be_rows || self.is_export || self.options.odd_rows == Some(OddRows::Keep),
            "a cell in quotes spans lines that may each be a row; give --no-quotes if they are, and otherwise --odd-rows keep"
        );
        ensure!(
            row.extent() <= self.names.len(),
            "the row has {} cells, and the header {}; put a cell that holds {:?} in double quotes, or if the \
             header or the delimiter was mistaken, give --header-line, --delimiter, or --header-line with --columns",
            row.extent(),
            self.names.len(),
            char::from(self.dialect.delimiter)
        );
        Ok(())
    }

    /// Why the row may be no data, if it may not.
    #[inline]
    fn oddness(&self, row: &Row, is_first: bool) -> Option<String> {
        let (width, first) = (self.names.len(), row.cell(0));
        // Files that were joined may each start with a byte-order mark.
        let is_name = |(cell, name): (&str, &String)| cell.trim_start_matches('\u{feff}') == name;
        let is_rule =
            |cell: &str| cell.len() > 2 && cell.chars().all(|mark| "-+=: ".contains(mark));
        let is_alone = width > 1 && row.extent() == 1;
        Some(if row.len() >= width.min(2) && row.cells().zip(&self.names).all(is_name) {
            "the row repeats the column names".into()
        } else if self.is_export {
            return None;
        } else if is_first && row.cells().all(|cell| cell.is_empty() || is_rule(cell)) {
            "the row is a line under the header".into()
        } else if first.starts_with('#')
            && !row.is_quoted(0)
            && (row.len() < width || first.starts_with("# "))
        {
            "the row may be a comment, and --comment '#' leaves out all such lines".into()
        } else if is_alone && (row.len() == 1 || row.follows_blank) {
            format!("the row has 1 cell of {width}")
        } else if !is_first && self.is_summary(row) {
            "the row looks like totals".into()
        } else if (is_first || is_alone || row.follows_blank)
            && self.has_labels(row, is_first && !row.follows_blank)
        {
            format!(
                "the row has text where others have numbers, like units or the header that --header-line {} would make it",
                row.line
            )
        } else {
            return None;
        })
    }

    /// Whether it is text, in a column of numbers or dates.
    fn is_label(&self, cell: &str) -> bool {
        let bare = cell.trim_matches(|mark: char| !mark.is_alphanumeric());
        !is_blank(cell)
            && !self.options.missing.iter().any(|word| word == cell)
            && !is_number_or_date(bare)
    }

    /// One word for a number can be data. Directly below the header, it takes two, a unit, or the first cell.
    fn has_labels(&self, row: &Row, needs_two: bool) -> bool {
        let labels = Vec::from_iter(self.numeric.iter().filter(|&&at| self.is_label(row.cell(at))));
        let is_telling = |&&at: &&usize| {
            at == 0 && row.extent() > 1 && !row.cell(0).contains(|mark: char| mark.is_ascii_digit())
                || row.cell(at).starts_with(['(', '[', '$', '€', '£', '¥', '%'])
        };
        (labels.len() > usize::from(needs_two) || labels.iter().any(is_telling))
            && !row.cells().any(is_number_or_date)
    }

    /// A number beside a label such as `Total`. Less plain labels need a gap, or the file's end, to be told from data.
    #[inline]
    fn is_summary(&self, row: &Row) -> bool {
        let label =
            row.cells().find(|cell| !cell.is_empty()).unwrap_or_default().trim_end_matches(':');
        let is_word = |word: &str| TOTALS.iter().any(|total| word.eq_ignore_ascii_case(total));
        let is_apart = row.follows_blank || row.is_last;
        let has_gap = || row.cells().any(str::is_empty);
        let is_total =
            |word: Option<&str>| word.is_some_and(|word| word.eq_ignore_ascii_case("total"));
        let is_labelled = match label.starts_with(|first: char| first.is_ascii_digit()) {
            true => {
                row.is_last
                    && self.fills_first
                    && row.cell(0).is_empty()
                    && row.cells().all(|it| it.is_empty() || is_number_or_date(it))
            }
            false if is_word(label) => true,
            false if !is_apart && !has_gap() => false,
            false => {
                is_total(label.split(' ').next())
                    || is_total(label.rsplit(' ').next())
                    || is_apart
                        && has_gap()
                        && self.numeric.first() == Some(&0)
                        && self.is_label(row.cell(0))
                        && !label.contains(|mark: char| mark.is_ascii_digit())
            }
        };
        is_labelled && row.cells().any(is_number_or_date)
    }
}

fn is_blank(cell: &str) -> bool {
    is_placeholder(cell) || means_no_value(cell)
}

/// Whether at least half of what `rows` have in a column is of one sort.
fn is_mostly(rows: &[Row], position: usize, is_of_sort: fn(&str) -> bool) -> bool {
    let cells = || rows.iter().map(|row| row.cell(position)).filter(|cell| !is_blank(cell));
    2 * cells().filter(|cell| is_of_sort(cell)).count() >= cells().count().max(1)
}

/// A cell that makes `header` look like data. Years and dates may head columns of other things.
fn value_in<'a>(header: &'a Row, below: &[Row]) -> Option<&'a str> {
    let is_period = |cell: &str| {
        matches!(cell.parse(), Ok(1800..=2200))
            || DateOrder::BOTH.into_iter().any(|order| dates::parse(cell, order).is_some())
    };
    let heads_a_period = |at, cell| {
        at > 0 && is_period(cell) && !below.is_empty() && !is_mostly(below, at, is_period)
    };
    let mut cells = header.cells().enumerate();
    cells
        .find(|&(at, cell)| is_number_or_date(cell) && !heads_a_period(at, cell))
        .map(|(_, cell)| cell)
}

/// How many of the first rows are titles. Fails if they may as well be the start of the table.
fn count_titles(input: &Input, head: &[Row], rule: &KeyRule) -> Result<usize> {
    let named = || rule.key.iter().chain(&rule.parent).flat_map(|names| names.split(','));
    let has_named =
        |row: &Row| row.cells().any(|cell| named().any(|name| name.eq_ignore_ascii_case(cell)));
    let is_note = |row: &Row| {
        row.cell(0).starts_with("# ")
            || row.extent() <= 2 && row.cell(0).ends_with(':') && !row.cell(1).ends_with(':')
    };
    let is_set_off =
        head.get(1).is_some_and(|next| next.follows_blank && next.extent() > head[0].extent());
    let is_title =
        |(at, row): &(usize, &Row)| row.extent() == 1 || is_note(row) || *at == 0 && is_set_off;
    let (titles, rest) = head.split_at(head.iter().enumerate().take_while(is_title).count());
    let Some((header, below)) = rest.split_first().filter(|_| !titles.is_empty()) else {
        return Ok(0);
    };
    if head[0].extent() > 1 && has_named(&head[0]) {
        return Ok(0);
    }
    let is_typed = (0..header.extent()).any(|at| is_mostly(below, at, is_number_or_date));
    let is_confirmed = value_in(header, below).is_none()
        && (is_typed || header.follows_blank && titles.iter().all(|row| row.extent() == 1));
    let are_few =
        titles.iter().filter(|row| !is_note(row)).count() <= below.len().clamp(1, MAX_TITLES);
    ensure!(
        is_confirmed && are_few || has_named(header) && !titles.iter().any(has_named),
        "{}: the header is either here, below titles, or in line {first}; give --header-line {} or --header-line {first}, \
         or for a lone column --format tsv",
        line_of(input, header.line),
        header.line,
        first = head[0].line
    );
    Ok(titles.len())
}

fn read_head(input: &Input, dialect: Dialect, first_line: u64) -> Result<Vec<Row>> {
    let (mut rows, mut row) = (Rows::new(input.text(None)?, dialect, first_line)?, Row::default());
    let (mut head, mut head_bytes) = (Vec::new(), 0);
    while head.len() < HEAD_ROWS
        && head_bytes < 8 * HEAD_BYTES
        && rows.read(&mut row).with_context(|| line_of(input, row.line))?
    {
        head_bytes += row.size_bytes();
        head.push(row.clone());
    }
    Ok(head)
}
