//! A replica's entries: their names, reading and checking them, and adding the next.
//!
//! Numbers fence a second writer with no lease and no clock. Retention frees old numbers, so a writer also checks
//! that the entry before its own is still there. Each entry names its base, so a writer lists the bucket once, and
//! a restore finds a point by a binary search.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;

use kindred_db::CommitNumber;
use kindred_db::internals::birthmark;
use kindred_format::manifest::{MAX_MANIFEST_BYTES, Manifest};
use kindred_format::replica::{ENTRY_BYTES, Entry, WholeEntry};
use kindred_format::{FileError, StoreId};
use object_store::{PutMode, PutPayload};

use crate::bucket::{ENTRIES, Listed};
use crate::error::unless_damaged;
use crate::{Replica, Result};

/// So much is read at a time, or one entry.
const BATCH_BYTES: u64 = 16 << 20;
const BATCH_ENTRIES: usize = 1024;

/// The entries that there are, by their numbers.
pub(crate) type Index = BTreeMap<u64, Listed>;

pub(crate) fn name(sequence: u64) -> String {
    format!("{ENTRIES}/{sequence:012}")
}

/// Tells a store's folder from its copies, which have the same bytes: by where it is, and when it was made.
pub(crate) fn source_of(folder: &Path, store: StoreId) -> u64 {
    let made = birthmark(folder).unwrap_or_default();
    let path = folder.canonicalize().unwrap_or_else(|_| folder.into());
    store.hash(&[&made.to_le_bytes(), path.as_os_str().as_encoded_bytes()].concat())
}

impl Replica {
    pub(crate) fn index(&self) -> Result<Index> {
        let parse = |text: &str| {
            text.parse().ok().filter(|&it| {
                it < CommitNumber::END.get() && name(it).ends_with(&format!("/{text}"))
            })
        };
        self.list(ENTRIES, parse)
    }

    /// The same for a replica that has to be there.
    pub(crate) fn existing_index(&self) -> Result<Index> {
        self.check_no_store()?;
        let index = Some(self.index()?).filter(|index| !index.is_empty());
        index.ok_or_else(|| self.refused("holds no replica, or one whose first copy has not ended"))
    }

    /// `decoded`, if it is sound and `start` says that it is the entry `sequence`.
    fn checked<T>(
        &self,
        sequence: u64,
        decoded: Result<T, FileError>,
        start: fn(&T) -> &Entry,
    ) -> Result<T> {
        match decoded {
            Ok(found) if start(&found).sequence == sequence => Ok(found),
            Ok(_) => Err(self.damaged(&name(sequence), "has another entry's bytes")),
            Err(FileError::Damaged(it)) => {
                Err(self.damaged(&name(sequence), format!("is unreadable, as {}", it.problem)))
            }
            Err(FileError::TooNew { .. }) => {
                Err(self.refused("was written by a later release; upgrade Kindred"))
            }
        }
    }

    /// Only the start of an entry.
    pub(crate) fn entry(&self, sequence: u64) -> Result<Entry> {
        self.checked(
            sequence,
            Entry::decode(&self.get(&name(sequence), ENTRY_BYTES as u64)?),
            |it| it,
        )
    }

    /// The first of `sequences` whose start can be read.
    pub(crate) fn first_readable(
        &self,
        mut sequences: impl Iterator<Item = u64>,
    ) -> Result<Option<Entry>> {
        sequences.find_map(|sequence| unless_damaged(self.entry(sequence)).transpose()).transpose()
    }

    /// The manifest of the entry `sequence`.
    pub(crate) fn base(&self, index: &Index, sequence: u64) -> Result<(Entry, Manifest)> {
        let loaded =
            self.load(index, sequence..=sequence).next().filter(|(found, _)| *found == sequence);
        let WholeEntry { entry, manifest, .. } =
            loaded.ok_or_else(|| self.damaged(&name(sequence), "is missing"))?.1?;
        manifest
            .map(|it| (entry, it))
            .ok_or_else(|| self.damaged(&name(sequence), "has no manifest"))
    }

    /// Those entries of `range` that `index` has, in order, many at a time and in bounded memory.
    pub(crate) fn load<'a>(
        &'a self,
        index: &'a Index,
        range: RangeInclusive<u64>,
    ) -> impl Iterator<Item = (u64, Result<WholeEntry>)> {
        let size = |listed: &Listed| listed.bytes.clamp(1, MAX_MANIFEST_BYTES);
        let mut rest =
            index.range(range).map(move |(&sequence, listed)| (sequence, size(listed))).peekable();
        let batches = std::iter::from_fn(move || {
            let mut batch = vec![rest.next()?];
            let mut bytes = batch[0].1;
            while let Some(next) =
                rest.next_if(|(_, more)| bytes + more <= BATCH_BYTES && batch.len() < BATCH_ENTRIES)
            {
                bytes += next.1;
                batch.push(next);
            }
            let objects =
                Vec::from_iter(batch.iter().map(|&(sequence, bytes)| (name(sequence), bytes)));
            Some(batch.into_iter().zip(self.get_all(&objects)))
        });
        batches.flatten().map(|((sequence, _), bytes)| {
            (
                sequence,
                bytes.and_then(|it| self.checked(sequence, WholeEntry::decode(it), |it| &it.entry)),
            )
        })
    }

    /// Writes `entry`, whose bytes are `payload`, unless another writer has taken its number.
    pub(crate) fn append(&self, entry: &Entry, payload: &PutPayload) -> Result<bool> {
        if self.put(&name(entry.sequence), payload.clone(), PutMode::Create)? {
            return Ok(true);
        }
        // An attempt whose answer was lost may have written it, or may be under way.
        let found = unless_damaged(self.entry(entry.sequence))?;
        found.map(|found| found == *entry).ok_or_else(|| {
            self.failed("write to", "the entry's name is taken, and it cannot be read")
        })
    }
}
