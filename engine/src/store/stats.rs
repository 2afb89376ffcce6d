//! What an open store can say about itself.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kindred_format::entity::Timestamp;
use kindred_format::{CommitNumber, space};

use super::Store;
use super::sharing::owner_stats;
use crate::files::head;
use crate::files::live::Word;
use crate::meter::Call;
use crate::sync::Counter;
use crate::tree::{View, policy};
use crate::{Error, Latencies, Result};

/// Leaves room for the other figures where the owner reports them.
const MAX_CAUSE_CHARS: usize = 500;

/// A store's health, size and activity, from [`Db::stats`](crate::Db::stats).
///
/// Calls and memory are those of this handle and its clones. Conflicts, flushes, merges, stalls and scrubs are
/// those of the store's owner since it became that, and a guest sees them up to a second late.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Whether the store takes writes.
    pub health: Health,
    /// Whether this is the handle that changes the files, for itself and for all others.
    pub is_owner: bool,
    /// How many connections the owner has from guests that have lately written.
    pub guest_connections: usize,
    /// Reads of one entity by its key, in transactions and snapshots too.
    pub gets: Latencies,
    /// Queries and aggregates, each until its first result.
    pub queries: Latencies,
    /// Commits, each until it is acknowledged. The owner's include those of its guests.
    pub commits: Latencies,
    /// The last commit that has been acknowledged.
    pub last_commit: CommitNumber,
    /// The last commit that would survive a power cut.
    pub durable_commit: CommitNumber,
    /// The size that counts against the quota: the segments, and the commits in the logs.
    pub stored_bytes: u64,
    /// An estimate of what [`Db::compact`](crate::Db::compact) would free of the segments.
    pub reclaimable_bytes: u64,
    /// What the flushes and the merge that are due have yet to read. If it keeps growing, writers will stall.
    pub compaction_debt_bytes: u64,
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
    /// How often a writer has been held back because flushes or merges were behind.
    pub stalls: u64,
    /// How long that took in all.
    pub stall_time: Duration,
    /// How many damaged files have been replaced with nothing lost, in the store's whole life. Any means that
    /// the disk is suspect.
    pub healings: u64,
    /// How many files are known to be damaged, and have yet to be replaced.
    pub damaged_files: usize,
    /// In how many ranges of keys entities are [lost](Error::Damaged).
    pub lost_ranges: usize,
    /// The bytes that the [scrub](crate::Db::scrub) has checked.
    pub scrubbed_bytes: u64,
    /// When the last scrub to have ended began.
    pub last_scrub: Option<Timestamp>,
    /// The time from which on every [earlier state](crate::Db::snapshot_at) can be read, if the store keeps a history.
    pub history_since: Option<Timestamp>,
    /// The disk space that only the history takes, or that is kept for [followers](crate::Db::changes).
    pub history_bytes: u64,
}

/// Whether a store takes writes, and has all its data. Reads go on in every state.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// It does, and has.
    #[default]
    Healthy,
    /// Puts are refused until the disk has room.
    DiskFull,
    /// The owner does not answer: this guest's last write gave [`Error::OwnerUnavailable`].
    OwnerUnavailable,
    /// This fault has [stopped](Error::Stopped) the owner.
    Stopped(String),
    /// It takes writes, and has [lost entities](Stats::lost_ranges) or [a file to replace](Stats::damaged_files).
    Damaged,
}

impl Health {
    pub(super) const NAMES: [&str; 5] =
        ["healthy", "disk_full", "owner_unavailable", "stopped", "damaged"];

    pub(super) fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Healthy => 0,
            Self::DiskFull => 1,
            Self::OwnerUnavailable => 2,
            Self::Stopped(_) => 3,
            Self::Damaged => 4,
        }]
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped(cause) => write!(f, "{}: {cause}", self.name()),
            _ => f.write_str(self.name()),
        }
    }
}

#[derive(Default)]
pub(super) struct Tallies {
    pub conflicts: Counter,
    pub guest_commits: GuestCommits,
    pub flushes: Counter,
    pub compactions: Counter,
    pub segment_bytes_written: Counter,
    pub scrubbed_bytes: Counter,
    pub has_damaged_copy: AtomicBool,
    stalls: Counter,
    stall_nanos: Counter,
    pub owed_pause_nanos: Counter,
}

/// How many commits and bulk loads of guests have begun, and how many of them have ended.
#[derive(Default)]
pub(super) struct GuestCommits([AtomicU64; 2]);

impl GuestCommits {
    /// It ends when what this gives is dropped.
    pub fn begin(&self) -> impl Sized {
        struct Begun<'a>(&'a AtomicU64);
        impl Drop for Begun<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, Ordering::SeqCst);
            }
        }
        self.0[0].fetch_add(1, Ordering::SeqCst);
        Begun(&self.0[1])
    }
}

