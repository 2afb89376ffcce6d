//! What the conversions of values share, in both directions.

use kindred_db::limits::MAX_NESTING;
use kindred_db::{Embedded, Property};
use kindred_format::entity::quantity;
use kindred_format::typed::INNER_ARRAY;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

use crate::calls::{Failure, Result, misuse};

pub fn decimal_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "decimal", "Decimal")
}

pub fn geo_point_type(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "kindred._values", "GeoPoint")
}

/// Where a value lies: under which name, and within how many entities.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub name: &'a str,
    pub depth: usize,
}

impl<'a> Place<'a> {
    pub fn top(name: &'a str) -> Self {
        Self { name, depth: 0 }
    }

    #[cold]
    pub fn refusal(self, reason: &str) -> Failure {
        misuse(format!("the value of `{}` {reason}", self.name.escape_debug()))
    }

    /// The depth of an entity that lies here. A value that holds itself ends so too.
    pub fn deeper(self) -> Result<usize> {
        let too_deep = || self.refusal(&format!("is nested more than {MAX_NESTING} levels deep"));
        Some(self.depth + 1).filter(|&depth| depth <= MAX_NESTING).ok_or_else(too_deep)
    }
}

/// The elements of an array within another.
pub fn inner_array(embedded: &Embedded) -> Option<Property<'_>> {
    let inner =
        embedded.properties.property(INNER_ARRAY).filter(|it| it.value.as_array().is_some());
    inner.filter(|_| embedded.key.is_none() && embedded.properties.len() == 1)
}

/// Durations are compared as decimals too, but their text is none.
pub fn is_decimal(property: &Property<'_>) -> bool {
    property.meaning == Some(quantity::DECIMAL) && quantity::of(property).is_some()
}
