//! Cuts text into rows and cells. Unlike the usual parsers, it refuses a quote that is out of place,
//! which would otherwise swallow the rows after it.

use std::borrow::Cow;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use kindred_db::limits::MAX_ENTITY_BYTES;
use memchr::{memchr, memchr_iter, memchr2, memchr3};

use super::MAX_COLUMNS;
use crate::streams::input::NOT_UTF8;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub has_quotes: bool,
    pub escape: Option<u8>,
    pub comment: Option<u8>,
}

/// A row with something in it. A cell keeps the spaces at its ends only if it was in quotes.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub line: u64,
    pub follows_blank: bool,
    pub is_last: bool,
    /// If it spans lines that would all have as many cells without quotes: that number.
    pub cells_per_line: Option<usize>,
    text: String,
    cells: Vec<Cell>,
}

/// It is small, since rows pass from one core to another.
#[derive(Clone, Copy, Debug)]
struct Cell {
    start: u32,
    end: u32,
    is_quoted: bool,
}

impl Cell {
    /// A row is far shorter than 4 GiB.
    fn new(range: Range<usize>, is_quoted: bool) -> Self {
        Self { start: range.start as u32, end: range.end as u32, is_quoted }
    }

    /// `text`, which is at `start`, less its spaces.
    #[inline(always)]
    fn bare(text: &[u8], start: usize) -> Self {
        let rest = text.trim_ascii_start();
        let start = start + text.len() - rest.len();
        Self::new(start..start + rest.trim_ascii_end().len(), false)
    }

    #[inline]
    fn of(self, text: &str) -> &str {
        &text[self.start as usize..self.end as usize]
    }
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
        self.cells.get(position).map_or("", |cell| cell.of(&self.text))
    }

    #[inline]
    pub fn is_quoted(&self, position: usize) -> bool {
        self.cells.get(position).is_some_and(|cell| cell.is_quoted)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.of(&self.text))
    }

    /// This row with `change` made to each cell.
    pub fn changed(&self, change: impl Fn(&str) -> Cow<'_, str>) -> Cow<'_, Self> {
        let mut changed = Cow::Borrowed(self);
        for (position, cell) in self.cells().enumerate() {
            if let Cow::Owned(new) = change(cell) {
                let Self { text, cells, .. } = changed.to_mut();
                cells[position] =
                    Cell::new(text.len()..text.len() + new.len(), self.is_quoted(position));
                text.push_str(&new);
            }
        }
        changed
    }

    /// The number of cells, less the empty ones at the end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| cell.start < cell.end).map_or(0, |last| last + 1)
    }

    #[inline(always)]
    fn push(&mut self, cell: Cell) -> Result<()> {
        ensure!(self.len() < MAX_COLUMNS, "the row has more than the limit of {MAX_COLUMNS} cells");
        self.cells.push(cell);
        Ok(())
    }

    /// Takes in a line that has no quotes.
    #[inline(always)]
    fn cut(&mut self, line: &[u8], delimiter: u8) -> Result<()> {
        let mut start = 0;
        for end in memchr_iter(delimiter, line).chain([line.len()]) {
            self.push(Cell::bare(&line[start..end], start))?;
            start = end + 1;
        }
        str::from_utf8(line).context(NOT_UTF8).map(|text| self.text.push_str(text))
    }
}

pub struct Rows<R> {
    source: R,
    dialect: Dialect,
    /// The last line that was read, and what ended it.
    line: Vec<u8>,
    line_end: &'static str,
    lines: u64,
}

impl<R: BufRead> Rows<R> {
    /// The lines above `first_line` are passed over, whatever they hold.
    pub fn new(source: R, dialect: Dialect, first_line: u64) -> Result<Self> {
        let mut rows = Self { source, dialect, line: Vec::new(), line_end: "", lines: 0 };
        while rows.lines + 1 < first_line && rows.read_line(0)? {}
        Ok(rows)
    }

