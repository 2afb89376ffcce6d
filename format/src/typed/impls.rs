//! Serde for this crate's own types. Programs keep these forms, so each type's page promises its own.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    self, Deserialize, DeserializeOwned, Deserializer, Error, IntoDeserializer, Visitor,
};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::{GEO_POINT, INNER_ARRAY, KEY, MEANINGS, TIMESTAMP, UNTYPED_ENTITY};
use crate::entity::{
    Embedded, EncodedProperties, EntityProblem, GeoPoint, Properties, Property, RangeError,
    Timestamp, Value,
};
use crate::key::Key;
use crate::limits::MAX_NESTING;

/// Reads the content of a reserved newtype, in whichever form the deserializer has it.
struct Content<T> {
    tag: &'static str,
    type_name: &'static str,
    content: PhantomData<T>,
}

fn content<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    deserializer: D,
    tag: &'static str,
    type_name: &'static str,
) -> Result<T, D::Error> {
    deserializer.deserialize_newtype_struct(tag, Content { tag, type_name, content: PhantomData })
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Content<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.type_name)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        // Serde's buffer counts as human readable, and holds either form. Binary formats cannot
        // say what they hold.
        if inner.is_human_readable() { inner.deserialize_any(self) } else { T::deserialize(inner) }
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        match map.next_key::<String>()? {
            Some(tag) if tag == self.tag => map.next_value(),
            Some(name) if self.tag == GEO_POINT => {
                let fields = [Some((name, map.next_value::<f64>()?)), map.next_entry()?];
                T::deserialize(de::value::MapDeserializer::new(fields.into_iter().flatten()))
            }
            _ => Err(Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::deserialize(text.into_deserializer())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        T::deserialize(number.into_deserializer())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        T::deserialize(number.into_deserializer())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<T, A::Error> {
        T::deserialize(de::value::SeqAccessDeserializer::new(seq))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(KEY, &self.to_string())
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        content::<String, D>(deserializer, KEY, "a key")?.parse().map_err(Error::custom)
    }
}

/// A timestamp within its newtype: text for people, and otherwise microseconds.
struct Time(Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(&self.0)
        } else {
            serializer.serialize_i64(self.0.unix_micros())
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = match deserializer.is_human_readable() {
            true => Value::deserialize(deserializer)?,
            false => i64::deserialize(deserializer)?.into(),
        };
        timestamp_of(&value).map(Self).map_err(Error::custom)
    }
}

/// Reads either form of a timestamp.
pub(super) fn timestamp_of(value: &Value<'_>) -> Result<Timestamp, RangeError> {
    match value {
        Value::Integer(micros) => Timestamp::from_unix_micros(*micros),
        other => other.as_str().unwrap_or_default().parse(),
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(TIMESTAMP, &Time(*self))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        content(deserializer, TIMESTAMP, "a timestamp").map(|Time(time)| time)
    }
}

/// A geo point within its newtype.
#[derive(serde::Serialize, serde::Deserialize)]
struct Degrees {
    latitude: f64,
    longitude: f64,
}

impl Serialize for GeoPoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let degrees = Degrees { latitude: self.latitude(), longitude: self.longitude() };
        serializer.serialize_newtype_struct(GEO_POINT, &degrees)
    }
}

impl<'de> Deserialize<'de> for GeoPoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Degrees { latitude, longitude } = content(deserializer, GEO_POINT, "a geo point")?;
        Self::new(latitude, longitude).map_err(Error::custom)
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Boolean(value) => value.serialize(serializer),
            Self::Integer(value) => value.serialize(serializer),
            Self::Double(value) => value.serialize(serializer),
            Self::Timestamp(value) => value.serialize(serializer),
            Self::Key(value) => value.serialize(serializer),
            Self::String(value) => value.serialize(serializer),
            Self::Blob(value) => serializer.serialize_bytes(value),
            Self::GeoPoint(value) => value.serialize(serializer),
            Self::Entity(embedded) => embedded.serialize(serializer),
            Self::Array(elements) => serializer.collect_seq(elements),
        }
    }
}

impl Serialize for Embedded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(UNTYPED_ENTITY, &Entries(self))
    }
}

/// To other formats it is its value.
impl Serialize for Property<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match MEANINGS.into_iter().find(|(meaning, _)| Some(*meaning) == self.meaning) {
            Some((_, name)) => serializer.serialize_newtype_struct(name, &self.value),
            None => self.value.serialize(serializer),
        }
    }
}

impl Serialize for Properties {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_entity(None, self, serializer)
    }
}

struct Entries<'a>(&'a Embedded);

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_entity(self.0.key.as_ref(), &self.0.properties, serializer)
    }
}

fn serialize_entity<S: Serializer>(
    key: Option<&Key>,
    properties: &Properties,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    if !properties.body().nests_within(MAX_NESTING) {
        return Err(serde::ser::Error::custom(EntityProblem::TooDeep));
    }
    let mut map = serializer.serialize_map(Some(properties.len() + usize::from(key.is_some())))?;
    key.into_iter().try_for_each(|key| map.serialize_entry(KEY, key))?;
    properties.iter().try_for_each(|(name, property)| map.serialize_entry(name, &property))?;
    map.end()
}

impl<'de> Deserialize<'de> for Value<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_map(AnyValue)? {
            Value::Entity(embedded) => Ok(embedded.properties),
            other => {
                Err(Error::invalid_type(de::Unexpected::Other(other.type_name()), &"properties"))
            }
        }
    }
}

struct AnyValue;

macro_rules! converted {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E: Error>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Value::from(value).into_owned())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value<'static>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that can be stored")
    }

    converted!(visit_bool bool, visit_i64 i64, visit_f64 f64, visit_str &str);

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Value::blob(bytes.to_vec()))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        let too_large =
            |_| Error::invalid_value(de::Unexpected::Unsigned(value), &"a signed 64-bit integer");
        i64::try_from(value).map(Value::Integer).map_err(too_large)
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Self::Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = seq.next_element()? {
            elements.push(match element {
                inner @ Value::Array(_) => Properties::from([(INNER_ARRAY, inner)]).into(),
                other => other.into(),
            });
        }
        Ok(Value::Array(elements))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut key, mut key_text, mut properties) = (None, None, Vec::new());
        while let Some(name) = map.next_key::<String>()? {
            match (name.as_str(), map.next_value()?) {
                (KEY, Value::Key(own_key)) => key = Some(*own_key),
                (KEY, Value::String(text)) => {
                    key_text = Some(text.parse::<Key>().map_err(Error::custom)?);
                }
                (TIMESTAMP, Value::Integer(micros)) => {
                    return Timestamp::from_unix_micros(micros)
                        .map(Value::from)
                        .map_err(Error::custom);
                }
                (GEO_POINT, Value::Array(pair)) => {
                    let degrees =
                        |at: usize| pair.get(at).and_then(|n| n.value.as_f64()).unwrap_or(f64::NAN);
                    return GeoPoint::new(degrees(0), degrees(1))
                        .map(Value::from)
                        .map_err(Error::custom);
                }
                (_, value) => properties.push((name, value)),
            }
        }
        // A key's text stands for that key if it is alone, and otherwise is an entity's own key.
        Ok(match key_text {
            Some(alone) if properties.is_empty() => alone.into(),
            own => {
                Embedded { key: key.or(own), properties: properties.into_iter().collect() }.into()
            }
        })
    }
}
