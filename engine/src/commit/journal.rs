//! Numbers commits, and applies them to the active memory table and its log's mapping.
//!
//! Under the journal's lock a commit only *reserves* its number and its place. It is then copied and
//! inserted beside others, and [published](super::progress) in order. It is *applied* once published,
//! *acknowledged* once it is as safe as the store's durability asks, and *durable* once it is synced.
//! Each of the three only ever covers a prefix of the commits.
//!
//! A buffered commit that could be copied into a mapped log is acknowledged as it is published. Any
//! other waits for the [log writer](super::log_writer).

use std::sync::Arc;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;
use kindred_format::log::{Commit, Payload, RecordHeader};
use kindred_format::manifest::LogRef;

use super::progress::{Finished, Progress};
use crate::files::live::LiveFile;
use crate::files::log::LogFile;
use crate::sync::{self, ArcSwap, AtomicBool, BriefMutex, Ordering, Watermark};
use crate::tree::{DeadRanges, Memtable};
use crate::{Error, Result};

/// After a sync, so many bytes or this share of a table are written and not mapped. The system takes
/// a mapped page for changed as a whole, which may be megabytes, and that would slow frequent syncs.
const WRITTEN_AFTER_SYNC_BYTES: u64 = 64 << 10;
const WRITTEN_AFTER_SYNC_PER_TABLE: u64 = 8;

/// Each time that a log has grown by a step, the pages of its next few steps are set up. A table that
/// stays small is spared that.
const PREPARED_BYTES: u64 = 1 << 20;
const PREPARED_STEPS: u64 = 3;

pub(crate) struct Journal {
    tail: CachePadded<BriefMutex<Tail>>,
    /// Lends the log that takes commits, with no count to fight over.
    active: ArcSwap<Option<Arc<LogAndTable>>>,
    pub(super) progress: Progress,
    pub(super) durable: Watermark,
    /// Whether the log has failed, or its last write found the disk full.
    failed: AtomicBool,
    /// Whether the active log has come to its next step of `PREPARED_BYTES`.
    is_preparation_due: AtomicBool,
    dead_ranges: Arc<DeadRanges>,
}

#[derive(Default)]
struct Tail {
    /// The last commit that has been given a number.
    reserved: CommitNumber,
    /// No commit of this opening has a lower number.
    least_number: CommitNumber,
    /// The log that takes commits, if one does.
    active: Option<LogRef>,
    /// No record that starts before this offset in it is mapped.
    mapped_from: u64,
    /// What a new commit is told, if it cannot be taken.
    refusal: Option<Error>,
}

/// A log, and the table that holds the same records.
pub(super) struct LogAndTable {
    pub log: LogFile,
    pub table: Arc<Memtable>,
}

impl Tail {
    #[inline]
    fn next_number(&self, unix_micros: u64) -> CommitNumber {
        self.reserved.next().max(self.least_number).max(CommitNumber::new(unix_micros))
    }
}

impl LogAndTable {
    /// Where the next record will start.
    pub fn end(&self) -> u64 {
        LogFile::START + self.table.log_bytes()
    }
}

impl Journal {
    pub fn new(dead_ranges: Arc<DeadRanges>) -> Self {
        Self {
            tail: Default::default(),
            active: ArcSwap::from_pointee(None),
            progress: Progress::new(),
            durable: Watermark::default(),
            failed: AtomicBool::new(false),
            is_preparation_due: AtomicBool::new(false),
            dead_ranges,
        }
    }

    pub(super) fn restart(
        &self,
        last: CommitNumber,
        least_number: CommitNumber,
        refusal: Option<Error>,
    ) {
        let mut tail = self.tail.lock();
        *tail = Tail { reserved: last, least_number, refusal, ..Tail::default() };
        self.durable.set(last);
        self.progress.skip_to(last);
    }

    /// For a guest, whose view has come to the commit `last`.
    pub fn skip_to(&self, last: CommitNumber) {
        self.progress.skip_to(last);
    }

    pub fn announce_through(&self, live: LiveFile) {
        self.progress.live.get_or_init(|| live);
    }

