//! Queries beside SQLite with the same indexes, and what their cost grows with.

mod growth;
mod ours;
mod sqlite;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use fastrand::Rng;
use kindred_benches::data::{Address, GROUP_LEN, Order, STATUSES};
use kindred_benches::figures::{median, per_second};

const PAGE: u64 = 20;
const SLICES: u64 = 7;
const QUERIES_PER_SLICE: u64 = 4000;

/// Compares Kindred's queries with SQLite's.
#[derive(Parser)]
struct Args {
    /// How many entities to load
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(300_000..))]
    entities: u64,
    /// How often to repeat the comparison
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Where to put the stores; it should be on a real disk
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

/// Stands for the results of queries, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Digest(u64);

impl Digest {
    fn add(&mut self, id: i64, total: f64, note: &str) {
        self.0 =
            self.0.wrapping_mul(31).wrapping_add(id as u64 ^ total.to_bits() ^ note.len() as u64);
    }
}

/// Orders, with an index on status and total, and one on the time of creation.
trait Orders {
    fn commit(&self, orders: &[Order]) -> Result<()>;
    fn settle(&self) -> Result<()>;
    /// The largest orders of one status, among those below a total.
    fn largest(&self, status: &str, below: f64, digest: &mut Digest) -> Result<()>;
    fn of_customer(&self, name: &str, digest: &mut Digest) -> Result<()>;
    /// The orders of one quantity and above a total, in order of key. No index serves this or the next two.
    fn filtered(&self, quantity: i64, above: f64, digest: &mut Digest) -> Result<()>;
    fn first_by_note(&self, digest: &mut Digest) -> Result<()>;
    /// How many orders have each quantity, and the largest of their totals.
    fn by_quantity(&self, digest: &mut Digest) -> Result<()>;
}

/// Each workload's rate on each engine.
type Measured = Vec<(String, [f64; 2])>;

/// Gives each engine `SLICES` turns at `work`, which does `each` operations in a turn. The speed of
/// a shared machine drifts, and short turns let that touch both alike.
fn race(
    stores: [&dyn Orders; 2],
    each: u64,
    work: impl Fn(&dyn Orders, u64, &mut Digest) -> Result<()>,
) -> Result<[f64; 2]> {
    let (mut seconds, mut digests) = ([0.0; 2], [Digest::default(); 2]);
    for slice in 0..SLICES {
        for engine in 0..2 {
            let start = Instant::now();
            work(stores[engine], slice, &mut digests[engine])?;
            seconds[engine] += start.elapsed().as_secs_f64();
        }
    }
    ensure!(digests[0] == digests[1], "the engines give different results");
    Ok(seconds.map(|seconds| (SLICES * each) as f64 / seconds))
}

fn round(folder: &Path, data: &[Vec<Order>]) -> Result<Measured> {
    let folders = [tempfile::tempdir_in(folder)?, tempfile::tempdir_in(folder)?];
    let stores: [&dyn Orders; 2] =
        [&ours::open(folders[0].path())?, &sqlite::open(folders[1].path())?];
    // A load takes no turns, which would give Kindred's background threads free time.
    let load = |store: &dyn Orders| {
        let start = Instant::now();
        data.iter().try_for_each(|orders| store.commit(orders))?;
        anyhow::Ok((data.len() as u64 * GROUP_LEN) as f64 / start.elapsed().as_secs_f64())
    };
    let mut measured =
        vec![("load with two indexes".to_owned(), [load(stores[0])?, load(stores[1])?])];
    for state in ["after the load", "compacted"] {
        let mut time =
            |name: &str,
             count: u64,
             query: &dyn Fn(&dyn Orders, &mut Rng, &mut Digest) -> Result<()>| {
                let run = |seed: u64| {
                    race(stores, count, |store, slice, digest| {
                        let mut rng = Rng::with_seed(seed + slice);
                        (0..count).try_for_each(|_| query(store, &mut rng, digest))
                    })
                };
                // The first run warms every cache.
                run(0)
                    .and_then(|_| run(SLICES))
                    .map(|rates| measured.push((format!("{name}, {state}"), rates)))
            };
        let status = |rng: &mut Rng| STATUSES[rng.usize(..STATUSES.len())];
        time("top 20 below a random total", QUERIES_PER_SLICE, &|store, rng, digest| {
            store.largest(status(rng), 1000.0 * rng.f64(), digest)
        })?;
        time("top 20, the same five queries", QUERIES_PER_SLICE, &|store, rng, digest| {
            store.largest(status(rng), f64::MAX, digest)
        })?;
        time("ancestor", QUERIES_PER_SLICE, &|store, rng, digest| {
            Address::random(rng, data.len() as u64)
                .with_name(|name| store.of_customer(name, digest))
        })?;
        time("filter with no index", 1, &|store, rng, digest| {
            store.filtered(rng.i64(1..5), 990.0, digest)
        })?;
        time("top 20 with no index", 1, &|store, _, digest| store.first_by_note(digest))?;
        time("GROUP BY with no index", 1, &|store, _, digest| store.by_quantity(digest))?;
        stores.iter().try_for_each(|store| store.settle())?;
    }
    Ok(measured)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let data: Vec<Vec<Order>> = (0..args.entities / GROUP_LEN).map(Order::group).collect();
    let rounds =
        (0..args.rounds).map(|_| round(&args.folder, &data)).collect::<Result<Vec<_>>>()?;
    println!("| per second | Kindred | SQLite {} |\n|---|---|---|", rusqlite::version());
    for (row, (name, _)) in rounds[0].iter().enumerate() {
        let [ours, theirs] =
            [0, 1].map(|engine| median(rounds.iter().map(|round| round[row].1[engine])));
        println!(
            "| {name} | {} | {} ({:.2}×) |",
            per_second(ours),
            per_second(theirs),
            ours / theirs
        );
    }
    growth::report(&args.folder, &data)
}
