//! Plain JSON: `{"__key__":"Customer:alice/Order:17","total":19.5}`.
//!
//! All of JSON comes back as it went in. Types that JSON lacks are written as text or an object, and
//! named in [`__types__`](super::types).

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kindred_db::{Embedded, Key, Properties, Property, Value};
use kindred_format::key::is_reserved;
use kindred_format::typed::INNER_ARRAY;
use serde_json::{Map, Value as Json, json};

use super::node::Shape;
use super::types::{self, TYPES};
use super::{KEY, Members, Node};
use crate::formats::check_stored;
use crate::keys;
use crate::streams::output::quoted_start;

/// Reads a string that holds a key.
pub fn read_key(node: Node<'_>) -> Result<Key> {
    let text = node.string()?;
    keys::parse(&text).with_context(|| format!("{} is not a key", quoted_start(&text)))
}

pub(super) fn take_key(members: &mut Members<'_>) -> Result<Option<Key>> {
    members.take(KEY, |node| read_key(node).with_context(|| quoted_start(KEY)))
}

pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(!name.is_empty(), "a name cannot be empty");
    ensure!(
        !is_reserved(name.as_bytes()),
        "names that start and end with two underscores are reserved"
    );
    Ok(())
}

/// Reads any JSON value.
pub fn read_value(node: Node<'_>) -> Result<Value<'static>> {
    Ok(match node.shape() {
        Shape::Null => Value::Null,
        Shape::Boolean => node.boolean()?.into(),
        Shape::Number if node.is_integer() => node.integer()?.into(),
        Shape::Number => node.double()?.into(),
        Shape::String => node.string()?.into(),
        Shape::Object => {
            let mut members = node.object()?;
            let key = take_key(&mut members)?;
            let properties = members
                .properties(|name, node| check_name(name).and_then(|()| read_value(node)))?;
            Embedded { key, properties: properties.into_iter().collect() }.into()
        }
        Shape::Array => Value::Array(node.elements(read_element)?),
    })
}

fn read_element(node: Node<'_>) -> Result<Property<'static>> {
    Ok(match read_value(node)? {
        inner @ Value::Array(_) => Properties::from([(INNER_ARRAY, inner)]).into(),
        other => other.into(),
    })
}

/// The entity as an object, with its key first. Only `with_types` can it be read back whole.
pub fn write_entity(key: &Key, properties: &Properties, with_types: bool) -> Result<Json> {
    check_stored(key, properties)?;
    let mut members = write_object(Some(key), properties);
    let types = with_types.then(|| types::describe(properties)).filter(|types| !types.is_empty());
    members.extend(types.map(|types| (TYPES.into(), types.into())));
    Ok(members.into())
}

/// The same with no check and no types, for properties that need no key.
pub fn write_object(key: Option<&Key>, properties: &Properties) -> Map<String, Json> {
    let members = properties.iter().map(|(name, it)| (name.to_owned(), write_value(&it.value)));
    key.map(|key| (KEY.to_owned(), key.to_string().into())).into_iter().chain(members).collect()
}

/// One value, which must not be nested more deeply than a stored one can be.
pub fn write_value(value: &Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(value) => (*value).into(),
        Value::Integer(value) => (*value).into(),
        Value::Double(value) => kindred_format::json::double(*value),
        Value::String(text) => text.as_ref().into(),
        Value::Entity(embedded) => write_object(embedded.key.as_ref(), &embedded.properties).into(),
        Value::Array(elements) => {
            elements.iter().map(|it| unwrap_array(write_value(&it.value))).collect()
        }
        Value::Timestamp(time) => time.to_string().into(),
        Value::Key(key) => key.to_string().into(),
        Value::Blob(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::GeoPoint(point) => {
            json!({"latitude": point.latitude(), "longitude": point.longitude()})
        }
    }
}

/// The same as text, as in a cell: a string has no quotes, and null is empty.
pub fn write_text(value: &Value<'_>) -> String {
    match write_value(value) {
        Json::Null => String::new(),
        Json::String(text) => text,
        other => other.to_string(),
    }
}

fn unwrap_array(mut element: Json) -> Json {
    let is_wrapper = element.as_object().is_some_and(|members| members.len() == 1)
        && element[INNER_ARRAY].is_array();
    if is_wrapper { element[INNER_ARRAY].take() } else { element }
}