    #[inline]
    pub fn live(&self) -> Option<&LiveFile> {
        self.progress.live.get()
    }

    /// The last commit that readers may see. It is acknowledged, or is just being.
    #[inline]
    pub fn visible(&self) -> CommitNumber {
        self.progress.visible()
    }

    pub fn refusal(&self) -> Option<Error> {
        self.tail.lock().refusal.clone()
    }

    /// The last commit that has been published, even if the log has failed since.
    #[inline]
    pub fn applied(&self) -> CommitNumber {
        self.progress.applied()
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Acquire)
    }

    #[inline]
    pub fn acknowledged(&self) -> CommitNumber {
        self.progress.acknowledged()
    }

    pub fn durable(&self) -> CommitNumber {
        self.durable.get()
    }

    /// No commit is taken while this is set.
    pub(super) fn set_failed(&self, has_failed: bool) {
        self.failed.store(has_failed, Ordering::Release);
    }

    /// Runs `read` on the last commit that has a number, while no other can get one.
    pub(super) fn with_reserved<T>(&self, read: impl FnOnce(CommitNumber) -> T) -> T {
        let tail = sync::lock_soon(&self.tail);
        read(tail.reserved)
    }

    /// Refuses all later commits with `refusal`, and gives any earlier reason for refusing them.
    /// That one stays, unless the store is now closed. Commits already taken are still written.
    pub fn refuse(&self, refusal: Error) -> Option<Error> {
        let mut tail = self.tail.lock();
        let earlier = tail.refusal.clone();
        if earlier.is_none() || matches!(refusal, Error::Closed) {
            tail.refusal = Some(refusal);
        }
        earlier
    }

    /// Sends later commits to `next`, or takes none. `between` runs while no commit is under way.
    pub(super) fn switch(&self, next: Option<Arc<LogAndTable>>, between: impl FnOnce()) {
        let mut tail = self.tail.lock();
        self.progress.wait(tail.reserved);
        between();
        self.progress.reset_stored_end();
        (tail.active, tail.mapped_from) = (next.as_ref().map(|pair| pair.log.id), 0);
        self.active.store(next.into());
    }

    /// Has the next few records written and not mapped, since a sync is about to be made.
    pub(super) fn pause_mapping(&self) {
        let mut tail = self.tail.lock();
        if let Some(pair) = self.active() {
            let share_bytes = pair.table.capacity_bytes / WRITTEN_AFTER_SYNC_PER_TABLE;
            tail.mapped_from = pair.end() + share_bytes.min(WRITTEN_AFTER_SYNC_BYTES);
        }
    }

    /// The number of a commit that bypasses the log, while the journal is sealed.
    pub fn next_number(&self, unix_micros: u64) -> CommitNumber {
        self.tail.lock().next_number(unix_micros)
    }

    /// Notes that segments hold every commit up to `flushed`. That may be one which has bypassed the
    /// log: `show` shows it before anyone can build on it. If guests cannot be told of it, nothing is
    /// done, unless for a full disk. It is then applied, and whoever waits tries again.
    pub(super) fn note_flushed(&self, flushed: CommitNumber, show: impl FnOnce()) -> Result<()> {
        let mut tail = self.tail.lock();
        let mut is_announced = true;
        if flushed > tail.reserved {
            match self.progress.announce(flushed) {
                Err(full) if full.is_shortage() => is_announced = false,
                other => other?,
            }
            self.dead_ranges.forget(flushed);
        }
        show();
        self.durable.raise(flushed);
        if flushed > tail.reserved {
            let follows = std::mem::replace(&mut tail.reserved, flushed);
            if is_announced {
                self.progress.skip_to(flushed);
            } else {
                self.set_failed(true);
                self.progress.publish(Finished { follows, number: flushed, stored_end: None });
            }
        }
        Ok(())
    }

    fn active(&self) -> Option<Arc<LogAndTable>> {
        Option::clone(&self.active.load())
    }

    /// Sets space aside in the active log, until it has room for `more_bytes` of records.
    pub fn extend_log(&self, more_bytes: u64) -> Result<()> {
        let Some(pair) = self.active() else { return Ok(()) };
        let record_bytes = pair.table.log_bytes() + more_bytes;
        pair.log.allocate(record_bytes)?;
        pair.table.allow_log_bytes(record_bytes);
        self.is_preparation_due.fetch_or(more_bytes > PREPARED_BYTES, Ordering::Relaxed);
        Ok(())
    }

    /// Applies `commit`, whose groups the caller has locked, and gives its number, unless the log has
    /// no room for it or `admit` says no. That is given the number, and runs while no other commit can be reserved.
    #[inline]
    pub fn append(
        &self,
        commit: Commit<'_>,
        unix_micros: u64,
        admit: impl FnOnce(CommitNumber) -> Result<bool>,
    ) -> Result<Option<CommitNumber>> {
        let (payload, active) = (Payload::new(commit.bytes()), self.active.load());
        let mut tail = sync::lock_soon(&self.tail);
        if let Some(refusal) = &tail.refusal {
            return Err(refusal.clone());
        }
        let is_ready = |LogAndTable { log, table }: &&LogAndTable| {
            tail.active == Some(log.id)
                && table.has_room(commit.bytes().len())
                && !self.has_failed()
        };
        let (follows, number) = (tail.reserved, tail.next_number(unix_micros));
        let Some(LogAndTable { log, table }) = active.as_deref().filter(is_ready) else {
            return Ok(None);
        };
        if !admit(number)? {
            return Ok(None);
        }
        let header = RecordHeader { number, follows, durable: self.durable() };
        let place = table.reserve(number, commit);
        let offset = LogFile::START + place.offset();
        let may_map = offset >= tail.mapped_from;
        tail.reserved = number;
        self.dead_ranges.note(follows, number, commit);
        drop(tail);

        let record =
            table.fill(place, &header.encode(payload, log.id.salt, offset), number, commit);
        let is_stored = may_map && log.copy_in(record, offset) && !self.has_failed();
        if (offset + record.len() as u64) / PREPARED_BYTES > offset / PREPARED_BYTES {
            self.is_preparation_due.store(true, Ordering::Relaxed);
        }
        let stored_end = is_stored.then_some(offset + record.len() as u64);
        self.progress.publish(Finished { follows, number, stored_end });
        Ok(Some(number))
    }

    /// Whether [`prepare_pages`](Self::prepare_pages) has fallen due since this was last asked.
    #[inline]
    pub fn take_preparation(&self) -> bool {
        let is_due = &self.is_preparation_due;
        is_due.load(Ordering::Relaxed) && is_due.swap(false, Ordering::Relaxed)
    }

    /// Sets up the pages that commits will fill next, which they would otherwise do themselves.
    pub fn prepare_pages(&self) {
        let Some(pair) = self.active() else { return };
        // What lies past the point at which the table is full would be wasted.
        let (end, Memtable { capacity_bytes, .. }) = (pair.end(), &*pair.table);
        let last_end = u128::from(end) * u128::from(*capacity_bytes)
            / u128::from(pair.table.size_bytes().max(end));
        let bytes = end..(end + PREPARED_STEPS * PREPARED_BYTES).min(last_end as u64);
        // A sync would have to write those pages, so a log that is often synced does without.
        let mapped_from = self.tail.lock().mapped_from;
        if mapped_from == 0 || mapped_from + PREPARED_BYTES <= end + WRITTEN_AFTER_SYNC_BYTES {
            pair.log.prepare(bytes.clone());
        }
        pair.table.prepare(bytes);
    }

    /// Fails if the active log has been removed, as with its whole folder.
    pub fn check_log_present(&self) -> Result<()> {
        let Some(pair) = self.active() else { return Ok(()) };
        // One that has been flushed meanwhile is gone by rights.
        let is_active = || self.tail.lock().active == Some(pair.log.id);
        pair.log.check_present().or_else(|gone| if is_active() { Err(gone) } else { Ok(()) })
    }
}
