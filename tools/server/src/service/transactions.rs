//! The transactions that clients have open. They are bounded in number, in age and in memory.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use kindred_db::Key;
use kindred_wire::Code;
use kindred_wire::transaction_options::Mode;
use parking_lot::Mutex;

use super::Datastore;
use super::locks::{LOCK_BYTES, Owner, Rank};
use super::reads::{Read, Reader};
use super::timeline::TimedSnapshot;
use kindred_wire::Scope;
use kindred_wire::{self as wire, Fault, Result};
use kindred_wire::{invalid, require};

const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_AGE: Duration = Duration::from_secs(270);
const MAX_OPEN: usize = 10_000;

/// For what all transactions together remember of their reads.
const MAX_READ_BYTES: usize = 256 << 20;

/// Other transactions wait while these are made again.
const MAX_READS_TO_CATCH_UP: usize = 200;

pub(super) struct Transaction {
    project: String,
    database: String,
    /// Whether its project counted as the store's own, which decides the keys that it reads.
    pub is_of_own_project: bool,
    pub is_read_only: bool,
    pub owner: Owner,
    /// One that may write starts at its first read, and moves on while what it has read stays the same.
    moment: Option<TimedSnapshot>,
    pub reads: Vec<Read>,
    /// Those that are not yet among its `reads`.
    reads_under_way: usize,
    pub read_bytes: usize,
    begun: Instant,
    used: Instant,
}

#[derive(Default)]
pub(super) struct Transactions(Mutex<Table>);

#[derive(Default)]
struct Table {
    open: HashMap<Vec<u8>, Transaction>,
    /// The last ones whose commit failed. Clients roll those back, and would take an error then for
    /// the commit's own.
    failed: VecDeque<Vec<u8>>,
    read_bytes: usize,
}

impl Transaction {
    pub fn rank(&self) -> Option<Rank> {
        (!self.is_read_only).then_some(self.owner.rank)
    }

    /// `now` if `keys` have changed since `then` and nothing that has been read has, so that the commit can succeed.
    fn catch_up(
        &self,
        then: &TimedSnapshot,
        now: TimedSnapshot,
        keys: &[Key],
    ) -> Result<TimedSnapshot> {
        let version =
            |moment: &TimedSnapshot, key| moment.snapshot.get_with(key, |entity| entity.version());
        let mut is_behind = false;
        if now.snapshot.last_commit() > then.snapshot.last_commit()
            && self.reads.len() + keys.len() <= MAX_READS_TO_CATCH_UP
            && self.reads_under_way == 0
        {
            for key in keys {
                is_behind |= version(then, key)? != version(&now, key)?;
            }
        }
        for read in self.reads.iter().take_while(|_| is_behind) {
            if !matches!(read, Read::Entity { key, written_by } if version(&now, key)? == *written_by)
            {
                return Ok(then.clone());
            }
        }
        Ok(if is_behind { now } else { then.clone() })
    }
}

impl Table {
    fn find(&mut self, scope: Scope<'_>, id: &[u8]) -> Result<&mut Transaction> {
        let Some(transaction) = self.open.get_mut(id) else {
            return Err(invalid(
                "the transaction has expired, has ended, or was never begun; begin another",
            ));
        };
        require!(
            transaction.project == scope.project && transaction.database == scope.database,
            "the transaction belongs to another project or database"
        );
        transaction.used = Instant::now();
        Ok(transaction)
    }
}

impl Transactions {
    /// Keeps `transaction`, and gives its id.
    pub fn add(&self, transaction: Transaction) -> Result<Vec<u8>> {
        let mut table = self.0.lock();
        if table.open.len() == MAX_OPEN {
            let message = format!(
                "{MAX_OPEN} transactions are open; commit or roll back each one that you begin"
            );
            return Err(Fault::new(Code::ResourceExhausted, message));
        }
        let id = transaction.owner.rank.to_id();
        table.open.insert(id.clone(), transaction);
        Ok(id)
    }

    /// Its rank, if it may write and so takes locks.
    pub fn rank(&self, scope: Scope<'_>, id: &[u8]) -> Result<Option<Rank>> {
        self.0.lock().find(scope, id).map(|own| own.rank())
    }

    /// Where the transaction's next read is made, which is a lookup if it has `keys`.
    pub fn reader(
        &self,
        scope: Scope<'_>,
        id: &[u8],
        keys: &[Key],
        now: impl FnOnce() -> Result<TimedSnapshot>,
    ) -> Result<Reader> {
        let mut table = self.0.lock();
        let transaction = table.find(scope, id)?;
        let moment = match &transaction.moment {
            Some(moment) if transaction.is_read_only || keys.is_empty() => moment.clone(),
            Some(moment) => transaction.catch_up(moment, now()?, keys)?,
            None => now()?,
        };
        transaction.moment = Some(moment.clone());
        transaction.reads_under_way += 1;
        Ok(Reader { moment, reads: (!transaction.is_read_only).then(Vec::new) })
    }

