//! Properties to Python's values, and entities to dicts with an [`Origin`].

use std::sync::LazyLock;

use kindred_db::{Embedded, Properties, Property, Value};
use kindred_format::entity::{Body, EncodedProperties};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use crate::calls::{DamagedError, Result, guarded};
use crate::key::{PyKey, untracked};
use crate::origin::{Origin, encoded, entity_type};
use crate::rows::Row;
use crate::shapes::Shape;
use crate::times::Time;
use crate::values::{Place, decimal_type, geo_point_type, inner_array, is_decimal};

/// Also notes whether `property` has a mark, which the Python value does not show.
#[inline]
pub fn to_python<'py>(
    py: Python<'py>,
    property: &Property<'_>,
    place: Place<'_>,
    has_marks: &mut bool,
) -> Result<Bound<'py, PyAny>> {
    *has_marks |= property.unindexed | property.meaning.is_some();
    Ok(match &property.value {
        Value::String(text) if property.meaning.is_none() => PyString::new(py, text).into_any(),
        Value::Integer(number) => PyInt::new(py, *number).into_any(),
        Value::Double(number) => PyFloat::new(py, *number).into_any(),
        Value::Boolean(truth) => PyBool::new(py, *truth).to_owned().into_any(),
        _ => return any_to_python(py, property, place, has_marks),
    })
}

fn any_to_python<'py>(
    py: Python<'py>,
    property: &Property<'_>,
    place: Place<'_>,
    has_marks: &mut bool,
) -> Result<Bound<'py, PyAny>> {
    if let Some(time) = Time::of(property) {
        return Ok(time.to_python(py)?);
    }
    Ok(match &property.value {
        Value::String(text) if is_decimal(property) => decimal_type(py)?.call1((text,))?,
        Value::String(text) => PyString::new(py, text).into_any(),
        Value::Blob(bytes) => PyBytes::new(py, bytes).into_any(),
        Value::Key(key) => Bound::new(py, PyKey((**key).clone()))?.into_any(),
        Value::GeoPoint(point) => {
            geo_point_type(py)?.call1((point.latitude(), point.longitude()))?
        }
        Value::Entity(embedded) => embedded_to_python(py, embedded, place.deeper()?, has_marks)?,
        Value::Array(elements) => {
            let list = PyList::empty(py);
            for element in elements {
                *has_marks |= element.unindexed;
                list.append(match element.value.as_entity().and_then(inner_array) {
                    Some(inner) => {
                        to_python(py, &inner, Place { depth: place.deeper()?, ..place }, has_marks)?
                    }
                    None => to_python(py, element, place, has_marks)?,
                })?;
            }
            list.into_any()
        }
        _ => py.None().into_bound(py),
    })
}

/// Gives the empty `dict` the properties of `body`, and those too if any has a mark.
#[inline]
fn fill(dict: &Bound<'_, PyDict>, body: Body<'_>, depth: usize) -> Result<Option<Box<Properties>>> {
    let (py, mut has_marks) = (dict.py(), false);
    let shape = Shape::of(py, body)?;
    dict.update(shape.template.bind(py).as_mapping())?;
    let mut properties = body.iter_by(&shape.layout);
    for object in &shape.names {
        let malformed = || DamagedError::new_err("an entity is malformed; run `kindred verify`");
        let Some((name, property)) = &properties.next() else { return Err(malformed().into()) };
        dict.set_item(object, to_python(py, property, Place { name, depth }, &mut has_marks)?)?;
    }
    Ok(has_marks.then(|| Properties::from_body(body).into()))
}

/// An `Entity` that has yet to be given its origin. Calling `dict.__new__` for it would slow a scan by a tenth.
#[inline]
#[allow(unsafe_code)]
fn blank(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    static NEW: LazyLock<ffi::newfunc> = LazyLock::new(|| {
        // SAFETY: `dict` has that slot, which is a `newfunc`.
        unsafe {
            std::mem::transmute(ffi::PyType_GetSlot(&raw mut ffi::PyDict_Type, ffi::Py_tp_new))
        }
    });
    let (class, new) = (entity_type(py)?.as_type_ptr(), *NEW);
    // SAFETY: it takes any subclass of `dict`, and gives a new reference to one, or null with an exception.
    unsafe {
        let entity = new(class, PyTuple::empty(py).as_ptr(), std::ptr::null_mut());
        Ok(Bound::from_owned_ptr_or_err(py, entity)?.cast_into_unchecked())
    }
}

#[inline]
pub fn row_to_python<'py>(
    py: Python<'py>,
    Row { key, version, body }: Row<'_>,
) -> Result<Bound<'py, PyDict>> {
    guarded(|| {
        let entity = blank(py)?;
        let marked = fill(&entity, body, 0)?;
        entity.setattr(
            intern!(py, "_origin"),
            untracked(py, Origin { key: SmallVec::from_slice(key), version, marked })?,
        )?;
        Ok(entity)
    })
}

/// A plain dict, unless it has a key or marks.
fn embedded_to_python<'py>(
    py: Python<'py>,
    Embedded { key, properties }: &Embedded,
    depth: usize,
    has_marks: &mut bool,
) -> Result<Bound<'py, PyAny>> {
    let dict = PyDict::new(py);
    let marked = fill(&dict, properties.body(), depth)?;
    *has_marks |= marked.is_some();
    if key.is_none() && marked.is_none() {
        return Ok(dict.into_any());
    }
    let entity = blank(py)?;
    entity.update(dict.as_mapping())?;
    entity.setattr(
        intern!(py, "_origin"),
        Origin { key: encoded(key.as_ref()), version: 0, marked },
    )?;
    Ok(entity.into_any())
}
