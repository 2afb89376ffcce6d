//! Runs each workload on each engine in turn, and prints the medians.

mod child;
mod endurance;
mod processes;
mod report;
mod suites;
mod system;
mod workloads;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use kindred_benches::data::{GROUP_LEN, Shape};
use kindred_benches::engines::{self, Contender, OURS, OURS_OWNING};

use self::report::Table;
use self::suites::Bench;

const QUICK_MILLIS: u64 = 250;

/// They lead no row of the main suite, and take most of its time.
const SLOW_PEERS: [&str; 2] = ["SQLite", "SurrealKV"];

/// Compares Kindred with the peers that this build has (--features peers).
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    /// What to run; the default is all, which takes about an hour with all peers
    suites: Vec<Suite>,
    /// The engines to run; the default is all
    #[arg(long, value_delimiter = ',', value_parser = contender)]
    engines: Vec<Contender>,
    /// How many entities to load
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    entities: u64,
    /// How often to repeat each suite but the overwrites and the queue
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long a read workload runs; a write workload gets twice that, and the overwrites 180 times
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    millis: u64,
    /// Where to put the stores; it should be on a real disk
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    /// Checks a change in a few minutes: the main suite, in short turns, beside the peers that lead it
    #[arg(long, conflicts_with_all = ["suites", "millis"])]
    quick: bool,
    #[command(subcommand)]
    child: Option<child::Job>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Groups of ten small entities, unsynced
    Main,
    /// Synced commits
    Synced,
    /// Four processes on one store
    Processes,
    /// Opening after a kill, and compression
    Files,
    /// Every entity a root of its own
    Roots,
    /// All entities in one group
    OneGroup,
    /// Roots with rising ids
    RisingIds,
    /// Values of 10 KiB
    Large,
    /// Ten times the entities
    Scale,
    /// Sustained random overwrites
    Overwrites,
    /// Data four times the size of memory; this needs the right to make a memory cgroup
    Cold,
    /// Inserts at one end and deletes at the other
    Queue,
}

fn contender(name: &str) -> Result<Contender, String> {
    let found = engines::ALL.iter().find(|engine| engine.name.eq_ignore_ascii_case(name));
    found.copied().ok_or_else(|| "this build has no such engine; see --features".to_owned())
}

impl Suite {
    /// Some are about what only log-structured engines have to cope with, and say nothing of lending.
    fn is_for(self, engine: &Contender) -> bool {
        match self {
            Self::Scale | Self::Overwrites | Self::Cold | Self::Queue => engine.runs_long_suites,
            Self::Synced | Self::Files => engine.name != OURS_OWNING,
            Self::Processes => [OURS, "LMDB", "SQLite"].contains(&engine.name),
            _ => true,
        }
    }

    fn run(self, bench: &mut Bench<'_>) -> Result<()> {
        match self {
            Self::Main => bench.main(),
            Self::Synced => bench.synced(),
            Self::Processes => bench.processes(),
            Self::Files => bench.files(),
            Self::Roots => bench.shape(Shape::Roots),
            Self::OneGroup => bench.shape(Shape::OneGroup),
            Self::RisingIds => bench.shape(Shape::RisingIds),
            Self::Large => bench.shape(Shape::Large),
            Self::Scale => bench.scale(),
            Self::Overwrites => bench.overwrites(),
            Self::Cold => bench.cold(),
            Self::Queue => bench.queue(),
        }
    }
}

fn main() -> Result<()> {
    let mut args = Args::parse();
    if let Some(job) = args.child {
        return job.run();
    }
    if args.quick {
        (args.suites, args.millis) = (vec![Suite::Main], QUICK_MILLIS);
    }
    if args.engines.is_empty() {
        let is_wanted = |engine: &&Contender| !(args.quick && SLOW_PEERS.contains(&engine.name));
        args.engines = engines::ALL.iter().filter(is_wanted).copied().collect();
    }
    let suites = if args.suites.is_empty() { Suite::value_variants() } else { &args.suites };
    for &suite in suites {
        let described = suite.to_possible_value().expect("no suite is hidden");
        let mut table =
            Table::new(described.get_help().map(ToString::to_string).unwrap_or_default());
        for round in
            1..=if matches!(suite, Suite::Overwrites | Suite::Queue) { 1 } else { args.rounds }
        {
            for &engine in args.engines.iter().filter(|engine| suite.is_for(engine)) {
                eprintln!("{}, round {round}: {}", described.get_name(), engine.name);
                suite.run(&mut Bench {
                    engine,
                    table: &mut table,
                    folder: &args.folder,
                    groups: args.entities / GROUP_LEN,
                    time: Duration::from_millis(args.millis),
                })?;
            }
        }
        println!("{table}");
    }
    Ok(())
}
