//! A guest's commits, turns and bulk loads, as requests to the owner.
//!
//! The owner has no guest's snapshot. Where its tables cannot show that a group is unchanged, or a query reached
//! beyond its groups and anything has changed, it answers with a conflict. The guest then compares or reruns for
//! itself, and sends the commit again on the later state, if need be with a turn on all groups.

use std::hash::{BuildHasher, RandomState};
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use kindred_format::CommitNumber;
use kindred_format::entity::Body;
use kindred_format::key::{EncodedKey, Key};
use kindred_format::space;

use super::guest::{Exchange, Line};
use super::protocol::{Commit, MAX_TURN, MAX_TURNS, Request, Seen};
use crate::commit::{GroupHash, Priority, Proposal, TakenTurns};
use crate::record::KeyRange;
use crate::store::write::conflict;
use crate::store::{Basis, Condition, Store};
use crate::{Durability, Error, Result};

/// How often a transaction is sent while the owner finds a conflict, and the guest none.
const MAX_SENDINGS: u32 = 8;

const LOAD_REQUEST_BYTES: usize = 256 << 10;

/// Stands for this thread, among those of all processes.
fn own_thread() -> u64 {
    thread_local!(static RANDOM: u64 = RandomState::new().hash_one(()));
    RANDOM.with(|random| random ^ u64::from(std::process::id()))
}

/// Turns that last until this is dropped.
pub(crate) enum Turn<'a> {
    Own { _turns: TakenTurns<'a> },
    Granted { store: &'a Store, _renewing: Sender<()> },
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // They expire anyway.
        if let Self::Granted { store, .. } = self
            && !store.sharing.link.is_unanswered.load(Ordering::Relaxed)
        {
            let _ = store.ask(&Request::EndTurns { thread: own_thread() });
        }
    }
}

/// Has this thread's turns renewed for `duration`, or until the sender is dropped. Without a thread for that they are only short.
fn keep_renewing(store: Weak<Store>, duration: Duration) -> Sender<()> {
    let ((sender, dropped), thread, start) = (mpsc::channel(), own_thread(), Instant::now());
    let renew = move || {
        while dropped.recv_timeout(MAX_TURN / 3) == Err(RecvTimeoutError::Timeout)
            && start.elapsed() < duration
            && store
                .upgrade()
                .is_some_and(|store| store.ask(&Request::RenewTurns { thread }).is_ok())
        {}
    };
    if duration > MAX_TURN {
        let _ = std::thread::Builder::new().name("kindred-turn".into()).spawn(renew);
    }
    sender
}

