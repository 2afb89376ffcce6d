//! A table as an input: an entity for each row.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::TimeZone;
use kindred_db::{Key, Property, Value};
use kindred_format::entity::{InOrder, quantity};
use unicode_width::UnicodeWidthStr;

use super::cells::Reading;
use super::columns::Columns;
use super::formulas;
use super::inference::{Conventions, Evidence};
use super::layout::{Layout, line_of};
use super::options::TableOptions;
use super::rows::Row;
use crate::formats::json::KEY;
use crate::formats::key_rule::joined;
use crate::formats::{
    FieldOptions, Form, KeyRule, Names, Place, Precedent, Source, Take, Type, are_comparable,
};
use crate::keys;
use crate::streams::input::Input;
use crate::streams::output::{counted, listed, quoted_start};

/// A table whose columns have been given their types.
pub struct TableSource {
    input: Input,
    layout: Layout,
    columns: Columns,
    rule: KeyRule,
    missing: Vec<String>,
    zone: TimeZone,
    readings: Vec<Reading>,
    /// The columns that become properties, in order of name.
    stored: Vec<usize>,
    /// The names of those in which a double has lost digits, once all rows have been read.
    rounded: BTreeSet<String>,
    /// Lines that tell the user how the table is read.
    pub report: Vec<String>,
}

impl TableSource {
    /// Reads all of `input` once.
    pub fn open(
        input: Input,
        is_tsv: bool,
        (options, fields): (&TableOptions, &FieldOptions),
        rule: &KeyRule,
        precedent: &Precedent,
    ) -> Result<Self> {
        let layout = Layout::find(&input, options, rule, is_tsv)?;
        let stored_names = Vec::from_iter(precedent.types.keys().cloned());
        let columns = Columns::new(&layout.names, fields, rule, &stored_names);
        let columns = columns.with_context(|| line_of(&input, layout.header_line.max(1)))?;
        ensure!(
            columns.written_key.is_some() || rule.kind.is_some(),
            "{} is read as a table, and has no \"__key__\" column; name its rows' kind with --kind",
            input.name
        );
        let mut stored =
            Vec::from_iter((0..columns.all.len()).filter(|&at| columns.all[at].is_stored));
        stored.sort_by_key(|&position| &columns.all[position].name);
        let is_declared =
            |at: Option<&usize>| at.is_some_and(|&at| columns.all[at].declared.is_some());
        let mut table = Self {
            rule: rule
                .beside(precedent, [columns.key.first(), columns.parent.as_ref()].map(is_declared)),
            input,
            layout,
            columns,
            missing: options.missing.clone(),
            zone: options.time_zone.clone().unwrap_or(TimeZone::UTC),
            readings: Vec::new(),
            stored,
            rounded: BTreeSet::new(),
            report: Vec::new(),
        };
        let (evidence, rows) = table.gather_evidence(options)?;
        table.decide(&evidence, options)?;
        table.report_surprises(&evidence, rows, precedent);
        Ok(table)
    }

