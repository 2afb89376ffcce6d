//! Files and folders that take their names only once they are whole and synced.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use walkdir::WalkDir;

/// A draft that a killed command leaves behind starts with this.
const PREFIX: &str = ".kindred-";

/// `path` without links, whether or not it exists yet.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let path = std::path::absolute(path)?;
        let folder = fs::canonicalize(path.parent().unwrap_or(&path))?;
        Ok(folder.join(path.file_name().unwrap_or_default()))
    })
}

/// Has `write` fill the file `path`, which it replaces.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out).and_then(|()| Ok(out.flush()?))
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A pipe or a device is written to, and not replaced.
        return fill(&File::options().write(true).open(path)?);
    }
    let path = resolve(path)?;
    let permissions =
        existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let parent = path.parent().unwrap_or(&path);
    let draft =
        tempfile::Builder::new().prefix(PREFIX).permissions(permissions).tempfile_in(parent)?;
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(File::open(parent)?.sync_all()?)
}

/// Has `write` fill the folder `path`, which must be new or empty. It is given a draft and the name.
pub fn write_folder<T>(path: &Path, write: impl FnOnce(&Path, &str) -> Result<T>) -> Result<T> {
    let is_free =
        !path.exists() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "it already exists; give a new or empty folder");
    let path = resolve(path)?;
    let permissions = fs::metadata(&path)
        .map_or(Permissions::from_mode(0o777), |existing| existing.permissions());
    let parent = path.parent().unwrap_or(&path);
    let mut draft =
        tempfile::Builder::new().prefix(PREFIX).permissions(permissions).tempdir_in(parent)?;
    let outcome = write(draft.path(), &path.file_name().unwrap_or_default().to_string_lossy())?;
    for entry in WalkDir::new(draft.path()) {
        File::open(entry?.path())?.sync_all()?;
    }
    fs::rename(draft.path(), &path)?;
    draft.disable_cleanup(true);
    File::open(parent)?.sync_all()?;
    Ok(outcome)
}
