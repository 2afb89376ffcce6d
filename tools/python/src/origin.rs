//! What an `Entity` has beside the items of its dict.
//!
//! If it was read with marks, its [`Origin`] keeps what was stored, so putting it back loses none of what Python's values cannot show.

use kindred_db::{Key, Properties, Property, Value};
use kindred_format::entity::{Body, EncodedProperties};
use kindred_format::key::EncodedKey;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};
use smallvec::SmallVec;

use crate::calls::Result;
use crate::key::PyKey;
use crate::rows::parse_key;

/// What an `Entity` has beside its values.
#[pyclass(module = "kindred._native", frozen)]
pub struct Origin {
    /// These two are as in a [`Row`](crate::rows::Row).
    pub key: SmallVec<[u8; 32]>,
    pub version: u64,
    pub marked: Option<Box<Properties>>,
}

/// The version of an entity of which a query has selected only some properties.
pub const PARTIAL: u64 = u64::MAX;

pub fn encoded(key: Option<&Key>) -> SmallVec<[u8; 32]> {
    key.map(Key::encoded).unwrap_or_default().into()
}

type State<'a> = (Option<PyKey>, Vec<String>, u64, (&'a [u8], &'a [u8]));

#[pymethods]
impl Origin {
    #[new]
    #[pyo3(signature = (key, unindexed, version = 0, marked = None))]
    fn new(
        key: Option<&PyKey>,
        unindexed: Vec<String>,
        version: u64,
        marked: Option<(Vec<u8>, Vec<u8>)>,
    ) -> Self {
        let (shape, values) = marked.unwrap_or_default();
        let mut marked = Properties::from_body(Body { shape: &shape, values: &values });
        marked.extend(unindexed.iter().map(|name| (name, Property::unindexed(Value::Null))));
        Self {
            key: encoded(key.map(|key| &key.0)),
            version,
            marked: (!marked.is_empty()).then(|| marked.into()),
        }
    }

    #[getter]
    pub fn key(&self) -> Result<Option<PyKey>> {
        Ok(parse_key(&self.key)?.map(PyKey))
    }

    #[getter]
    fn version(&self) -> Option<u64> {
        (1..PARTIAL).contains(&self.version).then_some(self.version)
    }

    #[getter]
    fn unindexed(&self) -> Vec<&str> {
        let all = self.marked.as_deref().into_iter().flatten();
        all.filter(|(_, property)| is_unindexed(property)).map(|(name, _)| name).collect()
    }

    fn __getnewargs__(&self) -> Result<State<'_>> {
        let Body { shape, values } =
            self.marked.as_deref().map(Properties::body).unwrap_or_default();
        Ok((self.key()?, Vec::new(), self.version, (shape, values)))
    }
}

impl Origin {
    /// That of `mapping`, if it is an `Entity`.
    #[inline]
    pub fn of<'py>(mapping: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Self>>> {
        let py = mapping.py();
        if mapping.is_exact_instance_of::<PyDict>() || !mapping.is_instance(entity_type(py)?)? {
            return Ok(None);
        }
        Ok(Some(mapping.getattr(intern!(py, "_origin"))?.cast_into()?))
    }
}

pub fn entity_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.get_or_try_init(py, || {
        let class = py.import("kindred._values")?.getattr("Entity")?.cast_into::<PyType>()?;
        match class.is_subclass_of::<PyDict>()? {
            true => Ok(class.unbind()),
            false => Err(PyTypeError::new_err("Entity is no dict")),
        }
    })
    .map(|class| class.bind(py))
}

/// An array has its mark on each element.
pub fn is_unindexed(property: &Property<'_>) -> bool {
    let elements = property.value.as_array().unwrap_or_default();
    property.unindexed || !elements.is_empty() && elements.iter().all(|element| element.unindexed)
}
