//! Python's values to properties, and its mappings to entities.

use kindred_db::limits::MAX_ENTITY_BYTES;
use kindred_db::{Embedded, GeoPoint, Properties, Property, Value};
use kindred_format::entity::quantity;
use kindred_format::typed::INNER_ARRAY;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyList, PyMapping};
use pyo3::types::{PyMemoryView, PyString, PyTuple};

use crate::calls::{Result, guarded, misuse};
use crate::key::PyKey;
use crate::origin::{Origin, PARTIAL, is_unindexed};
use crate::times;
use crate::to_python::to_python;
use crate::values::{Place, decimal_type, geo_point_type};

/// What `value` is stored as. It borrows text and bytes.
pub fn to_property<'a>(value: &'a Bound<'_, PyAny>, place: Place<'_>) -> Result<Property<'a>> {
    with_property(value, place, |property| property)
}

/// Gives that to `take`, which each usual type has its own copy of, and so builds it in its place.
#[inline(always)]
fn with_property<'a, T>(
    value: &'a Bound<'_, PyAny>,
    place: Place<'_>,
    take: impl FnOnce(Property<'a>) -> T,
) -> Result<T> {
    Ok(if let Ok(text) = value.cast_exact::<PyString>() {
        take(text.to_str()?.into())
    } else if value.is_exact_instance_of::<PyInt>() {
        take(to_integer(value, place)?.into())
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        take(number.value().into())
    } else if let Ok(truth) = value.cast::<PyBool>() {
        take(truth.is_true().into())
    } else if value.is_none() {
        take(Value::Null.into())
    } else {
        take(to_any_property(value, place)?)
    })
}

#[inline]
fn to_integer(value: &Bound<'_, PyAny>, place: Place<'_>) -> Result<i64> {
    let too_large = |_| place.refusal("does not fit in 64 bits; make it a Decimal");
    value.extract().map_err(too_large)
}

fn to_any_property<'a>(value: &'a Bound<'_, PyAny>, place: Place<'_>) -> Result<Property<'a>> {
    let py = value.py();
    Ok(if let Ok(bytes) = value.cast::<PyBytes>() {
        Value::blob(bytes.as_bytes()).into()
    } else if let Ok(key) = value.cast::<PyKey>() {
        (&key.get().0).into()
    } else if is_sequence(value) {
        to_array(value, place)?
    } else if let Some(time) = times::to_property(value).map_err(|cause| {
        place.refusal(&format!("is no time that can be stored ({})", PyErr::from(cause).value(py)))
    })? {
        time
    } else if value.is_instance(decimal_type(py)?)? {
        to_decimal(value, place)?
    } else if value.cast::<PyMapping>().is_ok() {
        let properties = to_properties(value, place.deeper()?)?;
        let key = Origin::of(value)?
            .map(|origin| origin.get().key())
            .transpose()?
            .flatten()
            .map(|key| key.0);
        Embedded { key, properties }.into()
    } else if value.is_instance(geo_point_type(py)?)? {
        let degrees = |name| value.getattr(name)?.extract();
        GeoPoint::new(degrees("latitude")?, degrees("longitude")?).map_err(misuse)?.into()
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(number) = value.cast::<PyFloat>() {
        number.value().into()
    } else if value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>() {
        Value::blob(PyByteArray::from(value)?.to_vec()).into()
    } else if let Ok(truth) = value.extract::<bool>() {
        truth.into()
    } else if let Some(plain) = to_plain(value)? {
        to_property(&plain, place)?.into_owned()
    } else {
        let (name, found) = (place.name.escape_debug(), value.get_type().name()?);
        return Err(PyTypeError::new_err(format!(
            "the value of `{name}` is of the type {found}, which cannot be stored; make it a str, \
             a number, bytes, a datetime, a list or a dict"
        ))
        .into());
    })
}

/// What is stored for an enum's member, a UUID, a set and the like.
fn to_plain<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let plain = PLAIN.import(value.py(), "kindred._values", "plain")?.call1((value,))?;
    Ok(Some(plain).filter(|plain| !plain.is(value)))
}

fn is_sequence(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

fn to_array(list: &Bound<'_, PyAny>, place: Place<'_>) -> Result<Property<'static>> {
    let (mut elements, mut size_bytes) = (Vec::new(), 0);
    for element in list.try_iter()? {
        let element = element?;
        let element = if is_sequence(&element) {
            let inner = to_array(&element, Place { depth: place.deeper()?, ..place })?;
            Properties::from([(INNER_ARRAY, inner)]).into()
        } else {
            to_property(&element, place)?.into_owned()
        };
        size_bytes += least_bytes(&element.value);
        check_size(size_bytes, place)?;
        elements.push(element);
    }
    Ok(Value::Array(elements).into())
}

