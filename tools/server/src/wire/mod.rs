//! The messages of `google.datastore.v1`, by their field numbers, in protobuf and in JSON.
//!
//! A *oneof* is declared as optional fields, which is the same on the wire, and whoever reads it
//! refuses more than one. What can be repeated boxes its large parts, so that an ordinary request
//! fits its [`Room`].

// The protocol documents these names.
#![allow(missing_docs)]

/// The value of a field in JSON, unless that is null.
macro_rules! next_field {
    ($map:ident, $room:ident) => {
        super::json::next($map, $room)?
    };
    ($map:ident, $room:ident, $names:ident) => {
        super::json::next_enum($map, $room, $names::NAMES)?.map(Into::into)
    };
}

/// Declares messages, with each field as `number name: Type [prost's words] (as Enum)`.
macro_rules! messages {
    ($($name:ident {
        $($tag:tt $field:ident: $type:ty [$($wire:tt)*] $(as $names:ident)?,)*
    })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($wire)*, tag = $tag)] pub $field: $type,)*
        }

        impl super::Weigh for $name {
            #[allow(unused_variables, clippy::match_single_binding, reason = "one message has no fields")]
            fn weigh(content: &[u8], room: &super::Room) -> crate::Result<()> {
                room.each_field(content, |number, content| match number {
                    $($tag => <$type as super::Weigh>::weigh(content, room),)*
                    _ => Ok(()),
                })
            }
        }

        impl super::json::Fields for $name {
            #[allow(unused_variables, reason = "one message has no fields")]
            fn read_field<'de, A: serde::de::MapAccess<'de>>(
                &mut self,
                name: &str,
                map: &mut A,
                room: &super::Room,
            ) -> Result<bool, A::Error> {
                $(if name == stringify!($field) {
                    self.$field = next_field!(map, room $(, $names)?).unwrap_or_default();
                    return Ok(true);
                })*
                Ok(false)
            }
        }

        impl super::Json for $name {
            fn read<'de, D: serde::Deserializer<'de>>(from: D, room: &super::Room) -> Result<Self, D::Error> {
                super::json::read_message(from, room)
            }

            fn write(&self) -> super::json::Node {
                super::json::object(vec![$((stringify!($field), {
                    (self.$field != <$type>::default()).then(|| {
                        self.$field.write()
                    })$(.map(|number| super::json::enum_name(number, $names::NAMES)))?
                }),)*])
            }
        }
    )*};
}

/// Declares enums, with each value as `number Variant "NAME"`.
macro_rules! enums {
    ($($name:ident { $($number:tt $variant:ident $text:literal,)* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant = $number,)*
        }

        impl $name {
            const NAMES: &[(i32, &str)] = &[$(($number, $text),)*];

            /// The value that a field's number stands for.
            #[allow(dead_code, reason = "some enums are only ever sent")]
            pub fn of(number: i32) -> crate::Result<Self> {
                match number {
                    $($number => Ok(Self::$variant),)*
                    _ => Err(super::json::unknown_enum(number, Self::NAMES)),
                }
            }
        }
    )*};
}

mod calls;
mod entities;
mod json;
mod queries;
mod room;

use prost::Message;

pub use self::calls::*;
pub use self::entities::*;
pub use self::json::Json;
pub use self::queries::*;
pub use self::room::{Room, Weigh};
use crate::fault::invalid;
use crate::{Fault, Result};

/// How a message is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    pub fn decode<M: Message + Json + Weigh + Default>(self, bytes: &[u8]) -> Result<M> {
        let room = Room::for_message(bytes.len());
        match self {
            Self::Protobuf => {
                M::weigh(bytes, &room).and_then(|()| M::decode(bytes).map_err(invalid))
            }
            Self::Json if bytes.is_empty() => Ok(M::default()),
            Self::Json => json::parse(bytes, &room),
        }
    }

    pub fn encode(self, message: &(impl Message + Json)) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => json::print(&message.write()),
        }
    }

    /// The body of an HTTP response that reports `fault`.
    pub(crate) fn encode_fault(self, fault: &Fault) -> Vec<u8> {
        let ((code, status), message) = (fault.over_http(), fault.message.clone());
        match self {
            Self::Protobuf => Status { code: fault.code.into(), message }.encode_to_vec(),
            Self::Json => json::print(&serde_json::json!({
                "error": {"code": code, "message": message, "status": status}
            })),
        }
    }
}
