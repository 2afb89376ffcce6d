//! The suites that show what short ones hide: much data, long runs, little memory, many deletes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kindred_benches::data::{Address, GROUP_LEN, Shape};
use kindred_benches::engines::Setup;
use kindred_benches::engines::key_value::stored_bytes;
use kindred_benches::timing::repeat;

use crate::child;
use crate::report::Unit;
use crate::suites::{Bench, MICROS, MILLIS};
use crate::system::{self, MemoryLimit};

const TIMES: Unit = Unit::Cost("×");

impl Bench<'_> {
    /// The bytes of key and value in an average order, as the peers encode it.
    fn order_bytes(&self) -> f64 {
        let orders = (0..self.groups).flat_map(|group| Shape::Groups.group(group));
        orders.map(|order| stored_bytes(&order)).sum::<usize>() as f64
            / (self.groups * GROUP_LEN) as f64
    }

    pub fn scale(&mut self) -> Result<()> {
        let measure = |groups| {
            let (_folder, store) = self.create(Setup::default(), groups)?;
            store.fill()?;
            store.engine.settle()?;
            self.warm(&store)?;
            anyhow::Ok([store.get(1, self.time)?, store.transact(2 * self.time)?])
        };
        let (small, large) = (measure(self.groups)?, measure(10 * self.groups)?);
        for (position, name) in ["get", "transaction"].into_iter().enumerate() {
            self.rate(name, large[position]);
            let growth = small[position] / large[position];
            self.note(&format!("cost of a {name}, beside a tenth of the data"), TIMES, growth);
        }
        Ok(())
    }

    pub fn overwrites(&mut self) -> Result<()> {
        let (folder, store) = self.create(Setup::default(), self.groups)?;
        store.fill()?;
        store.engine.settle()?;
        let (order_bytes, written_before) = (self.order_bytes(), system::written_bytes()?);
        let live_bytes = system::stored_bytes(folder.path());
        let (mut longest_wait, peak_bytes, time) =
            ([Duration::ZERO], AtomicU64::new(0), 180 * self.time);
        let done = thread::scope(|scope| {
            scope.spawn(|| {
                let start = Instant::now();
                while start.elapsed() < time {
                    peak_bytes.fetch_max(system::stored_bytes(folder.path()), Ordering::Relaxed);
                    thread::sleep(Duration::from_millis(20));
                }
            });
            repeat(&mut longest_wait, time, |longest_wait, rng| {
                let order = store.shape.order(Address::random(rng, store.groups));
                let start = Instant::now();
                store.engine.commit(&[order])?;
                *longest_wait = start.elapsed().max(*longest_wait);
                Ok(())
            })
        })?;
        let written_bytes = system::written_bytes()? - written_before;
        store.scan(Duration::ZERO)?;

        let peak_bytes = peak_bytes.into_inner() as f64;
        self.rate("put", done.rate);
        self.note("the longest put", MILLIS, longest_wait[0].as_secs_f64() * 1e3);
        let user_bytes = order_bytes * (self.groups * GROUP_LEN) as f64;
        self.note(
            "peak of disk use, beside the live keys and values",
            TIMES,
            peak_bytes / user_bytes,
        );
        self.note("the same, beside its own compacted size", TIMES, peak_bytes / live_bytes as f64);
        let amplification = written_bytes as f64 / (order_bytes * done.steps as f64);
        self.note("bytes written for each byte put", TIMES, amplification);
        Ok(())
    }

    pub fn cold(&mut self) -> Result<()> {
        let groups = 5 * self.groups;
        let memory_bytes = (self.order_bytes() * (groups * GROUP_LEN) as f64) as u64 / 4;
        // With less than this, a process cannot start.
        let limit = match MemoryLimit::new(memory_bytes.max(32 << 20)) {
            Ok(limit) => limit,
            Err(error) => {
                eprintln!("skipped: {error:#}");
                return Ok(());
            }
        };
        let (folder, store) = self.create(Setup::default(), groups)?;
        store.fill()?;
        store.engine.pack()?;
        system::evict(folder.path())?;
        let cache_bytes = (memory_bytes / 3).to_string();
        let more = [
            &*limit.path().to_string_lossy(),
            &cache_bytes,
            &(10 * self.time).as_millis().to_string(),
        ];
        let rate = child::run("get-within", self.engine, folder.path(), groups, &more)?;
        self.rate("get, from a cold start", rate);
        Ok(())
    }

    /// Each step puts an order at the tail, finds the first one, and deletes it.
    pub fn queue(&mut self) -> Result<()> {
        let setup = Setup { shape: Shape::RisingIds, ..Setup::default() };
        let (_folder, store) = self.create(setup, self.groups / 10)?;
        store.fill()?;
        store.engine.settle()?;
        let (backlog, all_steps) = (store.groups * GROUP_LEN, self.groups * GROUP_LEN);
        let (start, mut find_times) = (Instant::now(), Vec::new());
        for step in (0..all_steps).take_while(|_| start.elapsed() < 30 * self.time) {
            store.engine.commit(&[store.shape.order(Address::after(backlog + step))])?;
            let (first, find_start) = (Address::after(step), Instant::now());
            ensure!(store.engine.first_total()? == Some(first.total()), "the wrong order is first");
            find_times.push(find_start.elapsed());
            store.engine.delete(first)?;
        }
        let steps = find_times.len();
        self.rate("put, find the first, delete it", steps as f64 / start.elapsed().as_secs_f64());
        self.note(
            "share of the steps that were done in time",
            Unit::Share,
            steps as f64 / all_steps as f64,
        );
        let mean_micros = |times: &[Duration]| {
            times.iter().sum::<Duration>().as_secs_f64() * 1e6 / times.len() as f64
        };
        let tenth = steps.div_ceil(10);
        self.note("find, in the first tenth of them", MICROS, mean_micros(&find_times[..tenth]));
        self.note("find, in the last tenth", MICROS, mean_micros(&find_times[steps - tenth..]));
        let longest = find_times.into_iter().max().unwrap_or_default();
        self.note("the longest find", MILLIS, longest.as_secs_f64() * 1e3);
        Ok(())
    }
}
