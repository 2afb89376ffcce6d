//! From an entity to a shard's record.

use anyhow::{Result, ensure};
use kindred_db::{Embedded, Id, Key, Properties, Property, Value};
use kindred_format::entity::marks::{self, MARKS};
use prost::Message;
use prost::bytes::Bytes;

use super::NO_PROJECT;
use super::decode::user_properties;
use super::framing::MAX_RECORD_BYTES;
use super::messages::{self, Path, PathElement, Point, PropertyValue, Reference, User, meaning};

/// Writes entities, and counts where Datastore's rules change them.
#[derive(Default)]
pub struct Encoder<'a> {
    /// The project id of keys that have none.
    pub own_project: &'a str,
    /// Strings and blobs that were marked unindexed, since Datastore cannot index them.
    pub newly_unindexed: u64,
    /// Arrays whose unindexed elements moved behind the others.
    pub reordered_arrays: u64,
}

impl Encoder<'_> {
    /// The record of a stored entity.
    pub fn entity(&mut self, key: &Key, properties: &Properties) -> Result<Vec<u8>> {
        crate::formats::check_stored(key, properties)?;
        self.message(Some(key), properties)
    }

    fn message(&mut self, key: Option<&Key>, properties: &Properties) -> Result<Vec<u8>> {
        let mut entity = messages::Entity::default();
        if let Some(key) = key {
            entity.key = self.reference(key);
            let root = entity.key.path.elements.iter().take(1).filter(|_| key.root().is_complete());
            entity.group.elements.extend(root.cloned());
        }
        // Each element of an array repeats its name, so a record can be far larger than its entity.
        let mut size_bytes = entity.encoded_len();
        let lines = marks_of(properties);
        let marks = (!lines.is_empty()).then(|| (MARKS, Value::Array(lines).into()));
        for (name, property) in properties.iter().chain(marks) {
            let (elements, multiple) = elements_of(&property);
            let (earlier_unindexed, mut is_reordered) = (entity.unindexed.len(), false);
            for element in elements {
                let unindexed = element.unindexed || cannot_be_indexed(element);
                self.newly_unindexed += u64::from(unindexed != element.unindexed);
                is_reordered |= !unindexed && entity.unindexed.len() > earlier_unindexed;
                let message = messages::Property {
                    name: name.into(),
                    multiple,
                    ..self.value(element, unindexed)?
                };
                let bytes = message.encode_to_vec();
                size_bytes += 1 + prost::length_delimiter_len(bytes.len()) + bytes.len();
                ensure!(
                    size_bytes <= MAX_RECORD_BYTES,
                    "its record would pass the limit of {MAX_RECORD_BYTES} bytes"
                );
                if unindexed { &mut entity.unindexed } else { &mut entity.indexed }
                    .push(bytes.into());
            }
            self.reordered_arrays += u64::from(is_reordered);
        }
        Ok(entity.encode_to_vec())
    }

    fn reference(&self, key: &Key) -> Reference {
        let partition = key.partition();
        let elements = key.path().map(|element| {
            let (id, name) = match element.id {
                Id::Incomplete => (0, ""),
                Id::Number(id) => (id, ""),
                Id::Name(name) => (0, name),
            };
            PathElement { kind: element.kind.into(), id, name: name.into() }
        });
        let project = [partition.project(), self.own_project].into_iter().find(|id| !id.is_empty());
        Reference {
            app: project.unwrap_or(NO_PROJECT).into(),
            path: Path { elements: elements.collect() },
            namespace: partition.namespace().into(),
            database: partition.database().into(),
        }
    }

    /// A property's message, but for its name.
    fn value(&mut self, property: &Property<'_>, unindexed: bool) -> Result<messages::Property> {
        let given = property.meaning.filter(|it| !marks::is_own(*it)).map_or(0, u32::from);
        let mut value = PropertyValue::default();
        // A meaning that would make the value read as another type is left out.
        let mut code = if given == meaning::EMPTY_LIST { 0 } else { given };
        let mut meaning_uri = "";
        match &property.value {
            Value::Null => {}
            Value::Boolean(boolean) => value.boolean = Some(*boolean),
            Value::Integer(integer) => value.integer = Some(*integer),
            Value::Double(double) => value.double = Some(*double),
            Value::Timestamp(time) => {
                (value.integer, code) = (Some(time.unix_micros()), meaning::TIMESTAMP)
            }
            Value::Key(key) => value.key = Some(self.reference(key).into()),
            Value::String(text) => {
                value.bytes = Some(Bytes::copy_from_slice(text.as_bytes()));
                if let meaning::BLOB | meaning::SHORT_BLOB | meaning::ENTITY = given {
                    code = 0;
                }
            }
            Value::Blob(bytes) => {
                value.bytes = Some(Bytes::copy_from_slice(bytes));
                (code, meaning_uri) = match given {
                    meaning::ZLIB => (meaning::BLOB, meaning::ZLIB_URI),
                    _ if unindexed && given != meaning::SHORT_BLOB => (meaning::BLOB, ""),
                    _ => (meaning::SHORT_BLOB, ""),
                };
            }
            Value::GeoPoint(point) => {
                value.point =
                    Some(Point { latitude: point.latitude(), longitude: point.longitude() });
                code = if given == meaning::POINT_WITHOUT_MEANING { 0 } else { meaning::POINT };
            }
            Value::Entity(embedded) => match as_user(embedded).filter(|_| given == meaning::USER) {
                Some(user) => (value.user, code) = (Some(user), 0),
                None => {
                    value.bytes =
                        Some(self.message(embedded.key.as_ref(), &embedded.properties)?.into());
                    code = meaning::ENTITY;
                }
            },
            Value::Array(_) => code = meaning::EMPTY_LIST,
        }
        Ok(messages::Property {
            meaning: code,
            meaning_uri: meaning_uri.into(),
            value,
            ..Default::default()
        })
    }
}

