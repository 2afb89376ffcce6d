//! Writes sorted entities straight into segments, bypassing the log and the memory table.
//!
//! They appear together when their run is published, for which alone other writers wait. Until then its files are
//! strays, like those of an unfinished merge. The files have the number of a commit that is made first and changes
//! nothing. The manifest gives them that of the commit which publishes them, and that is their version.

use std::sync::Arc;

use kindred_format::entity::Body;
use kindred_format::key::{EncodedKey, Key, stored};
use kindred_format::manifest::SegmentRef;
use kindred_format::{CommitNumber, space};

use super::Store;
use super::sharing::GuestLoad;
use super::write::conflict;
use crate::commit::Proposal;
use crate::files::FileName;
use crate::files::live::Receipt;
use crate::record::{Direction, KeyRange, Record};
use crate::tree::{Merge, Moment, Output, Run, View};
use crate::{Error, Result};

/// A bulk load that is under way.
pub(crate) struct Load<'a> {
    store: &'a Store,
    before: &'a View,
    pub(super) version: CommitNumber,
    /// For that of a guest, once it has asked for the end.
    pub(super) receipt: Option<Receipt>,
    sink: Sink<'a>,
    last_key: Vec<u8>,
}

#[expect(clippy::large_enum_variant, reason = "a load has only one")]
enum Sink<'a> {
    Segments(Output<'a>),
    Owner(GuestLoad<'a>),
}

impl Load<'_> {
    /// Adds the writes of `proposal`, whose keys must be above all so far.
    pub fn add_all(&mut self, proposal: &Proposal) -> Result<()> {
        self.store.retire_deleted_ids(proposal)?;
        let _loading = self.store.loading.read();
        if let Sink::Segments(_) = self.sink {
            self.store.log_writer.check_open()?;
        }
        let mut key = Vec::new();
        for group in proposal.commit().groups() {
            for write in group.writes() {
                if write.suffix.is_empty() {
                    self.add(group.root, write.body)?;
                } else {
                    group.root.clone_into(&mut key);
                    key.extend_from_slice(write.suffix);
                    self.add(&key, write.body)?;
                }
            }
        }
        self.store.check_quota(match &self.sink {
            Sink::Segments(output) => output.stored_bytes() as usize,
            Sink::Owner(load) => load.sent_bytes,
        })
    }

    /// Adds a put, or with no body a delete. The store must not be closed meanwhile.
    #[inline]
    pub fn add(&mut self, key: &[u8], body: Option<Body<'_>>) -> Result<()> {
        if self.before.indexes.kept_for(key).len() > 0 {
            return Err(has_indexes(key));
        }
        check_order(&self.last_key, key)?;
        key.clone_into(&mut self.last_key);
        match &mut self.sink {
            Sink::Segments(output) => output.append(Record { key, commit: self.version, body }),
            Sink::Owner(load) => load.add(key, body),
        }
    }
}

/// Fails unless a bulk load may have `key` after `last`.
#[inline]
pub(crate) fn check_order(last: &[u8], key: &[u8]) -> Result<()> {
    if key > last { Ok(()) } else { Err(out_of_order(last, key)) }
}

#[cold]
fn out_of_order(last: &[u8], key: &[u8]) -> Error {
    let fault = match Key::from_encoded(last).filter(|_| last != key) {
        Some(last) => {
            format!("it sorts before {last}, which the bulk load has had; sort the input by key")
        }
        None => "the bulk load has had it already; drop repeats".to_owned(),
    };
    refusal(key, &format!("{fault}, or use `Db::write`"))
}

#[cold]
fn refusal(key: &[u8], reason: &str) -> Error {
    Error::unusable(&Key::from_encoded(key).expect("these bytes come from a key"), reason)
}

fn has_indexes(key: &[u8]) -> Error {
    refusal(
        key,
        "its kind has indexes, which a bulk load does not keep; drop them and create them afterwards, or write a batch",
    )
}

