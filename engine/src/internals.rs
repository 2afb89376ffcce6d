//! What Kindred's own tools need beyond the API. It carries no promise of stability.

use std::time::Duration;

use kindred_format::StoreId;
use kindred_format::entity::{Body, EncodedProperties};
use kindred_format::index::Entries;
use kindred_format::key::EncodedKey;
use kindred_format::manifest::{Manifest, SegmentRef};

use crate::api::revert::{Standing, States};
pub use crate::api::transaction::retry::transact_numbered;
pub use crate::api::writes::{Write, get_or_insert, with_deletes, with_puts};
use crate::entity::LentKey;
pub use crate::error::{DAMAGE_EVENTS, unless_lost};
pub use crate::files::head::read as read_head;
pub use crate::files::manifest::store as store_manifest;
pub use crate::files::past::{PastFile, examine as examine_past};
pub use crate::files::{Contents, FileName, Folder, Listing, OpenFile};
pub use crate::fs::{Accept, CHANNEL_PATIENCE, Channel, Listener, SharedWords};
pub use crate::fs::{Directory, File, FileSystem, LockGuard, LockMode, Mapping};
pub use crate::fs::{
    OsFileSystem, Permissions, WritableMapping, birthmark, may_park, open_to_finish, symlink,
};
pub use crate::interrupt::{check as check_interrupt, interruptible};
pub use crate::query::figures::Figures;
pub use crate::query::gql::parameters as gql_parameters;
pub use crate::query::judge::{Judge, Verdict, without_figures, without_order};
pub use crate::query::parts::{FilterParts, QueryParts, SortOrder};
pub use crate::rules::check_complete;
use crate::store::history::Writes;
pub use crate::store::history::replica::{Restoration, SegmentBytes};
use crate::store::indexing::check;
pub use crate::store::indexing::check::IndexFault;
pub use crate::store::sharing::{is_owner_silent, owner_stats};
pub use crate::store::{Condition, Expectation};
use crate::{
    Aggregate, Change, Explanation, Filter, Op, Partition, Property, Snapshot, Value, api, rules,
};
use crate::{Changes, Mutation, Point, Scope};
use crate::{
    CommitNumber, Db, Error, Index, Key, Options, Properties, Query, ReadMode, Result, Rules,
};

/// What [`typed_writes`](crate::typed_writes) needs.
pub mod model {
    pub use crate::api::model::{check_kind, encode};
}

/// Makes the errors whose variants are closed to other crates.
pub mod errors {
    use crate::{Error, Index, Key};

    pub fn unusable(key: &Key, reason: impl Into<String>) -> Error {
        Error::unusable(key, reason)
    }

    pub fn invalid_settings(reason: impl Into<String>) -> Error {
        Error::InvalidSettings { reason: reason.into() }
    }

    pub fn unsupported(reason: impl Into<String>) -> Error {
        Error::Unsupported { reason: reason.into() }
    }

    pub fn missing_index(index: Index, message: &str) -> Error {
        Error::MissingIndex { index: index.into(), message: message.to_owned() }
    }

    pub fn service(status: &'static str, message: impl Into<String>) -> Error {
        Error::Service { status, message: message.into() }
    }

    pub fn outcome_unknown(cause: Error) -> Error {
        Error::OutcomeUnknown { cause: cause.into() }
    }
}

/// A whole entity that comes from outside any store.
pub fn entity(key: Key, version: CommitNumber, properties: Properties) -> crate::Entity {
    crate::Entity { key, version, properties, selected: None }
}

