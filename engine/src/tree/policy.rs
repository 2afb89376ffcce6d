//! Which runs to merge, and when writers must slow down for it.
//!
//! Runs of like size are merged, so their number grows with the logarithm of the data. Everything
//! is merged when that would free a good share of what it rewrites.
//!
//! Runs that mostly overwrite older ones wait for that if it is near, which saves writing them twice. Each segment
//! has an estimate of the bytes that it hides, from a sample of its keys.
//!
//! A store that is written fast and hardly read lets more of them pile up, since what a merge writes is soon outdated.

use std::ops::Range;
use std::sync::Arc;

use super::{Memtable, Part, Run, SegmentFactory, View};

/// Runs of like size wait until there are this many.
const MIN_TIER_RUNS: usize = 4;

/// Decides how much may pile up before it is merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Workload {
    Mixed,
    WriteHeavy,
}

struct Tolerance {
    /// With this much garbage everything is merged.
    garbage_percent: u64,
    /// From this much on, smaller merges wait for that.
    near_percent: u64,
    /// They do so while there are at most so many runs.
    waiting_runs: usize,
}

impl Workload {
    fn tolerance(self) -> Tolerance {
        match self {
            Self::Mixed => Tolerance { garbage_percent: 50, near_percent: 43, waiting_runs: 12 },
            Self::WriteHeavy => {
                Tolerance { garbage_percent: 57, near_percent: 33, waiting_runs: 28 }
            }
        }
    }
}

/// With more runs than this, some are merged whatever their sizes, even beside a longer merge.
const COMFORTABLE_RUNS: usize = 8;

/// With more runs than this, a close waits for merges.
pub(crate) const MAX_CLOSED_RUNS: usize = 12;

/// With a larger [`backlog`] than this, writers are slowed.
const SLOWING_BACKLOG: usize = 12;

/// With a larger one than this, a writer that needs a new table first does a step of merging itself.
pub(crate) const MAX_BACKLOG: usize = 24;

/// The most full tables that may wait for their flush.
pub(crate) const MAX_SEALED_TABLES: usize = 2;

/// The largest merge that a close waits for, unless there are too many runs.
pub(crate) const MAX_TIDYING_BYTES: u64 = 32 << 20;

/// From this size on, a segment that overlaps nothing is not rewritten.
pub(crate) fn large_segment_bytes(segment_bytes: u64) -> u64 {
    segment_bytes / 16
}

/// How long a writer pauses for each byte that it commits, in nanoseconds.
#[inline]
pub(crate) fn pause_nanos_per_byte(View { runs, tables, .. }: &View) -> u64 {
    let is_nearly_full = |last: &Arc<Memtable>| last.size_bytes() > last.capacity_bytes / 4 * 3;
    let flush_is_behind =
        tables.len() > MAX_SEALED_TABLES && tables.first().is_some_and(is_nearly_full);
    let excess = match runs.len() {
        ..=SLOWING_BACKLOG => 0,
        _ => backlog(runs).saturating_sub(SLOWING_BACKLOG),
    };
    4 * (excess as u64 + u64::from(flush_is_behind))
}

/// Whether merges leave the disk and the cores to flushes, which writers are about to wait for. So a burst is merged afterwards.
pub(crate) fn yields_to_flush(view: &View) -> bool {
    view.tables.len() > MAX_SEALED_TABLES
        && view.runs.len() < SLOWING_BACKLOG
        && !view.needs_mending()
}

/// How many runs there are to merge. One that mostly overwrites counts for a third, since little of it is written again.
pub(crate) fn backlog(runs: &[Arc<Run>]) -> usize {
    runs.len() - runs.iter().filter(|run| run.mostly_overwrites).count() * 2 / 3
}

/// A merge's segments in order of first key, each with whether it can stay as it is.
/// `is_oldest` says that no run is older than `inputs`, so tombstones in them can go.
pub(crate) fn survey<'a>(
    inputs: &'a [Arc<Run>],
    is_oldest: bool,
    factory: &SegmentFactory,
) -> Vec<(&'a Part, bool)> {
    let mut parts: Vec<&Part> = inputs.iter().flat_map(|run| &run.parts).collect();
    parts.sort_by_key(|part| part.first_key());
    let mut reach: Option<&[u8]> = None;
    let mut judged = Vec::with_capacity(parts.len());
    for (position, &part) in parts.iter().enumerate() {
        let is_alone = reach < Some(part.first_key())
            && parts.get(position + 1).is_none_or(|next| part.last_key() < next.first_key());
        reach = reach.max(Some(part.last_key()));
        let has_dead_bytes = is_oldest && part.described.reclaimable_bytes > 0;
        let is_large = part.file_bytes() >= large_segment_bytes(factory.segment_bytes());
        let is_outdated = part.segment.compression() != factory.compression.load();
        judged.push((part, is_alone && is_large && !has_dead_bytes && !is_outdated));
    }
    judged
}

/// The bytes that a merge of `inputs` would read.
pub(crate) fn merge_cost(inputs: &[Arc<Run>], is_oldest: bool, factory: &SegmentFactory) -> u64 {
    let rewritten = survey(inputs, is_oldest, factory).into_iter().filter(|(_, stays)| !stays);
    rewritten.map(|(part, _)| part.file_bytes()).sum()
}

pub(crate) fn reclaimable_bytes(runs: &[Arc<Run>]) -> u64 {
    runs.iter().map(|run| run.reclaimable_bytes()).fold(0, u64::saturating_add)
}

