//! Keys, values and entities.

use std::fmt::Debug;

use kindred_db::Timestamp;
use prost::{Message, Oneof};

use super::json::{self, Json, Node};
use crate::Result;
use crate::fault::require;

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
#[derive(Clone, PartialEq, Message)]
pub struct Member<T: Message + Default + Debug> {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, required, tag = 2)]
    pub value: T,
}

impl<T: Json + Message + Default + Debug> Json for Vec<Member<T>> {
    fn read(node: Node) -> Result<Self> {
        let read = |(name, node): (String, Node)| {
            Ok(Member { value: T::read(node).map_err(|fault| fault.within(&name))?, name })
        };
        json::members(node)?.into_iter().map(read).collect()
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

        impl Content {
            fn read(field: &str, node: Node) -> Result<Option<Self>> {
                Ok(match field {
                    "null_value" => Some(Self::Null(0)),
                    $(stringify!($field) => Some(Self::$variant(Json::read(node)?)),)*
                    _ => None,
                })
            }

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
    fn read(node: Node) -> Result<Self> {
        let mut value = Self::default();
        json::read_fields(node, &mut |field, node| {
            match field {
                "meaning" => value.meaning = Json::read(node)?,
                "exclude_from_indexes" => value.exclude_from_indexes = Json::read(node)?,
                _ => {
                    let Some(content) = Content::read(field, node)? else { return Ok(false) };
                    require!(value.content.replace(content).is_none(), "a value has only one type");
                }
            }
            Ok(true)
        })?;
        Ok(value)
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

impl Json for Time {
    fn read(node: Node) -> Result<Self> {
        Ok(String::read(node)?.parse::<Timestamp>()?.into())
    }

    fn write(&self) -> Node {
        self.to_timestamp().map_or(Node::Null, |time| time.to_string().into())
    }
}