/// Also says whether they are an array's.
fn elements_of<'p, 'a>(property: &'p Property<'a>) -> (&'p [Property<'a>], bool) {
    match property.value.as_array() {
        Some(elements @ [_, ..]) => (elements, true),
        _ => (std::slice::from_ref(property), false),
    }
}

/// What stands for the meanings that would make Datastore refuse the import.
fn marks_of(properties: &Properties) -> Vec<Property<'static>> {
    let mut lines = Vec::new();
    for (name, property) in properties {
        // In the order in which they are read back.
        let is_behind = |element: &&Property<'_>| element.unindexed || cannot_be_indexed(element);
        let all = elements_of(&property).0.iter();
        let elements = all.clone().filter(|it| !is_behind(it)).chain(all.filter(is_behind));
        lines.extend(
            elements
                .enumerate()
                .filter_map(|(position, it)| marks::line_for_meaning(it, position, name)),
        );
    }
    lines
}

fn cannot_be_indexed(property: &Property<'_>) -> bool {
    let code = property.meaning.map_or(0, u32::from);
    match &property.value {
        text @ Value::String(_) => marks::is_long(text) || code == meaning::TEXT,
        blob @ Value::Blob(_) => marks::is_long(blob) || code == meaning::ZLIB,
        _ => false,
    }
}

/// The user that would be read back as exactly `embedded`.
fn as_user(embedded: &Embedded) -> Option<User> {
    let text = |name| embedded.properties.get_str(name).map(String::from);
    let user = || {
        Some(User {
            email: text("email")?,
            auth_domain: text("auth_domain")?,
            internal_id: embedded.properties.get_i64("internal_id").unwrap_or_default(),
            user_id: text("user_id"),
            federated_identity: text("federated_identity"),
            federated_provider: text("federated_provider"),
        })
    };
    (embedded.key.is_none() && user_properties(user()?) == embedded.properties).then(user)?
}
