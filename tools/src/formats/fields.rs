//! The flags that change how a table's columns, or the members of JSON objects, are stored.

use std::fmt;

use clap::ValueEnum;

/// Each names a column, by its name or its position, or a member at the top of each object.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(
    next_help_heading = "Columns, or members of JSON (a COLUMN is a name, or in a table a position from 1)"
)]
pub struct FieldOptions {
    /// Read it as string, integer, double, decimal, boolean, timestamp, key, blob or json
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    pub(super) types: Vec<(String, Type)>,
    /// Store no property for it; it can still give the key or the parent
    #[arg(long, value_name = "COLUMN")]
    pub(super) skip: Vec<String>,
    /// Give it another name
    #[arg(long, value_name = "COLUMN=NAME", value_parser = renamed_column)]
    pub(super) rename: Vec<(String, String)>,
}

impl FieldOptions {
    /// The name under which the member `name` is stored.
    pub(super) fn renamed<'a>(&'a self, name: &'a String) -> &'a String {
        self.rename.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new)
    }
}

/// What a column or a member can be declared to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Type {
    #[value(alias = "text")]
    String,
    #[value(alias = "int")]
    Integer,
    #[value(alias = "float")]
    Double,
    Decimal,
    #[value(alias = "bool")]
    Boolean,
    #[value(alias = "date")]
    Timestamp,
    Key,
    Blob,
    #[value(hide = true)]
    Geo,
    Json,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn typed_column(text: &str) -> Result<(String, Type), &'static str> {
    const FORM: &str = "write COLUMN=TYPE, with string, integer, double, decimal, boolean, timestamp, key, blob or json";
    let (column, name) = text.rsplit_once('=').ok_or(FORM)?;
    Ok((column.to_owned(), Type::from_str(name, true).map_err(|_| FORM)?))
}

fn renamed_column(text: &str) -> Result<(String, String), &'static str> {
    let (column, name) = text.rsplit_once('=').ok_or("write it as COLUMN=NAME")?;
    Ok((column.to_owned(), name.to_owned()))
}
