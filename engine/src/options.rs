//! How a store is opened.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use kindred_format::catalog::{Collation, Compression, Rules};

use crate::SettingsChange;
use crate::fs::{FileSystem, OsFileSystem};

/// What an acknowledged commit survives. After any crash a store holds a prefix of whole commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// A commit returns once it is synced, and survives a power cut. Concurrent commits share syncs.
    #[default]
    Synced,
    /// A commit returns once the operating system has it. It survives the death of the process, and
    /// a power cut only after [`Db::sync`](crate::Db::sync) or a clean close.
    Buffered,
}

/// Whether a store maps its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReadMode {
    /// Through memory mappings. The first installs a handler for `SIGBUS`, which turns a page that the disk
    /// cannot deliver into ordinary damage, and passes every other such signal to the handler before it.
    #[default]
    Mapped,
    /// With system calls alone, which is slower and needs no handler. Each segment keeps a
    /// file descriptor, and once scanned its block index, which is about 2% of its size.
    Unmapped,
}

/// The choices for opening or creating a store.
///
/// ```
/// use kindred_db::{Durability, Options, Rules};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let db = Options::new().rules(Rules::Classic).durability(Durability::Buffered).open(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) create: bool,
    pub(crate) create_new: bool,
    pub(crate) read_only: bool,
    pub(crate) exclusive: bool,
    pub(crate) owner_timeout: Duration,
    pub(crate) durability: Durability,
    pub(crate) read_mode: ReadMode,
    pub(crate) write_buffer_bytes: u64,
    pub(crate) cache_bytes: u64,
    pub(crate) quota_bytes: Option<u64>,
    pub(crate) sort_budget_bytes: u64,
    pub(crate) scrub_bytes_per_second: u64,
    pub(crate) scrub_interval: Duration,
    pub(crate) transactions: bool,
    pub(crate) max_retries: u32,
    pub(crate) settings: SettingsChange,
    pub(crate) internals: Internals,
}

/// What only tests and the offline tools change.
#[derive(Clone)]
pub(crate) struct Internals {
    pub file_system: Arc<dyn FileSystem>,
    pub segment_bytes: u64,
    pub group_slots: usize,
    /// Without threads, background work runs when a writer needs it done, or a test asks.
    pub background_threads: bool,
    pub takes_lock: bool,
}

impl fmt::Debug for Internals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            create: true,
            create_new: false,
            read_only: false,
            exclusive: false,
            owner_timeout: Duration::from_secs(10),
            durability: Durability::default(),
            read_mode: ReadMode::default(),
            write_buffer_bytes: 32 << 20,
            cache_bytes: 64 << 20,
            quota_bytes: None,
            sort_budget_bytes: 256 << 20,
            scrub_bytes_per_second: 8 << 20,
            scrub_interval: Duration::from_secs(24 * 60 * 60),
            transactions: true,
            max_retries: 32,
            settings: SettingsChange::default(),
            internals: Internals {
                file_system: Arc::new(OsFileSystem),
                segment_bytes: 64 << 20,
                group_slots: 1024,
                background_threads: true,
                takes_lock: true,
            },
        }
    }
}

impl Options {
    /// The defaults, with which [`Db::open`](crate::Db::open) opens a store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a store is created if the folder is missing or empty. The default is `true`.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Whether opening fails unless it creates the store. The default is `false`.
    pub fn create_new(self, create_new: bool) -> Self {
        Self { create_new, ..self }
    }

    /// Whether to open the store without creating or changing any file, even after a crash.
    /// Such a handle needs no permission to write, and sees what others commit.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether to keep others out. Opening then gives [`Error::Locked`](crate::Error::Locked) if the store is
    /// open elsewhere, and so do later opens. An exclusive handle that is read-only keeps out only those that
    /// write. The default is `false`.
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }

    /// How long a write waits for a sign of life from the store's [owner](crate::Db::open), before it gives
    /// [`Error::OwnerUnavailable`](crate::Error::OwnerUnavailable). The default is 10 seconds, and less
    /// than one counts as that. A read waits as long if it needs commits from a damaged log, which the owner
    /// then flushes.
    pub fn owner_timeout(self, timeout: Duration) -> Self {
        Self { owner_timeout: timeout.max(Duration::from_secs(1)), ..self }
    }

    /// What this handle's commits wait for. The default is [`Durability::Synced`].
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Whether segments, and the log of a [buffered](Durability::Buffered) store, are mapped. The default is [`ReadMode::Mapped`].
    pub fn read_mode(self, read_mode: ReadMode) -> Self {
        Self { read_mode, ..self }
    }

    /// The size in bytes at which the memory table is flushed to a segment. Up to three tables are
    /// in memory at once. The default is 32 MiB, and more than 4 GiB counts as that.
    pub fn write_buffer_bytes(self, bytes: u64) -> Self {
        Self { write_buffer_bytes: bytes, ..self }
    }

    /// The most memory in bytes that keeps recently read parts of compressed segments. Each reader
    /// also holds the part that it is in. Other segments need no cache. The default is 64 MiB.
    pub fn cache_bytes(self, bytes: u64) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// Refuses puts that would take the store's segments and log records past `bytes`. A store at
    /// its quota still reads, deletes and compacts, and needs some room beyond the quota for that.
    /// Commits that are under way together are each checked without the others.
    pub fn quota_bytes(self, bytes: u64) -> Self {
        Self { quota_bytes: Some(bytes), ..self }
    }

    /// The most memory in bytes that one query takes to sort or to group. What does not fit is read again in
    /// further passes, and past 256 of those the query fails with [`Error::SortTooLarge`](crate::Error::SortTooLarge).
    /// The default is 256 MiB, which holds about two million results.
    pub fn sort_budget_bytes(self, bytes: u64) -> Self {
        Self { sort_budget_bytes: bytes, ..self }
    }

    /// How fast the owner's background [scrub](crate::Db::scrub) reads. The default is 8 MiB, and 0 switches it off.
    pub fn scrub_bytes_per_second(self, bytes: u64) -> Self {
        Self { scrub_bytes_per_second: bytes, ..self }
    }

    /// How long after the start of one background scrub the next may start. The default is a day. Logs are
    /// checked as often, or every ten minutes if that is sooner.
    pub fn scrub_interval(self, interval: Duration) -> Self {
        Self { scrub_interval: interval, ..self }
    }

    /// With `false`, switches transactions off, for code ported from a database with global
    /// transactions. Begin, commit and rollback then do nothing, and each write applies at once.
    pub fn transactions(self, transactions: bool) -> Self {
        Self { transactions, ..self }
    }

    /// How often [`Db::transact`](crate::Db::transact) runs its closure again after a conflict.
    /// The default is 32, and contention alone rarely needs more than three.
    pub fn max_retries(self, max_retries: u32) -> Self {
        Self { max_retries, ..self }
    }

    /// The store's rules. A new store's default is [`Rules::Modern`], and an existing one keeps its own
    /// unless this is given. Classic rules then become modern, and modern ones cannot become classic.
    pub fn rules(self, rules: Rules) -> Self {
        Self { settings: self.settings.rules(rules), ..self }
    }

    /// The collation of a new store. An existing store must already have it.
    pub fn collation(self, collation: Collation) -> Self {
        Self { settings: self.settings.collation(collation), ..self }
    }

    /// The compression of the segments that are written from now on. A new store's default is none, and
    /// an existing one keeps its own unless this is given.
    pub fn compression(self, compression: Compression) -> Self {
        Self { settings: self.settings.compression(compression), ..self }
    }

    pub(crate) fn may_create(&self) -> bool {
        (self.create || self.create_new) && !self.read_only
    }
}
