//! Serde types as entities.

use std::collections::{BTreeMap, BTreeSet};

use kindred_db::{Embedded, Error, GeoPoint, Key, Model, Properties, Property, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Shape {
    Dot,
    Circle(u8),
    Line(i32, i32),
    Box { width: u16, label: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Event {
    Seen { at: Timestamp, by: Key, place: GeoPoint },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Meters(f32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    scalars: (bool, char, i8, u64, i128, f64, ()),
    text: String,
    #[serde(with = "serde_bytes")]
    blob: Vec<u8>,
    when: Timestamp,
    place: GeoPoint,
    owner: Option<Key>,
    absent: Option<Box<Everything>>,
    length: Meters,
    shapes: Vec<Shape>,
    grid: Vec<Vec<Vec<i32>>>,
    tags: BTreeSet<String>,
    by_number: BTreeMap<i32, Vec<Timestamp>>,
    by_key: BTreeMap<Key, bool>,
    by_shape: BTreeMap<Shape, u8>,
    event: Event,
}

impl Model for Everything {
    const KIND: &str = "Everything";
    const UNINDEXED: &[&str] = &["text", "tags"];
}

fn everything() -> Everything {
    let (when, place) =
        (Timestamp::from_unix_micros(-5).unwrap(), GeoPoint::new(59.9, 10.7).unwrap());
    Everything {
        scalars: (true, 'é', -8, i64::MAX as u64, -7, 0.1, ()),
        text: "text".into(),
        blob: vec![0, 255],
        when,
        place,
        owner: Some(key("shop::A:\"a/b\"/B:2")),
        absent: None,
        length: Meters(1.5),
        shapes: vec![
            Shape::Dot,
            Shape::Circle(1),
            Shape::Line(2, 3),
            Shape::Box { width: 4, label: None },
        ],
        grid: vec![vec![vec![1, 2], vec![]], vec![]],
        tags: ["a".into()].into(),
        by_number: [(-1, vec![when]), (10, vec![])].into(),
        by_key: [(key("A:1"), true)].into(),
        by_shape: [(Shape::Dot, 1)].into(),
        event: Event::Seen { at: when, by: key("A:1"), place },
    }
}

#[test]
fn every_serde_shape_comes_back_and_is_stored_as_its_own_type() {
    let (db, mut value) = (classic(), everything());
    value.absent = Some(Box::new(everything()));
    let stored = db.add(&value).unwrap();
    db.flush().unwrap();
    assert_eq!(db.load(&stored).unwrap(), Some(value));

    let entity = db.get(&stored).unwrap().unwrap();
    let types = ["blob", "when", "place", "owner", "length", "by_key"]
        .map(|name| entity.get(name).unwrap().type_name());
    assert_eq!(types, ["blob", "timestamp", "geo point", "key", "double", "embedded entity"]);
    let shapes = entity.get("shapes").unwrap();
    assert_eq!(
        shapes.as_array().unwrap()[..2],
        ["Dot".into(), Properties::new().with("Circle", 1).into()]
    );
    assert_eq!(entity.property("text"), Some(Property::unindexed("text")));
    assert_eq!(entity.get("tags"), Some(Value::array([Property::unindexed("a")])));
}

#[test]
fn the_special_types_also_pass_through_other_serde_formats() {
    let json = serde_json::to_value(everything()).unwrap();
    assert_eq!(
        json["event"],
        serde_json::json!({"type": "Seen", "at": "1969-12-31T23:59:59.999995Z", "by": "A:1",
            "place": {"latitude": 59.9, "longitude": 10.7}})
    );
    assert_eq!(serde_json::from_str::<Everything>(&json.to_string()).unwrap(), everything());

    let place = GeoPoint::new(59.9, 10.0).unwrap();
    assert_eq!(serde_json::from_str(r#"{"longitude": 10, "latitude": 59.9}"#).ok(), Some(place));
    for wrong in [r#"{"latitude": 1}"#, r#"{"latitude": 91, "longitude": 0}"#, r#""here""#] {
        assert!(serde_json::from_str::<GeoPoint>(wrong).is_err(), "{wrong}");
    }
    let error = serde_json::from_str::<Timestamp>(r#""yesterday""#).unwrap_err();
    assert!(error.to_string().contains("written like 2024-05-01T12:00:00Z"), "{error}");
}

#[test]
fn binary_formats_get_the_compact_forms() {
    use serde_test::{Configure, Token, assert_tokens};
    let time = Timestamp::from_unix_micros(-5).unwrap();
    assert_tokens(
        &time.compact(),
        &[Token::NewtypeStruct { name: "__timestamp__" }, Token::I64(-5)],
    );
}

#[test]
fn an_embedded_entity_keeps_its_key_through_json() {
    let inner = Embedded { key: Some(key("A:1/B")), properties: Properties::new().with("n", 1) };
    let properties = Properties::new().with("inner", inner);
    let json = serde_json::to_string(&properties).unwrap();
    assert_eq!(json, r#"{"inner":{"__key__":"A:1/B","n":1}}"#);
    assert_eq!(serde_json::from_str::<Properties>(&json).unwrap(), properties);
}

#[test]
fn a_type_with_two_forms_is_stored_in_the_one_for_people() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Visit {
        from: std::net::IpAddr,
    }
    let visit = Visit { from: [192, 0, 2, 1].into() };
    let stored = Properties::from_serde(&visit).unwrap();
    assert_eq!(stored, Properties::new().with("from", "192.0.2.1"));
    assert_eq!(stored.to_serde(), Ok(visit));
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Expando {
    name: String,
    #[serde(flatten)]
    extras: Properties,
}

impl Model for Expando {
    const KIND: &str = "Expando";
}

#[test]
fn extras_beside_a_fixed_shape_keep_their_types_through_a_load_and_a_save() {
    let db = classic();
    let keyed = Embedded { key: Some(key("A:1/B")), properties: numbered(1).with("nan", f64::NAN) };
    let extras = Properties::from_serde(&everything()).unwrap().with("keyed", keyed);
    let stored = db.put(&key("Expando:1"), &extras.clone().with("name", "old")).unwrap();

    let loaded: Expando = db.load(&stored).unwrap().unwrap();
    assert_eq!(loaded, Expando { name: "old".into(), extras: extras.clone() });
    db.save(&stored, &Expando { name: "new".into(), ..loaded }).unwrap();
    assert_eq!(db.get(&stored).unwrap().unwrap().properties, extras.with("name", "new"));
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Address {
    zip: u16,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Person {
    age: u64,
    born: Option<Timestamp>,
    #[serde(default)]
    homes: Vec<Address>,
    height: Option<f64>,
    pair: Option<(u8, u8)>,
}

impl Model for Person {
    const KIND: &str = "Person";
}

#[test]
fn a_struct_that_gains_optional_fields_still_loads_old_entities() {
    let db = classic();
    db.put(
        &key("Person:ann"),
        &Properties::new().with("age", 40).with("dropped", true).with("height", 2),
    )
    .unwrap();
    assert_eq!(
        db.load(&key("Person:ann")).unwrap(),
        Some(Person { age: 40, height: Some(2.0), ..Person::default() })
    );
}

#[test]
fn a_mismatch_names_the_key_the_property_and_both_types() {
    let (db, ann) = (classic(), key("Person:ann"));
    let homes =
        Value::array([Properties::new().with("zip", 1), Properties::new().with("zip", 1.5)]);
    for (name, value, expected) in [
        ("age", "forty".into(), r#"property "age": expected u64, found string"#),
        ("age", Timestamp::MIN.into(), r#"property "age": expected u64, found timestamp"#),
        ("age", Value::Null, r#"property "age": expected u64, found null"#),
        ("age", (-1).into(), r#"property "age": invalid value: integer `-1`, expected u64"#),
        ("born", 5.into(), r#"property "born": expected a timestamp, found integer"#),
        ("homes", homes, r#"property "homes[1].zip": expected u16, found double"#),
        (
            "homes",
            Value::array([&ann]),
            r#"property "homes[0]": expected struct Address, found key"#,
        ),
        ("homes", Value::array([Properties::new()]), r#"property "homes[0].zip": it is missing"#),
        ("pair", Value::array([1, 2, 3]), r#"property "pair": expected 2 elements, found more"#),
    ] {
        db.put(&ann, &Properties::new().with("age", 1).with(name, value)).unwrap();
        let error = assert_says(
            db.load::<Person>(&ann),
            &format!("Person:ann and the model Person do not match: {expected}"),
        );
        assert!(
            matches!(error, Error::Mismatch { cause, .. } if cause.property().unwrap().starts_with(name))
        );
    }
    let too_old = Person { age: u64::MAX, ..Person::default() };
    assert_says(
        db.save(&ann, &too_old),
        r#"property "age": 18446744073709551615 is not a signed 64-bit integer"#,
    );
    assert!(
        Properties::from_serde(&[1, 2]).unwrap_err().to_string().contains("only a struct or a map")
    );
}

#[test]
fn a_scan_gives_the_models_of_one_kind() {
    let (db, family) = (classic(), key("Family:1"));
    let ann = db.add_child(&family, &Person { age: 40, ..Person::default() }).unwrap();
    db.add_child(&family, &everything()).unwrap();
    let bob = db
        .load_or_insert_with(&key("Family:1/Person:bob"), || Person { age: 9, ..Person::default() })
        .unwrap();
    let people: Vec<(Key, Person)> =
        db.scan_tree(&family).unwrap().models().map(Result::unwrap).collect();
    assert_eq!((people.len(), &people[0].0, &people[1].1), (2, &ann, &bob));
}

#[test]
fn what_would_be_lost_or_doubled_by_saving_is_refused() {
    let db = classic();
    let clash = Expando { name: "Rex".into(), extras: Properties::new().with("name", 7) };
    assert_says(db.add(&clash), r#"property "name": it is given twice"#);
    let reserved = BTreeMap::from([("links", BTreeMap::from([("__key__", key("A:1"))]))]);
    assert!(Properties::from_serde(&reserved).unwrap_err().to_string().contains("reserved"));
    assert_says(db.persist(&mut Person::default()), "the model has no key field");
}

#[test]
fn a_recursive_model_is_refused_however_deep_it_is() {
    #[derive(Serialize, Deserialize)]
    struct Chain {
        next: Option<Box<Chain>>,
        all: Vec<Chain>,
    }
    impl Model for Chain {
        const KIND: &str = "Chain";
    }
    let (db, end) = (modern(), || Chain { next: None, all: Vec::new() });
    let links: [fn(Chain) -> Chain; 2] = [
        |rest| Chain { next: Some(rest.into()), all: Vec::new() },
        |rest| Chain { next: None, all: vec![rest] },
    ];
    for link in links {
        let chain = |depth| (0..depth).fold(end(), |rest, _| link(rest));
        db.add(&chain(20)).unwrap();
        for depth in [21, 100_000] {
            // Dropping it would overflow the stack too.
            let deep = std::mem::ManuallyDrop::new(chain(depth));
            assert_says(db.add(&*deep), "more than 20 levels");
        }
    }
}
