//! Datastore's limits, which are tighter than the engine's.

use kindred_db::{Key, Properties, Property, Value};
use kindred_format::entity::{
    MAX_DATASTORE_ENTITY_BYTES, MAX_DATASTORE_INDEXED_BYTES, datastore_bytes,
};

use crate::{Result, require};

pub const MAX_REQUEST_BYTES: usize = 10 << 20;
pub const MAX_LOOKUP_KEYS: usize = 1000;
pub const MAX_IN_VALUES: usize = 30;
pub const MAX_AGGREGATIONS: usize = 5;

/// The meaning of a value that a projection gives.
pub const INDEX_VALUE: i32 = 18;

const MAX_UNINDEXED_BYTES: usize = 1_048_487;
const MAX_INDEXED_VALUES: usize = 20_000;

pub fn is_reserved(name: &str) -> bool {
    kindred_format::key::is_reserved(name.as_bytes())
}

pub fn check_writable(key: &Key) -> Result<()> {
    require!(
        !is_reserved(key.namespace()) && !key.path().any(|element| is_reserved(element.kind)),
        "{key} is read-only, since names that start and end with two underscores are reserved"
    );
    Ok(())
}

pub fn check_entity(key: &Key, properties: &Properties) -> Result<()> {
    let indexed_values = count_indexed(properties, true).map_err(|fault| fault.within(key))?;
    let size_bytes = datastore_bytes(Some(key), properties);
    require!(
        size_bytes <= MAX_DATASTORE_ENTITY_BYTES,
        "{key} takes {size_bytes} bytes, and the limit is {MAX_DATASTORE_ENTITY_BYTES}; split it up"
    );
    require!(
        indexed_values <= MAX_INDEXED_VALUES,
        "{key} has more than {MAX_INDEXED_VALUES} indexed values; exclude some from indexes"
    );
    Ok(())
}

/// Also checks each value.
fn count_indexed(properties: &Properties, is_indexed: bool) -> Result<usize> {
    let count = |(name, property): (&str, Property<'_>)| {
        count_in(&property, is_indexed)
            .map_err(|fault| fault.within(format_args!("property {name:?}")))
    };
    properties.iter().map(count).sum()
}

fn count_in(property: &Property<'_>, is_indexed: bool) -> Result<usize> {
    require!(
        property.meaning.is_none_or(|meaning| meaning.get().cast_signed() != INDEX_VALUE),
        "a value from a projection cannot be written; look the entity up first"
    );
    let is_indexed = is_indexed && !property.unindexed;
    let len = match &property.value {
        Value::String(text) => text.len(),
        Value::Blob(bytes) => bytes.len(),
        Value::Entity(inner) => return count_indexed(&inner.properties, is_indexed),
        Value::Array(elements) => return elements.iter().map(|it| count_in(it, is_indexed)).sum(),
        _ => 0,
    };
    require!(
        !is_indexed || len <= MAX_DATASTORE_INDEXED_BYTES,
        "an indexed value is longer than {MAX_DATASTORE_INDEXED_BYTES} bytes; exclude it from indexes"
    );
    require!(len <= MAX_UNINDEXED_BYTES, "a value is longer than {MAX_UNINDEXED_BYTES} bytes");
    Ok(is_indexed.into())
}
