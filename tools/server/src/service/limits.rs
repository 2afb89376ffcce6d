//! Datastore's limits on an entity, which are tighter than the engine's.

use kindred_db::{Id, Key, Properties, Property, Value};

use crate::Result;
use crate::fault::require;

/// A batch or a lookup ends before this. With one more entity it still fits a client's 4 MiB.
pub(super) const RESPONSE_BYTES: usize = 3 << 20;

/// The meaning of a value that a projection gives.
pub(super) const INDEX_VALUE: i32 = 18;

const MAX_ENTITY_BYTES: usize = 1_048_572;
const MAX_INDEXED_BYTES: usize = 1500;
const MAX_UNINDEXED_BYTES: usize = 1_048_487;
const MAX_INDEXED_VALUES: usize = 20_000;

pub(super) fn is_reserved(name: &str) -> bool {
    kindred_format::key::is_reserved(name.as_bytes())
}

pub(super) fn check_writable(key: &Key) -> Result<()> {
    require!(
        !is_reserved(key.namespace()) && !key.path().any(|element| is_reserved(element.kind)),
        "{key} is read-only, since names that start and end with two underscores are reserved"
    );
    Ok(())
}

pub(super) fn check_entity(key: &Key, properties: &Properties) -> Result<()> {
    let mut indexed_values = 0;
    let size_bytes = entity_bytes(Some(key), properties, true, &mut indexed_values)
        .map_err(|fault| fault.within(key))?;
    require!(
        size_bytes <= MAX_ENTITY_BYTES,
        "{key} takes {size_bytes} bytes, and the limit is {MAX_ENTITY_BYTES}; split it up"
    );
    require!(
        indexed_values <= MAX_INDEXED_VALUES,
        "{key} has more than {MAX_INDEXED_VALUES} indexed values; exclude some from indexes"
    );
    Ok(())
}

/// All sizes are counted as Datastore counts them.
pub(super) fn key_bytes(key: &Key) -> usize {
    let id_bytes = |id| if let Id::Name(name) = id { name.len() + 1 } else { 8 };
    let path: usize = key.path().map(|element| element.kind.len() + 1 + id_bytes(element.id)).sum();
    path + key.namespace().len() + usize::from(!key.namespace().is_empty()) + 16
}

fn entity_bytes(
    key: Option<&Key>,
    properties: &Properties,
    is_indexed: bool,
    indexed_values: &mut usize,
) -> Result<usize> {
    properties.iter().try_fold(key.map_or(0, key_bytes) + 32, |sum, (name, property)| {
        let size_bytes = value_bytes(&property, is_indexed, indexed_values)
            .map_err(|fault| fault.within(format_args!("property {name:?}")))?;
        Ok(sum + name.len() + 1 + size_bytes)
    })
}

fn value_bytes(
    property: &Property<'_>,
    is_indexed: bool,
    indexed_values: &mut usize,
) -> Result<usize> {
    require!(
        property.meaning.is_none_or(|meaning| meaning.get().cast_signed() != INDEX_VALUE),
        "a value from a projection cannot be written; look the entity up first"
    );
    let is_indexed = is_indexed && !property.unindexed;
    let checked = |len: usize| {
        require!(
            !is_indexed || len <= MAX_INDEXED_BYTES,
            "an indexed value is longer than {MAX_INDEXED_BYTES} bytes; exclude it from indexes"
        );
        require!(len <= MAX_UNINDEXED_BYTES, "a value is longer than {MAX_UNINDEXED_BYTES} bytes");
        Ok(len)
    };
    let size_bytes = match &property.value {
        Value::Null | Value::Boolean(_) => 1,
        Value::Integer(_) | Value::Double(_) | Value::Timestamp(_) => 8,
        Value::GeoPoint(_) => 16,
        Value::Key(key) => key_bytes(key),
        Value::String(text) => checked(text.len())? + 1,
        Value::Blob(bytes) => checked(bytes.len())?,
        Value::Entity(inner) => {
            return entity_bytes(inner.key.as_ref(), &inner.properties, is_indexed, indexed_values);
        }
        Value::Array(elements) => {
            return elements
                .iter()
                .map(|element| value_bytes(element, is_indexed, indexed_values))
                .sum();
        }
    };
    *indexed_values += usize::from(is_indexed);
    Ok(size_bytes)
}
