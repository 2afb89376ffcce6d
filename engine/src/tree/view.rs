//! An unchanging list of the tables and runs that make up a store. Holding one pins them.
//!
//! A get asks the processor for every run's bucket at once, so that their cache misses overlap.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use arc_swap::Guard;
use kindred_format::catalog::Settings;
use kindred_format::entity::{Body, EncodedProperties, Properties};
use kindred_format::history::History;
use kindred_format::key::{EncodedKey, Key, stored};
use kindred_format::{CommitNumber, Damage, FileNumber, StoreId, space};
use smallvec::SmallVec;

use super::{DeadRanges, Indexes, Losses, Memtable, Merge, Part, Run};
use crate::error::unless_lost;
use crate::files::segment::{Healer, Segment};
use crate::fs::Process;
use crate::meter::Meters;
use crate::record::{Direction, HashedKey, KeyBuffer, KeyRange, Version, successor};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct View {
    pub store: StoreId,
    /// Tells the store's owners apart. A later one may have found less than an earlier one showed.
    pub epoch: u64,
    pub folder: Arc<Path>,
    /// Newest first. They hold every commit after `flushed`.
    pub tables: Vec<Arc<Memtable>>,
    /// Newest first. They hold only commits that have been acknowledged.
    pub runs: Vec<Arc<Run>>,
    pub flushed: CommitNumber,
    pub losses: Losses,
    /// How many damaged files the store's owners have replaced.
    pub healings: u64,
    pub past: Past,
    pub healer: Arc<Healer>,
    pub settings: Arc<Settings>,
    pub indexes: Arc<Indexes>,
    pub dead_ranges: Arc<DeadRanges>,
    pub meters: Arc<Meters>,
    /// Set on the empty view that a closed store is left with, which must not be read.
    pub closed: bool,
    pub process: Process,
}

/// What a store's history comes to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past {
    /// Every state from this commit on can be read.
    pub oldest: CommitNumber,
    pub bytes: u64,
}

impl Past {
    /// That of a store with the `live` segments, which hold the commits up to `flushed`.
    pub fn of(history: &History, flushed: CommitNumber, live: &BTreeSet<FileNumber>) -> Self {
        Self { oldest: history.oldest(flushed), bytes: history.bytes(live) }
    }
}

