//! The parts of suites that need a process of their own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use kindred_benches::data::Shape;
use kindred_benches::engines::{Contender, Setup};

use crate::processes;
use crate::system::MemoryLimit;
use crate::workloads::Store;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Loads a store, and waits to be killed
    #[command(hide = true)]
    LoadAndWait {
        #[command(flatten)]
        store: Place,
    },
    /// Opens a store beside other processes, and does as its input says
    #[command(hide = true)]
    Obey {
        #[command(flatten)]
        store: Place,
        number: u64,
    },
    /// Enters a cgroup, and prints the rate of gets
    #[command(hide = true)]
    GetWithin {
        #[command(flatten)]
        store: Place,
        cgroup: PathBuf,
        cache_bytes: usize,
        millis: u64,
    },
}

#[derive(clap::Args)]
pub struct Place {
    #[arg(value_parser = crate::contender)]
    engine: Contender,
    folder: PathBuf,
    groups: u64,
}

impl Place {
    fn open(&self, setup: Setup) -> Result<Store> {
        Ok(Store {
            engine: (self.engine.open)(&self.folder, setup)?,
            shape: Shape::Groups,
            groups: self.groups,
        })
    }
}

impl Job {
    pub fn run(self) -> Result<()> {
        match self {
            Self::LoadAndWait { store } => {
                let store = store.open(Setup::default())?;
                store.fill()?;
                println!("0");
                // The input ends only if the parent has gone.
                std::io::stdin().read_line(&mut String::new())?;
            }
            Self::Obey { store, number } => {
                processes::obey(
                    &store.open(Setup { synced: true, shared: true, ..Setup::default() })?,
                    number,
                )?;
            }
            Self::GetWithin { store, cgroup, cache_bytes, millis } => {
                MemoryLimit::enter(&cgroup)?;
                let store = store.open(Setup { cache_bytes, ..Setup::default() })?;
                println!("{}", store.get(1, Duration::from_millis(millis))?);
            }
        }
        Ok(())
    }
}

/// Runs `job` until it has printed a figure, and then kills it.
pub fn run(job: &str, engine: Contender, folder: &Path, groups: u64, more: &[&str]) -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([job, engine.name]).arg(folder).arg(groups.to_string()).args(more);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    child.kill()?;
    let status = child.wait()?;
    Ok(line
        .with_context(|| format!("{job} gave no figure for {} ({status})", engine.name))??
        .parse()?)
}
