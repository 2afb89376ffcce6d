//! Reads either store of a migration in key order, and writes to the destination.

use std::cmp::Ordering;
use std::thread;
use std::time::Instant;

use kindred_db::internals::errors::unusable;
use kindred_db::internals::{Write, check_put};
use kindred_db::{Entity, Error, Mutation, Query, Remedy, Result, Snapshot};

use super::Outcome;
use super::pace::Pace;
use crate::query::OwnWrites;
use crate::remote::notes::{self, Survey};
use crate::remote::{Atomicity, Reader};
use crate::store::Place;
use crate::{Results, Store};

pub const BATCH_LEN: usize = 500;
const BATCH_BYTES: usize = 2 << 20;

/// How many batches are under way at once.
pub const LANES: usize = 4;

type Entities = Box<dyn Iterator<Item = Result<Entity>>>;

pub enum Side {
    Local(Snapshot),
    Remote(Reader),
}

impl Side {
    pub fn latest(store: &Store) -> Result<Self> {
        match &store.0 {
            Place::Local(db) => db.snapshot().map(Self::Local),
            Place::Remote(remote) => Ok(Self::Remote(remote.latest())),
        }
    }

    /// As it is now, whatever is written later.
    pub fn pinned(store: &Store) -> Result<Self> {
        let Place::Remote(remote) = &store.0 else { return Self::latest(store) };
        let reader = remote.snapshot();
        reader.lookup(&[super::marker()?]).map(|_| Self::Remote(reader))
    }

    /// `None` if it cannot tell, as Google's emulator cannot.
    pub fn namespaces(&self) -> Result<Option<Vec<String>>> {
        let reader = match self {
            Self::Local(snapshot) => return snapshot.namespaces().map(Some),
            Self::Remote(reader) => reader,
        };
        let name =
            |entity: Result<Entity>| Ok(entity?.key.as_name().unwrap_or_default().to_owned());
        match run(reader, &Query::kind("__namespace__").keys_only())
            .and_then(|all| all.map(name).collect())
        {
            Err(Error::Service { status: "INVALID_ARGUMENT", .. })
                if reader.remote.is_emulated() =>
            {
                Ok(None)
            }
            listed => listed.map(Some),
        }
    }

    pub fn scan(&self, namespace: &str) -> Result<Entities> {
        match self {
            Self::Local(snapshot) => Ok(Box::new(snapshot.scan_namespace(namespace)?)),
            Self::Remote(reader) => run(reader, &Query::kindless().namespace(namespace)),
        }
    }

    /// At least the entities of `namespaces`. Of a local store it is all, with those of other projects and databases.
    pub fn all(
        &self,
        namespaces: impl IntoIterator<Item = String>,
    ) -> impl Iterator<Item = Result<Entity>> {
        let scans: Box<dyn Iterator<Item = Result<Entities>>> = match self {
            Self::Local(snapshot) => {
                Box::new([snapshot.scan(..).map(|scan| Box::new(scan) as Entities)].into_iter())
            }
            Self::Remote(_) => {
                Box::new(Vec::from_iter(namespaces).into_iter().map(|it| self.scan(&it)))
            }
        };
        scans.flat_map(|scan| scan.unwrap_or_else(|error| Box::new([Err(error)].into_iter())))
    }

    /// Whether `found`, from this side, is what writing `entity` there gives.
    fn holds(&self, found: &Entity, entity: &Entity) -> bool {
        // A key that names the database's own project comes back without it.
        found.properties == entity.properties
            || match self {
                Self::Local(_) => false,
                Self::Remote(reader) => {
                    let encode = |it: &Entity| {
                        reader
                            .remote
                            .encode(&it.key, it)
                            .ok()
                            .map(|it| prost::Message::encode_to_vec(&it))
                    };
                    encode(found).is_some_and(|bytes| Some(bytes) == encode(entity))
                }
            }
    }
}

fn run(reader: &Reader, query: &Query) -> Result<Entities> {
    Ok(Box::new(Results::remote(reader.clone(), query, OwnWrites::new())?))
}

pub enum Finding {
    Same(Entity),
    /// What makes the destination as the source is.
    Differs(Mutation),
}

/// One for each key that either has in `namespace`.
pub fn differences<'a>(
    source: &Side,
    destination: &'a Side,
    namespace: &str,
) -> Result<impl Iterator<Item = Result<Finding>> + use<'a>> {
    let (mut wanted, mut found) =
        (source.scan(namespace)?.peekable(), destination.scan(namespace)?.peekable());
    Ok(std::iter::from_fn(move || {
        let order = match (wanted.peek(), found.peek()) {
            (Some(Ok(wanted)), Some(Ok(found))) => wanted.key.cmp(&found.key),
            (None, _) | (_, Some(Err(_))) => Ordering::Greater,
            _ => Ordering::Less,
        };
        Some(match order {
            Ordering::Less => wanted.next()?.map(|entity| Finding::Differs(Mutation::Put(entity))),
            Ordering::Greater => {
                found.next()?.map(|entity| Finding::Differs(Mutation::Delete(entity.key)))
            }
            Ordering::Equal => {
                let (wanted, found) = (wanted.next()?.ok()?, found.next()?.ok()?);
                Ok(match destination.holds(&found, &wanted) {
                    true => Finding::Same(wanted),
                    false => Finding::Differs(Mutation::Put(wanted)),
                })
            }
        })
    }))
}

