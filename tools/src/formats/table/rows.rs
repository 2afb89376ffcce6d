//! Cuts text into rows and cells. Unlike the usual parsers, it refuses a quote that is out of place,
//! which would otherwise swallow the rows after it.

use std::borrow::Cow;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use kindred_db::limits::MAX_ENTITY_BYTES;
use memchr::{memchr, memchr_iter, memchr2};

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
    /// Each with whether it was in quotes.
    cells: Vec<(Range<usize>, bool)>,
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
        self.cells.get(position).map_or("", |(range, _)| &self.text[range.clone()])
    }

    #[inline]
    pub fn is_quoted(&self, position: usize) -> bool {
        self.cells.get(position).is_some_and(|(_, is_quoted)| *is_quoted)
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|(range, _)| &self.text[range.clone()])
    }

    /// This row with `change` made to each cell.
    pub fn changed(&self, change: impl Fn(&str) -> Cow<'_, str>) -> Cow<'_, Self> {
        let mut changed = Cow::Borrowed(self);
        for (position, cell) in self.cells().enumerate() {
            if let Cow::Owned(new) = change(cell) {
                let Self { text, cells, .. } = changed.to_mut();
                cells[position].0 = text.len()..text.len() + new.len();
                text.push_str(&new);
            }
        }
        changed
    }

    /// The number of cells, less the empty ones at the end.
    pub fn extent(&self) -> usize {
        self.cells.iter().rposition(|(range, _)| !range.is_empty()).map_or(0, |last| last + 1)
    }

    #[inline(always)]
    fn push(&mut self, range: Range<usize>, is_quoted: bool) -> Result<()> {
        ensure!(self.len() < MAX_COLUMNS, "the row has more than the limit of {MAX_COLUMNS} cells");
        let cell = &self.text.as_bytes()[range.clone()];
        let kept = if is_quoted { cell } else { cell.trim_ascii_start() };
        let start = range.end - kept.len();
        let len = if is_quoted { kept.len() } else { kept.trim_ascii_end().len() };
        self.cells.push((start..start + len, is_quoted));
        Ok(())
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
            if !self.read_line(0)? {
                return Ok(false);
            } else if self.dialect.comment.is_some_and(|mark| self.line.starts_with(&[mark])) {
                continue;
            } else if self.dialect.has_quotes && memchr(b'"', &self.line).is_some() {
                self.cut_with_quotes(row)?;
            } else {
                row.text.push_str(str::from_utf8(&self.line).context(NOT_UTF8)?);
                let mut start = 0;
                // Cells are short, so one search for each would cost more than it saves.
                for (at, word) in (0..).step_by(8).zip(self.line.chunks(8)) {
                    let mut cuts = matches_in(word, self.dialect.delimiter);
                    while cuts != 0 {
                        let end = at + cuts.trailing_zeros() as usize / 8;
                        row.push(start..end, false)?;
                        (start, cuts) = (end + 1, cuts & (cuts - 1));
                    }
                }
                row.push(start..self.line.len(), false)?;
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
            row.push(start..row.text.len(), is_quoted)?;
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

/// The top bit of each byte of `word` that is `wanted`, which is not zero, with the first byte lowest.
#[inline(always)]
fn matches_in(word: &[u8], wanted: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let short = || word.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
    let different = word.try_into().map_or_else(|_| short(), u64::from_le_bytes)
        ^ u64::from_ne_bytes([wanted; 8]);
    !(((different & LOW_BITS) + LOW_BITS) | different | LOW_BITS)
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
