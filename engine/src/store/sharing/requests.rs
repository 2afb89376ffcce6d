//! Does what a guest asks. Nothing in a request is trusted: every key and entity is checked as a caller's would be.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering;

use kindred_format::CommitNumber;
use kindred_format::key::{EncodedKey, Key};
use kindred_format::log;

use super::host::Visit;
use super::protocol::{Commit, MAX_IDS, MAX_TURN, MAX_TURNS, Reply, Request, Seen};
use super::wire;
use crate::commit::{GroupHash, Priority, Proposal, act_for};
use crate::files::live::{LiveFile, Receipt, SEATS};
use crate::meter::Call;
use crate::record::{KeyRange, joined};
use crate::store::write::conflict;
use crate::store::{Basis, Condition, Store};
use crate::tree::Moment;
use crate::{Error, Result, rules};

impl Store {
    /// Answers a guest until it hangs up, or sends what is no request.
    pub(super) fn serve(&self, visit: &mut Visit) -> io::Result<()> {
        let live = self.journal.live().ok_or(io::ErrorKind::NotConnected)?;
        loop {
            let receipt = Receipt { request: visit.receipt.request + 1, ..visit.receipt };
            let reply = match wire::decode(visit.receive(live, false)?) {
                Some(Request::BeginLoad) => self.serve_load(live, visit),
                Some(request) => self.answer(request, receipt),
                None => return Err(io::ErrorKind::InvalidData.into()),
            };
            if let Err(Error::Stopped { .. } | Error::OutcomeUnknown { .. }) = reply {
                self.report();
            }
            visit.reply(&reply)?;
        }
    }

    fn answer(&self, request: Request<'_>, receipt: Receipt) -> Reply {
        let nothing = |()| Vec::new();
        let truth = |is_so: bool| vec![u64::from(is_so)];
        match request {
            Request::Commit(commit) => Ok(vec![self.commit_for_guest(commit, receipt)?.get()]),
            Request::LookUp(receipt) => {
                Ok(Vec::from_iter(self.look_up(receipt)?.map(CommitNumber::get)))
            }
            Request::TakeTurns { thread, hashes, duration } => {
                let hashes = hashes.filter(|hashes| hashes.len() <= MAX_TURNS);
                let hashes = hashes
                    .map(|it| Vec::from_iter(BTreeSet::from_iter(it).into_iter().map(GroupHash)));
                act_for(thread);
                self.groups.take_turns(hashes.as_deref(), duration.min(MAX_TURN)).keep();
                // The guest sees only what has been acknowledged.
                self.confirm(self.journal.applied()).map(nothing)
            }
            Request::RenewTurns { thread } => {
                act_for(thread);
                self.groups.turns.renew(MAX_TURN);
                Ok(Vec::new())
            }
            Request::EndTurns { thread } => {
                act_for(thread);
                self.groups.turns.end();
                Ok(Vec::new())
            }
            Request::TakeIds { count, skipped } => {
                let skips = [skipped].into_iter().chain(std::iter::repeat(0));
                let ids =
                    skips.take(count.min(MAX_IDS) as usize).map(|skipped| self.take_id(skipped));
                ids.map(|id| id.map(i64::cast_unsigned)).collect()
            }
            Request::ReserveIds(ranges) => self.reserve_ids(ranges).map(nothing),
            Request::Configure(change) => self.configure(&change).map(drop).map(nothing),
            Request::DeclareIndexes(indexes) => self.declare_indexes(&indexes).map(nothing),
            Request::DropIndex(index) => self.drop_index(&index).map(drop).map(nothing),
            Request::IndexingStep => self.indexing_step().map(truth),
            Request::DeleteExpired => self.delete_expired().map(nothing),
            Request::CheckWritable => self.check_writable().map(nothing),
            Request::CheckRoom => self.check_room().map(nothing),
            Request::Sync => self.sync().map(nothing),
            Request::Flush => self.flush().map(nothing),
            Request::Compact => self.compact().map(nothing),
            Request::Scrub => self.scrub().map(nothing),
            Request::BeginLoad | Request::Load(_) | Request::EndLoad => Err(self.malformed()),
        }
    }

    #[cold]
    fn malformed(&self) -> Error {
        let cause = io::Error::other("the request is malformed");
        Error::io("do what another process asks of", self.folder.path(), cause)
    }

    /// The commit of `payload`, if it breaks no rule. It is encoded afresh, so no byte goes unread into the log.
    fn proposal_of(&self, payload: &[u8]) -> Result<Proposal> {
        let commit = log::Commit::decode(payload).ok_or_else(|| self.malformed())?;
        let (mut proposal, rules) = (Proposal::new(payload.len()), self.view()?.settings.rules);
        let entity_key = |bytes: &[u8]| {
            Key::from_encoded(bytes).filter(Key::is_complete).ok_or_else(|| self.malformed())
        };
        for group in commit.groups() {
            proposal.enter(entity_key(group.root)?.encoded());
            for log::Write { suffix, body } in group.writes() {
                let key = entity_key(&joined(group.root, suffix))?;
                if let Some(body) = body {
                    if key.may_break_a_naming_rule() {
                        rules::check_names(rules, &key)?;
                    }
                    body.check()
                        .map_err(|cause| Error::InvalidEntity { key: key.clone().into(), cause })?;
                }
                proposal.write(key.encoded(), group.root.len(), body)?;
            }
        }
        Ok(proposal)
    }

