//! The generated messages, and the two that differ from what would be generated.

use kindred_db::Timestamp;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};
use serde::{Deserialize, Serialize};

pub use self::generated::*;
use crate::room::{Field, Room, Weigh};
use crate::{Fault, Result, require};

#[allow(clippy::all, reason = "it is generated")]
mod generated {
    use super::{Field, NestedArray, Room, Weigh};

    include!(concat!(env!("OUT_DIR"), "/datastore.rs"));
    include!(concat!(env!("OUT_DIR"), "/datastore.serde.rs"));
    include!(concat!(env!("OUT_DIR"), "/datastore.weigh.rs"));
}

/// An array inside a value. It starts prost's count of levels anew, which would stop short of an entity's 20.
/// [`Encoding::decode`](crate::Encoding::decode) bounds the depth instead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NestedArray(pub ArrayValue);

impl Message for NestedArray {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.0.encode_raw(out);
    }

    fn merge_field(
        &mut self,
        number: u32,
        wire_type: WireType,
        from: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.0.merge_field(number, wire_type, from, DecodeContext::default())
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

impl Weigh for NestedArray {
    fn weigh(field: Field<'_>, room: &Room) -> Result<()> {
        ArrayValue::weigh(field, room)
    }
}

/// `google.protobuf.Timestamp`, whose JSON ends in `Z`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message, Deserialize)]
#[serde(try_from = "String")]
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

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse::<Timestamp>().map(Self::from).map_err(|error| error.to_string())
    }
}

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&self.to_timestamp().map_err(serde::ser::Error::custom::<Fault>)?)
    }
}
