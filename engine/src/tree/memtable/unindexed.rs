//! Puts off a table's index for as long as its groups come in key order, as those with rising ids do, and nobody reads them.
//!
//! Such a table is written out as it lies. The first read among its keys, or the first commit out of order, indexes all of
//! it, and from then on each commit indexes itself. The store's own records are always indexed at once.

use crossbeam::atomic::AtomicCell;
use kindred_format::CommitNumber;
use kindred_format::log::{Commit, RecordHeader};
use kindred_format::space::is_catalog;

use super::Memtable;
use super::image::Span;
use super::shard::Shard;
use crate::sync::{AtomicBool, BriefMutex, Ordering};

#[derive(Default)]
pub(super) struct Unindexed {
    /// It is set once all the records have been indexed.
    has_ended: AtomicBool,
    /// Those of the records, and empty while there are none.
    first_root: AtomicCell<Span>,
    last_root: AtomicCell<Span>,
    records: BriefMutex<Records>,
}

#[derive(Default)]
struct Records {
    spans: Vec<Span>,
    last_commit: CommitNumber,
    /// What their index will take, which the table counts already.
    index_bytes: usize,
}

impl Memtable {
    #[inline]
    pub fn is_indexed(&self) -> bool {
        self.unindexed.has_ended.load(Ordering::Acquire)
    }

    /// Leaves `commit`, whose copy is in `record`, unindexed if it can be, and says whether it has.
    pub(super) fn defer<'a>(
        &'a self,
        record: &[u8],
        number: CommitNumber,
        commit: Commit<'_>,
        copy_of: impl Fn(&[u8]) -> &'a [u8],
    ) -> bool {
        let (mut roots, mut index_bytes) = (None, 0);
        for group in commit.groups().filter(|group| !group.is_read_only()) {
            roots = Some((roots.map_or(group.root, |(first, _)| first), group.root));
            let writes = group.writes().inspect(|write| self.note_tombstone(write)).count();
            index_bytes += Shard::GROUP_BYTES + (writes - 1) * Shard::KEY_BYTES;
        }
        let Some((first, last)) = roots.filter(|(_, last)| !is_catalog(last)) else { return false };
        let Unindexed { first_root, last_root, records, .. } = &*self.unindexed;
        let mut records = records.lock();
        let is_in_order = number > records.last_commit && first > self.image.get(last_root.load());
        if self.is_indexed() || !is_in_order || is_catalog(first) || record.len() > Span::MAX_LEN {
            self.index_records(&mut records);
            return false;
        }
        if records.spans.is_empty() {
            first_root.store(self.image.span_of(copy_of(first)));
        }
        last_root.store(self.image.span_of(copy_of(last)));
        records.spans.push(self.image.span_of(record));
        (records.last_commit, records.index_bytes) = (number, records.index_bytes + index_bytes);
        self.tallies.index_bytes.add(index_bytes as u64);
        true
    }

    /// Makes sure that the index has the group of `root` if the table does. If this gives false, it surely does not.
    #[inline]
    pub(super) fn prepare_lookup(&self, root: &[u8]) -> bool {
        let Unindexed { first_root, last_root, .. } = &*self.unindexed;
        if self.is_indexed() || is_catalog(root) {
            return true;
        }
        let is_among =
            root <= self.image.get(last_root.load()) && root >= self.image.get(first_root.load());
        is_among.then(|| self.index_all()).is_some()
    }

    #[cold]
    pub(super) fn index_all(&self) {
        if !self.is_indexed() {
            self.index_records(&mut self.unindexed.records.lock());
        }
    }

    fn index_records(&self, records: &mut Records) {
        let Records { spans, index_bytes, .. } = std::mem::take(records);
        self.tallies.index_bytes.add((index_bytes as u64).wrapping_neg());
        for (number, commit) in self.commits_of(spans) {
            self.index(number, commit, |part| part);
        }
        self.unindexed.has_ended.store(true, Ordering::Release);
    }

    /// The commits so far but those of the store's own records, which are in key order, unless it is indexed.
    pub(super) fn unindexed_commits(
        &self,
    ) -> Option<impl Iterator<Item = (CommitNumber, Commit<'_>)>> {
        let records = self.unindexed.records.lock();
        (!self.is_indexed()).then(|| self.commits_of(records.spans.clone()))
    }

    fn commits_of(&self, records: Vec<Span>) -> impl Iterator<Item = (CommitNumber, Commit<'_>)> {
        records.into_iter().flat_map(|span| RecordHeader::trusted(self.image.get(span)))
    }
}
