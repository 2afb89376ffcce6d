//! Loads a file in two steps. First every record is checked and set aside, and only then is the store
//! created or changed. So a fault in the input leaves the store as it was.

mod check;
mod marks;
mod source;
mod staging;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kindred_db::{Collation, Db, Durability, Rules};
use serde_json::json;

use self::check::Checked;
use super::open_if_present;
use crate::args::Import;
use crate::keys;
use crate::output::{Output, counted, entity_bar, message};

/// About how much one commit holds, with its index entries.
const BATCH_BYTES: usize = 256 << 10;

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

    let db = match existing {
        Some(db) => db,
        None => {
            let rules = Rules::Modern;
            let collation =
                if source.is_from_datastore() { Collation::Datastore } else { Collation::Natural };
            let db = options.rules(rules).collation(collation).open(store)?;
            message(format_args!(
                "Created {store:?} with {rules} rules and {collation} collation."
            ));
            db
        }
    };
    if let Some(key) = &checked.adopted {
        keys::adopt_project(&db, key)?;
    }
    load(&db, &checked).context("the import stopped, and the store may hold part of it")?;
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

/// Where files without names are kept meanwhile: on the store's disk, since the system's temporary
/// folder is often small or in memory.
fn scratch_folder(store: &Path) -> Result<PathBuf> {
    let store = std::path::absolute(store)?;
    Ok(store.ancestors().find(|folder| folder.is_dir()).unwrap_or(&store).to_owned())
}

fn load(db: &Db, checked: &Checked) -> Result<()> {
    let progress = entity_bar("Loading", checked.entities);
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    checked.for_each(|key, properties| {
        batch_bytes += key.encoded().len() + properties.body().size() + checked.max_index_bytes;
        batch.push((key, properties));
        if batch_bytes >= BATCH_BYTES {
            batch_bytes = 0;
            progress.inc(db.put_many(batch.drain(..))?.len() as u64);
        }
        Ok(())
    })?;
    Ok(db.put_many(batch).map(drop)?)
}
