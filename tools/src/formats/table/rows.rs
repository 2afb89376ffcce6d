//! Cuts text into rows and cells.
//!
//! The parser takes any quoting, so a quote that is never closed would swallow the rows after it.
//! Each quoted cell is therefore checked against its raw text.

use std::borrow::Cow;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use csv_core::ReadFieldResult;
use kindred_db::limits::MAX_ENTITY_BYTES;

use super::MAX_COLUMNS;
use crate::streams::input::NOT_UTF8;

const WRONG_QUOTES: &str = "a cell starts with a double quote, and does not end with its partner; \
     write a quote inside quotes twice, or give --no-quotes if quotes are ordinary text";

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub has_quotes: bool,
}

/// A row with something in it. A cell keeps the spaces at its ends only if it was in quotes.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub line: u64,
    pub follows_blank: bool,
    text: String,
    cells: Vec<Range<usize>>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len() + size_of_val(&self.cells[..])
    }

    /// Empty, if the row is too short to have it.
    #[inline]
    pub fn cell(&self, position: usize) -> &str {
        self.cells.get(position).map_or("", |range| &self.text[range.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|range| &self.text[range.clone()])
    }

    pub fn filled_cells(&self) -> impl Iterator<Item = &str> {
        self.cells().filter(|cell| !cell.is_empty())
    }

    /// This row with `change` made to each cell.
    pub fn changed(&self, change: impl Fn(&str) -> Cow<'_, str>) -> Cow<'_, Self> {
        if self.cells().all(|cell| change(cell) == cell) {
            return Cow::Borrowed(self);
        }
        let mut text = String::new();
        let append = |cell| {
            let start = text.len();
            text.push_str(&change(cell));
            start..text.len()
        };
        let cells = self.cells().map(append).collect();
        Cow::Owned(Self { text, cells, ..*self })
    }

    /// The number of cells, less the empty ones at the end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|range| !range.is_empty()).map_or(0, |last| last + 1)
    }
}

pub struct Rows<R> {
    source: R,
    parser: csv_core::Reader,
    dialect: Dialect,
    /// The row's cells, each followed by a space, in the first `len` bytes.
    bytes: Vec<u8>,
    len: usize,
    raw_cell: Vec<u8>,
    lines: LineCounter,
}

/// Counts line ends of all three kinds.
#[derive(Default)]
struct LineCounter {
    ends: u64,
    is_after_return: bool,
}

impl LineCounter {
    #[inline]
    fn count(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.ends += u64::from(byte == b'\r' || byte == b'\n' && !self.is_after_return);
            self.is_after_return = byte == b'\r';
        }
    }
}

impl<R: BufRead> Rows<R> {
    /// The lines above `first_line` are passed over, whatever they hold.
    pub fn new(source: R, dialect: Dialect, first_line: u64) -> Result<Self> {
        let Dialect { delimiter, has_quotes } = dialect;
        let parser =
            csv_core::ReaderBuilder::new().delimiter(delimiter).quoting(has_quotes).build();
        let (bytes, lines) = (vec![0; 1024], LineCounter::default());
        let mut rows = Self { source, parser, dialect, bytes, len: 0, raw_cell: Vec::new(), lines };
        while rows.lines.ends + 1 < first_line
            && let Some(end) = rows.skip(|byte| !matches!(byte, b'\r' | b'\n'))?
        {
            rows.lines.count(&[end]);
            rows.source.consume(1);
        }
        Ok(rows)
    }

    /// Reads the next row that is not blank, if there is one. After an error, `row` has its line.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        let first_line = self.lines.ends + 1;
        while self.skip(|byte| matches!(byte, b' ' | b'\r' | b'\n'))?.is_some() {
            row.line = self.lines.ends + 1;
            row.follows_blank = row.line > first_line;
            row.cells.clear();
            row.text.clear();
            if !self.read_plain_row(row)? {
                self.read_any_row(row)?;
            }
            if row.extent() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Most rows have no quotes and lie whole in the buffer, and cutting those takes no parser.
    #[inline]
    fn read_plain_row(&mut self, row: &mut Row) -> Result<bool> {
        let input = self.source.fill_buf().context("cannot read")?;
        let end = memchr::memchr3(b'\r', b'\n', b'"', &input[..input.len().min(MAX_COLUMNS)]);
        let Some(end) = end.filter(|&end| input[end] != b'"') else { return Ok(false) };
        let line = &input[..end];
        row.text.push_str(str::from_utf8(line).context(NOT_UTF8)?);
        let mut start = 0;
        for stop in memchr::memchr_iter(self.dialect.delimiter, line).chain([end]) {
            row.cells.push(trimmed(line, start..stop));
            start = stop + 1;
        }
        self.lines.is_after_return = false;
        self.lines.count(&input[end..=end]);
        self.source.consume(end + 1);
        Ok(true)
    }

    fn read_any_row(&mut self, row: &mut Row) -> Result<()> {
        self.len = 0;
        while !self.read_cell(&mut row.cells)? {
            ensure!(
                row.len() < MAX_COLUMNS,
                "the row has more than the limit of {MAX_COLUMNS} cells"
            );
        }
        row.text.push_str(str::from_utf8(&self.bytes[..self.len]).context(NOT_UTF8)?);
        Ok(())
    }

    /// Gives the first byte that is not to be skipped.
    #[inline]
    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) -> Result<Option<u8>> {
        loop {
            match self.source.fill_buf().context("cannot read")?.first() {
                Some(&byte) if is_skipped(byte) => self.lines.count(&[byte]),
                other => return Ok(other.copied()),
            }
            self.source.consume(1);
        }
    }

