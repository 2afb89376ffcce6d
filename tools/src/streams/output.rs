//! Results on standard output, and messages on standard error.
//!
//! All text passes through [`harmless`], so nothing that is stored can control a terminal.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anyhow::{Context, Result};
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
pub use kindred_format::json::harmless;
use serde_json::Value as Json;

/// A list is printed as tables of this many rows, so that it never has to fit in memory.
const ROWS_PER_TABLE: usize = 200;

/// Rows with more different fields than fit share one column for them.
const ALWAYS_FITTING_COLUMNS: usize = 9;
const MIN_COLUMN_CHARS: usize = 12;
const MAX_CELL_CHARS: usize = 120;

fn shortened(text: &str) -> Cow<'_, str> {
    text.char_indices()
        .nth(MAX_CELL_CHARS)
        .map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// The start of the user's `text`, for a message.
pub fn quoted_start(text: &str) -> String {
    format!("`{}`", shortened(text))
}

/// The first few of the user's `names`, for a message.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 12;
    let shown = names.iter().take(SHOWN).map(|name| quoted_start(name.as_ref()));
    shown.chain((names.len() > SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}

/// Tells the user something that is not a result. If nobody listens, that is no reason to stop.
pub fn message(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(&text.to_string()));
}

/// `count` with a noun that agrees with it.
pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// A bar on standard error, which shows only on a terminal and goes away when it is dropped.
pub fn progress_bar(doing: &'static str, total_bytes: u64) -> ProgressBar {
    bar(doing, total_bytes, "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
}

/// The same for a number of entities, of which 0 is unknown.
pub fn entity_bar(doing: &'static str, total: u64) -> ProgressBar {
    match total {
        0 => bar(doing, total, "{msg} {human_pos} entities"),
        _ => bar(doing, total, "{msg} {wide_bar} {human_pos} entities, {eta} left"),
    }
}

fn bar(doing: &'static str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_message(doing)
}

pub fn write_json_line(out: &mut dyn Write, value: &Json) -> io::Result<()> {
    writeln!(out, "{}", harmless(&serde_json::to_string(value)?))
}

fn text_of(value: &Json) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

pub struct Output {
    out: BufWriter<StdoutLock<'static>>,
    is_for_people: bool,
    /// For the one result that is a line of shell, in a pipe too.
    #[cfg(feature = "serve")]
    pub was_json_asked_for: bool,
    rows: Vec<Json>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let stdout = io::stdout();
        Self {
            is_for_people: !json && stdout.is_terminal(),
            #[cfg(feature = "serve")]
            was_json_asked_for: json,
            out: BufWriter::new(stdout.lock()),
            rows: Vec::new(),
        }
    }

    pub fn is_for_people(&self) -> bool {
        self.is_for_people
    }

    /// Standard output itself, for a format that sees to its own escapes.
    pub fn raw(&mut self) -> &mut dyn Write {
        &mut self.out
    }

    /// Prints a line of prose for people, after any rows so far.
    pub fn say(&mut self, text: impl Display) -> Result<()> {
        self.flush()?;
        writeln!(self.out, "{}", harmless(&text.to_string())).context(CANNOT_WRITE)
    }

    /// Prints `rows` for people under `heading`, unless there are none.
    pub fn titled(&mut self, heading: &str, rows: impl IntoIterator<Item = Json>) -> Result<()> {
        for (position, row) in rows.into_iter().enumerate() {
            if position == 0 {
                self.say(heading)?;
            }
            self.row(row)?;
        }
        self.flush()
    }

    /// Prints a value as a JSON line, wherever the output goes.
    pub fn json(&mut self, value: &Json) -> Result<()> {
        write_json_line(&mut self.out, value).context(CANNOT_WRITE)
    }

    /// Prints one result: for people, a scalar as it is and an object with a row for each field.
    pub fn value(&mut self, value: &Json) -> Result<()> {
        match value.as_object() {
            _ if !self.is_for_people => self.json(value),
            None => writeln!(self.out, "{}", harmless(&text_of(value))).context(CANNOT_WRITE),
            Some(fields) => self
                .table(None, fields.iter().map(|(name, value)| vec![name.into(), text_of(value)])),
        }
    }

    /// Prints one object of a list: for people, as a row.
    pub fn row(&mut self, object: Json) -> Result<()> {
        if !self.is_for_people {
            return self.json(&object);
        }
        self.rows.push(object);
        if self.rows.len() == ROWS_PER_TABLE { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if !rows.is_empty() {
            self.list(&rows)?;
        }
        self.out.flush().context(CANNOT_WRITE)
    }

    fn list(&mut self, rows: &[Json]) -> Result<()> {
        let mut seen = BTreeSet::new();
        let names = rows.iter().filter_map(Json::as_object).flat_map(|fields| fields.keys());
        let mut columns: Vec<&str> =
            names.filter(|name| seen.insert(*name)).map(String::as_str).collect();
        let width = Table::new().width().map_or(0, usize::from);
        let is_crowded = columns.len() > ALWAYS_FITTING_COLUMNS.max(width / MIN_COLUMN_CHARS);
        if is_crowded {
            columns.truncate(1);
        }
        let cells = |row: &Json| {
            let named = columns.iter().map(|name| row.get(name).map_or(Cow::Borrowed(""), text_of));
            let others = || {
                row.as_object()
                    .into_iter()
                    .flatten()
                    .skip(1)
                    .map(|(name, value)| shortened(&format!("{name}: {value}")).into_owned())
            };
            let others = is_crowded.then(|| others().collect::<Vec<_>>().join(", ").into());
            // The first column identifies the row, so it stays whole.
            let shorten = |(position, text): (usize, Cow<'_, str>)| {
                Cow::Owned(if position == 0 {
                    text.into_owned()
                } else {
                    shortened(&text).into_owned()
                })
            };
            named.enumerate().map(shorten).chain(others).collect()
        };
        let header = columns.iter().copied().chain(is_crowded.then_some("properties")).collect();
        self.table(Some(header), rows.iter().map(cells))
    }

    fn table<'a>(
        &mut self,
        header: Option<Vec<&str>>,
        rows: impl Iterator<Item = Vec<Cow<'a, str>>>,
    ) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::UTF8_FULL_CONDENSED);
        // A terminal that does not know its width says 0.
        if table.width().is_some_and(|width| width > 0) {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        if let Some(header) = header {
            table.set_header(header.into_iter().map(harmless));
        }
        table.add_rows(
            rows.map(|row| row.iter().map(|text| harmless(text).into_owned()).collect::<Vec<_>>()),
        );
        writeln!(self.out, "{table}").context(CANNOT_WRITE)
    }
}

pub const CANNOT_WRITE: &str = "cannot write to standard output";
