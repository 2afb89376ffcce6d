//! Publishes commits in the order of their numbers, in whatever order they are finished.
//!
//! A commit that is finished before its turn is left for the thread ahead of it to publish. So a thread
//! that loses its core holds up only those behind it, and only until it has published its own.
//!
//! A commit is *announced* to guests just before it is acknowledged. That is the one point at which readers in
//! any process come to see it, so those here look at the shared word while an announcement is under way.

use std::sync::OnceLock;

use crossbeam::utils::CachePadded;
use kindred_format::CommitNumber;

use crate::Result;
use crate::files::live::{LiveFile, Word};
use crate::fs::Process;
use crate::sync::{AtomicU64, BriefMutex, Condvar, Ordering, Spin, Watermark, thread};

/// Followers are woken at most once in this time, which they allow for. Commit numbers serve as the clock.
const WAKING_MICROS: u64 = 1000;

/// A commit that is in its table.
#[derive(Clone, Copy)]
pub(super) struct Finished {
    pub follows: CommitNumber,
    pub number: CommitNumber,
    /// Where its record ends in the active log, if the system has it and that is all that it needs.
    pub stored_end: Option<u64>,
}

pub(super) struct Progress {
    marks: CachePadded<Marks>,
    /// Those that were finished before their turn.
    early: BriefMutex<Vec<Finished>>,
    published: Condvar,
    pub live: OnceLock<LiveFile>,
    process: Process,
}

/// They share a cache line, since each commit sets most of them.
#[derive(Default)]
struct Marks {
    applied: Watermark,
    announcing: Watermark,
    acknowledged: Watermark,
    /// The last commit that was published without being stored.
    last_unstored: Watermark,
    /// Up to here the active log needs no write.
    stored_end: AtomicU64,
    /// The last commit whose publishing has set all the above. It is the next one's turn.
    turn: AtomicU64,
    /// How many threads have left a commit in `early`, or sleep.
    waiting: AtomicU64,
    /// The last commit that followers were woken for.
    woken: std::sync::atomic::AtomicU64,
}

impl Progress {
    pub fn new() -> Self {
        let (marks, early, live) = Default::default();
        Self { marks, early, published: Condvar::new(), live, process: Process::current() }
    }

    #[inline]
    pub fn applied(&self) -> CommitNumber {
        self.marks.applied.get()
    }

    #[inline]
    pub fn acknowledged(&self) -> CommitNumber {
        self.marks.acknowledged.get()
    }

    /// The last commit that readers may see.
    #[inline]
    pub fn visible(&self) -> CommitNumber {
        match (self.acknowledged(), self.marks.announcing.get()) {
            (own, announcing) if own >= announcing => own,
            (own, announcing) => self.announced(own, announcing),
        }
    }

    #[cold]
    fn announced(&self, own: CommitNumber, announcing: CommitNumber) -> CommitNumber {
        // One that has bypassed the log is announced just before the view that has it is shown.
        while self.marks.announcing.get() > self.applied() && self.process.is_current() {
            thread::yield_now();
        }
        let announcing = announcing.min(self.applied()).max(own);
        let shared = self.live.get().and_then(|live| live.get(Word::Acknowledged).ok());
        shared.map_or(own, |shared| CommitNumber::new(shared).clamp(own, announcing))
    }

    /// Tells guests of a commit that is about to be acknowledged, or skipped to. A later one that is stored may overtake it.
    pub fn announce(&self, number: CommitNumber) -> Result<()> {
        let Some(live) = self.live.get().filter(|_| number > self.acknowledged()) else {
            return Ok(());
        };
        self.marks.announcing.raise(number);
        let announced = live.raise(Word::Acknowledged, number.get());
        self.wake_followers(number);
        announced.inspect_err(|_| self.marks.announcing.set(self.acknowledged()))
    }