/// How much of what it reads a merge of all a store's `runs` would free.
pub(crate) fn garbage_percent(runs: &[Arc<Run>], factory: &SegmentFactory) -> u64 {
    match reclaimable_bytes(runs) {
        0 => 0,
        garbage => garbage.saturating_mul(100) / merge_cost(runs, true, factory).max(1),
    }
}

/// Whether the runs of `tier` mostly replace older entries. Everything is then merged before long,
/// and merging these first would only write them twice.
fn mostly_overwrites(tier: &[Arc<Run>]) -> bool {
    tier.iter().all(|run| run.mostly_overwrites)
}

/// The size at which a segment ends in the flush of `table_bytes` onto `runs`. A merge frees a file only once it has passed
/// its last key, so what is likely to be garbage soon is cut up.
pub(crate) fn flushed_segment_bytes(
    runs: &[Arc<Run>],
    table_bytes: u64,
    segment_bytes: u64,
) -> u64 {
    match runs.first_chunk::<2>().is_some_and(|newest| mostly_overwrites(newest)) {
        true => (table_bytes / 6).clamp(large_segment_bytes(segment_bytes), segment_bytes),
        false => segment_bytes,
    }
}

/// The size at which a merge ends a step. Until then both its input and its output take space, so
/// a small store takes small steps.
pub(crate) fn step_bytes(runs: &[Arc<Run>], segment_bytes: u64) -> u64 {
    let stored_bytes: u64 = runs.iter().map(|run| run.file_bytes()).sum();
    (stored_bytes / 16).clamp(segment_bytes.div_ceil(4), segment_bytes)
}

/// The runs whose merge should begin now. If merges are under way, only the `free_runs` that are newer than those can be.
pub(crate) fn due_merge(
    runs: &[Arc<Run>],
    free_runs: Option<usize>,
    garbage_percent: u64,
    workload: Workload,
) -> Option<&[Arc<Run>]> {
    let tolerance = workload.tolerance();
    if free_runs.is_none() && garbage_percent >= tolerance.garbage_percent {
        return Some(runs);
    }
    let crowded = runs.len() > COMFORTABLE_RUNS;
    let free = runs.iter().take(free_runs.unwrap_or(runs.len()));
    let sizes = Vec::from_iter(free.map(|run| run.file_bytes()));
    let tier = choose(&sizes, crowded).filter(|_| free_runs.is_none() || crowded)?;
    // The merge that is under way will end the crowd, or one of everything soon will.
    let is_relief_near = free_runs.is_some_and(|free_runs| free_runs <= COMFORTABLE_RUNS)
        || garbage_percent >= tolerance.near_percent;
    let can_wait = !crowded
        || sizes.len() < MIN_TIER_RUNS
        || is_relief_near
            && runs.len() <= tolerance.waiting_runs
            && backlog(runs) <= SLOWING_BACKLOG;
    // The oldest run overwrites nothing, so a tier that reaches it waits only if it is left out. Garbage is
    // underestimated in small files, so that ends once the others are twice its size.
    let (oldest, newer) = runs.split_last()?;
    let spares_oldest = workload == Workload::WriteHeavy
        && newer.iter().map(|run| run.file_bytes()).sum::<u64>() < 2 * oldest.file_bytes();
    let judged_end = runs.len() - usize::from(spares_oldest);
    let judged = &runs[tier.start..tier.end.min(judged_end)];
    Some(&runs[tier]).filter(|_| !(can_wait && mostly_overwrites(judged)))
}

/// Which adjacent runs to merge, given their sizes, newest first. `crowded` asks for some merge
/// even if no sizes are alike.
fn choose(sizes: &[u64], crowded: bool) -> Option<Range<usize>> {
    let tier_from = |start: usize| {
        let mut total = sizes[start];
        let joins = |&&size: &&u64| {
            let is_alike = size <= total + total / 4;
            total += size;
            is_alike
        };
        start..start + 1 + sizes[start + 1..].iter().take_while(joins).count()
    };
    (0..sizes.len()).map(tier_from).find(|tier| tier.len() >= MIN_TIER_RUNS).or_else(|| {
        let triples = sizes.windows(3).enumerate().filter(|_| crowded);
        let (start, _) = triples.min_by_key(|(_, triple)| triple.iter().sum::<u64>())?;
        Some(start..start + 3)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_like_size_are_merged_and_a_much_larger_one_is_left() {
        assert_eq!(choose(&[10, 10, 10], false), None);
        assert_eq!(choose(&[10, 10, 10, 10, 400], false), Some(0..4));
        assert_eq!(choose(&[10, 10, 10, 10, 40], false), Some(0..5));
        assert_eq!(choose(&[1, 10, 10, 10, 10], false), Some(1..5));
    }

    #[test]
    fn a_crowd_of_unlike_runs_loses_its_cheapest() {
        assert_eq!(choose(&[1, 4, 16, 64, 256], false), None);
        assert_eq!(choose(&[1, 4, 16, 64, 256], true), Some(0..3));
    }

    #[test]
    fn a_long_load_keeps_few_runs_and_rewrites_each_byte_a_few_times() {
        let (mut sizes, mut rewritten) = (Vec::new(), 0);
        for _ in 0..1000 {
            sizes.insert(0, 1);
            while let Some(merged) = choose(&sizes, sizes.len() > COMFORTABLE_RUNS) {
                let size = sizes[merged.clone()].iter().sum();
                rewritten += size;
                sizes.splice(merged, [size]);
            }
            assert!(sizes.len() <= COMFORTABLE_RUNS);
        }
        assert!(rewritten <= 6 * 1000, "{rewritten}");
    }
}
