//! Loads a file in two steps. First every record is checked and set aside, and only then is the store
//! created or changed. So a fault in the input leaves the store as it was.
//!
//! One thread cuts the input into records, and another checks them and sorts them into a temporary file. Those
//! whose keys are stored are compared with their entities in that order. A large import is then a bulk load.

mod check;
mod marks;
mod overlap;
mod projects;
mod source;
mod staging;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use kindred_db::internals::{Folder, OsFileSystem, Permissions, bulk_load, put_unless_changed};
use kindred_db::{Collation, Db, Durability, Error, Key, Properties};
use kindred_format::entity::{Body, EncodedProperties};
use kindred_format::key::EncodedKey;
use serde_json::json;

use self::check::{Checked, is_lost};
use self::overlap::Overlap;
use self::staging::Wave;
use super::history::offering_undo;
use super::{create, open_if_present};
use crate::args::Import;
use crate::formats::{Form, Origin};
use crate::keys;
use crate::streams::output::{Output, counted, entity_bar, message};

/// About how much one commit holds, with its index entries.
const BATCH_BYTES: usize = 256 << 10;

/// Up to this size, one commit is as fast as a bulk load, and leaves fewer files.
const ONE_COMMIT_BYTES: u64 = 4 << 20;

const MAX_CONFLICTS: u32 = 16;
const MAX_ABSENCES: u32 = 2;

pub fn run(args: &Import, output: &mut Output) -> Result<()> {
    let store = &args.target.store;
    // Closing the store makes everything durable at once.
    let options = args.target.options().durability(Durability::Buffered);
    let existing = open_if_present(options.clone().read_only(args.dry_run), store)?;
    let scratch = if args.dry_run { std::env::temp_dir() } else { scratch_folder(store)? };
    let mut source = source::open(args, existing.as_ref(), &scratch)?;
    let checked = check::run(args, &mut *source, existing.as_ref(), &scratch)?;
    if args.dry_run {
        return output.value(&report(args, &checked));
    }

    let mut adopted = checked.adopted.clone();
    let db = match existing {
        Some(db) => db,
        None => {
            keep_private(&args.path, store)?;
            let has_datastore_form = matches!(source.form(), Form::Exact | Form::Mixed);
            let assumed = || Origin::assumed(has_datastore_form, adopted.clone());
            let Origin { collation, project } = source.origin().cloned().unwrap_or_else(assumed);
            adopted = adopted.or(project);
            let db = create(options, collation, store)?;
            if collation == Collation::Datastore {
                message(
                    "As in Datastore, every integer is then below every double; \
                     `kindred configure STORE --collation natural` compares them by value.",
                );
            }
            db
        }
    };
    keys::adopt_project(&db, adopted.as_deref().unwrap_or_default())?;
    let overlap = Overlap::new(args, source.form(), &db)?;
    offering_undo(&db, || load(&db, &checked, &overlap, args), |()| true)
        .context("the import stopped, and the store may hold part of it")?;
    db.close()?;
    if checked.needing_ids > 0 {
        let given = counted(
            checked.needing_ids,
            "entity was given a new id",
            "entities were given new ids",
        );
        message(format_args!("{given}; importing again would add copies."));
    }
    output.value(&report(args, &checked))
}

fn report(args: &Import, &Checked { entities, overlapping, .. }: &Checked) -> serde_json::Value {
    let mut report = match args.dry_run {
        true => json!({"imported": 0, "checked": entities}),
        false => json!({"imported": entities}),
    };
    let (replaced, merged) = if args.merge { (0, overlapping) } else { (overlapping, 0) };
    for (name, count) in
        [("added", entities - overlapping), ("replaced", replaced), ("merged", merged)]
    {
        report[name] = count.into();
    }
    report
}

/// Makes the folder of a new store no more open than its input. Nothing says where a pipe's came from.
fn keep_private(input: &Path, store: &Path) -> Result<()> {
    let limit = match input.is_file() || input.is_dir() {
        true => Permissions::unless_public(input)?,
        false => Some(Permissions::PRIVATE),
    };
    if let Some(permissions) = limit.filter(|_| !store.exists()) {
        Folder::new(Arc::new(OsFileSystem), store)?.limited_to(permissions).create()?;
    }
    Ok(())
}

