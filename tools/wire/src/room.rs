//! Bounds what a message takes once it is decoded, since two bytes can ask for a hundred.

use std::cell::Cell;

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::{Result, invalid, require};

const ROOM_FOR_ANY: usize = 64 << 20;
const ROOM_PER_BYTE: usize = 8;

/// Each of an entity's 20 levels may take five messages, or six objects and arrays of JSON.
const MAX_DEPTH: usize = 140;

/// What the first element of a list and of a map allocates room for.
const FIRST_CAPACITY: usize = 4;
const NODE_CAPACITY: usize = 12;

/// What an object and a string of JSON become, at most, on average over any path through a message.
const OBJECT_BYTES: usize = 288;
const STRING_BYTES: usize = 32;

/// What is left of the memory and the depth that one message may take.
pub struct Room {
    bytes: Cell<usize>,
    depth: Cell<usize>,
}

/// A field of a message that has a length.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub number: u32,
    content: &'a [u8],
    follows_its_like: bool,
}

/// A message or a string, whose protobuf is looked over before it is decoded.
pub trait Weigh {
    const IS_MESSAGE: bool = true;

    /// Takes from `room` what decoding one of its fields would allocate.
    fn weigh(field: Field<'_>, room: &Room) -> Result<()>;
}

impl Weigh for String {
    const IS_MESSAGE: bool = false;

    fn weigh(field: Field<'_>, room: &Room) -> Result<()> {
        room.take(field.content.len().next_multiple_of(16))
    }
}

impl Room {
    pub fn for_message(len: usize) -> Self {
        Self { bytes: (ROOM_FOR_ANY + ROOM_PER_BYTE * len).into(), depth: 0.into() }
    }

    fn take(&self, bytes: usize) -> Result<()> {
        require!(
            bytes <= self.bytes.get(),
            "the request has too many parts, of which some hundreds of thousands fit; split it up"
        );
        self.bytes.update(|left| left - bytes);
        Ok(())
    }

    fn descend(&self) -> Result<()> {
        require!(
            self.depth.get() < MAX_DEPTH,
            "the request is nested too deeply; an entity can have 20 levels"
        );
        self.depth.update(|depth| depth + 1);
        Ok(())
    }

    fn ascend(&self) {
        self.depth.update(|depth| depth.saturating_sub(1));
    }

    pub fn message<M: Weigh>(&self, bytes: &[u8]) -> Result<()> {
        self.each_field(bytes, |field| M::weigh(field, self))
    }

    pub fn inline<T: Weigh>(&self, field: Field<'_>) -> Result<()> {
        if T::IS_MESSAGE { self.message::<T>(field.content) } else { T::weigh(field, self) }
    }

    pub fn boxed<T: Weigh>(&self, field: Field<'_>) -> Result<()> {
        self.take(size_of::<T>()).and_then(|()| self.inline::<T>(field))
    }

    /// A list grows by doubling.
    pub fn element<T: Weigh>(&self, field: Field<'_>) -> Result<()> {
        self.take(size_of::<T>() * if field.follows_its_like { 2 } else { FIRST_CAPACITY })?;
        self.inline::<T>(field)
    }

    /// A map's nodes are about half full.
    pub fn map_entry<T: Weigh>(&self, field: Field<'_>) -> Result<()> {
        let places = if field.follows_its_like { 2 } else { NODE_CAPACITY };
        self.take(size_of::<(String, T)>() * places)?;
        self.each_field(field.content, |part| match part.number {
            2 => self.inline::<T>(part),
            _ => self.inline::<String>(part),
        })
    }

    fn each_field(&self, mut bytes: &[u8], weigh: impl Fn(Field<'_>) -> Result<()>) -> Result<()> {
        self.descend()?;
        let mut last = None;
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).map_err(invalid)?;
            let len = match wire_type {
                WireType::Varint => decode_varint(&mut bytes).map(|_| 0).map_err(invalid)?,
                WireType::LengthDelimited => decode_varint(&mut bytes).map_err(invalid)?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                _ => return Err(invalid("the protocol has no groups")),
            };
            let content = usize::try_from(len).ok().and_then(|len| bytes.split_off(..len));
            let content = content.ok_or_else(|| invalid("the message is cut short"))?;
            if wire_type == WireType::LengthDelimited {
                let follows_its_like = last.replace(number) == Some(number);
                weigh(Field { number, content, follows_its_like })?;
            }
        }
        self.ascend();
        Ok(())
    }

    pub fn weigh_json(&self, text: &[u8]) -> Result<()> {
        let (mut bytes, mut is_in_string) = (text.iter(), false);
        while let Some(byte) = bytes.next() {
            match (byte, is_in_string) {
                (b'\\', true) => drop(bytes.next()),
                (b'"', true) => is_in_string = false,
                (b'"', false) => self.take(STRING_BYTES).map(|()| is_in_string = true)?,
                (b'{', false) => self.take(OBJECT_BYTES).and_then(|()| self.descend())?,
                (b'[', false) => self.descend()?,
                (b'}' | b']', false) => self.ascend(),
                _ => {}
            }
        }
        Ok(())
    }
}
