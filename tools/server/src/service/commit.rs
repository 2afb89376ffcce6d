//! `Commit`. A transaction takes its place in history at its commit: one engine transaction checks
//! that all its reads would still give the same, and writes.

use kindred_db::internals::transact_numbered;
use kindred_db::{CommitNumber, Rules, Timestamp};
use kindred_wire::Code;

use super::mutations::{self, Effect, Mutation};
use super::reads::Read;
use super::{Datastore, Ticket, named, one_of};
use kindred_wire::Scope;
use kindred_wire::commit_request::TransactionSelector;
use kindred_wire::require;
use kindred_wire::{CommitRequest, CommitResponse, Mode};
use kindred_wire::{Fault, Result};

/// A commit that has lost this often to others in its entity groups has the store to itself.
const CONFLICTS_BEFORE_GOING_ALONE: u32 = 3;

impl Datastore {
    pub(super) fn commit(
        &self,
        scope: Scope<'_>,
        request: &CommitRequest,
        ticket: &mut Ticket,
    ) -> Result<CommitResponse> {
        let selector = request.transaction_selector.as_ref();
        if named::<Mode>(request.mode)? == Mode::NonTransactional {
            require!(
                selector.is_none(),
                "a commit in the mode NON_TRANSACTIONAL cannot have a transaction"
            );
            return self.commit_in(scope, request, ticket);
        }
        let selector = one_of(selector, "transaction and single_use_transaction")
            .map_err(|fault| fault.within("unless the mode is NON_TRANSACTIONAL"))?;
        if ticket.transaction.is_none() {
            ticket.transaction = Some(match selector {
                TransactionSelector::Transaction(id) => self.transactions.take(scope, id)?,
                TransactionSelector::SingleUseTransaction(options) => {
                    self.new_transaction(scope, Some(options))?
                }
            });
        }
        self.commit_in(scope, request, ticket).inspect_err(|_| match selector {
            TransactionSelector::Transaction(id) if !ticket.place.is_waiting() => {
                self.transactions.note_failure(id)
            }
            _ => {}
        })
    }

    fn commit_in(
        &self,
        scope: Scope<'_>,
        request: &CommitRequest,
        ticket: &mut Ticket,
    ) -> Result<CommitResponse> {
        let transaction = ticket.transaction.as_ref();
        let mutations = mutations::parse(scope, &request.mutations, transaction.is_some())?;
        // With nothing to write, a transaction takes its place at its snapshot.
        if mutations.is_empty() {
            let commit_time =
                transaction.map(|_| self.timeline.now()).transpose()?.map(|now| now.time.into());
            return Ok(CommitResponse { commit_time, ..CommitResponse::default() });
        }
        require!(
            transaction.is_none_or(|own| !own.is_read_only),
            "a read-only transaction cannot write"
        );
        let reads = transaction.map_or(&[][..], |transaction| &transaction.reads);
        if !reads.is_empty()
            && transaction.is_some_and(|own| own.is_of_own_project != scope.is_own())
        {
            return Err(Fault::new(
                Code::Aborted,
                "another project has adopted the store; retry the transaction",
            ));
        }
        let owner = match transaction {
            Some(transaction) => &transaction.owner,
            None => ticket.owner.get_or_insert_with(|| self.locks.new_owner(&[])),
        };
        let keys = mutations.iter().map(|mutation| &mutation.key).filter(|key| key.is_complete());
        ticket.place.held_bytes += transaction.map_or(0, |own| own.read_bytes);
        self.locks.lock_to_write(owner.rank, keys, &mut ticket.place)?;
        let request_time =
            Timestamp::from_unix_micros(Timestamp::now().unix_micros() / 1000 * 1000)?;

        // Classic rules keep an engine transaction in one group, and the protocol allows for that.
        let rules = self.db.settings()?.rules;
        let is_piecemeal = transaction.is_none() && rules == Rules::Classic;
        let mut response = CommitResponse::default();
        for part in mutations.chunks(if is_piecemeal { 1 } else { mutations.len() }) {
            self.timeline.expect_commit()?;
            let ((effects, updates), commit) = self.apply(reads, part, rules, request_time)?;
            response
                .mutation_results
                .extend(effects.into_iter().map(|it| it.into_result(scope, commit)));
            response.index_updates = response.index_updates.saturating_add(updates as i32);
            // The timeline notes each commit for later reads at a time, though only a transaction is told.
            let time = self.timeline.time_of(commit)?;
            response.commit_time = transaction.map(|_| time.into());
        }
        Ok(response)
    }

    fn apply(
        &self,
        reads: &[Read],
        mutations: &[Mutation<'_>],
        rules: Rules,
        request_time: Timestamp,
    ) -> Result<((Vec<Effect>, usize), CommitNumber)> {
        // No group's version tells whether a query beyond one group has changed.
        let must_be_alone = reads.iter().any(|read| !read.is_within_a_group(rules));
        let stage = |tx: &mut kindred_db::Transaction| {
            reads
                .iter()
                .try_for_each(|read| read.confirm(tx, must_be_alone.then_some(&self.db)))?;
            mutations::stage(&self.db, tx, mutations, request_time)
        };
        for _ in 0..if must_be_alone { 0 } else { CONFLICTS_BEFORE_GOING_ALONE } {
            let (_gate, mut tx) = (self.gate.read(), self.db.begin()?);
            let effects = stage(&mut tx)?;
            match tx.commit() {
                Err(kindred_db::Error::Conflict { .. } | kindred_db::Error::SettingsChanged) => {}
                outcome => return Ok((effects, outcome?)),
            }
        }
        // The gate keeps this server's commits away, and the engine sees to those of other processes.
        let _gate = self.gate.write();
        transact_numbered(&self.db, must_be_alone, stage)
    }
}
