//! The handle to an open store: its lifetime, its reads and its upkeep.

use std::borrow::Borrow;
use std::fmt;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use kindred_format::CommitNumber;
use kindred_format::catalog::Settings;
use kindred_format::key::Key;

use super::{Confinement, Scan, Snapshot, scan, snapshot};
use crate::files::Folder;
use crate::store::Store;
use crate::sync::Mutex;
use crate::{Entity, EntityRef, Options, Point, Result, SettingsChange, Stats};

/// An open store. Clones are cheap, share the store, and can be used from any thread.
///
/// Every write is atomic, and by default is on disk when it returns. A read sees every write that
/// has returned. Dropping the last clone closes the store; [`close`](Self::close) also reports errors.
///
/// ```
/// use kindred_db::{Db, Key, Properties};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let db = Db::open(path)?;
/// let alice = Key::name("Customer", "alice")?;
/// db.put(&alice, &Properties::new().with("city", "Oslo"))?;
/// let order = db.put(&alice.child_incomplete("Order")?, &Properties::new().with("total", 19.5))?;
///
/// assert_eq!(db.get(&alice)?.unwrap().get_str("city"), Some("Oslo"));
/// assert_eq!(db.scan_tree(&alice)?.next_back().unwrap()?.key, order);
/// db.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Db {
    pub(crate) store: Arc<Store>,
    pub(crate) confinement: Confinement,
    closer: Arc<Closer>,
}

/// Closes the store with the last `Db`. Transactions and threads hold only the store itself.
struct Closer {
    /// It is never swapped. It lends the store to transactions with no count for them to fight over.
    store: ArcSwap<Store>,
    closing: Mutex<()>,
}

impl Closer {
    fn close(&self) -> Result<()> {
        self.store.load().check_process()?;
        let _closing = self.closing.lock();
        self.store.load().close()
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        if self.store.load().check_process().is_err() {
            // The threads are the parent's, and what they were changing may be half changed.
            std::mem::forget(self.store.load_full());
        } else if let Err(error) = self.close() {
            tracing::error!(%error, "the store was not closed cleanly; the next open will recover it");
        }
    }
}

impl Options {
    /// Opens the store in the folder `path`, and recovers it if it was not closed.
    ///
    /// The handle keeps to that very folder if it is moved, and never touches another that takes its
    /// path. It serves only this process: after a `fork`, the child's calls give [`Error::Forked`](crate::Error::Forked).
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Db> {
        self.open_folder(&Folder::new(Arc::clone(&self.internals.file_system), path.as_ref())?)
    }

    pub(crate) fn open_folder(&self, folder: &Folder) -> Result<Db> {
        let store = Store::open(folder, self)?;
        let closer = Closer { store: Arc::clone(&store).into(), closing: Mutex::default() };
        Ok(Db { store, confinement: Confinement::default(), closer: Arc::new(closer) })
    }
}

impl Db {
    #[inline]
    pub(super) fn lend_store(&self) -> Guard<Arc<Store>> {
        self.closer.store.load()
    }

