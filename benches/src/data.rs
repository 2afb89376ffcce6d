//! Orders in groups of ten, each of which follows from its address alone.

use std::fmt::Write;

use fastrand::Rng;

/// The entities in each group.
pub const GROUP_LEN: u64 = 10;

/// The values of an order's status.
pub const STATUSES: [&str; 5] = ["new", "paid", "packed", "shipped", "returned"];
const WORDS: [&str; 12] = [
    "please",
    "leave",
    "the",
    "parcel",
    "with",
    "neighbour",
    "gift",
    "wrap",
    "call",
    "before",
    "delivery",
    "fragile",
];

/// Where an order is: `Customer:"c<16 hex digits>"/Order:<id>`.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The number of the group. Groups in order of number are in random order of key.
    pub group: u64,
    /// The order's id, from 1 to [`GROUP_LEN`].
    pub id: u64,
}

fn scramble(number: u64) -> u64 {
    // Each step can be undone, so different groups get different names.
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

impl Address {
    /// Any order of the first `groups` groups.
    pub fn random(rng: &mut Rng, groups: u64) -> Self {
        Self { group: rng.u64(..groups), id: rng.u64(1..=GROUP_LEN) }
    }

    /// Gives `then` the name of the group's root.
    pub fn with_name<T>(self, then: impl FnOnce(&str) -> T) -> T {
        let (mut name, bits) = ([b'c'; 17], scramble(self.group + 1));
        for (position, digit) in name[1..].iter_mut().enumerate() {
            *digit = b"0123456789abcdef"[(bits >> (60 - 4 * position)) as usize & 15];
        }
        then(str::from_utf8(&name).expect("the name is ASCII"))
    }

    /// What a read of the order's `total` must find.
    pub fn total(self) -> f64 {
        (scramble(self.group * GROUP_LEN + self.id) % 100_000) as f64 / 100.0
    }
}

/// One entity, in no engine's own form.
#[allow(missing_docs)]
pub struct Order {
    pub address: Address,
    pub status: &'static str,
    pub total: f64,
    pub quantity: i64,
    pub created_micros: i64,
    pub email: String,
    pub note: String,
}

impl Order {
    /// The order at `address`.
    pub fn at(address: Address) -> Self {
        let mut rng = Rng::with_seed(address.group * GROUP_LEN + address.id);
        let (mut note, note_len) = (String::with_capacity(90), rng.usize(30..=80));
        while note.len() < note_len {
            let _ = write!(note, "{} ", WORDS[rng.usize(..WORDS.len())]);
        }
        note.truncate(note_len);
        Self {
            address,
            status: STATUSES[rng.usize(..STATUSES.len())],
            total: address.total(),
            quantity: rng.i64(1..20),
            created_micros: 1_700_000_000_000_000 + rng.i64(0..50_000_000_000_000),
            email: format!("user{}@example.com", address.group),
            note,
        }
    }

    /// The orders of one group.
    pub fn group(group: u64) -> Vec<Self> {
        (1..=GROUP_LEN).map(|id| Self::at(Address { group, id })).collect()
    }
}