    pub fn note_reads(
        &self,
        scope: Scope<'_>,
        id: &[u8],
        reads: Vec<Read>,
        locks: usize,
    ) -> Result<()> {
        let size_bytes = reads.iter().map(Read::size_bytes).sum::<usize>() + locks * LOCK_BYTES;
        let mut table = self.0.lock();
        if table.read_bytes + size_bytes > MAX_READ_BYTES {
            drop(table);
            // It has the locks already.
            drop(self.take(scope, id));
            self.note_failure(id);
            let message = "open transactions have read too much, so this one has ended; a read-only one can read any amount";
            return Err(Fault::new(Code::ResourceExhausted, message));
        }
        let transaction = table.find(scope, id)?;
        transaction.reads.extend(reads);
        transaction.reads_under_way -= 1;
        transaction.read_bytes += size_bytes;
        table.read_bytes += size_bytes;
        Ok(())
    }

    /// Ends a transaction.
    pub fn take(&self, scope: Scope<'_>, id: &[u8]) -> Result<Transaction> {
        let mut table = self.0.lock();
        let read_bytes = table.find(scope, id)?.read_bytes;
        table.read_bytes -= read_bytes;
        Ok(table.open.remove(id).expect("it was just found"))
    }

    pub fn has_read_little(&self, id: &[u8]) -> bool {
        const FEW_ENTITIES: usize = 32;
        let is_entity = |read: &Read| matches!(read, Read::Entity { .. });
        let table = self.0.lock();
        table
            .open
            .get(id)
            .is_none_or(|own| own.reads.len() <= FEW_ENTITIES && own.reads.iter().all(is_entity))
    }

    pub fn note_failure(&self, id: &[u8]) {
        let failed = &mut self.0.lock().failed;
        failed.truncate(MAX_OPEN);
        failed.push_front(id.to_vec());
    }

    fn has_failed(&self, id: &[u8]) -> bool {
        self.0.lock().failed.iter().any(|failed| failed == id)
    }

    pub fn sweep(&self, now: Instant) {
        self.end_those(|own| now - own.used > MAX_IDLE || now - own.begun > MAX_AGE);
    }

    pub fn clear(&self) {
        self.end_those(|_| true);
    }

    fn end_those(&self, is_over: impl Fn(&Transaction) -> bool) {
        let mut table = self.0.lock();
        let ended: Vec<_> = table.open.extract_if(|_, transaction| is_over(transaction)).collect();
        table.read_bytes -=
            ended.iter().map(|(_, transaction)| transaction.read_bytes).sum::<usize>();
        // Their snapshots may be the last to hold much memory, which is freed without the lock.
        drop(table);
    }
}

impl Datastore {
    pub(super) fn new_transaction(
        &self,
        scope: Scope<'_>,
        options: Option<&wire::TransactionOptions>,
    ) -> Result<Transaction> {
        let (read_only, previous) = match options.and_then(|options| options.mode.as_ref()) {
            Some(Mode::ReadOnly(options)) => (Some(options), &[][..]),
            Some(Mode::ReadWrite(options)) => (None, &options.previous_transaction[..]),
            None => (None, &[][..]),
        };
        Ok(Transaction {
            project: scope.project.to_owned(),
            database: scope.database.to_owned(),
            is_of_own_project: scope.is_own(),
            is_read_only: read_only.is_some(),
            owner: self.locks.new_owner(previous),
            moment: read_only.map(|options| self.timeline.at(options.read_time)).transpose()?,
            reads: Vec::new(),
            reads_under_way: 0,
            read_bytes: 0,
            begun: Instant::now(),
            used: Instant::now(),
        })
    }

    pub(super) fn begin_transaction(
        &self,
        scope: Scope<'_>,
        request: &wire::BeginTransactionRequest,
    ) -> Result<wire::BeginTransactionResponse> {
        let transaction = self
            .transactions
            .add(self.new_transaction(scope, request.transaction_options.as_ref())?)?;
        Ok(wire::BeginTransactionResponse { transaction })
    }

    pub(super) fn rollback(
        &self,
        scope: Scope<'_>,
        request: &wire::RollbackRequest,
    ) -> Result<wire::Empty> {
        match self.transactions.take(scope, &request.transaction) {
            Err(fault) if !self.transactions.has_failed(&request.transaction) => Err(fault),
            _ => Ok(wire::Empty {}),
        }
    }
}
