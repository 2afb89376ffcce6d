//! Times `kindred import` beside `sqlite3`'s `.import`, or shows its memory on large files. Linux only.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kindred_benches::data::{GROUP_LEN, Order};
use kindred_benches::figures::median;
use kindred_benches::memory::Peak;
use kindred_db::{Options, Query, Timestamp};

/// Needs the `kindred` command beside it: run `cargo build --release` first.
#[derive(Parser)]
struct Args {
    /// Where the files go
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    /// How many rows the table has
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// In place of the comparison, pass the rows through every format, and show time and memory
    #[arg(long)]
    memory: bool,
}

const ROUNDS: usize = 3;

const COLUMNS: &str = "id INTEGER, customer TEXT, line INTEGER, reference TEXT, status TEXT, \
     total REAL, quantity INTEGER, created TEXT, email TEXT, note TEXT";

/// A name, Kindred's flags, and the end of SQLite's table definition.
const KEYS: [[&str; 3]; 4] = [
    ["rising ids", "--key id", ", PRIMARY KEY (id))"],
    ["names in random order", "--key reference", ", PRIMARY KEY (reference)) WITHOUT ROWID"],
    [
        "a parent and an id",
        "--key line --parent customer --parent-kind Customer",
        ", PRIMARY KEY (customer, line)) WITHOUT ROWID",
    ],
    ["automatic ids", "", ")"],
];

/// `quote` goes around the e-mail address and the note.
fn write_table(path: &Path, rows: u64, quote: &str) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "id,customer,line,reference,status,total,quantity,created,email,note")?;
    let mut random = fastrand::Rng::with_seed(1);
    for (id, order) in (1..).zip((0..rows / GROUP_LEN).flat_map(Order::group)) {
        let Order { address, status, total, quantity, email, note, .. } = &order;
        let (customer, line) = (address.with_name(str::to_owned), address.id);
        let (reference, created) =
            (random.u64(..), Timestamp::from_unix_micros(order.created_micros)?);
        writeln!(
            out,
            "{id},{customer},{line},r{reference:016x},{status},{total},{quantity},{created},{quote}{email}{quote},{quote}{note}{quote}"
        )?;
    }
    Ok(out.into_inner()?.sync_all()?)
}

struct Bench {
    folder: tempfile::TempDir,
    rows: u64,
}

impl Bench {
    fn kindred(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?.with_file_name("kindred"));
        command.args(line.split_whitespace()).current_dir(&self.folder);
        Ok(command)
    }

    fn sqlite(&self, statements: &[&str]) -> Command {
        let mut command = Command::new("sqlite3");
        command.arg("table.db").args(statements).current_dir(&self.folder);
        command
    }

    /// Checks that the store has every row, and removes it.
    fn check_store(&self, name: &str) -> Result<()> {
        let path = self.folder.path().join(name);
        let count = Options::new().read_only(true).open(&path)?.count(Query::kind("Order"))?;
        ensure!(count == self.rows, "the store has {count} orders");
        Ok(fs::remove_dir_all(path)?)
    }

    /// SQLite gets its default cache and one of 256 MiB, and the better of the two counts.
    fn compare(&self, file: &str, [name, flags, definition]: [&str; 3]) -> Result<()> {
        let seconds = |command| time(command, |_| Ok(())).map(|(seconds, ())| seconds);
        let create = format!("CREATE TABLE orders ({COLUMNS}{definition}");
        let import = format!(".import --csv --skip 1 {file} orders");
        let sqlite = |cache_kib: u32| {
            let taken = seconds(self.sqlite(&[
                &format!("PRAGMA cache_size = -{cache_kib}"),
                &create,
                &import,
            ]))?;
            let count = self.sqlite(&["SELECT count(*) FROM orders"]).output()?.stdout;
            ensure!(count == format!("{}\n", self.rows).as_bytes(), "SQLite lacks rows");
            fs::remove_file(self.folder.path().join("table.db"))?;
            Ok(taken)
        };
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let ours =
                seconds(self.kindred(&format!("import store {file} --kind Order {flags}"))?)?;
            self.check_store("store")?;
            rounds.push([ours, sqlite(2000)?, sqlite(256 << 10)?]);
        }
        let [ours, small, large] =
            [0, 1, 2].map(|engine| median(rounds.iter().map(|round| round[engine])));
        let theirs = small.min(large);
        println!("| {name} | {ours:.2} s | {theirs:.2} s | {:.2}× |", theirs / ours);
        Ok(())
    }

    fn show_memory(&self) -> Result<()> {
        println!("| Step | File | Time | Peak |\n|---|---|---|---|");
        let step = |name: &str, line: &str, file: &str| {
            let (seconds, peak) = time(self.kindred(line)?, Peak::of_process)?;
            let megabytes = size(&self.folder.path().join(file))? / 1_000_000;
            println!("| {name} | {megabytes} MB | {seconds:.1} s | {} MiB |", peak.take_mib());
            anyhow::Ok(())
        };
        step("import CSV", "import store orders.csv --kind Order --key reference", "orders.csv")?;
        step("export CSV", "export store --output orders.csv", "orders.csv")?;
        for (name, format) in [("JSON Lines", "jsonl"), ("a Datastore export", "datastore")] {
            step(
                &format!("export {name}"),
                &format!("export store --format {format} --output {format}"),
                format,
            )?;
            step(&format!("import {name}"), &format!("import copy {format}"), format)?;
            self.check_store("copy")?;
            let path = self.folder.path().join(format);
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
        }
        self.check_store("store")
    }
}

/// The seconds that `command` takes, and what `watch` makes of its process id.
fn time<T>(mut command: Command, watch: impl FnOnce(u32) -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let (watched, output) = (watch(child.id())?, child.wait_with_output()?);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok((start.elapsed().as_secs_f64(), watched))
}

fn size(path: &Path) -> Result<u64> {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry?.path())).sum(),
        Err(_) => Ok(fs::metadata(path)?.len()),
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let bench = Bench {
        folder: tempfile::tempdir_in(&args.folder)?,
        rows: args.rows / GROUP_LEN * GROUP_LEN,
    };
    write_table(&bench.folder.path().join("orders.csv"), bench.rows, "")?;
    if args.memory {
        return bench.show_memory();
    }
    write_table(&bench.folder.path().join("quoted.csv"), bench.rows, "\"")?;
    println!("| Key | Kindred | sqlite3 | Ratio |\n|---|---|---|---|");
    KEYS.into_iter().try_for_each(|key| bench.compare("orders.csv", key))?;
    let [_, flags, definition] = KEYS[0];
    bench.compare("quoted.csv", ["rising ids, with quoted cells", flags, definition])
}
