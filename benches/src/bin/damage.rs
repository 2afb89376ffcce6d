//! Does the same damage to the stores of several engines, and prints what a program then sees.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use fastrand::Rng;
use kindred_benches::data::{Address, GROUP_LEN, Order};
use kindred_benches::engines::{self, Contender, OURS, Setup};

const ENGINES: [&str; 4] = [OURS, "RocksDB", "LMDB", "SQLite"];
const GROUPS: u64 = 10_000;
const PAGE_BYTES: u64 = 4096;

/// A damaged tree may lead round in circles.
const PATIENCE: Duration = Duration::from_secs(60);

/// Damages stores of 100,000 entities (--features lmdb,rocksdb,sqlite).
#[derive(Parser)]
struct Args {
    /// At how many places to try each damage
    #[arg(long, default_value_t = 20)]
    trials: u64,
    /// Where to put the stores
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    /// Makes one trial, in a process that may die of it: the engine, the damage and the seed
    #[arg(long, hide = true, num_args = 3)]
    trial: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Damage {
    /// A flipped bit
    Bit,
    /// 4 KiB of zeros
    Page,
    /// 64 KiB of garbage
    Burst,
    /// 1 MiB of zeros
    Hole,
    /// The last 2 MiB cut off
    Cut,
}

impl Damage {
    fn inflict(self, file: &File, rng: &mut Rng) -> Result<()> {
        let len = file.metadata()?.len();
        let mut place = |bytes| rng.u64(..(len - bytes) / PAGE_BYTES) * PAGE_BYTES;
        let (offset, bytes) = match self {
            Self::Bit => {
                let (offset, mut byte) = (rng.u64(..len), [0]);
                file.read_exact_at(&mut byte, offset)?;
                (offset, vec![byte[0] ^ 1 << rng.u8(..8)])
            }
            Self::Page => (place(PAGE_BYTES), vec![0; PAGE_BYTES as usize]),
            Self::Burst => (place(64 << 10), Vec::from_iter((0..64 << 10).map(|_| rng.u8(..)))),
            Self::Hole => (place(1 << 20), vec![0; 1 << 20]),
            Self::Cut => return Ok(file.set_len(len - (2 << 20) - rng.u64(..PAGE_BYTES))?),
        };
        Ok(file.write_all_at(&bytes, offset)?)
    }
}

/// What came of the trials of one damage.
#[derive(Default)]
struct Tally {
    failed_gets: u64,
    /// Trials.
    with_errors: u64,
    with_wrong_answers: u64,
    with_failed_writes: u64,
    crashes: u64,
}

impl Tally {
    fn text(&self) -> String {
        let mean = self.failed_gets / self.with_errors.max(1);
        let parts = [
            (self.with_wrong_answers, "**wrong answers**".to_owned()),
            (self.crashes, "**crash**".to_owned()),
            (self.with_errors, format!("{mean} gets fail")),
            (self.with_failed_writes, "writes fail".to_owned()),
        ];
        let parts = parts.into_iter().filter(|(trials, _)| *trials > 0);
        let parts = Vec::from_iter(parts.map(|(trials, what)| format!("{what} ({trials})")));
        if parts.is_empty() { "no harm".into() } else { parts.join(", ") }
    }
}

fn engine(name: &str) -> Option<Contender> {
    engines::ALL.iter().find(|engine| engine.name == name).copied()
}

/// Damages the largest file under an open store, gets every order, and then writes a tenth of them and compacts.
fn trial(engine: Contender, folder: &Path, damage: Damage, seed: u64) -> Result<()> {
    std::thread::spawn(|| {
        std::thread::sleep(PATIENCE);
        std::process::abort();
    });
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let largest = paths.iter().max_by_key(|path| path.metadata().map_or(0, |it| it.len()));
    let file = File::options().read(true).write(true).open(largest.context("no files")?)?;
    let store = (engine.open)(folder, Setup { synced: true, ..Setup::default() })?;
    damage.inflict(&file, &mut Rng::with_seed(seed))?;

    let (mut failed, mut wrong) = (0, 0);
    for order in (0..GROUPS * GROUP_LEN).map(Address::after).map(Order::at) {
        match store.has(&order) {
            Ok(is_right) => wrong += u64::from(!is_right),
            Err(_) => failed += 1,
        }
    }
    let write =
        |first| store.commit(&Vec::from_iter((first..GROUPS).step_by(20).flat_map(Order::group)));
    let written = write(0).and_then(|()| store.settle()).and_then(|()| write(1));
    println!("{failed} {wrong} {}", u64::from(written.is_err()));
    Ok(())
}

fn try_all(args: &Args, engine: Contender) -> Result<Vec<Tally>> {
    let whole = tempfile::tempdir_in(&args.folder)?;
    let store = (engine.open)(whole.path(), Setup { synced: true, ..Setup::default() })?;
    store.commit(&Vec::from_iter((0..GROUPS).flat_map(Order::group)))?;
    store.pack()?;
    let tally = |damage: &Damage| {
        let mut tally = Tally::default();
        for seed in 0..args.trials {
            let copy = tempfile::tempdir_in(&args.folder)?;
            for entry in fs::read_dir(whole.path())? {
                let entry = entry?;
                if entry.file_type()?.is_file() {
                    fs::copy(entry.path(), copy.path().join(entry.file_name()))?;
                }
            }
            let name = damage.to_possible_value().context("no damage is hidden")?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("--folder").arg(copy.path()).stderr(Stdio::null());
            let output = command
                .args(["--trial", engine.name, name.get_name(), &seed.to_string()])
                .output()?;
            anyhow::ensure!(
                output.status.code() != Some(1),
                "a trial of {} could not be made",
                engine.name
            );
            let figures = String::from_utf8(output.stdout)?;
            match Vec::from_iter(figures.split_whitespace().flat_map(str::parse::<u64>))[..] {
                [failed, wrong, failed_writes] => {
                    tally.failed_gets += failed;
                    tally.with_errors += u64::from(failed > 0);
                    tally.with_wrong_answers += u64::from(wrong > 0);
                    tally.with_failed_writes += failed_writes;
                }
                _ => tally.crashes += 1,
            }
        }
        Ok(tally)
    };
    Damage::value_variants().iter().map(tally).collect()
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [name, damage, seed] = &args.trial[..] {
        let damage = Damage::from_str(damage, false).map_err(anyhow::Error::msg)?;
        return trial(engine(name).context("no such engine")?, &args.folder, damage, seed.parse()?);
    }
    let engines = Vec::from_iter(ENGINES.into_iter().filter_map(engine));
    let columns =
        engines.iter().map(|&engine| try_all(&args, engine)).collect::<Result<Vec<_>>>()?;
    let row = |first: &str, cells: &mut dyn Iterator<Item = String>| {
        println!("| {first} | {} |", Vec::from_iter(cells).join(" | "));
    };
    row("Damage", &mut engines.iter().map(|engine| engine.name.into()));
    println!("|---|{}", "---|".repeat(engines.len()));
    for (place, damage) in Damage::value_variants().iter().enumerate() {
        let name = damage.to_possible_value().and_then(|it| it.get_help().map(ToString::to_string));
        row(&name.unwrap_or_default(), &mut columns.iter().map(|column| column[place].text()));
    }
    Ok(())
}
