//! The short suites: which workloads run in which order.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use kindred_benches::data::{Address, Shape};
use kindred_benches::engines::{Contender, Setup};
use kindred_benches::timing::repeat;
use tempfile::TempDir;

use crate::report::{Table, Unit};
use crate::workloads::Store;
use crate::{child, system};

pub const MILLIS: Unit = Unit::Cost(" ms");
pub const MICROS: Unit = Unit::Cost(" µs");
pub const MEGABYTES: Unit = Unit::Cost(" MB");

/// One engine's turn at a suite.
pub struct Bench<'a> {
    pub engine: Contender,
    pub table: &'a mut Table,
    pub folder: &'a Path,
    pub groups: u64,
    /// How long a read workload runs.
    pub time: Duration,
}

impl Bench<'_> {
    pub fn note(&mut self, name: &str, unit: Unit, figure: f64) {
        self.table.add(self.engine.name, name, unit, figure);
    }

    pub fn rate(&mut self, name: &str, rate: f64) {
        self.note(name, Unit::PerSecond, rate);
    }

    /// A new, empty store, whose files go when the folder is dropped.
    pub fn create(&self, setup: Setup, groups: u64) -> Result<(TempDir, Store)> {
        // The files of the last turn must not be written out or freed during this one.
        rustix::fs::syncfs(File::open(self.folder)?)?;
        let folder = tempfile::tempdir_in(self.folder)?;
        let engine = (self.engine.open)(folder.path(), setup)?;
        Ok((folder, Store { engine, shape: setup.shape, groups }))
    }

    /// Opens a store again, and gives the milliseconds until its first answer.
    fn reopen(&self, folder: &TempDir, setup: Setup, groups: u64) -> Result<(Store, f64)> {
        let start = Instant::now();
        let engine = (self.engine.open)(folder.path(), setup)?;
        engine.total(Address::after(0))?;
        Ok((Store { engine, shape: setup.shape, groups }, start.elapsed().as_secs_f64() * 1e3))
    }

    /// Brings all of a store into whatever cache its engine has.
    pub fn warm(&self, store: &Store) -> Result<()> {
        store.scan(Duration::ZERO)?;
        store.get(2, self.time).map(drop)
    }

    pub fn main(&mut self) -> Result<()> {
        let (setup, time) = (Setup::default(), self.time);
        let (folder, store) = self.create(setup, self.groups)?;
        self.rate("load, a commit per group", store.load()?);
        self.rate("get, straight after the load", store.get(1, time / 2)?);

        store.engine.settle()?;
        self.warm(&store)?;
        let (rate, put_time) = store.mix(2 * time)?;
        self.rate("half gets, half puts, Zipfian, 2 threads", rate);
        self.note("its puts at p99.9", MICROS, put_time.as_secs_f64() * 1e6);
        store.engine.settle()?;
        self.rate("transaction of 2 reads and 2 writes, 2 threads", store.transact(2 * time)?);
        store.engine.settle()?;
        self.rate("8 threads increment 4 counters", store.count(8, 4, 2 * time)?);

        store.engine.pack()?;
        let megabytes = system::stored_bytes(folder.path()) as f64 / 1e6;
        self.note("size after compaction", MEGABYTES, megabytes);
        let (store, millis) = self.reopen(&folder, setup, self.groups)?;
        self.note("open after a clean close", MILLIS, millis);
        self.warm(&store)?;
        self.rate("get one property, 1 thread", store.get(1, time)?);
        self.rate("get, 2 threads", store.get(2, time)?);
        // The gets so far have not warmed any engine's filters.
        store.get_absent(time)?;
        self.rate("get of an absent key", store.get_absent(time)?);
        self.rate("read a whole group", store.read_groups(time)?);
        self.rate("scan and decode everything", store.scan(time)?);
        Ok(())
    }

    pub fn shape(&mut self, shape: Shape) -> Result<()> {
        let (setup, time) = (Setup { shape, ..Setup::default() }, self.time);
        let is_large = shape == Shape::Large;
        let groups = if is_large { self.groups / 25 } else { self.groups };
        let get = |store: &Store, time| {
            if is_large { store.read_whole(time) } else { store.get(1, time) }
        };
        if shape == Shape::RisingIds {
            let (_folder, store) = self.create(setup, groups)?;
            if let Some(rate) = store.bulk_load()? {
                self.rate("bulk load, synced at its end", rate);
            }
        }
        let (folder, store) = self.create(setup, groups)?;
        self.rate("load, ten to a commit", store.load()?);
        self.rate("get, straight after the load", get(&store, time / 2)?);
        store.engine.settle()?;
        self.rate("transaction of 2 reads and 2 writes, 2 threads", store.transact(2 * time)?);

        store.engine.pack()?;
        let (store, _) = self.reopen(&folder, setup, groups)?;
        self.warm(&store)?;
        self.rate("get, 1 thread", get(&store, time)?);
        if is_large {
            self.rate("read a whole group", store.read_groups(time)?);
        }
        self.rate("scan and decode everything", store.scan(time)?);
        Ok(())
    }

    pub fn synced(&mut self) -> Result<()> {
        const TURNS: u32 = 10;
        let (folder, store) = self.create(Setup { synced: true, ..Setup::default() }, 1)?;
        store.fill()?;
        // The disk's speed drifts, so its limit is measured by turns with the commits.
        let (mut rate, mut limit, turn) = (0.0, 0.0, 2 * self.time / TURNS);
        for _ in 0..TURNS {
            limit += disk_limit(folder.path(), turn)?;
            rate += store.commit_singly(1, turn)?;
        }
        self.rate("commit, 1 thread", rate / f64::from(TURNS));
        self.note("the same, beside the disk's limit", Unit::Share, rate / limit);
        self.rate("commits, 16 threads, separate groups", store.commit_singly(16, 2 * self.time)?);
        self.rate("increments, 16 threads, one counter", store.count(16, 1, 2 * self.time)?);
        Ok(())
    }

    pub fn files(&mut self) -> Result<()> {
        let (setup, folder) = (Setup::default(), tempfile::tempdir_in(self.folder)?);
        child::run("load-and-wait", self.engine, folder.path(), self.groups, &[])?;
        let (store, millis) = self.reopen(&folder, setup, self.groups)?;
        // What redb has not synced is gone, so its time is not that of recovering the same data.
        if self.engine.name != "redb" {
            store.scan(Duration::ZERO)?;
            self.note("open after a kill", MILLIS, millis);
        }
        drop((store, folder));
        if !self.engine.runs_long_suites {
            return Ok(());
        }

        let setup = Setup { compressed: true, ..setup };
        let (folder, store) = self.create(setup, self.groups)?;
        self.rate("compressed: load", store.load()?);
        store.engine.pack()?;
        let megabytes = system::stored_bytes(folder.path()) as f64 / 1e6;
        self.note("compressed: size after compaction", MEGABYTES, megabytes);
        for (name, cache_bytes) in [("all", setup.cache_bytes), ("8 MiB", 8 << 20)] {
            let (store, _) = self.reopen(&folder, Setup { cache_bytes, ..setup }, self.groups)?;
            self.warm(&store)?;
            self.rate(&format!("compressed: get, with {name} cached"), store.get(1, self.time)?);
            self.rate(&format!("compressed: scan, with {name} cached"), store.scan(self.time)?);
        }
        Ok(())
    }
}

/// The rate of a 200-byte write and a sync, into a file that is already full of zeros.
fn disk_limit(folder: &Path, time: Duration) -> Result<f64> {
    const FILE_BYTES: u64 = 2 << 20;
    let file = tempfile::tempfile_in(folder)?;
    (0..FILE_BYTES).step_by(4096).try_for_each(|offset| file.write_all_at(&[0; 4096], offset))?;
    file.sync_all()?;
    let write = |offset: &mut u64, _: &mut _| {
        *offset = (*offset + 200) % (FILE_BYTES - 200);
        Ok(file.write_all_at(&[1; 200], *offset).and_then(|()| file.sync_data())?)
    };
    Ok(repeat(&mut [0], time, write)?.rate)
}
