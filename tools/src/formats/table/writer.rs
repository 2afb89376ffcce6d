//! Entities as CSV: the key, and then a column for each property that any of them has.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use kindred_db::{Key, Properties, Property, Value};

use super::cells::could_be_converted;
use super::{MAX_COLUMNS, formulas};
use crate::formats::check_stored;
use crate::formats::json::{KEY, plain};
use crate::streams::output::harmless;

/// The names of the columns, which must all be known before the first row.
#[derive(Default)]
pub struct Header(BTreeSet<String>);

impl Header {
    /// Makes room for an entity.
    pub fn add(&mut self, properties: &Properties) -> Result<()> {
        for (name, _) in properties.iter() {
            if !self.0.contains(name) {
                self.0.insert(name.to_owned());
            }
        }
        ensure!(
            self.0.len() < MAX_COLUMNS,
            "the entities have more different properties than the limit of {MAX_COLUMNS} columns; \
             export one --kind, or JSON"
        );
        Ok(())
    }

    /// The key, and then the properties by name.
    pub fn into_columns(self) -> Vec<String> {
        std::iter::once(KEY.to_owned()).chain(self.0).collect()
    }
}

/// Writes rows, in which no text can run as a formula.
pub struct TableWriter<'a, W> {
    out: W,
    names: &'a [String],
    is_for_terminal: bool,
    /// How many values have a type or a mark that no cell can show.
    pub lossy_values: u64,
}

impl<'a, W: Write> TableWriter<'a, W> {
    /// Writes the header. CSV has no escapes, so control characters are replaced only for a terminal.
    pub fn new(out: W, names: &'a [String], is_for_terminal: bool) -> Result<Self> {
        let mut writer = Self { out, names, is_for_terminal, lossy_values: 0 };
        writer.row(|writer, name| writer.text(name, false))?;
        Ok(writer)
    }

    /// Writes what the header has of a stored entity, or of a row with no key.
    pub fn write(&mut self, key: Option<&Key>, properties: &Properties) -> Result<()> {
        key.map(|key| check_stored(key, properties)).transpose()?;
        let (all, is_alone) = (Vec::from_iter(properties), self.names.len() == 1);
        Ok(self.row(|writer, name| {
            match (key, all.binary_search_by_key(&name, |(own, _)| own)) {
                (Some(key), _) if name == KEY => writer.text(&key.to_string(), false),
                (_, Ok(place)) if !is_alone || all[place].1.value != Value::Null => {
                    writer.value(&all[place].1)
                }
                // Readers pass over an empty line.
                _ => writer.text("", is_alone),
            }
        })?)
    }

    fn row(&mut self, cell: impl Fn(&mut Self, &str) -> io::Result<()>) -> io::Result<()> {
        for (place, name) in self.names.iter().enumerate() {
            self.out.write_all(if place == 0 { b"" } else { b"," })?;
            cell(self, name)?;
        }
        self.out.write_all(b"\n")
    }

    fn value(&mut self, property: &Property<'_>) -> io::Result<()> {
        let keeps_type = match &property.value {
            Value::Boolean(_) | Value::Integer(_) | Value::Double(_) | Value::Timestamp(_) => true,
            Value::String(text) => !text.is_empty(),
            _ => false,
        };
        self.lossy_values +=
            u64::from(!keeps_type || property.unindexed || property.meaning.is_some());
        match &property.value {
            Value::String(text) => {
                let is_alone = text.is_empty() && self.names.len() == 1;
                self.text(text, is_alone || could_be_converted(text))
            }
            Value::Integer(_) | Value::Double(_) => {
                self.out.write_all(plain::write_text(&property.value).as_bytes())
            }
            _ => self.text(&plain::write_text(&property.value), false),
        }
    }

    /// Text is in quotes if any usual delimiter would split it, or if a reader might trim it.
    fn text(&mut self, text: &str, needs_quotes: bool) -> io::Result<()> {
        let guarded = formulas::guard(text);
        let text = if self.is_for_terminal { harmless(&guarded) } else { Cow::Borrowed(&*guarded) };
        if needs_quotes
            || text.contains([',', ';', '|', '\t', '"', '\r', '\n'])
            || text.trim() != text
        {
            write!(self.out, "\"{}\"", text.replace('"', "\"\""))
        } else {
            self.out.write_all(text.as_bytes())
        }
    }
}
