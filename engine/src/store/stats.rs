//! What an open store can say about itself.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kindred_format::CommitNumber;

use super::Store;
use crate::Result;
use crate::sync::Counter;

/// A store's size and activity, from [`Db::stats`](crate::Db::stats). Counts start at each open.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// The last commit that has been acknowledged.
    pub last_commit: CommitNumber,
    /// The last commit that would survive a power cut.
    pub durable_commit: CommitNumber,
    /// The size that counts against the quota: the segments, and the commits in the logs.
    pub stored_bytes: u64,
    /// An estimate of what [`Db::compact`](crate::Db::compact) would free of the segments.
    pub reclaimable_bytes: u64,
    /// The memory that the tables of recent commits take.
    pub table_bytes: u64,
    /// The memory that the cache of compressed segments takes.
    pub cache_bytes: u64,
    /// The number of sorted runs. A get of an absent key looks into each.
    pub runs: usize,
    /// The number of segment files.
    pub segments: usize,
    /// The memory and disk space that only old snapshots, scans and transactions still hold.
    pub pinned_bytes: u64,
    /// How long the oldest of them has been holding some of that.
    pub pinned_for: Duration,
    /// The number of entity groups in the lock table, which is bounded.
    pub tracked_groups: usize,
    /// How many attempts to commit a transaction met a conflict.
    pub conflicts: u64,
    /// How many tables have been flushed.
    pub flushes: u64,
    /// How many merges of runs have been finished.
    pub compactions: u64,
    /// The bytes that flushes and merges have written.
    pub segment_bytes_written: u64,
    /// How long writers have been held back because flushes or merges were behind.
    pub stall_time: Duration,
}

#[derive(Default)]
pub(super) struct Tallies {
    pub conflicts: Counter,
    pub flushes: Counter,
    pub compactions: Counter,
    pub segment_bytes_written: Counter,
    pub stall_nanos: Counter,
    pub owed_pause_nanos: Counter,
}

/// A table or a segment that has left the store.
pub(super) struct Retired {
    holders: Weak<dyn Send + Sync>,
    bytes: u64,
    since: Instant,
}

impl Retired {
    pub fn new(item: &Arc<impl Send + Sync + 'static>, bytes: u64) -> Self {
        Self { holders: Arc::downgrade(item) as Weak<_>, bytes, since: Instant::now() }
    }

    pub fn is_pinned(&self) -> bool {
        self.holders.strong_count() > 0
    }
}

impl Store {
    pub fn stats(&self) -> Result<Stats> {
        self.check_process()?;
        let (pinned_bytes, pinned_for) = {
            let publisher = self.publisher.lock();
            let pinned = || publisher.retired.iter().filter(|retired| retired.is_pinned());
            let longest = pinned().map(|retired| retired.since.elapsed()).max();
            (pinned().map(|retired| retired.bytes).sum(), longest.unwrap_or_default())
        };
        let durable_commit = self.journal.durable();
        let view = self.view()?;
        Ok(Stats {
            last_commit: self.journal.acknowledged(),
            durable_commit,
            stored_bytes: view.stored_bytes(),
            reclaimable_bytes: view
                .runs
                .iter()
                .map(|run| run.reclaimable_bytes())
                .fold(0, u64::saturating_add),
            table_bytes: view.tables.iter().map(|table| table.size_bytes()).sum(),
            cache_bytes: self.factory.cache.used_bytes(),
            runs: view.runs.len(),
            segments: view.runs.iter().map(|run| run.parts.len()).sum(),
            pinned_bytes,
            pinned_for,
            tracked_groups: self.groups.tracked_groups(),
            conflicts: self.tallies.conflicts.get(),
            flushes: self.tallies.flushes.get(),
            compactions: self.tallies.compactions.get(),
            segment_bytes_written: self.tallies.segment_bytes_written.get(),
            stall_time: Duration::from_nanos(self.tallies.stall_nanos.get()),
        })
    }
}
