//! What a request reads from, and what a transaction remembers of its reads.

use std::hash::{DefaultHasher, Hash, Hasher};

use kindred_db::{
    Aggregate, CommitNumber, Db, Entity, Key, Properties, Query, Rules, Transaction, Value,
};
use kindred_wire::Code;

use super::timeline::TimedSnapshot;
use super::{Datastore, Ticket, named};
use kindred_wire::Scope;
use kindred_wire::require;
use kindred_wire::{Fault, Result};
use kindred_wire::{ReadConsistency, ReadOptions};

/// A read, with enough of its answer to tell whether that has changed.
pub(super) enum Read {
    Entity { key: Key, written_by: Option<CommitNumber> },
    Query(Box<QueryRead>),
}

pub(super) struct QueryRead {
    pub query: Query,
    /// Empty if the results themselves were read.
    pub aggregates: Vec<Aggregate>,
    pub has_ancestor: bool,
    /// Its size on the wire.
    pub size_bytes: usize,
    pub digest: Digest,
}

/// Sums up the answer to a query.
#[derive(Default)]
pub(super) struct Digest(DefaultHasher);

impl Digest {
    pub fn of_skipped(skipped: u64) -> Self {
        let mut digest = Self::default();
        skipped.hash(&mut digest.0);
        digest
    }

    pub fn of_figures(figures: &[Value<'_>]) -> Self {
        let mut digest = Self::default();
        Properties::from([("figures", Value::array(figures.iter().cloned()))]).hash(&mut digest.0);
        digest
    }

    pub fn add(&mut self, entity: &Entity) {
        (&entity.key, entity.version, &entity.properties).hash(&mut self.0);
    }
}

impl Read {
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Entity { key, .. } => kindred_format::entity::datastore_key_bytes(key),
                Self::Query(read) => size_of::<QueryRead>() + read.size_bytes,
            }
    }

    /// Whether an engine transaction can repeat it, and so notice a change until it has committed.
    pub fn is_within_a_group(&self, rules: Rules) -> bool {
        match self {
            Self::Entity { .. } => true,
            Self::Query(read) => read.has_ancestor && rules == Rules::Modern,
        }
    }

    /// Reads again. Queries go to `unchanging`, if `tx` conflicts with any other commit to that.
    pub fn confirm(&self, tx: &mut Transaction, unchanging: Option<&Db>) -> Result<()> {
        let changed = match self {
            Self::Entity { key, written_by } => {
                (tx.get(key)?.map(|entity| entity.version) != *written_by).then(|| key.to_string())
            }
            Self::Query(read) => (read.repeat(tx, unchanging)?.0.finish()
                != read.digest.0.finish())
            .then(|| "the results of a query".to_owned()),
        };
        changed.map_or(Ok(()), |what| {
            let message = format!("another commit changed {what}, which the transaction had read; retry the transaction");
            Err(Fault::new(Code::Aborted, message))
        })
    }
}

impl QueryRead {
    fn repeat(&self, tx: &mut Transaction, unchanging: Option<&Db>) -> Result<Digest> {
        let Self { query, aggregates, .. } = self;
        if !aggregates.is_empty() {
            let figures = unchanging.map_or_else(
                || tx.aggregate(query, aggregates),
                |db| db.aggregate(query, aggregates),
            );
            return Ok(Digest::of_figures(&figures?));
        }
        let mut results = unchanging.map_or_else(|| tx.query(query), |db| db.query(query))?;
        let mut digest = Digest::of_skipped(results.skip_offset()?);
        for entity in results {
            digest.add(&entity?);
        }
        Ok(digest)
    }
}

/// The state of the store that one request reads.
pub(super) struct Reader {
    pub moment: TimedSnapshot,
    /// What has been read, if a commit is to check that.
    pub reads: Option<Vec<Read>>,
}

impl Reader {
    pub fn note(&mut self, read: impl FnOnce() -> Read) {
        if let Some(reads) = &mut self.reads {
            reads.push(read());
        }
    }
}

impl Datastore {
    /// Runs `work` as `options` ask, with the locks of any `keys`. Also gives the id of the transaction that they begin, if they do.
    pub(super) fn read<T>(
        &self,
        scope: Scope<'_>,
        options: Option<&ReadOptions>,
        keys: &[Key],
        ticket: &mut Ticket,
        work: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<(T, Vec<u8>)> {
        let default = ReadOptions::default();
        let ReadOptions { read_consistency, transaction, new_transaction, read_time } =
            options.unwrap_or(&default);
        // Node's client goes on asking for a new transaction in the later batches of its first read.
        let new_transaction = new_transaction.as_ref().filter(|_| transaction.is_none());
        let has_consistency =
            named::<ReadConsistency>(*read_consistency)? != ReadConsistency::Unspecified;
        let chosen = [
            has_consistency,
            transaction.is_some(),
            new_transaction.is_some(),
            read_time.is_some(),
        ];
        require!(
            chosen.into_iter().filter(|&is_set| is_set).count() <= 1,
            "at most one of read_consistency, transaction, new_transaction and read_time can be set"
        );
        let mut lock = |rank: Option<_>| match rank.filter(|_| !keys.is_empty()) {
            Some(rank) => self.locks.lock_to_read(rank, keys, &mut ticket.place),
            None => Ok(()),
        };
        if new_transaction.is_some() {
            let begin = || self.new_transaction(scope, new_transaction);
            let begun = ticket.transaction.take().map_or_else(begin, Ok)?;
            if let Err(fault) = lock(begun.rank()) {
                ticket.transaction = Some(begun);
                return Err(fault);
            }
            let id = self.transactions.add(begun)?;
            let outcome = self.read_in(scope, &id, keys, work);
            // The client never learns the id, and so cannot roll it back.
            return Ok((outcome.inspect_err(|_| drop(self.transactions.take(scope, &id)))?, id));
        }
        let found = match transaction {
            Some(id) => lock(self.transactions.rank(scope, id)?)
                .and_then(|()| self.read_in(scope, id, keys, work)),
            None => work(&mut Reader { moment: self.timeline.at(*read_time)?, reads: None }),
        };
        Ok((found?, Vec::new()))
    }

    fn read_in<T>(
        &self,
        scope: Scope<'_>,
        id: &[u8],
        keys: &[Key],
        work: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        let mut reader = self.transactions.reader(scope, id, keys, || self.timeline.now())?;
        let found = work(&mut reader);
        let locks = reader.reads.as_ref().map_or(0, |_| keys.len());
        let reads = reader.reads.filter(|_| found.is_ok()).unwrap_or_default();
        self.transactions.note_reads(scope, id, reads, locks).and(found)
    }
}
