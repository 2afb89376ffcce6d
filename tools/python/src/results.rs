//! What a scan or a query gives.

use kindred_db::Scan;
use kindred_db::internals::{QueryParts, check_interrupt};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::calls::{Detached, Result, call, misuse};
use crate::rows::{Row, Rows};
use crate::to_python::row_to_python;
use crate::{arrow, origin};

/// A scan reads ahead, twice as far each time, so that it seldom has to wait for the GIL.
const MAX_AHEAD: usize = 256;
const MAX_AHEAD_BYTES: usize = 256 << 10;

enum Source {
    Scan { scan: Box<Scan>, is_reversed: bool },
    Query(kindred_db::Results),
    Rows(kindred_db::Rows),
}

impl Source {
    /// Adds the next to `rows`, if there is one.
    #[inline]
    fn read_into(&mut self, rows: &mut Rows) -> kindred_db::Result<Option<()>> {
        Ok(match self {
            Self::Scan { scan, is_reversed: false } => scan.next_ref()?.map(|it| rows.push(it)),
            Self::Scan { scan, is_reversed: true } => scan.next_back_ref()?.map(|it| rows.push(it)),
            Self::Query(results) => results.next().transpose()?.map(|it| rows.push(&it)),
            Self::Rows(figures) => figures.next().transpose()?.map(|it| rows.push(&it)),
        })
    }
}

#[pyclass(module = "kindred._native")]
pub struct Results {
    source: Detached<Source>,
    /// Those of a table, unless every property is one.
    #[pyo3(get)]
    columns: Option<Vec<String>>,
    /// That of a query for entities of one.
    #[pyo3(get)]
    kind: Option<String>,
    ahead: Rows,
    /// How many of those have been given.
    given: usize,
    next_count: usize,
    /// Every later call gives it again, so that results which were cut short never seem to end.
    failure: Option<PyErr>,
    is_table: bool,
}

impl Results {
    fn new(source: Source, columns: Option<Vec<String>>) -> Self {
        Self {
            source: source.into(),
            columns,
            kind: None,
            ahead: Rows::default(),
            given: 0,
            next_count: 1,
            failure: None,
            is_table: false,
        }
    }

    pub fn of_scan(scan: Scan, is_reversed: bool) -> Self {
        Self::new(Source::Scan { scan: scan.into(), is_reversed }, None)
    }

    pub fn of_query(results: kindred_db::Results, parts: &QueryParts<'_>) -> Self {
        let columns = parts.selection.map(<[_]>::to_vec);
        Self { kind: parts.kind.map(Into::into), ..Self::new(Source::Query(results), columns) }
    }

    pub fn of_rows(rows: kindred_db::Rows) -> Self {
        let columns = rows.columns().to_vec();
        Self::new(Source::Rows(rows), Some(columns))
    }

    /// Reads until `count` are ahead, or as many as have `bytes`.
    fn read_ahead(&mut self, py: Python<'_>, count: usize, bytes: usize) {
        let (source, ahead) = (&mut *self.source, &mut self.ahead);
        let read = || {
            while ahead.len() < count
                && ahead.size_bytes() < bytes
                && source.read_into(ahead)?.is_some()
            {
                if ahead.len().is_multiple_of(4 * MAX_AHEAD) {
                    check_interrupt()?;
                }
            }
            Ok(())
        };
        if self.failure.is_none() {
            self.failure = call(py, read).err().map(Into::into);
        }
    }

    fn check_whole(&self, py: Python<'_>) -> Result<()> {
        match self.is_table {
            true => Err(misuse("the results have been made a table; run the query again")),
            false => self.check_unfailed(py),
        }
    }

    fn check_unfailed(&self, py: Python<'_>) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |failure| Err(failure.clone_ref(py).into()))
    }
}

#[pymethods]
impl Results {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> Result<Option<Bound<'py, PyDict>>> {
        if self.given == self.ahead.len() {
            // `list` runs no Python between its steps.
            py.check_signals()?;
            self.ahead.clear();
            self.given = 0;
            self.read_ahead(py, self.next_count, MAX_AHEAD_BYTES);
            // A query's cursor has to stand after the last result that was given.
            if !matches!(*self.source, Source::Query(_)) {
                self.next_count = MAX_AHEAD.min(2 * self.next_count);
            }
        }
        let Some(row) = self.ahead.get(self.given) else {
            return self.check_whole(py).map(|()| None);
        };
        let is_partial = self.columns.is_some() && !row.key.is_empty();
        let version = if is_partial { origin::PARTIAL } else { row.version };
        let entity = row_to_python(py, Row { version, ..row })?;
        self.given += 1;
        Ok(Some(entity))
    }

    fn cursor(&self, py: Python<'_>) -> Result<String> {
        let Source::Query(results) = &*self.source else {
            return Err(misuse("only a query for entities has a cursor"));
        };
        self.check_unfailed(py).map(|()| results.cursor().to_string())
    }

    fn take_table<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        self.read_ahead(py, usize::MAX, usize::MAX);
        self.check_whole(py)?;
        let (has_keys, ahead) = (!matches!(*self.source, Source::Rows(_)), &self.ahead);
        let rows = Vec::from_iter((self.given..).map_while(|position| ahead.get(position)));
        let stream = call(py, || arrow::stream(&rows, has_keys, self.columns.as_deref()))?;
        // Some libraries ask twice. The second must not take it for empty.
        self.is_table = true;
        (self.ahead, self.given) = Default::default();
        Ok(PyCapsule::new_with_value(py, stream, c"arrow_array_stream")?)
    }
}