    /// The text of a cell, unless it stands for no value.
    #[inline(always)]
    fn cell<'a>(&self, row: &'a Row, position: usize) -> Option<&'a str> {
        let text = row.cell(position);
        (!text.is_empty() && !self.missing.iter().any(|missing| missing == text)).then_some(text)
    }

    /// Passes on each row of data, with an export's guards against formulas taken off.
    fn for_each_row(
        &self,
        doing: &'static str,
        mut take: impl FnMut(&Row) -> Result<()>,
    ) -> Result<u64> {
        self.layout.for_each_row(&self.input, doing, |row| match self.columns.written_key {
            Some(_) => take(&row.changed(formulas::unguard)),
            None => take(row),
        })
    }

    /// Also counts the rows, and reports those that are left out.
    fn gather_evidence(&mut self, options: &TableOptions) -> Result<(Vec<Evidence>, u64)> {
        let (columns, Layout { header_line, titles, is_export, .. }) =
            (&self.columns.all, &self.layout);
        let mut evidence =
            Vec::from_iter(columns.iter().map(|it| Evidence::new(it.declared, options)));
        let used = Vec::from_iter((0..columns.len()).filter(|&at| self.columns.is_used(at)));
        let mut rows = 0;
        let skipped = self.for_each_row("Finding types", |row| {
            rows += 1;
            for &position in &used {
                let Some(cell) = self.cell(row, position) else { continue };
                if columns[position].name.is_empty() && columns[position].is_stored {
                    bail!(
                        "column {0} has a value, and no name in line {header_line}; give --rename {0}=NAME or --skip {0}, \
                         or --header-line if that line is not the header",
                        position + 1,
                    );
                }
                // An export quotes only text.
                let is_quoted = row.is_quoted(position);
                evidence[position].observe(row.line, if is_quoted && *is_export { "text" } else { cell }, is_quoted);
            }
            Ok(())
        })?;
        let titles = (*titles > 0).then(|| counted(*titles as u64, "row", "rows"));
        let notes = [
            titles.map(|rows| format!("Line {header_line} is taken as the header, and {rows} above it left out; --header-line names another.")),
            (skipped > 0).then(|| format!("{} left out.", counted(skipped, "odd row is", "odd rows are"))),
        ];
        self.report.extend(notes.into_iter().flatten());
        Ok((evidence, rows))
    }

    fn decide(&mut self, columns: &[Evidence], options: &TableOptions) -> Result<()> {
        let file = Conventions::of(columns, options, &self.layout);
        let widths = self.columns.all.iter().map(|column| column.name.width());
        let width = widths.filter(|&width| width <= 40).max().unwrap_or_default();
        self.report
            .push(format!("The columns of {}; --type COLUMN=TYPE changes one:", self.input.name));
        for (position, (column, evidence)) in self.columns.all.iter().zip(columns).enumerate() {
            let name = &column.name;
            let (reading, remarks) = evidence.decide(&file, position).map_err(|error| {
                anyhow!("{}, column {}, {error}", self.input.name, quoted_start(name))
            })?;
            self.readings.push(reading);
            let mut words = match evidence.cells {
                _ if self.columns.written_key == Some(position) => vec!["the key".to_owned()],
                _ if !self.columns.is_used(position) => vec!["skipped".to_owned()],
                0 if self.layout.names[position].is_empty() => continue,
                0 => vec!["empty".to_owned()],
                _ => [vec![reading.value_type.to_string()], remarks].concat(),
            };
            if self.columns.key.contains(&position) {
                words.push(
                    self.rule
                        .role(self.columns.key.len(), reading.value_type == Type::Integer)
                        .into(),
                );
            }
            words.extend((self.columns.parent == Some(position)).then(|| "the parent".into()));
            words.extend(
                column.other_name.as_deref().map(|other| format!("from {}", quoted_start(other))),
            );
            let padding = " ".repeat(width.saturating_sub(name.width()));
            self.report.push(format!("  {name}{padding}  {}", words.join(", ")));
        }
        Ok(())
    }

    /// Names the columns that a query would later find fewer rows by than the user expects.
    fn report_surprises(&mut self, evidence: &[Evidence], rows: u64, precedent: &Precedent) {
        let mut gappy = Vec::new();
        for &position in self.stored.iter().filter(|&&position| evidence[position].cells > 0) {
            let (column, own) = (&self.columns.all[position], self.readings[position].value_type);
            gappy.extend((evidence[position].cells < rows).then_some(&column.name));
            if let Some(stored) = precedent.types.get(&column.name)
                && column.declared.is_none()
                && !stored.iter().any(|stored| are_comparable(stored, &own.to_string()))
                && let Some(stored) = stored.first()
            {
                self.report.push(format!(
                    "{} is of the type {own} here and {stored} in the store, so no filter will match \
                     both; --type changes that.",
                    quoted_start(&column.name)
                ));
            }
        }
        if !gappy.is_empty() {
            self.report.push(format!(
                "An empty cell makes no property, which `IS MISSING` finds: {}.",
                listed(&gappy)
            ));
        }
    }

    #[inline(always)]
    fn property<'a>(&self, row: &'a Row, position: usize) -> Result<Option<Property<'a>>> {
        let Some(cell) = self.cell(row, position) else { return Ok(None) };
        self.readings[position].read(cell, &self.zone).map_err(|error| {
            error.context(format!("column {}", quoted_start(&self.columns.all[position].name)))
        })
    }

    /// What a cell gives to a key. A date or a boolean is a name, as it is written.
    fn key_part<'a>(
        &self,
        row: &'a Row,
        position: usize,
        is_whole: bool,
    ) -> Result<Option<Value<'a>>> {
        Ok(match self.property(row, position)?.map(|it| it.value) {
            Some(Value::Double(_)) if is_whole => bail!(
                "the column {} has fractions, so it can give no id; give --type {1}=integer for ids, or --type {1}=string for names",
                quoted_start(&self.columns.all[position].name),
                position + 1
            ),
            Some(Value::Double(_) | Value::Timestamp(_) | Value::Boolean(_)) => {
                Some(row.cell(position).into())
            }
            other => other,
        })
    }

    fn key(&self, row: &Row) -> Result<Key> {
        if let Some(text) = self.columns.written_key.and_then(|position| self.cell(row, position)) {
            return written_key(text);
        }
        let own = match self.columns.key[..] {
            [] => None,
            [only] => self.key_part(row, only, true)?,
            ref several => joined(several.iter().map(|&at| self.key_part(row, at, false)))?,
        };
        let parent = self.columns.parent.map(|at| self.key_part(row, at, true)).transpose()?;
        self.rule.make(own, parent.flatten())
    }
}

/// In a table, a bare word is likelier a name than a kind that asks for an id.
fn written_key(text: &str) -> Result<Key> {
    let key = keys::parse(text).with_context(|| format!("{} is not a key", quoted_start(text)))?;
    ensure!(
        key.is_complete() || text.contains(':'),
        "{} is not a key such as Customer:alice; if it is a name or an id, give --rename {KEY}=NAME, --key NAME and --kind",
        quoted_start(text)
    );
    Ok(key)
}

impl Source for TableSource {
    fn read(&mut self, _: &str, take: Take<'_>) -> Result<()> {
        let (mut properties, mut rounded) = (InOrder::default(), BTreeSet::new());
        let take_row = |row: &Row| {
            let key = self.key(row)?;
            for &position in &self.stored {
                let Some(property) = self.property(row, position)? else { continue };
                let name = &self.columns.all[position].name;
                if let Value::Double(double) = property.value
                    && !rounded.contains(name)
                    && quantity::is_rounded(row.cell(position), double)
                {
                    rounded.insert(name.clone());
                }
                properties.push(name, &property);
            }
            take(Place(row.line, 0), key, properties.take())
        };
        self.for_each_row("Checking", take_row).map(|_| self.rounded = rounded)
    }

    fn describe(&self, Place(line, _): Place) -> String {
        line_of(&self.input, line)
    }

    fn form(&self) -> Form {
        let declared = self.columns.all.iter().filter(|column| column.declared.is_some());
        let declared = declared.map(|column| column.name.clone()).collect();
        Form::Table(Names { declared, rounded: self.rounded.clone(), ..Names::default() })
    }
}
