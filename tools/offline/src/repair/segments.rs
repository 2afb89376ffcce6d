//! Writes the segments of a repaired store, and puts them into runs.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use kindred_db::internals::{FileName, Folder};
use kindred_db::{CommitNumber, Compression};
use kindred_format::entity::{Body, EncodedProperties};
use kindred_format::header::{FileKind, Header};
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::SegmentBuilder;
use kindred_format::{FileNumber, StoreId};

use crate::Result;
use crate::log::Writes;
use crate::segment::Image;
use crate::survey::{Condition, SegmentState};

/// Writes new segments.
pub(super) struct Writer<'a> {
    pub folder: &'a Folder,
    pub store: StoreId,
    pub compression: Compression,
    pub next: FileNumber,
}

type Add<'a> = &'a mut dyn FnMut(&[u8], CommitNumber, Option<Body<'_>>);

impl Writer<'_> {
    /// The segment of the entries that `fill` adds, in order, unless it adds none.
    fn write(&mut self, fill: impl FnOnce(Add<'_>) -> Result<()>) -> Result<Option<SegmentRef>> {
        let (number, salt) = (self.next, self.folder.new_salt()?);
        let header = Header { kind: FileKind::Segment, store: self.store, number, salt };
        let mut builder = SegmentBuilder::new(header, self.compression);
        fill(&mut |key, commit, body| builder.add(key, commit, body))?;
        let Some((described, bytes)) = SegmentRef::of_whole(header, builder) else {
            return Ok(None);
        };
        self.folder.write_file(FileName::Segment(number), &bytes)?;
        self.next = number.next();
        Ok(Some(described))
    }

    /// The run of `writes`.
    pub fn write_all(&mut self, writes: &Writes) -> Result<Vec<SegmentRef>> {
        let segment = self.write(|add| {
            writes.iter().for_each(|(key, (commit, record))| {
                add(key, *commit, record.as_ref().map(|record| record.body()))
            });
            Ok(())
        });
        segment.map(Vec::from_iter)
    }

    /// What stands for `state` in the repaired store, if anything does.
    pub fn save(&mut self, state: &SegmentState) -> Result<Option<SegmentRef>> {
        if state.condition != Condition::Salvageable {
            return Ok(Some(state.described.clone()));
        }
        let folder = self.folder;
        let saved = self.write(|add| {
            state.revisit(folder, |found| {
                if state.is_live(found.key) {
                    add(found.key, found.commit, found.body);
                }
            })
        })?;
        match saved {
            // A read that fails now, and did not then, would lose entries that the report lacks.
            _ if saved.as_ref().map_or(0, |saved| saved.summary.entries) != state.live_entries => {
                Err(folder
                    .damaged(state.name(), 0, "the file has changed during the repair")
                    .into())
            }
            saved => Ok(saved.map(|saved| SegmentRef {
                reclaimable_bytes: state.described.reclaimable_bytes,
                ..saved
            })),
        }
    }
}

/// Puts segments into runs so that each key's newest version comes first.
///
/// A segment has the last version that each of its keys had at some commit, and none later. So if
/// another has a newer version of one, that other's highest commit is above all of this one's. Only a bulk load breaks that: see [`rank`].
pub(super) fn arrange(folder: &Folder, segments: Vec<SegmentRef>) -> Result<Vec<Vec<SegmentRef>>> {
    let ranks = segments.iter().map(|segment| rank(folder, segment, &segments));
    let mut ranked = Vec::from_iter(ranks.collect::<Result<Vec<_>>>()?.into_iter().zip(segments));
    ranked.sort_by_key(|(rank, _)| Reverse(*rank));
    let mut runs: Vec<Vec<SegmentRef>> = Vec::new();
    for (_, segment) in ranked {
        let overlaps = |other: &SegmentRef| overlap(other, &segment);
        let position =
            runs.iter().rposition(|run| run.iter().any(overlaps)).map_or(0, |newer| newer + 1);
        runs.resize_with(runs.len().max(position + 1), Vec::new);
        let run = &mut runs[position];
        run.insert(run.partition_point(|other| other.last_key < segment.first_key), segment);
    }
    Ok(runs)
}

fn overlap(one: &SegmentRef, other: &SegmentRef) -> bool {
    one.first_key <= other.last_key && other.first_key <= one.last_key
}

/// The highest commit of `segment`, unless it is from a bulk load. Those files have the commit with which the load began, so
/// one that was merged meanwhile can have later commits, and yet entities that the load replaced. It ranks just above any
/// such, unless that would hide a later write: the load was then never published.
fn rank(folder: &Folder, segment: &SegmentRef, all: &[SegmentRef]) -> Result<(CommitNumber, bool)> {
    let commit = segment.summary.newest_commit;
    if segment.summary.sole_commit().is_none() {
        return Ok((commit, false));
    }
    let is_rival = |it: &&SegmentRef| overlap(segment, it) && it.summary.newest_commit >= commit;
    let rivals = all.iter().filter(is_rival);
    let straddling = rivals.clone().filter(|it| it.summary.oldest_commit < commit);
    let Some(limit) = straddling.map(|it| it.summary.newest_commit).max() else {
        return Ok((commit, false));
    };
    let load =
        |it: &SegmentRef| Image::load(folder, FileName::Segment(it.number), Some(it), Vec::new());
    let (mut keys, mut replaced, mut later) = (BTreeSet::new(), None, CommitNumber::END);
    load(segment)?.entries(None, |found| _ = keys.insert(found.key.to_vec()));
    for rival in rivals.filter(|it| it.summary.newest_commit <= limit) {
        let newest = rival.summary.newest_commit;
        load(rival)?.entries(None, |found| match found.commit.cmp(&commit) {
            Ordering::Less if keys.contains(found.key) => replaced = replaced.max(Some(newest)),
            Ordering::Greater if keys.contains(found.key) => later = later.min(newest),
            _ => {}
        });
    }
    Ok(replaced.filter(|&newest| newest < later).map_or((commit, false), |newest| (newest, true)))
}
