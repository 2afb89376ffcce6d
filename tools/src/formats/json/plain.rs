//! Plain JSON: `{"__key__":"Customer:alice/Order:17","total":19.5}`.
//!
//! All of JSON comes back as it went in. Types that JSON lacks are written for reading, as text or
//! an object, and would come back as that.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kindred_db::{Embedded, Key, Properties, Value};
use kindred_format::typed::INNER_ARRAY;
use serde_json::{Map, Value as Json, json};

use super::node::Shape;
use super::{KEY, Members, Node};
use crate::formats::check_stored;
use crate::keys;
use crate::streams::output::quoted_start;

/// Reads a string that holds a key.
pub fn read_key(node: Node<'_>) -> Result<Key> {
    let text = node.string()?;
    keys::parse(&text).with_context(|| format!("{} is not a key", quoted_start(&text)))
}

/// Reads an object's key, if it has one, and its properties.
pub fn read_entity(mut members: Members<'_>) -> Result<Embedded> {
    let key = members.take(KEY, |node| read_key(node).with_context(|| quoted_start(KEY)))?;
    Ok(Embedded { key, properties: members.properties(read_value)?.into_iter().collect() })
}

/// Reads any JSON value.
pub fn read_value(node: Node<'_>) -> Result<Value<'static>> {
    Ok(match node.shape() {
        Shape::Null => Value::Null,
        Shape::Boolean => node.boolean()?.into(),
        Shape::Number if node.is_integer() => node.integer()?.into(),
        Shape::Number => node.double()?.into(),
        Shape::String => node.string()?.into(),
        Shape::Object => read_entity(node.object()?)?.into(),
        Shape::Array => {
            Value::array(node.array()?.into_iter().map(read_element).collect::<Result<Vec<_>>>()?)
        }
    })
}

fn read_element(node: Node<'_>) -> Result<Value<'static>> {
    Ok(match read_value(node)? {
        inner @ Value::Array(_) => Properties::from([(INNER_ARRAY, inner)]).into(),
        other => other,
    })
}

/// Writes entities, and counts the values whose type or marks plain JSON does not keep.
#[derive(Default)]
pub struct Writer {
    /// How many there have been.
    pub lossy_values: u64,
}

impl Writer {
    /// The entity as an object, with its key first.
    pub fn entity(&mut self, key: &Key, properties: &Properties) -> Result<Json> {
        check_stored(key, properties).map(|()| self.object(Some(key), properties))
    }

    fn object(&mut self, key: Option<&Key>, properties: &Properties) -> Json {
        let mut members = Map::from_iter(key.map(|key| (KEY.to_owned(), key.to_string().into())));
        members.extend(
            properties.iter().map(|(name, property)| (name.to_owned(), self.property(&property))),
        );
        members.into()
    }

    /// One value, which must not be nested more deeply than a stored one can be.
    pub fn property(&mut self, property: &kindred_db::Property<'_>) -> Json {
        let (json, keeps_type) = match &property.value {
            Value::Null => (Json::Null, true),
            Value::Boolean(value) => ((*value).into(), true),
            Value::Integer(value) => ((*value).into(), true),
            Value::Double(value) => (super::double(*value), value.is_finite()),
            Value::String(text) => (text.as_ref().into(), true),
            Value::Entity(embedded) => {
                (self.object(embedded.key.as_ref(), &embedded.properties), true)
            }
            Value::Array(elements) => (
                elements.iter().map(|element| unwrap_array(self.property(element))).collect(),
                true,
            ),
            Value::Timestamp(time) => (time.to_string().into(), false),
            Value::Key(key) => (key.to_string().into(), false),
            Value::Blob(bytes) => (BASE64_STANDARD.encode(bytes).into(), false),
            Value::GeoPoint(point) => {
                (json!({"latitude": point.latitude(), "longitude": point.longitude()}), false)
            }
        };
        self.lossy_values +=
            u64::from(!keeps_type || property.unindexed || property.meaning.is_some());
        json
    }
}

fn unwrap_array(mut element: Json) -> Json {
    let is_wrapper = element.as_object().is_some_and(|members| members.len() == 1)
        && element[INNER_ARRAY].is_array();
    if is_wrapper { element[INNER_ARRAY].take() } else { element }
}
