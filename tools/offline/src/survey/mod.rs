//! Reads every file of a store, and works out what state each is in. It changes nothing.
//!
//! A plan follows from it, and `verify` is that plan's report. `export --skip-damaged` and `stats` carry the plan
//! out on a temporary folder of symbolic links, so they show exactly what a repair would leave. On a live store, it
//! reads copies of the logs that end at the last acknowledged commit, and keeps the segments mapped.

mod losses;
mod manifests;
mod named;
mod rebuild;
mod segments;

use std::collections::{BTreeMap, BTreeSet};

use kindred_db::internals::{FileName, Folder, Listing, read_head};
use kindred_db::{CommitNumber, Properties};
use kindred_format::header::{FileKind, Header};
use kindred_format::manifest::{LogRef, Manifest};
use kindred_format::{FileNumber, StoreId, space};

use self::losses::Unrecovered;
pub(crate) use self::manifests::{Copy, Manifests};
pub(crate) use self::rebuild::{read_log, replay_alone};
pub(crate) use self::segments::{Condition, SegmentState};
use crate::log::{Fault, LogImage, Replay, Writes};
use crate::report::{Finding, Span, Verdict};
use crate::segment::Image;
use crate::{Error, Offline, Result, files};

/// What each log and segment says it is, once its header is healed, and its length.
pub(crate) struct Inventory {
    pub files: BTreeMap<FileName, (Option<Header>, u64)>,
}

impl Inventory {
    fn take(folder: &Folder, listing: &Listing) -> Result<Self> {
        let mut files = BTreeMap::new();
        for &name in listing.names.iter().filter(|name| name.number().is_some()) {
            let (mut header, bytes) = files::identify(folder, name)?;
            if header.is_none() {
                let image = Image::load(folder, name, None, Vec::new())?;
                header = image.header.or_else(|| files::guess_header(&image.bytes));
            }
            files.insert(name, (header, bytes));
        }
        Ok(Self { files })
    }

    /// Leaves out the files of a repair that had not switched to them. With no manifest to say
    /// whether it had, only those that it had not finished writing are left out.
    fn leave_out_debris(
        &mut self,
        folder: &Folder,
        mark: FileNumber,
        manifests: &Manifests,
    ) -> Result<()> {
        let later: Vec<FileName> =
            self.files.keys().copied().filter(|name| name.number() > Some(mark)).collect();
        for name in later.into_iter().filter(|_| !manifests.is_after(mark)) {
            if manifests.best().is_some() || !Image::load(folder, name, None, Vec::new())?.is_exact
            {
                self.files.remove(&name);
            }
        }
        Ok(())
    }

    /// The file that is the one with `header`, which should be called `name`. It may have been
    /// given another's name. One whose header is unreadable is taken to be what its name says.
    fn locate(&self, name: FileName, header: Header) -> Option<FileName> {
        let own = self.files.get(&name).map(|(found, _)| *found);
        let elsewhere = || {
            self.files.iter().find(|(_, (found, _))| *found == Some(header)).map(|(&name, _)| name)
        };
        if own == Some(Some(header)) { Some(name) } else { elsewhere().or(own.map(|_| name)) }
    }

    /// The store that most of the files belong to.
    fn majority(&self) -> Option<StoreId> {
        let mut votes = BTreeMap::<StoreId, (usize, u64)>::new();
        for (header, bytes) in
            self.files.values().filter_map(|(header, bytes)| Some((header.as_ref()?, bytes)))
        {
            let (files, total_bytes) = votes.entry(header.store).or_default();
            (*files, *total_bytes) = (*files + 1, total_bytes.saturating_add(*bytes));
        }
        votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(store, _)| store)
    }
}

pub(crate) struct Survey {
    pub store: StoreId,
    pub manifests: Manifests,
    /// The manifest that holds, or `None` if one has to be rebuilt from the other files.
    pub manifest: Option<Manifest>,
    /// Newest first. When the manifest is rebuilt, each segment is alone and they are in no order.
    pub runs: Vec<Vec<SegmentState>>,
    pub logs: Vec<LogImage>,
    /// One for all the logs, or when the manifest is rebuilt one for each.
    pub replays: Vec<Replay>,
    /// The newest version that was found of each of the store's own records.
    pub catalog: BTreeMap<Vec<u8>, (CommitNumber, Option<Properties>)>,
    /// The logs and segments that are in the folder, less those of an unfinished repair.
    pub inventory: Inventory,
    pub findings: Vec<Finding>,
    /// The ranges of the segments that a manifest named, which is no longer believed, and that are gone.
    pub in_doubt: Vec<Span>,
    /// Of the entries that the store has set aside: those that can be read again and still count, and the rest.
    pub recovered: Writes,
    pub unrecovered: Vec<Unrecovered>,
    /// How far `HEAD` says that the logs were synced.
    pub head: Option<CommitNumber>,
    /// Whether the runs are those of a replica.
    pub is_restored: bool,
    pub checked_bytes: u64,
    total_bytes: u64,
}

