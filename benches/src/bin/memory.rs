//! Shows the memory that is not file mappings while many entities load and compact. Linux only.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use kindred_benches::data::{Address, GROUP_LEN, Order};
use kindred_benches::engines::kindred;
use kindred_benches::memory::Peak;
use kindred_db::{Durability, Options};

/// Loads and compacts a store, and prints the peak of anonymous memory in each tenth of the load.
#[derive(Parser)]
struct Args {
    /// How many entities to load
    #[arg(long, default_value_t = 10_000_000)]
    entities: u64,
    /// Make each entity a group of its own, and write it in a transaction
    #[arg(long)]
    transactions: bool,
    /// Where to put the store
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

fn main() -> Result<()> {
    let (args, peak) = (Args::parse(), Peak::watch()?);
    let folder = tempfile::tempdir_in(&args.folder)?;
    let db = Options::new().durability(Durability::Buffered).open(folder.path())?;
    let report = |stage: &str| {
        let (stats, peak) = (db.stats()?, peak.take_mib());
        let (stored, tracked) = (stats.stored_bytes >> 20, stats.tracked_groups);
        println!(
            "{stage:>10}: peak {peak} MiB; {stored} MiB in {} runs; {tracked} groups tracked",
            stats.runs
        );
        anyhow::Ok(())
    };

    let groups = if args.transactions { args.entities } else { args.entities / GROUP_LEN };
    for tenth in 0..10 {
        for group in tenth * groups / 10..(tenth + 1) * groups / 10 {
            if args.transactions {
                let order = Order::at(Address { group, id: 1 });
                db.transact(|tx| {
                    tx.insert(&kindred::key(order.address), &kindred::properties(&order))
                })?;
            } else {
                kindred::commit(&db, &Order::group(group))?;
            }
        }
        report(&format!("{}%", 10 * (tenth + 1)))?;
    }
    db.compact()?;
    report("compacted")
}
