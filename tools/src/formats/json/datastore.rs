//! The JSON form of Cloud Datastore's v1 `Entity` message.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use kindred_db::{
    Element, Embedded, GeoPoint, Id, Key, Partition, Properties, Property, Timestamp, Value,
};
use kindred_format::json::write_object;
use serde_json::Value as Json;

use super::node::Shape;
use super::{Members, Node};
use crate::formats::check_stored;
use crate::streams::output::quoted_start;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Whether an object is in this form, rather than plain with a property called `key`.
pub(super) fn is_entity(members: &Members<'_>) -> bool {
    let key = members.get("key").and_then(|key| key.object().ok());
    let has_path =
        key.and_then(|key| key.get("path")).is_some_and(|path| path.shape() == Shape::Array);
    has_path && members.get(super::KEY).is_none()
}

pub(super) fn read_entity(mut members: Members<'_>, own_project: &str) -> Result<Embedded> {
    let key = members.take("key", |node| read_key(node, own_project).context("in the key"))?;
    let listed = members.take("properties", Node::object)?;
    let properties = listed.map(|all| all.properties(|_, node| read_property(node, own_project)));
    let properties = properties.transpose()?.unwrap_or_default();
    members.finish("a Datastore entity")?;
    Ok(Embedded { key, properties: properties.into_iter().collect() })
}

fn read_key(node: Node<'_>, own_project: &str) -> Result<Key> {
    let mut members = node.object()?;
    let mut texts = [const { String::new() }; 3];
    if let Some(mut partition) = members.take("partitionId", Node::object)? {
        for (text, name) in texts.iter_mut().zip(["projectId", "databaseId", "namespaceId"]) {
            *text = partition.take(name, Node::string)?.unwrap_or_default();
        }
        partition.finish("a partition")?;
    }
    let path = members.take("path", |node| node.elements(read_element))?.unwrap_or_default();
    members.finish("a key")?;

    let [project, database, namespace] = &texts;
    let partition =
        Partition::new(if project == own_project { "" } else { project }, database, namespace)?;
    let elements = path.iter().map(|(kind, id, name)| Element {
        kind,
        id: id.map(Id::Number).or(name.as_deref().map(Id::Name)).unwrap_or(Id::Incomplete),
    });
    Ok(Key::from_path(partition, elements)?)
}

fn read_element(node: Node<'_>) -> Result<(String, Option<i64>, Option<String>)> {
    let mut members = node.object()?;
    let kind = members.take("kind", Node::string)?.unwrap_or_default();
    let (id, name) = (members.take("id", Node::integer)?, members.take("name", Node::string)?);
    if id.is_some() && name.is_some() {
        bail!("a path element cannot have both an id and a name");
    }
    members.finish("a path element").map(|()| (kind, id, name))
}

fn read_property(node: Node<'_>, own_project: &str) -> Result<Property<'static>> {
    let mut members = node.object()?;
    let unindexed = members.take("excludeFromIndexes", Node::boolean)?.unwrap_or(false);
    let meaning = members
        .take("meaning", |node| i32::try_from(node.integer()?).context("a meaning has 32 bits"))?;
    let Ok([(type_name, content)]) = <[_; 1]>::try_from(members.into_vec()) else {
        bail!("a value needs exactly one member such as \"stringValue\"");
    };
    let mut property = Property::from(read_value(&type_name, content, own_project)?);
    (property.unindexed, property.meaning) =
        (unindexed, meaning.and_then(|code| NonZeroU32::new(code.cast_unsigned())));
    Ok(property)
}

fn read_value(type_name: &str, node: Node<'_>, own_project: &str) -> Result<Value<'static>> {
    Ok(match type_name {
        "nullValue" => Value::Null,
        "booleanValue" => node.boolean()?.into(),
        "integerValue" => node.integer()?.into(),
        "doubleValue" => node.double()?.into(),
        "timestampValue" => node.string()?.parse::<Timestamp>()?.into(),
        "keyValue" => read_key(node, own_project)?.into(),
        "stringValue" => node.string()?.into(),
        // The protocol allows both alphabets.
        "blobValue" => BASE64
            .decode(node.string()?.replace('-', "+").replace('_', "/"))
            .map(Value::blob)
            .context("a blob is not base64")?,
        "geoPointValue" => {
            let mut members = node.object()?;
            let mut degrees =
                |name| members.take(name, Node::double).map(Option::unwrap_or_default);
            let point = GeoPoint::new(degrees("latitude")?, degrees("longitude")?)?;
            members.finish("a geo point").map(|()| point)?.into()
        }
        "entityValue" => read_entity(node.object()?, own_project)?.into(),
        "arrayValue" => {
            let mut members = node.object()?;
            let read = |node: Node<'_>| node.elements(|node| read_property(node, own_project));
            let elements = members.take("values", read)?.unwrap_or_default();
            members.finish("an array").map(|()| Value::Array(elements))?
        }
        other => bail!("{} is not a type of value, such as \"stringValue\"", quoted_start(other)),
    })
}

/// The entity as an object. Keys without a project id get `own_project`.
pub fn write_entity(key: &Key, properties: &Properties, own_project: &str) -> Result<Json> {
    check_stored(key, properties).map(|()| write_object(Some(key), properties, own_project))
}
