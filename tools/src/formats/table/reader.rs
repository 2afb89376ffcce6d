//! A table as an input: an entity for each row.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::TimeZone;
use kindred_db::{Key, Properties, Value};
use kindred_format::entity::InOrder;
use unicode_width::UnicodeWidthStr;

use super::cells::Reading;
use super::columns::{Columns, Precedent};
use super::evidence::Evidence;
use super::formulas;
use super::inference::Conventions;
use super::layout::{Layout, line_of};
use super::options::TableOptions;
use super::rows::Row;
use crate::formats::json::KEY;
use crate::formats::{KeyRule, Place, Source, Take, are_comparable};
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
    /// Lines that tell the user how the table is read.
    pub report: Vec<String>,
}

impl TableSource {
    /// Reads all of `input` once.
    pub fn open(
        input: Input,
        is_tsv: bool,
        options: &TableOptions,
        rule: &KeyRule,
        precedent: &Precedent,
    ) -> Result<Self> {
        let layout = Layout::find(&input, options, rule, is_tsv)?;
        let stored_names = Vec::from_iter(precedent.types.keys().cloned());
        let columns = Columns::new(&layout.names, options, rule, &stored_names);
        let columns = columns.with_context(|| line_of(&input, layout.header_line.max(1)))?;
        ensure!(
            columns.written_key.is_some() || rule.kind.is_some(),
            "{} is read as a table, and has no \"__key__\" column; name its rows' kind with --kind",
            input.name
        );
        let mut stored: Vec<usize> =
            (0..columns.all.len()).filter(|&at| columns.all[at].is_stored).collect();
        stored.sort_by_key(|&position| &columns.all[position].name);
        let mut table = Self {
            input,
            layout,
            columns,
            rule: rule.clone(),
            missing: options.missing.clone(),
            zone: options.time_zone.clone().unwrap_or(TimeZone::UTC),
            readings: Vec::new(),
            stored,
            report: Vec::new(),
        };
        let (evidence, rows, skipped_rows) = table.gather_evidence()?;
        table.report_layout(skipped_rows);
        table.decide(&evidence, options)?;
        table.report_surprises(&evidence, rows, precedent);
        table.check_key_type(&evidence, precedent).map(|()| table)
    }

