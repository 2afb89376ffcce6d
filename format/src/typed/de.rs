//! Reads a Rust value straight from the encoded form, lending it text and bytes.

use std::iter::once;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{
    self, DeserializeSeed, Deserializer, Error, IntoDeserializer, Unexpected, Visitor,
};
use serde::forward_to_deserialize_any;

use super::error::MismatchError;
use super::names::NameDeserializer;
use super::origin::{Origin, time_parts};
use super::{GEO_POINT, INNER_ARRAY, KEY, TIMESTAMP};
use crate::bytes::Reader;
use crate::entity::Value;
use crate::entity::encoding::{self, ARRAY, BLOB, Body, ENTITY, Fields, NULL, RawValue, STRING};
use crate::entity::quantity::{self, TIME, TIME_PARTS};
use crate::key::Key;
use crate::limits::MAX_NESTING;

type Result<T> = std::result::Result<T, MismatchError>;

#[cold]
fn malformed() -> MismatchError {
    MismatchError::other("the encoded value is malformed")
}

pub(super) fn from_value<T: de::DeserializeOwned>(value: &Value<'_>) -> Result<T> {
    let mut bytes = Vec::new();
    encoding::put_value(&mut bytes, value, false, None);
    let raw = encoding::read_element(&mut Reader::new(&bytes)).ok_or_else(malformed)?;
    T::deserialize(ValueDeserializer { source: Source::Value(raw), depth: 0, is_element: false })
}

#[derive(Clone, Copy)]
enum Source<'de> {
    /// The entity itself.
    Entity(Body<'de>),
    Value(RawValue<'de>),
}

#[derive(Clone, Copy)]
pub(super) struct ValueDeserializer<'de> {
    source: Source<'de>,
    /// The number of entities around the value, which bounds the recursion.
    depth: usize,
    is_element: bool,
}

impl<'de> ValueDeserializer<'de> {
    #[inline]
    pub fn entity(body: Body<'de>) -> Self {
        Self { source: Source::Entity(body), depth: 0, is_element: false }
    }

