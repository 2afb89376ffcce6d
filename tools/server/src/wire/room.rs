//! Bounds what a request takes once it is decoded, since two bytes can ask for a hundred.

use std::cell::Cell;

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::Result;
use crate::fault::{invalid, require};

const ROOM_FOR_ANY: usize = 64 << 20;
const ROOM_PER_BYTE: usize = 8;

/// Each of an entity's 20 levels may take five messages.
const MAX_DEPTH: usize = 120;

/// What is left of the memory and the depth that one message may take.
pub struct Room {
    bytes: Cell<usize>,
    depth: Cell<usize>,
}

impl Room {
    pub(super) fn for_message(len: usize) -> Self {
        Self { bytes: (ROOM_FOR_ANY + ROOM_PER_BYTE * len).into(), depth: 0.into() }
    }

    pub(super) fn take(&self, bytes: usize) -> Result<()> {
        require!(
            bytes <= self.bytes.get(),
            "the request has too many parts, of which some hundreds of thousands fit; split it up"
        );
        self.bytes.update(|left| left - bytes);
        Ok(())
    }

    /// For one more `T` in a list, which grows by doubling.
    pub(super) fn take_element<T>(&self) -> Result<()> {
        self.take(2 * size_of::<T>())
    }

    /// Runs `work` for a message inside the one that is being read.
    pub(super) fn within<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        require!(
            self.depth.get() < MAX_DEPTH,
            "the request is nested too deeply; an entity can have 20 levels"
        );
        self.depth.update(|depth| depth + 1);
        let outcome = work();
        self.depth.update(|depth| depth - 1);
        Ok(outcome)
    }

    /// Passes on the number and the content of each field of `message` that has a length.
    pub(super) fn each_field(
        &self,
        mut message: &[u8],
        weigh: impl Fn(u32, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.within(|| {
            while !message.is_empty() {
                let (number, wire_type) = decode_key(&mut message).map_err(invalid)?;
                let len = match wire_type {
                    WireType::Varint => decode_varint(&mut message).map(|_| 0).map_err(invalid)?,
                    WireType::LengthDelimited => decode_varint(&mut message).map_err(invalid)?,
                    WireType::ThirtyTwoBit => 4,
                    WireType::SixtyFourBit => 8,
                    _ => return Err(invalid("the protocol has no groups")),
                };
                let content = usize::try_from(len).ok().and_then(|len| message.split_off(..len));
                let content = content.ok_or_else(|| invalid("the message is cut short"))?;
                if wire_type == WireType::LengthDelimited {
                    weigh(number, content)?;
                }
            }
            Ok(())
        })?
    }
}

/// A message or a field, whose protobuf is looked over before it is decoded.
pub trait Weigh {
    /// Takes from `room` what decoding `content` would allocate.
    fn weigh(_content: &[u8], _room: &Room) -> Result<()> {
        Ok(())
    }
}

impl Weigh for bool {}
impl Weigh for i32 {}
impl Weigh for i64 {}
impl Weigh for f64 {}

impl Weigh for Vec<u8> {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        room.take(content.len().next_multiple_of(16))
    }
}

impl Weigh for String {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        Vec::<u8>::weigh(content, room)
    }
}

impl<T: Weigh> Weigh for Vec<T> {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        room.take_element::<T>().and_then(|()| T::weigh(content, room))
    }
}

impl<T: Weigh> Weigh for Box<T> {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        room.take(size_of::<T>()).and_then(|()| T::weigh(content, room))
    }
}

impl<T: Weigh> Weigh for Option<T> {
    fn weigh(content: &[u8], room: &Room) -> Result<()> {
        T::weigh(content, room)
    }
}
