//! The commit protocol: make room, lock the groups, check them, add index entries, apply, unlock.
//!
//! The caller then waits for the acknowledgement with no lock held, so even one hot group shares
//! its syncs.

use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::entity::{EncodedProperties, Properties};
use kindred_format::key::{EncodedKey, Key, stored};

use super::Store;
use super::room::Growth;
use crate::commit::{Claims, GroupHash, GroupVersion, IndexChanges, Locks, Priority, Proposal};
use crate::error::unless_lost;
use crate::files::live::Receipt;
use crate::meter::Call;
use crate::record::{HashedKey, joined};
use crate::tree::{Moment, View, policy};
use crate::{Error, Result};

/// More would only push each other out of the processor's queue.
const MAX_PREFETCHED_GROUPS: usize = 32;

/// What a conditional write needs to find under its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Expectation {
    Absent,
    Present,
    Version(CommitNumber),
    /// What the write was worked out from, to which a lost entity is none. Anything else is a conflict.
    Unchanged(Option<CommitNumber>),
}

/// What a transaction has built on.
#[derive(Clone, Copy)]
pub(crate) struct Basis<'a> {
    pub at: CommitNumber,
    /// The store after that commit, unless a guest has it. A group that may have changed then counts as changed.
    pub moment: Option<&'a Moment>,
    /// For one that has read beyond its groups: fails unless that is still so. All groups are locked meanwhile.
    pub recheck: Option<Recheck<'a>>,
}

pub(crate) type Recheck<'a> = &'a dyn Fn(&Moment) -> Result<()>;

#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Condition<'a> {
    pub key: &'a Key,
    pub expects: Expectation,
}

impl Condition<'_> {
    /// Checks the condition against the version that its entity has, if there is one.
    pub fn check(self, found: Option<CommitNumber>) -> Result<()> {
        let key = || self.key.clone().into();
        match self.expects {
            Expectation::Absent if found.is_some() => Err(Error::AlreadyExists { key: key() }),
            Expectation::Present if found.is_none() => Err(Error::NotFound { key: key() }),
            Expectation::Version(expected) if found != Some(expected) => {
                Err(Error::VersionMismatch { key: key(), expected, found })
            }
            Expectation::Unchanged(read) if found != read => Err(conflict(self.key.encoded_root())),
            _ => Ok(()),
        }
    }
}

