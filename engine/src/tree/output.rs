//! Writes a merge's records as new segments, for a flush, a compaction or a backup.
//!
//! A tombstone is dropped only when no older run covers its key, and no loss may hold that.

use std::sync::Arc;

use kindred_format::{CommitNumber, FileNumber, space};

use super::{Losses, Memtable, Merge, Part, Run, SegmentFactory, View, policy};
use crate::Result;
use crate::files::FileName;
use crate::files::segment::SegmentWriter;
use crate::record::{HashedKey, KeyBuffer, Record};

/// Bounds the memory in which a segment's directory is built, when entries are tiny.
const MAX_SEGMENT_ENTRIES: u64 = 1 << 20;

/// Keys that rise come faster than segments can be written in huge pages, which are slow to get in a virtual
/// machine that gives its free ones back to the host. Small writes cost their gets about a fifth.
const APPEND_WRITE_BYTES: usize = 256 << 10;

/// What an entry takes beside its key and values: lengths, checksum and directory slot.
pub(crate) const ENTRY_OVERHEAD_BYTES: usize = 20;

/// Writes what `table` held after the commit `at` as a run that is newer than those of `view`.
pub(crate) fn write_table(
    factory: &SegmentFactory,
    table: &Memtable,
    at: CommitNumber,
    view: &View,
) -> Result<Option<Arc<Run>>> {
    let mut output = Output::new(factory, (&view.runs, &view.losses), table.log_bytes());
    output.full_bytes =
        policy::flushed_segment_bytes(&view.runs, table.log_bytes(), output.full_bytes);
    table
        .for_each(at, |record| if output.keeps(record) { output.append(record) } else { Ok(()) })?;
    Ok(factory.run(output.finish()?))
}

/// Segments in the making. Unless it is finished, dropping it removes them.
pub(crate) struct Output<'a> {
    factory: &'a SegmentFactory,
    older: &'a [Arc<Run>],
    losses: &'a Losses,
    /// Whether each key space gets segments of its own. A catalog record in a large segment would
    /// stretch its range over all lower keys, and it could never be left out of a merge.
    splits_spaces: bool,
    /// The size at which a segment ends.
    pub full_bytes: u64,
    pub is_bulk_load: bool,
    open: Option<OpenSegment>,
    parts: Vec<Part>,
    created: Vec<FileNumber>,
}

struct OpenSegment {
    writer: SegmentWriter,
    /// Whether its keys may be in older runs.
    may_hide: bool,
    puts: Sample,
    tombstones: Sample,
    tombstone_bytes: u64,
}

impl<'a> Output<'a> {
    /// Starts on about `expected_bytes` of records that are newer than those in `older`, for a store with `losses`.
    pub fn new(
        factory: &'a SegmentFactory,
        (older, losses): (&'a [Arc<Run>], &'a Losses),
        expected_bytes: u64,
    ) -> Self {
        let splits_spaces = expected_bytes >= policy::large_segment_bytes(factory.segment_bytes());
        Self {
            factory,
            older,
            losses,
            splits_spaces,
            full_bytes: factory.segment_bytes(),
            is_bulk_load: false,
            open: None,
            parts: Vec::new(),
            created: Vec::new(),
        }
    }

