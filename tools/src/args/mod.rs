//! The command line. Scripts depend on it, so a command or a flag is never taken away.

/// The end of a command's help. A test runs each line.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}

mod common;
mod entities;
mod history;
#[cfg(feature = "cloud")]
mod migrate;
mod queries;
#[cfg(feature = "serve")]
mod serve;
mod store;
mod transfer;

use clap::{Parser, Subcommand};
use clap_complete::Shell;

pub use self::common::{Namespace, Selection, Writable};
pub use self::entities::{Apply, Delete, Get, OneKey, Put, Scan};
pub use self::history::{At, Changes, Revert, Scope};
#[cfg(feature = "replicate")]
pub use self::history::{Replicate, Restore};
pub use self::queries::{Expire, IndexCommand, OneIndex, Query, QueryFormat};
#[cfg(feature = "serve")]
pub use self::serve::Serve;
pub use self::store::{Backup, Inspect, Repair, Settings, Stats, Verify};
pub use self::transfer::{Export, ExportFormat, Import, ImportFormat, Project, Repeated};
#[cfg(feature = "cloud")]
pub use self::{common::is_datastore, migrate::Migrate};

const AFTER_HELP: &str = "\
`kindred COMMAND --help` gives a command's options, and examples.

A key is written Customer:alice/Order:17. Digits alone are an id. A name that is all digits or has \
punctuation goes in double quotes: Customer:\"17\". URL-safe key strings are accepted too.

