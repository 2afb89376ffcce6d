//! Frees the space of dead entries on a disk that is too full for a merge.
//!
//! A merge frees nothing until it has been through a segment of every run. Here each segment is
//! written again on its own, in its place, without the entries that newer runs hide. That never needs
//! more room than one segment has. The oldest go first, so that tombstones then hide nothing.

use std::mem::replace;
use std::sync::Arc;

use kindred_format::FileNumber;

use super::Store;
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, Record};
use crate::sync::Ordering;
use crate::tree::{ENTRY_OVERHEAD_BYTES, Losses, Merge, Output, Part, Run};
use crate::{Error, Result};

/// A put waits for space to be reclaimed only if this much of the store is likely to be dead.
const STORED_PER_GARBAGE: u64 = 100;

const LEAST_SEGMENT_BYTES: i64 = 16 << 10;

/// The search for a cut ends after this much that is live.
const CUT_LOOKAHEAD_BYTES: i64 = 256 << 10;

/// A segment, among the runs around its own.
struct Place<'a> {
    part: &'a Part,
    run: &'a Arc<Run>,
    newer: &'a [Arc<Run>],
    older: &'a [Arc<Run>],
    losses: &'a Losses,
}

impl Store {
    pub(super) fn has_garbage(&self) -> Result<bool> {
        let view = self.view()?;
        let in_tables = view.tables.iter().map(|table| match table.has_tombstones() {
            true => u64::MAX,
            false => table.log_bytes(),
        });
        let garbage_bytes =
            view.parts().map(garbage_bytes).chain(in_tables).fold(0, u64::saturating_add);
        Ok(garbage_bytes > view.stored_bytes() / STORED_PER_GARBAGE)
    }

    /// Goes on until `wanted_bytes` are freed, among the segments where estimates promise some.
    pub(super) fn reclaim_at_least(&self, wanted_bytes: u64) -> Result<()> {
        self.reclaim(wanted_bytes, |newer| newer.described.reclaimable_bytes > 0)
    }

    /// Leaves no dead entry, or fails.
    pub(super) fn reclaim_all(&self) -> Result<()> {
        self.reclaim(u64::MAX, |_| true)
    }

    fn reclaim(&self, wanted_bytes: u64, may_hide: impl Fn(&Part) -> bool) -> Result<()> {
        let merges = self.compactions.lock();
        let segment_bytes = || self.view.load().parts().map(Part::file_bytes).sum::<u64>();
        let start_bytes = segment_bytes();
        loop {
            let (bytes_before, mut refusal) = (segment_bytes(), None);
            let numbers = Vec::from_iter(self.view()?.parts().map(|part| part.described.number));
            for number in numbers.into_iter().rev() {
                match self.reclaim_segment(number, &may_hide) {
                    Err(it) if it.is_disk_full() || it.is_loss() => refusal = Some(it),
                    other => other.map_err(|fault| self.stop(fault))?,
                }
                if start_bytes.saturating_sub(segment_bytes()) >= wanted_bytes {
                    return Ok(());
                }
            }
            match refusal {
                // What one segment has freed may be enough for another.
                Some(_) if segment_bytes() < bytes_before => {}
                Some(lost) if lost.is_loss() && self.heal_one(&merges)? => {}
                refusal => return refusal.map_or(Ok(()), Err),
            }
        }
    }

    fn reclaim_segment(&self, number: FileNumber, may_hide: impl Fn(&Part) -> bool) -> Result<()> {
        self.log_writer.check_open()?;
        let (runs, losses) = &self.view().map(|view| (view.runs.clone(), view.losses.clone()))?;
        let place = runs.iter().enumerate().find_map(|(position, run)| {
            let part = run.parts.iter().find(|part| part.described.number == number)?;
            Some(Place {
                part,
                run,
                newer: &runs[..position],
                older: &runs[position + 1..],
                losses,
            })
        });
        let place = place.expect("only merges remove segments, and they are held off");
        let Place { part, newer, .. } = place;
        let is_due = part.described.reclaimable_bytes > 0
            || part.segment.is_damaged()
            || part.segment.compression() != self.factory.compression.load();
        let mut hiders =
            newer.iter().flat_map(|run| &run.parts).filter(|other| other.overlaps(part));
        if !(is_due || hiders.any(may_hide) && self.has_dead_entry(&place)?) {
            return Ok(());
        }
        match self.rewrite(&place, None) {
            Err(full) if full.is_disk_full() => {
                if let Some(cut) = self.best_cut(&place)? {
                    self.rewrite(&place, Some(&cut))?;
                }
                Err(full)
            }
            other => other,
        }
    }

