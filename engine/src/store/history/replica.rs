//! What a replica takes of a store, and how a store is made again from that.

#![allow(missing_docs)]

use std::sync::Arc;

use kindred_format::catalog::Compression;
use kindred_format::header::{FileKind, Header};
use kindred_format::manifest::{DamageRecord, LogRef, Manifest, SegmentRef};
use kindred_format::segment::SegmentBuilder;
use kindred_format::{CommitNumber, FileNumber};

use crate::files::live::LiveFile;
use crate::files::{FileName, Folder, manifest, replay};
use crate::fs::LockGuard;
use crate::store::Store;
use crate::store::backup::{claim, remove_all};
use crate::tree::{Memtable, Moment, SegmentFactory, TableFactory};
use crate::{Error, Options, ReadMode, Result};

/// Gives a segment's bytes, once they have been checked.
pub type SegmentBytes<'a> = Box<dyn FnOnce() -> Result<Vec<u8>> + 'a>;

/// What `table` held after the commit `at`, as the next segment of `manifest`, unless that was nothing.
fn segment_of(
    (table, at): (&Memtable, CommitNumber),
    manifest: &mut Manifest,
    folder: &Folder,
    compression: Compression,
) -> Result<Option<(SegmentRef, Vec<u8>)>> {
    let (number, salt) = (manifest.next_file, folder.new_salt()?);
    let header = Header { kind: FileKind::Segment, store: manifest.store, number, salt };
    let mut builder = SegmentBuilder::new(header, compression);
    table.for_each(at, |record| {
        builder.add(record.key, record.commit, record.body);
        Ok(())
    })?;
    let Some((described, bytes)) = SegmentRef::of_whole(header, builder) else { return Ok(None) };
    manifest.runs.insert(0, vec![described.clone()]);
    manifest.next_file = number.next();
    Ok(Some((described, bytes)))
}

impl Store {
    /// Offers `take` each segment of a store that is as this one was at `moment`, and gives that store's manifest.
    pub(crate) fn export<E: From<Error>>(
        &self,
        Moment { view, at, .. }: &Moment,
        mut take: impl FnMut(&SegmentRef, SegmentBytes<'_>) -> Result<(), E>,
    ) -> Result<Manifest, E> {
        let runs =
            view.runs.iter().map(|run| run.parts.iter().map(|it| it.described.clone()).collect());
        let damage = DamageRecord { healings: 0, losses: view.losses.all().to_vec() };
        let mut manifest =
            Manifest { flushed: *at, runs: runs.collect(), damage, ..Manifest::new(view.store) };
        let highest = manifest.file_numbers().max().unwrap_or_default();
        manifest.next_file = highest.next().max(self.factory.file_numbers.peek());
        for table in view.tables.iter().rev() {
            let made = segment_of(
                (table, *at),
                &mut manifest,
                &self.factory.folder,
                view.settings.compression,
            )?;
            made.map_or(Ok(()), |(described, bytes)| take(&described, Box::new(|| Ok(bytes))))?;
        }
        for part in view.parts() {
            take(&part.described, Box::new(|| part.segment.exact_bytes()))?;
        }
        Ok(manifest)
    }
}

/// A store that is being made of a manifest, its segments and some later commits. Its manifest comes last, and
/// dropping it before that removes all the rest.
pub struct Restoration {
    factory: SegmentFactory,
    table_factory: Arc<TableFactory>,
    manifest: Manifest,
    table: Option<Memtable>,
    table_bytes: u64,
    is_finished: bool,
    _lock: LockGuard,
}

impl Restoration {
    /// Starts in `folder`, which has to be new or empty. The caller writes the segments of `manifest` there.
    pub fn new(folder: &Folder, manifest: Manifest) -> Result<Self> {
        let (_lock, options) = (claim(folder)?, Options::new());
        let factory =
            SegmentFactory::new(folder.clone(), manifest.store, manifest.next_file, &options);
        let table_bytes = options.write_buffer_bytes;
        let table_factory = TableFactory::new(folder.clone(), manifest.store);
        Ok(Self {
            factory,
            table_factory,
            manifest,
            table: None,
            table_bytes,
            is_finished: false,
            _lock,
        })
    }

    /// The last commit so far.
    pub fn last_commit(&self) -> CommitNumber {
        self.manifest.flushed
    }

    /// Makes the next commit, and says whether `payload` is a valid one.
    pub fn apply(&mut self, number: CommitNumber, payload: &[u8]) -> Result<bool> {
        let Ok(commit) = replay::decode(self.factory.folder.path(), 0, payload) else {
            return Ok(false);
        };
        if self.table.as_ref().is_some_and(|table| table.is_full_for(payload.len())) {
            self.flush()?;
        }
        let table = match &mut self.table {
            Some(table) => table,
            vacant => {
                let log = LogRef { number: FileNumber(0), salt: self.factory.folder.new_salt()? };
                vacant.insert(self.table_factory.create_for_commits(
                    log,
                    self.table_bytes,
                    payload.len(),
                )?)
            }
        };
        table.apply(number, commit);
        self.manifest.flushed = number;
        Ok(true)
    }

    fn flush(&mut self) -> Result<()> {
        let (Some(table), folder) = (self.table.take(), &self.factory.folder) else {
            return Ok(());
        };
        let made = segment_of(
            (&table, self.manifest.flushed),
            &mut self.manifest,
            folder,
            Compression::None,
        )?;
        made.map_or(Ok(()), |(it, bytes)| folder.write_file(FileName::Segment(it.number), &bytes))
    }

    pub fn finish(mut self) -> Result<CommitNumber> {
        self.flush()?;
        LiveFile::create(&self.factory.folder, ReadMode::Unmapped)?;
        self.manifest.generation = FileNumber(1);
        manifest::store(&self.factory.folder, &self.manifest)?;
        self.is_finished = true;
        Ok(self.manifest.flushed)
    }
}

impl Drop for Restoration {
    fn drop(&mut self) {
        if !self.is_finished {
            remove_all(&self.factory.folder);
        }
    }
}