/// Fails if `destination` would refuse `entity`, or if the walk would not come to it.
pub fn check(destination: &Store, entity: &Entity) -> Result<()> {
    let (key, partition) = (&entity.key, entity.key.partition());
    if !partition.project().is_empty() || !partition.database().is_empty() {
        let reason = "it is of another project or database than the store's own; move those with export and import";
        return Err(unusable(key, reason));
    } else if key.namespace() == notes::NAMESPACE {
        return Err(unusable(
            key,
            "its namespace is Kindred's own on Datastore; if the client wrote it through `kindred serve`, migrate from that URL",
        ));
    }
    match &destination.0 {
        Place::Local(db) => check_put(db.settings()?.rules, key, entity),
        Place::Remote(remote) => remote.encode(key, entity).map(drop),
    }
}

/// Repeats `write` even if its answer is lost, since it sets entities whole and nothing else writes there.
pub fn persistently(store: &Store, write: impl Fn() -> Result<()>) -> Result<()> {
    let Place::Remote(remote) = &store.0 else { return write() };
    let mut backoff = remote.backoff();
    loop {
        match write() {
            Err(error)
                if matches!(error.remedy(), Remedy::Check | Remedy::Retry)
                    && backoff.may_retry() => {}
            outcome => return outcome,
        }
    }
}

/// Gathers mutations into batches. Between two flushes no key may come twice.
pub struct Writer<'a> {
    store: &'a Store,
    pace: Pace,
    batches: Vec<Vec<Mutation>>,
    last_batch_bytes: usize,
    /// Of the entities that the destination has already, perhaps from a client that writes no notes.
    kept: Survey,
    pub outcome: Outcome,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a Store, pace: Pace) -> Self {
        Self {
            store,
            pace,
            batches: Vec::new(),
            last_batch_bytes: 0,
            kept: Survey::default(),
            outcome: Outcome::default(),
        }
    }

    pub fn keep(&mut self, entity: &Entity) -> Result<()> {
        self.kept.add(&entity.key, entity);
        if self.kept.len() < BATCH_LEN { Ok(()) } else { self.flush() }
    }

    /// Says whether it has had to flush.
    pub fn add(&mut self, mutation: Mutation) -> Result<bool> {
        let size_bytes = match &mutation {
            Mutation::Put(entity) => {
                check(self.store, entity)?;
                self.outcome.written += 1;
                kindred_format::entity::datastore_bytes(Some(&entity.key), entity)
            }
            Mutation::Delete(key) => {
                self.outcome.deleted += 1;
                kindred_format::entity::datastore_key_bytes(key)
            }
        };
        let has_room = self.batches.last().is_some_and(|last| last.len() < BATCH_LEN)
            && self.last_batch_bytes + size_bytes <= BATCH_BYTES;
        let must_flush = !has_room && self.batches.len() == LANES;
        if must_flush {
            self.flush()?;
        }
        match self.batches.last_mut().filter(|_| has_room) {
            Some(last) => last.push(mutation),
            None => {
                self.batches.push(vec![mutation]);
                self.last_batch_bytes = 0;
            }
        }
        self.last_batch_bytes += size_bytes;
        Ok(must_flush)
    }

    pub fn flush(&mut self) -> Result<()> {
        let kept = std::mem::take(&mut self.kept);
        if let Place::Remote(remote) = &self.store.0 {
            persistently(self.store, || remote.note(&kept))?;
        }
        let (store, now, batches) = (self.store, Instant::now(), std::mem::take(&mut self.batches));
        thread::scope(|scope| {
            let lanes = Vec::from_iter(batches.iter().map(|batch| {
                let delay = self.pace.book(batch.len(), now);
                scope.spawn(move || {
                    thread::sleep(delay);
                    persistently(store, || write(store, batch))
                })
            }));
            lanes.into_iter().try_for_each(|lane| {
                lane.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }
}

fn write(store: &Store, batch: &[Mutation]) -> Result<()> {
    // First, so that an entity which is there has had its id reserved.
    store
        .reserve_ids(batch.iter().filter(|it| matches!(it, Mutation::Put(_))).map(Mutation::key))?;
    let writes = Vec::from_iter(batch.iter().map(|mutation| match mutation {
        Mutation::Put(entity) => Write::put(&entity.key, entity),
        Mutation::Delete(key) => Write::delete(key),
    }));
    match &store.0 {
        Place::Local(_) => store.write(&writes).map(drop),
        Place::Remote(remote) => remote.write(&writes, Atomicity::OneByOne).map(drop),
    }
}
