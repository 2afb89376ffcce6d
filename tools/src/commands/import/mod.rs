//! Loads a file in two steps. First every record is checked and set aside, and only then is the store
//! created or changed. So a fault in the input leaves the store as it was.

mod check;
mod marks;
mod source;
mod staging;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use kindred_db::internals::{Folder, OsFileSystem, Permissions, bulk_load};
use kindred_db::{Collation, Db, Durability, Properties};
use kindred_format::entity::EncodedProperties;
use kindred_format::key::EncodedKey;
use serde_json::json;

use self::check::Checked;
use super::{create, open_if_present};
use crate::args::Import;
use crate::keys;
use crate::streams::output::{Output, counted, entity_bar, message};

/// About how much one commit holds, with its index entries.
const BATCH_BYTES: usize = 256 << 10;

/// Up to this size, one commit is as fast as a bulk load, and leaves fewer files.
const ONE_COMMIT_BYTES: u64 = 4 << 20;

pub fn run(args: &Import, output: &mut Output) -> Result<()> {
    let store = &args.target.store;
    // Closing the store makes everything durable at once.
    let options = args.target.options().durability(Durability::Buffered);
    let existing = open_if_present(options.clone().read_only(args.dry_run), store)?;
    let scratch = if args.dry_run { std::env::temp_dir() } else { scratch_folder(store)? };
    let mut source = source::open(args, existing.as_ref(), &scratch)?;
    let checked = check::run(args, &mut *source, existing.as_ref(), &scratch)?;
    if args.dry_run {
        return output.value(&json!({"imported": 0, "checked": checked.entities}));
    }

    if existing.is_none() {
        keep_private(&args.path, store)?;
    }
    let mut db = match existing {
        Some(db) => db,
        // Datastore's keys always have a project id. Without one, this is an export of Kindred's own.
        None if source.is_from_datastore() && checked.adopted.is_some() => {
            let db = create(options, Collation::Datastore, store)?;
            message(
                "As in Datastore, every integer is then below every double; \
                 `kindred configure STORE --collation natural` compares them by value.",
            );
            db
        }
        None => create(options, Collation::Natural, store)?,
    };
    if let Some(key) = &checked.adopted {
        keys::adopt_project(&db, key)?;
    }
    load(&mut db, &checked, args)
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
    output.value(&json!({"imported": checked.entities}))
}

/// Makes the folder of a new store no more open than its input.
fn keep_private(input: &Path, store: &Path) -> Result<()> {
    if !store.exists()
        && (input.is_file() || input.is_dir())
        && let Some(permissions) = Permissions::unless_public(input)?
    {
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
fn load(db: &mut Db, checked: &Checked, args: &Import) -> Result<()> {
    let progress = entity_bar("Loading", checked.entities);
    let mut loaded = 0;
    let mut count = || {
        loaded += 1;
        if loaded % 1024 == 0 {
            progress.set_position(loaded);
        }
    };
    let is_atomic = checked.max_index_bytes.is_none() && args.target.write_buffer.is_none();
    if is_atomic && checked.staged.size_bytes() > ONE_COMMIT_BYTES {
        return checked.staged.waves.iter().try_for_each(|&wave| {
            bulk_load(db, |put| {
                checked.for_each(wave, |key, body| Ok(put(key, body).map(|()| count())?))
            })
        });
    }
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for &wave in &checked.staged.waves {
        checked.for_each(wave, |key, body| {
            batch_bytes += key.encoded().len() + body.size() + checked.max_index_bytes.unwrap_or(0);
            batch.push((key.clone(), Properties::from_body(body)));
            if batch_bytes >= BATCH_BYTES && !is_atomic {
                batch_bytes = 0;
                db.put_many(batch.drain(..))?;
            }
            count();
            Ok(())
        })?;
    }
    Ok(db.put_many(batch).map(drop)?)
}
