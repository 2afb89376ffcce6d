//! The flags that settle how a table is read.

use clap::ValueEnum;
use jiff::tz::TimeZone;

use super::dates::DateOrder;
use super::numbers::DecimalMark;

/// All of them are for CSV and TSV alone.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "CSV and TSV (a COLUMN is a name, or a position from 1)")]
pub struct TableOptions {
    /// Read a column as string, integer, double, boolean, timestamp, key, blob or json
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed_column)]
    pub(super) types: Vec<(String, Type)>,
    /// Store no property for a column; it can still give the key or the parent
    #[arg(long, value_name = "COLUMN")]
    pub(super) skip: Vec<String>,
    /// Give a column another name
    #[arg(long, value_name = "COLUMN=NAME", value_parser = renamed_column)]
    pub(super) rename: Vec<(String, String)>,
    /// Take a cell with this text, such as n/a, as empty
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) missing: Vec<String>,
    /// Whether one and a half is written 1.5 or 1,5
    #[arg(long, value_enum, value_name = "MARK")]
    pub(super) decimal: Option<DecimalMark>,
    /// Whether 03/04/2025 is in April or in March
    #[arg(long, value_enum, value_name = "ORDER")]
    pub(super) dates: Option<DateOrder>,
    /// The zone of dates and times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    pub(super) time_zone: Option<TimeZone>,
    /// The character between cells, or the word tab [default: as found]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub(super) delimiter: Option<u8>,
    /// Take double quotes as ordinary text
    #[arg(long)]
    pub(super) no_quotes: bool,
    /// The line with the column names; those above it are left out [default: as found]
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) header_line: Option<u64>,
    /// The names of the columns, for a file that has no header
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', conflicts_with = "header_line")]
    pub(super) columns: Vec<String>,
    /// What to do with a row of units or totals, a repeated header, or a row with too few cells
    #[arg(long, value_enum, value_name = "ACTION")]
    pub(super) odd_rows: Option<OddRows>,
}

/// What a column can be declared to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Type {
    #[value(alias = "text")]
    String,
    #[value(alias = "int")]
    Integer,
    #[value(alias = "float")]
    Double,
    #[value(alias = "bool")]
    Boolean,
    #[value(alias = "date")]
    Timestamp,
    Key,
    Blob,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum OddRows {
    /// Leave it out
    Skip,
    /// Import it as data
    Keep,
}

fn typed_column(text: &str) -> Result<(String, Type), &'static str> {
    const FORM: &str =
        "write COLUMN=TYPE, with string, integer, double, boolean, timestamp, key, blob or json";
    let (column, name) = text.rsplit_once('=').ok_or(FORM)?;
    Ok((column.to_owned(), Type::from_str(name, true).map_err(|_| FORM)?))
}

fn renamed_column(text: &str) -> Result<(String, String), &'static str> {
    let (column, name) = text.rsplit_once('=').ok_or("write it as COLUMN=NAME")?;
    Ok((column.to_owned(), name.to_owned()))
}

pub(super) fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        [byte] if byte.is_ascii_punctuation() && *byte != b'"' => Ok(*byte),
        _ => Err("give one punctuation mark, or the word tab"),
    }
}