    /// The value, if it has the type `type_code`.
    #[inline]
    fn raw(self, type_code: u8) -> Option<RawValue<'de>> {
        match self.source {
            Source::Value(raw) if raw.type_code == type_code => Some(raw),
            _ => None,
        }
    }

    /// The properties, if the value is an entity.
    #[inline]
    fn entries(self) -> Result<Option<Entries<'de>>> {
        let (key, body) = match self.source {
            Source::Entity(body) => (None, body),
            Source::Value(raw) if raw.type_code != ENTITY => return Ok(None),
            Source::Value(_) if self.depth > MAX_NESTING => return Err(malformed()),
            Source::Value(raw) => encoding::read_embedded(raw.content).ok_or_else(malformed)?,
        };
        Ok(Some(Entries { key, fields: body.fields(), current: None, depth: self.depth + 1 }))
    }

    /// The array that the value is, or that it wraps because it is an element of another.
    fn array(self) -> Result<Option<Elements<'de>>> {
        let elements = |raw: RawValue<'de>, depth| Elements {
            rest: Reader::new(raw.content),
            position: 0,
            depth,
        };
        if !self.is_element {
            return Ok(self.raw(ARRAY).map(|raw| elements(raw, self.depth)));
        }
        let Some(Entries { key: None, mut fields, depth, .. }) = self.entries()? else {
            return Ok(None);
        };
        let only = fields.next().filter(|_| fields.next().is_none());
        let inner =
            only.filter(|(name, raw)| *name == INNER_ARRAY.as_bytes() && raw.type_code == ARRAY);
        Ok(inner.map(|(_, raw)| elements(raw, depth)))
    }

    /// The text of a timestamp, or of a value that is marked as a time.
    #[inline]
    fn time_text(self) -> Option<String> {
        let marked =
            || self.raw(STRING).filter(|raw| matches!(raw.meaning, Some(TIME | TIME_PARTS)));
        match self.raw(encoding::TIMESTAMP).or_else(marked)?.value()? {
            Value::Timestamp(time) => Some(time.to_string()),
            text => text.as_str().map(str::to_owned),
        }
    }

    /// Gives a time as the first `len` integers of its tuple, if the others are zero.
    fn visit_time_parts<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        let mut parts =
            self.time_text().and_then(|text| time_parts(&text)).ok_or_else(malformed)?;
        if parts.iter().skip(len).all(|&part| part == 0) {
            parts.truncate(len);
        }
        SeqDeserializer::new(parts.into_iter()).deserialize_any(visitor)
    }

    #[cold]
    fn blame(self, error: MismatchError) -> MismatchError {
        match self.source {
            Source::Entity(_) => error.of_stored("entity"),
            Source::Value(raw) => {
                error.of_stored(raw.value().map_or("malformed value", |value| value.type_name()))
            }
        }
    }

    #[cold]
    fn refuse<T>(self, expected: &dyn de::Expected) -> Result<T> {
        Err(self.blame(Error::invalid_type(Unexpected::Unit, expected)))
    }

    #[inline]
    fn visit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(elements) = self.array()? {
            return elements.visit(visitor);
        }
        let raw = match (self.entries()?, self.source) {
            (Some(entries), _) => return visitor.visit_map(entries),
            (None, Source::Value(raw)) if raw.type_code != ARRAY => raw,
            (None, _) => return Err(malformed()),
        };
        match raw.type_code {
            STRING if raw.meaning == Some(TIME_PARTS) => {
                return self.visit_time_parts(usize::MAX, visitor);
            }
            encoding::TIMESTAMP if Origin::of(&visitor).is_time() => {
                return self.visit_time_parts(usize::MAX, visitor);
            }
            STRING => {
                return visitor
                    .visit_borrowed_str(str::from_utf8(raw.content).map_err(|_| malformed())?);
            }
            BLOB => return visitor.visit_borrowed_bytes(raw.content),
            _ => {}
        }
        match raw.value().ok_or_else(malformed)? {
            Value::Boolean(value) => visitor.visit_bool(value),
            Value::Integer(value) => visitor.visit_i64(value),
            Value::Double(value) => visitor.visit_f64(value),
            Value::Key(key) => visitor.visit_map(tagged(KEY, key.to_string())),
            Value::Timestamp(time) => visitor.visit_map(tagged(TIMESTAMP, time.unix_micros())),
            Value::GeoPoint(point) => {
                visitor.visit_map(tagged(GEO_POINT, vec![point.latitude(), point.longitude()]))
            }
            _ => visitor.visit_unit(),
        }
    }
}

/// A map with the one entry that stands for a value of a type that serde lacks.
fn tagged<'de, T: IntoDeserializer<'de, MismatchError>>(
    tag: &'static str,
    content: T,
) -> impl de::MapAccess<'de, Error = MismatchError> {
    MapDeserializer::new(once((tag, content)))
}

