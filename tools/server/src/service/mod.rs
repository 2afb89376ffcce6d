//! The methods, from the bytes of a request to those of its response.
//!
//! The server is its store's only writer. It keeps no engine transaction open between requests: a
//! client's transaction is a snapshot and a list of what was read, which its commit checks. That
//! alone makes it serializable. Its locks only keep others from making the check fail.

mod commit;
mod ids;
mod index_updates;
mod indexes;
mod locks;
mod lookup;
mod mutations;
mod paths;
mod projects;
mod query;
mod reads;
mod results;
mod timeline;
mod transactions;
mod transforms;
mod version;

use std::ops::ControlFlow;
use std::time::Instant;

use kindred_db::Db;
use kindred_db::internals::{check_writable, is_guest};
use kindred_wire::Code;
use parking_lot::RwLock;

use self::locks::{Locks, Owner, Place};
use self::projects::Projects;
use self::timeline::Timeline;
use self::transactions::{Transaction, Transactions};
use kindred_wire::commit_request::TransactionSelector;
use kindred_wire::{self as wire, Encoding};
use kindred_wire::{Fault, Result};
use kindred_wire::{invalid, require};

/// A store behind the Cloud Datastore v1 API. Its calls block, and may come from any thread.
pub struct Datastore {
    db: Db,
    projects: Projects,
    timeline: Timeline,
    transactions: Transactions,
    locks: Locks,
    /// Every commit holds this. One that holds it alone meets no conflict, but with another process.
    gate: RwLock<()>,
}

/// What a request keeps between attempts, while it waits for a lock and takes up no thread.
#[derive(Default)]
pub(crate) struct Ticket {
    pub place: Place,
    /// The one that it begins or ends.
    transaction: Option<Transaction>,
    /// The locks of a commit outside any transaction.
    owner: Option<Owner>,
}

const DATA: &str = "google.datastore.v1.Datastore";
const ADMIN: &str = "google.datastore.admin.v1.DatastoreAdmin";

macro_rules! methods {
    ($($service:ident $method:ident: $handler:ident($request:ident $(.$database:ident)? $(, $ticket:ident)?),)*) => {
        /// A method of the API.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Method {
            $($method,)*
        }

        impl Method {
            /// All of them.
            pub const ALL: [Self; 9] = [$(Self::$method,)*];

            /// Its service and its name in gRPC. In a URL the name starts with a small letter.
            pub fn names(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$method => ($service, stringify!($method)),)*
                }
            }
        }

        impl Datastore {
            fn dispatch(
                &self,
                method: Method,
                encoding: Encoding,
                project_in_url: Option<&str>,
                body: &[u8],
                ticket: &mut Ticket,
            ) -> Result<Vec<u8>> {
                match method {
                    $(Method::$method => {
                        let request: wire::$request = encoding.decode(body)?;
                        let database = [$(&request.$database[..],)? ""][0];
                        let address = (project(project_in_url, &request.project_id)?, database);
                        let response = self.projects.enter(&self.db, address, method == Method::Commit, |scope| {
                            self.$handler(scope, &request $(, { let $ticket = &mut *ticket; $ticket })?)
                        })?;
                        encoding.encode(&response)
                    })*
                }
            }
        }
    };
}

methods! {
    DATA Lookup: lookup(LookupRequest.database_id, ticket),
    DATA RunQuery: run_query(RunQueryRequest.database_id, ticket),
    DATA RunAggregationQuery: run_aggregation_query(RunAggregationQueryRequest.database_id, ticket),
    DATA BeginTransaction: begin_transaction(BeginTransactionRequest.database_id),
    DATA Commit: commit(CommitRequest.database_id, ticket),
    DATA Rollback: rollback(RollbackRequest.database_id),
    DATA AllocateIds: allocate_ids(IdsRequest.database_id),
    DATA ReserveIds: reserve_ids(IdsRequest.database_id),
    ADMIN ListIndexes: list_indexes(ListIndexesRequest),
}

fn project<'a>(in_url: Option<&'a str>, in_body: &'a str) -> Result<&'a str> {
    let project = in_url.unwrap_or(in_body);
    require!(
        in_body.is_empty() || in_body == project,
        "the URL names the project {project:?}, and the body {in_body:?}"
    );
    require!(!project.is_empty(), "the request names no project; any id will do");
    Ok(project)
}

