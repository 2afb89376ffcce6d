//! A file of objects: one a line, spread over lines, or in an array. One is in memory at a time.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use kindred_db::limits::MAX_ENTITY_BYTES;
use serde::de::IgnoredAny;

use super::Node;
use super::node::{explain, offset_of};
use crate::formats::Place;
use crate::streams::input::NOT_UTF8;
use crate::streams::output::quoted_start;

/// Room for the largest entity with every byte of it escaped.
const MAX_OBJECT_BYTES: usize = 8 * MAX_ENTITY_BYTES;
const CHUNK_BYTES: usize = 256 << 10;

/// Finds where each object starts and ends.
pub struct Objects<R> {
    source: R,
    buffer: Vec<u8>,
    position: usize,
    line: u64,
    /// The line of the object in hand, and in an array its number.
    pub(super) place: Place,
}

impl<R: Read> Objects<R> {
    /// `source` gives UTF-8.
    pub fn new(source: R) -> Self {
        Self { source, buffer: Vec::new(), position: 0, line: 1, place: Place::default() }
    }

    /// Passes on each object in turn.
    pub fn for_each(&mut self, mut take: impl FnMut(Place, Node<'_>) -> Result<()>) -> Result<()> {
        while let Some(first) = self.peek()? {
            if first != b'[' {
                self.object(&mut take)?;
                continue;
            }
            self.position += 1;
            while self.peek()? != Some(b']') {
                self.place.1 += 1;
                self.object(&mut take)?;
                match self.peek()? {
                    Some(b',') => self.position += 1,
                    Some(b']') => {}
                    Some(_) => bail!("a comma or the array's `]` must come after this element"),
                    None => bail!("the file ends before the array's `]`, so it is cut short"),
                }
            }
            self.position += 1;
            self.place.1 = 0;
        }
        Ok(())
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.place.0 = self.line;
            match self.buffer.get(self.position).copied() {
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r') => {}
                Some(byte) => return Ok(Some(byte)),
                None if self.fill()? => continue,
                None => return Ok(None),
            }
            self.position += 1;
        }
    }

    /// At least doubles what is unread, so a long object is scanned only a few times.
    fn fill(&mut self) -> Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        let held = self.buffer.len();
        ensure!(
            held < MAX_OBJECT_BYTES,
            "the object is longer than the limit of {MAX_OBJECT_BYTES} bytes; if the records are in a member of it, \
             `jq -c '.MEMBER[]'` gets them out"
        );
        let wanted = held.max(CHUNK_BYTES).min(MAX_OBJECT_BYTES - held);
        let read = (&mut self.source).take(wanted as u64).read_to_end(&mut self.buffer);
        Ok(read.context("cannot read")? > 0)
    }

    fn object(&mut self, take: &mut impl FnMut(Place, Node<'_>) -> Result<()>) -> Result<()> {
        let rest = &self.buffer[self.position..];
        if rest.first() != Some(&b'{') {
            let line = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
            ensure!(!line.is_empty(), "the file ends before the array's `]`, so it is cut short");
            bail!(
                "each record must be a JSON object, and here is {}",
                quoted_start(&String::from_utf8_lossy(line))
            );
        }
        let mut is_all_read = false;
        let len = loop {
            let rest = &self.buffer[self.position..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Err(error)) if is_all_read && error.is_eof() => {
                    bail!("the file ends inside this object, so it is cut short")
                }
                // A number that is cut off by the end of the buffer can look like a wrong one.
                Some(Err(error))
                    if !is_all_read
                        && (error.is_eof() || offset_of(rest, &error) >= rest.len()) =>
                {
                    is_all_read = !self.fill()?;
                }
                Some(Err(error)) => bail!("this is not JSON: {}", explain(rest, &error, self.line)),
                _ => break values.byte_offset(),
            }
        };
        let text = str::from_utf8(&self.buffer[self.position..][..len]).context(NOT_UTF8)?;
        take(self.place, Node::from_checked(text))?;
        self.line += text.bytes().filter(|&byte| byte == b'\n').count() as u64;
        self.position += len;
        Ok(())
    }
}