impl Store {
    /// Stores all that `fill` adds, durably, or none of it. Gives the commit from which on the store has it.
    pub(crate) fn bulk_load<E: From<Error>>(
        &self,
        fill: impl FnOnce(&mut Load<'_>) -> Result<(), E>,
    ) -> Result<CommitNumber, E> {
        let (version, sink) = match self.send_load()? {
            Some(load) => (load.version, Some(Sink::Owner(load))),
            None => (self.prepare_load()?, None),
        };
        let before = Arc::clone(&*self.current_view()?);
        let sink = sink.unwrap_or_else(|| {
            let mut output = Output::new(&self.factory, (&before.runs, &before.losses), 0);
            output.is_bulk_load = true;
            Sink::Segments(output)
        });
        let mut load = Load {
            store: self,
            before: &before,
            version,
            receipt: None,
            sink,
            last_key: Vec::new(),
        };
        fill(&mut load)?;
        match load.sink {
            Sink::Owner(load) => Ok(load.finish()?),
            Sink::Segments(output) => {
                let _loading = self.loading.read();
                self.log_writer.check_open()?;
                let Some(run) = self.factory.run(output.finish()?) else { return Ok(version) };
                Ok(self.publish_load(run, version, load.receipt)?)
            }
        }
    }

    fn prepare_load(&self) -> Result<CommitNumber> {
        let version = self.commit_ledger()?;
        self.flush()?;
        self.fit_quota(0)?;
        self.keep_reserve(self.factory.segment_bytes()).map(|()| version)
    }

    fn publish_load(
        &self,
        run: Arc<Run>,
        version: CommitNumber,
        receipt: Option<Receipt>,
    ) -> Result<CommitNumber> {
        let _project = self.configuring.read();
        let described = Vec::from_iter(run.parts.iter().map(|part| part.described.clone()));
        let file_bytes = run.file_bytes();
        let checked = self.seal_and_flush().and_then(|(rotation, _)| {
            let locks = self.groups.lock_all();
            self.check_load(&run, version, &self.applied()?)?;
            // Its files are closed first, since each may take a descriptor.
            drop(run);
            let number = self.journal.next_number(self.folder.unix_micros());
            let renumber = |it: &SegmentRef| {
                self.factory.open(SegmentRef { summary: it.summary.at(number), ..it.clone() })
            };
            Ok((rotation, locks, number, described.iter().map(renumber).collect::<Result<_>>()?))
        });
        let (_rotation, mut locks, number, parts) = checked.inspect_err(|_| {
            described.iter().for_each(|it| self.folder.discard(FileName::Segment(it.number)));
        })?;
        let is_kept = self.is_wanted_in_history(number);
        self.publish_unlogged((number, receipt), is_kept, |layout| {
            layout.runs.splice(..0, self.factory.run(parts));
        })?;
        locks.raise_all(number);
        self.tallies.segment_bytes_written.add(file_bytes);
        self.log_writer.wait(number).map(|()| number)
    }

    /// Fails if the store has changed during the load in a way that `run` does not fit.
    fn check_load(&self, run: &Arc<Run>, version: CommitNumber, now: &Moment) -> Result<()> {
        let walk = |run: &Arc<Run>, range, kind: Option<&[u8]>| {
            let mut merge = Merge::new(self.id, range, Direction::Forward).of_kind(kind);
            merge.add_run(run);
            merge
        };
        self.check_quota(run.file_bytes() as usize)?;
        for index in now.view.indexes.catalog.indexes.iter().filter(|index| index.is_kept()) {
            let kind = stored::escape(index.definition.kind());
            let mut of_kind = walk(run, KeyRange::all(), Some(&kind));
            while of_kind.advance()? {
                if stored::kind(of_kind.key()) == Some(&kind) {
                    return Err(has_indexes(of_kind.key()));
                }
            }
        }
        if let Some(project) = &now.view.settings.project {
            let mut named = walk(run, KeyRange::prefixed(&stored::project_prefix(project)), None);
            if named.advance()? {
                return Err(Error::SettingsChanged);
            }
        }
        // What has been written meanwhile is not replaced unseen. Without the manifest it would also pass for the later.
        for other in &now.view.runs {
            let newer =
                other.parts.iter().filter(|part| part.described.summary.newest_commit > version);
            for part in newer.filter(|part| !run.overlapping(&part.live_range()).is_empty()) {
                let mut written = walk(other, part.live_range(), None);
                while written.advance()? {
                    if written.record().commit > version && run.has(self.id, written.key())? {
                        return Err(conflict(space::root(written.key())));
                    }
                }
            }
        }
        Ok(())
    }
}
