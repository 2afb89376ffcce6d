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
const QUERIES: u64 = 30_000;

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
}

type Measured = Vec<(String, f64, Digest)>;

fn measure(store: &dyn Orders, data: &[Vec<Order>]) -> Result<Measured> {
    let start = Instant::now();
    data.iter().try_for_each(|orders| store.commit(orders))?;
    let rate = (data.len() as u64 * GROUP_LEN) as f64 / start.elapsed().as_secs_f64();
    let mut measured = vec![("load with two indexes".to_owned(), rate, Digest::default())];
    for state in ["after the load", "compacted"] {
        let mut time = |name: &str, query: &dyn Fn(&mut Rng, &mut Digest) -> Result<()>| {
            let (mut rng, mut digest) = (Rng::with_seed(1), Digest::default());
            (0..QUERIES).try_for_each(|_| query(&mut rng, &mut digest))?;
            let start = Instant::now();
            (0..QUERIES).try_for_each(|_| query(&mut rng, &mut digest))?;
            measured.push((
                format!("{name}, {state}"),
                QUERIES as f64 / start.elapsed().as_secs_f64(),
                digest,
            ));
            anyhow::Ok(())
        };
        let status = |rng: &mut Rng| STATUSES[rng.usize(..STATUSES.len())];
        time("top 20", &|rng, digest| store.largest(status(rng), f64::MAX, digest))?;
        time("top 20 below a random total", &|rng, digest| {
            store.largest(status(rng), 1000.0 * rng.f64(), digest)
        })?;
        time("ancestor", &|rng, digest| {
            Address::random(rng, data.len() as u64)
                .with_name(|name| store.of_customer(name, digest))
        })?;
        store.settle()?;
    }
    Ok(measured)
}

fn round(folder: &Path, data: &[Vec<Order>]) -> Result<[Measured; 2]> {
    let ours = measure(&ours::open(tempfile::tempdir_in(folder)?.path())?, data)?;
    let theirs = measure(&sqlite::open(tempfile::tempdir_in(folder)?.path())?, data)?;
    for ((name, _, our_digest), (_, _, their_digest)) in ours.iter().zip(&theirs) {
        ensure!(our_digest == their_digest, "the engines disagree on: {name}");
    }
    Ok([ours, theirs])
}

fn main() -> Result<()> {
    let args = Args::parse();
    let data: Vec<Vec<Order>> = (0..args.entities / GROUP_LEN).map(Order::group).collect();
    let rounds =
        (0..args.rounds).map(|_| round(&args.folder, &data)).collect::<Result<Vec<_>>>()?;
    println!("| per second | Kindred | SQLite {} |\n|---|---|---|", rusqlite::version());
    for (row, (name, ..)) in rounds[0][0].iter().enumerate() {
        let [ours, theirs] =
            [0, 1].map(|engine| median(rounds.iter().map(|round| round[engine][row].1)));
        println!(
            "| {name} | {} | {} ({:.2}×) |",
            per_second(ours),
            per_second(theirs),
            ours / theirs
        );
    }
    growth::report(&args.folder, &data)
}
