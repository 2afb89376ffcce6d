//! Visits every entry of a segment that can be trusted, and notes the gaps between them.

use std::ops::Range;

use super::Image;
use super::items::{Place, Step};
use crate::entity::Body;
use crate::header::HEADER_BYTES;
use crate::key::{EncodedKey, Key};
use crate::segment::{Entry, Item, Resolved, Summary};
use crate::{CommitNumber, space};

/// What a walk comes to.
pub enum Met<'a> {
    /// An entry.
    Entry(&'a Found<'a>),
    /// A frame, before its entries.
    Frame(&'a Place),
}

/// An entry that passes its checksum and the format's rules.
pub struct Found<'a> {
    /// Its bytes in the file, or those of its frame.
    pub bytes: Range<u64>,
    /// Its offsets, as the block index and the directory count them.
    pub offsets: Range<u64>,
    /// Its stored key.
    pub key: &'a [u8],
    /// The same, if it is an entity's.
    pub entity: Option<&'a Key>,
    /// The key of the entry that was found before it, or nothing.
    pub previous_key: &'a [u8],
    /// Whether it is marked as the first of its group.
    pub starts_group: bool,
    /// The commit that wrote it.
    pub commit: CommitNumber,
    /// `None` for a tombstone.
    pub body: Option<Body<'a>>,
}

/// Bytes that may have held entries.
pub struct Gap {
    /// Where they are in the file.
    pub bytes: Range<u64>,
    /// The offsets between the entries on both sides.
    pub offsets: Range<u64>,
    /// The key of the entry before them, if any was found.
    pub after: Option<Vec<u8>>,
    /// That of the entry after them.
    pub before: Option<Vec<u8>>,
}

/// What a walk has found.
#[derive(Default)]
pub struct Walk {
    /// In order.
    pub gaps: Vec<Gap>,
    /// The totals of the entries that were found.
    pub summary: Summary,
    /// The key of the first of those.
    pub first_key: Vec<u8>,
    /// That of the last.
    pub last_key: Vec<u8>,
    last_end: u64,
}

impl Walk {
    fn note_gap(&mut self, bytes: Range<u64>, next: Option<&Found<'_>>) {
        let end = next.map_or(u64::MAX, |next| next.offsets.start);
        self.gaps.push(Gap {
            bytes,
            offsets: self.last_end.max(HEADER_BYTES as u64)..end,
            after: (self.summary.entries > 0).then(|| self.last_key.clone()),
            before: next.map(|next| next.key.to_vec()),
        });
    }

    #[inline]
    fn count(&mut self, found: &Found<'_>) {
        if self.summary.entries == 0 {
            (self.first_key, self.summary.oldest_commit) = (found.key.to_vec(), found.commit);
        }
        found.key.clone_into(&mut self.last_key);
        self.last_end = found.offsets.end;
        self.summary.entries += 1;
        self.summary.tombstones += u64::from(found.body.is_none());
        self.summary.oldest_commit = self.summary.oldest_commit.min(found.commit);
        self.summary.newest_commit = self.summary.newest_commit.max(found.commit);
    }
}

impl Image {
    /// Entries from commits after those that a manifest has `listed` cannot be this segment's, and are left out.
    pub fn walk(&self, listed: Option<&Summary>, mut visit: impl FnMut(Met<'_>)) -> Walk {
        let (mut walk, items, mut key) = (Walk::default(), self.items(), Vec::new());
        let (mut gap, searched_bytes) = (None::<Range<u64>>, items.bytes.len() as u64);
        let newest = listed.map_or(CommitNumber::END, |listed| listed.newest_commit);
        // An entry that disagrees with its own footer keeps its commit, so that the totals show it.
        let renumber = |commit| {
            let fits = self.footer.is_none_or(|it| it.summary.sole_commit() == Some(commit));
            listed.and_then(Summary::sole_commit).filter(|_| fits).unwrap_or(commit)
        };
        let end = items.walk(&self.dictionary, |step| {
            let mut widen_gap =
                |bytes: Range<u64>| gap.get_or_insert(bytes.clone()).end = bytes.end;
            let (entry, Place { stored, offsets }) = match step {
                Step::Item(Item::Entry(entry), place) => (entry, place),
                Step::Item(Item::Definition { .. }, _) => return,
                Step::Frame(place) => return visit(Met::Frame(&place)),
                Step::Gap(bytes) => return widen_gap(bytes),
            };
            let resolved = self.resolve(&entry, &mut key);
            let Some((Resolved { commit, body, .. }, entity)) =
                resolved.filter(|(resolved, _)| key > walk.last_key && resolved.commit <= newest)
            else {
                return widen_gap(stored);
            };
            let found = Found {
                bytes: stored,
                offsets,
                key: &key,
                entity: entity.as_ref(),
                previous_key: &[],
                starts_group: entry.starts_group,
                commit: renumber(commit),
                body,
            };
            if let Some(gap) = gap.take() {
                walk.note_gap(gap, Some(&found));
            }
            let (bytes, offsets) = (found.bytes.clone(), found.offsets.clone());
            visit(Met::Entry(&Found { previous_key: &walk.last_key, bytes, offsets, ..found }));
            walk.count(&found);
        });

        let expected_end = self.footer.map(|footer| footer.stored_items_end());
        if gap.is_some() || expected_end != Some(end) {
            let start = gap.map_or(end, |gap| gap.start);
            walk.note_gap(start..expected_end.unwrap_or(searched_bytes).max(start), None);
        }
        walk
    }

    /// Puts the entry's key into `key`, and gives its other parts and its entity's key, if all are valid.
    #[inline]
    fn resolve<'a>(
        &'a self,
        entry: &Entry<'a>,
        key: &mut Vec<u8>,
    ) -> Option<(Resolved<'a>, Option<Key>)> {
        let resolved = entry.resolve(&self.dictionary, 0).ok()?;
        key.clear();
        key.extend_from_slice(resolved.key_start);
        key.extend_from_slice(entry.key_rest);
        let parsed = match space::is_internal(key) {
            true => None,
            false => Some(Key::from_encoded(key).filter(Key::is_complete)?),
        };
        resolved.body.is_none_or(|body| body.check().is_ok()).then_some((resolved, parsed))
    }
}