Exit status: 0 done; 1 not found, refused or failed; 2 wrong usage; 3 damage found; \
4 repaired, and some data could not be saved; 5 the store is needed alone, or its owner does not answer.";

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
    #[command(after_help = examples!(
        "kindred init new.db",
        "kindred init archive.db --compression zstd",
        "kindred init ported.db --rules classic",
    ))]
    Init(Settings),
    /// Show a store's settings, or change them
    #[command(after_help = examples!(
        "kindred configure shop.db",
        "kindred configure shop.db --rules modern",
        "kindred configure shop.db --history 7d",
    ))]
    Configure(Settings),
    /// Create or replace an entity, and print its complete key
    #[command(after_help = examples!(
        r#"kindred put shop.db Customer:dan '{"city":"Porto"}'"#,
        r#"kindred put shop.db Customer:dan/Order '{"items":["tea"],"total":7.5}'"#,
    ))]
    Put(Put),
    /// Print an entity
    #[command(after_help = examples!(
        "kindred get shop.db Customer:alice/Order:1",
        r#"kindred get shop.db Customer:alice/Order:1 --at "10m ago""#,
    ))]
    Get(Get),
    /// Delete an entity, it and its descendants, or a whole kind or namespace
    #[command(after_help = examples!(
        "kindred delete shop.db Customer:alice/Order:1",
        "kindred delete shop.db Customer:bob --tree",
        "kindred delete shop.db --kind Order",
        "kindred delete shop.db --all --namespace trial",
    ))]
    Delete(Delete),
    /// Print entities in key order
    #[command(after_help = examples!(
        "kindred scan shop.db --limit 20",
        "kindred scan shop.db Customer:alice --reverse",
    ))]
    Scan(Scan),
    /// Run a SELECT, an UPDATE or a DELETE in GQL
    ///
    /// GQL looks like SQL, with GROUP BY and LIKE, and without JOIN. Names are case-sensitive, and one with
    /// a space goes in `backquotes`. An UPDATE or a DELETE changes all its entities or none.
    #[command(after_help = examples!(
        r#"kindred query shop.db "SELECT * FROM Order WHERE total > 10 ORDER BY total DESC LIMIT 5""#,
        "kindred query shop.db 'SELECT COUNT(*) AS paid FROM Order WHERE status = @s' --bind s=paid",
        r#"kindred query shop.db 'SELECT * FROM Order WHERE `placed on` >= DATETIME("2026-01-31")'"#,
        r#"kindred query shop.db "SELECT * FROM Order ORDER BY total" --explain"#,
        "kindred query shop.db 'SELECT status, SUM(total) AS sum FROM Order GROUP BY status' --format csv",
        "kindred query shop.db 'UPDATE Order SET total = total + 1 WHERE total < 10' --dry-run",
    ))]
    Query(Query),
    /// Create, list and drop indexes
    #[command(subcommand)]
    #[command(after_help = examples!(
        "kindred index add shop.db Order status total",
        "kindred index list shop.db",
    ))]
    Index(IndexCommand),
    /// Make the entities of a kind expire at the time that each has in a property
    ///
    /// It deletes those that have expired already. From then on an expired entity is never read, and is
    /// deleted in the background. One with no time there stays.
    #[command(after_help = examples!(
        "kindred expire shop.db Session expires --dry-run",
        "kindred expire shop.db Session expires",
        "kindred expire shop.db Session expires --off",
    ))]
    Expire(Expire),
    /// Commit each line of standard input as one transaction, and print its number once it is durable
    ///
    /// A line is {"put":[entities],"delete":[keys]}. One that writes nothing prints the last commit's number. The
    /// first line that fails ends the command, and earlier ones stay committed. So does a closed output pipe, quietly and with status 1.
    #[command(after_help = examples!(
        r#"echo '{"put":[{"__key__":"Club:chess","members":7}]}' | kindred apply shop.db"#,
    ))]
    Apply(Apply),
    /// Load entities from JSON, CSV, TSV or a Datastore export
    ///
    /// The whole input is checked before anything is written. If a stored entity would lose a property, or
    /// one its type, the import stops unless given --merge or --replace. An import that is killed may leave a part, above all in a kind with indexes;
    /// records with keys can just be imported again.
    #[command(after_help = examples!(
        "kindred import shop.db orders.csv --kind Order --key id --dry-run",
        "kindred import shop.db orders.csv --kind Order --key id",
        "kindred import shop.db orders.csv --kind Order --key id --parent customer --parent-kind Customer",
    ))]
    Import(Box<Import>),
    /// Write out entities as JSON Lines, CSV or a Datastore export
    ///
    /// By default all of them, as JSON Lines in Datastore's form, which keeps every type and mark.
    /// Indexes and rules are not exported; `kindred backup` copies those too.
    #[command(after_help = examples!(
        "kindred export shop.db > shop.jsonl",
        "kindred export shop.db --kind Order --output all-orders.csv",
        "kindred export shop.db --format datastore --output for-the-cloud",
    ))]
    Export(Export),
    /// Show the kinds, the largest groups, the runs, and live and dead bytes, and what a running service does
    ///
    /// It reads the files themselves, so it works on a store that does not open, and exits with 3 if that is damaged. It counts the
    /// bytes of keys, names and values, which is more than segments take. Dead bytes are those of overwritten and deleted versions.
    #[command(after_help = examples!(
        "kindred stats shop.db",
        "kindred stats shop.db --activity",
        "kindred stats shop.db --prometheus",
    ))]
    Stats(Stats),
    /// Explain the structure of a store, or of one log, segment or manifest, even a damaged one
    ///
    /// Of a store it shows the manifest, each run's segments with their key ranges, the logs and the history. Of a file, under any
    /// name, it shows the records, or the sections and entries. In a pipe each row has a type. It exits with 3 at damage.
    #[command(after_help = examples!(
        "kindred inspect shop.db",
        "kindred inspect shop.db/MANIFEST",
    ))]
    Inspect(Inspect),
    /// Show every version of a key that is still in any file, with its time, and which one wins
    ///
    /// A version is current; superseded by a newer one; merged-away, in a part of its segment that a merge or a large delete has
    /// dealt with; past, and only in the history; not-replayed, after a hole or a torn write; or left-over, in a file that is no
    /// part of the store. It works on a store that does not open, and exits with 3 if that is damaged.
    #[command(after_help = examples!("kindred history shop.db Customer:alice"))]
    History(OneKey),
    /// Print whole commits in order, with their puts and deletes
    ///
    /// In a pipe each is one line, which `kindred apply` takes. To reach further back than the last few, a store
    /// has to keep a history: `kindred configure STORE --history 7d`.
    #[command(after_help = examples!(
        r#"kindred changes shop.db --since "10m ago""#,
        "kindred changes shop.db Customer:alice --kind Order --follow",
    ))]
    Changes(Changes),
    /// Make entities what they were at an earlier commit or time, by new commits, even in a store that is in use
    ///
    /// It undoes every change to them since, whoever made it. The store has to have been keeping a history:
    /// `kindred configure STORE --history 7d`.
    #[command(after_help = examples!(
        r#"kindred revert shop.db --kind Order --to "10m ago" --dry-run"#,
        r#"kindred revert shop.db Customer:alice --to "10m ago""#,
    ))]
    Revert(Revert),
    /// Check every byte of a store or of a replica, list what is wrong, and say what can be healed or restored
    #[command(after_help = examples!(
        "kindred verify shop.db",
        "kindred verify s3://backups/shop",
    ))]
    Verify(Verify),
    /// Heal a damaged store as far as can be, and say what could not be saved
    ///
    /// Every file that is replaced is kept in a folder inside the store. A repair that is cut short
    /// can be run again.
    #[command(after_help = examples!(
        "kindred repair shop.db --dry-run",
        "kindred repair shop.db",
        "kindred repair shop.db --from s3://backups/shop",
    ))]
    Repair(Repair),
    /// Check every byte of a store, even one in use, and heal what parity can
    ///
    /// It exits with 3 if entities are lost. A program that keeps a store open does this by itself, once a day.
    #[command(after_help = examples!("kindred scrub shop.db"))]
    Scrub(Writable),
    /// Merge everything, which frees the space of deleted and overwritten entities
    ///
    /// They stay only in a history, and in damaged files that are kept for or by `repair`. It reads only what it rewrites, so it is no
    /// check for damage.
    #[command(after_help = examples!("kindred compact shop.db"))]
    Compact(Writable),
    /// Copy the live data of a store into a new folder, checking every byte
    #[command(after_help = examples!("kindred backup shop.db shop-monday.db"))]
    Backup(Backup),
    /// Follow a store, even one in use, into a folder, S3, Google Cloud Storage or Azure
    ///
    /// It runs until Ctrl-C or SIGTERM. Credentials come from the environment: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY,
    /// AWS_REGION and perhaps AWS_ENDPOINT; GOOGLE_APPLICATION_CREDENTIALS; or AZURE_STORAGE_ACCOUNT_NAME and
    /// AZURE_STORAGE_ACCOUNT_KEY. Without them it asks for the machine's own role.
    #[cfg(feature = "replicate")]
    #[command(after_help = examples!(
        "kindred replicate shop.db s3://backups/shop",
        "kindred replicate shop.db shop-replica --once --retain 30d",
    ))]
    Replicate(Replicate),
    /// Make a store of a replica, as it was last or at an earlier commit or time
    #[cfg(feature = "replicate")]
    #[command(after_help = examples!(
        "kindred restore s3://backups/shop restored.db",
        r#"kindred restore s3://backups/shop earlier.db --at "10m ago""#,
    ))]
    Restore(Restore),
    /// Copy all entities to or from Cloud Datastore, even of a store that is in use, and compare the two
    ///
    /// Nothing is written until every entity has been checked against DEST's limits. A migration that is cut short can be
    /// run again. With --follow, wait until it has caught up, stop the programs that write to SOURCE, and press Ctrl-C.
    /// Credentials are Google's application default ones, and DATASTORE_EMULATOR_HOST names an emulator.
    #[cfg(feature = "cloud")]
    #[command(after_help = examples!(
        "kindred migrate shop.db datastore://my-project --follow",
        "kindred migrate datastore://my-project copy.db",
    ))]
    Migrate(Migrate),
    /// Serve a store through the Cloud Datastore v1 API, for Google's client libraries
    ///
    /// It prints the line that points those at it, and runs until Ctrl-C or SIGTERM.
    #[cfg(feature = "serve")]
    #[command(after_help = examples!(
        "kindred serve shop.db",
        "kindred serve --temporary --listen 127.0.0.1:0",
    ))]
    Serve(Serve),
    /// Print a script that makes a shell complete commands and flags
    #[command(after_help = examples!(
        r#"eval "$(kindred completions bash)""#,
        "kindred completions zsh > ~/.zfunc/_kindred",
        "kindred completions fish > ~/.config/fish/completions/kindred.fish",
    ))]
    Completions {
        /// The shell
        shell: Shell,
    },
}
