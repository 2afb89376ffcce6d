//! Runs a step again and again on several threads, and times it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

/// How often a step was taken, and how fast.
pub struct Done {
    /// By all threads together.
    pub steps: u64,
    /// Steps per second.
    pub rate: f64,
}

/// Has each of `workers` take `step` again and again on a thread of its own, until `time` is up.
pub fn repeat<W: Send>(
    workers: &mut [W],
    time: Duration,
    step: impl Fn(&mut W, &mut Rng) -> Result<()> + Sync,
) -> Result<Done> {
    // No workload repeats the choices of the one before, which would find them cached.
    thread_local!(static SEEDS: std::cell::RefCell<Rng> = Rng::with_seed(1).into());
    let (start, is_over, steps) = (Instant::now(), AtomicBool::new(false), AtomicU64::new(0));
    let work = |worker: &mut W, mut rng: Rng| {
        for taken in 1.. {
            step(worker, &mut rng)?;
            if is_over.load(Ordering::Relaxed) {
                steps.fetch_add(taken, Ordering::Relaxed);
                break;
            }
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let spawn = |worker| {
            let (work, rng) = (&work, SEEDS.with_borrow_mut(Rng::fork));
            scope.spawn(move || work(worker, rng))
        };
        let threads: Vec<_> = workers.iter_mut().map(spawn).collect();
        thread::sleep(time);
        is_over.store(true, Ordering::Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().expect("no worker panics"))
    })?;
    let steps = steps.into_inner();
    Ok(Done { steps, rate: steps as f64 / start.elapsed().as_secs_f64() })
}
