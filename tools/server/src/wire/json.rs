//! Protobuf's JSON mapping: names in camel case, long integers as strings, defaults left out.
//! It is read straight into messages, since a tree of JSON would take many times their memory.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Map;
pub(super) use serde_json::Value as Node;

use super::Room;
use crate::fault::invalid;
use crate::{Fault, Result};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A message or a field that has a JSON form.
pub trait Json: Sized {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error>;
    fn write(&self) -> Node;
}

/// What is an object in JSON.
pub(super) trait Fields: Default {
    /// Whether the names are those of fields, which come in either case, and not the user's.
    const HAS_FIXED_NAMES: bool = true;

    /// Reads the next value of `map`, if it knows `name`, and says whether it does.
    fn read_field<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        map: &mut A,
        room: &Room,
    ) -> Result<bool, A::Error>;
}

pub(super) fn parse<M: Json>(bytes: &[u8], room: &Room) -> Result<M> {
    let mut from = serde_json::Deserializer::from_slice(
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
    );
    // The room bounds the depth.
    from.disable_recursion_limit();
    M::read(&mut from, room).and_then(|message| from.end().map(|()| message)).map_err(|error| {
        match serde_json::from_slice::<IgnoredAny>(bytes) {
            Err(syntax) if bytes.first() != Some(&0xef) => {
                invalid(syntax).within("the body is not JSON")
            }
            _ => invalid(error),
        }
    })
}

pub(super) fn print(node: &Node) -> Vec<u8> {
    serde_json::to_vec(node).expect("a tree of JSON can be written")
}

pub(super) fn refusal<E: Error>(fault: Fault) -> E {
    E::custom(fault.message)
}

fn within<E: Error>(place: impl Display, error: E) -> E {
    refusal(invalid(error).within(place))
}

/// Reads a `T`, or null.
struct Nullable<'a, T>(&'a Room, PhantomData<T>);

impl<'de, T: Json> DeserializeSeed<'de> for Nullable<'_, T> {
    type Value = Option<T>;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Option<T>, D::Error> {
        from.deserialize_option(self)
    }
}

impl<'de, T: Json> Visitor<'de> for Nullable<'_, T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_none<E: Error>(self) -> Result<Option<T>, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Option<T>, D::Error> {
        T::read(from, self.0).map(Some)
    }
}

/// The next value of `map`. Null leaves a field unset.
pub(super) fn next<'de, T: Json, A: MapAccess<'de>>(
    map: &mut A,
    room: &Room,
) -> Result<Option<T>, A::Error> {
    map.next_value_seed(Nullable(room, PhantomData))
}

struct Object<'a, M>(&'a Room, PhantomData<M>);

impl<'de, M: Fields> Visitor<'de> for Object<'_, M> {
    type Value = M;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<M, A::Error> {
        let (mut message, mut name) = (M::default(), String::new());
        while let Some(given) = map.next_key::<String>()? {
            name.clear();
            for letter in given.chars() {
                let starts_word = M::HAS_FIXED_NAMES && letter.is_ascii_uppercase();
                name.extend(starts_word.then_some('_'));
                name.push(if starts_word { letter.to_ascii_lowercase() } else { letter });
            }
            let is_known = message
                .read_field(&name, &mut map, self.0)
                .map_err(|error| within(&given, error))?;
            if !is_known && map.next_value::<Option<IgnoredAny>>()?.is_some() {
                return Err(Error::custom(format_args!("there is no field {given:?}")));
            }
        }
        Ok(message)
    }
}

pub(super) fn read_message<'de, M: Fields, D: Deserializer<'de>>(
    from: D,
    room: &Room,
) -> Result<M, D::Error> {
    room.within(|| from.deserialize_map(Object(room, PhantomData))).map_err(refusal)?
}

struct List<'a, T>(&'a Room, PhantomData<T>);

impl<'de, T: Json> Visitor<'de> for List<'_, T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
        let mut all = Vec::new();
        loop {
            let place = |error| within(format_args!("[{}]", all.len()), error);
            match elements.next_element_seed(Nullable(self.0, PhantomData)).map_err(place)? {
                Some(Some(element)) => all.push(element),
                Some(None) => return Err(place(Error::custom("an element cannot be null"))),
                None => return Ok(all),
            }
            self.0.take_element::<T>().map_err(refusal)?;
        }
    }
}

/// Reads a string, a number or a boolean, and nothing larger.
struct Scalar;