    /// Says whether the cell is its row's last.
    #[inline]
    fn read_cell(&mut self, cells: &mut Vec<Range<usize>>) -> Result<bool> {
        let is_quoted = self.skip(|byte| byte == b' ')? == Some(b'"') && self.dialect.has_quotes;
        let start = self.len;
        self.raw_cell.clear();
        self.lines.is_after_return = false;
        let is_last = loop {
            let input = self.source.fill_buf().context("cannot read")?;
            let (result, read, written) =
                self.parser.read_field(input, &mut self.bytes[self.len..]);
            let has_delimiter = matches!(result, ReadFieldResult::Field { .. }) && read > 0;
            let (raw, delimiter) = input[..read].split_at(read - usize::from(has_delimiter));
            if is_quoted {
                self.raw_cell.extend_from_slice(raw);
                self.lines.count(raw);
            }
            self.lines.count(delimiter);
            self.source.consume(read);
            self.len += written;
            if self.len + 1 >= self.bytes.len() {
                self.grow(is_quoted)?;
            }
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => break true,
            }
        };
        let cell = &self.bytes[start..self.len];
        cells.push(if is_quoted {
            let raw = self.raw_cell.trim_ascii_end();
            let quotes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'"').count();
            ensure!(raw.ends_with(b"\"") && quotes(raw) == 2 + 2 * quotes(cell), WRONG_QUOTES);
            start..self.len - (self.raw_cell.len() - raw.len())
        } else {
            trimmed(&self.bytes, start..self.len)
        });
        // Without this, broken characters in two cells could pass as one that is whole.
        self.bytes[self.len] = b' ';
        self.len += 1;
        Ok(is_last)
    }

    #[cold]
    fn grow(&mut self, is_quoted: bool) -> Result<()> {
        let hint = if is_quoted { "; perhaps a double quote is never closed" } else { "" };
        ensure!(
            self.bytes.len() < MAX_ENTITY_BYTES,
            "the row is longer than the limit of {MAX_ENTITY_BYTES} bytes{hint}"
        );
        self.bytes.resize(2 * self.bytes.len(), 0);
        Ok(())
    }
}

#[inline]
fn trimmed(bytes: &[u8], cell: Range<usize>) -> Range<usize> {
    let rest = bytes[cell.clone()].trim_ascii_start();
    let start = cell.end - rest.len();
    start..start + rest.trim_ascii_end().len()
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    /// A buffer of one byte never holds a whole row, so it sends them all through the parser.
    #[test]
    fn rows_are_the_same_whichever_way_they_are_cut() {
        let (mut random, alphabet) = (fastrand::Rng::with_seed(3), b"aab,,\" \t\r\n\n");
        for round in 0..20_000 {
            let text: Vec<u8> =
                (0..random.usize(..16)).map(|_| *random.choice(alphabet).unwrap()).collect();
            let read = |capacity| {
                let dialect = Dialect { delimiter: b',', has_quotes: round % 4 > 0 };
                let mut rows =
                    Rows::new(BufReader::with_capacity(capacity, &text[..]), dialect, 1).unwrap();
                let (mut row, mut found) = (Row::default(), Vec::new());
                loop {
                    match rows.read(&mut row) {
                        Ok(true) => found.push((
                            row.line,
                            row.follows_blank,
                            row.cells().map(String::from).collect::<Vec<_>>(),
                        )),
                        end => return (found, end.map_err(|_| row.line)),
                    }
                }
            };
            assert_eq!(read(1), read(64), "{:?}", str::from_utf8(&text));
        }
    }
}
