//! Hooks for Kindred's own tests and fuzzers. They carry no promise of stability.

use std::sync::Arc;
use std::time::Duration;

use crate::fs::FileSystem;
use crate::query::Choice;
use crate::{Db, Index, Options, Query, Result};

pub trait TestOptions {
    fn file_system(self, file_system: Arc<dyn FileSystem>) -> Self;
    fn segment_bytes(self, bytes: u64) -> Self;
    /// The size of the group table, which is a power of two.
    fn group_slots(self, slots: usize) -> Self;
    /// Without threads, upkeep runs only when a writer needs it, or through [`Upkeep`].
    fn background_threads(self, enabled: bool) -> Self;
}

impl TestOptions for Options {
    fn file_system(mut self, file_system: Arc<dyn FileSystem>) -> Self {
        self.internals.file_system = file_system;
        self
    }

    fn segment_bytes(mut self, bytes: u64) -> Self {
        self.internals.segment_bytes = bytes;
        self
    }

    fn group_slots(mut self, slots: usize) -> Self {
        self.internals.group_slots = slots;
        self
    }

    fn background_threads(mut self, enabled: bool) -> Self {
        self.internals.background_threads = enabled;
        self
    }
}

/// The very steps that the background threads repeat. A step says whether it found work.
pub trait Upkeep {
    fn flush_step(&self) -> Result<bool>;
    fn compaction_step(&self) -> Result<bool>;
    fn indexing_step(&self) -> Result<bool>;
    fn idle_step(&self) -> Result<()>;
    /// What a store does every quarter of a second.
    fn tick(&self);
    /// It also answers guests' flags, and gives the time until the next.
    fn scrub_step(&self) -> Result<Duration>;
}

impl Upkeep for Db {
    fn flush_step(&self) -> Result<bool> {
        self.store.flush_step()
    }

    fn compaction_step(&self) -> Result<bool> {
        self.store.compaction_step()
    }

    fn indexing_step(&self) -> Result<bool> {
        self.store.indexing_step()
    }

    fn idle_step(&self) -> Result<()> {
        self.store.idle_step()
    }

    fn tick(&self) {
        self.store.tick();
    }

    fn scrub_step(&self) -> Result<Duration> {
        self.store.watch_for_flags(true);
        self.store.scrub_step()
    }
}

/// Overrules the planner.
pub trait Plans {
    fn by_scan(self) -> Self;
    /// Through `index` wherever it has all the entities that are needed, however badly it serves.
    fn by_index(self, index: &Index) -> Self;
}

impl Plans for Query {
    fn by_scan(mut self) -> Self {
        self.choice = Choice::Scan;
        self
    }

    fn by_index(mut self, index: &Index) -> Self {
        self.choice = Choice::Index(index.clone().into());
        self
    }
}