impl Tallies {
    pub fn count_stall(&self, time: Duration) {
        self.stalls.add(1);
        self.stall_nanos.add(time.as_nanos() as u64);
    }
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
        if !self.is_guest() {
            return self.own_stats();
        }
        let folder = &self.folder;
        let owner = self.refresh().and_then(|()| owner_stats(folder))?;
        let mut own = self.own_stats()?;
        if let Some(owner) = owner {
            let synced = head::read(folder, &folder.list()?.unwrap_or_default(), self.id)?;
            let durable_commit =
                synced.unwrap_or_default().max(self.view()?.flushed).max(owner.durable_commit);
            own = Stats {
                health: if owner.health == Health::Healthy { own.health } else { owner.health },
                damaged_files: own.damaged_files.max(owner.damaged_files),
                scrubbed_bytes: owner.scrubbed_bytes,
                guest_connections: owner.guest_connections,
                durable_commit: durable_commit.min(own.last_commit),
                tracked_groups: owner.tracked_groups,
                conflicts: owner.conflicts,
                flushes: owner.flushes,
                compactions: owner.compactions,
                segment_bytes_written: owner.segment_bytes_written,
                stalls: owner.stalls,
                stall_time: owner.stall_time,
                ..own
            };
        }
        Ok(if self.is_owner_unanswering() {
            Stats { health: Health::OwnerUnavailable, ..own }
        } else {
            own
        })
    }

    /// How many commits other handles have tried, unless this one cannot tell, or one is under way.
    #[cfg(feature = "internals")]
    pub fn foreign_commits(&self) -> Option<u64> {
        let [begun, ended] = &self.tallies.guest_commits.0;
        let ended = ended.load(Ordering::SeqCst);
        (!self.is_guest() && begun.load(Ordering::SeqCst) == ended).then_some(ended)
    }

    fn own_stats(&self) -> Result<Stats> {
        let (pinned_bytes, pinned_for) = {
            let publisher = self.publisher.lock();
            let pinned = || publisher.retired.iter().filter(|retired| retired.is_pinned());
            let longest = pinned().map(|retired| retired.since.elapsed()).max();
            (pinned().map(|retired| retired.bytes).sum(), longest.unwrap_or_default())
        };
        let last_commit = self.journal.acknowledged();
        let durable_commit = self.journal.durable().min(last_commit);
        let view = self.view()?;
        let unflushed_bytes: u64 = view.tables.iter().skip(1).map(|table| table.log_bytes()).sum();
        Ok(Stats {
            health: self.health(),
            is_owner: !self.is_guest() && !self.options.read_only,
            guest_connections: self.guest_connections(),
            gets: self.meters.read(Call::Get),
            queries: self.meters.read(Call::Query),
            commits: self.meters.read(Call::Commit),
            last_commit: last_commit.max(view.flushed),
            durable_commit: durable_commit.max(view.flushed),
            stored_bytes: view.stored_bytes(),
            reclaimable_bytes: policy::reclaimable_bytes(&view.runs),
            compaction_debt_bytes: unflushed_bytes + self.due_merge_bytes(&view.runs),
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
            stalls: self.tallies.stalls.get(),
            stall_time: Duration::from_nanos(self.tallies.stall_nanos.get()),
            healings: view.healings,
            damaged_files: self.damaged_files(&view),
            lost_ranges: lost_ranges(&view),
            scrubbed_bytes: self.tallies.scrubbed_bytes.get(),
            last_scrub: self.last_scrub(),
            history_since: self.history_since(),
            history_bytes: view.past.bytes,
        })
    }

    fn last_scrub(&self) -> Option<Timestamp> {
        let micros = match self.journal.live() {
            Some(live) => live.get(Word::Scrubbed),
            None => self.followed_live()?.get(Word::Scrubbed),
        };
        Timestamp::from_unix_micros(micros.ok().filter(|&it| it > 0)?.try_into().ok()?).ok()
    }

    fn damaged_files(&self, view: &View) -> usize {
        let segments = view.parts().filter(|part| part.segment.is_damaged()).count();
        segments + usize::from(self.tallies.has_damaged_copy.load(Ordering::Relaxed))
    }

    fn health(&self) -> Health {
        let view = self.view.load();
        match self.journal.refusal() {
            Some(Error::Stopped { cause }) => {
                Health::Stopped(cause.to_string().chars().take(MAX_CAUSE_CHARS).collect())
            }
            _ if self.journal.has_failed() || self.reserve.is_short() => Health::DiskFull,
            _ if !view.losses.is_empty() || self.damaged_files(&view) > 0 => Health::Damaged,
            _ => Health::Healthy,
        }
    }

    /// What changes whenever the owner's figures may have.
    pub(super) fn activity(&self) -> Activity {
        let Tallies { conflicts, segment_bytes_written, scrubbed_bytes, .. } = &self.tallies;
        let upkeep = segment_bytes_written.get() + scrubbed_bytes.get();
        Activity {
            reads: self.meters.reads(),
            writes: self.meters.count(Call::Commit),
            work: conflicts.get() + upkeep,
            healings: self.view.load().healings,
            history_bytes: self.view.load().past.bytes,
            flushes: self.tallies.flushes.get(),
            commits: [self.journal.applied(), self.journal.durable()],
            guest_connections: self.guest_connections(),
            health: self.health(),
        }
    }
}

fn lost_ranges(view: &View) -> usize {
    let all = view.all_losses(view.flushed);
    all.iter().flat_map(|loss| &loss.ranges).filter(|it| it.space() == space::ENTITIES).count()
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct Activity {
    pub reads: u64,
    pub writes: u64,
    work: u64,
    healings: u64,
    history_bytes: u64,
    pub flushes: u64,
    commits: [CommitNumber; 2],
    guest_connections: usize,
    health: Health,
}
