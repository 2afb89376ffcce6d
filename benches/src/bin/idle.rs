//! Opens many stores, puts one entity into each, and measures what they take while nothing happens.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Parser;
use kindred_db::{Db, Key, Properties};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// Measures the threads, the memory and the processor time of idle stores.
#[derive(Parser)]
struct Args {
    /// How many stores to open
    #[arg(long, default_value_t = 1000)]
    stores: usize,
    /// How long to watch them
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// Where to put them
    #[arg(long, default_value = ".")]
    folder: PathBuf,
}

fn processor_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let folder = tempfile::tempdir_in(&args.folder)?;
    let open = |number: usize| {
        let db = Db::open(folder.path().join(number.to_string()))?;
        db.put(&Key::id("Tenant", 1)?, &Properties::new().with("plan", "free")).map(|_| db)
    };
    let stores: Vec<Db> = (0..args.stores).map(open).collect::<Result<_, _>>()?;
    thread::sleep(Duration::from_secs(3));

    let (start, before) = (Instant::now(), processor_time()?);
    thread::sleep(Duration::from_secs(args.seconds));
    let share = (processor_time()? - before).div_duration_f64(start.elapsed());
    let status = fs::read_to_string("/proc/self/status")?;
    let field = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim).context("no figure")
    };
    let descriptors = fs::read_dir("/proc/self/fd")?.count();
    println!(
        "{} stores: {} threads, {} resident, {descriptors} descriptors, {:.2}% of a core",
        stores.len(),
        field("Threads:")?,
        field("VmRSS:")?,
        100.0 * share
    );
    Ok(())
}
