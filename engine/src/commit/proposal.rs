//! A commit that has been encoded, before any lock is taken, and has no number yet.

use kindred_format::catalog::IdLedger;
use kindred_format::entity::{Body, Encoder, EntityError, Property};
use kindred_format::key::stored;
use kindred_format::limits::MAX_COMMIT_BYTES;
use kindred_format::log::{Commit, CommitBuilder, Group, Mark};
use kindred_format::{CommitNumber, StoreId, is_same, space};
use smallvec::SmallVec;

use super::{GroupHash, IndexChanges};
use crate::files::live::Receipt;
use crate::record::HashedKey;
use crate::{Error, Result};

/// Before it is committed, its groups must be in key order, and so must the writes within each.
#[derive(Clone, Default)]
pub(crate) struct Proposal {
    builder: CommitBuilder,
    /// Of each group before the index entries, once [`hash_groups`](Self::hash_groups) has been called.
    hashes: SmallVec<[GroupHash; 4]>,
    has_unwritten_groups: bool,
    /// Otherwise it has only the store's own records.
    is_of_entities: bool,
    puts_entities: bool,
    names_project: bool,
    /// The highest id in a deleted key, of those that could be handed out.
    highest_deleted_id: i64,
    /// Where the index entries start, if there are any.
    index_start: Option<Mark>,
    /// For the commit of a guest.
    pub receipt: Option<Receipt>,
}

impl Proposal {
    /// What a write adds to a commit at most, beside its key and body.
    pub const WRITE_OVERHEAD_BYTES: usize = 28;

    #[inline]
    pub fn new(expected_bytes: usize) -> Self {
        let builder = CommitBuilder::with_capacity(expected_bytes.min(MAX_COMMIT_BYTES));
        Self { builder, ..Self::default() }
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.builder.rewind(Mark::default());
        self.hashes.clear();
        (self.puts_entities, self.names_project) = (false, false);
        (self.highest_deleted_id, self.index_start) = (0, None);
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        self.builder.mark()
    }

    /// Takes back the writes since `mark`. What it has noted of them stays, which only makes a commit more careful.
    pub fn rewind(&mut self, mark: Mark) {
        self.builder.rewind(mark);
    }

    /// Makes the commit depend on the group of `root`, whether or not writes to it follow.
    #[inline(always)]
    pub fn enter(&mut self, root: &[u8]) {
        if !is_same(self.builder.root(), root) {
            self.builder.group(root);
            self.names_project |= space::names_project(root);
        }
    }

    /// Adds a put, or with no body a delete, of `key`, whose first `root_len` bytes are its root.
    /// If that fails, nothing is added.
    #[inline]
    pub fn write(&mut self, key: &[u8], root_len: usize, body: Option<Body<'_>>) -> Result<()> {
        let (before, (root, suffix)) = (self.builder.mark(), key.split_at(root_len));
        self.enter(root);
        self.builder.write(suffix, body);
        self.check_size().inspect_err(|_| self.builder.rewind(before))?;
        self.puts_entities |= body.is_some() && key.first() == Some(&space::ENTITIES);
        if body.is_none() {
            let ids = stored::ids(key).filter(|&id| id < IdLedger::END);
            self.highest_deleted_id = ids.fold(self.highest_deleted_id, i64::max);
        }
        Ok(())
    }

    /// Like [`write`](Self::write), for a put of an entity that has not been encoded or checked.
    #[inline]
    pub fn encode(
        &mut self,
        key: &[u8],
        root_len: usize,
        (encoder, properties): (&mut Encoder, &[(&str, Property<'_>)]),
        refusal: impl FnOnce(EntityError) -> Error,
    ) -> Result<()> {
        let (before, (root, suffix)) = (self.builder.mark(), key.split_at(root_len));
        self.enter(root);
        let encoded = self.builder.encode(suffix, encoder, properties).map_err(refusal);
        encoded.and_then(|()| self.check_size()).inspect_err(|_| self.builder.rewind(before))?;
        self.puts_entities = true;
        Ok(())
    }

    /// Ends the commit with `changes`. Indexes have no locks or versions: the locks of its
    /// entity's group guard each entry.
    pub fn add_index_changes(&mut self, changes: &mut IndexChanges) -> Result<()> {
        self.index_start = Some(self.builder.mark());
        for (key, body) in changes.in_key_order() {
            let (root, suffix) = key.split_at(space::INDEX_ROOT_BYTES);
            self.enter(root);
            self.builder.write(suffix, body);
        }
        self.check_size()
    }

    #[inline]
    pub fn remove_index_changes(&mut self) {
        if let Some(start) = self.index_start.take() {
            self.builder.rewind(start);
        }
    }

    #[inline]
    pub fn check_size(&self) -> Result<()> {
        if self.size_bytes() > MAX_COMMIT_BYTES { Err(Error::CommitTooLarge) } else { Ok(()) }
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.commit().bytes().len()
    }

    /// Whether the quota applies. Deletes and the store's own records always pass.
    pub fn puts_entities(&self) -> bool {
        self.puts_entities
    }

    /// Whether some key may spell out a project.
    #[inline]
    pub fn names_project(&self) -> bool {
        self.names_project
    }

    #[inline]
    pub fn highest_deleted_id(&self) -> i64 {
        self.highest_deleted_id
    }

    /// Prepares for a commit to `store`, once all writes have been added.
    #[inline]
    pub fn hash_groups(&mut self, store: StoreId) {
        self.hashes.clear();
        self.has_unwritten_groups = false;
        for group in self.builder.commit().groups() {
            if space::is_index_entry(group.root) {
                break;
            }
            self.hashes.push(GroupHash(store.hash(group.root)));
            self.has_unwritten_groups |= group.is_read_only();
            self.is_of_entities = group.root.first() == Some(&space::ENTITIES);
        }
    }

    /// Those of the groups that have to be locked.
    #[inline]
    pub fn hashes(&self) -> &[GroupHash] {
        &self.hashes
    }

    /// The root of each such group.
    #[inline]
    pub fn roots(&self) -> impl Iterator<Item = HashedKey<'_>> {
        self.commit().groups().zip(&self.hashes).map(|(group, hash)| root_of(group, *hash))
    }

    /// Visits the entity groups among them that are written.
    #[inline]
    pub fn for_each_written(&self, mut visit: impl FnMut(GroupHash)) {
        let mut groups = self.commit().groups();
        for &hash in if self.is_of_entities { &self.hashes[..] } else { &[] } {
            if !self.has_unwritten_groups
                || groups.next().is_some_and(|group| !group.is_read_only())
            {
                visit(hash);
            }
        }
    }

    /// Fills in the last commit that changed each group.
    #[inline]
    pub fn set_previous(&mut self, previous: impl Fn(HashedKey<'_>) -> CommitNumber) {
        let mut hashes = self.hashes.iter();
        self.builder.set_previous(|group| Some(previous(root_of(group, *hashes.next()?))));
    }

    #[inline]
    pub fn commit(&self) -> Commit<'_> {
        self.builder.commit()
    }
}

#[inline]
fn root_of(group: Group<'_>, GroupHash(hash): GroupHash) -> HashedKey<'_> {
    HashedKey { bytes: group.root, hash }
}
