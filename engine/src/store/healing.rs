//! Replaces the segments in which damage has been found.
//!
//! Each is written again from its [stand-in](crate::files::segment::StandIn), and takes its place by a new manifest,
//! like the output of any merge. If entries are missing, that manifest also [sets their keys aside](crate::tree::Losses),
//! and keeps the damaged file for a repair.
//!
//! The store's own records are written again from memory.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use kindred_format::catalog::{IDS_KEY, SETTINGS_KEY, encode_settings};
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::index::{BACKFILL_KEY, INDEXES_KEY};
use kindred_format::manifest::{Loss, SegmentRef};
use kindred_format::{FileNumber, space};

use super::Store;
use super::pool::Job;
use crate::error::DAMAGE_EVENTS;
use crate::files::{FileName, Flag};
use crate::fs::LockGuard;
use crate::record::{Direction, KeyRange, Record};
use crate::tree::{Losses, Merge, Output, Part, Run, View};
use crate::{Error, KeyBounds, Result};

impl Store {
    /// What a handle does when one of its segments turns out to be damaged.
    pub(super) fn alarm(this: &Weak<Self>, number: FileNumber) -> LockGuard {
        let Some(store) = this.upgrade() else { return Box::new(()) };
        if !store.is_guest() {
            store.wake(Job::Compact);
            return Box::new(());
        }
        // These need no permission to write. Without them the owner's scrub finds the damage later.
        let flags = [FileName::Segment(number), FileName::Itself];
        Box::new(flags.map(|name| store.folder.raise_on(name, Flag::Damage).ok()))
    }

    /// Replaces every segment that is known to be damaged.
    pub(super) fn heal(&self) -> Result<()> {
        while self.heal_one(&self.compactions.lock())? {}
        Ok(())
    }

    /// Does something about a loss that a write has met: at least a step, if the store [needs it](View::needs_mending).
    pub(super) fn mend(&self) -> Result<()> {
        self.log_writer.check_open()?;
        self.using_reserve(|| self.heal()).and_then(|()| self.indexing_step().map(drop))
    }

