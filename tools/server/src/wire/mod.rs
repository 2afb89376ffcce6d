//! The messages of `google.datastore.v1`, by their field numbers, in protobuf and in JSON.
//!
//! A *oneof* is declared as optional fields, which is the same on the wire, and whoever reads it
//! refuses more than one. What can be repeated boxes its large parts, so that a decoded request
//! takes at most some tens of times its own size.

// The protocol documents these names.
#![allow(missing_docs)]

/// Declares messages, with each field as `number name: Type [prost's words] (as Enum)`.
macro_rules! messages {
    ($($name:ident {
        $($tag:tt $field:ident: $type:ty [$($wire:tt)*] $(as $names:ident)?,)*
    })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($wire)*, tag = $tag)] pub $field: $type,)*
        }

        impl super::Json for $name {
            fn read(node: super::json::Node) -> crate::Result<Self> {
                let mut message = Self::default();
                super::json::read_fields(node, &mut |name, node| {
                    $(if name == stringify!($field) {
                        $(let node = super::json::enum_number(node, $names::NAMES)?;)?
                        message.$field = super::Json::read(node)?;
                        return Ok(true);
                    })*
                    let _ = (name, node, &mut message);
                    Ok(false)
                })?;
                Ok(message)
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

use prost::Message;

pub use self::calls::*;
pub use self::entities::*;
pub use self::json::Json;
pub use self::queries::*;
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

    pub fn decode<M: Message + Json + Default>(self, bytes: &[u8]) -> Result<M> {
        match self {
            Self::Protobuf => M::decode(bytes).map_err(invalid),
            Self::Json if bytes.is_empty() => Ok(M::default()),
            Self::Json => M::read(json::parse(bytes)?),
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
