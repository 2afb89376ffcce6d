//! The two ways to write a message.

use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::room::{Room, Weigh};
use crate::{Fault, Result, Status, invalid, json};

/// Any message.
pub trait Wire: Message + Default + Serialize + DeserializeOwned + Weigh {}

impl<M: Message + Default + Serialize + DeserializeOwned + Weigh> Wire for M {}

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

    /// The only way to decode bytes from outside, since it bounds the memory and the depth.
    pub fn decode<M: Wire>(self, bytes: &[u8]) -> Result<M> {
        let room = Room::for_message(bytes.len());
        match self {
            Self::Protobuf => {
                room.message::<M>(bytes).and_then(|()| M::decode(bytes).map_err(invalid))
            }
            Self::Json if bytes.is_empty() => Ok(M::default()),
            Self::Json => json::parse(bytes, &room),
        }
    }

    /// JSON fails at an enum's number that has no name, and at a time that is out of range.
    pub fn encode(self, message: &impl Wire) -> Result<Vec<u8>> {
        match self {
            Self::Protobuf => Ok(message.encode_to_vec()),
            Self::Json => serde_json::to_vec(message).map_err(invalid),
        }
    }

    /// The body of an HTTP response that reports `fault`.
    pub fn encode_fault(self, fault @ Fault { code, message }: &Fault) -> Vec<u8> {
        match self {
            Self::Protobuf => {
                Status { code: (*code).into(), message: message.clone() }.encode_to_vec()
            }
            Self::Json => {
                let error = serde_json::json!({"code": fault.http_status(), "message": message, "status": code});
                serde_json::json!({"error": error}).to_string().into()
            }
        }
    }

    /// Reads what [`encode_fault`](Self::encode_fault) gives.
    pub fn decode_fault(self, body: &[u8]) -> Option<Fault> {
        #[derive(serde::Deserialize)]
        struct Envelope {
            error: Reported,
        }
        #[derive(serde::Deserialize)]
        struct Reported {
            status: crate::Code,
            #[serde(default)]
            message: String,
        }
        let (code, message) = match self {
            Self::Protobuf => self.decode(body).ok().map(|it: Status| (it.code(), it.message))?,
            Self::Json => {
                let Envelope { error } = serde_json::from_slice(body).ok()?;
                (error.status, error.message)
            }
        };
        (code != crate::Code::Ok).then(|| Fault::new(code, message))
    }
}
