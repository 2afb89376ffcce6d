//! Presents a store's commits, and takes them back.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use kindred_db::internals::{Undoing, preview_revert, start_of_changes};
use kindred_db::{Commit, Db, Error, Mutation, Reverted};
use serde_json::{Value as Json, json};

use super::{ancestor, open_existing, open_read_only};
use crate::args::{Changes, Revert, Scope};
use crate::formats::json::plain;
use crate::keys;
use crate::streams::output::{CANNOT_WRITE, Output, counted, harmless, message};

fn scope(args: &Scope, db: &Db) -> Result<kindred_db::Scope> {
    let mut scope = args.kind.iter().fold(kindred_db::Scope::all(), |scope, kind| scope.kind(kind));
    scope = args.namespace.iter().fold(scope, |scope, namespace| scope.namespace(namespace));
    Ok(match ancestor(args.ancestor.as_deref(), args.namespace.as_deref())? {
        Some(ancestor) => scope.ancestor(&keys::locate(&db.snapshot()?, ancestor)?),
        None => scope,
    })
}

pub fn changes(args: &Changes, output: &mut Output) -> Result<()> {
    let db = open_read_only(&args.store)?;
    let (scope, last) = (scope(&args.scope, &db)?, db.snapshot()?.last_commit());
    let lost_ranges = db.stats()?.lost_ranges;
    let mut changes = match args.since {
        Some(point) => db.changes(point, &scope)?,
        None if args.follow => db.snapshot_and_changes(&scope)?.1,
        None => {
            if db.settings()?.history.is_zero() {
                message(
                    "The store keeps no history, so only its last few commits can be shown, if any. `kindred configure STORE --history 7d` keeps one.",
                );
            }
            db.changes(start_of_changes(&db)?, &scope)?
        }
    };
    let (mut wait, mut earlier_loss) = (Duration::ZERO, None);
    loop {
        match changes.next_within(std::mem::take(&mut wait)) {
            Ok(Some(commit)) => print(&commit, output)?,
            Ok(None) if args.follow => wait = output.flush().map(|()| Duration::MAX)?,
            Ok(None) => {}
            // The commits are whole, and may be all that there is of those entities.
            Err(lost @ Error::Damaged { keys: Some(_), .. })
                if db.stats()?.lost_ranges <= lost_ranges =>
            {
                args.follow.then(|| message(format_args!("warning: {lost}")));
                earlier_loss = Some(lost);
                continue;
            }
            Err(other) => return Err(other.into()),
        }
        if !args.follow && changes.last_commit() >= last {
            break;
        }
    }
    earlier_loss.map_or(Ok(()), |lost| Err(lost.into()))
}