impl View {
    /// Fails in a forked child, where the view is out of date and its locks may be held for ever.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.process.is_current() { Ok(()) } else { Err(Error::Forked) }
    }

    /// Lends `read` the version and the body that `key` had after the commit `at`, or after `flushed`
    /// if that is later. The key's first `root_len` bytes are its root. No lock is held meanwhile.
    #[inline]
    pub fn get<T>(
        &self,
        key: &[u8],
        root_len: usize,
        at: CommitNumber,
        read: impl FnOnce(CommitNumber, Body<'_>) -> T,
    ) -> Result<Option<T>> {
        let (mut read, mut outcome) = (Some(read), None);
        let mut take = |Version { commit, body }: Version<'_>| {
            outcome = read.take().zip(body).map(|(read, body)| read(commit, body));
        };
        match self.losses.is_empty() {
            true => self.find(key, root_len, at, &mut take)?,
            false => self.find_among_losses(key, root_len, at, &mut take)?,
        }
        Ok(outcome)
    }

    #[cold]
    fn find_among_losses(
        &self,
        key: &[u8],
        root_len: usize,
        at: CommitNumber,
        read: &mut dyn FnMut(Version<'_>),
    ) -> Result<()> {
        let (hashed, mut outcome) = (HashedKey::new(self.store, key), None);
        self.find(key, root_len, at, &mut |found| {
            outcome = Some(self.losses.check(hashed, Some(found.commit)).map(|()| read(found)));
        })?;
        outcome.unwrap_or_else(|| self.losses.check(hashed, None))
    }

    /// Lends `read` the newest version, if there is any.
    fn find(
        &self,
        key: &[u8],
        root_len: usize,
        at: CommitNumber,
        read: &mut dyn FnMut(Version<'_>),
    ) -> Result<()> {
        let hashed = HashedKey::new(self.store, key);
        let (root, suffix) = key.split_at(root_len);
        let needs_root = !self.tables.is_empty() && !suffix.is_empty();
        let root = if needs_root { HashedKey::new(self.store, root) } else { hashed };
        if let Some(version) = self.tables.iter().find_map(|table| table.get(root, suffix, at)) {
            read(version);
            return Ok(());
        }
        // Every run's bucket is asked for first, so that the waits for memory overlap.
        let mut segments = SmallVec::<[&Segment; 32]>::new();
        for Part { segment, .. } in self.runs.iter().filter_map(|run| run.part_covering(key)) {
            if segment.prepare_search(hashed) {
                segments.push(segment);
            }
        }
        for segment in &segments {
            if segment.get(hashed, read)? {
                break;
            }
        }
        Ok(())
    }

    /// The last commit after `flushed` that changed the group of `root`.
    #[inline]
    pub fn group_version(&self, root: HashedKey<'_>) -> Option<CommitNumber> {
        self.tables.iter().find_map(|table| table.group_version(root))
    }

    pub(super) fn parts_overlapping(&self, range: &KeyRange) -> impl Iterator<Item = &Part> {
        self.runs.iter().flat_map(|run| &run.parts[run.overlapping(range)])
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.runs.iter().flat_map(|run| &run.parts)
    }

    /// The bytes of the segments and of the logs' commit records.
    pub fn stored_bytes(&self) -> u64 {
        let segments = self.runs.iter().map(|run| run.file_bytes());
        segments.chain(self.tables.iter().map(|table| table.log_bytes())).sum()
    }
}

/// The whole store as it was after one commit.
pub(crate) struct Moment {
    /// A guard leaves the view's count alone, which threads would otherwise fight over.
    pub view: Guard<Arc<View>>,
    pub at: CommitNumber,
    /// The time of day by which entities have expired, or the least there is if none can.
    pub unix_micros: i64,
}

/// A clone is counted. A thread has only a few quick guards, so what is kept for long should be one.
impl Clone for Moment {
    fn clone(&self) -> Self {
        Self { view: Guard::from_inner(Arc::clone(&self.view)), ..*self }
    }
}

impl Moment {
    /// Whether the entity under the stored `key` counts as gone. No other call here asks.
    #[inline]
    pub fn has_expired(&self, key: &[u8], body: Body<'_>) -> bool {
        self.view.indexes.has_expired(key, body, self.unix_micros)
    }

    /// The version of the entity under `key`, unless there is none or it has expired.
    pub fn live_version(&self, key: &[u8]) -> Result<Option<CommitNumber>> {
        Ok(self
            .get_with(key, |version, body| (!self.has_expired(key, body)).then_some(version))?
            .flatten())
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<(CommitNumber, Properties)>> {
        self.get_with(key, |version, body| (version, Properties::from_body(body)))
    }

    pub fn version(&self, key: &[u8]) -> Result<Option<CommitNumber>> {
        self.get_with(key, |version, _| version)
    }

    #[inline]
    pub fn get_with<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(CommitNumber, Body<'_>) -> T,
    ) -> Result<Option<T>> {
        // Only tables are searched by group.
        let root_len = if self.view.tables.is_empty() { 0 } else { space::root(key).len() };
        self.view.get(key, root_len, self.at, read)
    }

    pub fn merge(&self, range: KeyRange, direction: Direction) -> Merge {
        self.add_to(Merge::new(self.view.store, range, direction))
    }

    /// Makes the whole store the oldest sources of `merge`.
    #[inline]
    pub fn add_to(&self, mut merge: Merge) -> Merge {
        self.view.tables.iter().for_each(|table| merge.add_table(table, self.at));
        self.view.runs.iter().for_each(|run| merge.add_run(run));
        if !self.view.losses.is_empty() && !self.knows_only_key_of(merge.range()) {
            merge.add_losses(&self.view.losses);
        }
        merge
    }

    /// Whether `range` has just one key, and that is not lost.
    #[cold]
    fn knows_only_key_of(&self, range: &KeyRange) -> bool {
        range.end == successor(&range.start) && self.version(&range.start).is_ok()
    }

    /// Like [`add_to`](Self::add_to), for a caller with no use for tombstones. Many of them in a row
    /// are passed over at once, if an earlier walk has met them.
    #[inline]
    pub fn add_live_to(&self, mut merge: Merge) -> Merge {
        let has_tombstones = self.view.tables.iter().any(|table| table.has_tombstones())
            || self.view.runs.iter().any(|run| run.has_tombstones);
        if has_tombstones
            && (self.view.losses.is_empty() || !self.view.losses.overlaps(merge.range()))
        {
            merge.skip_dead(&self.view.dead_ranges, self.at);
        }
        self.add_to(merge)
    }

    /// About how many keys a walk of `range` steps onto, if it looks for the escaped `kind`.
    /// Damage is left for the walk to report.
    pub fn estimate(&self, range: &KeyRange, kind: Option<&[u8]>) -> u64 {
        let parts = self.view.parts_overlapping(range);
        let parts = parts.map(|part| part.segment.estimate(range, kind).unwrap_or(0));
        parts
            .chain(self.view.tables.iter().map(|table| table.estimate(range, kind, self.at)))
            .fold(0, u64::saturating_add)
    }

    /// Rising keys that cut `range` into pieces of about one size, as its largest run has it. The last is its end.
    pub fn piece_ends<'a>(&'a self, range: &'a KeyRange) -> impl Iterator<Item = KeyBuffer> {
        let parts = self.view.runs.iter().map(|run| &run.parts[run.overlapping(range)]);
        let largest = parts.max_by_key(|parts| parts.iter().map(Part::file_bytes).sum::<u64>());
        let (keys, mut last) = (largest.into_iter().flatten(), &range.start[..]);
        let keys =
            keys.flat_map(|part| part.segment.piece_ends().filter(|&key| key <= part.last_key()));
        let rising = keys.filter(move |&key| key > last && std::mem::replace(&mut last, key) < key);
        let within = rising.take_while(|&key| key < &range.end[..]).map(KeyBuffer::from_slice);
        within.chain((!range.is_empty()).then(|| range.end.clone()))
    }

    /// The keys in `range` of which any version is one that `keeps` keeps, in no order, and how many versions have been
    /// read. It gives `None` once there are `most`, and leaves damage to a walk. No table or run is merged with another, so this is quick.
    pub fn sift(
        &self,
        (range, kind): (&KeyRange, Option<&[u8]>),
        keeps: impl Fn(Body<'_>) -> bool,
        most: usize,
    ) -> Result<Option<(Vec<KeyBuffer>, u64)>> {
        let (mut found, mut count) = (Vec::new(), 0);
        if self
            .view
            .losses
            .overlapping(range)
            .any(|it| kind.is_none_or(|kind| it.may_hold_kind(kind)))
        {
            return Ok(None);
        }
        for part in self.view.parts_overlapping(range) {
            let Some(read) = part.segment.sift((range, kind), &keeps, (&mut found, most))? else {
                return Ok(None);
            };
            count += read;
        }
        for table in &self.view.tables {
            let mut merge =
                Merge::new(self.view.store, range.clone(), Direction::Forward).of_kind(kind);
            merge.add_table(table, self.at);
            while found.len() < most && merge.advance()? {
                found.extend(merge.record().body.is_some_and(&keeps).then(|| merge.key().into()));
                count += 1;
            }
        }
        Ok((found.len() < most).then_some((found, count)))
    }

    /// The escaped kinds that there may be in `range`, unless a segment or a loss does not list its own.
    pub fn listed_kinds(&self, range: &KeyRange) -> Option<BTreeSet<KeyBuffer>> {
        let mut kinds = BTreeSet::new();
        kinds.extend(self.view.tables.iter().flat_map(|table| table.kinds(self.at)));
        for part in self.view.parts_overlapping(range) {
            let listed = part.segment.listed_kinds()?;
            kinds.extend(listed.iter().map(|kind| KeyBuffer::from_slice(kind)));
        }
        for lost in self.view.losses.overlapping(range) {
            let listed = Some(&lost.kinds).filter(|listed| !listed.is_empty())?;
            kinds.extend(listed.iter().map(|kind| KeyBuffer::from_slice(kind)));
        }
        Some(kinds)
    }

    pub fn has_keys_of_project(&self, project: &str) -> Result<bool> {
        let keys = stored::project_prefix(project);
        Ok(!project.is_empty() && self.subtree(&keys).advance_to_live()?)
    }

    /// An error about `key`, which passed its checksum and cannot be right all the same.
    #[cold]
    pub fn damaged(&self, key: &[u8], problem: &'static str) -> Error {
        // Only a scan knows where a record lies, and it may not come across this one.
        let mut merge = self.merge(KeyRange::only(key), Direction::Forward);
        match merge.advance() {
            Ok(true) => merge.damaged(problem),
            Ok(false) => Error::in_file(&self.view.folder, Damage::at(0, problem)),
            Err(other) => other,
        }
    }

    /// Walks the key `ancestor` and its descendants, in order.
    pub fn subtree(&self, ancestor: &[u8]) -> Merge {
        self.merge(KeyRange::prefixed(ancestor), Direction::Forward)
    }

    /// Whether an entity is known under `ancestor` or below it. For most fresh ids that takes no walk.
    #[inline]
    pub fn has_subtree(&self, ancestor: &Key) -> Result<bool> {
        let root = HashedKey::new(self.view.store, ancestor.encoded_root());
        let may_have = self.view.group_version(root).is_some()
            || self
                .view
                .parts_overlapping(&KeyRange::prefixed(ancestor.encoded()))
                .next()
                .is_some();
        Ok(may_have && self.subtree(ancestor.encoded()).past_losses().advance_to_live()?)
    }

    /// Whether a commit after `at` has changed the group of `root`, unless the tables do not reach back so far.
    pub fn has_changed_after(&self, at: CommitNumber, root: HashedKey<'_>) -> Option<bool> {
        match self.view.group_version(root) {
            Some(version) => Some(version > at),
            None => (self.view.flushed <= at).then_some(false),
        }
    }

    /// Whether the group of `root` differs from what it was at `earlier`.
    pub fn has_changed_since(&self, earlier: &Self, root: HashedKey<'_>) -> Result<bool> {
        let known = self.has_changed_after(earlier.at, root);
        match known.filter(|_| self.view.epoch == earlier.view.epoch) {
            Some(has_changed) => Ok(has_changed),
            None => {
                Ok(unless_lost(self.has_same_group(earlier, root.bytes).map(Some))? != Some(true))
            }
        }
    }

    /// Whether the group of `root` holds the same versions of the same keys here as in `other`.
    fn has_same_group(&self, other: &Self, root: &[u8]) -> Result<bool> {
        let (mut ours, mut theirs) = (self.subtree(root), other.subtree(root));
        loop {
            match (ours.advance_to_live()?, theirs.advance_to_live()?) {
                (false, false) => return Ok(true),
                (true, true)
                    if ours.key() == theirs.key()
                        && ours.record().commit == theirs.record().commit => {}
                _ => return Ok(false),
            }
        }
    }
}
