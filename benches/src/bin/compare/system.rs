//! What is asked of the operating system. Linux only.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

/// The files in `folder` and below it. One that goes meanwhile is left out.
fn files(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries
        .filter(|entry| entry.file_type().is_file())
        .filter_map(|entry| Some((entry.path().to_owned(), entry.metadata().ok()?)))
}

/// The disk space that a store takes. Neither holes nor space reserved past a file's end count.
pub fn stored_bytes(folder: &Path) -> u64 {
    files(folder).map(|(_, file)| file.len().min(file.blocks() * 512)).sum()
}

/// Takes a closed store's files out of the page cache.
pub fn evict(folder: &Path) -> Result<()> {
    for (path, _) in files(folder) {
        let file = File::open(path)?;
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

/// The bytes of files that this process has changed, in whole pages, through calls or mappings.
pub fn written_bytes() -> Result<u64> {
    let counters = fs::read_to_string("/proc/self/io")?;
    let count = counters.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(count.context("the system does not count written bytes")?.parse()?)
}

/// A memory cgroup below this process's own, which is removed when it is dropped.
pub struct MemoryLimit(PathBuf);

impl MemoryLimit {
    pub fn new(bytes: u64) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let own = |marker| groups.lines().find_map(|line| Some(line.split_once(marker)?.1));
        let (parent, limit_file) = match own(":memory:") {
            Some(own) => (format!("/sys/fs/cgroup/memory{own}"), "memory.limit_in_bytes"),
            None => (
                format!("/sys/fs/cgroup{}", own("0::").context("there are no cgroups")?),
                "memory.max",
            ),
        };
        let path = Path::new(&parent).join(format!("kindred-bench-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot make the cgroup {path:?}"))?;
        let limit = Self(path);
        fs::write(limit.0.join(limit_file), bytes.to_string())
            .with_context(|| format!("cannot limit the memory of {:?}", limit.0))?;
        Ok(limit)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Moves this process into the cgroup at `path`.
    pub fn enter(path: &Path) -> Result<()> {
        Ok(fs::write(path.join("cgroup.procs"), std::process::id().to_string())?)
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