impl Visitor<'_> for Scalar {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number, true or false")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Node, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Node, E> {
        Ok(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Node, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Node, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Node, E> {
        Ok(value.into())
    }
}

pub(super) fn scalar<'de, T, D: Deserializer<'de>>(
    from: D,
    convert: impl FnOnce(Node) -> Result<T>,
) -> Result<T, D::Error> {
    convert(from.deserialize_any(Scalar)?).map_err(refusal)
}

pub(super) fn text(node: Node) -> Result<String> {
    if let Node::String(text) = node { Ok(text) } else { Err(invalid("expected a string")) }
}

/// Only a scalar is read.
impl Json for Node {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, Ok)
    }

    fn write(&self) -> Node {
        self.clone()
    }
}

/// An object of the fields that are set, given under their names in snake case.
pub(super) fn object(fields: Vec<(&str, Option<Node>)>) -> Node {
    let camel_case = |name: &str| {
        let mut words = name.split('_');
        let first = words.next().unwrap_or_default().to_owned();
        words.fold(first, |name, word| name + &word[..1].to_ascii_uppercase() + &word[1..])
    };
    Map::from_iter(
        fields
            .into_iter()
            .filter_map(|(name, node)| Some((node?, name)))
            .map(|(node, name)| (camel_case(name), node)),
    )
    .into()
}

pub(super) fn unknown_enum(given: impl Display, names: &[(i32, &str)]) -> Fault {
    let names: Vec<&str> = names.iter().map(|&(_, name)| name).collect();
    invalid(format_args!("{given} is none of {}", names.join(", ")))
}

pub(super) fn next_enum<'de, A: MapAccess<'de>>(
    map: &mut A,
    room: &Room,
    names: &[(i32, &str)],
) -> Result<Option<i32>, A::Error> {
    let number = |node: Node| {
        let found = names.iter().find(|&&(number, name)| node == name || node == number);
        found.map(|&(number, _)| number).ok_or_else(|| refusal(unknown_enum(node, names)))
    };
    next(map, room)?.map(number).transpose()
}

pub(super) fn enum_name(node: Node, names: &[(i32, &str)]) -> Node {
    names.iter().find(|&&(number, _)| node == number).map_or(node, |&(_, name)| name.into())
}

/// A number may be written as a string too.
fn number<T: FromStr>(node: Node, what: &str) -> Result<T> {
    let text = if let Node::String(text) = node { text } else { node.to_string() };
    text.parse().map_err(|_| invalid(format_args!("expected {what}, and found {text}")))
}

impl Json for i32 {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, |node| number(node, "an integer of 32 bits"))
    }

    fn write(&self) -> Node {
        (*self).into()
    }
}

impl Json for i64 {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, |node| number(node, "an integer of 64 bits"))
    }

    fn write(&self) -> Node {
        self.to_string().into()
    }
}

impl Json for f64 {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, |node| number(node, "a number"))
    }

    fn write(&self) -> Node {
        match *self {
            Self::INFINITY => "Infinity".into(),
            Self::NEG_INFINITY => "-Infinity".into(),
            number if number.is_nan() => "NaN".into(),
            number => number.into(),
        }
    }
}

impl Json for bool {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, |node| node.as_bool().ok_or_else(|| invalid("expected true or false")))
    }

    fn write(&self) -> Node {
        (*self).into()
    }
}

impl Json for String {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        scalar(from, text)
    }

    fn write(&self) -> Node {
        self.as_str().into()
    }
}

/// Either alphabet is read.
impl Json for Vec<u8> {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        let text = scalar(from, text)?.replace('-', "+").replace('_', "/");
        BASE64.decode(text).map_err(|error| within("expected base64", Error::custom(error)))
    }

    fn write(&self) -> Node {
        BASE64.encode(self).into()
    }
}

impl<T: Json> Json for Vec<T> {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        from.deserialize_seq(List(room, PhantomData))
    }

    fn write(&self) -> Node {
        self.iter().map(T::write).collect()
    }
}

impl<T: Json> Json for Option<T> {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        T::read(from, room).map(Some)
    }

    fn write(&self) -> Node {
        self.as_ref().map_or(Node::Null, T::write)
    }
}

impl<T: Json> Json for Box<T> {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        room.take(size_of::<T>()).map_err(refusal)?;
        T::read(from, room).map(Box::new)
    }

    fn write(&self) -> Node {
        T::write(self)
    }
}
