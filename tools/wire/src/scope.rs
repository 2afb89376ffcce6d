//! Keys and values between their form on the wire and in the store.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use kindred_db::{Element, Embedded, GeoPoint, Id, Key, Partition, Properties, Property, Value};

use crate::messages as wire;
use crate::path_element::IdType;
use crate::value::Content;
use crate::{Result, invalid, require};

/// The project and the database that a request is for.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub project: &'a str,
    pub database: &'a str,
    /// The project whose keys are stored without their project id.
    pub own: Option<&'a str>,
    /// Its database whose keys are stored without their database id too.
    pub own_database: &'a str,
}

impl<'a> Scope<'a> {
    pub fn is_own(self) -> bool {
        self.own == Some(self.project)
    }

    fn stored(
        self,
        project: &'a str,
        database: &'a str,
        namespace: &'a str,
    ) -> Result<Partition<'a>> {
        let (project, database) = match self.own == Some(project) {
            true if database == self.own_database => ("", ""),
            true if !database.is_empty() => ("", database),
            _ => (project, database),
        };
        Ok(Partition::new(project, database, namespace)?)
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
        self.stored(project, database, namespace)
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
        key_in(self.stored(&given.project_id, &given.database_id, &given.namespace_id)?, &key.path)
    }

    pub fn properties(self, members: &'a BTreeMap<String, wire::Value>) -> Result<Properties> {
        let read = |(name, value): (&'a String, &'a wire::Value)| {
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
            Content::NullValue(_) => Value::Null,
            Content::BooleanValue(value) => (*value).into(),
            Content::IntegerValue(value) => (*value).into(),
            Content::DoubleValue(value) => (*value).into(),
            Content::TimestampValue(time) => time.to_timestamp()?.into(),
            Content::KeyValue(key) => self.reference(key)?.into(),
            Content::StringValue(text) => text.into(),
            Content::BlobValue(bytes) => Value::blob(bytes.as_slice()),
            Content::GeoPointValue(point) => GeoPoint::new(point.latitude, point.longitude)?.into(),
            Content::EntityValue(entity) => {
                let key = entity.key.as_ref().filter(|key| !key.path.is_empty());
                let key = key.map(|key| self.reference(key)).transpose()?;
                Embedded { key, properties: self.properties(&entity.properties)? }.into()
            }
            Content::ArrayValue(array) => {
                require!(
                    !given.exclude_from_indexes && given.meaning == 0,
                    "an array cannot have a meaning or be excluded from indexes; mark its elements"
                );
                Value::Array(self.elements(&array.0)?)
            }
        });
        property.unindexed = given.exclude_from_indexes;
        property.meaning = NonZeroU32::new(given.meaning.cast_unsigned());
        Ok(property)
    }

    pub fn elements(self, array: &'a wire::ArrayValue) -> Result<Vec<Property<'a>>> {
        let is_array =
            |element: &wire::Value| matches!(element.content, Some(Content::ArrayValue(_)));
        require!(!array.values.iter().any(is_array), "an array cannot directly hold an array");
        array.values.iter().map(|element| self.property(element)).collect()
    }

    pub fn wire_key(self, key: &Key) -> wire::Key {
        let partition = key.partition();
        let (project, database) = match (partition.project(), partition.database()) {
            ("", "") => (self.own.unwrap_or(self.project), self.own_database),
            ("", database) => (self.own.unwrap_or(self.project), database),
            named => named,
        };
        let element = |Element { kind, id }| wire::PathElement {
            kind: kind.to_owned(),
            id_type: match id {
                Id::Number(id) => Some(IdType::Id(id)),
                Id::Name(name) => Some(IdType::Name(name.to_owned())),
                Id::Incomplete => None,
            },
        };
        wire::Key {
            partition_id: Some(wire::PartitionId {
                project_id: project.to_owned(),
                database_id: database.to_owned(),
                namespace_id: partition.namespace().to_owned(),
            }),
            path: key.path().map(element).collect(),
        }
    }

    pub fn wire_entity(self, key: Option<&Key>, properties: &Properties) -> wire::Entity {
        let member =
            |(name, property): (&str, Property<'_>)| (name.to_owned(), self.wire_value(&property));
        wire::Entity {
            key: key.map(|key| self.wire_key(key)),
            properties: properties.iter().map(member).collect(),
        }
    }

    pub fn wire_value(self, property: &Property<'_>) -> wire::Value {
        let content = match &property.value {
            Value::Null => Content::NullValue(0),
            Value::Boolean(value) => Content::BooleanValue(*value),
            Value::Integer(value) => Content::IntegerValue(*value),
            Value::Double(value) => Content::DoubleValue(*value),
            Value::Timestamp(time) => Content::TimestampValue((*time).into()),
            Value::Key(key) => Content::KeyValue(self.wire_key(key).into()),
            Value::String(text) => Content::StringValue(text.to_string()),
            Value::Blob(bytes) => Content::BlobValue(bytes.to_vec()),
            Value::GeoPoint(point) => Content::GeoPointValue(wire::LatLng {
                latitude: point.latitude(),
                longitude: point.longitude(),
            }),
            Value::Entity(inner) => {
                Content::EntityValue(self.wire_entity(inner.key.as_ref(), &inner.properties).into())
            }
            Value::Array(elements) => Content::ArrayValue(wire::NestedArray(wire::ArrayValue {
                values: elements.iter().map(|element| self.wire_value(element)).collect(),
            })),
        };
        wire::Value {
            content: Some(content),
            meaning: property.meaning.map_or(0, |meaning| meaning.get().cast_signed()),
            exclude_from_indexes: property.unindexed,
        }
    }
}

fn key_in(partition: Partition<'_>, path: &[wire::PathElement]) -> Result<Key> {
    let elements = path.iter().map(|wire::PathElement { kind, id_type }| Element {
        kind,
        id: match id_type {
            Some(IdType::Id(id)) => Id::Number(*id),
            Some(IdType::Name(name)) => Id::Name(name),
            None => Id::Incomplete,
        },
    });
    Ok(Key::from_path(partition, elements)?)
}

impl From<Content> for wire::Value {
    fn from(content: Content) -> Self {
        Self { content: Some(content), ..Self::default() }
    }
}
