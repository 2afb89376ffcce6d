//! Generators that favour the awkward cases: shared prefixes, escapes, and boundary numbers.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use kindred_format::entity::{Embedded, GeoPoint, Properties, Property, Timestamp, Value};
use kindred_format::key::{Element, Id, Key, Partition};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0x6b69_6e64);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A key as plain data, whose derived order is the specified one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlainKey {
    pub partition: [&'static str; 3],
    pub path: Vec<(String, PlainId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlainId {
    Number(i64),
    Name(String),
}

impl PlainKey {
    pub fn elements(&self) -> impl Iterator<Item = Element<'_>> {
        self.path.iter().map(|(kind, id)| match id {
            PlainId::Number(id) => Element { kind, id: Id::Number(*id) },
            PlainId::Name(name) => Element { kind, id: Id::Name(name) },
        })
    }

    pub fn build(&self) -> Key {
        let [project, database, namespace] = self.partition;
        Key::from_path(Partition::new(project, database, namespace).unwrap(), self.elements())
            .unwrap()
    }
}

pub fn text() -> impl Strategy<Value = String> {
    prop_oneof![4 => "[ab]{1,2}", 3 => "[\0\x01\x02a7:/\"\\\\é\u{9b}\u{10ffff}-]{1,3}", 1 => ".{1,9}"]
}

pub fn integer() -> impl Strategy<Value = i64> {
    let boundary = (0..64u32, -1..=1i64, any::<bool>()).prop_map(|(bit, nudge, negative)| {
        let near = (1i64 << bit).wrapping_add(nudge);
        if negative { near.wrapping_neg() } else { near }
    });
    prop_oneof![-2..=2i64, boundary, any::<i64>()]
}

pub fn plain_key() -> impl Strategy<Value = PlainKey> {
    let part = || prop_oneof![6 => Just(""), 1 => Just("a"), 1 => Just("ab"), 1 => Just("7")];
    let id = prop_oneof![
        integer().prop_map(|id| PlainId::Number(if id == 0 { 1 } else { id })),
        text().prop_map(PlainId::Name)
    ];
    ([part(), part(), part()], vec((text(), id), 1..4))
        .prop_map(|(partition, path)| PlainKey { partition, path })
}

pub fn key() -> impl Strategy<Value = Key> {
    plain_key().prop_map(|plain| plain.build())
}

fn scalar() -> impl Strategy<Value = Value<'static>> {
    let micros = Timestamp::MIN.unix_micros()..=Timestamp::MAX.unix_micros();
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        integer().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        micros.prop_map(|micros| Timestamp::from_unix_micros(micros).unwrap().into()),
        key().prop_map(Value::from),
        ".{0,200}".prop_map(Value::from),
        vec(any::<u8>(), 0..200).prop_map(Value::blob),
        (-90.0..=90.0, -180.0..=180.0).prop_map(|(y, x)| GeoPoint::new(y, x).unwrap().into()),
    ]
}

fn marked(
    value: impl Strategy<Value = Value<'static>>,
) -> impl Strategy<Value = Property<'static>> {
    let meaning = prop_oneof![4 => Just(0), 1 => 1..30u32, 1 => any::<u32>()];
    (value, any::<bool>(), meaning).prop_map(|(value, unindexed, meaning)| {
        let mut property = Property::from(value);
        (property.unindexed, property.meaning) = (unindexed, NonZeroU32::new(meaning));
        property
    })
}

pub fn property() -> BoxedStrategy<Property<'static>> {
    let nested = marked(scalar()).prop_recursive(3, 16, 4, |inner| {
        let key = proptest::option::of(prop_oneof![key(), Just(Key::incomplete("K").unwrap())]);
        let embedded = (key, btree_map(text(), inner, 0..4))
            .prop_map(|(key, map)| Embedded { key, properties: map.into_iter().collect() }.into())
            .boxed();
        let elements = vec(marked(prop_oneof![scalar(), embedded.clone()]), 0..4);
        prop_oneof![marked(embedded), elements.prop_map(|all| Value::Array(all).into())]
    });
    nested.boxed()
}

pub fn property_map() -> impl Strategy<Value = BTreeMap<String, Property<'static>>> {
    btree_map(text(), property(), 0..6)
}

pub fn properties() -> impl Strategy<Value = Properties> {
    property_map().prop_map(Properties::from_iter)
}
