//! A commit that has been encoded, before any lock is taken, and has no number yet.

use kindred_format::catalog::IdLedger;
use kindred_format::entity::Body;
use kindred_format::key::stored;
use kindred_format::limits::MAX_COMMIT_BYTES;
use kindred_format::log::{Commit, CommitBuilder, PreviousField};
use kindred_format::{CommitNumber, StoreId, space};
use smallvec::SmallVec;

use super::{GroupHash, IndexChanges};
use crate::record::HashedKey;
use crate::{Error, Result};

/// Groups are added in key order, and so are the writes within each.
pub(crate) struct Proposal<'a> {
    store: StoreId,
    builder: CommitBuilder,
    groups: SmallVec<[ProposedGroup<'a>; 2]>,
    puts_entities: bool,
    /// The highest id in a deleted key, of those that could be handed out.
    highest_deleted_id: i64,
    /// Where the index entries start, if there are any.
    index_start: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct ProposedGroup<'a> {
    pub root: HashedKey<'a>,
    pub is_written: bool,
    previous: PreviousField,
}

impl ProposedGroup<'_> {
    #[inline]
    pub fn hash(&self) -> GroupHash {
        GroupHash(self.root.hash)
    }
}

impl<'a> Proposal<'a> {
    /// What a write adds to a commit at most, beside its key and body.
    pub const WRITE_OVERHEAD_BYTES: usize = 28;

    #[inline]
    pub fn new(store: StoreId, expected_bytes: usize) -> Self {
        let builder = CommitBuilder::with_capacity(expected_bytes.min(MAX_COMMIT_BYTES));
        Self {
            store,
            builder,
            groups: SmallVec::new(),
            puts_entities: false,
            highest_deleted_id: 0,
            index_start: None,
        }
    }

    /// Makes the commit depend on the group of `root`, whether or not writes to it follow.
    #[inline]
    pub fn enter(&mut self, root: &'a [u8]) {
        if self.groups.last().is_none_or(|group| group.root.bytes != root) {
            let (root, previous) = (HashedKey::new(self.store, root), self.builder.group(root));
            self.groups.push(ProposedGroup { root, is_written: false, previous });
        }
    }

    /// Adds a put, or with no body a delete, of `key`, whose first `root_len` bytes are its root.
    #[inline]
    pub fn write(&mut self, key: &'a [u8], root_len: usize, body: Option<Body<'_>>) -> Result<()> {
        let (root, suffix) = key.split_at(root_len);
        self.enter(root);
        self.builder.write(suffix, body);
        self.groups.last_mut().expect("the group was just entered").is_written = true;
        self.puts_entities |= body.is_some() && key.first() == Some(&space::ENTITIES);
        if body.is_none() {
            let ids = stored::ids(key).filter(|&id| id < IdLedger::END);
            self.highest_deleted_id = ids.fold(self.highest_deleted_id, i64::max);
        }
        self.check_size()
    }

    /// Ends the commit with `changes`. Indexes have no locks or versions: the locks of its
    /// entity's group guard each entry.
    pub fn add_index_changes(&mut self, changes: &mut IndexChanges) -> Result<()> {
        self.index_start = Some(self.size_bytes());
        let mut last_root: &[u8] = &[];
        for (key, body) in changes.in_key_order() {
            let (root, suffix) = key.split_at(space::INDEX_ROOT_BYTES);
            if std::mem::replace(&mut last_root, root) != root {
                self.builder.group(root);
            }
            self.builder.write(suffix, body);
        }
        self.check_size()
    }

    #[inline]
    pub fn remove_index_changes(&mut self) {
        if let Some(start) = self.index_start.take() {
            self.builder.truncate(start);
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

    #[inline]
    pub fn highest_deleted_id(&self) -> i64 {
        self.highest_deleted_id
    }

    #[inline]
    pub fn groups(&self) -> &[ProposedGroup<'a>] {
        &self.groups
    }

    /// The groups' hashes in the order in which they are locked.
    #[inline]
    pub fn lock_order(&self) -> SmallVec<[GroupHash; 4]> {
        GroupHash::lock_order(self.groups.iter().map(ProposedGroup::hash))
    }

    /// Fills in the last commit that changed each group.
    #[inline]
    pub fn set_previous(&mut self, previous: impl Fn(&ProposedGroup<'a>) -> CommitNumber) {
        for group in &self.groups {
            self.builder.set_previous(group.previous, previous(group));
        }
    }

    #[inline]
    pub fn commit(&self) -> Commit<'_> {
        self.builder.commit()
    }
}
