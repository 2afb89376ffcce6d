//! Entities in the JSON form of Cloud Datastore's v1 API.
//!
//! It is written canonically: members in order of name, and those with a default value left out.

use std::borrow::Cow;
use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value as Json, json};

use crate::entity::{Properties, Property, Value};
use crate::key::{Element, Id, Key};

/// An object of the members that are present, in order of name.
fn object<const N: usize>(mut members: [(&str, Option<Json>); N]) -> Json {
    members.sort_by_key(|(name, _)| *name);
    Map::from_iter(members.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))))
        .into()
}

/// An entity, whose body has been [checked](crate::entity::Body::check). Keys without a project id get `own_project`.
pub fn write_object(key: Option<&Key>, properties: &Properties, own_project: &str) -> Json {
    let members =
        || properties.iter().map(|(name, property)| (name, write_property(&property, own_project)));
    object([
        ("key", key.map(|key| write_key(key, own_project))),
        ("properties", (!properties.is_empty()).then(|| members().collect())),
    ])
}

fn write_key(key: &Key, own_project: &str) -> Json {
    let (partition, text) = (key.partition(), |text: &str| (!text.is_empty()).then(|| text.into()));
    let partition = object([
        ("projectId", text(partition.project()).or(text(own_project))),
        ("databaseId", text(partition.database())),
        ("namespaceId", text(partition.namespace())),
    ]);
    let path = key.path().map(|Element { kind, id }| match id {
        Id::Incomplete => json!({"kind": kind}),
        Id::Number(id) => json!({"id": id.to_string(), "kind": kind}),
        Id::Name(name) => json!({"kind": kind, "name": name}),
    });
    object([
        ("partitionId", Some(partition).filter(|ids| *ids != json!({}))),
        ("path", Some(path.collect())),
    ])
}

fn write_property(property: &Property<'_>, own_project: &str) -> Json {
    let (type_name, content) = match &property.value {
        Value::Null => ("nullValue", Json::Null),
        Value::Boolean(value) => ("booleanValue", (*value).into()),
        Value::Integer(value) => ("integerValue", value.to_string().into()),
        Value::Double(value) => ("doubleValue", double(*value)),
        Value::Timestamp(time) => ("timestampValue", time.to_string().into()),
        Value::Key(key) => ("keyValue", write_key(key, own_project)),
        Value::String(text) => ("stringValue", text.as_ref().into()),
        Value::Blob(bytes) => ("blobValue", BASE64.encode(bytes).into()),
        Value::GeoPoint(point) => {
            let degrees = |degrees: f64| (degrees.to_bits() != 0).then(|| degrees.into());
            (
                "geoPointValue",
                object([
                    ("latitude", degrees(point.latitude())),
                    ("longitude", degrees(point.longitude())),
                ]),
            )
        }
        Value::Entity(embedded) => {
            ("entityValue", write_object(embedded.key.as_ref(), &embedded.properties, own_project))
        }
        Value::Array(elements) => {
            let values =
                || elements.iter().map(|element| write_property(element, own_project)).collect();
            ("arrayValue", object([("values", (!elements.is_empty()).then(values))]))
        }
    };
    object([
        (type_name, Some(content)),
        ("excludeFromIndexes", property.unindexed.then_some(true.into())),
        ("meaning", property.meaning.map(|code| code.get().cast_signed().into())),
    ])
}

/// A double as JSON, which has no numbers for the three that are not finite.
pub fn double(value: f64) -> Json {
    match value {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if value.is_nan() => "NaN".into(),
        _ => value.into(),
    }
}

/// `text` with its control characters, and those that reorder a line, as JSON escapes. JSON that
/// is on one line stays the same JSON.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_plain_ascii =
        text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(is_harmful) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_harmful(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}