fn print(commit: &Commit, output: &mut Output) -> Result<()> {
    let (number, time) = (commit.number(), json!(commit.time().map(|time| time.to_string())));
    if output.is_for_people() {
        return commit.mutations().try_for_each(|mutation| {
            let (change, key, properties) = match mutation? {
                Mutation::Put(it) => ("put", it.key.clone(), plain::write_object(None, &it).into()),
                Mutation::Delete(key) => ("delete", key, Json::from("")),
            };
            output.row(json!({"commit": number, "time": time, "change": change, "key": key, "properties": properties}))
        });
    }
    // A commit may be far larger than memory, so its line is written a piece at a time.
    let out = output.raw();
    write!(out, r#"{{"commit":{number},"time":{time},"put":["#).context(CANNOT_WRITE)?;
    write_elements(out, commit, |mutation| match mutation {
        Mutation::Put(entity) => plain::write_entity(&entity.key, &entity, true).map(Some),
        Mutation::Delete(_) => Ok(None),
    })?;
    write!(out, r#"],"delete":["#).context(CANNOT_WRITE)?;
    write_elements(out, commit, |it| {
        Ok(matches!(it, Mutation::Delete(_)).then(|| it.key().to_string().into()))
    })?;
    writeln!(out, "]}}").context(CANNOT_WRITE)
}

fn write_elements(
    out: &mut dyn Write,
    commit: &Commit,
    element: impl Fn(Mutation) -> Result<Option<Json>>,
) -> Result<()> {
    let mut separator = "";
    for mutation in commit.mutations() {
        if let Some(json) = element(mutation?)? {
            let separator = std::mem::replace(&mut separator, ",");
            write!(out, "{separator}{}", harmless(&json.to_string())).context(CANNOT_WRITE)?;
        }
    }
    Ok(())
}

/// Runs `change`, and says how to take back what it has written, if anything. It may make several commits,
/// so the point before them all is hard to find later.
pub fn offering_undo<T>(
    db: &Db,
    change: impl FnOnce() -> Result<T>,
    has_written: impl FnOnce(&T) -> bool,
) -> Result<T> {
    if db.settings()?.history.is_zero() {
        return change();
    }
    let before = db.snapshot()?.last_commit();
    let (outcome, after) = (change()?, db.snapshot()?.last_commit());
    if after > before && has_written(&outcome) {
        message(format_args!(
            "To undo this, and any other writes made while it ran, use `kindred revert` with --to {before} --until {after}"
        ));
    }
    Ok(outcome)
}

pub fn revert(args: &Revert, output: &mut Output) -> Result<()> {
    if args.dry_run {
        return preview(args, output);
    }
    let db = open_existing(&args.target)?;
    let (scope, before) = (scope(&args.scope, &db)?, db.snapshot()?.last_commit());
    let revert = || match args.until {
        Some(until) => db.revert_until(args.to, until, &scope),
        None => db.revert(args.to, &scope),
    };
    let explain = |error: Error| {
        let is_untouched = matches!(error, Error::NotInHistory { .. })
            || db.snapshot().is_ok_and(|now| now.last_commit() == before);
        match is_untouched {
            true => anyhow::Error::from(error),
            false => anyhow::Error::from(error)
                .context("some entities may be reverted, and the same command does the rest"),
        }
    };
    let Reverted { restored, deleted, skipped, .. } =
        offering_undo(&db, || revert().map_err(explain), |it| it.restored + it.deleted > 0)?;
    db.close()?;
    if skipped > 0 {
        message(format_args!(
            "{} changed again later, and left alone. --dry-run lists them.",
            counted(skipped, "entity was", "entities were")
        ));
    }
    if restored + deleted + skipped == 0 {
        note_no_change(args);
    }
    output.value(&json!({"restored": restored, "deleted": deleted, "skipped": skipped}))
}

fn note_no_change(args: &Revert) {
    let kind = args.scope.kind.as_ref().map(|kind| format!(" of the kind {kind:?}"));
    let kind = kind.unwrap_or_default();
    message(format_args!("No entity{kind} that was asked for has a change to undo."));
}

fn preview(args: &Revert, output: &mut Output) -> Result<()> {
    let (db, [mut restored, mut deleted, mut skipped]) =
        (open_read_only(&args.target.store)?, [0; 3]);
    preview_revert(&db, (args.to, args.until), &scope(&args.scope, &db)?, |mutation, undoing| {
        let (change, count) = match undoing {
            Undoing::Skip => ("skip", &mut skipped),
            Undoing::Replace => ("replace", &mut restored),
            Undoing::PutBack => ("put back", &mut restored),
            Undoing::Delete => ("delete", &mut deleted),
        };
        *count += 1;
        let properties = match &mutation {
            Mutation::Put(entity) => plain::write_object(None, entity).into(),
            Mutation::Delete(_) => Json::Null,
        };
        output.row(json!({"key": mutation.key(), "change": change, "properties": properties}))
    })?;
    output.flush()?;
    if restored + deleted + skipped == 0 {
        note_no_change(args);
    }
    let [restored, deleted] = [restored, deleted].map(|count| counted(count, "entity", "entities"));
    message(format_args!(
        "{restored} would be restored, and {deleted} deleted. Nothing was changed."
    ));
    Ok(())
}
