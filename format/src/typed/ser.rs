//! Writes a Rust value straight into the encoded form.

use std::fmt::Display;
use std::num::NonZeroU32;

use serde::ser::{self, Serialize};

use super::error::MismatchError;
use super::impls::timestamp_of;
use super::origin::Origin;
use super::{GEO_POINT, INNER_ARRAY, KEY, MEANINGS, TIMESTAMP, UNTYPED_ENTITY, names};
use crate::bytes::{Reader, Writer};
use crate::entity::builder::Builder;
use crate::entity::encoding::{self, ARRAY};
use crate::entity::quantity::{DECIMAL, TIME_PARTS};
use crate::entity::{Embedded, EntityProblem, GeoPoint, Properties, Property, Value};
use crate::key::{EncodedKey, Key};
use crate::limits::MAX_NESTING;

/// Far more values within values than any legal entity needs, and few enough for a small stack.
const MAX_DEPTH: usize = 8 * MAX_NESTING;

type Result<T = ()> = std::result::Result<T, MismatchError>;

/// The fields of a struct or the entries of a map, with those in `unindexed` so marked.
pub fn to_properties<T: Serialize + ?Sized>(value: &T, unindexed: &[&str]) -> Result<Properties> {
    let (mut properties, mut stray) = (None, Vec::new());
    let place = Place::Entity { properties: &mut properties, unindexed };
    value.serialize(ValueSerializer::new(&mut stray, place))?;
    properties.ok_or_else(|| MismatchError::other("only a struct or a map can be an entity"))
}

pub(super) fn to_property<T: Serialize + ?Sized>(value: &T) -> Result<Property<'static>> {
    let incomplete = || MismatchError::other("a key has neither a name nor an id");
    with_value(value, Form::Operand, |property| Some(property.into_owned()))?.ok_or_else(incomplete)
}

/// Serializes `value` on its own, and gives `read` what comes of it.
pub(super) fn with_value<T: Serialize + ?Sized, R>(
    value: &T,
    form: Form,
    read: impl FnOnce(Property<'_>) -> Option<R>,
) -> Result<Option<R>> {
    let out = encode(value, form)?;
    Ok(encoding::read_element(&mut Reader::new(&out)).and_then(|raw| read(raw.property()?)))
}

/// The descriptor and the value.
fn encode<T: Serialize + ?Sized>(value: &T, form: Form) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(32);
    let place = if form == Form::Compact { Place::Reserved } else { Place::Property };
    let mut serializer = ValueSerializer::new(&mut out, place);
    serializer.widens = form == Form::Operand;
    serializer.descend(value).map(|()| out)
}

/// Which of its forms a value that has two is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Readable,
    Compact,
    /// Readable, for a value that no model will have to load.
    Operand,
}

enum Place<'a> {
    /// The value is the entity itself, so its fields are not embedded in anything.
    Entity {
        properties: &'a mut Option<Properties>,
        unindexed: &'a [&'a str],
    },
    Property,
    Element,
    /// An untyped embedded entity, whose entry `__key__` is its own key.
    Untyped,
    /// Within a reserved newtype, where text would only be parsed again.
    Reserved,
}

/// Appends a descriptor and a value.
struct ValueSerializer<'a> {
    out: &'a mut Vec<u8>,
    unindexed: bool,
    place: Place<'a>,
    /// How many values this one lies in.
    depth: usize,
    origin: Origin,
    /// Whether an integer that does not fit becomes a decimal.
    widens: bool,
}

impl<'a> ValueSerializer<'a> {
    #[inline]
    fn new(out: &'a mut Vec<u8>, place: Place<'a>) -> Self {
        Self { out, unindexed: false, place, depth: 0, origin: Origin::default(), widens: false }
    }

    /// Serializes what lies in a value of this depth. A recursive type is refused here, before it
    /// overflows the stack.
    #[inline]
    fn descend<T: Serialize + ?Sized>(self, value: &T) -> Result {
        if self.depth == MAX_DEPTH {
            return Err(MismatchError::other(EntityProblem::TooDeep));
        }
        value.serialize(Self { depth: self.depth + 1, origin: Origin::of(value), ..self })
    }

