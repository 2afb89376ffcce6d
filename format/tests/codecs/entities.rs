use std::collections::BTreeMap;
use std::num::NonZeroU32;

use kindred_format::entity::{Body, EncodedProperties, EntityProblem, Properties, Property, Value};
use kindred_format::key::Key;
use kindred_format::limits::MAX_ENTITY_BYTES;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::strategies::{properties, property, property_map, seeded, text};

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_value_round_trips_with_its_marks(map in property_map()) {
        let encoded: Properties = map.clone().into_iter().rev().collect();
        encoded.body().check().unwrap();
        let decoded: Vec<_> = encoded.iter().map(|(name, p)| (name.to_owned(), p)).collect();
        prop_assert_eq!(decoded, map.clone().into_iter().collect::<Vec<_>>());
        for (name, property) in map {
            prop_assert_eq!(encoded.property(&name), Some(property));
        }
    }

    #[test]
    fn editing_in_place_matches_a_map(edits in vec((text(), proptest::option::of(property())), 0..12)) {
        let (mut edited, mut map) = (Properties::new(), BTreeMap::new());
        for (name, edit) in edits {
            match edit {
                Some(property) => {
                    edited.set(&name, property.clone());
                    map.insert(name, property);
                }
                None => prop_assert_eq!(edited.remove(&name), map.remove(&name).is_some()),
            }
            prop_assert_eq!(&edited, &map.clone().into_iter().collect::<Properties>());
        }
    }

    #[test]
    fn a_changed_body_is_refused_or_canonical(good in properties(), at: prop::sample::Index, byte: u8) {
        let mut bytes = Vec::new();
        good.body().put_inline(&mut bytes);
        *at.get_mut(&mut bytes) = byte;
        if let Some(body) = Body::from_inline(&bytes) {
            let changed = Properties::from_body(body);
            let rebuilt: Properties = changed.iter().collect();
            prop_assert!(body.check().is_err() || rebuilt == changed);
        }
    }
}

#[test]
fn doubles_keep_every_bit() {
    for bits in [(-0.0f64).to_bits(), f64::NAN.to_bits(), 0xfff0_0000_dead_beef, 1] {
        let stored = Properties::new().with("d", f64::from_bits(bits));
        assert_eq!(stored.get_f64("d").map(f64::to_bits), Some(bits));
    }
}

#[test]
fn the_last_of_two_properties_with_one_name_stays() {
    let both = Properties::from([("a", 1), ("b", 2), ("a", 3)]);
    assert_eq!(both, Properties::from([("a", 3), ("b", 2)]));
}

#[test]
fn an_unindexed_array_marks_its_elements() {
    let stored = Properties::new().with("a", Property::unindexed(Value::array([1])));
    assert_eq!(stored.property("a"), Some(Value::array([Property::unindexed(1)]).into()));
}

fn nested(levels: usize) -> Properties {
    (0..levels).fold(Properties::new(), |inner, _| Properties::new().with("n", inner))
}

#[test]
fn a_broken_rule_names_its_property() {
    let mut marked = Property::from(Value::array([1]));
    marked.meaning = NonZeroU32::new(9);
    let inner = Properties::new().with("__x__", 1);
    let (long, deep) = ("n".repeat(1501), ["n"; 21].join("."));
    for (properties, path, problem) in [
        (Properties::new().with("", 1), "", EntityProblem::NameLength),
        (Properties::new().with(&long, 1), &long[..100], EntityProblem::NameLength),
        (Properties::new().with("a", inner), "a.__x__", EntityProblem::ReservedName),
        (
            Properties::new().with("a", Value::array([Value::array([1])])),
            "a",
            EntityProblem::NestedArray,
        ),
        (Properties::new().with("a", marked), "a", EntityProblem::MarkedArray),
        (
            Properties::new().with("a", Key::incomplete("K").unwrap()),
            "a",
            EntityProblem::IncompleteKey,
        ),
        (nested(21), &deep, EntityProblem::TooDeep),
    ] {
        let error = properties.body().check().unwrap_err();
        assert_eq!((error.property(), error.problem()), (Some(path), &problem));
    }
    nested(20).body().check().unwrap();
}

#[test]
fn the_size_limit_holds_exactly() {
    // Three bytes of shape, and four of length.
    let sized =
        |bytes: usize| Properties::new().with("b", Value::blob(vec![0; bytes - 7])).body().check();
    sized(MAX_ENTITY_BYTES).unwrap();
    let error = sized(MAX_ENTITY_BYTES + 1).unwrap_err();
    assert!(
        matches!(error.problem(), EntityProblem::TooLarge { bytes, .. } if *bytes == MAX_ENTITY_BYTES + 1)
    );
}

#[test]
fn bottomless_nesting_exhausts_no_stack() {
    let nest = |inner: Properties, _| Properties::new().with("a", Value::array([inner]));
    let deep = (0..20_000).fold(Properties::new(), nest).with("", "malformed as well");
    assert_eq!(format!("{deep:?}"), "{..}");
    assert!(deep.to_serde::<Properties>().is_err() && serde_json::to_string(&deep).is_err());
}
