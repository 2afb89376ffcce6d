//! Prints a query's entities or rows, in any of its formats.

use std::io::IsTerminal;

use anyhow::Result;
use kindred_db::{Key, Properties, Value};
use kindred_format::index::KEY_PROPERTY;
use serde_json::{Map, Value as Json};

use crate::args::QueryFormat;
use crate::formats::json::{datastore, plain};
use crate::formats::table::TableWriter;
use crate::streams::output::Output;

/// One result. A row of figures has no key.
pub type Found = (Option<Key>, Properties);

pub struct Printer<'a> {
    pub format: Option<QueryFormat>,
    /// Those that were asked for, in their order. Only CSV needs any for whole entities.
    pub columns: Vec<String>,
    pub project: String,
    pub output: &'a mut Output,
}

impl Printer<'_> {
    /// Prints `results`, and says how many there were.
    pub fn print(&mut self, results: impl Iterator<Item = Result<Found>>) -> Result<u64> {
        let mut count = 0;
        let mut results = results.inspect(|_| count += 1);
        if self.format == Some(QueryFormat::Csv) {
            let mut table = TableWriter::new(
                self.output.raw(),
                &self.columns,
                std::io::stdout().is_terminal(),
            )?;
            results.try_for_each(|found| {
                found.and_then(|(key, row)| table.write(key.as_ref(), &row))
            })?;
        } else {
            results.try_for_each(|found| self.print_one(&found?))?;
        }
        self.output.flush().map(|()| count)
    }

    fn print_one(&mut self, (key, properties): &Found) -> Result<()> {
        if self.format == Some(QueryFormat::Datastore) {
            return self.output.json(&match key {
                Some(key) => datastore::write_entity(key, properties, &self.project)?,
                None => kindred_format::json::write_object(None, properties, &self.project),
            });
        }
        let is_table = self.format.is_none() && self.output.is_for_people();
        let object = match key {
            Some(key) => plain::write_entity(key, properties, !is_table)?,
            None => plain::write_object(None, properties).into(),
        };
        let object = self.in_order(object);
        if is_table { self.output.row(object) } else { self.output.json(&object) }
    }

    /// The key comes first unless it was given a place, and a missing property is null.
    fn in_order(&self, mut object: Json) -> Json {
        let Some(members) = object.as_object_mut().filter(|_| !self.columns.is_empty()) else {
            return object;
        };
        let key = members
            .get(KEY_PROPERTY)
            .filter(|_| !self.columns.iter().any(|name| name == KEY_PROPERTY));
        let mut ordered = Map::from_iter(key.map(|key| (KEY_PROPERTY.to_owned(), key.clone())));
        let absent = plain::write_value(&Value::Null);
        ordered.extend(self.columns.iter().map(|name| (name.clone(), absent.clone())));
        ordered.extend(std::mem::take(members));
        ordered.into()
    }
}
