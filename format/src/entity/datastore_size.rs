//! Sizes as Cloud Datastore counts them, which are those of no encoding.

use super::{Properties, Value};
use crate::key::{Id, Key};

/// The most that Cloud Datastore takes, by [`datastore_bytes`].
pub const MAX_DATASTORE_ENTITY_BYTES: usize = 1_048_572;

/// The longest string or blob that it indexes.
pub const MAX_DATASTORE_INDEXED_BYTES: usize = 1500;

/// The size of an entity whose nesting has been checked.
pub fn datastore_bytes(key: Option<&Key>, properties: &Properties) -> usize {
    let each =
        properties.iter().map(|(name, property)| name.len() + 1 + value_bytes(&property.value));
    key.map_or(0, datastore_key_bytes) + each.sum::<usize>() + 32
}

/// The size of a key.
pub fn datastore_key_bytes(key: &Key) -> usize {
    let id_bytes = |id| if let Id::Name(name) = id { name.len() + 1 } else { 8 };
    let path: usize = key.path().map(|element| element.kind.len() + 1 + id_bytes(element.id)).sum();
    path + key.namespace().len() + usize::from(!key.namespace().is_empty()) + 16
}

fn value_bytes(value: &Value<'_>) -> usize {
    match value {
        Value::Null | Value::Boolean(_) => 1,
        Value::Integer(_) | Value::Double(_) | Value::Timestamp(_) => 8,
        Value::GeoPoint(_) => 16,
        Value::Key(key) => datastore_key_bytes(key),
        Value::String(text) => text.len() + 1,
        Value::Blob(bytes) => bytes.len(),
        Value::Entity(inner) => datastore_bytes(inner.key.as_ref(), &inner.properties),
        Value::Array(elements) => elements.iter().map(|element| value_bytes(&element.value)).sum(),
    }
}