impl Survey {
    pub fn take(offline: &Offline, listing: &Listing, prefix_only: bool) -> Result<Self> {
        let folder = &offline.folder;
        let mut inventory = Inventory::take(folder, listing)?;
        let manifests = Manifests::read(folder, listing, &inventory)?;
        let mut findings = manifests.findings();
        if let Some(mark) = listing.unfinished_repair() {
            findings.push(Finding::new(
                FileName::RepairMark(mark),
                0..0,
                Verdict::Healable,
                "a repair was cut short",
            ));
            inventory.leave_out_debris(folder, mark, &manifests)?;
        }
        let store =
            manifests.best().map(|manifest| manifest.store).or_else(|| inventory.majority());
        let mut survey = Self {
            store: store.ok_or_else(|| Error::NothingLeft(folder.path().to_owned()))?,
            manifest: manifests.best().cloned(),
            in_doubt: Vec::new(),
            recovered: Writes::new(),
            unrecovered: Vec::new(),
            head: None,
            is_restored: false,
            checked_bytes: manifests.bytes(),
            total_bytes: inventory
                .files
                .values()
                .fold(manifests.bytes(), |total, (_, bytes)| total.saturating_add(*bytes)),
            manifests,
            runs: Vec::new(),
            logs: Vec::new(),
            replays: Vec::new(),
            catalog: BTreeMap::new(),
            inventory,
            findings,
        };
        survey.drop_outdated_manifest(folder)?;
        let head = read_head(folder, listing, survey.store)?;
        survey.head = head;
        match survey.manifest.clone() {
            Some(manifest) => survey.read_named_files(offline, &manifest, head, prefix_only)?,
            None => survey.read_all_files(offline, head, prefix_only)?,
        }
        let drafts = listing.names.iter().filter(|name| name.is_draft());
        survey
            .findings
            .extend(drafts.map(|&name| Finding::new(name, 0..0, Verdict::Normal, LEFT_OVER)));
        survey.finish();
        (offline.progress)(survey.checked_bytes, survey.checked_bytes);
        Ok(survey)
    }

    fn read_named_files(
        &mut self,
        offline: &Offline,
        manifest: &Manifest,
        head: Option<CommitNumber>,
        prefix_only: bool,
    ) -> Result<()> {
        self.read_named_segments(offline, manifest)?;
        self.read_losses(offline, &manifest.damage.losses)?;
        for &log in &manifest.logs {
            let image = self.read_named_log(offline, log)?;
            self.logs.push(image);
        }
        self.replays.push(Replay::of(&self.logs, manifest.flushed, head, prefix_only));

        let mut named = named_files(manifest);
        named.extend(manifest.segments().map(|segment| FileName::Segment(segment.number)));
        let kept = manifest.history.file_numbers();
        named.extend(kept.flat_map(|number| [FileName::Log(number), FileName::Segment(number)]));
        let strays = self.inventory.files.keys().filter(|name| !named.contains(name));
        self.findings
            .extend(strays.map(|&name| Finding::new(name, 0..0, Verdict::Normal, LEFT_OVER)));
        Ok(())
    }

    fn read_named_log(
        &mut self,
        offline: &Offline,
        LogRef { number, salt }: LogRef,
    ) -> Result<LogImage> {
        let (name, header) = (
            FileName::Log(number),
            Header { kind: FileKind::Log, store: self.store, number, salt },
        );
        let Some(source) = self.inventory.locate(name, header) else {
            return Ok(LogImage {
                name,
                salt,
                bytes: Vec::new(),
                fault: Fault::of_file("the file is missing", true),
            });
        };
        let mut log = LogImage::new(name, files::read_all(&offline.folder, source)?, Some(header));
        if source != name && log.fault.is_none() {
            log.fault = Fault::of_file("the log is in a file of another name", false);
        }
        self.advance(offline, log.bytes.len() as u64);
        Ok(log)
    }

    fn advance(&mut self, offline: &Offline, bytes: u64) {
        self.checked_bytes += bytes;
        (offline.progress)(self.checked_bytes, self.total_bytes);
    }

    fn note_catalog(&mut self, key: &[u8], commit: CommitNumber, record: Option<Properties>) {
        if self.catalog.get(key).is_none_or(|(known, _)| *known < commit) {
            self.catalog.insert(key.to_vec(), (commit, record));
        }
    }

    pub fn finish(&mut self) {
        let mut replays = std::mem::take(&mut self.replays);
        for replay in &mut replays {
            self.findings.append(&mut replay.findings);
            for (key, (commit, record)) in replay.writes.range(..vec![space::ENTITIES]) {
                self.note_catalog(key, *commit, record.clone());
            }
        }
        self.replays = replays;
        self.findings
            .sort_by(|left, right| (&left.file, left.offset).cmp(&(&right.file, right.offset)));
    }

    pub fn segments(&self) -> impl Iterator<Item = &SegmentState> {
        self.runs.iter().flatten()
    }

    /// Whether the store has set any keys aside.
    pub fn has_losses(&self) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| !manifest.damage.losses.is_empty())
    }

    /// The last commit that is known to have been made.
    pub fn last_commit(&self) -> CommitNumber {
        let in_segments = self.segments().map(|state| state.described.summary.newest_commit);
        in_segments.chain(self.replays.iter().map(|replay| replay.last)).max().unwrap_or_default()
    }

    /// A number above that of every file that is, or was meant to be, in the folder.
    pub fn next_file(&self) -> FileNumber {
        let present =
            self.inventory.files.keys().filter_map(|name| name.number()).map(FileNumber::next);
        present
            .chain(self.manifests.best().map(|manifest| manifest.next_file))
            .max()
            .unwrap_or(FileNumber(1))
    }
}

const LEFT_OVER: &str = "the file is left over, and is no part of the store";

pub(crate) fn named_files(manifest: &Manifest) -> BTreeSet<FileName> {
    let segments = manifest.runs.iter().flatten().map(|segment| FileName::Segment(segment.number));
    manifest.logs.iter().map(|log| FileName::Log(log.number)).chain(segments).collect()
}
