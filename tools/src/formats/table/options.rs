//! The flags that settle how a table is read.

use clap::ValueEnum;
use jiff::tz::TimeZone;

use super::dates::DateOrder;
use super::numbers::DecimalMark;
use super::rows::Dialect;

/// All of them are for CSV and TSV alone.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "CSV and TSV")]
pub struct TableOptions {
    /// Take a cell with this text, such as -, as empty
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
    /// What protects a quote inside quotes, such as '\' [default: a second quote]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub(super) escape: Option<u8>,
    /// Leave out the lines that start with this, such as '#'
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub(super) comment: Option<u8>,
    /// The line with the column names; those above it are left out [default: as found]
    #[arg(long, value_name = "LINE", value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) header_line: Option<u64>,
    /// The names of the columns, for a file that has no header, or in place of --header-line's
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    pub(super) columns: Vec<String>,
    /// What to do with a row that may be no data, such as units, totals or a repeated header
    #[arg(long, value_enum, value_name = "ACTION")]
    pub(super) odd_rows: Option<OddRows>,
}

impl TableOptions {
    pub(super) fn dialect(&self, delimiter: u8) -> Dialect {
        Dialect {
            delimiter,
            has_quotes: !self.no_quotes,
            escape: self.escape,
            comment: self.comment,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum OddRows {
    /// Leave it out
    Skip,
    /// Import it as data
    Keep,
}

pub(super) fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" | b"\t" => Ok(b'\t'),
        [byte] if byte.is_ascii_punctuation() && *byte != b'"' || *byte == b' ' => Ok(*byte),
        _ => Err("give one punctuation mark, a space, or the word tab"),
    }
}
