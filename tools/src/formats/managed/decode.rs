//! From a shard's record to an entity, with the types and marks that Datastore's v1 API shows.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kindred_db::limits::MAX_NESTING;
use kindred_db::{
    Element, Embedded, GeoPoint, Id, Key, Partition, Properties, Property, Timestamp, Value,
};
use kindred_format::entity::marks;
use prost::Message;
use prost::bytes::Bytes;

use super::NO_PROJECT;
use super::messages::{self, PathElement, PropertyValue, Reference, User, meaning};
use crate::streams::output::quoted_start;

/// Keys of the project `own_project` lose their project id.
pub fn entity(record: Vec<u8>, own_project: &str) -> Result<(Key, Properties)> {
    let Embedded { key, properties } = Decoder { own_project, depth: 0 }.entity(record.into())?;
    let key = key.filter(Key::is_complete).context("the entity has no key with a name or an id")?;
    Ok((key, properties))
}

#[derive(Clone, Copy)]
struct Decoder<'a> {
    own_project: &'a str,
    depth: usize,
}

fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(|error| anyhow!("this is not a Datastore entity: {error}"))
}

impl Decoder<'_> {
    fn entity(self, bytes: Bytes) -> Result<Embedded> {
        ensure!(
            self.depth <= MAX_NESTING,
            "entities cannot be nested more than {MAX_NESTING} levels deep"
        );
        let message: messages::Entity = parse(bytes)?;
        let has_key = !message.key.path.elements.is_empty();
        let key = has_key.then(|| self.key(&message.key).context("in the key")).transpose()?;

        let mut properties = BTreeMap::<String, Property<'static>>::new();
        for (list, unindexed) in [(message.indexed, false), (message.unindexed, true)] {
            for bytes in list {
                let mut message: messages::Property = parse(bytes)?;
                let name = std::mem::take(&mut message.name);
                let is_element = message.multiple && message.meaning != meaning::EMPTY_LIST;
                let property = self.property(message, unindexed);
                let property =
                    property.with_context(|| format!("property {}", quoted_start(&name)))?;
                match properties.get_mut(&name).map(|earlier| &mut earlier.value) {
                    Some(Value::Array(elements)) if is_element => elements.push(property),
                    Some(_) => bail!(
                        "the property {} comes twice, and is not an array",
                        quoted_start(&name)
                    ),
                    None if is_element => {
                        _ = properties.insert(name, Value::Array(vec![property]).into())
                    }
                    None => _ = properties.insert(name, property),
                }
            }
        }
        let has_marks = properties.contains_key(marks::MARKS);
        let properties = properties.into_iter().collect();
        Ok(Embedded {
            key,
            properties: if has_marks { marks::restore(properties) } else { properties },
        })
    }

    fn key(self, reference: &Reference) -> Result<Key> {
        // An application id is a project id, perhaps after a prefix such as `s~`.
        let project = reference.app.split_once('~').map_or(&*reference.app, |(_, project)| project);
        let project = if [self.own_project, NO_PROJECT].contains(&project) { "" } else { project };
        let path = reference.path.elements.iter().map(|PathElement { kind, id, name }| {
            let id = match (*id, name.as_str()) {
                (0, "") => Id::Incomplete,
                (0, name) => Id::Name(name),
                (id, _) => Id::Number(id),
            };
            Element { kind, id }
        });
        Ok(Key::from_path(
            Partition::new(project, &reference.database, &reference.namespace)?,
            path,
        )?)
    }

    fn property(self, message: messages::Property, unindexed: bool) -> Result<Property<'static>> {
        let (value, code) = match (message.value, message.meaning) {
            (_, meaning::EMPTY_LIST) => (Value::Array(Vec::new()), 0),
            (PropertyValue { boolean: Some(value), .. }, code) => (value.into(), code),
            (PropertyValue { integer: Some(value), .. }, code) => {
                match Timestamp::from_unix_micros(value) {
                    Ok(time) if code == meaning::TIMESTAMP => (time.into(), 0),
                    _ => (value.into(), code),
                }
            }
            (PropertyValue { double: Some(value), .. }, code) => (value.into(), code),
            (PropertyValue { key: Some(key), .. }, code) => (self.key(&key.into())?.into(), code),
            (PropertyValue { bytes: Some(bytes), .. }, _)
                if message.meaning_uri == meaning::ZLIB_URI =>
            {
                (Value::blob(bytes.to_vec()), meaning::ZLIB)
            }
            (PropertyValue { bytes: Some(bytes), .. }, code) => {
                self.bytes(bytes, code, unindexed)?
            }
            (PropertyValue { point: Some(point), .. }, code) => (
                GeoPoint::new(point.latitude, point.longitude)?.into(),
                if code == meaning::POINT { 0 } else { meaning::POINT_WITHOUT_MEANING },
            ),
            (PropertyValue { user: Some(user), .. }, _) => {
                (user_properties(user).into(), meaning::USER)
            }
            (_, code) => (Value::Null, code),
        };
        let mut property = Property::from(value);
        (property.unindexed, property.meaning) = (unindexed, NonZeroU32::new(code));
        Ok(property)
    }

    fn bytes(self, bytes: Bytes, code: u32, unindexed: bool) -> Result<(Value<'static>, u32)> {
        Ok(match code {
            meaning::ENTITY => (Self { depth: self.depth + 1, ..self }.entity(bytes)?.into(), 0),
            meaning::SHORT_BLOB if unindexed => (Value::blob(bytes.to_vec()), code),
            meaning::BLOB | meaning::SHORT_BLOB => (Value::blob(bytes.to_vec()), 0),
            _ => match String::from_utf8(bytes.to_vec()) {
                Ok(text) => (text.into(), code),
                Err(error) if code == meaning::INDEX_VALUE => {
                    (Value::blob(error.into_bytes()), code)
                }
                Err(error) => (Value::blob(error.into_bytes()), 0),
            },
        })
    }
}

/// A user as the v1 API shows one.
pub(super) fn user_properties(user: User) -> Properties {
    let members: [(&str, Option<Value<'_>>); _] = [
        ("email", Some(user.email.into())),
        ("auth_domain", Some(user.auth_domain.into())),
        ("internal_id", (user.internal_id != 0).then_some(user.internal_id.into())),
        ("user_id", user.user_id.map(Value::from)),
        ("federated_identity", user.federated_identity.map(Value::from)),
        ("federated_provider", user.federated_provider.map(Value::from)),
    ];
    members
        .into_iter()
        .filter_map(|(name, value)| Some((name, Property::unindexed(value?))))
        .collect()
}
