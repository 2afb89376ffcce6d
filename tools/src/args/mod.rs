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
    ///
    /// The properties are plain JSON, and come back as they went in, with an object's members in order of name.
    /// A number with a point or an exponent is a double, and any other is an integer. An integer beyond 64 bits
    /// is refused, and so is a name that is empty, has the form `__*__`, or comes twice in an object. `__key__`
    /// in a nested object is that embedded entity's key. An array inside an array is stored as an embedded
    /// entity with the one property `[]`, and prints as an array again.
    ///
    /// The member `__types__` names the types and marks that JSON lacks, as in
    /// `{"at":"2025-03-04T10:00:00Z","__types__":{"at":"timestamp"}}`. Its words are timestamp, key, blob, geo,
    /// double, integer, string, decimal, time, unindexed and meaning=N. An embedded entity has an object of
    /// them, with its own words under "". An array has the words that describe all its elements, or a list with
    /// an item for each. A double that is not finite is the text "NaN", "Infinity" or "-Infinity".
    ///
    /// A property that `__types__` does not list takes its type and marks from the stored property that it
    /// replaces, if it can. So a string replaces a timestamp as a timestamp, unless it is listed as "string".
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
    ///
    /// On Datastore there is no --at or --explain, and names are not checked for mistakes, so an UPDATE or a
    /// DELETE needs --force.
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
    ///
    /// The format goes by the name's ending (.json, .jsonl, .ndjson, .csv, .tsv, .tab), or else by the start: a
    /// brace or a bracket means JSON, and other text is a table. Bytes that do not decode are refused. The
    /// counts of added, replaced and merged entities are printed, with --dry-run too.
    ///
    /// JSON: An object is in Datastore's form if its "key" has an array "path" and it has no `__key__`.
    /// Timestamps are then rounded down to a microsecond. `kindred put --help` describes the plain form. Except
    /// with --replace, plain JSON and CSV take the types and marks that they cannot show from the stored entity.
    /// `--type NAME=string` keeps as text what cannot be stored as it is, such as an integer beyond 64 bits. A
    /// record may have 128 MiB and 4,194,304 values, of which objects and arrays count twice, and an object may
    /// have 1,048,576 members.
    ///
    /// Tables: Commas, semicolons, tabs, bars and Excel's `sep=;` are recognized. Blank rows, short rows, empty
    /// columns and years as names need no flag. Spaces around a cell are kept only inside quotes. An unnamed
    /// first column is named "index", and a name in another letter case takes the store's spelling. A column
    /// with a declared type also takes cells such as 007 or yes, and a blob is base64. With --dates, the years
    /// 40 to 68 are 2040 to 2068. A time that its zone skips or has twice gets the earlier offset. A row may
    /// have 16,384 cells and 16 MiB.
    ///
    /// Keys: The columns of --key and --parent are stored as properties too, and may be named in any letter
    /// case. Several columns of --key are joined with commas, and a comma or backslash inside a value gets a
    /// backslash. A parent gets an id or a name as its kind has in the store. Among siblings, fresh ids rise in
    /// the input's order.
    ///
    /// Datastore exports: Give the folder, a folder above or inside it, a metadata file, or one output-N shard.
    /// Values get the types and marks that the v1 API shows: a user becomes an embedded entity with meaning 20,
    /// a compressed blob stays compressed with meaning 22, and a string that is not UTF-8 becomes a blob.
    ///
    /// A new store gets the collation and project id of the store that the input was exported from, unless the
    /// input is CSV. Other input in Datastore's form, with a project id in its keys, gets Datastore's collation.
    /// --project also applies to the keys inside entities.
    ///
    /// A killed import usually leaves all its entities or none. Records with keys are written first, and those
    /// without are written in a set for each depth of key, so a kill may leave only the first sets. In a kind
    /// with indexes, or with --write-buffer, it may leave any first part. Records without keys are then there
    /// twice after a second run, so import those into a store that you can remove.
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
    ///
    /// An ancestor, kind, namespace or project that no entity has is an error, and nothing is written. A folder
    /// for --output must be new or empty. --skip-damaged needs temporary space for the damaged segments only.
    ///
    /// JSON: As in Datastore, empty "properties", an array's empty "values" and a coordinate of 0 are left out.
    /// Where an import would assume other settings, the first line states the store's in `__store__`. A project
    /// id with the natural collation is told only by "key" following "properties", so that strict parsers still
    /// take each line.
    ///
    /// CSV: Text that looks like another type is in quotes. A cell or name that starts with `=`, `+`, `-`, `@`,
    /// a tab or a line break gets an apostrophe before it, and so does whatever could run as a formula after a
    /// semicolon, tab or line break.
    ///
    /// Datastore: The settings go in kindred.json where they are needed. A store with no project id is written
    /// as kindred-no-project, which an import replaces with its own. The export stops at an entity of over 32
    /// MiB, and if two projects have the same key, since the cloud would keep only one. Text and compressed
    /// blobs are marked unindexed. The marks of decimals and times go in the property `_kindred_marks`, which
    /// `kindred import` and kindred-cloud read. The format stores the type of a timestamp, blob, point or
    /// embedded entity as its meaning, so such a value keeps only the meanings that Datastore defines, and an
    /// integer with meaning 7 becomes a timestamp.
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
    ///
    /// The activity is the owner's, and is at most a second old. The owner counts all commits, but only its own
    /// gets and queries.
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
    ///
    /// A delete may be of a key that had no entity. If the store has lost entities, it exits with 3: at once for
    /// a new loss, and otherwise at its end.
    #[command(after_help = examples!(
        r#"kindred changes shop.db --since "10m ago""#,
        "kindred changes shop.db Customer:alice --kind Order --follow",
    ))]
    Changes(Changes),
    /// Make entities what they were at an earlier commit or time, by new commits, even in a store that is in use
    ///
    /// Without --until it undoes every change to them since, whoever made it. The store has to have been keeping a history:
    /// `kindred configure STORE --history 7d`.
    #[command(after_help = examples!(
        r#"kindred revert shop.db --kind Order --to "10m ago" --dry-run"#,
        r#"kindred revert shop.db Customer:alice --to "10m ago""#,
    ))]
    Revert(Revert),
    /// Check every byte of a store or of a replica, list what is wrong, and say what can be healed or restored
    ///
    /// Each finding has a file, an offset, the keys that it touches, and a verdict. "not damage" (in JSON,
    /// normal) is what a crash leaves, and the next open deals with it. "repair heals it" (healable) loses
    /// nothing, and "may cost data" (lossy) may. The outcome for a store is clean, healable or lossy, and the
    /// exit status is 3 unless it is clean. Indexes are compared with their entities only if no file is damaged.
    ///
    /// For a replica, it lists the stretches of commits that can be restored. It exits with 3 if an object is
    /// damaged or missing, or if the store had lost entities before they were sent.
    #[command(after_help = examples!(
        "kindred verify shop.db",
        "kindred verify s3://backups/shop",
    ))]
    Verify(Verify),
    /// Heal a damaged store as far as can be, and say what could not be saved
    ///
    /// Every file that is replaced is kept in a folder inside the store. A repair that is cut short
    /// can be run again.
    ///
    /// What parity or the twin manifest can heal gets back its exact bytes. Files with each other's names are
    /// found by their headers. Of a segment that is truncated or damaged past parity, every entity whose
    /// checksum holds is saved. Keys that the store has set aside are taken from the damaged files that it kept,
    /// or else given up. A manifest that is lost or out of date is rebuilt from all the files, and deleted
    /// entities may then come back. Indexes are built again after any loss, or if they disagree with the
    /// entities.
    ///
    /// The outcome is clean or healed, with exit status 0, or lossy, with 4. --dry-run gives the outcome that a
    /// repair would have, with "dry_run":true, and exits with 3 unless that is clean. A store of a newer format
    /// is refused.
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
    ///
    /// A server without TLS needs AWS_ALLOW_HTTP=true. The client is the crate object_store, whose other
    /// variables work too. The service must honour If-None-Match, which is checked.
    ///
    /// It first copies the store's segments, and then sends its commits, and now and then the new segments. Each
    /// batch of commits takes one write and one small read. An idle store takes requests only to let its past
    /// age out. The newest state is never deleted, and after --take-over the states of both copies stay until
    /// they age out. With --once, it exits with 3 if the store has lost entities that the replica lacks too.
    #[cfg(feature = "replicate")]
    #[command(after_help = examples!(
        "kindred replicate shop.db s3://backups/shop",
        "kindred replicate shop.db shop-replica --once --retain 30d",
    ))]
    Replicate(Replicate),
    /// Make a store of a replica, as it was last or at an earlier commit or time
    ///
    /// It checks every byte, heals what parity can, and prints the last commit and its time. Only you can read
    /// the new store. If the state for --at is in a gap, the error names the nearest that can be restored.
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
    ///
    /// Without --follow it catches up once, and fails if SOURCE is written to after that. The comparison reads
    /// both as they were at the switch, and Datastore keeps that moment for an hour. SOURCE and DEST can both be
    /// folders, or both URLs.
    ///
    /// Google's emulator cannot list namespaces, so copying from it needs --namespace, and copying to it looks
    /// only at the namespaces of SOURCE. It also takes no request of over 4 MiB, and cannot delete a tree.
    #[cfg(feature = "cloud")]
    #[command(after_help = examples!(
        "kindred migrate shop.db datastore://my-project --follow",
        "kindred migrate datastore://my-project copy.db",
    ))]
    Migrate(Migrate),
    /// Serve a store through the Cloud Datastore v1 API, for Google's client libraries
    ///
    /// It prints the line that points those at it, and runs until Ctrl-C or SIGTERM.
    ///
    /// Requests then get two seconds to finish. GET / answers Ok, or status 503 and the cause while the store
    /// takes no writes. GET /metrics is for Prometheus, and GET /v1/projects/PROJECT/indexes lists the indexes.
    /// A request is refused if its Origin or Sec-Fetch-Site tells of another origin.
    ///
    /// Datastore's limits apply, and a request beyond one gets INVALID_ARGUMENT and changes nothing. A request
    /// may have 10 MiB. An entity may have 1,048,572 bytes, 20 levels, 20,000 indexed values and 500 transforms.
    /// A string or blob may have 1,500 bytes if it is indexed, and otherwise 1,048,487. A lookup may have 1,000
    /// keys. A query may have 30 values for IN and 10 for NOT_IN, one != or NOT_IN, inequalities on 10
    /// properties, and 5 aggregations. A transaction lasts 270 seconds, or 60 idle.
    ///
    /// The server has limits of its own on requests. A decoded request may take 64 MiB and 8 times its size,
    /// which is some hundreds of thousands of values or keys. A commit may have 50,000 mutations and 200,000
    /// dots in its masks, and may rewrite 256 MiB of entities. A mask may have 20,000 paths, and a reservation
    /// 1,000 separate ranges of ids.
    ///
    /// A response has about 3 MiB, or one entity: a lookup defers the other keys, and a query says NOT_FINISHED.
    /// A batch has 500 results, or 20,000 if they had to be sorted or the query has an end cursor.
    ///
    /// Up to 10,000 transactions can be open, and remember 256 MiB of reads together. Requests that wait for
    /// locks may hold another 256 MiB. Beyond those, the status is RESOURCE_EXHAUSTED. With 512 connections
    /// open, a new one closes one that has been idle, or part way through a request, for a second. Four requests
    /// above 256 KiB run at once while others wait, and one that pauses for 3 seconds gives way. A body must
    /// arrive within a minute.
    ///
    /// `read_time` reaches back an hour, but not to before a start or a reset, nor by over 100,000 commits. The
    /// window also shrinks while old states hold over 256 MiB. An earlier time gives FAILED_PRECONDITION with
    /// the earliest that works, and so does a time in the second before another process's commit. With a
    /// history, every time in it can be read.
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
