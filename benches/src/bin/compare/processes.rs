//! Four processes on one store. The first to open it is Kindred's owner.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kindred_benches::data::{Address, GROUP_LEN};
use kindred_benches::digest::Digest;
use kindred_benches::engines::Setup;
use kindred_benches::timing::repeat;

use crate::report::Unit;
use crate::suites::Bench;
use crate::workloads::Store;

const PROCESSES: u64 = 4;

/// The machine's speed drifts, so those that are compared take short turns.
const TURNS: u32 = 10;

/// Does what each line of its input says, and prints how many steps that was, and their rate.
pub fn obey(store: &Store, number: u64) -> Result<()> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let (work, millis) = line.split_once(' ').context("a time is missing")?;
        let done = repeat(&mut [()], Duration::from_millis(millis.parse()?), |(), rng| {
            let Address { group, id } = Address::random(rng, store.groups / PROCESSES);
            let own = Address { group: group * PROCESSES + number, id };
            match work {
                "get" => store.check_total(Address::random(rng, store.groups)),
                "transact" => {
                    store.engine.increment(&[own, Address { id: id % GROUP_LEN + 1, ..own }])
                }
                "scan" => store.digest().map(drop),
                _ => bail!("there is no such work"),
            }
        })?;
        println!("{} {}", done.steps, done.rate);
    }
    Ok(())
}

struct Process {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    fn begin(&mut self, work: &str, time: Duration) -> Result<()> {
        Ok(writeln!(
            self.child.stdin.as_ref().context("it has no input")?,
            "{work} {}",
            time.as_millis()
        )?)
    }

    fn end(&mut self) -> Result<(i64, f64)> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        let (steps, rate) = line.trim().split_once(' ').context("a process gave no figure")?;
        Ok((steps.parse()?, rate.parse()?))
    }
}

/// Has all of `processes` do `work` at once, and gives their steps and their rate together.
fn together(processes: &mut [Process], work: &str, time: Duration) -> Result<(i64, f64)> {
    processes.iter_mut().try_for_each(|process| process.begin(work, time))?;
    processes.iter_mut().try_fold((0, 0.0), |(steps, rate), process| {
        process.end().map(|own| (steps + own.0, rate + own.1))
    })
}

impl Bench<'_> {
    /// Returns once it has the store open and warm.
    fn start_process(&self, folder: &Path, number: u64) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["obey", self.engine.name])
            .arg(folder)
            .args([self.groups, number].map(|it| it.to_string()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut process = [Process {
            output: BufReader::new(child.stdout.take().context("it has no output")?),
            child,
        }];
        together(&mut process, "scan", Duration::ZERO)?;
        together(&mut process, "get", self.time)?;
        let [process] = process;
        Ok(process)
    }

    pub fn processes(&mut self) -> Result<()> {
        let (folder, store) = self.create(Setup::default(), self.groups)?;
        store.fill()?;
        let before = store.digest()?;
        store.engine.pack()?;
        let start = |number| self.start_process(folder.path(), number);
        let mut all: Vec<Process> = (0..PROCESSES).map(start).collect::<Result<_>>()?;

        let mut alone = [0.0; 2];
        for turn in 0..2 * TURNS as usize {
            let position = turn % 2 * (1 + turn / 2 % (all.len() - 1));
            alone[turn % 2] += together(&mut all[position..=position], "get", self.time / TURNS)?.1;
        }
        self.rate("get, in one of the later processes", alone[1] / f64::from(TURNS));
        self.note("the same, beside the first process", Unit::Share, alone[1] / alone[0]);
        self.rate("get, in all four", together(&mut all, "get", self.time)?.1);
        let (mut steps, rate) = together(&mut all, "transact", 2 * self.time)?;
        self.rate("synced transactions on separate groups, in all four", rate);
        all[0].begin("transact", self.time)?;
        self.rate(
            "get in a later process, while the first commits",
            together(&mut all[1..2], "get", self.time)?.1,
        );
        steps += all[0].end()?.0;

        all.iter_mut().rev().try_for_each(|process| process.child.wait().map(drop))?;
        let engine = (self.engine.open)(folder.path(), Setup::default())?;
        let after = Store { engine, ..store }.digest()?;
        ensure!(
            after == Digest { quantities: before.quantities + 2 * steps, ..before },
            "an increment was lost"
        );
        Ok(())
    }
}
