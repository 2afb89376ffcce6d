//! The eight methods, from the bytes of a request to those of its response.
//!
//! The server is its store's only writer. It keeps no engine transaction open between requests: a
//! client's transaction is a snapshot and a list of what was read, which its commit checks.

mod commit;
mod ids;
mod index_updates;
mod limits;
mod lookup;
mod mutations;
mod paths;
mod projects;
mod query;
mod reads;
mod scope;
mod timeline;
mod transactions;
mod transforms;
mod version;

use std::time::Instant;

use kindred_db::Db;
use kindred_db::internals::{check_writable, is_guest};
use parking_lot::RwLock;
use tonic::Code;

use self::projects::Projects;
use self::timeline::Timeline;
use self::transactions::Transactions;
use crate::fault::require;
use crate::wire::{self, Encoding};
use crate::{Fault, Result};

/// A store behind the Cloud Datastore v1 API. Its calls block, and may come from any thread.
pub struct Datastore {
    db: Db,
    projects: Projects,
    timeline: Timeline,
    transactions: Transactions,
    /// Every commit holds this. One that holds it alone meets no conflict, but with another process.
    gate: RwLock<()>,
}

macro_rules! methods {
    ($($method:ident: $handler:ident($request:ident),)*) => {
        /// A method of the service `google.datastore.v1.Datastore`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum Method {
            $($method,)*
        }

        impl Method {
            /// All eight.
            pub const ALL: [Self; 8] = [$(Self::$method,)*];

            /// Its name in gRPC. In a URL it starts with a small letter.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$method => stringify!($method),)*
                }
            }
        }

        impl Datastore {
            /// Answers one request. Over HTTP, the URL names the project too.
            pub fn call(
                &self,
                method: Method,
                encoding: Encoding,
                project_in_url: Option<&str>,
                body: &[u8],
            ) -> Result<Vec<u8>> {
                match method {
                    $(Method::$method => {
                        let request: wire::$request = encoding.decode(body)?;
                        let address = (project(project_in_url, &request.project_id)?, &request.database_id[..]);
                        let response = self.projects.enter(&self.db, address, method == Method::Commit, |scope| {
                            self.$handler(scope, &request)
                        })?;
                        Ok(encoding.encode(&response))
                    })*
                }
            }
        }
    };
}

methods! {
    Lookup: lookup(LookupRequest),
    RunQuery: run_query(RunQueryRequest),
    RunAggregationQuery: run_aggregation_query(RunAggregationQueryRequest),
    BeginTransaction: begin_transaction(BeginTransactionRequest),
    Commit: commit(CommitRequest),
    Rollback: rollback(RollbackRequest),
    AllocateIds: allocate_ids(IdsRequest),
    ReserveIds: reserve_ids(IdsRequest),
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

/// Of the fields of a *oneof*, the one that is set.
fn one_of<T, const N: usize>(fields: [Option<T>; N], names: &str) -> Result<T> {
    let mut given = fields.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(crate::fault::invalid(format_args!("exactly one of {names} must be set"))),
    }
}

impl Datastore {
    /// Serves `db`. Other processes may write to its store meanwhile, and no clone of it may.
    pub fn new(db: Db) -> Result<Self> {
        let first_id = getrandom::u64().map_err(|error| Fault::new(Code::Internal, error))?;
        Ok(Self {
            projects: Projects::default(),
            timeline: Timeline::new(db.clone())?,
            transactions: Transactions::new(first_id),
            gate: RwLock::new(()),
            db,
        })
    }

    /// Whether a call, apart from any sync, is likely to take less time than handing it to another thread.
    pub fn is_quick(&self, method: Method, encoding: Encoding, body: &[u8]) -> bool {
        const SMALL_REQUEST_BYTES: usize = 4 << 10;
        let is_simple = |request: wire::CommitRequest| {
            request
                .mutations
                .iter()
                .all(|own| own.property_mask.is_none() && own.property_transforms.is_empty())
                && request.transaction.is_none_or(|id| self.transactions.has_read_little(&id))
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
