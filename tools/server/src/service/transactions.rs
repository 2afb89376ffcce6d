//! The transactions that clients have open. They hold no locks, and are bounded in number, in age
//! and in memory.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tonic::Code;

use super::Datastore;
use super::reads::{Read, Reader};
use super::scope::Scope;
use super::timeline::Moment;
use crate::fault::{invalid, require};
use crate::{Fault, Result, wire};

const MAX_IDLE: Duration = Duration::from_secs(60);
const MAX_AGE: Duration = Duration::from_secs(270);
const MAX_OPEN: usize = 10_000;

/// For what all transactions together remember of their reads.
const MAX_READ_BYTES: usize = 256 << 20;

pub(super) struct Transaction {
    project: String,
    database: String,
    /// Whether its project counted as the store's own, which decides the keys that it reads.
    pub is_of_own_project: bool,
    pub is_read_only: bool,
    /// One that may write starts at its first read, which leaves less time for a conflict.
    moment: Option<Moment>,
    pub reads: Vec<Read>,
    read_bytes: usize,
    begun: Instant,
    used: Instant,
}

pub(super) struct Transactions(Mutex<Table>);

struct Table {
    open: HashMap<Vec<u8>, Transaction>,
    /// The last ones whose commit failed. Clients roll those back, and would take an error then for
    /// the commit's own.
    failed: VecDeque<Vec<u8>>,
    read_bytes: usize,
    next_id: u64,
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
    /// `first_id` is random, so that an id from before a restart means nothing.
    pub fn new(first_id: u64) -> Self {
        Self(Mutex::new(Table {
            open: HashMap::new(),
            failed: VecDeque::new(),
            read_bytes: 0,
            next_id: first_id,
        }))
    }

    /// Keeps `transaction`, and gives its id.
    pub fn add(&self, transaction: Transaction) -> Result<Vec<u8>> {
        let mut table = self.0.lock();
        if table.open.len() == MAX_OPEN {
            let message = format!(
                "{MAX_OPEN} transactions are open; commit or roll back each one that you begin"
            );
            return Err(Fault::new(Code::ResourceExhausted, message));
        }
        let id = table.next_id.to_be_bytes().to_vec();
        table.next_id = table.next_id.wrapping_add(1);
        table.open.insert(id.clone(), transaction);
        Ok(id)
    }

    pub fn reader(
        &self,
        scope: Scope<'_>,
        id: &[u8],
        now: impl FnOnce() -> Result<Moment>,
    ) -> Result<Reader> {
        let mut table = self.0.lock();
        let transaction = table.find(scope, id)?;
        let moment = transaction.moment.clone().map_or_else(now, Ok)?;
        transaction.moment = Some(moment.clone());
        Ok(Reader { moment, reads: (!transaction.is_read_only).then(Vec::new) })
    }

    pub fn note_reads(&self, scope: Scope<'_>, id: &[u8], reads: Vec<Read>) -> Result<()> {
        let size_bytes: usize = reads.iter().map(Read::size_bytes).sum();
        let mut table = self.0.lock();
        if table.read_bytes + size_bytes > MAX_READ_BYTES {
            let message =
                "open transactions have read too much; a read-only one can read any amount";
            return Err(Fault::new(Code::ResourceExhausted, message));
        }
        let transaction = table.find(scope, id)?;
        transaction.reads.extend(reads);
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
        options: &wire::TransactionOptions,
    ) -> Result<Transaction> {
        let wire::TransactionOptions { read_write, read_only } = options;
        require!(
            read_write.is_none() || read_only.is_none(),
            "read_write and read_only cannot both be set"
        );
        Ok(Transaction {
            project: scope.project.to_owned(),
            database: scope.database.to_owned(),
            is_of_own_project: scope.is_own(),
            is_read_only: read_only.is_some(),
            moment: read_only
                .as_ref()
                .map(|options| self.timeline.at(options.read_time))
                .transpose()?,
            reads: Vec::new(),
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
        let transaction =
            self.transactions.add(self.new_transaction(scope, &request.transaction_options)?)?;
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
