//! The one error type. Each message gives the cause, the place and the way out.

mod bounds;
mod remedy;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kindred_format::CommitNumber;
use kindred_format::entity::{EntityError, RangeError};
use kindred_format::header::FORMAT_VERSION;
use kindred_format::index::Index;
use kindred_format::key::{Key, KeyError};
use kindred_format::limits::{MAX_COMMIT_BYTES, MAX_ENTITY_INDEX_BYTES, MAX_ENTITY_INDEX_ENTRIES};
use kindred_format::typed::MismatchError;

pub use self::bounds::KeyBounds;
pub(crate) use self::remedy::{MISSING, REPLACE, SYNC};
pub use self::remedy::{Remedy, unless_lost};

/// The target of the events that tell of damage, and of what is done about it.
pub const DAMAGE_EVENTS: &str = "kindred_db::damage";

/// The result of a Kindred operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. [`remedy`](Self::remedy) says what to do about it.
///
/// A write that fails has no effect, except with [`OutcomeUnknown`](Self::OutcomeUnknown).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another commit changed a group after the transaction's snapshot.
    #[error("another commit changed the entity group {group} first; retry from the start")]
    #[non_exhaustive]
    Conflict {
        /// The group's root.
        group: Box<Key>,
    },
    /// The store was given its [project id](crate::SettingsChange::project) while a transaction or a bulk
    /// load had keys that name that project.
    #[error("the store was given the project id that these keys name meanwhile; try again")]
    SettingsChanged,
    /// A key could not be built or parsed.
    #[error(transparent)]
    InvalidKey(#[from] KeyError),
    /// A timestamp or a geo point could not be built.
    #[error(transparent)]
    OutOfRange(#[from] RangeError),
    /// A key is well formed, and cannot be used in this call.
    #[error("the key {key} cannot be used: {reason}")]
    #[non_exhaustive]
    UnusableKey {
        /// The key.
        key: Box<Key>,
        /// Why not.
        reason: String,
    },
    /// An entity's properties break a rule or a limit.
    #[error("cannot store {key}: {cause}")]
    #[non_exhaustive]
    InvalidEntity {
        /// The entity's key.
        key: Box<Key>,
        /// The property and the rule.
        cause: EntityError,
    },
    /// An entity and a Rust type do not fit each other.
    #[error("{key} and the model {model} do not match: {cause}")]
    #[non_exhaustive]
    Mismatch {
        /// The entity's key.
        key: Box<Key>,
        /// The type's [`KIND`](crate::Model::KIND).
        model: &'static str,
        /// The property and the two types.
        cause: MismatchError,
    },
    /// A row or a value and a Rust type do not fit each other.
    #[error(transparent)]
    InvalidValue(#[from] MismatchError),
    /// A transaction or a batch is larger than a commit can be.
    #[error("a commit cannot take more than {MAX_COMMIT_BYTES} bytes; split it up")]
    #[non_exhaustive]
    CommitTooLarge,
    /// The call breaks a rule that only [`Rules::Classic`](crate::Rules::Classic) has.
    #[error(
        "{} breaks a classic rule: {rule}. Rules::Modern lifts it: \
         switch with Db::configure, or `kindred configure STORE --rules modern`",
        key.as_ref().map_or("the call".into(), ToString::to_string)
    )]
    #[non_exhaustive]
    ClassicRule {
        /// The rule.
        rule: ClassicRule,
        /// The key that broke it, if one did.
        key: Option<Box<Key>>,
    },
    /// A query or its cursor cannot be run.
    #[error("invalid query: {reason}")]
    #[non_exhaustive]
    InvalidQuery {
        /// Why not.
        reason: String,
    },
    /// A text is not GQL, or its parameters are not bound.
    #[error("invalid GQL at line {line}, column {column}: {reason}")]
    #[non_exhaustive]
    InvalidGql {
        /// What is wrong there.
        reason: String,
        /// The line, counted from 1.
        line: usize,
        /// The character in that line, counted from 1.
        column: usize,
        /// The same place, as a number of bytes from the start of the text.
        offset: usize,
    },
    /// A query would have to read its entities too often to keep within its [budget](crate::Options::sort_budget_bytes).
    #[error(
        "sorting or grouping the results takes far more than the budget of {budget_bytes} bytes; {}set a limit and \
         page with a cursor, or raise the sort budget",
        String::from_iter(indexes.iter().map(|index| format!("add the index {index}, ")))
    )]
    #[non_exhaustive]
    SortTooLarge {
        /// The budget.
        budget_bytes: u64,
        /// The indexes that would give the results in order.
        indexes: Vec<Index>,
    },
    /// An index cannot be declared.
    #[error("cannot create the index {index}: {reason}")]
    #[non_exhaustive]
    InvalidIndex {
        /// The index.
        index: Box<Index>,
        /// Why not.
        reason: String,
    },
    /// An entity's arrays would give it too many index entries.
    #[error(
        "with the index {index}, {key} would have more than {MAX_ENTITY_INDEX_ENTRIES} index entries, or \
         {MAX_ENTITY_INDEX_BYTES} bytes of them, since it needs one for each combination of array \
         elements; shorten its arrays, or drop the index"
    )]
    #[non_exhaustive]
    TooManyIndexEntries {
        /// The entity's key.
        key: Box<Key>,
        /// The index that takes it past the limit.
        index: Box<Index>,
    },
    /// Two entities would have the same values in a [unique](Index::unique) index.
    #[error(
        "{key} cannot have the same values as {holder} in the index {index}; change one of them"
    )]
    #[non_exhaustive]
    Duplicate {
        /// The entity that was to get the values.
        key: Box<Key>,
        /// The entity that has them.
        holder: Box<Key>,
        /// The index.
        index: Box<Index>,
    },
    /// An entity would never [expire](Index::expiry), since what it has in that property is no time.
    #[error(
        "cannot store {key}: it expires by `{property}`, which must be a time, text in ISO 8601, or null"
    )]
    #[non_exhaustive]
    InvalidExpiry {
        /// The entity's key.
        key: Box<Key>,
        /// The property.
        property: String,
    },
    /// A handle that is [bound to a namespace](crate::Db::in_namespace) was asked to reach beyond it.
    #[error(
        "this handle is bound to the namespace {namespace:?}, and cannot reach {target}; use the store's own handle"
    )]
    #[non_exhaustive]
    OutsideNamespace {
        /// The handle's namespace.
        namespace: String,
        /// What was asked for.
        target: String,
    },
    /// An insert found an entity under its key.
    #[error("{key} already exists; use put to replace it")]
    #[non_exhaustive]
    AlreadyExists {
        /// The key.
        key: Box<Key>,
    },
    /// An update found no entity under its key.
    #[error("{key} does not exist; use put to create it")]
    #[non_exhaustive]
    NotFound {
        /// The key.
        key: Box<Key>,
    },
    /// A conditional write found another version of its entity.
    #[error("{key} is not at version {expected} any more; read it again")]
    #[non_exhaustive]
    VersionMismatch {
        /// The key.
        key: Box<Key>,
        /// The version that the write asked for.
        expected: CommitNumber,
        /// The entity's version, or `None` if there is no entity.
        found: Option<CommitNumber>,
    },
    /// The transaction has already been committed or rolled back.
    #[error("the transaction has already ended; begin another")]
    TransactionEnded,
    /// The store or the transaction is read-only.
    #[error("cannot write through a store or a transaction that was opened read-only")]
    ReadOnly,
    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
    /// The handle was made before a `fork`, and this is the child.
    #[error(
        "this handle was inherited through fork, and only the parent can use it; \
         open the store again in this process"
    )]
    Forked,
    /// Only a language binding can have a call end so.
    #[doc(hidden)]
    #[error("the call was interrupted")]
    Interrupted,
    /// The options, or a change to the settings, cannot be honoured.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidSettings {
        /// Why not.
        reason: String,
    },
    /// Every id that can be allocated has been allocated or reserved.
    #[error("no ids are left to allocate; give the entity a name or an id of your own")]
    IdsExhausted,
    /// The write would take the store past its [quota](crate::Options::quota_bytes).
    #[error(
        "the store uses {used_bytes} bytes, and {write_bytes} more would pass its quota of {quota_bytes}; \
         delete entities and compact, or raise the quota"
    )]
    #[non_exhaustive]
    QuotaExceeded {
        /// The size of the store.
        used_bytes: u64,
        /// The size of the write.
        write_bytes: u64,
        /// The quota.
        quota_bytes: u64,
    },
    /// The store is open elsewhere, and one of the two is [exclusive](crate::Options::exclusive) or a repair.
    #[error(
        "the store {path:?} is in use by another process or handle, and one of the two needs it alone; \
         close the other first"
    )]
    #[non_exhaustive]
    Locked {
        /// The store's folder.
        path: PathBuf,
    },
    /// The store cannot give an earlier state, or the commits after one. It keeps no [history](crate::SettingsChange::history)
    /// that far back, or never had that state, as after a restore. A follower has to start from a new snapshot.
    #[error("the store {path:?} {reason}")]
    #[non_exhaustive]
    NotInHistory {
        /// The store's folder.
        path: PathBuf,
        /// What it lacks, and what it has.
        reason: String,
    },
    /// The process that makes the store's changes has not made this one. Reads go on. The message gives its
    /// process id, if that is known.
    #[error("the owner of the store {path:?} {reason}")]
    #[non_exhaustive]
    OwnerUnavailable {
        /// The store's folder.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
    /// There is no store at the path, and none was created.
    #[error("{path:?} is not a Kindred store: {reason}")]
    #[non_exhaustive]
    NotAStore {
        /// The path.
        path: PathBuf,
        /// What is there instead.
        reason: String,
    },
    /// A new store was asked for where there already is one.
    #[error("{path:?} already holds a store; choose a new or empty folder")]
    #[non_exhaustive]
    StoreExists {
        /// The store's folder.
        path: PathBuf,
    },
    /// A file is intact, and was written by a later release.
    #[error(
        "{file:?} has a newer format (version {version}, required features {required_features:#x}) \
         than this release reads (version {FORMAT_VERSION}); upgrade Kindred"
    )]
    #[non_exhaustive]
    TooNew {
        /// The file.
        file: PathBuf,
        /// Its format version.
        version: u32,
        /// The features that it requires.
        required_features: u32,
    },
    /// A file's bytes are not what was written, and no parity or twin gives them back.
    #[error("{}", describe_damage(file, *offset, problem, keys.as_deref()))]
    #[non_exhaustive]
    Damaged {
        /// The file.
        file: PathBuf,
        /// Where the damaged structure starts.
        offset: u64,
        /// What is wrong there.
        problem: &'static str,
        /// The range in which entities are lost, if that is why the call failed. The rest of the store works.
        keys: Option<Box<KeyBounds>>,
    },
    /// The operating system refused a call.
    #[error("cannot {action} {path:?}: {cause}")]
    #[non_exhaustive]
    Io {
        /// What was being done.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// Cloud Datastore cannot do what a call of `kindred-cloud` asks, or would answer it otherwise than a store.
    #[error("not on Datastore: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What it is, and the way out.
        reason: String,
    },
    /// Cloud Datastore needs an index for a query.
    #[error(
        "Datastore needs an index for this query; add this to index.yaml, and deploy that with \
         `gcloud datastore indexes create`:\n{}It says: {message}",
        index.to_yaml()
    )]
    #[non_exhaustive]
    MissingIndex {
        /// The index.
        index: Box<Index>,
        /// Datastore's own words.
        message: String,
    },
    /// A request to Cloud Datastore failed, after any retries.
    #[error("a request to Datastore failed with {status}: {message}")]
    #[non_exhaustive]
    Service {
        /// The name of Google's status code, such as `PERMISSION_DENIED`. A network's fault is `UNAVAILABLE`.
        status: &'static str,
        /// The cause.
        message: String,
    },
    /// Writing or syncing a commit failed, or Datastore's answer to it was lost. It may be there once the store
    /// takes writes again, or when it is next opened.
    #[error("{cause}; whether the commit was stored is unknown{}", match **cause {
        Self::Service { .. } => ", so read what it was to write before you repeat it",
        _ => " until the store takes writes again or is reopened",
    })]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The fault.
        cause: Box<Error>,
    },
    /// An earlier fault stopped all writing. Reads go on.
    #[error("the store takes no writes until it is reopened, because of an earlier fault: {cause}")]
    #[non_exhaustive]
    Stopped {
        /// The fault.
        cause: Box<Error>,
    },
}

fn describe_damage(file: &Path, offset: u64, problem: &str, keys: Option<&KeyBounds>) -> String {
    let place = format!("{file:?} is damaged at offset {offset}: {problem}");
    match keys {
        Some(keys) => format!(
            "{place} in {keys}; `kindred verify` lists all that is lost, and `kindred repair --from` or `kindred import --lost` restores it from a replica or an export"
        ),
        None => format!("{place}; run `kindred verify` and then `kindred repair` on the store"),
    }
}

/// A restriction of [`Rules::Classic`](crate::Rules::Classic).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ClassicRule {
    /// A name may not begin with a digit.
    #[error("a name may not begin with a digit (Key::escape_name makes any text legal)")]
    NameStartsWithDigit,
    /// A transaction stays in one entity group.
    #[error("a transaction stays in one entity group")]
    OneGroup,
    /// A transaction creates or updates an entity at most once.
    #[error("a transaction cannot create or update the same entity twice")]
    OneWritePerEntity,
    /// A transaction cannot run a query.
    #[error("a transaction cannot run a query")]
    NoQueries,
}
