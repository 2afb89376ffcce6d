//! Sums up what has been decoded, so that a read can be checked without slowing it.

use crate::data::Order;

/// The same orders give the same digest, in any order and from any engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    /// How many orders there were.
    pub orders: u64,
    /// The sum of their quantities, which transactions change.
    pub quantities: i64,
    /// A sum over all their other values, which nothing changes.
    pub others: u64,
}

impl Digest {
    /// The digest that a read of `orders` must give.
    pub fn of<'a>(orders: impl IntoIterator<Item = &'a Order>) -> Self {
        let mut digest = Self::default();
        for order in orders {
            digest.orders += 1;
            digest.quantities += order.quantity;
            digest.add_bits(order.total.to_bits());
            digest.add_bits(order.created_micros as u64);
            [order.status, &order.email, &order.note]
                .into_iter()
                .for_each(|text| digest.add_text(text));
        }
        digest
    }

    /// Takes in a double or a time.
    #[inline]
    pub fn add_bits(&mut self, bits: u64) {
        self.others = self.others.wrapping_add(bits);
    }

    /// Takes in a text. Making a `str` of it has already read every byte.
    #[inline]
    pub fn add_text(&mut self, text: &str) {
        self.add_bits((text.len() as u64) << 8 | u64::from(text.bytes().last().unwrap_or(0)));
    }
}