    fn commit_for_guest(&self, commit: Commit<'_>, receipt: Receipt) -> Result<CommitNumber> {
        let timer = self.meters.start(Call::Commit);
        let mut proposal = self.proposal_of(commit.writes)?;
        let first_root = proposal.commit().groups().next().ok_or_else(|| self.malformed())?.root;
        let changed = conflict(first_root);
        if let Some(quota_bytes) = commit.quota_bytes.filter(|_| proposal.puts_entities()) {
            self.fit_within(quota_bytes, proposal.size_bytes())?;
        }
        proposal.receipt = Some(receipt);
        act_for(commit.thread);
        let _counted = self.tallies.guest_commits.begin();
        let number = match commit.seen {
            Some(Seen { epoch, .. }) if epoch != self.view()?.epoch => return Err(changed),
            Some(seen) => self.transact_for_guest(&mut proposal, &commit, seen, changed)?,
            None => {
                let conditions = commit.conditions.iter();
                let conditions =
                    conditions.map(|(key, expects)| Condition { key, expects: *expects });
                self.commit_here(&mut proposal, &Vec::from_iter(conditions))?
            }
        };
        if commit.is_synced {
            self.log_writer.sync_through(number)?;
        }
        self.meters.stop(timer);
        Ok(number)
    }

    fn transact_for_guest(
        &self,
        proposal: &mut Proposal,
        commit: &Commit<'_>,
        Seen { at, is_everything, .. }: Seen,
        changed: Error,
    ) -> Result<CommitNumber> {
        let recheck =
            |_: &Moment| if self.has_changed_after(at) { Err(changed.clone()) } else { Ok(()) };
        let basis = Basis { at, moment: None, recheck: is_everything.then_some(&recheck) };
        let priority = if commit.has_turn { Priority::HasTurn } else { Priority::Ordinary };
        let applied = match self.trees_of(&commit.trees, proposal)? {
            trees if trees.is_empty() => self.apply_transaction(proposal, basis, priority),
            trees => self.delete_trees(&trees, proposal, basis, priority),
        };
        match applied {
            Ok(number) => {
                if commit.has_turn {
                    self.groups.turns.end();
                }
                self.log_writer.wait(number).map(|()| number)
            }
            Err(refusal) => Err(self.confirm_refusal(refusal, CommitNumber::ZERO)),
        }
    }

    /// The trees of `ancestors`, if they are in order, apart, and within the groups of `proposal`.
    fn trees_of(&self, ancestors: &[Key], proposal: &Proposal) -> Result<Vec<KeyRange>> {
        let trees = Vec::from_iter(ancestors.iter().map(|key| KeyRange::prefixed(key.encoded())));
        let mut roots = proposal.commit().groups().map(|group| group.root).peekable();
        let is_covered = |key: &Key| {
            while roots.next_if(|&root| root < key.encoded_root()).is_some() {}
            key.is_complete() && roots.peek() == Some(&key.encoded_root())
        };
        let is_sound = ancestors.iter().all(is_covered)
            && trees.is_sorted_by(|one, next| one.end <= next.start);
        is_sound.then_some(trees).ok_or_else(|| self.malformed())
    }

    /// The commit that the request of `receipt` made, if any. Its connection has ended, and it is durable on return.
    pub(super) fn look_up(&self, receipt: Receipt) -> Result<Option<CommitNumber>> {
        let live = self.journal.live().filter(|_| receipt.seat < SEATS);
        let found = live.map(|live| live.look_up(receipt)).transpose()?.flatten();
        let forgotten = || self.owner_unavailable("went away too long ago to say what it did");
        let Some(commit) = found.ok_or_else(forgotten)? else { return Ok(None) };
        self.log_writer
            .wait(commit)
            .and_then(|()| self.log_writer.sync_through(commit))
            .map(|()| Some(commit))
    }

    /// Gives the last reply of a bulk load. No lock is held between its requests.
    fn serve_load(&self, live: &LiveFile, visit: &mut Visit) -> Reply {
        let mut counted = None;
        visit.may_be_evicted.store(false, Ordering::Relaxed);
        let loaded = self.bulk_load(|load| {
            visit.reply(&Ok(vec![load.version.get()])).map_err(|_| Error::Closed)?;
            loop {
                match wire::decode(visit.receive(live, true).map_err(|_| Error::Closed)?) {
                    Some(Request::Load(writes)) => load.add_all(&self.proposal_of(writes)?)?,
                    Some(Request::EndLoad) => {
                        counted = Some(self.tallies.guest_commits.begin());
                        load.receipt = Some(visit.receipt);
                        return Ok(());
                    }
                    _ => return Err(self.malformed()),
                }
                visit.reply(&Ok(Vec::new())).map_err(|_| Error::Closed)?;
            }
        });
        drop(counted);
        visit.may_be_evicted.store(true, Ordering::Relaxed);
        loaded.map(|number| vec![number.get()])
    }
}
