//! Copies a store to or from Cloud Datastore.

use std::cell::{Cell, RefCell};
use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use kindred_cloud::Store;
use kindred_cloud::migrate::{Migration, Outcome, Progress, Stage};
use kindred_db::Options;
use serde_json::json;

use super::{create, open_if_present, open_read_only};
use crate::args::{Migrate, is_datastore};
use crate::exit::WrongUsage;
use crate::streams::output::{Output, entity_bar, message};
use crate::streams::signals::on_request_to_stop;

/// How often a log gets a line, where a terminal has a bar.
const LINE_EVERY: Duration = Duration::from_secs(10);

pub fn run(args: &Migrate, output: &mut Output) -> Result<()> {
    if args.follow && is_datastore(&args.source) {
        anyhow::bail!(WrongUsage(
            "Datastore has no change feed for --follow; stop its writers, and leave that out"
                .into()
        ));
    }
    let source = match is_datastore(&args.source) {
        true => Store::open(&args.source)?,
        false => open_read_only(&args.source)?.into(),
    };
    let destination = match is_datastore(&args.destination) {
        true => Store::open(&args.destination)?,
        false => match open_if_present(Options::new(), &args.destination)? {
            Some(db) => db.into(),
            None => create(Options::new(), source.collation()?, &args.destination)?.into(),
        },
    };

    let (stop, shown) = (Arc::new(AtomicBool::new(false)), RefCell::new(None));
    let is_incomplete = Cell::new(false);
    let report = |progress| match progress {
        Progress::Walked { stage, entities, of } => {
            is_incomplete.update(|so_far| so_far || stage == Stage::Copying);
            show(&mut shown.borrow_mut(), stage, entities, of)
        }
        Progress::CaughtUp => {
            shown.take();
            // Until now a signal ends the process, and the same command goes on from there.
            let stop = Arc::clone(&stop);
            on_request_to_stop(move || stop.store(true, Ordering::Relaxed)).unwrap_or_else(message);
            message(
                "Caught up, and following. To switch, stop what writes to the source, and then press Ctrl-C or send SIGTERM.",
            );
        }
        Progress::Switched => {
            is_incomplete.set(false);
            message(
                "The destination has every commit, and programs can use it now. Comparing the two.",
            );
        }
    };
    let migration = Migration {
        source: &source,
        destination: &destination,
        namespaces: &args.namespace,
        stop: args.follow.then_some(&stop),
        replaces: args.replace,
        drops_constraints: args.force,
        rate: args.rate,
        report: &report,
    };
    let outcome = migration.run();
    shown.take();
    let Outcome { entities, written, deleted } = outcome.map_err(|error| match error {
        // These say what to do.
        kindred_db::Error::InvalidSettings { .. } => error.into(),
        _ if is_incomplete.get() => anyhow::Error::from(error)
            .context("the migration is unfinished, and the same command goes on with it"),
        _ => error.into(),
    })?;
    let (ours, theirs) = (source.collation()?, destination.collation()?);
    if ours != theirs && (destination.local().is_some() || !args.namespace.is_empty()) {
        message(format_args!(
            "The source has the collation {ours} and the destination {theirs}, so queries may differ."
        ));
    }
    if source.local().is_some_and(|db| db.indexes().is_ok_and(|indexes| !indexes.is_empty())) {
        message(
            "Indexes are not copied; `kindred index list SOURCE --yaml` writes them as an index.yaml file.",
        );
    }
    destination.close()?;
    output.value(&json!({"entities": entities, "written": written, "deleted": deleted}))
}

fn show(
    shown: &mut Option<(Stage, ProgressBar, Instant)>,
    stage: Stage,
    entities: u64,
    of: Option<u64>,
) {
    let doing = match stage {
        Stage::Checking => "Checking",
        Stage::Copying => "Copying",
        Stage::Comparing => "Comparing",
    };
    shown.take_if(|(last, ..)| *last != stage);
    let (_, bar, last_line) =
        shown.get_or_insert_with(|| (stage, entity_bar(doing, of.unwrap_or(0)), Instant::now()));
    bar.set_position(entities);
    if !std::io::stderr().is_terminal() && last_line.elapsed() > LINE_EVERY {
        *last_line = Instant::now();
        message(format_args!(
            "{doing}: {entities}{} entities",
            of.map_or(String::new(), |of| format!(" of {of}"))
        ));
    }
}
