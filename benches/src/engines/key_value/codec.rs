//! What the peers store: keys that keep their order, and the cheapest values that keep their names.

use std::ops::{Deref, Range};

use crate::data::{Address, KeyPath, Order, Shape};
use crate::digest::Digest;

/// A key, which needs no allocation.
pub struct Key {
    bytes: [u8; 48],
    len: usize,
}

impl Key {
    #[inline(always)]
    fn joined<const N: usize>(parts: [&[u8]; N]) -> Self {
        let mut key = Self { bytes: [0; 48], len: 0 };
        for part in parts {
            key.bytes[key.len..][..part.len()].copy_from_slice(part);
            key.len += part.len();
        }
        key
    }

    #[inline]
    pub(super) fn of(shape: Shape, address: Address) -> Self {
        shape.with_path(address, |path| match path {
            KeyPath::OfCustomer { name, id } => {
                Self::joined([b"Customer\0", name.as_bytes(), b"\0Order\0", &id.to_be_bytes()])
            }
            KeyPath::Named(name) => Self::joined([b"Order\0", name.as_bytes()]),
            KeyPath::Numbered(id) => Self::joined([b"Order\0", &id.to_be_bytes()]),
        })
    }

    /// What the keys of one customer's orders start with.
    pub(super) fn of_group(group: u64) -> Self {
        Address { group, id: 1 }
            .with_name(|name| Self::joined([b"Customer\0", name.as_bytes(), b"\0"]))
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Replaces `out` with each property's name, type and value, the name and the value after a length.
pub(super) fn encode(order: &Order, out: &mut Vec<u8>) {
    out.clear();
    put(out, "status", b's', order.status.as_bytes());
    put(out, "total", b'd', &order.total.to_le_bytes());
    put_quantity(out, order.quantity);
    put(out, "created", b't', &order.created_micros.to_le_bytes());
    put(out, "email", b's', order.email.as_bytes());
    put(out, "note", b's', order.note.as_bytes());
}

#[inline(always)]
fn put(out: &mut Vec<u8>, name: &str, type_code: u8, value: &[u8]) {
    out.push(name.len() as u8);
    out.extend_from_slice(name.as_bytes());
    match u8::try_from(value.len()) {
        Ok(len) if len < u8::MAX => out.extend_from_slice(&[type_code, len]),
        _ => out.extend([type_code, u8::MAX].into_iter().chain((value.len() as u32).to_le_bytes())),
    }
    out.extend_from_slice(value);
}

#[inline(always)]
fn put_quantity(out: &mut Vec<u8>, quantity: i64) {
    put(out, "quantity", b'i', &quantity.to_le_bytes()[..=quantity.ilog2() as usize / 8]);
}

struct Field<'a> {
    name: &'a [u8],
    type_code: u8,
    content: &'a [u8],
    place: Range<usize>,
}

impl Field<'_> {
    #[inline]
    fn integer(&self) -> i64 {
        self.content.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte))
    }
}

#[inline]
fn fields(value: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut unread = value;
    std::iter::from_fn(move || {
        let start = value.len() - unread.len();
        let (&name_len, rest) = unread.split_first()?;
        let (name, rest) = rest.split_at_checked(name_len.into())?;
        let (type_code, len, rest) = match *rest.split_first_chunk()?.0 {
            [type_code, u8::MAX] => {
                let (len, rest) = rest[2..].split_first_chunk()?;
                (type_code, u32::from_le_bytes(*len) as usize, rest)
            }
            [type_code, len] => (type_code, len.into(), &rest[2..]),
        };
        let content;
        (content, unread) = rest.split_at_checked(len)?;
        Some(Field { name, type_code, content, place: start..value.len() - unread.len() })
    })
}

/// Finds the total in place.
#[inline]
pub(super) fn total(value: &[u8]) -> Option<f64> {
    let field = fields(value).find(|field| field.name == b"total")?;
    Some(f64::from_le_bytes(field.content.try_into().ok()?))
}

/// Decodes every value. Names are left as bytes.
#[inline]
pub(super) fn decode(value: &[u8], digest: &mut Digest) {
    digest.orders += 1;
    for field in fields(value) {
        match field.type_code {
            b's' => digest.add_text(str::from_utf8(field.content).unwrap_or_default()),
            b'i' => digest.quantities += field.integer(),
            _ => digest.add_bits(u64::from_le_bytes(field.content.try_into().unwrap_or_default())),
        }
    }
}

/// A copy of `value` with a quantity that is one higher.
pub fn incremented(value: &[u8]) -> Vec<u8> {
    let field = fields(value).find(|field| field.name == b"quantity");
    let field = field.expect("every order has a quantity");
    let mut out = Vec::with_capacity(value.len() + 1);
    out.extend_from_slice(&value[..field.place.start]);
    put_quantity(&mut out, field.integer() + 1);
    out.extend_from_slice(&value[field.place.end..]);
    out
}
