//! The handle to a transaction.
//!
//! Its snapshot may hold commits that are applied and not yet synced, which is what lets a hot
//! group share syncs. So every way out of a transaction first waits until they are acknowledged.

pub(crate) mod retry;
mod small_map;
mod work;

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use arc_swap::Guard;
use kindred_format::CommitNumber;
use kindred_format::entity::Properties;
use kindred_format::key::Key;

use self::work::{Ended, Work};
use crate::api::writes::{self, Write};
use crate::api::{Confinement, Db, Scan, Snapshot};
use crate::commit::Priority;
use crate::meter::{Call, Timer};
use crate::query::{Query, Source};
use crate::store::{Expectation, Store};
use crate::{Entity, EntityRef, Error, Result};

/// A transaction, from [`Db::begin`] or inside [`Db::transact`].
///
/// Its reads see one snapshot plus its own writes. It takes no lock until it commits. The commit
/// applies all its writes, unless another commit has changed a group that it read or wrote, or the results of
/// one of its queries, since the snapshot. Dropping it rolls it back.
///
/// A call that fails has no effect, and the transaction stays active, unless the call is `commit`.
///
/// ```
/// # use kindred_db::{Db, Key, Properties};
/// # let folder = tempfile::tempdir()?;
/// # let db = Db::open(folder.path())?;
/// let club = Key::name("Club", "chess")?;
/// let mut tx = db.begin()?;
/// let members = tx.get(&club)?.and_then(|club| club.get_i64("members")).unwrap_or(0);
/// tx.put(&club, &Properties::new().with("members", members + 1))?;
///
/// db.put(&club, &Properties::new().with("members", 7))?;
/// assert!(tx.commit().unwrap_err().is_conflict());
/// assert!(!tx.is_active());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Transaction {
    store: Guard<Arc<Store>>,
    confinement: Confinement,
    read_only: bool,
    state: State,
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each transaction an allocation")]
enum State {
    Open(Work),
    Ended,
    /// Transactions are switched off, so each call goes straight to the store.
    Direct {
        is_active: bool,
    },
}

/// Where a call goes.
enum Mode<'a> {
    Open(&'a Store, &'a mut Work),
    Direct(&'a Arc<Store>, &'a Confinement),
}

impl Db {
    /// Begins a transaction, which is tried once. [`transact`](Self::transact) retries.
    pub fn begin(&self) -> Result<Transaction> {
        Transaction::begin(self.lend_store(), &self.confinement, false)
    }

    /// Begins a transaction that cannot write, and so never conflicts. The store's rules still say
    /// which groups it may read: a [`snapshot`](Self::snapshot) may read any.
    pub fn begin_read_only(&self) -> Result<Transaction> {
        Transaction::begin(self.lend_store(), &self.confinement, true)
    }
}

impl Transaction {
    fn begin(store: Guard<Arc<Store>>, confinement: &Confinement, read_only: bool) -> Result<Self> {
        if store.options.transactions {
            return Self::begin_real(store, confinement, read_only);
        }
        store.view()?;
        Ok(Self {
            store,
            confinement: confinement.clone(),
            read_only,
            state: State::Direct { is_active: true },
        })
    }

    /// Begins a transaction even if they are switched off.
    #[inline(always)]
    fn begin_real(
        store: Guard<Arc<Store>>,
        confinement: &Confinement,
        read_only: bool,
    ) -> Result<Self> {
        let basis = if read_only {
            store.acknowledged()?
        } else {
            store.resume_freeing_space();
            store.basis()?
        };
        let read_only = read_only || store.options.read_only;
        let state = State::Open(Work::new(basis, confinement.clone()));
        Ok(Self { store, confinement: confinement.clone(), read_only, state })
    }

    /// Applies the writes, unless the transaction has ended. The caller then [ends](Self::end) it.
    #[inline]
    fn apply(&self, priority: Priority) -> Option<(&Work, Result<CommitNumber>, Timer)> {
        let State::Open(work) = &self.state else { return None };
        let timer = self.store.meters.start(Call::Commit);
        Some((work, work.apply(&self.store, priority), timer))
    }

