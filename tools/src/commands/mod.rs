//! What each command does.

mod advice;
mod apply;
#[cfg(feature = "cloud")]
mod cloud;
mod completions;
mod entities;
mod expire;
mod export;
mod history;
mod import;
mod index;
mod inspect;
#[cfg(feature = "cloud")]
mod migrate;
mod query;
mod repair;
#[cfg(feature = "replicate")]
mod replica;
mod results;
mod sample;
#[cfg(feature = "serve")]
mod serve;
mod stats;
mod store;

use std::path::Path;

use anyhow::Result;
use kindred_db::{Collation, Db, Error, Key, Options, Scan, Snapshot};
use kindred_offline::Offline;

#[cfg(feature = "cloud")]
use crate::args::is_datastore;
use crate::args::{At, Command, Selection, Writable};
use crate::keys;
use crate::streams::output::{Output, message, progress_bar};

pub fn run(command: Command, output: &mut Output) -> Result<()> {
    match command {
        Command::Init(args) => store::init(&args, output),
        Command::Configure(args) => store::configure(&args, output),
        #[cfg(feature = "cloud")]
        Command::Put(args) if is_datastore(&args.target.store) => cloud::put(&args, output),
        #[cfg(feature = "cloud")]
        Command::Get(args) if is_datastore(&args.entity.store) => cloud::get(&args, output),
        #[cfg(feature = "cloud")]
        Command::Delete(args) if is_datastore(&args.target.store) => cloud::delete(&args, output),
        #[cfg(feature = "cloud")]
        Command::Query(args) if is_datastore(&args.store) => cloud::query(&args, output),
        #[cfg(feature = "cloud")]
        Command::Migrate(args) => migrate::run(&args, output),
        Command::Put(args) => entities::put(&args, output),
        Command::Get(args) => entities::get(&args, output),
        Command::Delete(args) => entities::delete(&args, output),
        Command::Scan(args) => entities::scan(&args, output),
        Command::Query(args) => query::run(&args, output),
        Command::Index(command) => index::run(command, output),
        Command::Expire(args) => expire::run(&args, output),
        Command::Apply(args) => apply::run(&args, output),
        Command::Import(args) => import::run(&args, output),
        Command::Export(args) => export::run(&args, output),
        Command::Stats(args) => stats::run(&args, output),
        Command::Inspect(args) => inspect::inspect(&args, output),
        Command::History(args) => inspect::history(&args, output),
        Command::Changes(args) => history::changes(&args, output),
        Command::Revert(args) => history::revert(&args, output),
        #[cfg(feature = "replicate")]
        Command::Replicate(args) => replica::replicate(&args, output),
        #[cfg(feature = "replicate")]
        Command::Restore(args) => replica::restore(&args, output),
        #[cfg(feature = "replicate")]
        Command::Verify(args) if kindred_replica::Replica::is_at(&args.store) => {
            replica::verify(&args.store, output)
        }
        Command::Verify(args) => repair::verify(&args, output),
        Command::Repair(args) => repair::repair(&args, output),
        Command::Scrub(args) => store::scrub(&args, output),
        Command::Compact(args) => store::compact(&args, output),
        Command::Backup(args) => store::backup(&args, output),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::run(&args, output),
        Command::Completions { shell } => completions::run(shell, output),
    }
}

fn open_read_only(store: &Path) -> Result<Db> {
    Ok(Options::new().read_only(true).open(store)?)
}

fn open_existing(target: &Writable) -> Result<Db> {
    Ok(target.options().create(false).open(&target.store)?)
}

/// The store, or `None` if there is none yet. Creating it says why not, if that cannot be done.
fn open_if_present(options: Options, store: &Path) -> Result<Option<Db>> {
    match options.create(false).open(store) {
        Ok(db) => Ok(Some(db)),
        Err(Error::NotAStore { .. }) => Ok(None),
        Err(other) => Err(other.into()),
    }
}

/// Creates a store for data that comes from elsewhere, and says so.
fn create(options: Options, collation: Collation, store: &Path) -> Result<Db> {
    let db = options.collation(collation).open(store)?;
    let rules = db.settings()?.rules;
    message(format_args!("Created {store:?} with {rules} rules and {collation} collation."));
    Ok(db)
}

/// A bar, as something to tell how many bytes are done and how many there are. It goes once all are.
fn progress(doing: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let bar = progress_bar(doing, 0);
    move |done, total| {
        if bar.is_finished() && done < total {
            bar.reset();
        }
        bar.set_length(total);
        if done < total { bar.set_position(done) } else { bar.finish_and_clear() }
    }
}

/// The store's files, with a bar that shows how checking them goes.
fn offline(store: &Path) -> Result<Offline> {
    Ok(Offline::new(store)?.with_progress(progress("Checking")))
}

/// The store as it is, or as it was.
fn snapshot(db: &Db, at: &At) -> Result<Snapshot> {
    Ok(at.point.map_or_else(|| db.snapshot(), |point| db.snapshot_at(point))?)
}

fn ancestor(text: Option<&str>, namespace: Option<&str>) -> Result<Option<Key>> {
    text.map(|text| keys::complete_argument(text, namespace)).transpose()
}

/// The entities of `snapshot` that `selection` asks for.
fn select(selection: &Selection, snapshot: &Snapshot) -> Result<Scan> {
    let namespace = selection.namespace.as_deref();
    Ok(match (ancestor(selection.ancestor.as_deref(), namespace)?, namespace) {
        (Some(ancestor), _) => snapshot.scan_tree(&keys::locate(snapshot, ancestor)?),
        (None, Some(namespace)) => snapshot.scan_namespace(namespace),
        (None, None) => snapshot.scan(..),
    }?)
}
