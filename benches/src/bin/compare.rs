//! Runs each workload on each engine in turn, and prints the medians with Kindred's ratio to each.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use kindred_benches::data::{GROUP_LEN, Order};
use kindred_benches::engines::{self, Open};
use kindred_benches::figures::{median, per_second};
use kindred_benches::workloads;
use kindred_db::Durability;

/// Compares Kindred with the peers that this build has (--features peers).
#[derive(Parser)]
struct Args {
    /// How many entities to load
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    entities: u64,
    /// How often to repeat everything
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Where to put the stores; it should be on a real disk
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

type Rates = Vec<(&'static str, f64)>;

fn measure(open: Open, folder: &Path, data: &[Vec<Order>]) -> Result<Rates> {
    let (groups, mut rates) = (data.len() as u64, Rates::new());
    let gets = groups * GROUP_LEN;
    {
        let folder = tempfile::tempdir_in(folder)?;
        let engine = &*open(folder.path(), Durability::Buffered)?;
        rates.push(("load, a commit per group, unsynced", workloads::load(engine, data)?));
        rates.push(("get, straight after the load", workloads::get(engine, groups, 1, gets / 2)?));
        engine.settle()?;
        // This warms every cache.
        workloads::get(engine, groups, 3, gets / 3)?;
        rates.push(("get one property, 1 thread", workloads::get(engine, groups, 1, gets)?));
        rates.push(("get, 2 threads", workloads::get(engine, groups, 2, gets)?));
        rates.push(("get of an absent key", workloads::get_absent(engine, groups, gets)?));
    }
    let folder = tempfile::tempdir_in(folder)?;
    let engine = &*open(folder.path(), Durability::Synced)?;
    rates.push(("synced commit, 1 thread", workloads::commit_singly(engine, 1, gets / 100)?));
    rates.push(("synced commits, 16 threads", workloads::commit_singly(engine, 16, gets / 1000)?));
    Ok(rates)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let data: Vec<Vec<Order>> = (0..args.entities / GROUP_LEN).map(Order::group).collect();
    let (mut rounds, mut disk_limits) = (Vec::<Vec<Rates>>::new(), Vec::new());
    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        rounds.push(
            engines::ALL
                .iter()
                .map(|(_, open)| measure(*open, &args.folder, &data))
                .collect::<Result<_>>()?,
        );
        disk_limits.push(workloads::disk_limit(
            tempfile::tempdir_in(&args.folder)?.path(),
            args.entities / 100,
        )?);
    }

    let names: Vec<&str> = engines::ALL.iter().map(|(name, _)| *name).collect();
    println!(
        "| per second (and Kindred's ratio) | {} |\n|---{}|",
        names.join(" | "),
        "|---".repeat(names.len())
    );
    for (row, (workload, _)) in rounds[0][0].iter().enumerate() {
        let rate = |engine: usize| median(rounds.iter().map(|round| round[engine][row].1));
        let peers = (1..names.len())
            .map(|peer| format!(" {} ({:.2}×) |", per_second(rate(peer)), rate(0) / rate(peer)));
        println!("| {workload} | {} |{}", per_second(rate(0)), peers.collect::<String>());
    }
    println!(
        "\nThe disk's limit is {} synced writes per second.",
        per_second(median(disk_limits.into_iter()))
    );
    Ok(())
}