    /// Runs `work`, and again if it has met a loss that had yet to be set aside.
    pub(super) fn despite_loss<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let before = self.view()?.losses.clone();
            match work() {
                Err(lost) if lost.is_loss() => {
                    let is_pending = self.view()?.parts().any(|part| part.segment.is_damaged());
                    if !is_pending && self.view()?.losses.all() == before.all() {
                        return Err(lost);
                    }
                    self.log_writer.check_open().and_then(|()| self.heal())?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Replaces one damaged segment, and says whether there was any. The caller holds the merges off.
    pub(super) fn heal_one(&self, _merges: &impl Sized) -> Result<bool> {
        let view = Arc::clone(&*self.view()?);
        let is_damaged = |part: &Part| part.segment.is_damaged();
        let Some((place, position)) = (0..)
            .zip(&view.runs)
            .find_map(|(place, run)| Some((place, run.parts.iter().position(is_damaged)?)))
        else {
            return Ok(false);
        };
        let (run, part) = (&view.runs[place], &view.runs[place].parts[position]);
        let stand_in = part.segment.final_stand_in()?;
        let loss = stand_in.loss.as_ref().and_then(|loss| loss.among(&part.described));
        let sound =
            Part { described: part.described.clone(), segment: Arc::clone(&stand_in.segment) };
        let written =
            self.write_again(sound, loss.as_ref(), (&view.runs[place + 1..], &view.losses));
        let written = written.map_err(|fault| self.stop(fault))?;
        let written_bytes = written.iter().map(Part::file_bytes).sum();
        let mut parts = run.parts.clone();
        parts.splice(position..=position, written);

        let loss = loss.and_then(|loss| {
            let ranges = loss.ranges.iter().filter(|range| range.space() != space::CATALOG);
            Some(Loss { found_at: self.journal.durable(), ..loss.with_ranges(ranges.cloned())? })
        });
        let published = self.publish(|layout| {
            layout.replace_run(run.id, parts);
            if let Some(loss) = &loss {
                let all = layout.losses.all().iter().chain([loss]).cloned();
                layout.losses = Losses::new(all.collect(), &view.folder);
            }
        });
        published.map_err(|fault| self.stop(fault))?;
        self.tallies.segment_bytes_written.add(written_bytes);
        if let Some(loss) = &loss {
            report_loss(loss, &self.view.load().losses);
            self.wake(Job::Index);
        }
        Ok(true)
    }

    /// The live entries of `sound` as new segments, with those of the store's own records that `loss` has taken.
    fn write_again(
        &self,
        sound: Part,
        loss: Option<&Loss>,
        older: (&[Arc<Run>], &Losses),
    ) -> Result<Vec<Part>> {
        let SegmentRef { summary, .. } = sound.described;
        let records = loss.map(|loss| self.remembered_records(loss)).transpose()?;
        let mut records = records.iter().flatten().peekable();
        let mut merge = Merge::new(self.id, sound.live_range(), Direction::Forward);
        self.factory.run(vec![sound]).inspect(|run| merge.add_run(run));
        let mut output = Output::new(&self.factory, older, 0);
        loop {
            let has_entry = merge.advance()?;
            while let Some((key, record)) = records.next_if(|it| !has_entry || it.0 < merge.key()) {
                let body = record.as_ref().map(Properties::body);
                output.append(Record { key, commit: summary.newest_commit, body })?;
            }
            if !has_entry {
                return output.finish();
            }
            output.add(&merge)?;
        }
    }

    /// Those of the store's own records that may be among `loss`, in order, as this handle has them in memory.
    fn remembered_records(&self, loss: &Loss) -> Result<Vec<(&'static [u8], Option<Properties>)>> {
        let view = self.view()?;
        let is_lost = |key: &[u8]| loss.range_holding(key, view.store.hash(key)).is_some();
        let mut records = vec![
            // An index build only starts again.
            (BACKFILL_KEY, None),
            (IDS_KEY, is_lost(IDS_KEY).then(|| self.remembered_ledger())),
            (INDEXES_KEY, Some(view.indexes.catalog.encode())),
            (SETTINGS_KEY, Some(encode_settings(&view.settings))),
        ];
        records.retain(|(key, _)| is_lost(key));
        // They may be those of a later commit, which must not be lost after them.
        if records.is_empty() { Ok(records) } else { self.log_writer.sync().map(|()| records) }
    }

    /// Takes in what is wrong with one copy of the manifest, if anything is.
    pub(super) fn note_manifest_copy(&self, fault: Option<&Error>) {
        self.tallies.has_damaged_copy.store(fault.is_some(), Ordering::Relaxed);
        if let Some(fault) = fault {
            tracing::warn!(target: DAMAGE_EVENTS, "{}; its twin is used", fault.finding());
        }
    }

    /// Writes a manifest that counts the replacement of `name`, which is no live segment.
    pub(super) fn count_healing(&self, name: FileName) -> Result<()> {
        let published = self.publish(|layout| layout.healings = layout.healings.saturating_add(1));
        published.map_err(|fault| self.stop(fault))?;
        let file = self.folder.path_of(name);
        tracing::warn!(target: DAMAGE_EVENTS, "{file:?} has been replaced, and nothing is lost");
        Ok(())
    }

    /// Forgets the lost index entries in `view` from `start` on, where no index that is kept has any.
    pub(super) fn forget_lost_entries(&self, view: &View, start: &[u8]) -> Result<()> {
        // A guest that has the next manifest must have the catalog that says so too.
        self.flush()?;
        let published = self.publish(|layout| {
            let before = layout.losses.all();
            let is_seen =
                |loss: &Loss| view.losses.all().iter().any(|it| it.segment == loss.segment);
            let rest = |loss: &Loss| {
                let end = if is_seen(loss) { start } else { &[space::SUBTREE_END] };
                loss.with_ranges(loss.ranges.iter().filter_map(|range| range.within(&[], end)))
            };
            let rest = Vec::from_iter(before.iter().filter_map(rest));
            layout.healings = layout.healings.saturating_add((before.len() - rest.len()) as u64);
            layout.losses = Losses::new(rest, &view.folder);
        });
        published.map_err(|fault| self.stop(fault))
    }
}

pub(super) fn report_loss(loss: &Loss, losses: &Losses) {
    let (file, entities) = (losses.file_of(loss), KeyRange::prefixed(&[space::ENTITIES]));
    match loss.overlapping(&entities.start, &entities.end) {
        [] => {
            tracing::warn!(target: DAMAGE_EVENTS, "{file:?} has lost index entries, so their indexes are built again")
        }
        all @ ([first @ last] | [first, .., last]) => {
            let [first, last] = [first, last].map(|range| KeyBounds::around(range, &[]));
            let keys = KeyBounds { first: first.first, last: last.last };
            let places =
                if all.len() > 1 { format!("{} ranges within ", all.len()) } else { String::new() };
            tracing::error!(
                target: DAMAGE_EVENTS,
                "{file:?} is damaged beyond its parity: entities are lost in {places}{keys}"
            );
        }
    }
}
