//! Unique indexes, and expiry.

use std::time::Duration;

use kindred_db::internals::{check_indexes, delete_expired, index_sizes};
use kindred_db::testing::Upkeep;
use kindred_db::{
    Change, Collation, Db, Error, Index, IndexState, Key, Op, Properties, Property, Query,
};
use kindred_db::{SettingsChange, Timestamp, Value};
use kindred_harness::SimDisk;

use crate::fixtures::*;

fn with_n(value: impl Into<Property<'static>>) -> Properties {
    Properties::new().with("n", value)
}

fn unique() -> Index {
    Index::new("A", ["n"]).unique()
}

#[track_caller]
fn assert_held_by<T: std::fmt::Debug>(outcome: kindred_db::Result<T>, expected: &str) {
    let Err(Error::Duplicate { holder, .. }) = outcome else { panic!("{outcome:?}") };
    assert_eq!(*holder, key(expected));
}

#[test]
fn a_unique_value_has_one_holder_in_a_namespace_and_null_has_any_number() {
    let db = modern();
    db.create_index(unique()).unwrap();
    let put = |text, value: Value<'static>| db.put(&key(text), &with_n(value));
    put("A:1", 1.into())
        .and_then(|_| put("A:1", 1.into()))
        .and_then(|_| put("x::A:2", 1.into()))
        .unwrap();
    assert_held_by(put("B:1/A:2", 1.0.into()), "A:1");
    assert_held_by(put("A:2", Value::array([5, 1])), "A:1");
    assert_held_by(db.transact(|tx| tx.put(&key("A:2"), &numbered(1))), "A:1");
    assert_held_by(db.put_many(["A:2", "A:3"].map(|text| (key(text), numbered(2)))), "A:2");
    assert_eq!(db.count(Query::kind("A")).unwrap(), 1);

    db.put_many(
        [("A:2", with_n(Value::Null)), ("A:3", with_n(Value::Null)), ("A:4", sized(1))]
            .map(|(a, b)| (key(a), b)),
    )
    .unwrap();
    assert_held_by(
        db.change(Query::kind("A").filter("n", Op::Eq, ()), &Change::new().set("n", 9)),
        "A:2",
    );
    put("A:2", 2.into()).unwrap();
    db.put_many([(key("A:1"), numbered(2)), (key("A:2"), numbered(1))]).unwrap();
    db.transact(|tx| tx.delete(&key("A:2")).and_then(|()| tx.put(&key("A:9"), &numbered(1))))
        .unwrap();

    // An index holds only the start of these.
    let long = |end: &str| Value::from("x".repeat(300) + end);
    put("A:5", long("a")).and_then(|_| put("A:6", long("b"))).unwrap();
    assert_held_by(put("A:7", long("b")), "A:6");
    assert_eq!(check_indexes(&db).unwrap(), []);
}

#[test]
fn of_racing_writers_one_gets_each_value() {
    let db = modern();
    db.create_index(unique()).unwrap();
    let claim = |writer: i64| {
        let is_won =
            |&n: &i64| match db.put(&Key::id("A", 1000 * writer + n).unwrap(), &numbered(n)) {
                Err(Error::Duplicate { .. }) => false,
                outcome => outcome.map(|_| true).unwrap(),
            };
        (0..500).filter(is_won).count()
    };
    let won = std::thread::scope(|scope| {
        [1, 2, 3, 4].map(|it| scope.spawn(move || claim(it))).map(|it| it.join().unwrap())
    });
    assert_eq!((won.iter().sum::<usize>(), db.count(Query::kind("A")).unwrap()), (500, 500));
}

#[test]
fn a_unique_index_names_old_duplicates_and_holds_while_it_is_built_or_rebuilt() {
    let db = open(|options| options.write_buffer_bytes(40_000));
    db.put_many((1..=3000).map(|n| (Key::id("A", n).unwrap(), numbered(n % 2999)))).unwrap();
    assert_held_by(db.create_index(unique()), "A:1");
    assert!(matches!(db.indexes().unwrap()[0].state, IndexState::Failed { holder: Some(_), .. }));

    db.delete(&key("A:3000")).and_then(|()| db.declare_indexes([unique()])).unwrap();
    assert!(db.indexing_step().unwrap() && db.indexes().unwrap()[0].state == IndexState::Building);
    assert_held_by(db.put(&key("A:5000"), &numbered(2998)), "A:2998");
    db.configure(&SettingsChange::new().collation(Collation::Datastore)).unwrap();
    assert!(db.indexing_step().unwrap());
    assert_held_by(db.put(&key("A:5000"), &numbered(2998)), "A:2998");
}

#[test]
fn a_value_passes_from_a_large_deleted_tree_to_another_entity_in_one_commit() {
    let db = open(|options| options.write_buffer_bytes(40_000));
    db.create_index(unique()).unwrap();
    db.put_many(
        (1..=500)
            .map(|n| (key(&format!("B:1/A:{n}")), numbered(n)))
            .chain([(key("A:1"), numbered(0))]),
    )
    .unwrap();
    let replace = |n: Value<'static>| {
        db.transact(|tx| {
            tx.delete_tree(&key("B:1"))
                .and_then(|_| tx.put(&key("A:2"), &with_n(Value::array([n.clone(), "7".into()]))))
        })
    };
    assert_held_by(replace(0.into()), "A:1");
    replace(7.into()).unwrap();
    assert_eq!((db.count(Query::kind("A")).unwrap(), check_indexes(&db).unwrap()), (2, vec![]));
}

