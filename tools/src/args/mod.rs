//! The command line.

#[cfg(feature = "serve")]
mod serve;
mod transfer;

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand};
use kindred_db::{Collation, Compression, Cursor, Options, Rules, SettingsChange};

#[cfg(feature = "serve")]
pub use self::serve::Serve;
pub use self::transfer::{Export, ExportFormat, Import, ImportFormat, Repeated};

const AFTER_HELP: &str = "\
A key is written Customer:alice/Order:17. Digits alone are an id. A name that is all digits or has \
punctuation goes in double quotes: Customer:\"17\". URL-safe key strings are accepted too.

Exit status: 0 done; 1 not found, refused or failed; 2 wrong usage; 3 damage found; \
4 repaired, and some data could not be saved; 5 another process has the store.";

/// Reads, writes and maintains Kindred stores.
#[derive(Parser)]
#[command(name = "kindred", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Args {
    /// Print one JSON value a line, even on a terminal
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create a store
    Init(Settings),
    /// Show a store's settings, or change them
    Configure(Settings),
    /// Create or replace an entity, and print its complete key
    Put(Put),
    /// Print an entity
    Get(Get),
    /// Delete an entity, or it and its descendants
    Delete(Delete),
    /// Print entities in key order
    Scan(Scan),
    /// Run a GQL query, and print its results
    ///
    /// For example: kindred query shop.db "SELECT * FROM Order WHERE total > 10 ORDER BY total DESC LIMIT 5"
    Query(Query),
    /// Create, list and drop indexes
    #[command(subcommand)]
    Index(IndexCommand),
    /// Commit each line of standard input as one transaction, and print its number once it is durable
    ///
    /// A line is {"put":[entities],"delete":[keys]}. The first line that fails ends the command.
    Apply(Apply),
    /// Load entities from JSON, CSV, TSV or a Datastore export
    ///
    /// The whole input is checked before anything is written.
    ///
    /// For example: kindred import shop.db orders.csv --kind Order --key id
    Import(Box<Import>),
    /// Write out entities as JSON Lines, CSV or a Datastore export
    ///
    /// By default all of them, as JSON Lines in Datastore's form, which loses nothing.
    ///
    /// For example: kindred export shop.db --kind Order --output orders.csv
    Export(Export),
    /// Show the kinds, the largest groups, the runs, and live and dead bytes
    Stats(Store),
    /// Explain the structure of a store, or of one log, segment or manifest, even a damaged one
    Inspect(Inspect),
    /// Show every version of a key that is still in any file, and which one wins
    History(Get),
    /// Check every byte of every file, list what is wrong, and say whether repair can heal it
    Verify(Store),
    /// Heal a damaged store as far as can be, and say exactly what could not be saved
    ///
    /// Every file that is replaced is kept in a folder inside the store. A repair that is cut short
    /// can be run again.
    Repair(Repair),
    /// Merge everything, which frees the space of deleted and overwritten entities
    Compact(Writable),
    /// Copy a store into a new folder, checking every byte
    Backup(Backup),
    /// Serve a store through the Cloud Datastore v1 API, for Google's client libraries
    ///
    /// It prints the line that points those at it, and runs until Ctrl-C or SIGTERM.
    ///
    /// For example: kindred serve shop.db --listen 127.0.0.1:8081
    #[cfg(feature = "serve")]
    Serve(Serve),
}

#[derive(clap::Args)]
pub struct Writable {
    /// The store's folder
    pub store: PathBuf,
    /// The size at which the memory table is flushed, such as 64KiB [default: 32MiB]
    #[arg(long, value_name = "SIZE")]
    pub write_buffer: Option<ByteSize>,
}

impl Writable {
    pub fn options(&self) -> Options {
        self.write_buffer
            .map_or_else(Options::new, |size| Options::new().write_buffer_bytes(size.as_u64()))
    }
}

#[derive(clap::Args)]
pub struct Namespace {
    /// The namespace, for keys that do not carry one
    #[arg(long = "namespace", value_name = "NAME")]
    pub name: Option<String>,
}

/// Parses one of the words of a stored setting.
macro_rules! choice {
    ($type:ty) => {
        PossibleValuesParser::new(<$type>::ALL.iter().map(|choice| choice.as_str()))
            .try_map(|word| word.parse::<$type>())
    };
}

#[derive(clap::Args)]
pub struct Settings {
    #[command(flatten)]
    pub target: Writable,
    /// Classic (a new store's default) keeps a transaction in one entity group; modern does not
    #[arg(long, value_parser = choice!(Rules))]
    pub rules: Option<Rules>,
    /// How values of different types are ordered; a new store's default is natural
    #[arg(long, value_parser = choice!(Collation))]
    pub collation: Option<Collation>,
    /// How new segments are compressed
    #[arg(long, value_parser = choice!(Compression))]
    pub compression: Option<Compression>,
    /// The Datastore project id, which can be set once
    #[arg(long, value_name = "ID")]
    pub project: Option<String>,
}

