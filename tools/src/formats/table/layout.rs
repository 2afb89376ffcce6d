//! Finds the table in a file: its delimiter, its header, and which rows are data.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use super::delimiter;
use super::header::{self, Found, is_labelled_total, is_number_or_date};
use super::options::{OddRows, TableOptions};
use super::rows::{Dialect, Row, Rows};
use crate::formats::KeyRule;
use crate::formats::json::KEY;
use crate::streams::input::Input;
use crate::streams::output::{counted, quoted_start};
use crate::streams::pipeline::{self, Feed};

/// How much of a file's start is looked at.
const HEAD_ROWS: usize = 200;
const HEAD_BYTES: usize = 1 << 20;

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
        let delimiter = options.delimiter.or(declared).unwrap_or_else(find);
        let dialect = Dialect { delimiter, has_quotes: !options.no_quotes };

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
            layout.find_header(input, &head, options, rule)?;
        }
        Ok(layout)
    }

    fn find_header(
        &mut self,
        input: &Input,
        head: &[Row],
        options: &TableOptions,
        rule: &KeyRule,
    ) -> Result<()> {
        // An export has no titles or units, and any name in its header is meant as it is.
        let export_line = head.first().filter(|first| first.cell(0) == KEY).map(|first| first.line);
        let given_line = options.header_line.or(export_line);
        let named: Vec<&str> = rule.key.iter().chain(&rule.parent).map(String::as_str).collect();
        self.titles = match header::find(head, &named, &options.missing) {
            _ if given_line.is_some() => 0,
            Found::Sure(position) => position,
            Found::Doubtful(position) => bail!(
                "{}: the header is either here, below titles, or in line {first}; give --header-line {} \
                 or --header-line {first}",
                line_of(input, head[position].line),
                head[position].line,
                first = head[0].line
            ),
        };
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
        self.names = header
            .cells()
            .map(|name| if export_line.is_some() { name } else { name.trim() }.to_owned())
            .collect();
        (self.header_line, self.min_cells) = (header.line, header.extent());
        self.units_line =
            header::find_units(data, &options.missing).filter(|_| export_line.is_none());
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
        let mut rows = Rows::new(input.text(Some(doing))?, self.dialect, self.header_line)?;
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
            // Files that were joined may each start with a byte-order mark.
            let is_name =
                |(cell, name): (&str, &String)| cell.trim_start_matches('\u{feff}') == name;
            let repeats = row.cells().zip(&self.names).all(is_name);
            repeats.then(|| "the row repeats the column names".into())
        }
    }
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
