//! What each command does.

mod advice;
mod apply;
mod completions;
mod entities;
mod expire;
mod export;
mod import;
mod index;
mod inspect;
mod query;
mod repair;
mod results;
mod sample;
#[cfg(feature = "serve")]
mod serve;
mod stats;
mod store;

use std::path::Path;

use anyhow::Result;
use kindred_db::{Collation, Db, Error, Options, Scan};
use kindred_offline::Offline;

use crate::args::{Command, Selection, Writable};
use crate::keys;
use crate::streams::output::{Output, message, progress_bar};

pub fn run(command: Command, output: &mut Output) -> Result<()> {
    match command {
        Command::Init(args) => store::init(&args, output),
        Command::Configure(args) => store::configure(&args, output),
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

/// The store's files, with a bar that shows how checking them goes.
fn offline(store: &Path) -> Result<Offline> {
    let bar = progress_bar("Checking", 0);
    Ok(Offline::new(store)?.with_progress(move |done, total| {
        bar.set_length(total);
        if done < total { bar.set_position(done) } else { bar.finish_and_clear() }
    }))
}

/// The entities that `selection` asks for, from the store that `open` gives.
fn select(selection: &Selection, open: impl FnOnce(&Path) -> Result<Db>) -> Result<(Db, Scan)> {
    let namespace = selection.namespace.as_deref();
    let ancestor = selection
        .ancestor
        .as_deref()
        .map(|text| keys::complete_argument(text, namespace))
        .transpose()?;
    let db = open(&selection.store)?;
    let scan = match (ancestor, namespace) {
        (Some(ancestor), _) => db.scan_tree(&keys::locate(&db, ancestor)?),
        (None, Some(namespace)) => db.scan_namespace(namespace),
        (None, None) => db.scan(..),
    }?;
    Ok((db, scan))
}