    #[inline]
    fn put<'v>(self, value: impl Into<Value<'v>>) -> Result {
        self.put_marked(value, None)
    }

    #[inline]
    fn put_marked<'v>(self, value: impl Into<Value<'v>>, meaning: Option<NonZeroU32>) -> Result {
        encoding::put_value(self.out, &value.into(), self.unindexed, meaning);
        Ok(())
    }

    fn put_wide(self, number: impl TryInto<i64> + Display + Copy) -> Result {
        match number.try_into() {
            Ok(number) => self.put(number),
            Err(_) if self.widens => self.put_marked(number.to_string(), Some(DECIMAL)),
            Err(_) => {
                Err(MismatchError::other(format_args!("{number} is not a signed 64-bit integer")))
            }
        }
    }

    fn put_entity(self, embedded: Embedded) -> Result {
        match self.place {
            Place::Entity { properties, .. } => *properties = Some(embedded.properties),
            _ => self.put(embedded)?,
        }
        Ok(())
    }

    /// Puts an entity whose only property is `name`, with the descriptor and value in `encoded`.
    fn put_wrapped(self, name: &str, encoded: &[u8]) -> Result {
        let mut builder = Builder::new();
        builder.add(name, |out| out.extend_from_slice(encoded));
        self.put_entity(Embedded { key: None, properties: builder.finish() })
    }

    fn array(self, wrapper: Option<&'static str>) -> ArraySerializer<'a> {
        let wrapper = wrapper.or(matches!(self.place, Place::Element).then_some(INNER_ARRAY));
        let mut array =
            ArraySerializer { target: self, wrapper, wrapped: Vec::new(), start: 0, len: 0 };
        array.out().push(ARRAY);
        array.start = array.out().len();
        array
    }

    #[inline]
    fn entity(self, variant: Option<&'static str>) -> EntitySerializer<'a> {
        EntitySerializer {
            target: self,
            variant,
            builder: Builder::new(),
            key: None,
            name: String::new(),
        }
    }
}

macro_rules! scalars {
    ($put:ident: $($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result {
            self.$put(value)
        }
    )*};
}

impl<'a> ser::Serializer for ValueSerializer<'a> {
    type Ok = ();
    type Error = MismatchError;
    type SerializeSeq = ArraySerializer<'a>;
    type SerializeTuple = ArraySerializer<'a>;
    type SerializeTupleStruct = ArraySerializer<'a>;
    type SerializeTupleVariant = ArraySerializer<'a>;
    type SerializeMap = EntitySerializer<'a>;
    type SerializeStruct = EntitySerializer<'a>;
    type SerializeStructVariant = EntitySerializer<'a>;

    scalars!(put: serialize_bool bool, serialize_i8 i8, serialize_i16 i16, serialize_i32 i32);
    scalars!(put: serialize_i64 i64, serialize_u16 u16, serialize_u32 u32);
    scalars!(put: serialize_f32 f32, serialize_f64 f64);
    scalars!(put_wide: serialize_u8 u8, serialize_u64 u64, serialize_i128 i128, serialize_u128 u128);

    /// This decides how types such as `IpAddr` are stored, so it can never change.
    fn is_human_readable(&self) -> bool {
        !matches!(self.place, Place::Reserved)
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Result {
        let meaning = self.origin.meaning_of(text);
        self.put_marked(text, meaning)
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result {
        let text = value.to_string();
        let meaning = self.origin.meaning_of(&text).or_else(|| Origin::of(value).meaning_of(&text));
        self.put_marked(text, meaning)
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.put(Value::blob(bytes))
    }

    fn serialize_char(self, value: char) -> Result {
        self.put(&*value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Result {
        self.put(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        if self.origin.is_adapted() && self.depth < MAX_DEPTH {
            return value.serialize(Self { depth: self.depth + 1, ..self });
        }
        self.descend(value)
    }

    fn serialize_unit(self) -> Result {
        match self.place {
            Place::Entity { .. } => self.put_entity(Embedded::default()),
            _ => self.put(Value::Null),
        }
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result {
        match self.place {
            Place::Entity { .. } => self.put_wrapped(variant, &[encoding::NULL]),
            _ => self.put(variant),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result {
        if name == UNTYPED_ENTITY && !matches!(self.place, Place::Entity { .. }) {
            return Self { place: Place::Untyped, ..self }.descend(value);
        } else if let Some((meaning, _)) = MEANINGS.into_iter().find(|(_, own)| *own == name) {
            let inner = to_property(value)?.value;
            let meaning = inner.as_array().is_none().then_some(meaning);
            return self.put_marked(inner, meaning);
        } else if ![KEY, TIMESTAMP, GEO_POINT].contains(&name) {
            return self.descend(value);
        }
        let special = with_value(value, Form::Compact, |inner| match (name, inner.value) {
            (KEY, Value::String(text)) => text.parse::<Key>().ok().map(Value::from),
            (TIMESTAMP, either) => timestamp_of(&either).ok().map(Value::from),
            (GEO_POINT, Value::Entity(fields)) => {
                let degrees = |name| fields.properties.get_f64(name);
                GeoPoint::new(degrees("latitude")?, degrees("longitude")?).ok().map(Value::from)
            }
            _ => None,
        })?;
        self.put(
            special
                .ok_or_else(|| MismatchError::other(format_args!("the name {name} is reserved")))?,
        )
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result {
        let mut entity = self.entity(None);
        entity.field(variant, value)?;
        entity.finish()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<ArraySerializer<'a>> {
        Ok(self.array(None))
    }

    fn serialize_tuple(self, _: usize) -> Result<ArraySerializer<'a>> {
        Ok(self.array(None))
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<ArraySerializer<'a>> {
        Ok(self.array(None))
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<ArraySerializer<'a>> {
        Ok(self.array(Some(variant)))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<EntitySerializer<'a>> {
        Ok(self.entity(None))
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<EntitySerializer<'a>> {
        Ok(self.entity(None))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<EntitySerializer<'a>> {
        Ok(self.entity(Some(variant)))
    }
}

struct ArraySerializer<'a> {
    target: ValueSerializer<'a>,
    /// The name of the one property of the entity that the array goes into, if it needs one.
    wrapper: Option<&'static str>,
    wrapped: Vec<u8>,
    start: usize,
    len: usize,
}

impl ArraySerializer<'_> {
    fn out(&mut self) -> &mut Vec<u8> {
        if self.wrapper.is_some() { &mut self.wrapped } else { self.target.out }
    }

    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        let (ValueSerializer { unindexed, depth, widens, .. }, position) = (&self.target, self.len);
        let (unindexed, depth, widens) = (*unindexed, *depth, *widens);
        self.len += 1;
        let element = ValueSerializer::new(self.out(), Place::Element);
        let element = ValueSerializer { unindexed, depth, widens, ..element };
        element.descend(value).map_err(|error| error.within(format_args!("[{position}]")))
    }

    fn as_time(&mut self) -> Option<String> {
        let (origin, start, len) = (self.target.origin, self.start, self.len);
        let mut elements = Reader::new(self.out().get(start..)?);
        let next = |_| encoding::read_element(&mut elements)?.value()?.as_i64();
        let places = origin.may_give_time_parts(len).then_some(0..len)?;
        origin.time_text(&places.map(next).collect::<Option<Vec<_>>>()?)
    }

    fn finish(mut self) -> Result {
        let start = self.start;
        if let Some(text) = self.as_time() {
            self.out().truncate(start - 1);
            return self.target.put_marked(text, Some(TIME_PARTS));
        }
        self.out().size_from(start);
        self.wrapper.map_or(Ok(()), |name| self.target.put_wrapped(name, &self.wrapped))
    }
}

struct EntitySerializer<'a> {
    target: ValueSerializer<'a>,
    variant: Option<&'static str>,
    builder: Builder,
    key: Option<Key>,
    /// The name of the map entry whose value comes next.
    name: String,
}

impl EntitySerializer<'_> {
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result {
        let unindexed = match self.target.place {
            Place::Entity { unindexed, .. } => unindexed.contains(&name),
            _ => false,
        };
        let is_embedded = !matches!(self.target.place, Place::Entity { .. });
        if is_embedded && name == KEY && self.take_key(value)? {
            return Ok(());
        }
        let ValueSerializer { depth, widens, .. } = self.target;
        let put = |out: &mut Vec<u8>| {
            ValueSerializer {
                unindexed,
                depth,
                widens,
                ..ValueSerializer::new(out, Place::Property)
            }
            .descend(value)
        };
        self.builder.add(name, put).map_err(|error| error.within(name))
    }

    /// Makes `value` the embedded entity's own key, if it is a key.
    fn take_key<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<bool> {
        // The key may be incomplete, which a key that is read as a value may not.
        let out = encode(value, Form::Readable)?;
        let raw = encoding::read_element(&mut Reader::new(&out))
            .filter(|raw| raw.type_code == encoding::KEY);
        self.key = raw.and_then(|raw| Key::from_encoded(raw.content));
        Ok(self.key.is_some())
    }

    #[inline]
    fn finish(self) -> Result {
        let mut repeated = None;
        let properties = self.builder.finish_noting_repeats(|name| {
            repeated = Some(String::from_utf8_lossy(name).into_owned())
        });
        if let Some(name) = repeated {
            return Err(MismatchError::other(
                "it is given twice, perhaps as a field and as an extra",
            )
            .within(name));
        }
        let embedded = Embedded { key: self.key, properties };
        let Some(variant) = self.variant else { return self.target.put_entity(embedded) };
        self.target.put_entity(Embedded { key: None, properties: [(variant, embedded)].into() })
    }
}

macro_rules! compounds {
    ($($trait:ident for $serializer:ident: $method:ident($($name:ident)?) => $forward:ident;)*) => {$(
        impl ser::$trait for $serializer<'_> {
            type Ok = ();
            type Error = MismatchError;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result {
                self.$forward($($name,)? value)
            }

            #[inline]
            fn end(self) -> Result {
                self.finish()
            }
        }
    )*};
}

compounds! {
    SerializeSeq for ArraySerializer: serialize_element() => element;
    SerializeTuple for ArraySerializer: serialize_element() => element;
    SerializeTupleStruct for ArraySerializer: serialize_field() => element;
    SerializeTupleVariant for ArraySerializer: serialize_field() => element;
    SerializeStruct for EntitySerializer: serialize_field(name) => field;
    SerializeStructVariant for EntitySerializer: serialize_field(name) => field;
}

impl ser::SerializeMap for EntitySerializer<'_> {
    type Ok = ();
    type Error = MismatchError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.name = names::to_name(key)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        let name = std::mem::take(&mut self.name);
        if name == KEY && !matches!(self.target.place, Place::Untyped) {
            return Err(MismatchError::other(EntityProblem::ReservedName).within(name));
        }
        self.field(&name, value)
    }

    fn end(self) -> Result {
        self.finish()
    }
}