    /// The id 17 and the name "17" are different keys, so one odd cell must not turn updates into copies.
    fn check_key_type(&self, evidence: &[Evidence], precedent: &Precedent) -> Result<()> {
        let Some(position) = self.columns.key.filter(|&at| evidence[at].declared.is_none()) else {
            return Ok(());
        };
        let (ours, theirs) =
            match (self.readings[position], precedent.has_ids, precedent.has_numeric_names) {
                (Reading::String, true, false) if evidence[position].has_numbers() => {
                    ("names", "ids")
                }
                (Reading::Integer(_), false, true) => ("ids", "names"),
                _ => return Ok(()),
            };
        bail!(
            "the numbers in the column {} of {} would be {ours}, and the store has such keys as {theirs}; \
             give --type {2}=integer for ids, or --type {2}=string for names",
            quoted_start(&self.columns.all[position].name),
            self.input.name,
            position + 1
        )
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

    /// Also counts the rows that are read, and those that are skipped.
    fn gather_evidence(&self) -> Result<(Vec<Evidence>, u64, u64)> {
        let columns = &self.columns.all;
        let mut evidence: Vec<_> =
            columns.iter().map(|column| Evidence::new(column.declared)).collect();
        let used: Vec<usize> =
            (0..columns.len()).filter(|&position| self.columns.is_used(position)).collect();
        let mut rows = 0;
        let skipped_rows = self.for_each_row("Finding types", |row| {
            rows += 1;
            for &position in &used {
                let Some(cell) = self.cell(row, position) else { continue };
                if columns[position].name.is_empty() && columns[position].is_stored {
                    bail!(
                        "column {0} has a value, and no name in line {1}; give --rename {0}=NAME or --skip {0}, \
                         or --header-line if that line is not the header",
                        position + 1,
                        self.layout.header_line
                    );
                }
                evidence[position].observe(row.line, cell);
            }
            Ok(())
        })?;
        Ok((evidence, rows, skipped_rows))
    }

    fn report_layout(&mut self, skipped_rows: u64) {
        if self.layout.titles > 0 {
            self.report.push(format!(
                "Line {} is taken as the header, and {} above it left out; --header-line names another.",
                self.layout.header_line,
                counted(self.layout.titles as u64, "row", "rows")
            ));
        }
        if skipped_rows > 0 {
            self.report
                .push(format!("{} left out.", counted(skipped_rows, "odd row is", "odd rows are")));
        }
    }

    fn decide(&mut self, evidence: &[Evidence], options: &TableOptions) -> Result<()> {
        let conventions = Conventions::of(evidence.iter(), options, self.layout.dialect.delimiter);
        let width = self
            .columns
            .all
            .iter()
            .map(|column| column.name.width())
            .filter(|&width| width <= 40)
            .max();
        self.report
            .push(format!("The columns of {}; --type COLUMN=TYPE changes one:", self.input.name));
        for (position, (column, evidence)) in self.columns.all.iter().zip(evidence).enumerate() {
            let name = &column.name;
            let decision = evidence.decide(&conventions);
            let decision = decision.map_err(|error| {
                anyhow!("{}, column {}, {error}", self.input.name, quoted_start(name))
            })?;
            self.readings.push(decision.reading);
            let mut words = match evidence.cells {
                _ if self.columns.written_key == Some(position) => vec!["the key".to_owned()],
                _ if !self.columns.is_used(position) => vec!["skipped".to_owned()],
                0 if name.is_empty() => continue,
                0 => vec!["empty".to_owned()],
                _ => [vec![decision.reading.to_string()], decision.remarks].concat(),
            };
            if self.columns.key == Some(position) {
                let is_id = matches!(decision.reading, Reading::Integer(_));
                words.push(if is_id { "the key's id" } else { "the key's name" }.into());
            }
            words.extend((self.columns.parent == Some(position)).then(|| "the parent".into()));
            words.extend(
                column.other_name.as_deref().map(|other| format!("from {}", quoted_start(other))),
            );
            let padding = " ".repeat(width.unwrap_or_default().saturating_sub(name.width()));
            self.report.push(format!("  {name}{padding}  {}", words.join(", ")));
        }
        Ok(())
    }

    /// Names the columns that a query would later find fewer rows by than the user expects.
    fn report_surprises(&mut self, evidence: &[Evidence], rows: u64, precedent: &Precedent) {
        let mut gappy = Vec::new();
        for &position in self.stored.iter().filter(|&&position| evidence[position].cells > 0) {
            let (column, reading) = (&self.columns.all[position], self.readings[position]);
            if evidence[position].cells < rows {
                gappy.push(&column.name);
            }
            if let Some(stored) = precedent.types.get(&column.name)
                && column.declared.is_none()
                && !stored.iter().any(|stored| are_comparable(stored, &reading.to_string()))
                && let Some(stored) = stored.first()
            {
                self.report.push(format!(
                    "{} is of the type {reading} here and {stored} in the store, so no filter will match \
                     both; --type changes that.",
                    quoted_start(&column.name)
                ));
            }
        }
        if !gappy.is_empty() {
            self.report.push(format!(
                "An empty cell makes no property, so a query that names its column leaves its row out: {}.",
                listed(&gappy)
            ));
        }
    }

    #[inline(always)]
    fn value<'a>(&self, cell: &'a str, position: usize) -> Result<Value<'a>> {
        let value = self.readings[position].read(cell, &self.zone);
        value.map_err(|error| {
            error.context(format!("column {}", quoted_start(&self.columns.all[position].name)))
        })
    }

    /// What a cell gives to a key. A date or a boolean is a name, as it is written.
    fn key_part<'a>(&self, row: &'a Row, position: Option<usize>) -> Result<Option<Value<'a>>> {
        let Some(position) = position else { return Ok(None) };
        let Some(cell) = self.cell(row, position) else { return Ok(None) };
        let name = || quoted_start(&self.columns.all[position].name);
        match self.value(cell, position)? {
            Value::Integer(0) => bail!(
                "0 cannot be an id; to use the column {} as names instead, give --type {}=string",
                name(),
                position + 1
            ),
            Value::Double(_) => bail!(
                "the column {} holds doubles, which cannot be keys; give --type {1}=integer for ids, or --type {1}=string for names",
                name(),
                position + 1
            ),
            Value::Timestamp(_) | Value::Boolean(_) => Ok(Some(cell.into())),
            other => Ok(Some(other)),
        }
    }

    fn entity(&self, row: &Row, properties: &mut InOrder) -> Result<(Key, Properties)> {
        let key = match self.columns.written_key.and_then(|position| self.cell(row, position)) {
            Some(text) => written_key(text)?,
            None => self.rule.make(
                self.key_part(row, self.columns.key)?,
                self.key_part(row, self.columns.parent)?,
            )?,
        };
        for &position in &self.stored {
            if let Some(cell) = self.cell(row, position) {
                properties.push(&self.columns.all[position].name, &self.value(cell, position)?);
            }
        }
        Ok((key, properties.take()))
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
        let mut builder = InOrder::default();
        let take_row = |row: &Row| {
            self.entity(row, &mut builder)
                .and_then(|(key, properties)| take(Place(row.line, 0), key, properties))
        };
        self.for_each_row("Checking", take_row).map(drop)
    }

    fn describe(&self, Place(line, _): Place) -> String {
        line_of(&self.input, line)
    }

    fn is_from_datastore(&self) -> bool {
        false
    }
}