fn to_decimal(value: &Bound<'_, PyAny>, place: Place<'_>) -> Result<Property<'static>> {
    let text: String = value.str()?.extract()?;
    if !quantity::is_decimal(&text) {
        return Err(place
            .refusal("must be finite, with at most 1,000 digits and an exponent of at most 999"));
    }
    // Python gives a small number an exponent, which others would not write.
    let plain =
        text.contains("E-").then(|| value.call_method1("__format__", ("f",))?.extract::<String>());
    let plain = plain.transpose()?.filter(|plain| quantity::is_decimal(plain));
    Ok(quantity::marked(plain.unwrap_or(text), quantity::DECIMAL))
}

#[inline(always)]
fn least_bytes(value: &Value<'_>) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Blob(bytes) => bytes.len(),
        Value::Entity(embedded) => embedded.properties.size_bytes(),
        Value::Array(elements) => least_bytes_of_all(elements),
        _ => 1,
    }
}

fn least_bytes_of_all(elements: &[Property<'_>]) -> usize {
    elements.iter().map(|element| least_bytes(&element.value)).sum()
}

/// A value that holds one list many times over is small in Python, and may be of any size here.
#[inline]
fn check_size(size_bytes: usize, place: Place<'_>) -> Result<()> {
    match size_bytes > MAX_ENTITY_BYTES {
        true => Err(place.refusal("takes its entity past the limit of 16 MiB")),
        false => Ok(()),
    }
}

pub type Listed<'a> = [(&'a str, Property<'a>)];

/// Lends `take` the properties of `mapping`, which lies within `depth` entities.
#[inline]
pub fn with_listed<T>(
    mapping: &Bound<'_, PyAny>,
    depth: usize,
    take: impl FnOnce(&Listed<'_>) -> Result<T>,
) -> Result<T> {
    let items: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)>;
    if let Ok(dict) = mapping.cast_exact::<PyDict>().or_else(|_| mapping.cast()) {
        items = Vec::from_iter(dict);
    } else if let Ok(mapping) = mapping.cast::<PyMapping>() {
        items = mapping.items()?.iter().map(|item| item.extract()).collect::<PyResult<_>>()?;
    } else {
        let found = mapping.get_type().name()?;
        let advice = "an entity is a mapping; `save` takes a dataclass";
        return Err(PyTypeError::new_err(format!("cannot put a {found}: {advice}")).into());
    }
    let (mut listed, mut size_bytes) = (Vec::with_capacity(items.len()), 0);
    for (name, value) in &items {
        let Ok(name) = name.cast::<PyString>() else {
            let found = name.get_type().name()?;
            return Err(
                PyTypeError::new_err(format!("a property's name is a str, not {found}")).into()
            );
        };
        let place = Place { name: name.to_str()?, depth };
        with_property(
            value,
            place,
            #[inline(always)]
            |property| {
                size_bytes += least_bytes(&property.value);
                listed.push((place.name, property));
            },
        )?;
        check_size(size_bytes, place)?;
    }
    let origin = Origin::of(mapping)?;
    let origin = origin.as_ref().map(Bound::get);
    if depth == 0 && origin.is_some_and(|origin| origin.version == PARTIAL) {
        return Err(misuse(
            "this entity has only the properties that were selected, and a put would erase the others; \
             get the whole entity, or if that is meant, put `dict(entity)`",
        ));
    } else if let Some(marked) = origin.and_then(|origin| origin.marked.as_ref()) {
        listed.sort_unstable_by_key(|(name, _)| *name);
        for (name, old) in marked.iter() {
            if let Ok(position) = listed.binary_search_by_key(&name, |(name, _)| name) {
                keep_marks(mapping.py(), old, &mut listed[position].1, Place { name, depth })?;
            }
        }
    }
    take(&listed)
}

/// A value that is as it was read is stored as it was. Any other stays unindexed.
fn keep_marks(
    py: Python<'_>,
    old: Property<'_>,
    new: &mut Property<'_>,
    place: Place<'_>,
) -> Result<()> {
    let mut has_marks = false;
    let as_read = to_python(py, &old, place, &mut has_marks)?;
    if has_marks && to_property(&as_read, place)? == *new {
        *new = old.into_owned();
    } else {
        new.unindexed |= is_unindexed(&old);
    }
    Ok(())
}

pub fn to_properties(mapping: &Bound<'_, PyAny>, depth: usize) -> Result<Properties> {
    guarded(|| with_listed(mapping, depth, |listed| Ok(listed.iter().cloned().collect())))
}
