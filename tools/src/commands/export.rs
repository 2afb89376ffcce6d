//! Writes entities out as JSON Lines.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kindred_db::{Db, Scan};
use kindred_offline::Salvaged;

use super::{offline, open_read_only, repair, select};
use crate::args::{Export, ExportFormat};
use crate::json::{datastore, plain};
use crate::output::{Output, counted, message, write_json_line};

pub fn run(args: &Export, output: &mut Output) -> Result<()> {
    let ExportFormat::Jsonl = args.format;
    if let Some(path) = &args.output {
        let folder = resolve(path)?.parent().and_then(|folder| fs::canonicalize(folder).ok());
        let is_in_store =
            folder.is_some() && folder == fs::canonicalize(&args.selection.store).ok();
        ensure!(
            !is_in_store || path.as_os_str() == "-",
            "{} is in the store's own folder; write it somewhere else",
            path.display()
        );
    }
    let mut salvaged = None;
    let (db, scan) = select(&args.selection, |store| match args.skip_damaged {
        true => Ok(salvaged.insert(offline(store)?.salvaged()?).db.clone()),
        false => open_read_only(store),
    })?;
    let written = write_lines(args, &db, scan, output);
    let Some(Salvaged { report, .. }) = &salvaged else { return written };
    repair::losses(report).iter().for_each(message);
    repair::fail_if_damaged_or(written, report, &args.selection.store)
}

fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

fn write_lines(args: &Export, db: &Db, scan: Scan, output: &mut Output) -> Result<()> {
    let (project, mut plain) =
        (db.settings()?.project.unwrap_or_default(), plain::Writer::default());
    let mut lines = scan.map(|found| match found? {
        entity if args.plain => plain.entity(&entity.key, &entity),
        entity => datastore::write_entity(&entity.key, &entity, &project),
    });
    match &args.output {
        Some(path) if path.as_os_str() != "-" => {
            let write = |file: &File| {
                let mut out = BufWriter::new(file);
                lines.try_for_each(|line| anyhow::Ok(write_json_line(&mut out, &line?)?))?;
                Ok(out.flush()?)
            };
            write_whole(path, write)
                .with_context(|| format!("{} was not written", path.display()))?;
        }
        _ => lines.try_for_each(|line| output.json(&line?))?,
    }
    if plain.lossy_values > 0 {
        let values =
            counted(plain.lossy_values, "value has a type or a mark", "values have types or marks");
        message(format_args!(
            "{values} that plain JSON does not keep; without --plain, nothing is lost."
        ));
    }
    Ok(())
}

/// Has `write` fill a file that takes the name `path` only once it is whole and synced.
fn write_whole(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A pipe or a device is written to, and not replaced.
        return write(&File::options().write(true).open(path)?);
    }
    let path = resolve(path)?;
    let permissions =
        existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let folder = path.parent().unwrap_or(&path);
    let draft = tempfile::Builder::new()
        .prefix(".kindred-")
        .permissions(permissions)
        .tempfile_in(folder)?;
    write(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(File::open(folder)?.sync_all()?)
}
