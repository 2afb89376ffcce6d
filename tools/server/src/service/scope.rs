//! Keys and values between their form on the wire and in the store.

use std::num::NonZeroU32;

use kindred_db::{Element, Embedded, GeoPoint, Id, Key, Partition, Properties, Property, Value};

use super::paths::Mask;
use super::version::Version;
use crate::Result;
use crate::fault::{invalid, require};
use crate::wire::{self, Content, Member};

/// The project and the database that a request is for.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub project: &'a str,
    pub database: &'a str,
    /// The project whose keys are stored without their project id.
    pub own: Option<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn is_own(self) -> bool {
        self.own == Some(self.project)
    }

    fn stored(self, project: &'a str) -> &'a str {
        if self.own == Some(project) { "" } else { project }
    }

    /// The stored form of a partition, which must be in the scope. What it leaves out is the scope's.
    pub fn partition(self, given: Option<&'a wire::PartitionId>) -> Result<Partition<'a>> {
        let Self { project, database, .. } = self;
        if let Some(wire::PartitionId { project_id, database_id, .. }) = given {
            require!(
                project_id.is_empty() || project_id == project,
                "the request is for the project {project:?}, and cannot reach into {project_id:?}"
            );
            require!(
                database_id.is_empty() || database_id == database,
                "the request is for the database {database:?}, and cannot reach into {database_id:?}"
            );
        }
        let namespace = given.map_or("", |given| &given.namespace_id);
        Ok(Partition::new(self.stored(project), database, namespace)?)
    }

    /// The key of an entity in the scope.
    pub fn key(self, key: &'a wire::Key) -> Result<Key> {
        key_in(self.partition(key.partition_id.as_ref())?, &key.path)
    }

    /// A key that is only a value, and may point anywhere.
    fn reference(self, key: &'a wire::Key) -> Result<Key> {
        let Some(given) = key.partition_id.as_ref().filter(|given| !given.project_id.is_empty())
        else {
            return self.key(key);
        };
        let project = self.stored(&given.project_id);
        key_in(Partition::new(project, &given.database_id, &given.namespace_id)?, &key.path)
    }

    pub fn properties(self, members: &'a [Member<wire::Value>]) -> Result<Properties> {
        let read = |Member { name, value }: &'a Member<wire::Value>| {
            Ok((
                name,
                self.property(value)
                    .map_err(|fault| fault.within(format_args!("property {name:?}")))?,
            ))
        };
        members.iter().map(read).collect()
    }

    pub fn property(self, given: &'a wire::Value) -> Result<Property<'a>> {
        let content = given.content.as_ref().ok_or_else(|| invalid("a value has no type"))?;
        let mut property = Property::from(match content {
            Content::Null(_) => Value::Null,
            Content::Boolean(value) => (*value).into(),
            Content::Integer(value) => (*value).into(),
            Content::Double(value) => (*value).into(),
            Content::Timestamp(time) => time.to_timestamp()?.into(),
            Content::Key(key) => self.reference(key)?.into(),
            Content::Text(text) => text.into(),
            Content::Blob(bytes) => Value::blob(bytes.as_slice()),
            Content::GeoPoint(point) => GeoPoint::new(point.latitude, point.longitude)?.into(),
            Content::Entity(entity) => {
                let key = entity.key.as_ref().filter(|key| !key.path.is_empty());
                let key = key.map(|key| self.reference(key)).transpose()?;
                Embedded { key, properties: self.properties(&entity.properties)? }.into()
            }
            Content::Array(array) => {
                require!(
                    !given.exclude_from_indexes && given.meaning == 0,
                    "an array cannot have a meaning or be excluded from indexes; mark its elements"
                );
                Value::Array(self.elements(array)?)
            }
        });
        property.unindexed = given.exclude_from_indexes;
        property.meaning = NonZeroU32::new(given.meaning.cast_unsigned());
        Ok(property)
    }

    pub fn elements(self, array: &'a wire::ArrayValue) -> Result<Vec<Property<'a>>> {
        let is_array = |element: &wire::Value| matches!(element.content, Some(Content::Array(_)));
        require!(!array.values.iter().any(is_array), "an array cannot directly hold an array");
        array.values.iter().map(|element| self.property(element)).collect()
    }

    pub fn wire_key(self, key: &Key) -> wire::Key {
        let partition = key.partition();
        let project = match partition.project() {
            "" => self.own.unwrap_or(self.project),
            other => other,
        };
        let element = |Element { kind, id }| wire::PathElement {
            kind: kind.to_owned(),
            id: if let Id::Number(id) = id { Some(id) } else { None },
            name: if let Id::Name(name) = id { Some(name.to_owned()) } else { None },
        };
        wire::Key {
            partition_id: Some(wire::PartitionId {
                project_id: project.to_owned(),
                database_id: partition.database().to_owned(),
                namespace_id: partition.namespace().to_owned(),
            }),
            path: key.path().map(element).collect(),
        }
    }

    pub fn wire_entity(self, key: Option<&Key>, properties: &Properties) -> wire::Entity {
        let member = |(name, property): (&str, Property<'_>)| Member {
            name: name.to_owned(),
            value: self.wire_value(&property),
        };
        wire::Entity {
            key: key.map(|key| self.wire_key(key)),
            properties: properties.iter().map(member).collect(),
        }
    }

    pub fn wire_value(self, property: &Property<'_>) -> wire::Value {
        let content = match &property.value {
            Value::Null => Content::Null(0),
            Value::Boolean(value) => Content::Boolean(*value),
            Value::Integer(value) => Content::Integer(*value),
            Value::Double(value) => Content::Double(*value),
            Value::Timestamp(time) => Content::Timestamp((*time).into()),
            Value::Key(key) => Content::Key(self.wire_key(key).into()),
            Value::String(text) => Content::Text(text.to_string()),
            Value::Blob(bytes) => Content::Blob(bytes.to_vec()),
            Value::GeoPoint(point) => Content::GeoPoint(wire::LatLng {
                latitude: point.latitude(),
                longitude: point.longitude(),
            }),
            Value::Entity(inner) => {
                Content::Entity(self.wire_entity(inner.key.as_ref(), &inner.properties).into())
            }
            Value::Array(elements) => Content::Array(wire::ArrayValue {
                values: elements.iter().map(|element| self.wire_value(element)).collect(),
            }),
        };
        wire::Value {
            content: Some(content),
            meaning: property.meaning.map_or(0, |meaning| meaning.get().cast_signed()),
            exclude_from_indexes: property.unindexed,
        }
    }

    /// A whole entity, or what `mask` leaves of it, with its version.
    pub fn wire_result(
        self,
        entity: &kindred_db::Entity,
        mask: Option<&Mask>,
    ) -> Result<wire::EntityResult> {
        // Only bytes that break the format nest deeply enough to exhaust the stack.
        entity.check().map_err(|cause| {
            crate::Fault::new(
                tonic::Code::DataLoss,
                format_args!("{}: {cause}; run `kindred verify` on the store", entity.key),
            )
        })?;
        let (masked, version) =
            (mask.map(|mask| mask.keep(entity)), Version::of_entity(entity.version));
        Ok(wire::EntityResult {
            entity: self
                .wire_entity(Some(&entity.key), masked.as_ref().unwrap_or(&entity.properties)),
            cursor: Vec::new(),
            version: version.number(),
            update_time: version.update_time(),
        })
    }
}

fn key_in(partition: Partition<'_>, path: &[wire::PathElement]) -> Result<Key> {
    require!(
        path.iter().all(|element| element.id.is_none() || element.name.is_none()),
        "a path element cannot have both an id and a name"
    );
    let elements = path.iter().map(|wire::PathElement { kind, id, name }| Element {
        kind,
        id: id.map(Id::Number).or(name.as_deref().map(Id::Name)).unwrap_or(Id::Incomplete),
    });
    Ok(Key::from_path(partition, elements)?)
}
