//! Counts a store's calls, and times enough of them to tell their latencies.
//!
//! Reading the clock twice would add a tenth to a get. So after a quick call most of the next go untimed,
//! and the one that is timed stands for them.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam::utils::CachePadded;

const QUICK: Duration = Duration::from_micros(20);
const QUICK_CALLS_PER_TIMING: u64 = 128;

/// So many calls of a thread are all timed, so that a store with little to do has exact figures.
const FIRST_TIMED_CALLS: u64 = 1024;

/// Up to so many threads count in cache lines of their own.
const STRIPES: usize = 32;

/// Bucket `i` ends at 2^`i` microseconds, and the last has no end.
pub(crate) const BUCKETS: usize = 26;

/// How many calls of one sort have succeeded, and how long they took. Of many quick calls only some are timed.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Latencies {
    /// The exact number of calls.
    pub count: u64,
    pub(crate) total: Duration,
    pub(crate) buckets: [u64; BUCKETS],
}

impl Latencies {
    /// A time within which this `share` of the calls have ended, such as 0.99. It is less than twice the
    /// true one, or a microsecond, and zero if there have been no calls.
    pub fn quantile(&self, share: f64) -> Duration {
        let (timed, mut within) = (self.timed(), 0u64);
        let bucket = self.buckets.iter().position(|&calls| {
            within = within.saturating_add(calls);
            calls > 0 && within as f64 >= share.min(1.0) * timed as f64
        });
        bucket.map_or(Duration::ZERO, Self::end_of)
    }

    /// The average time of a call, or zero if there have been none.
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.timed().max(1) as f64)
    }

    pub(crate) fn timed(&self) -> u64 {
        self.buckets.iter().copied().fold(0, u64::saturating_add)
    }

    pub(crate) fn end_of(bucket: usize) -> Duration {
        Duration::from_micros(1 << bucket)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Call {
    Get,
    Query,
    Commit,
}

/// A call that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Timer {
    call: Call,
    stripe: usize,
    start: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Meters {
    stripes: [CachePadded<Stripe>; STRIPES],
    histograms: [Histogram; 3],
}

#[derive(Default)]
struct Stripe {
    tallies: [Tally; 3],
    /// These are only counted.
    scans: AtomicU64,
}

#[derive(Default)]
struct Tally {
    count: AtomicU64,
    /// The count after the last call that was timed, and before the next that is to be.
    last_timed: AtomicU64,
    next_timed: AtomicU64,
}

#[derive(Default)]
struct Histogram {
    total_nanos: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

#[inline]
fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: Cell<usize> = const { Cell::new(STRIPES) });
    if STRIPE.get() >= STRIPES {
        STRIPE.set(THREADS.fetch_add(1, Relaxed) % STRIPES);
    }
    STRIPE.get() % STRIPES
}

impl Meters {
    #[inline(always)]
    pub fn start(&self, call: Call) -> Timer {
        let stripe = own_stripe();
        let tally = &self.stripes[stripe].tallies[call as usize];
        let is_timed = tally.count.load(Relaxed) >= tally.next_timed.load(Relaxed);
        Timer { call, stripe, start: is_timed.then(Instant::now) }
    }

    /// Counts a call that has succeeded.
    #[inline(always)]
    pub fn stop(&self, Timer { call, stripe, start }: Timer) {
        let tally = &self.stripes[stripe].tallies[call as usize];
        let count = tally.count.fetch_add(1, Relaxed) + 1;
        if let Some(start) = start {
            self.histograms[call as usize].add(tally, count, start.elapsed());
        }
    }

    #[inline]
    pub fn count_scan(&self) {
        self.stripes[own_stripe()].scans.fetch_add(1, Relaxed);
    }

    /// How many such calls there have been.
    pub fn count(&self, call: Call) -> u64 {
        self.stripes.iter().map(|stripe| stripe.tallies[call as usize].count.load(Relaxed)).sum()
    }

    /// How many gets, queries and scans there have been.
    pub fn reads(&self) -> u64 {
        let scans: u64 = self.stripes.iter().map(|stripe| stripe.scans.load(Relaxed)).sum();
        scans + self.count(Call::Get) + self.count(Call::Query)
    }

    /// Each thread's next call is timed, so that even rare ones show between two looks.
    pub fn read(&self, call: Call) -> Latencies {
        let Histogram { total_nanos, buckets } = &self.histograms[call as usize];
        let tallies = self.stripes.iter().map(|stripe| &stripe.tallies[call as usize]);
        let tallies = tallies.inspect(|tally| tally.next_timed.store(0, Relaxed));
        Latencies {
            total: Duration::from_nanos(total_nanos.load(Relaxed)),
            buckets: buckets.each_ref().map(|calls| calls.load(Relaxed)),
            count: tallies.map(|tally| tally.count.load(Relaxed)).sum(),
        }
    }
}

impl Histogram {
    #[cold]
    fn add(&self, tally: &Tally, count: u64, elapsed: Duration) {
        let calls = count.saturating_sub(tally.last_timed.fetch_max(count, Relaxed));
        let skips = elapsed < QUICK && count >= FIRST_TIMED_CALLS;
        tally.next_timed.store(count + u64::from(skips) * (QUICK_CALLS_PER_TIMING - 1), Relaxed);
        let bucket = (0..BUCKETS).find(|&bucket| elapsed <= Latencies::end_of(bucket));
        self.buckets[bucket.unwrap_or(BUCKETS - 1)].fetch_add(calls, Relaxed);
        self.total_nanos.fetch_add(calls.saturating_mul(elapsed.as_nanos() as u64), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timed_call_stands_for_the_untimed_ones_before_it() {
        let (meters, tally) = (Meters::default(), Tally::default());
        let histogram = &meters.histograms[Call::Get as usize];
        histogram.add(&tally, 9_900, Duration::from_micros(3));
        assert_eq!(tally.next_timed.load(Relaxed), 10_027);
        histogram.add(&tally, 10_000, Duration::from_micros(1000));
        assert_eq!(tally.next_timed.load(Relaxed), 10_000);

        let latencies = meters.read(Call::Get);
        let micros = [0.0, 0.99, 0.991, 1.0].map(|share| latencies.quantile(share).as_micros());
        assert_eq!((micros, latencies.mean().as_micros()), ([4, 4, 1024, 1024], 12));
        assert_eq!(meters.read(Call::Commit).quantile(0.5), Duration::ZERO);
    }
}
