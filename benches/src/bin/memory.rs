//! Shows the memory that is not file mappings while many entities load, and compact or are deleted. Linux only.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use kindred_benches::data::{Address, GROUP_LEN, Order};
use kindred_benches::engines::kindred;
use kindred_benches::memory::Peak;
use kindred_db::{Db, Durability, Index, Key, Options};

/// Loads and compacts a store, and prints the peak of anonymous memory in each tenth of the load.
#[derive(Parser)]
struct Args {
    /// How many entities to load
    #[arg(long, default_value_t = 10_000_000)]
    entities: u64,
    /// Make each entity a group of its own, and write it in a transaction
    #[arg(long)]
    transactions: bool,
    /// Put all entities in one group, and measure deleting them in this way
    #[arg(long, conflicts_with = "transactions")]
    delete: Option<Delete>,
    /// Where to put the store
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Delete {
    Tree,
    Kind,
    Namespace,
}

/// With an index whose entries lie among those of another group, so that each needs a tombstone.
fn measure_delete(db: &Db, entities: u64, way: Delete, peak: &Peak) -> Result<()> {
    db.create_index(Index::new("Order", ["total"]))?;
    let (root, other) = (Key::name("Shop", "closing")?, Key::name("Shop", "open")?);
    for group in 0..entities / GROUP_LEN {
        let entity = |order: &Order| {
            let key =
                root.child_id("Order", (group * GROUP_LEN) as i64 + order.address.id as i64)?;
            anyhow::Ok((key, kindred::properties(order)))
        };
        let orders = Order::group(group);
        db.put_many(orders.iter().map(entity).collect::<Result<Vec<_>>>()?)?;
        if matches!(way, Delete::Tree) && group % 1000 == 0 {
            db.put(&other.child_id("Order", group as i64 + 1)?, &kindred::properties(&orders[0]))?;
        }
    }
    let (loading, start) = (peak.take_mib(), Instant::now());
    let deleted = match way {
        Delete::Tree => db.delete_tree(&root)?,
        Delete::Kind => db.delete_kind("", "Order")?,
        Delete::Namespace => db.delete_namespace("")?,
    };
    let (elapsed, deleting) = (start.elapsed(), peak.take_mib());
    println!(
        "deleted {deleted} in {elapsed:.1?}: peak {deleting} MiB, and {loading} MiB while loading"
    );
    Ok(())
}

fn main() -> Result<()> {
    let (args, peak) = (Args::parse(), Peak::watch()?);
    let folder = tempfile::tempdir_in(&args.folder)?;
    let db = Options::new().durability(Durability::Buffered).open(folder.path())?;
    if let Some(way) = args.delete {
        return measure_delete(&db, args.entities, way, &peak);
    }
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