/// The field of a *oneof* that is set.
fn one_of<T>(field: Option<T>, names: &str) -> Result<T> {
    field.ok_or_else(|| invalid(format_args!("exactly one of {names} must be set")))
}

/// The value of an enum that `number` stands for.
fn named<E: TryFrom<i32>>(number: i32) -> Result<E> {
    E::try_from(number).map_err(|_| {
        let name = std::any::type_name::<E>().rsplit(':').next().unwrap_or_default();
        invalid(format_args!("{number} is no value of the enum {name}"))
    })
}

impl Datastore {
    /// Serves `db`. Other processes may write to its store meanwhile, and no clone of it may.
    pub fn new(db: Db) -> Result<Self> {
        let first_id = getrandom::u64().map_err(|error| Fault::new(Code::Internal, error))?;
        Ok(Self {
            projects: Projects::default(),
            timeline: Timeline::new(db.clone())?,
            transactions: Transactions::default(),
            locks: Locks::new(first_id),
            gate: RwLock::new(()),
            db,
        })
    }

    /// Answers one request, and gives `ABORTED` where it would have to wait for a lock. Over HTTP, the URL
    /// names the project too.
    pub fn call(
        &self,
        method: Method,
        encoding: Encoding,
        project_in_url: Option<&str>,
        body: &[u8],
    ) -> Result<Vec<u8>> {
        self.dispatch(method, encoding, project_in_url, body, &mut Ticket::default())
    }

    /// The same, except that a request that has to wait gives its ticket back, to be made again.
    pub(crate) fn attempt(
        &self,
        method: Method,
        encoding: Encoding,
        project_in_url: Option<&str>,
        body: &[u8],
        mut ticket: Ticket,
    ) -> ControlFlow<Result<Vec<u8>>, Ticket> {
        let outcome = self.dispatch(method, encoding, project_in_url, body, &mut ticket);
        if ticket.place.is_waiting() {
            ControlFlow::Continue(ticket)
        } else {
            ControlFlow::Break(outcome)
        }
    }

    /// Whether a call, apart from any sync, is likely to take less time than handing it to another thread.
    pub fn is_quick(&self, method: Method, encoding: Encoding, body: &[u8]) -> bool {
        const SMALL_REQUEST_BYTES: usize = 4 << 10;
        let is_simple = |request: wire::CommitRequest| {
            request
                .mutations
                .iter()
                .all(|own| own.property_mask.is_none() && own.property_transforms.is_empty())
                && match request.transaction_selector {
                    Some(TransactionSelector::Transaction(id)) => {
                        self.transactions.has_read_little(&id)
                    }
                    _ => true,
                }
        };
        body.len() <= SMALL_REQUEST_BYTES
            && match method {
                Method::Lookup | Method::BeginTransaction | Method::Rollback => true,
                Method::Commit => {
                    !self.gate.is_locked_exclusive()
                        && !is_guest(&self.db)
                        && encoding.decode(body).is_ok_and(is_simple)
                }
                _ => false,
            }
    }

    /// Fails, with the cause, while the store takes no writes.
    pub fn check_health(&self) -> Result<()> {
        let unavailable = |cause| Fault::new(Code::Unavailable, cause);
        check_writable(&self.db).map_err(unavailable)
    }

    /// The store's figures, in Prometheus's text format.
    pub fn metrics(&self) -> Result<String> {
        Ok(self.db.stats()?.to_prometheus())
    }

    /// Lets go of the transactions and the past states that have expired by `now`.
    pub fn sweep(&self, now: Instant) -> Result<()> {
        self.transactions.sweep(now);
        self.locks.sweep(now);
        self.timeline.sweep(now)
    }

    /// Deletes every entity of every project, and ends all transactions. Indexes and settings stay.
    pub fn reset(&self) -> Result<()> {
        const KEYS_PER_COMMIT: usize = 1000;
        let _alone = self.gate.write();
        let mut keys = self.db.scan(..)?.map(|entity| entity.map(|entity| entity.key)).peekable();
        while keys.peek().is_some() {
            let batch: kindred_db::Result<Vec<_>> = keys.by_ref().take(KEYS_PER_COMMIT).collect();
            self.db.delete_many(batch?)?;
        }
        self.transactions.clear();
        self.timeline.forget_the_past()
    }
}