    /// Opens the store in the folder `path` with the default [`Options`], creating it if the folder
    /// is missing or empty.
    ///
    /// Any number of handles, in any processes, may have a store open, with the same calls and guarantees.
    /// The first is its *owner*, which changes the files. The others are *guests*, which read the files
    /// themselves and send their writes to the owner. When that closes or dies, a guest takes over.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().open(path)
    }

    /// Makes this handle's commits durable and lets go of the store, for all clones: their calls then fail with
    /// [`Error::Closed`](crate::Error::Closed). The store is closed even if this reports an error,
    /// and the next open then recovers what was acknowledged.
    ///
    /// A handle that is [bound to a namespace](Self::in_namespace) is only dropped.
    pub fn close(self) -> Result<()> {
        if self.confinement.is_bound() { Ok(()) } else { self.closer.close() }
    }

    /// The entity under `key`, if there is one.
    #[inline]
    pub fn get(&self, key: &Key) -> Result<Option<Entity>> {
        self.get_with(key, |entity| entity.to_entity())?.transpose()
    }

    /// Lends `read` the entity under `key`, if there is one, and gives what it returns. This is
    /// [`get`](Self::get) with no allocation. No lock is held meanwhile, so `read` may use the store.
    ///
    /// ```
    /// # use kindred_db::{Db, Key, Properties};
    /// # let folder = tempfile::tempdir()?;
    /// # let db = Db::open(folder.path())?;
    /// let order = db.put(&Key::id("Order", 1)?, &Properties::new().with("status", "paid"))?;
    /// let is_paid = db.get_with(&order, |order| order.get_str("status") == Some("paid"))?;
    /// assert_eq!(is_paid, Some(true));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn get_with<T>(
        &self,
        key: &Key,
        read: impl FnOnce(EntityRef<'_>) -> T,
    ) -> Result<Option<T>> {
        let (at, view) = (self.store.last_commit()?, self.store.view()?);
        let key = self.confinement.complete_key(&view.settings, key)?;
        snapshot::get_with(&view, (at, self.store.time_for_expiry(&view)), &key, read)
    }

    /// The entity, if any, under each of `keys`, in their order and from one snapshot.
    pub fn get_many(
        &self,
        keys: impl IntoIterator<Item: Borrow<Key>>,
    ) -> Result<Vec<Option<Entity>>> {
        self.snapshot()?.get_many(keys)
    }

    /// The entities whose keys are in `range`. `..` gives all, namespace by namespace.
    ///
    /// A key's descendants come after it, so they are not in a range that ends with that key.
    pub fn scan(&self, range: impl RangeBounds<Key>) -> Result<Scan> {
        let moment = self.store.acknowledged()?;
        let range = scan::between(&moment.view, &self.confinement, range)?;
        Ok(Scan::new(moment.into(), range))
    }

    /// The entity under `ancestor`, if there is one, and then all its descendants.
    pub fn scan_tree(&self, ancestor: &Key) -> Result<Scan> {
        let moment = self.store.acknowledged()?;
        let range = scan::of_tree(&moment.view, &self.confinement, ancestor)?;
        Ok(Scan::new(moment.into(), range))
    }

    /// The entities of one namespace. The default namespace is `""`.
    pub fn scan_namespace(&self, namespace: &str) -> Result<Scan> {
        self.snapshot()?.scan_namespace(namespace)
    }

    /// The store as it is now, for reads that must agree with each other.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::of(&self.store, &self.confinement)
    }

    /// The store as it was at a commit or a time, with the indexes that it had, and less what had expired by then.
    ///
    /// Beyond the last few commits that takes a [history](SettingsChange::history), or else the error is
    /// [`NotInHistory`](crate::Error::NotInHistory). It reads up to three [tables](Options::write_buffer_bytes) of commits into memory.
    pub fn snapshot_at(&self, point: impl Into<Point>) -> Result<Snapshot> {
        Ok(Snapshot::at(self.store.moment_at(point.into())?, &self.store, &self.confinement))
    }

    /// The store's folder.
    pub fn path(&self) -> &Path {
        self.store.folder.path()
    }

    /// The choices that are stored with the store.
    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::clone(&self.store.current_view()?.settings))
    }

    /// Changes stored settings, durably, and gives them all. Transactions that have already begun
    /// keep the rules that they began under.
    pub fn configure(&self, change: &SettingsChange) -> Result<Settings> {
        self.confinement.require_whole_store("the settings")?;
        self.store.configure(change)
    }

    /// Makes every write that has returned survive a power cut. Only
    /// [`Durability::Buffered`](crate::Durability::Buffered) leaves it anything to do.
    pub fn sync(&self) -> Result<()> {
        self.store.confirming_durable(|| self.store.sync())
    }

    /// Moves every write that has returned from the logs into segments. The store does this by
    /// itself as its tables fill, and on closing.
    pub fn flush(&self) -> Result<()> {
        self.store.confirming_durable(|| self.store.flush())
    }

    /// Merges all that is stored, which frees the space of deleted and overwritten entities. The
    /// store does this by itself when much can be freed. Reads and writes go on meanwhile.
    ///
    /// Afterwards no file of the store holds what had been deleted or had expired, but for those of its
    /// [history](SettingsChange::history), and those that a [feed](Self::changes) has yet to read. It works on a full disk too.
    pub fn compact(&self) -> Result<()> {
        self.store.compact()
    }

    /// Copies the store into the new or empty folder `destination`, and gives the last commit that
    /// the copy holds. Every byte is checked on the way, and the copy is a closed, durable store.
    /// It has only live data, and nobody can read it who cannot read the store. Reads, writes and
    /// compaction go on meanwhile.
    ///
    /// If entities are lost, the copy is made with all the rest, and has the same keys set aside. The call
    /// then gives the [`Error::Damaged`](crate::Error::Damaged) that names some of them.
    pub fn backup(&self, destination: impl AsRef<Path>) -> Result<CommitNumber> {
        self.confinement.require_whole_store("all that a backup copies")?;
        self.store.backup(&self.store.acknowledged()?, destination.as_ref())
    }

    /// Like [`backup`](Self::backup), of the store [as it was](Self::snapshot_at) at `point`.
    pub fn backup_at(
        &self,
        point: impl Into<Point>,
        destination: impl AsRef<Path>,
    ) -> Result<CommitNumber> {
        self.confinement.require_whole_store("all that a backup copies")?;
        self.store.backup(&self.store.moment_at(point.into())?, destination.as_ref())
    }

    /// Reads every byte of the store from the disk, at full speed, and replaces each file that is damaged. The
    /// store does this by itself, [slowly](Options::scrub_bytes_per_second). Reads and writes go on meanwhile.
    ///
    /// What it finds is no error: [`stats`](Self::stats) counts what has been healed, and what is lost.
    pub fn scrub(&self) -> Result<()> {
        self.store.scrub()
    }

    /// The store's health, size and activity.
    pub fn stats(&self) -> Result<Stats> {
        self.store.stats()
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db").field("path", &self.path()).finish_non_exhaustive()
    }
}
