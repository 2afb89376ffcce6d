//! Keys, values and entities.

use kindred_db::Timestamp;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, message, skip_field, string};
use prost::{DecodeError, Message, Oneof};
use serde::de::{Deserializer, IgnoredAny, MapAccess};

use super::json::{self, Fields, Json, Node};
use super::{Room, Weigh};
use crate::Result;
use crate::fault::{invalid, require};

messages! {
    PartitionId {
        2 project_id: String [string],
        3 database_id: String [string],
        4 namespace_id: String [string],
    }
    Key {
        1 partition_id: Option<PartitionId> [message, optional],
        2 path: Vec<PathElement> [message, repeated],
    }
    PathElement {
        1 kind: String [string],
        2 id: Option<i64> [int64, optional],
        3 name: Option<String> [string, optional],
    }
    Entity {
        1 key: Option<Key> [message, optional],
        3 properties: Vec<Member<Value>> [message, repeated],
    }
    ArrayValue {
        1 values: Vec<Value> [message, repeated],
    }
    LatLng {
        1 latitude: f64 [double],
        2 longitude: f64 [double],
    }
}

/// An entry of a map from names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member<T> {
    pub name: String,
    pub value: T,
}

/// The derived one would stop short of an entity's 20 levels. The [`Room`] has bounded the depth instead.
impl<T: Message + Default> Message for Member<T> {
    fn encode_raw(&self, out: &mut impl BufMut) {
        string::encode(1, &self.name, out);
        message::encode(2, &self.value, out);
    }

    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match number {
            1 => string::merge(wire_type, &mut self.name, from, context),
            2 => message::merge(wire_type, &mut self.value, from, DecodeContext::default()),
            _ => skip_field(wire_type, number, from, context),
        }
    }

    fn encoded_len(&self) -> usize {
        string::encoded_len(1, &self.name) + message::encoded_len(2, &self.value)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl<T: Weigh> Weigh for Member<T> {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        room.each_field(content, |number, content| {
            if number == 2 { T::weigh(content, room) } else { String::weigh(content, room) }
        })
    }
}

impl<T: Json> Fields for Vec<Member<T>> {
    const HAS_FIXED_NAMES: bool = false;

    fn read_field<'de, A: MapAccess<'de>>(
        &mut self,
        name: &str,
        map: &mut A,
        room: &Room,
    ) -> Result<bool, A::Error> {
        room.take_element::<Member<T>>().map_err(json::refusal)?;
        let value =
            json::next(map, room)?.ok_or_else(|| json::refusal(invalid("it cannot be null")))?;
        self.push(Member { name: name.to_owned(), value });
        Ok(true)
    }
}

impl<T: Json> Json for Vec<Member<T>> {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        json::read_message(from, room)
    }

    fn write(&self) -> Node {
        self.iter().map(|member| (member.name.clone(), member.value.write())).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Value {
    #[prost(oneof = "Content", tags = "1, 2, 3, 5, 6, 8, 9, 10, 11, 17, 18")]
    pub content: Option<Content>,
    #[prost(int32, tag = 14)]
    pub meaning: i32,
    #[prost(bool, tag = 19)]
    pub exclude_from_indexes: bool,
}

impl From<Content> for Value {
    fn from(content: Content) -> Self {
        Self { content: Some(content), ..Self::default() }
    }
}

macro_rules! contents {
    ($($tag:tt $field:ident: $variant:ident($type:ty) [$($wire:tt)*],)*) => {
        #[derive(Clone, PartialEq, Oneof)]
        pub enum Content {
            #[prost(int32, tag = 11)]
            Null(i32),
            $(#[prost($($wire)*, tag = $tag)] $variant($type),)*
        }

        impl Weigh for Value {
            fn weigh(content: &[u8], room: &Room) -> Result<()> {
                room.each_field(content, |number, content| match number {
                    $($tag => <$type>::weigh(content, room),)*
                    _ => Ok(()),
                })
            }
        }

        impl Fields for Value {
            fn read_field<'de, A: MapAccess<'de>>(
                &mut self,
                name: &str,
                map: &mut A,
                room: &Room,
            ) -> Result<bool, A::Error> {
                let mut content = None;
                match name {
                    "meaning" => self.meaning = json::next(map, room)?.unwrap_or_default(),
                    "exclude_from_indexes" => {
                        self.exclude_from_indexes = json::next(map, room)?.unwrap_or_default();
                    }
                    "null_value" => content = map.next_value().map(|IgnoredAny| Some(Content::Null(0)))?,
                    $(stringify!($field) => content = json::next(map, room)?.map(Content::$variant),)*
                    _ => return Ok(false),
                }
                match content.and_then(|content| self.content.replace(content)) {
                    Some(_) => Err(json::refusal(invalid("a value has only one type"))),
                    None => Ok(true),
                }
            }
        }

        impl Content {
            fn write(&self) -> (&'static str, Option<Node>) {
                match self {
                    Self::Null(_) => ("null_value", Some(Node::Null)),
                    $(Self::$variant(content) => (stringify!($field), Some(content.write())),)*
                }
            }
        }
    };
}

contents! {
    1 boolean_value: Boolean(bool) [bool],
    2 integer_value: Integer(i64) [int64],
    3 double_value: Double(f64) [double],
    5 key_value: Key(Box<Key>) [message],
    6 entity_value: Entity(Box<Entity>) [message],
    8 geo_point_value: GeoPoint(LatLng) [message],
    9 array_value: Array(ArrayValue) [message],
    10 timestamp_value: Timestamp(Time) [message],
    17 string_value: Text(String) [string],
    18 blob_value: Blob(Vec<u8>) [bytes = "vec"],
}

impl Json for Value {
    fn read<'de, D: Deserializer<'de>>(from: D, room: &Room) -> Result<Self, D::Error> {
        json::read_message(from, room)
    }

    fn write(&self) -> Node {
        let marks = [
            ("meaning", (self.meaning != 0).then(|| self.meaning.into())),
            ("exclude_from_indexes", self.exclude_from_indexes.then_some(true.into())),
        ];
        json::object(self.content.iter().map(Content::write).chain(marks).collect())
    }
}

/// `google.protobuf.Timestamp`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Time {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
    #[prost(int32, tag = 2)]
    pub nanos: i32,
}

impl Time {
    pub fn from_micros(micros: i64) -> Self {
        let nanos = micros.rem_euclid(1_000_000) as i32 * 1000;
        Self { seconds: micros.div_euclid(1_000_000), nanos }
    }

    /// Rounds down to a whole microsecond.
    pub fn to_timestamp(self) -> Result<Timestamp> {
        require!(
            (0..1_000_000_000).contains(&self.nanos),
            "a timestamp's nanos must be 0 to 999999999"
        );
        let micros =
            self.seconds.saturating_mul(1_000_000).saturating_add((self.nanos / 1000).into());
        Ok(Timestamp::from_unix_micros(micros)?)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self::from_micros(time.unix_micros())
    }
}

impl Weigh for Time {}

impl Json for Time {
    fn read<'de, D: Deserializer<'de>>(from: D, _: &Room) -> Result<Self, D::Error> {
        json::scalar(from, |node| Ok(json::text(node)?.parse::<Timestamp>()?.into()))
    }

    fn write(&self) -> Node {
        self.to_timestamp().map_or(Node::Null, |time| time.to_string().into())
    }
}
