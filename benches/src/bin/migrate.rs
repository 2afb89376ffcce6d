//! Migrates a store to `kindred serve` while it is written to, with a kill half way, and checks every entity. Unix only.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use kindred_db::{Db, Durability, Key, Options, Properties, Query, Timestamp};

/// Needs the `kindred` command beside it: run `cargo build --release` first.
#[derive(Parser)]
struct Args {
    /// Where the stores go
    #[arg(long, default_value = ".")]
    folder: PathBuf,
    #[arg(long, default_value_t = 1_000_000)]
    entities: i64,
    #[arg(long, default_value_t = 1000)]
    writes_per_second: u32,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn kindred() -> Result<Command> {
    Ok(Command::new(env::current_exe()?.with_file_name("kindred")))
}

fn order(number: i64, rng: &mut Rng) -> Result<(Key, Properties)> {
    let key = Key::id("Customer", 1 + number / 10)?.child_id("Order", 1 + number)?;
    let note = String::from_iter((0..80).map(|_| rng.alphanumeric()));
    Ok((
        key,
        Properties::new()
            .with("total", rng.f64())
            .with("made", Timestamp::now())
            .with("note", note),
    ))
}

/// Replaces, adds and deletes entities until it is told to stop, and says how often.
fn write(db: &Db, args: &Args, stop: &AtomicBool) -> Result<u32> {
    let (start, mut rng, mut writes) = (Instant::now(), Rng::with_seed(2), 0);
    while !stop.load(Ordering::Relaxed) {
        let (key, properties) = order(rng.i64(0..args.entities * 11 / 10), &mut rng)?;
        match rng.u8(..10) {
            0 => db.delete(&key)?,
            1 => drop(db.put(&Key::incomplete("Order")?, &properties)?),
            _ => drop(db.put(&key, &properties)?),
        }
        writes += 1;
        thread::sleep(
            (Duration::from_secs(1) * writes / args.writes_per_second)
                .saturating_sub(start.elapsed()),
        );
    }
    Ok(writes)
}

fn start_migration(source: &Path, host: &str) -> Result<(Running, Lines<BufReader<ChildStderr>>)> {
    let mut command = kindred()?;
    command.arg("migrate").arg(source).args(["datastore://example", "--follow"]);
    let mut child = command.env("DATASTORE_EMULATOR_HOST", host).stderr(Stdio::piped()).spawn()?;
    let messages = BufReader::new(child.stderr.take().context("it has a pipe")?).lines();
    Ok((Running(child), messages))
}

fn await_message(messages: &mut Lines<BufReader<ChildStderr>>, words: &str) -> Result<()> {
    let mut lines = messages.map_while(Result::ok).inspect(|line| eprintln!("{line}"));
    lines.find(|line| line.contains(words)).map(drop).context("the migration has ended")
}

fn main() -> Result<()> {
    let args = Args::parse();
    let folder = tempfile::tempdir_in(&args.folder)?;
    let (source, served) = (folder.path().join("source"), folder.path().join("served"));
    let (db, mut rng) =
        (Options::new().durability(Durability::Buffered).open(&source)?, Rng::with_seed(1));
    for first in (0..args.entities).step_by(1000) {
        let numbers = first..args.entities.min(first + 1000);
        db.put_many(numbers.map(|number| order(number, &mut rng)).collect::<Result<Vec<_>>>()?)?;
    }
    let mut server = kindred()?;
    server
        .arg("serve")
        .arg(&served)
        .args(["--buffered", "--listen=127.0.0.1:0"])
        .stdout(Stdio::piped());
    let mut server = Running(server.spawn()?);
    let line = BufReader::new(server.0.stdout.take().context("it has a pipe")?).lines().next();
    let host =
        line.context("the server has ended")??.rsplit('=').next().unwrap_or_default().to_owned();
    let (copy, orders) = (Options::new().read_only(true).open(&served)?, Query::kind("Order"));

    let (stop, start) = (AtomicBool::new(false), Instant::now());
    let (following, writes) = thread::scope(|scope| {
        let writer = scope.spawn(|| write(&db, &args, &stop));
        let following = (|| {
            let (mut first, _messages) = start_migration(&source, &host)?;
            while copy.count(&orders)? < args.entities.cast_unsigned() / 2 {
                ensure!(first.0.try_wait()?.is_none(), "the migration has ended");
                thread::sleep(Duration::from_millis(500));
            }
            drop(first);
            println!("killed half way after {:.1?}", start.elapsed());
            let (second, mut messages) = start_migration(&source, &host)?;
            await_message(&mut messages, "Caught up")?;
            println!("caught up after {:.1?}", start.elapsed());
            thread::sleep(Duration::from_secs(5));
            Ok((second, messages))
        })();
        stop.store(true, Ordering::Relaxed);
        (following, writer.join().expect("the writer does not panic"))
    });
    let ((mut migration, mut messages), stopped) = (following?, Instant::now());
    Command::new("kill").arg(migration.0.id().to_string()).status()?;
    await_message(&mut messages, "programs can use it now")?;
    println!("switched {:.2?} after the last of {} writes", stopped.elapsed(), writes?);
    messages.map_while(Result::ok).for_each(|line| eprintln!("{line}"));
    ensure!(migration.0.wait()?.success(), "the migration has failed");
    println!("compared after {:.1?}", stopped.elapsed());

    // The two stores themselves, and not by way of the client.
    let mut copied = copy.scan_namespace("")?;
    for entity in db.scan(..)? {
        let (entity, found) = (entity?, copied.next().context("an entity is missing")??);
        ensure!(
            (&found.key, &found.properties) == (&entity.key, &entity.properties),
            "{} differs",
            entity.key
        );
    }
    ensure!(copied.next().is_none(), "the copy has more entities");
    println!("all {} entities are the same", db.count(&orders)?);
    Ok(())
}
