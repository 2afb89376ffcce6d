//! One database on Datastore: its requests, and Kindred's entities in them.

pub mod notes;
mod reader;
mod transaction;
mod transport;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use kindred_db::internals::errors::{service, unsupported, unusable};
use kindred_db::internals::{check_complete, entity};
use kindred_db::{Collation, CommitNumber, Entity, Error, Key, Result};
use kindred_format::entity::marks;
use kindred_wire::{self as wire, Fault, Scope};

use self::notes::Known;
pub use self::reader::Reader;
pub use self::transaction::Work;
pub use self::transport::Backoff;
use self::transport::Transport;
pub use self::writes::Atomicity;
use crate::options::{Address, Options};

/// Cheap to clone.
#[derive(Clone)]
pub struct Remote {
    shared: Arc<Shared>,
    pub collation: Collation,
    pub scan_limit: u64,
}

struct Shared {
    project: String,
    database: String,
    timeout: Duration,
    transport: Transport,
    known: Known,
}

impl Remote {
    pub fn connect(address: Address, options: &Options) -> Result<Self> {
        let Address { project, database, collation, scan_limit } = address;
        let transport = Transport::new(&project, &database, options)?;
        let shared = Shared {
            project,
            database,
            timeout: options.timeout,
            transport,
            known: Known::default(),
        };
        let scan_limit = scan_limit.unwrap_or(options.scan_limit);
        let mut remote = Self { shared: shared.into(), collation: Collation::Natural, scan_limit };
        remote.collation = collation.map_or_else(|| notes::stored_collation(&remote), Ok)?;
        Ok(remote)
    }

    pub fn project(&self) -> &str {
        &self.shared.project
    }

    pub fn is_emulated(&self) -> bool {
        self.shared.transport.is_emulated()
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.shared.timeout)
    }

    pub fn scope(&self) -> Scope<'_> {
        let Shared { project, database, .. } = &*self.shared;
        Scope { project, database, own: Some(project), own_database: database }
    }

    /// What every request starts with.
    pub fn ids(&self) -> (String, String) {
        (self.shared.project.clone(), self.shared.database.clone())
    }

    /// `key` as results have it, without the database's own project.
    pub fn own_key(&self, key: &Key) -> Result<Key> {
        let scope = self.scope();
        scope.key(&scope.wire_key(key)).map_err(|fault| unusable(key, fault.message))
    }

    pub fn complete_key(&self, key: &Key) -> Result<Key> {
        check_complete(key).and_then(|()| self.own_key(key))
    }

    pub fn entity(&self, result: &wire::EntityResult) -> Result<Entity> {
        let (scope, given) = (self.scope(), result.entity.as_ref());
        let (Some(key), Some(given)) = (given.and_then(|it| it.key.as_ref()), given) else {
            return Err(malformed("a result has no entity"));
        };
        let key = scope.key(key).map_err(|fault| malformed(&fault.message))?;
        let properties =
            scope.properties(&given.properties).map_err(|fault| unreadable(&key, fault))?;
        Ok(entity(key, version(result.version), marks::restore(properties)))
    }
}

fn version(number: i64) -> CommitNumber {
    CommitNumber::new(number.cast_unsigned())
}

fn unreadable(key: &Key, fault: Fault) -> Error {
    unsupported(format!("{key} has what Kindred cannot hold: {}", fault.message))
}

pub fn malformed(problem: &str) -> Error {
    service("DATA_LOSS", format!("its answer breaks the protocol: {problem}"))
}
