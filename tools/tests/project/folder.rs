//! A user's own folder, in which lines of shell find `kindred` and the repository's sample.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

const SAMPLE: &str = "engine/examples/shop.jsonl";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write(SAMPLE, &fs::read_to_string(crate::root().join(SAMPLE)).unwrap());
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let own = Path::new(env!("CARGO_BIN_EXE_kindred")).parent().map(PathBuf::from);
        let others = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(own.into_iter().chain(env::split_paths(&others))).unwrap();
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", line]).current_dir(self.path());
        command.env("PATH", path).env("HOME", self.path()).env("TMPDIR", self.path());
        command
    }

    /// Runs `line`, which must succeed, and gives what it prints.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().expect("these tests need bash");
        assert!(
            output.status.success(),
            "{line}: {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}