impl<'de> Deserializer<'de> for ValueDeserializer<'de> {
    type Error = MismatchError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit(visitor).map_err(|error| self.blame(error))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.raw(NULL).is_some() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.source {
            Source::Entity(_) => visitor.visit_unit(),
            Source::Value(_) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        let type_code = match name {
            KEY => encoding::KEY,
            TIMESTAMP => encoding::TIMESTAMP,
            GEO_POINT => encoding::GEO_POINT,
            _ => return visitor.visit_newtype_struct(self),
        };
        if self.raw(type_code).is_some() {
            self.deserialize_any(visitor)
        } else if let Some(text) = self.time_text().filter(|_| name == TIMESTAMP) {
            visitor.visit_str(&text)
        } else {
            self.refuse(&visitor)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Some(blob) = self.raw(BLOB) else { return self.deserialize_any(visitor) };
        let bytes = SeqDeserializer::new(blob.content.iter().copied());
        bytes.deserialize_any(visitor).map_err(|error| self.blame(error))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        if self.time_text().is_some() && Origin::of(&visitor).is_time() {
            return self.visit_time_parts(len, visitor).map_err(|error| self.blame(error));
        }
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let (origin, is_timestamp) =
            (Origin::of(&visitor), self.raw(encoding::TIMESTAMP).is_some());
        let is_parts = self.raw(STRING).is_some_and(|raw| raw.meaning == Some(TIME_PARTS));
        match (is_parts || is_timestamp && origin.is_time()).then(|| self.time_text()).flatten() {
            Some(text) => visitor.visit_str(origin.trim_time(&text)),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.entries()? {
            // With `flatten`, fields are read out of serde's buffer once the map has been walked.
            Some(entries) => {
                visitor.visit_map(Entries { key: None, ..entries }).map_err(MismatchError::of_inner)
            }
            None => self.refuse(&visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if name == "SystemTime"
            && let Some(nanos) = self.time_text().and_then(|text| quantity::read_time(&text))
        {
            let parts = [nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000)];
            return SeqDeserializer::new(parts.into_iter().map(|it| it as i64))
                .deserialize_any(visitor);
        }
        match self.entries()? {
            Some(entries) if entries.key.is_some() && fields.contains(&KEY) => {
                visitor.visit_map(entries)
            }
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if let Some(raw) = self.raw(STRING) {
            let variant = str::from_utf8(raw.content).map_err(|_| malformed())?;
            return visitor.visit_enum(BorrowedStrDeserializer::new(variant));
        }
        match self.entries()?.filter(|entries| entries.fields.count() == 1) {
            Some(entries) => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries { key: None, ..entries }))
            }
            None => self.refuse(&visitor),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf
        tuple_struct identifier
    }
}

struct Entries<'de> {
    /// An embedded entity's own key, which is offered first.
    key: Option<Key>,
    fields: Fields<'de>,
    current: Option<(&'de str, RawValue<'de>)>,
    depth: usize,
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = MismatchError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if self.key.is_some() {
            return seed.deserialize(NameDeserializer(KEY)).map(Some);
        }
        let Some((name, raw)) = self.fields.next() else {
            return if self.fields.shape.is_empty() { Ok(None) } else { Err(malformed()) };
        };
        let name = str::from_utf8(name).map_err(|_| malformed())?;
        self.current = Some((name, raw));
        seed.deserialize(NameDeserializer(name)).map(Some).map_err(|error| error.within(name))
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        if let Some(key) = self.key.take() {
            return seed.deserialize(MapAccessDeserializer::new(tagged(KEY, key.to_string())));
        }
        let (name, raw) = self.current.take().ok_or_else(malformed)?;
        let value =
            ValueDeserializer { source: Source::Value(raw), depth: self.depth, is_element: false };
        seed.deserialize(value).map_err(|error| error.within(name))
    }
}

struct Elements<'de> {
    rest: Reader<'de>,
    position: usize,
    depth: usize,
}

impl<'de> Elements<'de> {
    fn visit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let value = visitor.visit_seq(&mut self)?;
        let taken = self.position;
        let surplus =
            || MismatchError::other(format_args!("expected {taken} elements, found more"));
        if self.rest.is_empty() { Ok(value) } else { Err(surplus()) }
    }
}

impl<'de> de::SeqAccess<'de> for Elements<'de> {
    type Error = MismatchError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let raw = encoding::read_element(&mut self.rest).ok_or_else(malformed)?;
        let element =
            ValueDeserializer { source: Source::Value(raw), depth: self.depth, is_element: true };
        let position = self.position;
        self.position += 1;
        seed.deserialize(element)
            .map(Some)
            .map_err(|error| error.within(format_args!("[{position}]")))
    }
}
