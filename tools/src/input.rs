//! Lines of text from a file or a pipe.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use kindred_db::limits::MAX_COMMIT_BYTES;

/// The longest line, which bounds the memory that reading takes.
const MAX_LINE_BYTES: usize = MAX_COMMIT_BYTES;

/// UTF-8, or UTF-16 if a byte-order mark says so.
fn decoded<R: Read>(source: R) -> BufReader<DecodeReaderBytes<R, Vec<u8>>> {
    BufReader::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source),
    )
}

/// Reads up to and with the next `delimiter`, or all that is left, into `buffer`.
fn read_text<'a>(
    reader: &mut impl BufRead,
    delimiter: u8,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a str> {
    buffer.clear();
    reader.take(MAX_LINE_BYTES as u64 + 1).read_until(delimiter, buffer).context("cannot read")?;
    if buffer.len() > MAX_LINE_BYTES {
        bail!("it is longer than the limit of {MAX_LINE_BYTES} bytes");
    }
    str::from_utf8(buffer).context("the text is not UTF-8; save it as UTF-8")
}

pub fn read_all(source: impl Read) -> Result<String> {
    // This byte is never part of UTF-8, so it either does not come or is an error.
    read_text(&mut decoded(source), 0xff, &mut Vec::new()).map(str::to_owned)
}

/// Passes on each line that is not blank, as soon as it is whole. An error names its line.
pub fn for_each_line(
    name: &str,
    source: impl Read,
    mut take: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut buffer) = (decoded(source), Vec::new());
    for number in 1u64.. {
        let place = || format!("{name}, line {number}");
        match read_text(&mut reader, b'\n', &mut buffer).with_context(place)? {
            "" => break,
            line if line.trim().is_empty() => {}
            line => take(line.trim_end()).with_context(place)?,
        }
    }
    Ok(())
}
