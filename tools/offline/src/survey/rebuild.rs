//! Makes sense of a store's files when no manifest can be believed.
//!
//! Without one, nothing says which files are live, or which parts of them. All are taken, and each
//! key gets its highest commit. An entity whose tombstone has been merged away may so come back.

use std::collections::BTreeSet;

use kindred_db::CommitNumber;
use kindred_db::internals::{FileName, Folder};
use kindred_format::FileNumber;
use kindred_format::header::{FileKind, HEADER_BYTES, Header};
use kindred_format::manifest::SegmentRef;
use kindred_format::segment::Geometry;

use super::{Condition, SegmentState, Survey, named_files};
use crate::log::{LogImage, Replay, commit_number};
use crate::report::{Finding, Span, Verdict};
use crate::segment::Image;
use crate::{Offline, Result, files};

impl Survey {
    /// Stops believing a manifest that has been put back from earlier, as newer files show.
    ///
    /// A crash leaves newer files too, but then every file that the manifest names is there, and
    /// any later commit is in one of its logs.
    pub(super) fn drop_outdated_manifest(&mut self, folder: &Folder) -> Result<()> {
        let Some(manifest) = &self.manifest else { return Ok(()) };
        let numbers: BTreeSet<FileNumber> = self
            .inventory
            .files
            .values()
            .filter_map(|(header, _)| Some((*header)?.number))
            .collect();
        let is_missing = |name: &FileName| {
            !self.inventory.files.contains_key(name)
                && name.number().is_some_and(|n| !numbers.contains(&n))
        };
        let missing: Vec<FileName> = named_files(manifest).into_iter().filter(is_missing).collect();
        let lacks_logs =
            manifest.logs.is_empty() || missing.iter().any(|name| matches!(name, FileName::Log(_)));
        let lacks_segments = missing.iter().any(|name| matches!(name, FileName::Segment(_)));

        for (&name, (header, _)) in
            self.inventory.files.iter().filter(|_| lacks_logs || lacks_segments)
        {
            let is_newer =
                |header: &Header| header.store == self.store && header.number >= manifest.next_file;
            let Some(header) = header.filter(is_newer) else { continue };
            let (newest, is_whole_segment) = match header.kind {
                FileKind::Log => {
                    (read_log(folder, name)?.commit_numbers().max().unwrap_or_default(), false)
                }
                _ => {
                    let image = Image::load(folder, name, None, Vec::new())?;
                    (image.walk(None, |_| {}).summary.newest_commit, image.footer.is_some())
                }
            };
            // A whole segment with no later commit is the output of a later merge.
            let is_merge_output = newest <= manifest.flushed && is_whole_segment;
            if newest > manifest.flushed && lacks_logs || is_merge_output && lacks_segments {
                for gone in manifest
                    .runs
                    .iter()
                    .flatten()
                    .filter(|segment| missing.contains(&FileName::Segment(segment.number)))
                {
                    let (name, keys) = (
                        FileName::Segment(gone.number),
                        Span::inclusive(&gone.first_key, &gone.last_key),
                    );
                    let problem = "the file is missing, or has been merged into a newer one";
                    self.findings.push(
                        Finding::new(name, 0..0, Verdict::Lossy, problem).touching(Some(&keys)),
                    );
                    self.in_doubt.push(keys);
                }
                let problem =
                    format!("the manifest is older than other files in its folder, such as {name}");
                self.findings.push(Finding::new(FileName::Manifest, 0..0, Verdict::Lossy, problem));
                self.manifest = None;
                break;
            }
        }
        Ok(())
    }

    pub(super) fn read_all_files(
        &mut self,
        offline: &Offline,
        head: Option<CommitNumber>,
        prefix_only: bool,
    ) -> Result<()> {
        for (name, (header, _)) in self.inventory.files.clone() {
            let is_log = header
                .map_or(matches!(name, FileName::Log(_)), |header| header.kind == FileKind::Log);
            if header.is_some_and(|header| header.store != self.store) {
                self.findings.push(Finding::new(
                    name,
                    0..0,
                    Verdict::Normal,
                    "the file belongs to another store",
                ));
            } else if is_log {
                let log = read_log(&offline.folder, name)?;
                self.advance(offline, log.bytes.len() as u64);
                self.replays.push(replay_alone(&log, prefix_only));
                self.logs.push(log);
            } else {
                self.read_unnamed_segment(offline, name)?;
            }
        }
        if head > Some(self.last_commit()) {
            self.replays.push(Replay::of(&[], self.last_commit(), head, prefix_only));
        }
        Ok(())
    }

    fn read_unnamed_segment(&mut self, offline: &Offline, name: FileName) -> Result<()> {
        let image = Image::load(&offline.folder, name, None, Vec::new())?;
        let examined = image.examine(None, |_| {});
        let (condition, findings) = examined.judge(name, &image, None);
        let (walk, number) = (&examined.walk, name.number().expect("only numbered files are read"));
        let is_itself = name == FileName::Segment(number)
            && image
                .header
                .is_some_and(|header| (header.store, header.number) == (self.store, number));
        let state = SegmentState {
            described: SegmentRef {
                number,
                salt: image.salt,
                geometry: image.geometry.unwrap_or(Geometry { data_pages: 0, stripes: 0 }),
                summary: walk.summary,
                reclaimable_bytes: walk.summary.tombstones,
                first_key: walk.first_key.clone(),
                last_key: walk.last_key.clone(),
            },
            is_named: false,
            source: Some(name),
            restored_in: None,
            condition: if is_itself && walk.summary.entries > 0 {
                condition
            } else {
                Condition::Salvageable
            },
            losses: examined.losses(&image, None).into_iter().map(|(_, keys)| keys).collect(),
            lost_entries: image
                .footer
                .map_or(0, |footer| footer.summary.entries.saturating_sub(walk.summary.entries)),
            may_have_lost_puts: true,
            live_entries: 0,
            entry_bytes: 0,
        };
        let state = self.absorb(examined.conclude(state, findings, image.file_bytes));
        self.advance(offline, 0);
        self.runs.push(vec![state]);
        Ok(())
    }
}

/// Reads a log that no manifest describes.
pub(crate) fn read_log(folder: &Folder, name: FileName) -> Result<LogImage> {
    Ok(LogImage::new(name, files::read_all(folder, name)?, None))
}

/// Replays one log from its own first commit.
pub(crate) fn replay_alone(log: &LogImage, prefix_only: bool) -> Replay {
    let first = log.records().find(|found| commit_number(found).is_some());
    let base = first.map(|first| first.header.follows).unwrap_or_default();
    let mut replay = Replay::of(std::slice::from_ref(log), base, None, prefix_only);
    // Damage before the first readable commit leaves no hole in the numbers to show it.
    let first_offset = log.records().next().map_or(log.bytes.len() as u64, |found| found.offset);
    let is_before_first = |finding: &&mut Finding| {
        finding.offset == HEADER_BYTES as u64 && finding.offset + finding.bytes <= first_offset
    };
    let is_confirmed = log.records().any(|found| found.header.durable.get() >= base.get().max(1));
    if let Some(finding) = replay.findings.iter_mut().find(is_before_first).filter(|_| is_confirmed)
    {
        (finding.verdict, finding.problem, replay.has_untold_loss) =
            (Verdict::Lossy, "records are unreadable".into(), true);
    }
    replay
}