/// Where files without names are kept meanwhile: on the store's disk, since the system's temporary
/// folder is often small or in memory.
fn scratch_folder(store: &Path) -> Result<PathBuf> {
    let store = std::path::absolute(store)?;
    Ok(store.ancestors().find(|folder| folder.is_dir()).unwrap_or(&store).to_owned())
}

/// Loads all or nothing where it can. Only a series of commits keeps indexes, and fills a write buffer.
fn load(db: &Db, checked: &Checked, overlap: &Overlap, args: &Import) -> Result<()> {
    let progress = entity_bar("Loading", checked.entities);
    let mut loaded = 0;
    let mut for_each = |wave, put: &mut dyn FnMut(&Key, Body<'_>) -> Result<()>| {
        checked.for_each(wave, |_, key, body| {
            loaded += 1;
            if loaded % 1024 == 0 {
                progress.set_position(loaded);
            }
            put(key, body)
        })
    };
    if args.lost {
        return for_each(Wave::COMPLETE, &mut |key, body| Ok(restore(db, key, body)?));
    }
    // Another process may have put an entity since the check, and a merge must not undo that.
    let reads_store = args.merge || checked.overlapping > 0 && !args.replace;
    let overlap_in = |wave| Some(overlap).filter(|_| reads_store && wave == Wave::COMPLETE);
    let is_atomic = checked.max_index_bytes.is_none() && args.target.write_buffer.is_none();
    // Merged entities may be far larger than their records.
    let may_grow = args.merge && checked.overlapping > 0;
    if is_atomic && (may_grow || checked.staged.size_bytes() > ONE_COMMIT_BYTES) {
        return checked.staged.waves.iter().try_for_each(|&wave| {
            retrying(|| {
                bulk_load(db, |put| {
                    for_each(wave, &mut |key, body| match overlap_in(wave)
                        .map(|it| it.with_stored(db, key, body))
                        .transpose()?
                    {
                        Some((properties, _)) => Ok(put(key, properties.body())?),
                        None => Ok(put(key, body)?),
                    })
                })
            })
        });
    }
    let commit = |batch: &mut Vec<(Key, Properties, Wave)>| {
        let put = |(key, new, wave): &(Key, Properties, Wave)| match overlap_in(*wave) {
            Some(overlap) => (overlap.with_stored(db, key, new.body()))
                .map(|(properties, version)| (key.clone(), properties, Some(version))),
            None => Ok((key.clone(), new.clone(), None)),
        };
        retrying(|| {
            Ok(put_unless_changed(db, &batch.iter().map(put).collect::<Result<Vec<_>>>()?)?)
        })
        .map(|()| batch.clear())
    };
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for &wave in &checked.staged.waves {
        for_each(wave, &mut |key, body| {
            batch_bytes += key.encoded().len() + body.size() + checked.max_index_bytes.unwrap_or(0);
            batch.push((key.clone(), Properties::from_body(body), wave));
            if batch_bytes >= BATCH_BYTES && !is_atomic {
                batch_bytes = 0;
                commit(&mut batch)?;
            }
            Ok(())
        })?;
    }
    commit(&mut batch)
}

/// Puts an entity back, unless another process has put or deleted it since the check.
fn restore(db: &Db, key: &Key, body: Body<'_>) -> Result<(), Error> {
    db.transact(|tx| {
        if is_lost(tx.get(key))? {
            tx.put(key, &Properties::from_body(body))?;
        }
        Ok(())
    })
}

/// Writes again if another process has got in the way, or the owner has gone, and nothing was stored.
fn retrying(mut write: impl FnMut() -> Result<()>) -> Result<()> {
    let (mut conflicts, mut absences) = (0, 0);
    loop {
        let outcome = write();
        match outcome.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            Some(Error::Conflict { .. }) if conflicts < MAX_CONFLICTS => conflicts += 1,
            Some(Error::OwnerUnavailable { .. }) if absences < MAX_ABSENCES => absences += 1,
            _ => return outcome,
        }
    }
}