    /// One that may not write cannot say that it waits, so this does not ask whether any does.
    #[inline]
    fn wake_followers(&self, number: CommitNumber) {
        let (woken, relaxed) = (&self.marks.woken, std::sync::atomic::Ordering::Relaxed);
        if number.get() >= woken.load(relaxed) + WAKING_MICROS {
            woken.store(number.get(), relaxed);
            self.live.get().inspect(|live| live.wake_followers());
        }
    }

    /// Notes that the log has all up to the published and announced commit `number`.
    pub fn acknowledge(&self, number: CommitNumber) {
        self.marks.acknowledged.raise(number);
    }

    pub fn stored_end(&self) -> u64 {
        self.marks.stored_end.load(Ordering::Acquire)
    }

    /// For another log. No commit is under way.
    pub fn reset_stored_end(&self) {
        self.marks.stored_end.store(0, Ordering::Release);
    }

    /// For a commit that has bypassed this journal. No other is under way.
    pub fn skip_to(&self, number: CommitNumber) {
        self.marks.applied.set(number);
        self.marks.acknowledged.set(number);
        self.marks.turn.store(number.get(), Ordering::SeqCst);
        // A transaction may have seen it in the view already, and be waiting for it.
        self.publish_early();
    }

    #[inline]
    fn turn(&self) -> CommitNumber {
        CommitNumber::new(self.marks.turn.load(Ordering::SeqCst))
    }

    /// Returns once `commit` is applied. If it is stored, and all before it are, it is acknowledged too.
    #[inline]
    pub fn publish(&self, commit: Finished) {
        let mut spin = Spin::new();
        while self.turn() != commit.follows {
            if spin.has_been_brief() {
                return self.wait_slowly(commit.number, Some(commit));
            }
            spin.pause();
        }
        self.advance(commit);
        if self.marks.waiting.load(Ordering::SeqCst) > 0 {
            self.publish_early();
        }
    }

    /// Only the thread whose turn it is does this.
    #[inline]
    fn advance(&self, Finished { number, stored_end, .. }: Finished) {
        let marks = &*self.marks;
        marks.applied.set(number);
        match stored_end {
            Some(_) if marks.acknowledged.get() < marks.last_unstored.get() => {}
            Some(end) if self.announce_quickly(number) => {
                marks.stored_end.store(end, Ordering::Release);
                marks.acknowledged.set(number);
            }
            _ => marks.last_unstored.set(number),
        }
        marks.turn.store(number.get(), Ordering::SeqCst);
        if stored_end.is_some() {
            self.wake_followers(number);
        }
    }

    #[inline]
    fn announce_quickly(&self, number: CommitNumber) -> bool {
        self.marks.announcing.set(number);
        self.live.get().is_some_and(|live| live.set_quickly(Word::Acknowledged, number.get()))
    }

    #[cold]
    fn publish_early(&self) {
        let mut early = self.early.lock();
        while let Some(next) = early.iter().position(|commit| commit.follows == self.turn()) {
            self.advance(early.swap_remove(next));
        }
        drop(early);
        self.published.notify_all();
    }

    /// Waits until the commit `number`, which has been reserved, is published.
    #[inline]
    pub fn wait(&self, number: CommitNumber) {
        if self.turn() < number {
            self.wait_slowly(number, None);
        }
    }

    #[cold]
    fn wait_slowly(&self, number: CommitNumber, own: Option<Finished>) {
        // Whoever takes the turn after this sees the count, and whoever took it before is seen here.
        self.marks.waiting.fetch_add(1, Ordering::SeqCst);
        if let Some(own) = own {
            self.early.lock().push(own);
            self.publish_early();
        }
        let mut spin = Spin::new();
        while self.turn() < number && !spin.is_over() {
            spin.pause();
        }
        if self.turn() < number {
            let mut early = self.early.lock();
            while self.turn() < number {
                self.published.wait(&mut early);
            }
        }
        self.marks.waiting.fetch_sub(1, Ordering::SeqCst);
    }
}