/// Commits `writes`, and gives their complete keys. With only one, it also gives the new version.
pub fn write(db: &Db, writes: &[Write<'_>]) -> Result<(Vec<Key>, CommitNumber)> {
    match writes {
        [only] => db.write_one(*only).map(|(key, version)| (vec![key], version)),
        _ => Ok((db.write_all(writes)?, CommitNumber::ZERO)),
    }
}

/// The same in a transaction.
pub fn write_in(
    tx: &mut crate::Transaction,
    writes: &[Write<'_>],
) -> Result<(Vec<Key>, CommitNumber)> {
    match writes {
        [only] => tx.write_one(*only).map(|(key, version)| (vec![key], version)),
        _ => Ok((tx.write_all(writes)?, CommitNumber::ZERO)),
    }
}

/// Like [`Db::reserve_ids`], for ids that need not be next to each other.
pub fn reserve_ids(db: &Db, ids: impl Iterator<Item = i64>) -> Result<()> {
    db.store.reserve_ids(ids.map(|id| (id, id)).collect())
}

/// Fails if `change` cannot be made to the results of `query`.
pub fn check_change(change: &Change, query: &Query) -> Result<()> {
    change.check(query)
}

/// Opens a store for reading, for a caller that holds its lock already.
pub fn open_locked(folder: &Folder) -> Result<Db> {
    let mut options = Options::new().read_only(true).read_mode(ReadMode::Unmapped);
    options.internals.takes_lock = false;
    options.open_folder(folder)
}

/// What a copy of the store's data may have at most.
pub fn copy_permissions(db: &Db) -> Result<Permissions> {
    db.store.folder.copy_permissions()
}

/// How each index that is wrong differs from what the entities make.
pub fn check_indexes(db: &Db) -> Result<Vec<IndexFault>> {
    check::check_indexes(&db.snapshot()?.moment)
}

/// Each index that is kept, with the number of its entries and their bytes.
pub fn index_sizes(db: &Db) -> Result<Vec<(Index, u64, u64)>> {
    check::index_sizes(&db.snapshot()?.moment)
}

/// Checks a put as a store with `rules` would, for a tool that must not create or change a store
/// until it knows that all its input is good.
pub fn check_put(rules: Rules, key: &Key, properties: &Properties) -> Result<()> {
    rules::check_names(rules, key).and_then(|()| rules::check_entity(key, properties))
}

/// The bytes of the index entries that a put would make, or the error that it would meet for
/// having too many.
pub fn check_index_entries(db: &Db, key: &Key, properties: &Properties) -> Result<usize> {
    let view = db.store.current_view()?;
    let mut entries = Entries::default();
    // Whichever id an incomplete key gets, it is no longer than this one.
    let completed = (!key.is_complete()).then(|| key.with_id(i64::MAX)).transpose()?;
    let stored_key = completed.as_ref().unwrap_or(key).encoded();
    for index in view.indexes.kept_for(stored_key) {
        entries
            .add(index, &view.indexes.catalog.collator, stored_key, properties.body())
            .map_err(|_| Error::unlisted(key.clone(), None, &index.definition))?;
    }
    Ok(entries.iter().map(|entry| entry.key.len()).sum())
}

/// What takes the entities of a [`bulk_load`], in rising order of key.
pub type BulkPut<'a> = &'a mut dyn FnMut(&Key, Body<'_>) -> Result<()>;

/// Like [`Db::bulk_load`], for entities that are encoded already, and whose keys may lack their ids.
///
/// They must have passed [`check_put`], and their keys must not name the store's own project. Keys that get
/// ids must be in order with those ids, and cannot share a load with others of their kind and parent.
pub fn bulk_load<E: From<Error>>(
    db: &Db,
    fill: impl FnOnce(BulkPut<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let is_taken = |candidate: &Key| db.store.applied()?.has_subtree(candidate);
    let mut ids = db.store.fresh_ids();
    let loaded = db.store.bulk_load(|load| {
        fill(&mut |key, body| {
            let completed = (!key.is_complete()).then(|| ids.complete(key, is_taken));
            load.add(completed.transpose()?.as_ref().unwrap_or(key).encoded(), Some(body))
        })
    });
    loaded.map(drop)
}

/// Has `query` keep to Datastore under either collation: sums take a timestamp as its microseconds and pass
/// over other values, and no text stands for a time or is refused for spelling one.
pub fn for_server(mut query: Query) -> Query {
    query.is_for_server = true;
    query
}

/// Like [`Filter::new`], with `value` exactly as it is.
pub fn comparison(property: &str, op: Op, value: Property<'_>) -> Filter {
    Filter::comparing(property, op, value)
}

/// Like [`Snapshot::aggregate`], with the plan and what was read.
pub fn explain_aggregate(
    snapshot: &Snapshot,
    query: &Query,
    aggregates: &[Aggregate],
) -> Result<(Vec<Value<'static>>, Explanation)> {
    snapshot.with_source(query, |query, source, budget_bytes| {
        api::queries::aggregate(query, aggregates, source, budget_bytes)
    })
}

/// What `change` would make of an entity, which is nothing if it deletes it.
pub fn preview(change: &Change, key: &Key, stored: &Properties) -> Result<Option<Properties>> {
    change.check(&Query::kindless()).and_then(|()| change.applied_to(key, stored))
}

/// Deletes all that has expired, as the store does in the background.
pub fn delete_expired(db: &Db) -> Result<()> {
    db.store.delete_expired()
}

/// Whether some entity's key names `project` as another than the store's own. The store then cannot be given that id.
pub fn has_keys_of_project(db: &Db, project: &str) -> Result<bool> {
    Partition::new(project, "", "")?;
    db.store.acknowledged()?.has_keys_of_project(project)
}

/// Fails as a put would, if the store has stopped or its disk is full.
pub fn check_writable(db: &Db) -> Result<()> {
    db.store.check_room()
}

/// Whether the handle was made before a `fork`, and this is the child.
#[inline]
pub fn is_inherited(db: &Db) -> bool {
    db.store.check_process().is_err()
}

/// Whether the handle's writes wait for another.
pub fn is_guest(db: &Db) -> bool {
    db.store.is_guest()
}

/// How many commits other handles have tried, unless this is a guest, or one is under way.
pub fn foreign_commits(db: &Db) -> Option<u64> {
    db.store.foreign_commits()
}

/// Like [`Db::put_many`], and gives [`Error::Conflict`] unless each entity that comes with a version, or with
/// `None` for its absence, is still so.
pub fn put_unless_changed(
    db: &Db,
    puts: &[(Key, Properties, Option<Option<CommitNumber>>)],
) -> Result<()> {
    let writes = puts.iter().map(|(key, properties, read)| Write {
        expects: read.map(Expectation::Unchanged),
        ..Write::put(key, properties)
    });
    db.write_all(&Vec::from_iter(writes)).map(drop)
}

/// What a revert would do to one entity.
#[derive(Clone, Copy)]
pub enum Undoing {
    /// Give it its earlier properties.
    Replace,
    /// Store it again.
    PutBack,
    /// Delete it.
    Delete,
    /// Leave it, because it has changed again.
    Skip,
}

/// Shows `take` each write that [`Db::revert`] or [`Db::revert_until`] would make or skip.
pub fn preview_revert<E: From<Error>>(
    db: &Db,
    (point, until): (Point, Option<Point>),
    scope: &Scope,
    mut take: impl FnMut(Mutation, Undoing) -> Result<(), E>,
) -> Result<(), E> {
    let states = States::new(db, (point, until), scope)?;
    for difference in states.differences() {
        let mut difference = difference?;
        let standing = until.map_or(Ok(Standing::Due), |_| states.standing(db, &mut difference))?;
        let undoing = match (standing, &difference.mutation, difference.found) {
            (Standing::Done, ..) => continue,
            (Standing::Overtaken, ..) => Undoing::Skip,
            (Standing::Due, Mutation::Delete(_), _) => Undoing::Delete,
            (Standing::Due, Mutation::Put(_), Some(_)) => Undoing::Replace,
            (Standing::Due, Mutation::Put(_), None) => Undoing::PutBack,
        };
        take(difference.mutation, undoing)?;
    }
    Ok(())
}

/// The commit from which on the store can give all later ones.
pub fn start_of_changes(db: &Db) -> Result<CommitNumber> {
    db.store.start_of_changes()
}

/// The identity that the store shares with its copies.
pub fn store_id(db: &Db) -> StoreId {
    db.store.id
}

/// A whole commit, with the store's own records and index entries.
pub enum RawCommit<'a> {
    /// Its number and its payload.
    Logged(CommitNumber, &'a [u8]),
    /// It bypassed the log, and left the store so.
    Unlogged(Snapshot),
}

/// The next commit of `changes`, whatever its scope, unless none is made within `timeout`.
pub fn next_raw<'a>(
    db: &Db,
    changes: &'a mut Changes,
    timeout: Duration,
) -> Result<Option<RawCommit<'a>>> {
    let next = if changes.feed.wait(timeout)? { changes.feed.next()? } else { None };
    Ok(next.map(|(number, writes)| match writes {
        Writes::Logged(log) => RawCommit::Logged(number, log.take_payload()),
        Writes::FirstRun(moment) => {
            RawCommit::Unlogged(Snapshot::at(moment, &db.store, &db.confinement))
        }
    }))
}

/// Offers `take` each segment of a store that is as `snapshot`, and gives that store's manifest.
pub fn export<E: From<Error>>(
    db: &Db,
    snapshot: &Snapshot,
    take: impl FnMut(&SegmentRef, SegmentBytes<'_>) -> Result<(), E>,
) -> Result<Manifest, E> {
    db.store.export(&snapshot.moment, take)
}

/// Whether replay would take `payload` for a commit.
pub fn is_valid_commit(payload: &[u8]) -> bool {
    crate::files::replay::decode(std::path::Path::new(""), 0, payload).is_ok()
}

/// The entity's key and its properties, as they are stored. The key has not been checked.
#[inline]
pub fn stored_parts(entity: crate::EntityRef<'_>) -> (&[u8], Body<'_>) {
    match entity.key {
        LentKey::Given(key) => (key.encoded(), entity.body),
        LentKey::Stored { bytes, .. } => (bytes, entity.body),
    }
}