    /// Reads the next row that is not blank, if there is one. After an error, `row` has its line.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        (row.follows_blank, row.cells_per_line) = (false, None);
        loop {
            row.line = self.lines + 1;
            row.cells.clear();
            row.text.clear();
            let Dialect { delimiter, has_quotes, comment, .. } = self.dialect;
            let input = self.source.fill_buf().context("cannot read")?;
            let is_comment = comment.is_some() && input.first() == comment.as_ref();
            // Most lines have no quotes and lie whole in the buffer.
            let plain =
                memchr3(b'\n', b'\r', b'"', input).filter(|_| !is_comment).and_then(|len| {
                    match input[len..] {
                        [b'\n', ..] => Some((len, 1)),
                        [b'\r', b'\n', ..] => Some((len, 2)),
                        _ => None,
                    }
                });
            if let Some((len, end_len)) = plain {
                row.cut(&input[..len], delimiter)?;
                self.source.consume(len + end_len);
                self.lines += 1;
            } else if !self.read_line(0)? {
                return Ok(false);
            } else if is_comment {
                continue;
            } else if has_quotes {
                self.cut_with_quotes(row)?;
            } else {
                row.cut(&self.line, delimiter)?;
            }
            if row.extent() > 0 {
                row.is_last = self.source.fill_buf()?.iter().all(u8::is_ascii_whitespace);
                return Ok(true);
            }
            row.follows_blank = true;
        }
    }

    /// Says whether there was a line. Its row has `earlier_bytes` on other lines.
    #[inline]
    fn read_line(&mut self, earlier_bytes: usize) -> Result<bool> {
        self.line.clear();
        let end = loop {
            let input = self.source.fill_buf().context("cannot read")?;
            let len = memchr2(b'\r', b'\n', input).unwrap_or(input.len());
            let end = input.get(len).copied();
            self.line.extend_from_slice(&input[..len]);
            self.source.consume(len + usize::from(end.is_some()));
            ensure!(
                earlier_bytes + self.line.len() <= MAX_ENTITY_BYTES,
                "the row is longer than the limit of {MAX_ENTITY_BYTES} bytes; perhaps a double quote is never closed"
            );
            if end.is_some() || len == 0 {
                break end;
            }
        };
        let is_pair = end == Some(b'\r') && self.source.fill_buf()?.starts_with(b"\n");
        self.source.consume(is_pair.into());
        self.line_end = if is_pair {
            "\r\n"
        } else if end == Some(b'\r') {
            "\r"
        } else {
            "\n"
        };
        self.lines += 1;
        Ok(end.is_some() || !self.line.is_empty())
    }

    fn cut_with_quotes(&mut self, row: &mut Row) -> Result<()> {
        let Dialect { delimiter, escape, .. } = self.dialect;
        let (mut rest, mut widths) = (str::from_utf8(&self.line).context(NOT_UTF8)?, Vec::new());
        loop {
            let start = row.text.len();
            let inside =
                rest.trim_start_matches(|mark| mark == ' ' && delimiter != b' ').strip_prefix('"');
            rest = inside.unwrap_or(rest);
            let is_quoted = inside.is_some();
            let mut is_open = is_quoted;
            while is_open {
                let Some(at) = memchr2(b'"', escape.unwrap_or(b'"'), rest.as_bytes()) else {
                    row.text.extend([rest, self.line_end]);
                    widths
                        .extend(self.width_without_quotes().filter(|it| widths.last() != Some(it)));
                    ensure!(self.read_line(row.text.len())?, wrong_quotes(row));
                    rest = str::from_utf8(&self.line).context(NOT_UTF8)?;
                    continue;
                };
                row.text.push_str(&rest[..at]);
                let (mark, next) = (rest.as_bytes()[at], rest.as_bytes().get(at + 1).copied());
                let escaped = next.filter(|&next| next == b'"' || next == mark);
                rest = &rest[at + 1 + usize::from(escaped.is_some())..];
                is_open = escaped.is_some() || mark != b'"';
                row.text.extend(is_open.then(|| char::from(escaped.unwrap_or(mark))));
            }
            let end = memchr(delimiter, rest.as_bytes());
            let bare = &rest[..end.unwrap_or(rest.len())];
            ensure!(!is_quoted || bare.trim_ascii().is_empty(), wrong_quotes(row));
            row.text.push_str(if is_quoted { "" } else { bare });
            row.push(if is_quoted {
                Cell::new(start..row.text.len(), true)
            } else {
                Cell::bare(bare.as_bytes(), start)
            })?;
            let Some(end) = end else { break };
            rest = &rest[end + 1..];
        }
        if let [width] = widths[..] {
            row.cells_per_line = self.width_without_quotes().filter(|&last| last == width);
        }
        Ok(())
    }

    /// A comma that a space follows is taken for prose.
    fn width_without_quotes(&self) -> Option<usize> {
        let cuts = memchr_iter(self.dialect.delimiter, &self.line);
        let cuts = cuts.filter(|&at| !self.line[at..].starts_with(b", "));
        (!self.line.is_empty()).then(|| cuts.count() + 1)
    }
}

#[cold]
fn wrong_quotes(row: &Row) -> anyhow::Error {
    let way_out = match row.text.ends_with('\\') || row.text.contains("\\\"") {
        true => "give --escape '\\' if a backslash protects a quote",
        false => "write a quote inside quotes twice",
    };
    anyhow!(
        "a cell starts with a double quote, and does not end with its partner; {way_out}, or give \
         --no-quotes if quotes are ordinary text"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A quoted cell in front sends a line down the other path.
    #[test]
    fn a_line_is_cut_alike_with_and_without_quotes() {
        let (mut random, alphabet) = (fastrand::Rng::with_seed(3), ['a', ',', ',', ' ', '-', '¬']);
        let dialect = Dialect { delimiter: b',', has_quotes: true, escape: None, comment: None };
        for _ in 0..5000 {
            let rest =
                String::from_iter((0..random.usize(..30)).filter_map(|_| random.choice(alphabet)));
            let [bare, quoted] = ["x", "\"x\""].map(|first| {
                let (line, mut row) = (format!("{first},{rest}"), Row::default());
                Rows::new(line.as_bytes(), dialect, 1).unwrap().read(&mut row).unwrap();
                Vec::from_iter(row.cells().map(String::from))
            });
            assert_eq!(bare, quoted, "{rest}");
        }
    }
}
