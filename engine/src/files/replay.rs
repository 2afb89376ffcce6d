//! Reads the live logs back, and decides whether a missing commit is a torn tail or damage.
//!
//! Commits are replayed in order up to the first one that is not there, whole. Every record names
//! the last commit that had been synced when it was written, and so does `HEAD`. If any says so of
//! the missing commit, that commit was once whole, and its absence cannot be the trace of a crash.

use std::path::Path;

use kindred_format::header::HEADER_BYTES;
use kindred_format::key::{EncodedKey, Key};
use kindred_format::log::{Commit, Found, Scan};
use kindred_format::manifest::LogRef;
use kindred_format::{CommitNumber, Damage, StoreId, space};

use super::log::{self, LogFile};
use super::{FileName, Folder};
use crate::record::KeyBuffer;
use crate::{Error, Result};

pub(crate) struct Replay<'a> {
    folder: &'a Folder,
    store: StoreId,
    last: CommitNumber,
    /// The highest commit that `HEAD` or any record says was synced.
    known_durable: CommitNumber,
    /// Where the commit after `last` should be.
    expected_at: Option<(FileName, u64)>,
    /// Whether a later commit has been seen, after which nothing more can be replayed.
    past_hole: bool,
    discarded_bytes: u64,
}

impl<'a> Replay<'a> {
    /// Starts after the commit `flushed`, and must get as far as `known_durable`.
    pub fn new(
        folder: &'a Folder,
        store: StoreId,
        flushed: CommitNumber,
        known_durable: CommitNumber,
    ) -> Self {
        Self {
            folder,
            store,
            last: flushed,
            known_durable,
            expected_at: None,
            past_hole: false,
            discarded_bytes: 0,
        }
    }

    /// Reads the first `len` bytes of the next log, and passes on each of its commits that continues the history.
    pub fn read(
        &mut self,
        id: LogRef,
        len: u64,
        mut apply: impl FnMut(CommitNumber, Commit<'_>),
    ) -> Result<()> {
        let name = FileName::Log(id.number);
        let file = self.folder.open_file(name)?;
        let header = file.read(0, len.min(HEADER_BYTES as u64))?;
        log::header(self.store, id).confirm(&header).map_err(|error| file.fault(error))?;
        let bytes = file.read(0, len)?;

        let mut replayed_end = LogFile::START;
        // Whether what lies at `replayed_end` is anything but a whole record.
        let mut unreadable = true;
        for Found { offset, end, header, payload, .. } in Scan::new(&bytes, id.salt) {
            self.known_durable = self.known_durable.max(header.durable);
            match (header.commit(), payload) {
                _ if self.past_hole => continue,
                (None, _) if offset == replayed_end => {}
                (None, _) => continue,
                (Some(number), Some(payload))
                    if header.follows == self.last && number < CommitNumber::END =>
                {
                    apply(number, decode(file.path(), offset, payload)?);
                    (self.last, self.expected_at) = (number, None);
                }
                (Some(_), _) if header.follows < self.last => {
                    return Err(file.fault(Damage::at(offset, "a commit is out of order")));
                }
                (Some(_), _) => {
                    self.past_hole = true;
                    unreadable = offset != replayed_end || payload.is_none();
                    continue;
                }
            }
            replayed_end = end;
        }

        let unread = bytes.get(replayed_end as usize..).unwrap_or_default();
        let unread_len = unread.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        // The missing commit belongs at the end of one log or the start of the next. Blame the
        // first place that has unreadable bytes, and failing that the first place of all.
        if self.expected_at.is_none() || unreadable && unread_len > 0 && self.discarded_bytes == 0 {
            self.expected_at = Some((name, replayed_end));
        }
        self.discarded_bytes += unread_len as u64;
        Ok(())
    }

    /// Gives the last commit replayed, unless a synced one is missing.
    pub fn finish(self) -> Result<CommitNumber> {
        if self.known_durable > self.last {
            let (name, offset) = self.expected_at.unwrap_or((FileName::Manifest, 0));
            return Err(self.folder.damaged(
                name,
                offset,
                "a commit that was synced is unreadable",
            ));
        }
        if self.discarded_bytes > 0 {
            let (last_commit, bytes) = (self.last.get(), self.discarded_bytes);
            tracing::info!(last_commit, bytes, "discarded the unsynced tail of the log");
        }
        Ok(self.last)
    }
}

/// The commit of the whole record at `offset`.
pub(crate) fn decode<'a>(file: &Path, offset: u64, payload: &'a [u8]) -> Result<Commit<'a>> {
    let malformed = || Error::in_file(file, Damage::at(offset, "a commit is malformed"));
    Commit::decode(payload).filter(has_legal_keys).ok_or_else(malformed)
}

/// A table relies on its keys, so each is checked before it enters one.
fn has_legal_keys(commit: &Commit<'_>) -> bool {
    commit.groups().all(|group| {
        let is_entity = |suffix: &[u8]| {
            let mut key = KeyBuffer::from_slice(group.root);
            key.extend_from_slice(suffix);
            Key::from_encoded(&key).is_some_and(|key| key.is_complete())
        };
        space::is_internal(group.root) || group.writes().all(|write| is_entity(write.suffix))
    })
}