const START: i64 = 1_800_000_000_000_000;

fn at(seconds: u64) -> Timestamp {
    Timestamp::from_unix_micros(START).unwrap() + Duration::from_secs(seconds)
}

/// A store in which entities of `A` expire by `until`, at the time [`START`].
fn expiring(collation: Collation) -> (SimDisk, Db) {
    let disk = SimDisk::new(1);
    disk.stop_clock(Some(START));
    let db = disk.options().collation(collation).open(STORE).unwrap();
    db.create_indexes([Index::expiry("A", "until"), unique()]).unwrap();
    (disk, db)
}

#[test]
fn no_read_gives_an_expired_entity_and_no_write_finds_it() {
    let ((disk, db), gone) = (expiring(Collation::Natural), key("A:1"));
    db.put(&gone, &numbered(1).with("until", at(10)).with("secret", 1)).unwrap();
    db.put_many([(key("A:2"), numbered(2).with("until", at(11))), (key("A:3"), numbered(3))])
        .unwrap();
    let (before, version) = (db.snapshot().unwrap(), db.get(&gone).unwrap().unwrap().version);
    disk.stop_clock(Some(at(10).unix_micros()));

    let all = || Query::kind("A");
    for _in_a_table_and_then_in_a_segment in 0..2 {
        assert_eq!(
            (db.get(&gone).unwrap(), db.snapshot().unwrap().get(&gone).unwrap()),
            (None, None)
        );
        assert_eq!(db.transact(|tx| tx.get(&gone)).unwrap(), None);
        assert_eq!(keys(db.scan(..)), ["A:2", "A:3"]);
        assert_eq!(keys(db.scan(..).map(Iterator::rev)), ["A:3", "A:2"]);
        for query in
            [all(), all().order_by("n").keys_only(), all().filter("n", Op::Gt, 0).select(["n"])]
        {
            assert_eq!(
                (keys(db.query(&query)), db.count(&query).unwrap()),
                (vec!["A:2".into(), "A:3".into()], 2)
            );
        }
        assert_eq!(db.sum(all(), "n").unwrap(), 5.into());
        assert!(matches!(db.update(&gone, &numbered(1)), Err(Error::NotFound { .. })));
        assert!(matches!(db.delete_if_version(&gone, version), Err(Error::VersionMismatch { .. })));
        db.flush().unwrap();
    }
    assert!(before.get(&gone).unwrap().is_some(), "a snapshot keeps its time");

    db.put(&key("A:4"), &numbered(1)).unwrap();
    assert_held_by(db.insert(&gone, &numbered(1)), "A:4");
    db.insert(&gone, &numbered(5)).and_then(|_| delete_expired(&db)).unwrap();
    assert_eq!(number(&db, &gone), Some(5));
}

#[test]
fn expired_entities_are_deleted_with_their_entries_in_every_namespace_and_form() {
    for collation in [Collation::Natural, Collation::Datastore] {
        let (disk, db) = expiring(collation);
        let forms = |time: Timestamp| {
            let chrono = chrono::DateTime::from_timestamp_micros(time.unix_micros()).unwrap();
            let east = chrono.with_timezone(&chrono::FixedOffset::east_opt(12 * 3600).unwrap());
            [
                Property::unindexed(time),
                Property::from_serde(&chrono).unwrap(),
                east.to_rfc3339().into(),
            ]
        };
        for (namespace, id) in
            ["", "x", "y"].into_iter().flat_map(|name| (1..=900).map(move |id| (name, id)))
        {
            let until = forms(at(id as u64)).into_iter().nth(id as usize % 3).unwrap();
            db.put(
                &Key::id("A", id).unwrap().in_namespace(namespace).unwrap(),
                &numbered(id).with("until", until),
            )
            .unwrap();
        }
        assert_says(db.put(&key("A:1000"), &numbered(0).with("until", 5)), "must be a time");
        db.put(&key("A:1000"), &numbered(0)).unwrap();
        disk.stop_clock(Some(at(600).unix_micros()));
        delete_expired(&db).unwrap();
        assert!(index_sizes(&db).unwrap().iter().all(|(_, entries, _)| *entries == 901));
        assert_eq!(check_indexes(&db).unwrap(), []);

        disk.stop_clock(Some(at(800).unix_micros()));
        assert!(db.drop_index(&Index::expiry("A", "until")).unwrap());
        disk.stop_clock(Some(at(1000).unix_micros()));
        assert_eq!(db.scan(..).unwrap().count(), 301);
    }
}

#[test]
fn the_store_deletes_what_has_expired_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path()).unwrap();
    db.create_index(Index::expiry("A", "n")).unwrap();
    db.put(&key("A:1"), &with_n(Timestamp::now() + Duration::from_millis(50))).unwrap();
    let is_deleted = |_| {
        std::thread::sleep(Duration::from_millis(50));
        index_sizes(&db).unwrap()[0].1 == 0
    };
    assert!((0..2000).any(is_deleted));
}