    /// Whether the next record would start another segment, because this one is large enough.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.open.as_ref().map(|open| open.writer.contents()).is_some_and(|contents| {
            contents.size_bytes() >= self.full_bytes || contents.entries() >= MAX_SEGMENT_ENTRIES
        })
    }

    /// What its segments take so far.
    pub fn stored_bytes(&self) -> u64 {
        let open_bytes =
            self.open.as_ref().map_or(0, |open| open.writer.contents().stored_offset());
        self.parts.iter().map(Part::file_bytes).sum::<u64>() + open_bytes
    }

    #[inline]
    fn last_key(&self) -> Option<&[u8]> {
        self.open.as_ref().map(|open| open.writer.contents().last_key())
    }

    /// Fails unless `merge` stands above all that has been added, so that no disorder spreads.
    #[inline]
    pub fn check_order(&self, merge: &Merge) -> Result<()> {
        let in_order = self.last_key() < Some(merge.key());
        if in_order { Ok(()) } else { Err(merge.damaged("an entry is out of order")) }
    }

    /// Whether `record` is a put, or a tombstone that may hide one.
    #[inline]
    fn keeps(&self, record: Record<'_>) -> bool {
        record.body.is_some()
            || self.older.iter().any(|run| run.part_covering(record.key).is_some())
            || self.may_be_lost(record.key)
    }

    #[inline]
    fn may_be_lost(&self, key: &[u8]) -> bool {
        !self.losses.is_empty() && self.losses.may_hold(HashedKey::new(self.factory.store, key))
    }

    /// Adds the record that `merge` stands on.
    #[inline]
    pub fn add(&mut self, merge: &Merge) -> Result<()> {
        let record = merge.record();
        if !self.keeps(record) {
            return Ok(());
        }
        self.check_order(merge)?;
        self.append(record)
    }

    /// Adds a record whose key is above all that have been added.
    #[inline]
    pub fn append(&mut self, record: Record<'_>) -> Result<()> {
        let changes_space = self.last_key().is_some_and(|last| last.first() != record.key.first());
        if self.is_full() || self.splits_spaces && changes_space {
            self.end_segment()?;
        }
        // No merge frees such a tombstone, so it must not call for one.
        let is_garbage = record.body.is_none() && !self.may_be_lost(record.key);
        let open = match &mut self.open {
            Some(open) => open,
            vacant => {
                let (number, mut writer) = self.factory.create()?;
                if self.is_bulk_load
                    || self.older.first().is_some_and(|run| run.ends_before(record.key))
                {
                    writer.write_bytes = APPEND_WRITE_BYTES;
                }
                self.created.push(number);
                let (puts, tombstones) = Default::default();
                let may_hide = self
                    .older
                    .iter()
                    .any(|run| run.parts.last().is_some_and(|last| last.last_key() >= record.key));
                vacant.insert(OpenSegment {
                    writer,
                    may_hide,
                    puts,
                    tombstones,
                    tombstone_bytes: 0,
                })
            }
        };
        let key = || HashedKey::new(self.factory.store, record.key);
        if is_garbage {
            open.tombstones.offer(key());
            open.tombstone_bytes += (record.key.len() + ENTRY_OVERHEAD_BYTES) as u64;
        } else if open.may_hide && !space::is_index_entry(record.key) {
            // An index entry is seldom put twice, and is slow to look up.
            open.puts.offer(key());
        }
        open.writer.add(record)
    }

    fn end_segment(&mut self) -> Result<()> {
        let Some(OpenSegment { writer, puts, tombstones, tombstone_bytes, .. }) = self.open.take()
        else {
            return Ok(());
        };
        let mut part = self.factory.open(writer.finish()?)?;
        part.described.reclaimable_bytes = part.segment.stored_share(tombstone_bytes)
            + self.hidden_bytes(&puts)
            + self.hidden_bytes(&tombstones);
        self.parts.push(part);
        Ok(())
    }

    /// Estimates the bytes of older runs that the sampled keys hide. A loss there must not stop a flush.
    fn hidden_bytes(&self, sample: &Sample) -> u64 {
        let hidden_by = |(hash, bytes): &(u64, KeyBuffer)| {
            let mut parts = self.older.iter().filter_map(|run| run.part_covering(bytes));
            let key = HashedKey { bytes, hash: *hash };
            let (segment, bytes) = parts
                .find_map(|Part { segment, .. }| Some((segment, segment.put_bytes(key).ok()??)))?;
            (bytes > 0).then(|| segment.stored_share((bytes + ENTRY_OVERHEAD_BYTES) as u64))
        };
        let sampled_bytes: u64 = sample.keys.iter().filter_map(hidden_by).sum();
        sampled_bytes * sample.offered / (sample.keys.len() as u64).max(1)
    }

    /// The new segments, synced and opened.
    pub fn finish(mut self) -> Result<Vec<Part>> {
        self.end_segment()?;
        self.created.clear();
        Ok(std::mem::take(&mut self.parts))
    }
}

impl Drop for Output<'_> {
    fn drop(&mut self) {
        for &number in &self.created {
            self.factory.folder.discard(FileName::Segment(number));
        }
    }
}

/// Keys chosen by their hash, since every so many would fall in step with groups of one pattern.
#[derive(Default)]
struct Sample {
    keys: Vec<(u64, KeyBuffer)>,
    offered: u64,
    /// One key in two to this power is kept.
    thinning: u32,
}

impl Sample {
    const MAX_KEYS: usize = 1024;

    #[inline]
    fn offer(&mut self, key: HashedKey<'_>) {
        if key.hash.trailing_zeros() >= self.thinning {
            self.keys.push((key.hash, KeyBuffer::from_slice(key.bytes)));
            if self.keys.len() >= Self::MAX_KEYS {
                self.thinning += 1;
                self.keys.retain(|(hash, _)| hash.trailing_zeros() >= self.thinning);
            }
        }
        self.offered += 1;
    }
}
