//! Reads and writes, which are the same calls on a store, a snapshot and a transaction.

use std::cell::{Cell, RefCell};
use std::ops::Bound as Limit;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use kindred_db::{CommitNumber, Db, Entity, Error, Key, Options, Point, Properties};
use kindred_db::{Snapshot, Transaction};
use kindred_format::entity::quantity;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::calls::{Detached, Failure, Result, call, guarded, misuse};
use crate::from_python::{to_properties, with_listed};
use crate::key::PyKey;
use crate::link::{Choices, Link, Reach, given};
use crate::query::PyQuery;
use crate::results::Results;
use crate::rows::Rows;
use crate::times;
use crate::to_python::row_to_python;

enum Target {
    Store(Reach),
    Snapshot(ArcSwapOption<Snapshot>),
    /// It is only ever tried, so nobody waits for it.
    Transaction(Box<Mutex<Option<Transaction>>>),
}

#[pyclass(module = "kindred._native", frozen)]
pub struct Handle(Detached<Target>);

thread_local! {
    /// The stores whose `transact` this thread is in.
    static TRANSACTING: RefCell<Vec<Arc<Link>>> = const { RefCell::new(Vec::new()) };
}

/// Makes the same call on a store or a transaction, without the GIL.
macro_rules! write_on {
    ($handle:expr, $py:expr, |$it:ident| $work:expr) => {
        call($py, || match &*$handle.0 {
            Target::Transaction(_) => $handle.with_transaction(|$it| Ok($work?)),
            _ => $handle.db_to_write().and_then(|$it| Ok($work?)),
        })
    };
}

/// The same, or on a snapshot.
macro_rules! read_on {
    ($handle:expr, $py:expr, |$it:ident| $work:expr) => {
        call($py, || match &*$handle.0 {
            Target::Store(reach) => reach.with_db(|$it| Ok($work?)),
            Target::Snapshot(own) => {
                own.load().as_deref().ok_or_else(closed_snapshot).and_then(|$it| Ok($work?))
            }
            Target::Transaction(_) => $handle.with_transaction(|$it| Ok($work?)),
        })
    };
}

fn closed_snapshot() -> Failure {
    misuse("the snapshot is closed; take another")
}

/// A commit's number, or a time.
pub fn to_point(point: &Bound<'_, PyAny>) -> Result<Point> {
    let Some(time) = times::to_property(point)? else {
        return Ok(CommitNumber::new(point.extract()?).into());
    };
    let refusal = || misuse(format!("{point} names no moment; give a datetime with a time zone"));
    let has_zone = matches!(times::Time::of(&time), Some(times::Time::Moment(_)));
    let nanos = quantity::nanos_of(&time).filter(|_| has_zone).ok_or_else(refusal)?;
    Ok(kindred_db::Timestamp::from_unix_micros(nanos.div_euclid(1000) as i64)
        .map_err(misuse)?
        .into())
}

