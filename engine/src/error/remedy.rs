//! Makes errors, tells their kinds apart, and says what to do about each.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kindred_format::catalog::Compression;
use kindred_format::index::Index;
use kindred_format::key::Key;
use kindred_format::segment::HAS_ZSTD;
use kindred_format::segment::salvage::LostRange;
use kindred_format::{FileError, space};

use super::{ClassicRule, Error, KeyBounds, Result};
use crate::fs;

/// Two actions of [`Error::Io`] whose failure leaves the disk in no known state.
pub(crate) const SYNC: &str = "sync";
pub(crate) const REPLACE: &str = "replace";

/// The problem of an [`Error::Damaged`] whose file is not there at all.
pub(crate) const MISSING: &str = "the file is missing";

/// The problems of an [`Error::Damaged`] that cost only some keys.
const LOST_RECORDS: &str = "the store's own records are lost";
const LOST_ENTITIES: &str = "entities are lost";
const LOST_ENTRIES: &str = "index entries are lost";

/// The statuses of an [`Error::Service`] that may not come again.
const PASSING_STATUSES: [&str; 4] =
    ["ABORTED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"];

fn is_out_of_space(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// What to do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Remedy {
    /// Others got in the way, or had all the file descriptors, and the same call may succeed later.
    Retry,
    /// The write may yet be made. Once the store answers again, read whether it was before repeating it.
    Check,
    /// The same call will fail in the same way.
    FixCall,
    /// Make room on the disk or under the quota, for example by deleting entities and compacting.
    /// Writing then goes on. Only a store that has [stopped](Error::Stopped) has to be reopened.
    FreeSpace,
    /// Mend the fault in the system that the message names, and reopen the store.
    Reopen,
    /// The store's files are damaged beyond what it heals itself. Close it, and run `kindred repair`.
    Repair,
    /// Use a later release of Kindred.
    Upgrade,
}

impl Error {
    /// What to do about this error. Before repeating a write, check for
    /// [`OutcomeUnknown`](Self::OutcomeUnknown), whose remedy is that of its cause, but never `Retry`.
    pub fn remedy(&self) -> Remedy {
        match self {
            Self::Conflict { .. } | Self::SettingsChanged | Self::Locked { .. } => Remedy::Retry,
            Self::OwnerUnavailable { .. } => Remedy::Retry,
            Self::Service { status, .. } if PASSING_STATUSES.contains(status) => Remedy::Retry,
            Self::QuotaExceeded { .. } => Remedy::FreeSpace,
            Self::Io { cause, .. } if is_out_of_space(cause) => Remedy::FreeSpace,
            Self::Io { .. } if self.is_shortage() => Remedy::Retry,
            Self::Io { .. } | Self::Forked => Remedy::Reopen,
            Self::OutcomeUnknown { cause }
                if cause.remedy() == Remedy::Retry || matches!(**cause, Self::Service { .. }) =>
            {
                Remedy::Check
            }
            Self::OutcomeUnknown { cause } | Self::Stopped { cause } => cause.remedy(),
            Self::Damaged { .. } => Remedy::Repair,
            Self::TooNew { .. } => Remedy::Upgrade,
            _ => Remedy::FixCall,
        }
    }

