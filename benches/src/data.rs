//! Orders in groups of ten, each of which follows from its address alone.

use std::ops::RangeInclusive;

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

/// How the orders are keyed, and how large they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// Groups of ten, in random order of key: `Customer:c<16 hex digits>/Order:<id>`.
    #[default]
    Groups,
    /// Each a root, in random order of key: `Order:c<16 hex digits>`.
    Roots,
    /// All under one customer, with random ids.
    OneGroup,
    /// Each a root, with rising ids: `Order:<id>`.
    RisingIds,
    /// Like the first, with notes of 10 KiB.
    Large,
}

/// The path of an order's key, in no engine's own form.
#[allow(missing_docs)]
pub enum KeyPath<'a> {
    OfCustomer { name: &'a str, id: i64 },
    Named(&'a str),
    Numbered(i64),
}

impl Shape {
    /// Gives `then` the path of the order at `address`.
    #[inline]
    pub fn with_path<T>(self, address: Address, then: impl FnOnce(KeyPath<'_>) -> T) -> T {
        let number = address.number();
        match self {
            Self::Groups | Self::Large => {
                address.with_name(|name| then(KeyPath::OfCustomer { name, id: address.id as i64 }))
            }
            Self::Roots => with_name(number, |name| then(KeyPath::Named(name))),
            Self::OneGroup => {
                then(KeyPath::OfCustomer { name: "all", id: scramble(number) as i64 })
            }
            Self::RisingIds => then(KeyPath::Numbered(number as i64)),
        }
    }

    /// The order at `address`.
    pub fn order(self, address: Address) -> Order {
        Order::with_note(address, if self == Self::Large { 10 << 10..=10 << 10 } else { 30..=80 })
    }

    /// The ten orders that are committed together.
    pub fn group(self, group: u64) -> Vec<Order> {
        (1..=GROUP_LEN).map(|id| self.order(Address { group, id })).collect()
    }
}

/// Which order one is. Its [`Shape`] makes a key of that.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    /// The number of the ten that it is among.
    pub group: u64,
    /// The order's id, from 1 to [`GROUP_LEN`].
    pub id: u64,
}

#[inline]
fn scramble(number: u64) -> u64 {
    // Each step can be undone, so different groups get different names.
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

#[inline]
fn with_name<T>(number: u64, then: impl FnOnce(&str) -> T) -> T {
    let (mut name, bits) = ([b'c'; 17], scramble(number));
    for (position, digit) in name[1..].iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(bits >> (60 - 4 * position)) as usize & 15];
    }
    then(str::from_utf8(&name).expect("the name is ASCII"))
}

impl Address {
    /// Any order of the first `groups` groups.
    #[inline]
    pub fn random(rng: &mut Rng, groups: u64) -> Self {
        Self { group: rng.u64(..groups), id: rng.u64(1..=GROUP_LEN) }
    }

    /// The order that `earlier` others come before.
    pub fn after(earlier: u64) -> Self {
        Self { group: earlier / GROUP_LEN, id: earlier % GROUP_LEN + 1 }
    }

    /// Its place among all orders, from 1.
    #[inline]
    pub fn number(self) -> u64 {
        self.group * GROUP_LEN + self.id
    }

    /// Gives `then` the name of the group's root.
    #[inline]
    pub fn with_name<T>(self, then: impl FnOnce(&str) -> T) -> T {
        with_name(self.group + 1, then)
    }

    /// What a read of the order's `total` must find.
    pub fn total(self) -> f64 {
        (scramble(self.number()) % 100_000) as f64 / 100.0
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
    /// The order at `address`, in the usual shape.
    pub fn at(address: Address) -> Self {
        Shape::Groups.order(address)
    }

    fn with_note(address: Address, note_lens: RangeInclusive<usize>) -> Self {
        let mut rng = Rng::with_seed(address.number());
        let note_len = rng.usize(note_lens);
        let mut note = String::with_capacity(note_len + 10);
        while note.len() < note_len {
            note.extend([WORDS[rng.usize(..WORDS.len())], " "]);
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
        Shape::Groups.group(group)
    }
}