impl Store {
    /// Commits `proposal` if `conditions`, whose groups it writes, hold. Waits for the outcome.
    #[inline]
    pub fn commit(
        &self,
        proposal: &mut Proposal,
        conditions: &[Condition<'_>],
    ) -> Result<CommitNumber> {
        let timer = self.meters.start(Call::Commit);
        let sent = if self.is_guest() { self.send_commit(proposal, conditions)? } else { None };
        let outcome = sent.map_or_else(|| self.commit_here(proposal, conditions), Ok);
        outcome.inspect(|_| self.meters.stop(timer))
    }

    #[inline]
    pub(super) fn commit_here(
        &self,
        proposal: &mut Proposal,
        conditions: &[Condition<'_>],
    ) -> Result<CommitNumber> {
        let mut seen = CommitNumber::ZERO;
        let applied = self.apply(proposal, Priority::Ordinary, false, |_, _| {
            if conditions.is_empty() {
                return Ok(());
            }
            let now = self.applied()?;
            seen = now.at;
            conditions.iter().try_for_each(|condition| {
                let found = now.live_version(condition.key.encoded());
                let is_blind = matches!(condition.expects, Expectation::Unchanged(_));
                condition.check(if is_blind { unless_lost(found)? } else { found? })
            })
        });
        match applied {
            Ok(number) => self.log_writer.wait(number).map(|()| number),
            Err(refusal) => Err(self.confirm_refusal(refusal, seen)),
        }
    }

    /// Gives `refusal` once the commits up to `seen`, and any that it tells of, can no longer be lost. If they are, it gives that.
    pub fn confirm_refusal(&self, refusal: Error, seen: CommitNumber) -> Error {
        let seen = if refusal.tells_of_a_commit() { self.journal.applied() } else { seen };
        self.confirm(seen).err().unwrap_or(refusal)
    }

    /// Applies a transaction, unless one of its groups has changed since `basis`.
    #[inline]
    pub fn apply_transaction(
        &self,
        proposal: &mut Proposal,
        basis: Basis<'_>,
        priority: Priority,
    ) -> Result<CommitNumber> {
        if self.is_guest()
            && let Some(number) = self.send_transaction(proposal, &[], basis, priority)?
        {
            return Ok(number);
        }
        self.apply(proposal, priority, basis.recheck.is_some(), |proposal, locks| {
            self.check_unchanged(proposal, locks, basis)
        })
    }

    /// Fails if one of the locked groups of `proposal`, or anything else that was read, has changed since `basis`.
    #[inline]
    pub(super) fn check_unchanged(
        &self,
        proposal: &Proposal,
        locks: &Locks<'_>,
        basis: Basis<'_>,
    ) -> Result<()> {
        for root in proposal.roots() {
            if self.has_changed(root, locks.version(GroupHash(root.hash)), basis)? {
                return Err(self.count_conflict(conflict(root.bytes)));
            }
        }
        match basis.recheck {
            Some(recheck) => recheck(&self.applied()?).map_err(|error| self.count_conflict(error)),
            None => Ok(()),
        }
    }

    #[cold]
    fn count_conflict(&self, error: Error) -> Error {
        // The change may be one that was never stored, and no retry can succeed.
        let failure =
            self.journal.has_failed().then(|| self.log_writer.check_open().err()).flatten();
        self.tallies.conflicts.add((failure.is_none() && error.is_conflict()).into());
        failure.unwrap_or(error)
    }

    /// Commits one of the store's own records, and makes it durable.
    pub(super) fn commit_record(&self, key: &[u8], record: &Properties) -> Result<CommitNumber> {
        let mut proposal = Proposal::new(0);
        proposal.write(key, key.len(), Some(record.body()))?;
        let number = self.apply(&mut proposal, Priority::Internal, false, |_, _| Ok(()))?;
        self.log_writer.wait(number).and_then(|()| self.log_writer.sync()).map(|()| number)
    }

    #[inline]
    fn apply(
        &self,
        proposal: &mut Proposal,
        priority: Priority,
        locks_all: bool,
        mut check: impl FnMut(&Proposal, &Locks<'_>) -> Result<()>,
    ) -> Result<CommitNumber> {
        proposal.check_size()?;
        self.retire_deleted_ids(proposal)?;
        proposal.hash_groups(self.id);
        let view = self.view.load();
        if let hashes @ [_, _, ..] = proposal.hashes() {
            for (age, table) in
                view.tables.iter().enumerate().filter(|(_, table)| table.is_indexed())
            {
                for &GroupHash(hash) in hashes.iter().take(MAX_PREFETCHED_GROUPS) {
                    table.prefetch_filter(hash);
                    (age == 0).then(|| table.prefetch_position(hash));
                }
            }
        }
        let growth = if proposal.puts_entities() { Growth::Adds } else { Growth::Frees };
        let mut is_ready = self.check_process().map(|()| self.is_likely_ready(growth))?;
        let mut may_claim = Claims::may_be_in(proposal.commit(), &view.indexes);
        drop(view);
        loop {
            if growth == Growth::Adds {
                self.fit_quota(proposal.size_bytes())?;
            }
            if !std::mem::take(&mut is_ready) {
                self.make_room(proposal.size_bytes(), growth)?;
            }
            let unix_micros = self.folder.unix_micros();
            let project = self.hold_project(proposal)?;

            let mut locks = match locks_all || may_claim {
                false => self.groups.lock(proposal.hashes(), priority),
                true => self.groups.lock_with(
                    proposal.hashes(),
                    (!locks_all).then_some(Claims::LOCK),
                    priority,
                ),
            };
            let (view, checked_bytes) = (self.view()?, proposal.size_bytes());
            check(proposal, &locks)?;
            proposal.remove_index_changes();
            if view.indexes.are_any_kept() {
                if !may_claim && Claims::may_be_in(proposal.commit(), &view.indexes) {
                    may_claim = true;
                    continue;
                }
                let mut changes = IndexChanges::of(proposal.commit(), &[], &self.applied()?)?;
                if let Some(prerequisite) = changes.prerequisite {
                    drop((locks, project, view));
                    self.fulfil(prerequisite)?;
                    continue;
                }
                proposal.add_index_changes(&mut changes)?;
                let has_grown = proposal.puts_entities() && proposal.size_bytes() > checked_bytes;
                if has_grown && self.check_quota(proposal.size_bytes()).is_err() {
                    // Space is freed with no group locked.
                    continue;
                }
            }
            let has_same_indexes = || Arc::ptr_eq(&view.indexes, &self.view.load().indexes);
            if let Some(number) =
                self.append(proposal, &mut locks, &view, unix_micros, has_same_indexes)?
            {
                let pause = policy::pause_nanos_per_byte(&view);
                drop((locks, project, view));
                self.after_commit(proposal.size_bytes(), pause);
                return Ok(number);
            }
        }
    }

    #[inline]
    pub(super) fn retire_deleted_ids(&self, proposal: &Proposal) -> Result<()> {
        let highest = proposal.highest_deleted_id();
        if highest == 0 || highest < self.least_fresh_id() {
            return Ok(());
        }
        let mut ids = Vec::new();
        for group in proposal.commit().groups() {
            let deletes = group.writes().filter(|write| write.body.is_none());
            deletes.for_each(|write| ids.extend(stored::ids(&joined(group.root, write.suffix))));
        }
        self.retire_ids(ids.into_iter())
    }

    /// Applies `proposal`, whose groups are among `locks`, unless there is no room or `admit` says no.
    /// `view` has been loaded since they were locked.
    #[inline]
    pub(super) fn append(
        &self,
        proposal: &mut Proposal,
        locks: &mut Locks<'_>,
        view: &View,
        unix_micros: u64,
        admit: impl FnOnce() -> bool,
    ) -> Result<Option<CommitNumber>> {
        proposal.set_previous(|root| match locks.version(GroupHash(root.hash)) {
            GroupVersion::Exactly(version) => version,
            GroupVersion::AtMost(_) => view.group_version(root).unwrap_or_default(),
        });
        let admit = |number| match admit() {
            true => self.note_receipt(proposal.receipt, number).map(|()| true),
            false => Ok(false),
        };
        let Some(number) = self.journal.append(proposal.commit(), unix_micros, admit)? else {
            return Ok(None);
        };
        proposal.for_each_written(|hash| locks.raise(hash, number));
        Ok(Some(number))
    }

    /// Whether a locked group differs from what it was at `basis`. Where the group table has only a
    /// bound, the tree is asked, so that commits to other groups never cause a conflict.
    #[inline]
    fn has_changed(
        &self,
        root: HashedKey<'_>,
        version: GroupVersion,
        basis: Basis<'_>,
    ) -> Result<bool> {
        match version {
            GroupVersion::Exactly(version) => Ok(version > basis.at),
            GroupVersion::AtMost(bound) if bound <= basis.at => Ok(false),
            GroupVersion::AtMost(_) => match basis.moment {
                Some(earlier) => self.applied()?.has_changed_since(earlier, root),
                None => Ok(self.applied()?.has_changed_after(basis.at, root).unwrap_or(true)),
            },
        }
    }

    /// Whether any entity may have changed after the commit `at`. In the owner, all groups are locked.
    pub fn has_changed_after(&self, at: CommitNumber) -> bool {
        self.is_guest() || self.groups.last_change() > at
    }

    /// Notes the number of a guest's commit where the next owner can find it.
    #[inline]
    pub(super) fn note_receipt(
        &self,
        receipt: Option<Receipt>,
        number: CommitNumber,
    ) -> Result<()> {
        let noted = receipt.and_then(|receipt| Some(self.journal.live()?.note(receipt, number)));
        noted.unwrap_or(Ok(()))
    }

    /// Keeps the store's project id from being set while a commit has keys that name a project.
    /// If it has been set to theirs since they were checked, the commit has to be made afresh.
    #[inline]
    pub(super) fn hold_project(&self, proposal: &Proposal) -> Result<Option<impl Sized + use<'_>>> {
        if !proposal.names_project() {
            return Ok(None);
        }
        let mut roots = proposal.commit().groups().map(|group| group.root);
        let unchanging = self.configuring.read();
        let own = self.view()?.settings.project.as_deref().map(stored::project_prefix);
        let is_own = roots.any(|root| own.as_ref().is_some_and(|own| root.starts_with(own)));
        if is_own { Err(Error::SettingsChanged) } else { Ok(Some(unchanging)) }
    }
}

#[cold]
pub(super) fn conflict(root: &[u8]) -> Error {
    Error::Conflict { group: Key::from_encoded(root).expect("these roots come from keys").into() }
}