    /// Whether this is a [`Conflict`](Self::Conflict) or Datastore's `ABORTED`, after which a transaction is worth retrying.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::Service { status: "ABORTED", .. })
    }

    /// Whether a write may succeed at once if it is worked out afresh.
    pub(crate) fn is_overtaken(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::SettingsChanged)
    }

    /// Whether it tells of another commit, which has to be acknowledged before the caller hears of it.
    pub(crate) fn tells_of_a_commit(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::Duplicate { .. })
    }

    /// Whether the system ran out of something, in a call that can be made again once it has more.
    /// After a failed sync or rename, nothing says what is on the disk.
    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { action, cause, .. }
            if ![SYNC, REPLACE].contains(action)
                && (is_out_of_space(cause) || fs::is_out_of_descriptors(cause)))
    }

    /// Whether this is a [shortage](Self::is_shortage) of space.
    pub(crate) fn is_disk_full(&self) -> bool {
        self.is_shortage() && self.remedy() == Remedy::FreeSpace
    }

    /// Whether a file's bytes are wrong, or cannot be had from the disk.
    pub(crate) fn is_damage(&self) -> bool {
        let is_cut_short =
            matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::UnexpectedEof);
        matches!(self, Self::Damaged { .. }) || self.is_bad_sector() || is_cut_short
    }

    pub(crate) fn is_missing_file(&self) -> bool {
        matches!(self, Self::Damaged { problem: MISSING, .. })
    }

    /// Whether the system keeps a file that is in use from being replaced.
    pub(crate) fn is_in_use(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::ResourceBusy)
    }

    pub(crate) fn is_bad_sector(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if fs::is_bad_sector(cause))
    }

    /// Whether a read has come to keys that are [lost](Self::lost). That stops nothing else.
    pub(crate) fn is_loss(&self) -> bool {
        matches!(self, Self::Damaged { problem: LOST_RECORDS | LOST_ENTITIES | LOST_ENTRIES, .. })
    }

    /// Whether those are an index's, which a query can do without.
    pub(crate) fn is_index_loss(&self) -> bool {
        matches!(self, Self::Damaged { problem: LOST_ENTRIES, .. })
    }

    /// What a read gets that needs `range` of `file`. It names no key beyond the `prefix` that the read keeps to.
    #[cold]
    pub(crate) fn lost(file: PathBuf, range: &LostRange, prefix: &[u8]) -> Self {
        let (problem, keys) = match range.space() {
            space::ENTITIES => (LOST_ENTITIES, Some(KeyBounds::around(range, prefix).into())),
            space::INDEXES => (LOST_ENTRIES, None),
            _ => (LOST_RECORDS, None),
        };
        Self::Damaged { file, offset: range.offset, problem, keys }
    }

    /// The place and the cause of damage, without advice.
    pub(crate) fn finding(&self) -> String {
        match self {
            Self::Damaged { file, offset, problem, .. } => {
                format!("{file:?} is damaged at offset {offset}: {problem}")
            }
            other => other.to_string(),
        }
    }

    /// Whether a smaller commit might succeed.
    pub(crate) fn is_too_large(&self) -> bool {
        matches!(self, Self::CommitTooLarge) || self.is_disk_full()
    }

    #[cold]
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    /// Fails if the store in `folder` calls for a compression that this build lacks.
    pub(crate) fn require_support(compression: Compression, folder: &Path) -> Result<()> {
        if compression == Compression::None || HAS_ZSTD {
            return Ok(());
        }
        let reason = format!(
            "the store {folder:?} needs zstd, and this program was built without it; \
             turn on the feature \"zstd\" of kindred-db"
        );
        Err(Self::InvalidSettings { reason })
    }

    #[cold]
    pub(crate) fn in_file(file: &Path, error: impl Into<FileError>) -> Self {
        let file = file.to_owned();
        match error.into() {
            FileError::Damaged(damage) => {
                Self::Damaged { file, offset: damage.offset, problem: damage.problem, keys: None }
            }
            FileError::TooNew { version, required_features } => {
                Self::TooNew { file, version, required_features }
            }
        }
    }

    /// What later writes get after this fault. A shortage or a loss stops nothing.
    #[cold]
    pub(crate) fn into_stopped(self) -> Self {
        match self {
            Self::Stopped { .. } | Self::Closed | Self::ReadOnly | Self::Forked => self,
            Self::OutcomeUnknown { cause } => cause.into_stopped(),
            cause if cause.is_shortage() || cause.is_loss() => cause,
            cause => Self::Stopped { cause: cause.into() },
        }
    }

    /// The fault itself, for a caller who is left with no open store.
    #[cold]
    pub(crate) fn into_cause(self) -> Self {
        match self {
            Self::Stopped { cause } | Self::OutcomeUnknown { cause } => *cause,
            cause => cause,
        }
    }

    #[cold]
    pub(crate) fn unusable(key: &Key, reason: impl Into<String>) -> Self {
        Self::UnusableKey { key: key.clone().into(), reason: reason.into() }
    }

    #[cold]
    pub(crate) fn classic(rule: ClassicRule, key: &Key) -> Self {
        Self::ClassicRule { rule, key: Some(key.clone().into()) }
    }

    /// Why `index` cannot list `key`: for the values of `holder`, or else for having too many entries.
    #[cold]
    pub(crate) fn unlisted(key: Key, holder: Option<Key>, index: &Index) -> Self {
        match holder {
            Some(holder) => Self::Duplicate {
                key: key.into(),
                holder: holder.into(),
                index: index.clone().into(),
            },
            None => Self::TooManyIndexEntries { key: key.into(), index: index.clone().into() },
        }
    }
}

/// Takes an entity that is lost for one that is absent, as a write may that replaces it.
pub fn unless_lost<T>(found: Result<Option<T>>) -> Result<Option<T>> {
    found.or_else(|error| if error.is_loss() { Ok(None) } else { Err(error) })
}
