//! Text from a file or a pipe.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use indicatif::ProgressBar;
use kindred_db::limits::MAX_COMMIT_BYTES;

use crate::streams::output::progress_bar;

/// The longest line, which bounds the memory that reading takes.
const MAX_LINE_BYTES: usize = MAX_COMMIT_BYTES;

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) const NOT_UTF8: &str = "the text is not UTF-8, or not what --encoding says; give its encoding, as in --encoding windows-1252, or save it as UTF-8";

/// A file that can be read again and again.
pub struct Input {
    pub(crate) name: String,
    pub(crate) file: File,
    pub(crate) len: u64,
    encoding: Option<&'static Encoding>,
}

impl Input {
    /// `-` is standard input. A pipe cannot be read twice, so it is copied to a file in `scratch`.
    pub fn open(path: &Path, encoding: Option<&'static Encoding>, scratch: &Path) -> Result<Self> {
        let is_stdin = path.as_os_str() == "-";
        let name = if is_stdin { "standard input".to_owned() } else { path.display().to_string() };
        let spool = |mut stream: &mut dyn Read| {
            let mut copy = tempfile::tempfile_in(scratch)?;
            io::copy(&mut stream, &mut copy).map(|_| copy)
        };
        let open = || {
            let file = match (!is_stdin).then(|| File::open(path)).transpose()? {
                Some(file) if file.metadata()?.is_file() => file,
                Some(mut pipe) => spool(&mut pipe)?,
                None => spool(&mut io::stdin())?,
            };
            file.metadata().map(|metadata| (file, metadata.len()))
        };
        let (file, len) = open().with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, file, len, encoding })
    }

    /// The file from its start. Only one reading can be under way.
    pub(crate) fn bytes(&self) -> Result<&File> {
        (&self.file).rewind().with_context(|| format!("cannot read {}", self.name))?;
        Ok(&self.file)
    }

    /// The same as UTF-8, with a progress bar if there is a word for what is being done.
    pub(crate) fn text(&self, doing: Option<&'static str>) -> Result<impl BufRead> {
        let progress = doing.map_or(ProgressBar::hidden(), |doing| progress_bar(doing, self.len));
        Ok(decoded(progress.wrap_read(self.bytes()?), self.encoding))
    }
}

/// What a byte-order mark says, or else `encoding`, or else UTF-8.
fn decoded(source: impl Read, encoding: Option<&'static Encoding>) -> impl BufRead {
    let source = BufReader::with_capacity(BUFFER_BYTES, source);
    let decoder = Some(encoding.unwrap_or(UTF_8).new_decoder());
    BufReader::with_capacity(BUFFER_BYTES, Decoded { source, decoder })
}

/// Gives a byte that is never UTF-8 for what does not decode, so that its reader can name the line.
struct Decoded<R> {
    source: R,
    /// Until the end.
    decoder: Option<Decoder>,
}

impl<R: BufRead> Read for Decoded<R> {
    /// `out` is as large as the buffer around this.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let (input, room) = (self.source.fill_buf()?, out.len() - 1);
            let is_last = input.is_empty();
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, &mut out[..room], is_last);
            self.source.consume(read);
            self.decoder.take_if(|_| is_last);
            out[written] = 0xfe;
            match written + usize::from(matches!(result, DecoderResult::Malformed(..))) {
                0 => {}
                len => return Ok(len),
            }
        }
        Ok(0)
    }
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

pub(crate) fn read_all(source: impl Read) -> Result<String> {
    // This byte is never part of UTF-8, so it either does not come or is an error.
    read_text(&mut decoded(source, None), 0xff, &mut Vec::new()).map(str::to_owned)
}

/// Passes on each line that is not blank, as soon as it is whole. An error names its line.
pub(crate) fn for_each_line(
    name: &str,
    source: impl Read,
    mut take: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut buffer) = (decoded(source, None), Vec::new());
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
