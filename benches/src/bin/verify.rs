//! Shows how fast a warm store is verified, and in how much memory. Linux only.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use kindred_benches::data::{GROUP_LEN, Order};
use kindred_benches::engines::kindred;
use kindred_benches::memory::Peak;
use kindred_db::{Durability, Options};
use kindred_offline::{Offline, Outcome};

/// Builds a store if the folder has none, and otherwise verifies it three times.
#[derive(Parser)]
struct Args {
    /// The store's folder
    store: PathBuf,
    /// How many entities a new store gets
    #[arg(long, default_value_t = 1_000_000)]
    entities: u64,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.store.exists() {
        let db = Options::new().durability(Durability::Buffered).open(&args.store)?;
        (0..args.entities / GROUP_LEN)
            .try_for_each(|group| kindred::commit(&db, &Order::group(group)))?;
        db.compact()?;
        println!("Built the store. Run this again to verify it in a fresh process.");
        return Ok(db.close()?);
    }
    let peak = Peak::watch()?;
    for _ in 0..3 {
        let start = Instant::now();
        let report = Offline::new(&args.store)?.verify()?;
        let (megabytes, seconds) =
            (report.checked_bytes as f64 / 1e6, start.elapsed().as_secs_f64());
        ensure!(report.outcome == Outcome::Clean, "the store is damaged");
        println!(
            "{megabytes:.0} MB at {:.0} MB/s, with a peak of {} MiB",
            megabytes / seconds,
            peak.take_mib()
        );
    }
    Ok(())
}