impl Settings {
    /// The change that the flags ask for, if they ask for one.
    pub fn change(&self) -> Option<SettingsChange> {
        let mut change = None;
        let mut add = |edit: &dyn Fn(SettingsChange) -> SettingsChange| {
            change = Some(edit(change.take().unwrap_or_default()));
        };
        self.rules.inspect(|&rules| add(&|change| change.rules(rules)));
        self.collation.inspect(|&collation| add(&|change| change.collation(collation)));
        self.compression.inspect(|&compression| add(&|change| change.compression(compression)));
        self.project.as_ref().inspect(|project| add(&|change| change.project(project)));
        change
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    pub target: Writable,
    /// The key; one that ends in a bare kind, such as Customer:alice/Order, gets an id
    pub key: String,
    /// The properties as a JSON object, or - to read them from standard input
    #[arg(value_name = "JSON")]
    pub properties: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Get {
    /// The store's folder
    pub store: PathBuf,
    /// The entity's key
    pub key: String,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    pub target: Writable,
    /// The entity's key
    pub key: String,
    /// Delete the descendants too, in the same commit
    #[arg(long)]
    pub tree: bool,
    #[command(flatten)]
    pub namespace: Namespace,
}

/// Which entities to read.
#[derive(clap::Args)]
pub struct Selection {
    /// The store's folder
    pub store: PathBuf,
    /// Only this entity and its descendants
    pub ancestor: Option<String>,
    /// Only this namespace; the default one is ""
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct Scan {
    #[command(flatten)]
    pub selection: Selection,
    /// Start from the last key
    #[arg(long)]
    pub reverse: bool,
    /// Stop after this many entities
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct Query {
    /// The store's folder
    pub store: PathBuf,
    /// The query, or - to read it from standard input
    pub gql: String,
    /// Print the plan, what it read and any index that would help, in place of the results
    #[arg(long)]
    pub explain: bool,
    /// Give the parameter @NAME some text as its value
    #[arg(long, value_name = "NAME=TEXT", value_parser = assignment)]
    pub bind: Vec<(String, String)>,
    /// Give the parameter @NAME a number, a list or any other JSON value
    #[arg(long, value_name = "NAME=JSON", value_parser = assignment)]
    pub bind_json: Vec<(String, String)>,
    /// Start where an earlier run with a LIMIT stopped
    #[arg(long)]
    pub cursor: Option<Cursor>,
    /// The namespace to look in
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The most memory for sorting what no index gives in order [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    pub sort_budget: Option<ByteSize>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim_start_matches('@').to_owned(), value.to_owned()))
}

#[derive(Subcommand)]
pub enum IndexCommand {
    /// Create the indexes of an index.yaml file that the store lacks, and wait until they are built
    Apply {
        #[command(flatten)]
        target: Writable,
        /// The file, or - for standard input
        #[arg(value_name = "FILE")]
        path: PathBuf,
        /// Drop the store's other indexes
        #[arg(long)]
        prune: bool,
    },
    /// Create one index, and wait until it is built
    Add(OneIndex),
    /// Print the indexes, and whether each is ready
    List {
        /// The store's folder
        store: PathBuf,
        /// Print them as an index.yaml file
        #[arg(long)]
        yaml: bool,
    },
    /// Drop one index, and delete its entries
    Drop(OneIndex),
}

#[derive(clap::Args)]
pub struct OneIndex {
    #[command(flatten)]
    pub target: Writable,
    /// The kind of the entities
    pub kind: String,
    /// Those that are compared for equality, and then those that are sorted by
    #[arg(value_name = "PROPERTY")]
    pub properties: Vec<String>,
    /// The index is for ancestor queries
    #[arg(long)]
    pub ancestor: bool,
}

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    pub target: Writable,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Backup {
    /// The store's folder
    pub store: PathBuf,
    /// A new or empty folder
    #[arg(value_name = "DEST")]
    pub destination: PathBuf,
}

#[derive(clap::Args)]
pub struct Store {
    /// The store's folder
    pub store: PathBuf,
}

#[derive(clap::Args)]
pub struct Inspect {
    /// A store's folder, or one of its files
    #[arg(value_name = "STORE|FILE")]
    pub path: PathBuf,
    /// On a terminal, show every entry or record rather than the first 40
    #[arg(long)]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Repair {
    /// The store's folder
    pub store: PathBuf,
    /// Print the plan and the loss that it would cause, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// After a hole in the log, keep only the commits before it, rather than each group that is whole
    #[arg(long)]
    pub prefix_only: bool,
    /// Accepted as by every command that writes; a repair has no memory table
    #[arg(long, value_name = "SIZE", hide = true)]
    write_buffer: Option<ByteSize>,
}
