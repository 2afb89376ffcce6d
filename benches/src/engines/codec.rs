//! What the peers store: keys that keep their order, and the cheapest values that keep their names.

use crate::data::{Address, Order};

const KEY_BYTES: usize = 41;

pub fn key(address: Address) -> [u8; KEY_BYTES] {
    let mut key = *b"Customer\0c0123456789abcdef\0Order\0\0\0\0\0\0\0\0\0";
    address.with_name(|name| key[9..26].copy_from_slice(name.as_bytes()));
    key[33..].copy_from_slice(&address.id.to_be_bytes());
    key
}

/// Replaces `out` with each property's name, type and value, the name and the value after a length.
pub fn encode(order: &Order, out: &mut Vec<u8>) {
    out.clear();
    let mut put = |name: &str, type_code: u8, value: &[u8]| {
        out.push(name.len() as u8);
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(&[type_code, value.len() as u8]);
        out.extend_from_slice(value);
    };
    put("status", b's', order.status.as_bytes());
    put("total", b'd', &order.total.to_le_bytes());
    put("quantity", b'i', &[order.quantity as u8]);
    put("created", b't', &order.created_micros.to_le_bytes());
    put("email", b's', order.email.as_bytes());
    put("note", b's', order.note.as_bytes());
}

/// Finds the total in place.
pub fn total(mut value: &[u8]) -> Option<f64> {
    loop {
        let (&name_len, rest) = value.split_first()?;
        let (name, rest) = rest.split_at_checked(name_len.into())?;
        let (&[_, len], rest) = rest.split_first_chunk()?;
        let (content, rest) = rest.split_at_checked(len.into())?;
        if name == b"total" {
            return Some(f64::from_le_bytes(content.try_into().ok()?));
        }
        value = rest;
    }
}