pub fn entity_to_python(py: Python<'_>, entity: Entity) -> Result<Bound<'_, PyDict>> {
    row_to_python(py, (&entity).into())
}

fn to_keys(keys: &Bound<'_, PyAny>) -> PyResult<Vec<Key>> {
    keys.try_iter()?.map(|key| Ok(key?.cast::<PyKey>()?.get().0.clone())).collect()
}

impl From<Snapshot> for Handle {
    fn from(snapshot: Snapshot) -> Self {
        Self(Target::Snapshot(ArcSwapOption::from_pointee(snapshot)).into())
    }
}

impl Handle {
    fn of(link: Link) -> Self {
        Self(Target::Store(Reach { link: link.into(), namespace: None }).into())
    }

    fn of_transaction(transaction: Option<Transaction>) -> Self {
        Self(Target::Transaction(Mutex::new(transaction).into()).into())
    }

    pub fn reach(&self) -> Result<&Reach> {
        if let Target::Store(reach) = &*self.0 { Ok(reach) } else { Err(Error::ReadOnly.into()) }
    }

    pub fn db(&self) -> Result<Arc<Db>> {
        self.reach()?.db()
    }

    /// A write beside the thread's own transaction would be made again at each attempt, and stay if that failed.
    fn db_to_write(&self) -> Result<Arc<Db>> {
        let link = &self.reach()?.link;
        match TRANSACTING.with_borrow(|all| all.iter().any(|other| other.path == link.path)) {
            true => Err(misuse("this thread is in a transaction on the store; write through that")),
            false => self.db(),
        }
    }

    fn own_snapshot(&self) -> Result<Arc<Snapshot>> {
        let Target::Snapshot(snapshot) = &*self.0 else {
            return self.db()?.snapshot().map(Arc::new).map_err(Into::into);
        };
        snapshot.load_full().ok_or_else(closed_snapshot)
    }

    fn with_slot<T>(&self, work: impl FnOnce(&mut Option<Transaction>) -> Result<T>) -> Result<T> {
        let Target::Transaction(slot) = &*self.0 else {
            return Err(Error::TransactionEnded.into());
        };
        let in_use = |_| misuse("the transaction is in use by another thread; give each its own");
        work(&mut *slot.try_lock().map_err(in_use)?)
    }

    fn with_transaction<T>(&self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.with_slot(|slot| work(slot.as_mut().ok_or(Error::TransactionEnded)?))
    }
}

#[pymethods]
impl Handle {
    #[staticmethod]
    fn open(
        py: Python<'_>,
        path: PathBuf,
        choices: Choices,
        create: bool,
        rules: Option<&str>,
    ) -> Result<Self> {
        let (options, rules) =
            (choices.options()?, rules.map(str::parse).transpose().map_err(misuse)?);
        let first = given(options.clone().create(create), rules, Options::rules);
        call(py, || Ok(Link::with(first.open(path)?, options))).map(Self::of)
    }

    /// One that opens the store at its first call.
    #[staticmethod]
    fn unopened(path: PathBuf, store_id: u128, choices: Choices) -> Result<Self> {
        Ok(Self::of(Link::new(path, store_id, choices.options()?)))
    }

    #[staticmethod]
    fn closed() -> Result<Self> {
        let link = Link::new(PathBuf::new(), 0, Options::new());
        link.close().map(|()| Self::of(link))
    }

    #[getter]
    fn address(&self) -> Result<(PathBuf, u128)> {
        self.reach().map(|reach| (reach.link.path.clone(), reach.link.store_id))
    }

    fn in_namespace(&self, namespace: String) -> Result<Self> {
        let Reach { link, namespace: own } = self.reach()?.clone();
        kindred_db::Partition::new("", "", &namespace).map_err(misuse)?;
        if let Some(own) = own.filter(|own| *own != namespace) {
            return Err(misuse(format!(
                "this handle is bound to the namespace {own:?}; use the store's own"
            )));
        }
        Ok(Self(Target::Store(Reach { link, namespace: Some(namespace) }).into()))
    }

    /// Closes a store or a snapshot, and rolls a transaction back.
    fn close(&self, py: Python<'_>) -> Result<()> {
        call(py, || match &*self.0 {
            Target::Store(reach) => reach.link.close(),
            Target::Snapshot(snapshot) => {
                snapshot.store(None);
                Ok(())
            }
            Target::Transaction(_) => {
                self.with_slot(|slot| Ok(slot.as_mut().map_or(Ok(()), Transaction::rollback)?))
            }
        })
    }

    /// The entity under `key`, if there is one.
    fn get<'py>(&self, py: Python<'py>, key: &PyKey) -> Result<Option<Bound<'py, PyDict>>> {
        thread_local!(static SPARE: Cell<Rows> = Cell::default());
        const MAX_SPARE_BYTES: usize = 64 << 10;
        let mut found = SPARE.try_with(Cell::take).unwrap_or_default();
        read_on!(self, py, |it| it.get_with(&key.0, |entity| found.push(entity)))?;
        let entity = found.get(0).map(|row| row_to_python(py, row)).transpose();
        if found.size_bytes() <= MAX_SPARE_BYTES {
            found.clear();
            let _ = SPARE.try_with(|spare| spare.set(found));
        }
        entity
    }

    fn get_many<'py>(&self, keys: &Bound<'py, PyAny>) -> Result<Vec<Option<Bound<'py, PyDict>>>> {
        let (py, keys) = (keys.py(), to_keys(keys)?);
        let found = read_on!(self, py, |it| it.get_many(&keys))?.into_iter();
        found.map(|entity| entity.map(|entity| entity_to_python(py, entity)).transpose()).collect()
    }

    fn scan(
        &self,
        py: Python<'_>,
        start: Option<&PyKey>,
        stop: Option<&PyKey>,
        reverse: bool,
    ) -> Result<Results> {
        let start = start.map_or(Limit::Unbounded, |key| Limit::Included(&key.0));
        let range = (start, stop.map_or(Limit::Unbounded, |key| Limit::Excluded(&key.0)));
        let scan = call(py, || Ok(self.own_snapshot()?.scan(range)?))?;
        Ok(Results::of_scan(scan, reverse))
    }

    fn scan_tree(&self, py: Python<'_>, ancestor: &PyKey, reverse: bool) -> Result<Results> {
        Ok(Results::of_scan(read_on!(self, py, |it| it.scan_tree(&ancestor.0))?, reverse))
    }

    fn query(&self, py: Python<'_>, query: &PyQuery) -> Result<Results> {
        let query = query.to_read()?;
        let parts = query.parts();
        match parts.figures.is_empty() && parts.group_by.is_empty() {
            true => Ok(Results::of_query(read_on!(self, py, |it| it.query(query))?, &parts)),
            false => Ok(Results::of_rows(read_on!(self, py, |it| it.rows(query))?)),
        }
    }

    fn count(&self, py: Python<'_>, query: &PyQuery) -> Result<u64> {
        let query = query.to_read()?;
        read_on!(self, py, |it| it.count(query))
    }

    fn explain(&self, py: Python<'_>, query: &PyQuery) -> Result<String> {
        let query = query.to_read()?;
        Ok(read_on!(self, py, |it| it.explain(query))?.to_string())
    }

    fn execute(&self, py: Python<'_>, statement: &PyQuery) -> Result<u64> {
        let (query, change) = statement.to_change()?;
        write_on!(self, py, |it| it.change(query, change))
    }

    fn put(&self, key: &PyKey, entity: &Bound<'_, PyAny>) -> Result<PyKey> {
        let properties = to_properties(entity, 0)?;
        write_on!(self, entity.py(), |it| it.put(&key.0, &properties)).map(PyKey)
    }

    fn insert(&self, key: &PyKey, entity: &Bound<'_, PyAny>) -> Result<PyKey> {
        let properties = to_properties(entity, 0)?;
        write_on!(self, entity.py(), |it| it.insert(&key.0, &properties)).map(PyKey)
    }

    fn update(&self, key: &PyKey, entity: &Bound<'_, PyAny>) -> Result<()> {
        let properties = to_properties(entity, 0)?;
        write_on!(self, entity.py(), |it| it.update(&key.0, &properties))
    }

    fn put_if_version(&self, key: &PyKey, entity: &Bound<'_, PyAny>, version: u64) -> Result<u64> {
        let (properties, version) = (to_properties(entity, 0)?, CommitNumber::new(version));
        call(entity.py(), || {
            Ok(self.db_to_write()?.put_if_version(&key.0, &properties, version)?.get())
        })
    }

    fn get_or_insert<'py>(
        &self,
        key: &PyKey,
        entity: &Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyDict>> {
        let (py, properties) = (entity.py(), to_properties(entity, 0)?);
        entity_to_python(
            py,
            call(py, || Ok(self.db_to_write()?.get_or_insert_with(&key.0, || properties)?))?,
        )
    }

    fn put_many<'py>(&self, pairs: &Bound<'py, PyAny>) -> Result<Bound<'py, PyList>> {
        type Pair<'py> = (Bound<'py, PyKey>, Bound<'py, PyAny>);
        let py = pairs.py();
        let pairs =
            pairs.try_iter()?.map(|pair| pair?.extract()).collect::<PyResult<Vec<Pair<'py>>>>()?;
        // A batch is quicker, and takes the keys as they are.
        let is_final = |(key, _): &Pair<'_>| key.get().0.is_complete();
        if matches!(&*self.0, Target::Store(Reach { namespace: None, .. }))
            && pairs.iter().all(is_final)
        {
            let mut batch = Batch::default();
            pairs.iter().try_for_each(|(key, entity)| batch.put(key.get(), entity))?;
            self.write(py, &mut batch)?;
            return Ok(PyList::new(py, pairs.into_iter().map(|(key, _)| key))?);
        }
        let converted =
            pairs.iter().map(|(key, entity)| Ok((key.get().0.clone(), to_properties(entity, 0)?)));
        let all = converted.collect::<Result<Vec<(Key, Properties)>>>()?;
        Ok(PyList::new(py, write_on!(self, py, |it| it.put_many(all))?.into_iter().map(PyKey))?)
    }

    fn write(&self, py: Python<'_>, batch: &mut Batch) -> Result<u64> {
        call(py, || Ok(self.db_to_write()?.write(&mut batch.0)?.get()))
    }

    fn delete_many(&self, keys: &Bound<'_, PyAny>) -> Result<()> {
        let (py, keys) = (keys.py(), to_keys(keys)?);
        write_on!(self, py, |it| it.delete_many(&keys))
    }

    fn delete_if_version(&self, py: Python<'_>, key: &PyKey, version: u64) -> Result<()> {
        call(py, || {
            Ok(self.db_to_write()?.delete_if_version(&key.0, CommitNumber::new(version))?)
        })
    }

    fn delete_tree(&self, py: Python<'_>, ancestor: &PyKey) -> Result<u64> {
        write_on!(self, py, |it| it.delete_tree(&ancestor.0))
    }

    fn delete_kind(&self, py: Python<'_>, kind: &str) -> Result<u64> {
        call(py, || Ok(self.db_to_write()?.delete_kind("", kind)?))
    }

    fn allocate_ids(&self, py: Python<'_>, key: &PyKey, count: usize) -> Result<Vec<PyKey>> {
        call(py, || Ok(self.db()?.allocate_ids(&key.0, count)?.into_iter().map(PyKey).collect()))
    }

    fn snapshot(&self, py: Python<'_>, at: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let point = at.map(to_point).transpose()?;
        let take = |db: Arc<Db>| point.map_or_else(|| db.snapshot(), |point| db.snapshot_at(point));
        call(py, || Ok(take(self.db()?)?)).map(Self::from)
    }

    fn last_commit(&self, py: Python<'_>) -> Result<u64> {
        call(py, || Ok(self.own_snapshot()?.last_commit().get()))
    }

    fn begin(&self, py: Python<'_>) -> Result<Self> {
        call(py, || Ok(Some(self.db_to_write()?.begin()?))).map(Self::of_transaction)
    }

    fn is_active(&self) -> Result<bool> {
        self.with_slot(|slot| Ok(slot.as_ref().is_some_and(Transaction::is_active)))
    }

    fn commit(&self, py: Python<'_>) -> Result<u64> {
        call(py, || self.with_transaction(|transaction| Ok(transaction.commit()?.get())))
    }

    /// Lends `work` a handle to each attempt, which has ended once that returns.
    ///
    /// No object is dropped without the GIL. That would take a lock of pyo3's, which a child that is forked meanwhile finds held.
    fn transact(&self, py: Python<'_>, work: Py<PyAny>) -> Result<Option<Py<PyAny>>> {
        let mut last_outcome = None;
        call(py, || {
            let (db, link) = (self.db_to_write()?, &self.reach()?.link);
            db.transact(|transaction| {
                let mut ended = db.begin_read_only()?;
                ended.rollback()?;
                let lent = Self::of_transaction(Some(std::mem::replace(transaction, ended)));
                Python::attach(|py| {
                    let lent = Py::new(py, lent)?;
                    TRANSACTING.with_borrow_mut(|all| all.push(Arc::clone(link)));
                    let outcome = py.check_signals().and_then(|()| work.call1(py, (&lent,)));
                    TRANSACTING.with_borrow_mut(Vec::pop);
                    let taken_back = lent
                        .get()
                        .with_slot(|slot| slot.take().ok_or(Error::TransactionEnded.into()));
                    *transaction = taken_back?;
                    last_outcome = Some(outcome?);
                    Ok::<_, Failure>(())
                })
            })
        })?;
        Ok(last_outcome)
    }
}

#[pyclass(module = "kindred._native")]
#[derive(Default)]
pub struct Batch(kindred_db::Batch);

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn put(&mut self, key: &PyKey, entity: &Bound<'_, PyAny>) -> Result<()> {
        guarded(|| with_listed(entity, 0, |listed| Ok(self.0.put_values(&key.0, listed)?)))
    }

    fn delete(&mut self, key: &PyKey) -> Result<()> {
        guarded(|| Ok(self.0.delete(&key.0)?))
    }
}
