//! Tries again to read what a running store has set aside, from the damaged files that it has kept.
//!
//! The disk may deliver more by now, or someone may have put a better copy there.

use std::ops::Bound;

use kindred_db::internals::FileName;
use kindred_db::{CommitNumber, Properties};
use kindred_format::entity::EncodedProperties;
use kindred_format::manifest::Loss;
use kindred_format::segment::salvage::LostRange;
use kindred_format::{StoreId, space};

use super::Survey;
use crate::log::Writes;
use crate::report::{Finding, Span, Verdict};
use crate::segment::{Found, Image};
use crate::{Offline, Result};

/// What is still missing of one loss.
pub(crate) struct Unrecovered {
    /// In order.
    pub spans: Vec<Span>,
    /// No lost entry is from a later commit.
    pub newest_commit: CommitNumber,
    pub entries: u64,
}

fn span_of(range: &LostRange) -> Span {
    Span { start: Bound::Included(range.start.clone()), end: Bound::Excluded(range.end.clone()) }
}

impl Survey {
    pub(super) fn read_losses(&mut self, offline: &Offline, losses: &[Loss]) -> Result<()> {
        for loss in losses {
            let (segment, name) = (&loss.segment, FileName::Segment(loss.segment.number));
            let (newest_commit, mut rest, mut entries) =
                (segment.summary.newest_commit, Some(loss.clone()), 0);
            if self.inventory.files.contains_key(&name) {
                let image = Image::load(&offline.folder, name, Some(segment), Vec::new())?;
                let recovered = &mut self.recovered;
                let walk = image.entries(Some(&segment.summary), |found| {
                    recover(loss, self.store, found, recovered)
                });
                self.advance(offline, image.file_bytes);
                let again =
                    Loss::of(segment, &image, &walk).map(|it| it.ranges).unwrap_or_default();
                let in_both = again.iter().flat_map(|new| {
                    let old = loss.overlapping(&new.start, &new.end);
                    old.iter().filter_map(|old| old.within(&new.start, &new.end))
                });
                rest = loss.with_ranges(in_both);
                // Where the file has been damaged since, the store has the entries elsewhere.
                let bounds = |it: &LostRange| (it.start.clone(), it.end.clone());
                if rest.iter().flat_map(|it| &it.ranges).map(bounds).eq(again.iter().map(bounds)) {
                    entries = segment.summary.entries.saturating_sub(walk.summary.entries);
                }
            }
            let Some(Loss { ranges, .. }) = rest else {
                let problem = "entries that the store has set aside can be read again";
                self.findings.push(Finding::new(name, 0..0, Verdict::Healable, problem));
                continue;
            };
            let spans = Vec::from_iter(ranges.iter().map(span_of));
            for (LostRange { offset, .. }, keys) in ranges.iter().zip(&spans) {
                let problem = "entries are unreadable, and the store has set their keys aside";
                let finding = Finding::new(name, *offset..*offset, keys.verdict_of_loss(), problem);
                self.findings.push(finding.touching(Some(keys)));
            }
            self.unrecovered.push(Unrecovered { spans, newest_commit, entries });
        }
        self.drop_superseded(offline)
    }

    /// Leaves only the recovered entries that are the newest of their keys in any segment.
    fn drop_superseded(&mut self, offline: &Offline) -> Result<()> {
        for state in self.runs.iter().flatten() {
            let live = state.described.first_key.clone()..=state.described.last_key.clone();
            if self.recovered.range(live).next().is_some() {
                state.revisit(&offline.folder, |found| {
                    let own = self.recovered.get(found.key).filter(|_| state.is_live(found.key));
                    if own.is_some_and(|(commit, _)| *commit <= found.commit) {
                        self.recovered.remove(found.key);
                    }
                })?;
            }
        }
        Ok(())
    }
}

/// Indexes are built again, so only entities are taken.
fn recover(loss: &Loss, store: StoreId, found: &Found<'_>, recovered: &mut Writes) {
    let range = loss.range_holding(found.key, store.hash(found.key));
    if range.is_some_and(|range| range.space() == space::ENTITIES)
        && recovered.get(found.key).is_none_or(|(commit, _)| *commit < found.commit)
    {
        recovered.insert(found.key.to_vec(), (found.commit, found.body.map(Properties::from_body)));
    }
}
