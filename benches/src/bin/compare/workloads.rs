//! The workloads. Each gives operations per second, and checks all that it reads or writes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use kindred_benches::data::{Address, GROUP_LEN, Order, Shape};
use kindred_benches::digest::Digest;
use kindred_benches::engines::Engine;
use kindred_benches::timing::repeat;

/// An open store, and the orders that it has or is to have.
pub struct Store {
    pub engine: Box<dyn Engine>,
    pub shape: Shape,
    pub groups: u64,
}

/// What one thread of the mixed workload does, and how long its puts took.
#[repr(align(128))]
struct Mixer {
    /// Each is got or put in turn.
    script: Vec<Order>,
    position: usize,
    put_times: Vec<Duration>,
}

impl Store {
    fn entities(&self) -> u64 {
        self.groups * GROUP_LEN
    }

    /// Commits ten orders at a time, and counts orders. Making them is not timed.
    pub fn load(&self) -> Result<f64> {
        let groups: Vec<_> = (0..self.groups).map(|group| self.shape.group(group)).collect();
        let start = Instant::now();
        groups.iter().try_for_each(|orders| self.engine.commit(orders))?;
        Ok(self.entities() as f64 / start.elapsed().as_secs_f64())
    }

    /// Loads all at once, if the engine has a way to. The keys must rise.
    pub fn bulk_load(&self) -> Result<Option<f64>> {
        let orders: Vec<_> = (0..self.groups).flat_map(|group| self.shape.group(group)).collect();
        let start = Instant::now();
        if !self.engine.bulk_load(&orders)? {
            return Ok(None);
        }
        let rate = orders.len() as f64 / start.elapsed().as_secs_f64();
        self.scan(Duration::ZERO).map(|_| Some(rate))
    }

    /// Loads with no need of memory for the orders.
    pub fn fill(&self) -> Result<()> {
        (0..self.groups).try_for_each(|group| self.engine.commit(&self.shape.group(group)))
    }

    #[inline]
    pub fn check_total(&self, address: Address) -> Result<()> {
        ensure!(
            self.engine.total(address)? == Some(address.total()),
            "a wrong answer for {address:?}"
        );
        Ok(())
    }

    /// Gets one property of random orders.
    pub fn get(&self, threads: usize, time: Duration) -> Result<f64> {
        let get = |_: &mut (), rng: &mut Rng| self.check_total(Address::random(rng, self.groups));
        Ok(repeat(&mut vec![(); threads], time, get)?.rate)
    }

    /// Gets keys that lie among those of the orders, and are absent.
    pub fn get_absent(&self, time: Duration) -> Result<f64> {
        let get = |_: &mut (), rng: &mut Rng| {
            let Address { group, id } = Address::random(rng, self.groups);
            let found = self.engine.total(Address { group: group + self.groups, id })?;
            ensure!(found.is_none(), "an absent key was found");
            Ok(())
        };
        Ok(repeat(&mut [()], time, get)?.rate)
    }

    /// Reads random items of `count`, and afterwards checks the sum of what was read.
    fn read_checked(
        &self,
        time: Duration,
        count: u64,
        expected: impl Fn(u64) -> Digest,
        read: impl Fn(u64, &mut Digest) -> Result<()> + Sync,
    ) -> Result<f64> {
        let mut reader = [(Digest::default(), Vec::new())];
        let done = repeat(&mut reader, time, |(digest, chosen), rng| {
            let item = rng.u64(..count);
            chosen.push(item as u32);
            read(item, digest)
        })?;
        let [(digest, chosen)] = reader;
        let each: Vec<Digest> = (0..count).map(expected).collect();
        let sums = chosen
            .iter()
            .map(|&item| each[item as usize])
            .fold((0, 0u64), |sums, item| (sums.0 + item.orders, sums.1.wrapping_add(item.others)));
        ensure!((digest.orders, digest.others) == sums, "wrong orders were read");
        Ok(done.rate)
    }

    /// Decodes all of random orders.
    pub fn read_whole(&self, time: Duration) -> Result<f64> {
        let expected = |earlier| Digest::of([&self.shape.order(Address::after(earlier))]);
        let read = |earlier, digest: &mut Digest| self.engine.read(Address::after(earlier), digest);
        self.read_checked(time, self.entities(), expected, read)
    }

    /// Decodes all of random groups.
    pub fn read_groups(&self, time: Duration) -> Result<f64> {
        let expected = |group| Digest::of(&self.shape.group(group));
        self.read_checked(time, self.groups, expected, |group, digest| {
            self.engine.read_group(group, digest)
        })
    }