    fn has_dead_entry(&self, place: &Place<'_>) -> Result<bool> {
        let mut merge = self.walk(place);
        while merge.advance()? {
            if !self.is_needed(merge.record(), place)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Where to clip a segment that there is no room to rewrite. That lets the tombstones go that hide
    /// its start, which is worth copying a few live entries from there.
    fn best_cut(&self, place: &Place<'_>) -> Result<Option<KeyBuffer>> {
        let (mut merge, mut gain_bytes, mut best) = (self.walk(place), 0, (0, None));
        let mut copies = false;
        while gain_bytes + CUT_LOOKAHEAD_BYTES > best.0 && merge.advance()? {
            let record = merge.record();
            if gain_bytes > best.0 {
                best = (gain_bytes, Some(KeyBuffer::from_slice(record.key)));
            }
            let tombstone_bytes = (record.key.len() + ENTRY_OVERHEAD_BYTES) as i64;
            if self.is_needed(record, place)? {
                let body_bytes = record.body.map_or(0, |body| body.shape.len() + body.values.len());
                let file_bytes = if replace(&mut copies, true) { 0 } else { LEAST_SEGMENT_BYTES };
                gain_bytes -= tombstone_bytes + body_bytes as i64 + file_bytes;
            } else {
                gain_bytes += tombstone_bytes;
            }
        }
        Ok(best.1)
    }

    /// Puts the needed entries of the segment in its place: all, or those below `cut`.
    fn rewrite(&self, place: &Place<'_>, cut: Option<&[u8]>) -> Result<()> {
        let (mut merge, mut output) =
            (self.walk(place), Output::new(&self.factory, (place.older, place.losses), 0));
        while merge.advance()? && cut.is_none_or(|cut| merge.key() < cut) {
            if self.closing.load(Ordering::Relaxed) {
                return Err(Error::Closed);
            } else if merge.key() < place.part.first_key() {
                return Err(merge.damaged("an entry is out of order"));
            } else if self.is_needed(merge.record(), place)? {
                output.add(&merge)?;
            }
        }
        let Place { part: old, run, .. } = *place;
        let new = output.finish()?;
        let written_bytes = new.iter().map(Part::file_bytes).sum();
        let rest = cut.map(|cut| old.clone().clipped(cut));
        let position = run.parts.partition_point(|part| part.first_key() < old.first_key());
        let mut parts = run.parts.clone();
        parts.splice(position..=position, new.into_iter().chain(rest));
        self.publish(|layout| layout.replace_run(run.id, parts))?;
        self.tallies.segment_bytes_written.add(written_bytes);
        Ok(())
    }

    fn walk(&self, Place { part, run, .. }: &Place<'_>) -> Merge {
        let mut merge = Merge::new(self.id, part.live_range(), Direction::Forward);
        merge.add_run(run);
        merge
    }

    /// Whether it is the newest version of its key in any run, and if a tombstone, hides another.
    fn is_needed(&self, record: Record<'_>, place: &Place<'_>) -> Result<bool> {
        let key = HashedKey::new(self.id, record.key);
        let put_bytes_in = |runs: &[Arc<Run>]| {
            let parts = runs.iter().filter_map(|run| run.part_covering(key.bytes));
            parts.map(|part| part.segment.put_bytes(key)).find_map(Result::transpose).transpose()
        };
        Ok(put_bytes_in(place.newer)?.is_none()
            && (record.body.is_some()
                || place.losses.may_hold(key)
                || put_bytes_in(place.older)?.is_some()))
    }
}

/// An estimate of the dead bytes that `part` hides, and of those before its live range.
fn garbage_bytes(part: &Part) -> u64 {
    let before = KeyRange { start: KeyBuffer::new(), end: part.first_key().into() };
    let clipped_entries = match part.described.reclaimable_bytes {
        0 => 0,
        _ => part.segment.estimate(&before, None).unwrap_or(0),
    };
    part.described
        .reclaimable_bytes
        .saturating_add(clipped_entries.saturating_mul(part.entry_bytes()))
}
