//! The workloads. Each gives operations per second, and checks all that it reads.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::data::{Address, GROUP_LEN, Order};
use crate::engines::Engine;

/// Runs `work` on `threads` threads, each of which does `each` operations.
fn rate(threads: u64, each: u64, work: impl Fn(u64) -> Result<()> + Sync) -> Result<f64> {
    let (start, work) = (Instant::now(), &work);
    thread::scope(|scope| {
        let workers: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    Ok((threads * each) as f64 / start.elapsed().as_secs_f64())
}

/// Commits each group on its own, and counts entities.
pub fn load(engine: &dyn Engine, groups: &[Vec<Order>]) -> Result<f64> {
    rate(1, groups.len() as u64 * GROUP_LEN, |_| {
        groups.iter().try_for_each(|orders| engine.commit(orders))
    })
}

/// Gets one property of `each` random entities on each thread.
pub fn get(engine: &dyn Engine, groups: u64, threads: u64, each: u64) -> Result<f64> {
    rate(threads, each, |thread| {
        let mut rng = Rng::with_seed(threads << 8 | thread);
        (0..each).map(|_| Address::random(&mut rng, groups)).try_for_each(|address| {
            ensure!(
                engine.total(address)? == Some(address.total()),
                "a wrong answer for {address:?}"
            );
            Ok(())
        })
    })
}

/// Gets `count` keys that lie among those of the first `groups` groups, and are absent.
pub fn get_absent(engine: &dyn Engine, groups: u64, count: u64) -> Result<f64> {
    rate(1, count, |_| {
        let mut rng = Rng::with_seed(1);
        (0..count).map(|_| Address::random(&mut rng, groups)).try_for_each(
            |Address { group, id }| {
                ensure!(
                    engine.total(Address { group: group + groups, id })?.is_none(),
                    "an absent key was found"
                );
                Ok(())
            },
        )
    })
}

/// Commits `each` single entities on each thread, all to different groups.
pub fn commit_singly(engine: &dyn Engine, threads: u64, each: u64) -> Result<f64> {
    let address = |thread, n| Address { group: threads << 40 | thread << 24 | n, id: 1 };
    let orders: Vec<Vec<Order>> = (0..threads)
        .map(|thread| (0..each).map(|n| Order::at(address(thread, n))).collect())
        .collect();
    let rate = rate(threads, each, |thread| {
        orders[thread as usize].chunks(1).try_for_each(|order| engine.commit(order))
    })?;
    for order in orders.iter().flatten() {
        ensure!(engine.total(order.address)? == Some(order.total), "a commit was lost");
    }
    Ok(rate)
}

/// The disk's own limit: a 200-byte write and a sync, into a file that is already full of zeros.
pub fn disk_limit(folder: &Path, count: u64) -> Result<f64> {
    let file = File::create(folder.join("limit"))?;
    (0..count * 200).step_by(4096).try_for_each(|offset| file.write_all_at(&[0; 4096], offset))?;
    file.sync_all()?;
    rate(1, count, |_| {
        Ok((0..count).try_for_each(|n| {
            file.write_all_at(&[1; 200], n * 200).and_then(|()| file.sync_data())
        })?)
    })
}