    /// Ends the transaction without waiting for anything, and gives what it has done unless it had ended.
    #[inline]
    fn end(&mut self) -> Option<Ended> {
        let State::Open(work) = &self.state else { return None };
        let ended = work.ended();
        self.state = State::Ended;
        Some(ended)
    }

    /// Ends the transaction, and waits for the outcome of [`apply`](Self::apply) to be one that the caller may be told.
    #[inline]
    fn conclude(&mut self, applied: Result<CommitNumber>, timer: Timer) -> Result<CommitNumber> {
        let (Ended { seen, has_writes }, store) =
            (self.end().ok_or(Error::TransactionEnded)?, &self.store);
        match applied {
            Ok(number) if has_writes => {
                store.log_writer.wait(number).map(|()| number).inspect(|_| store.meters.stop(timer))
            }
            Ok(number) => store.confirm(seen).map(|()| number),
            Err(refusal) => Err(store.confirm_refusal(refusal, seen)),
        }
    }

    /// Whether the transaction has been neither committed nor rolled back.
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Open(_) | State::Direct { is_active: true })
    }

    /// Applies all the writes or none, and ends the transaction either way.
    ///
    /// It gives the commit's number, which is the new version of each entity that was put. A
    /// transaction that wrote nothing cannot conflict, and gives the number of its snapshot.
    pub fn commit(&mut self) -> Result<CommitNumber> {
        if let Mode::Direct(..) = self.mode()? {
            self.state = State::Direct { is_active: false };
            return self.store.last_commit();
        }
        let (_, applied, timer) = self.apply(Priority::Ordinary).ok_or(Error::TransactionEnded)?;
        self.conclude(applied, timer)
    }

    /// Discards the writes, and ends the transaction if it is active. An error says that the store
    /// has stopped, and that what the transaction read may not have been stored.
    pub fn rollback(&mut self) -> Result<()> {
        if let State::Direct { is_active } = &mut self.state {
            *is_active = false;
        }
        self.end().map_or(Ok(()), |ended| self.store.confirm(ended.seen))
    }

    #[inline]
    fn mode(&mut self) -> Result<Mode<'_>> {
        match &mut self.state {
            State::Open(work) => work.check_process().map(|()| Mode::Open(&self.store, work)),
            State::Direct { .. } => Ok(Mode::Direct(&self.store, &self.confinement)),
            State::Ended => Err(Error::TransactionEnded),
        }
    }

    #[inline]
    fn writable_mode(&mut self) -> Result<Mode<'_>> {
        let read_only = self.read_only;
        self.mode().and_then(|mode| if read_only { Err(Error::ReadOnly) } else { Ok(mode) })
    }

    /// The entity under `key`, if there is one. Finding none also counts as reading its group.
    #[inline]
    pub fn get(&mut self, key: &Key) -> Result<Option<Entity>> {
        self.get_with(key, |entity| entity.to_entity())?.transpose()
    }

    /// Like [`get`](Self::get), and lends `read` the entity. See [`Db::get_with`].
    #[inline]
    pub fn get_with<T>(
        &mut self,
        key: &Key,
        read: impl FnOnce(EntityRef<'_>) -> T,
    ) -> Result<Option<T>> {
        match self.mode()? {
            Mode::Open(_, work) => work.get_with(key, read),
            Mode::Direct(store, confinement) => {
                Snapshot::of(store, confinement)?.get_with(key, read)
            }
        }
    }

    /// The entity, if any, under each of `keys`, in their order.
    pub fn get_many(
        &mut self,
        keys: impl IntoIterator<Item: Borrow<Key>>,
    ) -> Result<Vec<Option<Entity>>> {
        keys.into_iter().map(|key| self.get(key.borrow())).collect()
    }

    /// The entity under `ancestor`, if there is one, and then all its descendants. The scan has the
    /// transaction's writes until now, and later ones do not disturb it.
    pub fn scan_tree(&mut self, ancestor: &Key) -> Result<Scan> {
        match self.mode()? {
            Mode::Open(_, work) => work.scan_tree(ancestor),
            Mode::Direct(store, confinement) => {
                Snapshot::of(store, confinement)?.scan_tree(ancestor)
            }
        }
    }

    pub(super) fn with_source<T>(
        &mut self,
        query: &Query,
        run: impl FnOnce(&Query, Source, u64) -> Result<T>,
    ) -> Result<T> {
        let (query, is_read_only) = (self.confinement.query(query)?, self.read_only);
        let budget_bytes = self.store.options.sort_budget_bytes;
        let source = match self.mode()? {
            Mode::Open(_, work) => work.source_for(&query, is_read_only, budget_bytes)?,
            Mode::Direct(store, _) => store.acknowledged()?.into(),
        };
        run(&query, source, budget_bytes)
    }

    /// The version is zero unless the write has been committed.
    #[inline]
    pub(crate) fn write_one(&mut self, write: Write<'_>) -> Result<(Key, CommitNumber)> {
        match self.writable_mode()? {
            Mode::Open(store, work) => Ok((work.write(store, write)?, CommitNumber::ZERO)),
            Mode::Direct(store, confinement) => writes::commit_one(store, confinement, write),
        }
    }

    #[inline]
    fn write(&mut self, write: Write<'_>) -> Result<Key> {
        self.write_one(write).map(|(key, _)| key)
    }

    pub(crate) fn write_all(&mut self, writes: &[Write<'_>]) -> Result<Vec<Key>> {
        match self.writable_mode()? {
            Mode::Open(store, work) => work.write_all(store, writes),
            Mode::Direct(store, confinement) => writes::commit_many(store, confinement, writes),
        }
    }

    /// Creates or replaces the entity under `key`, and gives the complete key. An id is allocated
    /// at once, and is not used again if the transaction fails.
    #[inline]
    pub fn put(&mut self, key: &Key, properties: &Properties) -> Result<Key> {
        self.write(Write::put(key, properties))
    }

    /// Puts each of `entities`, and gives their complete keys in the same order.
    pub fn put_many<K: Borrow<Key>, P: Borrow<Properties>>(
        &mut self,
        entities: impl IntoIterator<Item = (K, P)>,
    ) -> Result<Vec<Key>> {
        writes::with_puts(entities, |writes| self.write_all(writes))
    }

    /// Like [`put`](Self::put), and fails with [`Error::AlreadyExists`] rather than replace.
    pub fn insert(&mut self, key: &Key, properties: &Properties) -> Result<Key> {
        self.write(Write::put(key, properties).expecting(Expectation::Absent))
    }

    /// Like [`put`](Self::put), and fails with [`Error::NotFound`] rather than create.
    pub fn update(&mut self, key: &Key, properties: &Properties) -> Result<()> {
        self.write(Write::put(key, properties).expecting(Expectation::Present)).map(drop)
    }

    /// Deletes the entity under `key`, if there is one. Its descendants stay.
    pub fn delete(&mut self, key: &Key) -> Result<()> {
        self.write(Write::delete(key)).map(drop)
    }

    /// Deletes the entity under each of `keys`.
    pub fn delete_many(&mut self, keys: impl IntoIterator<Item: Borrow<Key>>) -> Result<()> {
        writes::with_deletes(keys, |writes| self.write_all(writes)).map(drop)
    }

    /// Deletes the entity under `ancestor` and all its descendants, and says how many there were.
    pub fn delete_tree(&mut self, ancestor: &Key) -> Result<u64> {
        match self.writable_mode()? {
            Mode::Open(store, work) => work.delete_tree(store, ancestor),
            Mode::Direct(store, confinement) => {
                retry::as_one_commit(store, confinement, |tx| tx.delete_tree(ancestor))
            }
        }
    }
}

impl Drop for Transaction {
    #[inline]
    fn drop(&mut self) {
        // The failure of the log has been reported, and every later write reports it again.
        if matches!(self.state, State::Open(_)) {
            let _ = self.rollback();
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("is_active", &self.is_active()).finish_non_exhaustive()
    }
}
