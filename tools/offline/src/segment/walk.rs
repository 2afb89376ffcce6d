//! Visits every entry of a segment that can be trusted, and notes the gaps between them.

use std::ops::{Bound, Range};

use kindred_db::{CommitNumber, Key};
use kindred_format::entity::Body;
use kindred_format::key::EncodedKey;
use kindred_format::segment::{Entry, Item, Resolved, Summary};
use kindred_format::{Damage, space};

use super::Image;
use super::items::{Place, Step};
use super::sections::SectionCheck;
use crate::report::Span;

/// An entry that passes its checksum and the format's rules.
pub(crate) struct Found<'a> {
    /// Its bytes in the file, or those of its frame.
    pub bytes: Range<u64>,
    /// Its offsets, as the block index and the directory count them.
    pub offsets: Range<u64>,
    pub key: &'a [u8],
    pub commit: CommitNumber,
    /// `None` for a tombstone.
    pub body: Option<Body<'a>>,
}

/// Bytes that may have held entries, and the keys that those may have had.
pub(crate) struct Gap {
    pub bytes: Range<u64>,
    pub keys: Span,
}

#[derive(Default)]
pub(crate) struct Walk {
    pub gaps: Vec<Gap>,
    /// The totals of the entries that were found.
    pub summary: Summary,
    pub first_key: Vec<u8>,
    pub last_key: Vec<u8>,
    /// The first way in which the other sections disagree with the entries.
    pub disagreement: Option<Damage>,
}

impl Walk {
    fn note_gap(&mut self, bytes: Range<u64>, before: Bound<Vec<u8>>) {
        let after = if self.summary.entries == 0 {
            Bound::Unbounded
        } else {
            Bound::Excluded(self.last_key.clone())
        };
        self.gaps.push(Gap { bytes, keys: Span { start: after, end: before } });
    }

    #[inline]
    fn count(&mut self, found: &Found<'_>) {
        if self.summary.entries == 0 {
            (self.first_key, self.summary.oldest_commit) = (found.key.to_vec(), found.commit);
        }
        found.key.clone_into(&mut self.last_key);
        self.summary.entries += 1;
        self.summary.tombstones += u64::from(found.body.is_none());
        self.summary.oldest_commit = self.summary.oldest_commit.min(found.commit);
        self.summary.newest_commit = self.summary.newest_commit.max(found.commit);
    }
}

impl Image {
    /// Entries from commits after `newest` cannot be this segment's, and are left out.
    pub fn walk(&self, newest: Option<CommitNumber>, mut visit: impl FnMut(&Found<'_>)) -> Walk {
        let (mut walk, items, mut key) = (Walk::default(), self.items(), Vec::new());
        let mut check = self.is_exact.then(|| SectionCheck::new(self));
        let (mut gap, searched_bytes) = (None::<Range<u64>>, items.bytes.len() as u64);
        let newest = newest.unwrap_or(CommitNumber::END);
        let end = items.walk(&self.dictionary, |step| {
            let mut widen_gap =
                |bytes: Range<u64>| gap.get_or_insert(bytes.clone()).end = bytes.end;
            let (entry, Place { stored, offsets }) = match step {
                Step::Item(Item::Entry(entry), place) => (entry, place),
                Step::Item(Item::Definition { .. }, _) => return,
                Step::Frame(place) => {
                    return check.iter_mut().for_each(|check| check.add_frame(&place));
                }
                Step::Gap(bytes) => return widen_gap(bytes),
            };
            let resolved = self.resolve(&entry, &mut key);
            let Some((Resolved { commit, body, .. }, parsed)) =
                resolved.filter(|(resolved, _)| key > walk.last_key && resolved.commit <= newest)
            else {
                return widen_gap(stored);
            };
            let found = Found { bytes: stored, offsets, key: &key, commit, body };
            if let Some(gap) = gap.take() {
                walk.note_gap(gap, Bound::Excluded(key.clone()));
            }
            check.iter_mut().for_each(|check| {
                check.add(&found, parsed.as_ref(), entry.starts_group, &walk.last_key)
            });
            walk.count(&found);
            visit(&found);
        });

        let expected_end = self.footer.map(|footer| footer.stored_items_end());
        if gap.is_some() || expected_end != Some(end) {
            let start = gap.map_or(end, |gap| gap.start);
            walk.note_gap(
                start..expected_end.unwrap_or(searched_bytes).max(start),
                Bound::Unbounded,
            );
        }
        walk.disagreement = check.and_then(|check| check.finish(&walk.summary));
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