impl Store {
    /// See [`GroupTable::take_turns`](crate::commit::GroupTable::take_turns).
    pub fn take_turns(&self, hashes: Option<&[GroupHash]>, duration: Duration) -> Result<Turn<'_>> {
        let request = || {
            let few = hashes.filter(|hashes| hashes.len() <= MAX_TURNS);
            let hashes = few.map(|hashes| hashes.iter().map(|hash| hash.0).collect());
            Request::TakeTurns { thread: own_thread(), hashes, duration }
        };
        Ok(match self.is_guest() && self.ask_owner(&request())?.is_some() {
            true => {
                Turn::Granted { store: self, _renewing: keep_renewing(self.this.clone(), duration) }
            }
            false => Turn::Own { _turns: self.groups.take_turns(hashes, duration) },
        })
    }

    /// Has the owner commit `proposal`, unless this handle becomes the owner first.
    pub(in crate::store) fn send_commit(
        &self,
        proposal: &Proposal,
        conditions: &[Condition<'_>],
    ) -> Result<Option<CommitNumber>> {
        let conditions = conditions.iter().map(|it| (it.key.clone(), it.expects)).collect();
        self.send(proposal, Commit { conditions, ..self.commit_of_writes(proposal) })
    }

    /// The same for a transaction. Without its snapshot the owner cannot always tell that a group is unchanged,
    /// and it cannot run the queries again. So after a conflict the guest looks for itself.
    pub(in crate::store) fn send_transaction(
        &self,
        proposal: &mut Proposal,
        trees: &[KeyRange],
        basis: Basis<'_>,
        mut priority: Priority,
    ) -> Result<Option<CommitNumber>> {
        let Some(first) = basis.moment else { return Ok(None) };
        let is_everything = basis.recheck.is_some();
        let mut seen = Seen { epoch: first.view.epoch, at: first.at, is_everything };
        let ancestor =
            |tree: &KeyRange| Key::from_encoded(&tree.start).expect("it is a key's tree");
        let (mut sendings, mut turn, mut checking_time) = (0, None, Duration::ZERO);
        loop {
            let commit = Commit {
                trees: trees.iter().map(ancestor).collect(),
                seen: Some(seen),
                has_turn: priority == Priority::HasTurn,
                ..self.commit_of_writes(proposal)
            };
            sendings += 1;
            match self.send(proposal, commit) {
                Err(error) if error.is_conflict() && sendings < MAX_SENDINGS => {}
                outcome => return outcome,
            }
            if is_everything && sendings > 1 {
                drop(turn.take());
                turn = Some(self.take_turns(None, MAX_TURN.max(4 * checking_time))?);
                priority = Priority::HasTurn;
            }
            if !self.is_guest() {
                return Ok(None);
            }
            let (start, now) = (Instant::now(), self.acknowledged()?);
            proposal.hash_groups(self.id);
            for root in proposal.roots() {
                if now.has_changed_since(first, root)? {
                    return Err(conflict(root.bytes));
                }
            }
            basis.recheck.map_or(Ok(()), |recheck| recheck(&now))?;
            checking_time = start.elapsed();
            seen = Seen { epoch: now.view.epoch, at: now.at, is_everything };
        }
    }

    fn commit_of_writes<'a>(&self, proposal: &'a Proposal) -> Commit<'a> {
        Commit {
            writes: proposal.commit().bytes(),
            conditions: Vec::new(),
            trees: Vec::new(),
            seen: None,
            thread: own_thread(),
            has_turn: false,
            is_synced: self.options.durability == Durability::Synced,
            quota_bytes: self.options.quota_bytes,
        }
    }

    fn send(&self, proposal: &Proposal, commit: Commit<'_>) -> Result<Option<CommitNumber>> {
        self.check_process()?;
        proposal.check_size()?;
        if self.options.read_only {
            return Err(Error::ReadOnly);
        }
        let is_buffered = !commit.is_synced;
        let Some((reply, line)) = self.ask_on_any_line(&Request::Commit(commit))? else {
            return Ok(None);
        };
        let number = self.commit_in(&reply)?;
        // With no line it has been looked up, and is durable.
        if let Some(line) = line {
            if is_buffered {
                self.sharing.link.unsynced.add(line.rollbacks, number);
            }
            self.put_back(line);
        }
        Ok(Some(number))
    }

    fn commit_in(&self, reply: &[u64]) -> Result<CommitNumber> {
        let cause = || self.owner_unavailable("gave a reply that makes no sense").into();
        let number = reply.first().ok_or_else(|| Error::OutcomeUnknown { cause: cause() })?;
        Ok(CommitNumber::new(*number))
    }

    /// Has the owner begin a bulk load, unless this handle is the owner or becomes it first.
    pub(in crate::store) fn send_load(&self) -> Result<Option<GuestLoad<'_>>> {
        if !self.is_guest() || self.options.read_only {
            return Ok(None);
        }
        let Some((reply, line)) = self.ask_on_any_line(&Request::BeginLoad)? else {
            return Ok(None);
        };
        let (version, unsent) = (self.commit_in(&reply)?, Proposal::default());
        Ok(Some(GuestLoad { store: self, line, version, sent_bytes: 0, unsent }))
    }
}

/// A bulk load that the owner writes. Dropping it hangs up, and the owner then drops the load.
pub(crate) struct GuestLoad<'a> {
    store: &'a Store,
    /// `None` once the load has failed.
    line: Option<Line>,
    pub version: CommitNumber,
    pub sent_bytes: usize,
    unsent: Proposal,
}

impl GuestLoad<'_> {
    pub fn add(&mut self, key: &[u8], body: Option<Body<'_>>) -> Result<()> {
        self.unsent.write(key, space::root(key).len(), body)?;
        if self.unsent.size_bytes() < LOAD_REQUEST_BYTES { Ok(()) } else { self.send_unsent() }
    }

    fn send_unsent(&mut self) -> Result<()> {
        let (store, request) = (self.store, Request::Load(self.unsent.commit().bytes()));
        store.view()?;
        let line = self.line.take().ok_or_else(|| self.abandoned())?;
        match store.exchange(line, &request, &store.patience())? {
            Exchange::Answered(reply, line) => self.line = reply.map(|_| Some(line))?,
            Exchange::Undone | Exchange::Lost(_) => return Err(self.abandoned()),
        }
        self.sent_bytes += self.unsent.size_bytes();
        self.unsent.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<CommitNumber> {
        self.send_unsent()?;
        let (store, line) = (self.store, self.line.take().ok_or_else(|| self.abandoned())?);
        match store.exchange(line, &Request::EndLoad, &store.patience())? {
            Exchange::Answered(reply, _) => store.commit_in(&reply?),
            Exchange::Lost(receipt) => store.commit_of(receipt)?.ok_or_else(|| self.abandoned()),
            Exchange::Undone => Err(self.abandoned()),
        }
    }

    fn abandoned(&self) -> Error {
        self.store.owner_unavailable(
            "went away during the bulk load, which stored nothing; start it again",
        )
    }
}
