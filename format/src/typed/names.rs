//! A map's keys as property names. Numbers, booleans and keys are written out, and parsed back.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{Deserializer, Error, Unexpected, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use super::error::MismatchError;
use super::ser::{Form, with_value};
use crate::entity::Value;
use crate::entity::quantity::TIME_PARTS;

pub(super) fn to_name<T: Serialize + ?Sized>(key: &T) -> Result<String, MismatchError> {
    let name = with_value(key, Form::Readable, |property| match property.value {
        Value::String(_) if property.meaning == Some(TIME_PARTS) => None,
        Value::String(text) => Some(text.into_owned()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(truth) => Some(truth.to_string()),
        Value::Key(key) => Some(key.to_string()),
        _ => None,
    })?;
    name.ok_or_else(|| {
        MismatchError::other("a map's keys must be text, integers, booleans or keys")
    })
}

pub(super) struct NameDeserializer<'de>(pub &'de str);

macro_rules! parsed {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MismatchError> {
            match self.0.parse() {
                Ok(value) => visitor.$visit(value),
                Err(_) => Err(Error::invalid_value(Unexpected::Other("property name"), &visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for NameDeserializer<'de> {
    type Error = MismatchError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, MismatchError> {
        visitor.visit_borrowed_str(self.0)
    }

    parsed!(deserialize_bool => visit_bool, deserialize_i128 => visit_i128, deserialize_u128 => visit_u128);
    parsed!(deserialize_i8 => visit_i64, deserialize_i16 => visit_i64, deserialize_i32 => visit_i64);
    parsed!(deserialize_u8 => visit_u64, deserialize_u16 => visit_u64, deserialize_u32 => visit_u64);
    parsed!(deserialize_i64 => visit_i64, deserialize_u64 => visit_u64);

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, MismatchError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, MismatchError> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    forward_to_deserialize_any! {
        f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map
        struct identifier ignored_any
    }
}
