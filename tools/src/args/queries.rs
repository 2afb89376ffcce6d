//! The arguments of `query`, `index` and `expire`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Subcommand, ValueEnum};
use kindred_db::Cursor;

use super::common::{folder, or_datastore};
use super::{At, Writable};

#[derive(clap::Args)]
#[command(mut_args(or_datastore))]
pub struct Query {
    /// The store's folder
    #[arg(value_parser = folder())]
    pub store: PathBuf,
    /// The statement, or - to read it from standard input
    pub gql: String,
    /// Print the plan, what it read and any index that would help, in place of the results. In JSON, index_yaml suits `index apply`
    #[arg(long)]
    pub explain: bool,
    /// How to print the results [default: a table on a terminal, and json elsewhere]
    #[arg(long, value_enum, conflicts_with = "explain")]
    pub format: Option<QueryFormat>,
    /// For UPDATE and DELETE: change nothing, and print the entities as they would be, or that would go. Unique indexes are not checked
    #[arg(long)]
    pub dry_run: bool,
    /// Make an UPDATE or a DELETE even if a name or a value in it looks like a mistake
    #[arg(long)]
    pub force: bool,
    /// Give the parameter @NAME some text as its value
    #[arg(long, value_name = "NAME=TEXT", value_parser = assignment)]
    pub bind: Vec<(String, String)>,
    /// Give the parameter @NAME a number, a list or any other JSON value
    #[arg(long, value_name = "NAME=JSON", value_parser = assignment)]
    pub bind_json: Vec<(String, String)>,
    /// Start where an earlier run with a LIMIT stopped, in place of any OFFSET
    #[arg(long)]
    pub cursor: Option<Cursor>,
    /// The namespace to look in
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The most memory for sorting and grouping; what does not fit is read again [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    pub sort_budget: Option<ByteSize>,
    #[command(flatten)]
    pub at: At,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum QueryFormat {
    /// A table with a header
    Csv,
    /// A line of plain JSON for each result, with its key, and null for a missing property
    #[value(alias = "jsonl")]
    Json,
    /// A line of Datastore's JSON for each, which keeps every type and mark
    Datastore,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim_start_matches('@').to_owned(), value.to_owned()))
}

#[derive(Subcommand)]
pub enum IndexCommand {
    /// Create the indexes of an index.yaml file that the store lacks, and wait until they are built
    ///
    /// Kindred's indexes serve both directions. The file's directions are kept only for `index list --yaml`,
    /// since Datastore needs them.
    #[command(after_help = examples!("kindred index apply shop.db index.yaml"))]
    Apply {
        #[command(flatten)]
        target: Writable,
        /// The file, or - for standard input
        #[arg(value_name = "FILE")]
        path: PathBuf,
        /// Drop the store's other indexes, except those that are unique or for expiry
        #[arg(long)]
        prune: bool,
    },
    /// Create one index, and wait until it is built
    #[command(alias = "create")]
    #[command(after_help = examples!(
        "kindred index add shop.db Order status total",
        "kindred index add shop.db Customer email --unique",
    ))]
    Add(OneIndex),
    /// Print the indexes, and whether each is ready
    #[command(after_help = examples!(
        "kindred index list shop.db",
        "kindred index list shop.db --yaml > index.yaml",
    ))]
    List {
        /// The store's folder
        #[arg(value_parser = folder())]
        store: PathBuf,
        /// Print them as an index.yaml file
        #[arg(long, conflicts_with = "json")]
        yaml: bool,
    },
    /// Drop one index, and delete its entries
    #[command(after_help = examples!("kindred index drop shop.db Order status total"))]
    Drop(OneIndex),
}

#[derive(clap::Args)]
pub struct OneIndex {
    #[command(flatten)]
    pub target: Writable,
    /// The kind of the entities
    pub kind: String,
    /// Those that are compared for equality, and then those that are sorted by, in either direction
    #[arg(value_name = "PROPERTY")]
    pub properties: Vec<String>,
    /// The index is for ancestor queries
    #[arg(long)]
    pub ancestor: bool,
    /// No two entities of a namespace, or with --ancestor of a group, may have the same values
    #[arg(long)]
    pub unique: bool,
}

#[derive(clap::Args)]
pub struct Expire {
    #[command(flatten)]
    pub target: Writable,
    /// The kind of the entities
    pub kind: String,
    /// The property with the time at which each expires
    pub property: String,
    /// Only count the entities, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// End this expiry
    #[arg(long, conflicts_with = "dry_run")]
    pub off: bool,
}
