//! Reads JSON straight into messages, since a tree of it would take many times their memory.

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use crate::room::Room;
use crate::{Result, invalid};

pub fn parse<M: DeserializeOwned>(bytes: &[u8], room: &Room) -> Result<M> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    room.weigh_json(bytes)?;
    let mut from = serde_json::Deserializer::from_slice(bytes);
    // The room has bounded the depth.
    from.disable_recursion_limit();
    let not_json = |error| invalid(error).within("the body is not JSON");
    match serde_path_to_error::deserialize(&mut from) {
        Ok(message) => from.end().map(|()| message).map_err(not_json),
        Err(error) if error.inner().is_data() => Err(invalid(error)),
        Err(error) => Err(not_json(error.into_inner())),
    }
}

pub struct Double(pub f64);

impl Serialize for Double {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f64::INFINITY => out.serialize_str("Infinity"),
            f64::NEG_INFINITY => out.serialize_str("-Infinity"),
            number if number.is_nan() => out.serialize_str("NaN"),
            number => out.serialize_f64(number),
        }
    }
}
