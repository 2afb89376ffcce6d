//! Explains the structure of a store, or of one file, as rows under headings.

use kindred_db::internals::{FileName, Folder, read_head};
use kindred_format::FileNumber;
use kindred_format::head::{HEAD_BYTES, Head};
use kindred_format::header::{FileKind, HEADER_BYTES, Header};
use kindred_format::index::IndexId;
use kindred_format::key::stored;
use kindred_format::manifest::{Manifest, SegmentRef};
use kindred_format::segment::{
    BUCKET_BYTES, BlockIndex, FOOTER_BYTES, FrameTable, Framing, PAGE_BYTES,
};
use serde_json::{Value as Json, json};

use crate::log::{self, LogImage};
use crate::report::{Finding, Verdict};
use crate::segment::Image;
use crate::survey::{Copy, read_log, replay_alone};
use crate::{Error, Offline, RepairOptions, Result, files};

/// Takes each row with the name of its sort. Rows of one sort come together, and a time is in
/// microseconds under the name `unix_micros`.
pub type Sink<'a> = &'a mut dyn FnMut(&'static str, Json);

/// A stored key in its written form, or a description of one that is not an entity's.
fn key_text(stored: &[u8]) -> String {
    if let Some(id) = IndexId::of(stored) {
        return format!("(an entry of index {id})");
    }
    let own = || {
        format!(
            "(the store's {})",
            String::from_utf8_lossy(stored.get(1..).unwrap_or_default()).trim_end_matches('\0')
        )
    };
    stored::key_at(stored).map_or_else(own, |key| key.to_string())
}

fn header_row(name: &str, bytes: u64, header: Option<Header>, version: Option<u32>) -> Json {
    json!({
        "file": name,
        "bytes": bytes,
        "format_version": version,
        "store": header.map(|header| format!("{:032x}", header.store.0)),
        "number": header.map(|header| header.number.0),
    })
}

fn describe_manifest(manifest: &Manifest, sink: Sink<'_>) {
    let Manifest { store, generation, flushed, next_file, logs, runs, damage, history } = manifest;
    let logs: Vec<String> = logs.iter().map(|log| FileName::Log(log.number).to_string()).collect();
    let store = format!("{:032x}", store.0);
    sink(
        "manifest",
        json!({"store": store, "generation": generation.0, "flushed_commit": flushed.get(), "next_file": next_file.0, "logs": logs, "healings": damage.healings}),
    );
    for (run, segments) in (1..).zip(runs) {
        segments.iter().for_each(|segment| sink("segment", segment_row(Some(run), segment)));
    }
    for loss in &damage.losses {
        let file = FileName::Segment(loss.segment.number).to_string();
        for range in &loss.ranges {
            let (first, last) = (key_text(&range.start), key_text(&range.end));
            sink(
                "lost",
                json!({"file": file, "offset": range.offset, "first_key": first, "last_key": last}),
            );
        }
    }
    for step in &history.steps {
        let (file, holds) = (
            FileName::Past(step.number).to_string(),
            if step.is_base() { "manifest" } else { "log" },
        );
        sink(
            "past",
            json!({"file": file, "holds": holds, "bytes": step.bytes, "follows": step.follows, "last_commit": step.last}),
        );
    }
}

fn segment_row(run: Option<usize>, segment: &SegmentRef) -> Json {
    let SegmentRef { number, geometry, summary, first_key, last_key, .. } = segment;
    json!({
        "file": FileName::Segment(*number).to_string(),
        "run": run,
        "bytes": geometry.file_bytes(),
        "entries": summary.entries,
        "tombstones": summary.tombstones,
        "commits": [summary.oldest_commit.get(), summary.newest_commit.get()],
        "first_key": key_text(first_key),
        "last_key": key_text(last_key),
    })
}

impl Offline {
    /// Verifies the store, explains its manifest, runs and logs, and gives the findings.
    #[doc(hidden)]
    pub fn inspect(&self, sink: Sink<'_>) -> Result<Vec<Finding>> {
        let (plan, head) = self.read_steadily(|files, listing| {
            let plan = files.plan(listing, &RepairOptions::default())?;
            let head = read_head(&files.folder, listing, plan.survey.store)?;
            Ok((plan, head))
        })?;
        match &plan.survey.manifest {
            Some(manifest) => describe_manifest(manifest, sink),
            None => plan
                .survey
                .segments()
                .for_each(|state| sink("segment", segment_row(None, &state.described))),
        }
        for log in &plan.survey.logs {
            let commits = log
                .commit_numbers()
                .min()
                .zip(log.commit_numbers().max())
                .map(|(first, last)| [first.get(), last.get()]);
            sink(
                "log",
                json!({"file": log.name.to_string(), "bytes": log.bytes.len(), "records": log.records().count(), "commits": commits}),
            );
        }
        head.inspect(|durable| sink("head", json!({"synced_through": durable.get()})));
        Ok(plan.report.findings)
    }

    /// For a path that is a file: explains the manifest, log or segment, and gives the findings. It takes no
    /// lock, and needs no other file, though an intact manifest beside it helps with a damaged one.
    #[doc(hidden)]
    pub fn inspect_file(&self, sink: Sink<'_>) -> Result<Vec<Finding>> {
        let (itself, beside) = (&self.folder, self.folder.parent()?);
        let label = itself.path().file_name().unwrap_or_default().to_string_lossy();
        let known = FileName::parse(&label);
        let read_manifest = |name| Copy::read(&beside, name).ok()?.decoded.ok();
        let manifest =
            [FileName::Manifest, FileName::ManifestCopy].into_iter().find_map(read_manifest);
        let mut findings = describe_file(itself, &label, known, manifest.as_ref(), sink)?;
        findings.iter_mut().for_each(|finding| label.as_ref().clone_into(&mut finding.file));
        Ok(findings)
    }
}

fn describe_file(
    file: &Folder,
    label: &str,
    known: Option<FileName>,
    manifest: Option<&Manifest>,
    sink: Sink<'_>,
) -> Result<Vec<Finding>> {
    let (header, bytes) = files::identify(file, FileName::Itself)?;
    let start = files::read(file, FileName::Itself, HEAD_BYTES as u64)?.bytes;
    let by_name = match known {
        Some(FileName::Log(_)) => Some(FileKind::Log),
        Some(FileName::Segment(_)) => Some(FileKind::Segment),
        Some(FileName::Manifest | FileName::ManifestCopy) => Some(FileKind::Manifest),
        Some(FileName::Head) => Some(FileKind::Head),
        _ => None,
    };
    let kind = FileKind::from_magic(start.get(..8).unwrap_or_default())
        .or(by_name)
        .ok_or_else(|| Error::UnknownFile(file.path().to_owned()))?;
    sink("file", header_row(label, bytes, header, Header::version(&start)));
    // An intact header says which file this is. Otherwise its name has to.
    let is_this = |number: FileNumber, salt| {
        header
            .map_or(known.and_then(FileName::number) == Some(number), |header| header.salt == salt)
    };
    match kind {
        FileKind::Manifest => Ok(match Copy::read(file, FileName::Itself)?.decoded {
            Ok(manifest) => {
                describe_manifest(&manifest, sink);
                Vec::new()
            }
            Err(damage) => {
                let verdict = if manifest.is_some() { Verdict::Healable } else { Verdict::Lossy };
                vec![Finding::new(
                    FileName::Itself,
                    damage.offset..damage.offset,
                    verdict,
                    damage.problem,
                )]
            }
        }),
        FileKind::Head => Ok(match Head::decode(&start) {
            Ok(head) => {
                sink("head", json!({"synced_through": head.durable.get()}));
                Vec::new()
            }
            Err(_) => {
                let problem = "it confirms no commit, as a crash may leave it";
                vec![Finding::new(FileName::Itself, 0..0, Verdict::Normal, problem)]
            }
        }),
        FileKind::Entry => Err(Error::UnknownFile(file.path().to_owned())),
        FileKind::Log => {
            let mut log = read_log(file, FileName::Itself)?;
            let named = manifest
                .iter()
                .flat_map(|manifest| &manifest.logs)
                .find(|log| is_this(log.number, log.salt));
            log.salt = named.map_or(log.salt, |named| named.salt);
            describe_log(&log, sink);
            Ok(replay_alone(&log, false).findings)
        }
        FileKind::Segment => {
            let mut segments = manifest.iter().flat_map(|manifest| manifest.segments());
            let described = segments.find(|segment| is_this(segment.number, segment.salt));
            Ok(describe_segment(
                &Image::load(file, FileName::Itself, described, Vec::new())?,
                described,
                sink,
            ))
        }
    }
}

fn describe_log(log: &LogImage, sink: Sink<'_>) {
    for found in log.records() {
        let (mut puts, mut deletes, commit) = (Vec::new(), Vec::new(), log::valid_commit(&found));
        for (key, body) in commit.into_iter().flat_map(log::writes) {
            if body.is_some() { &mut puts } else { &mut deletes }.push(key_text(&key));
        }
        let holds = match (found.header.commit(), commit) {
            (None, _) => "marker",
            (_, Some(_)) => "commit",
            (_, None) => "unreadable commit",
        };
        let row = json!({
            "offset": found.offset,
            "holds": holds,
            "commit": log::commit_number(&found).map(|number| number.get()),
            "synced_through": found.header.durable.get(),
            "unix_micros": found.unix_micros,
            "put": puts,
            "delete": deletes,
        });
        sink("record", row);
    }
}

fn describe_segment(image: &Image, described: Option<&SegmentRef>, sink: Sink<'_>) -> Vec<Finding> {
    let mut section = |name: &str, offset: u64, bytes: u64, detail: String| {
        sink(
            "section",
            json!({"section": name, "offset": offset, "bytes": bytes, "holds": detail}),
        );
    };
    if let (Some(footer), Some(geometry)) = (image.footer, image.geometry) {
        let (summary, start) =
            (described.map_or(footer.summary, |it| it.summary), HEADER_BYTES as u64);
        let totals = format!(
            "entries: {}, tombstones: {}, commits {} to {}",
            summary.entries, summary.tombstones, summary.oldest_commit, summary.newest_commit
        );
        section("entries", start, footer.stored_items_end() - start, totals);
        let blocks = image
            .section(footer.block_index)
            .and_then(BlockIndex::decode)
            .map_or(0, |index| index.block_count());
        for (name, part, detail) in [
            ("dictionary", footer.dictionary, "shared shapes and starts of keys".to_owned()),
            ("kinds", footer.kinds, "the names of the kinds".to_owned()),
            ("block index", footer.block_index, format!("blocks: {blocks}")),
        ] {
            section(name, part.offset, part.len.into(), detail);
        }
        if let Some(Framing { table, items_end }) = footer.framing {
            let frames = image
                .section(table)
                .and_then(FrameTable::decode)
                .map_or(0, FrameTable::frame_count);
            let detail = format!(
                "frames: {frames}, bytes before compression: {}",
                items_end.saturating_sub(start)
            );
            section("table of frames", table.offset, table.len.into(), detail);
        }
        if let Some(directory) = footer.directory {
            let detail =
                format!("buckets: {}, most probes: {}", directory.buckets, directory.probes);
            section(
                "directory",
                directory.offset,
                u64::from(directory.buckets) * BUCKET_BYTES as u64,
                detail,
            );
        }
        section(
            "footer",
            geometry.footer_offset(),
            FOOTER_BYTES as u64,
            "the places of the sections".into(),
        );
        let parity_bytes = u64::from(geometry.stripes) * PAGE_BYTES as u64;
        let parity_offset = geometry.file_bytes() - parity_bytes;
        section(
            "page checksums",
            geometry.data_bytes(),
            parity_offset - geometry.data_bytes(),
            format!("data pages: {}", geometry.data_pages),
        );
        section("parity", parity_offset, parity_bytes, format!("stripes: {}", geometry.stripes));
    }
    let examined = image.examine(described, |found| {
        let (offset, change) = (found.bytes.start, if found.body.is_some() { "put" } else { "delete" });
        sink("entry", json!({"key": key_text(found.key), "change": change, "commit": found.commit.get(), "offset": offset, "bytes": found.offsets.end - found.offsets.start}));
    });
    examined.judge(FileName::Itself, image, described).1
}