    pub fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        self.engine.read_all(&mut digest).map(|()| digest)
    }

    /// Decodes everything, again and again, and counts orders.
    pub fn scan(&self, time: Duration) -> Result<f64> {
        let others = (0..self.groups).map(|group| Digest::of(&self.shape.group(group)).others);
        let expected = (self.entities(), others.fold(0, u64::wrapping_add));
        let scan = |_: &mut (), _: &mut Rng| {
            let digest = self.digest()?;
            ensure!((digest.orders, digest.others) == expected, "a scan read wrong orders");
            Ok(())
        };
        Ok(repeat(&mut [()], time, scan)?.rate * self.entities() as f64)
    }

    /// Runs transactions on the orders that `choose` gives, and checks that none was lost.
    fn increment<const N: usize>(
        &self,
        threads: usize,
        time: Duration,
        choose: impl Fn(&mut Rng) -> [Address; N] + Sync,
    ) -> Result<f64> {
        let before = self.digest()?;
        let done =
            repeat(&mut vec![(); threads], time, |(), rng| self.engine.increment(&choose(rng)))?;
        let quantities = before.quantities + N as i64 * done.steps as i64;
        ensure!(self.digest()? == Digest { quantities, ..before }, "an increment was lost");
        Ok(done.rate)
    }

    /// Reads and writes two of a random ten, on two threads.
    pub fn transact(&self, time: Duration) -> Result<f64> {
        self.increment(2, time, |rng| {
            let first = Address::random(rng, self.groups);
            [first, Address { id: (first.id + rng.u64(..GROUP_LEN - 1)) % GROUP_LEN + 1, ..first }]
        })
    }

    /// Increments the first orders of a few groups.
    pub fn count(&self, threads: usize, counters: u64, time: Duration) -> Result<f64> {
        self.increment(threads, time, |rng| [Address { group: rng.u64(..counters), id: 1 }])
    }

    /// Commits single orders, each to a new group.
    pub fn commit_singly(&self, threads: u64, time: Duration) -> Result<f64> {
        // Each call has groups of its own, since SQLite does not sync a write that changes nothing.
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let call = CALLS.fetch_add(1, Ordering::Relaxed);
        let first_group = |thread| self.groups + (call << 40 | thread << 32);
        let mut written: Vec<_> =
            (0..threads).map(|thread| first_group(thread)..first_group(thread)).collect();
        let done = repeat(&mut written, time, |groups, _| {
            groups.end += 1;
            self.engine.commit(&[self.shape.order(Address { group: groups.end - 1, id: 1 })])
        })?;
        written
            .into_iter()
            .flatten()
            .try_for_each(|group| self.check_total(Address { group, id: 1 }))?;
        Ok(done.rate)
    }

    /// Gets and puts by turns on two threads, with keys in a Zipfian distribution. Also gives the
    /// time that all but a thousandth of the puts stay within.
    pub fn mix(&self, time: Duration) -> Result<(f64, Duration)> {
        let mut sum = 0.0;
        let weights = (1..=self.entities()).map(|rank| (rank as f64).powf(-0.99));
        let sums: Vec<f64> = weights
            .map(|weight| {
                sum += weight;
                sum
            })
            .collect();
        let mut rng = Rng::with_seed(2);
        // A prime scatters the popular orders over the groups.
        let mut popular = || {
            let point = rng.f64() * sum;
            Address::after(
                sums.partition_point(|&sum| sum < point) as u64 * 2_654_435_761 % self.entities(),
            )
        };
        let mut mixers = [(); 2].map(|()| Mixer {
            script: (0..self.entities()).map(|_| self.shape.order(popular())).collect(),
            position: 0,
            put_times: Vec::new(),
        });
        let done = repeat(&mut mixers, time, |Mixer { script, position, put_times }, _| {
            *position = (*position + 1) % script.len();
            if *position % 2 == 0 {
                return self.check_total(script[*position].address);
            }
            let start = Instant::now();
            self.engine.commit(&script[*position..=*position])?;
            put_times.push(start.elapsed());
            Ok(())
        })?;
        let mut put_times: Vec<_> = mixers.into_iter().flat_map(|mixer| mixer.put_times).collect();
        let rank = put_times.len() * 999 / 1000;
        Ok((done.rate, *put_times.select_nth_unstable(rank).1))
    }
}
