//! Measures what the background scrub costs a busy store, and how long healing takes.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kindred_benches::data::{Address, Order};
use kindred_benches::engines::kindred;
use kindred_benches::figures::{median, per_second};
use kindred_benches::timing::repeat;
use kindred_db::{Db, Durability, Options};
use rustix::time::{ClockId, clock_gettime};

const GROUPS: u64 = 100_000;
const TURN: Duration = Duration::from_secs(1);

/// A store begins to scrub a few ticks after it is opened.
const START: Duration = Duration::from_millis(2500);

/// Compares gets on every core with and without a scrub that never rests, on 1,000,000 entities.
#[derive(Parser)]
struct Args {
    /// How many turns each takes
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    /// Where to put the store; it should be on a real disk
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

fn gets(db: &Db, time: Duration) -> Result<f64> {
    let mut workers = vec![(); thread::available_parallelism()?.get()];
    let done = repeat(&mut workers, time, |(), rng| {
        let address = Address::random(rng, GROUPS);
        let total = db.get_with(&kindred::key(address), |order| order.get_f64("total"))?;
        ensure!(total == Some(Some(address.total())), "a get is wrong");
        Ok(())
    });
    Ok(done?.rate)
}

fn processor_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Flips a bit in the largest segment, and times the reads that meet it, and its replacement.
fn time_healing(folder: &Path) -> Result<()> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let largest = paths.iter().max_by_key(|path| path.metadata().map_or(0, |it| it.len()));
    let file = fs::File::options().read(true).write(true).open(largest.context("no files")?)?;
    let (len, mut byte) = (file.metadata()?.len(), [0]);
    file.read_exact_at(&mut byte, len / 2)?;
    file.write_all_at(&[byte[0] ^ 1], len / 2)?;
    let db = Db::open(folder)?;
    let mut scan = db.scan(..)?;
    let (mut longest, mut met) = (Duration::ZERO, Instant::now());
    while let (start, Some(_)) = (Instant::now(), scan.next_ref()?) {
        if start.elapsed() > longest {
            (longest, met) = (start.elapsed(), start);
        }
    }
    while db.stats()?.healings == 0 {
        thread::sleep(Duration::from_millis(1));
    }
    println!(
        "a bit of {} MB: the read takes {longest:.0?}, and the file is replaced after {:.0?}",
        len / 1_000_000,
        met.elapsed()
    );
    Ok(())
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir_in(&args.folder)?;
    let resting = Options::new().durability(Durability::Buffered).scrub_bytes_per_second(0);
    let db = resting.open(&folder)?;
    (0..GROUPS).try_for_each(|group| kindred::commit(&db, &Order::group(group)))?;
    db.compact().and_then(|()| db.close())?;

    // One reader serves all turns, so only the scrub differs.
    let reader = Options::new().read_only(true).open(&folder)?;
    let scrubbing = Options::new().scrub_interval(Duration::ZERO);
    let turn = |options: &Options| {
        let _owner = options.open(&folder)?;
        gets(&reader, START).and_then(|_| gets(&reader, TURN))
    };
    let pairs = (0..args.rounds).map(|_| Ok((turn(&resting)?, turn(&scrubbing)?)));
    let pairs: Vec<(f64, f64)> = pairs.collect::<Result<_>>()?;
    let ratio = median(pairs.iter().map(|(without, with)| with / without));
    let without = per_second(median(pairs.iter().map(|(without, _)| *without)));
    println!("gets: {without}/s, and with the scrub {ratio:.3} times that");

    let db = scrubbing.open(&folder)?;
    thread::sleep(START);
    let (start, before, bytes) = (Instant::now(), processor_time()?, db.stats()?.scrubbed_bytes);
    thread::sleep(10 * TURN);
    let share = (processor_time()? - before).div_duration_f64(start.elapsed());
    let rate = (db.stats()?.scrubbed_bytes - bytes) as f64 / start.elapsed().as_secs_f64();
    println!("alone: {:.1} MiB/s, with {:.2}% of a core", rate / f64::from(1 << 20), 100.0 * share);
    db.close()?;
    time_healing(folder.path())
}
