//! Batches, bulk loads, and reads that lend.

use std::collections::BTreeMap;

use kindred_db::internals::check_indexes;
use kindred_db::limits::{MAX_COMMIT_BYTES, MAX_ENTITY_BYTES};
use kindred_db::testing::TestOptions;
use kindred_db::{Batch, CommitNumber, Db, Error, GeoPoint, Index, Key, Partition, Properties};
use kindred_db::{Property, Result, SettingsChange, Timestamp, Value};
use kindred_harness::{SimDisk, contents};

use crate::fixtures::*;

fn batch_of(keys: &[&str]) -> Batch {
    let mut batch = Batch::new();
    keys.iter().for_each(|text| batch.put(&key(text), &numbered(1)).unwrap());
    batch
}

/// Loads the lists of keys, and runs `meanwhile` after the last.
fn load(db: &Db, lists: &[&[&str]], meanwhile: impl Fn() -> Result<()>) -> Result<CommitNumber> {
    db.bulk_load(lists.iter().map(Some).chain([None]), |batch, keys| match keys {
        Some(keys) => keys.iter().try_for_each(|text| batch.put(&key(text), &numbered(2))),
        None => meanwhile(),
    })
}

#[test]
fn clearing_the_batch_of_a_bulk_load_takes_back_only_the_item_in_hand() {
    let db = classic();
    let is_skipped = |id: &i64| id % 1000 == 3;
    db.bulk_load(1..=20_003, |batch, id| {
        batch.put(&Key::id("A", 1)?.child_id("B", id)?, &numbered(id))?;
        if is_skipped(&id) {
            // This one is out of order for the next item, and against the store's rules.
            batch.put(&Key::name("Z", "1")?, &numbered(id))?;
            batch.clear();
        }
        Ok::<_, Error>(())
    })
    .unwrap();
    let ids = db.scan(..).unwrap().map(|entity| entity.unwrap().key.as_id().unwrap());
    assert!(ids.eq((1..=20_003).filter(|id| !is_skipped(id))));
}

#[test]
fn a_bulk_load_whose_batch_is_written_or_replaced_stores_nothing() {
    let misuses: [fn(&Db, &mut Batch); 2] =
        [|db, batch| drop(db.write(batch)), |_, batch| *batch = Batch::new()];
    for misuse in misuses {
        let db = modern();
        let load = || {
            db.bulk_load(1..=20_000, |batch, id| {
                (id == 19_000).then(|| misuse(&db, batch));
                batch.put(&Key::id("A", id)?, &numbered(id))
            })
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(load)).is_err());
        assert_eq!(keys(db.scan(..)), [""; 0]);
        db.put(&key("A:1"), &numbered(1)).and_then(|_| db.close()).unwrap();
    }
}

#[test]
fn a_batch_that_is_used_again_and_again_writes_what_a_map_would_hold() {
    let (db, mut rng) = (open(|it| it.write_buffer_bytes(20_000)), fastrand::Rng::with_seed(1));
    db.create_index(Index::new("B", ["n"])).unwrap();
    let (mut batch, mut model) = (Batch::new(), BTreeMap::new());
    for round in 0..300 {
        let mut keys: Vec<Key> = (0..rng.usize(1..12))
            .map(|_| key(&format!("A:{}{}", rng.i64(1..400), ["", "/B:1", "/B:x"][rng.usize(..3)])))
            .collect();
        keys.extend_from_within(..rng.usize(..2));
        if round % 2 == 0 {
            keys.sort();
        }
        for (key, n) in keys.iter().zip(100 * round..) {
            match rng.u8(..3) {
                0 => batch.delete(key).map(|()| model.remove(key)),
                1 => batch.put(key, &numbered(n)).map(|()| model.insert(key.clone(), numbered(n))),
                _ => (batch.put_values(key, &[("n", n.into())]))
                    .map(|()| model.insert(key.clone(), numbered(n))),
            }
            .unwrap();
        }
        assert_eq!(batch.len(), keys.len());
        let version = db.write(&mut batch).unwrap();
        assert!(batch.is_empty() && batch.size_bytes() == 0);
        for key in &keys {
            let found = db.get_with(key, |entity| entity.version()).unwrap();
            assert_eq!(found, model.get(key).map(|_| version));
        }
    }
    assert_eq!(contents(db.scan(..)).unwrap(), model);
    assert_eq!(check_indexes(&db).unwrap(), []);
}

#[test]
fn values_that_are_put_directly_are_stored_as_their_properties_would_be() {
    let (db, mut batch, a) = (modern(), Batch::new(), key("A:1"));
    let (long_name, text) = ("n".repeat(130), "é".repeat(9000));
    let every_type: Vec<(&str, Property<'_>)> = vec![
        ("z", Value::Null.into()),
        ("y", true.into()),
        ("x", Property::unindexed(Value::array([1, 2]))),
        ("w", Timestamp::now().into()),
        ("v", (&a).into()),
        ("u", Value::blob(&b"\0\xff"[..]).into()),
        ("t", GeoPoint::new(1.0, 2.0).unwrap().into()),
        (&long_name, numbered(3).into()),
        ("y", 2.5.into()),
    ];
    // Each length takes more or fewer bytes than the last, and the names come in another order.
    let lens = [0, 122, 124, 126, 16_376, 16_378, 16_380, 2, 18_000, 120];
    let sized = lens.map(|len| vec![("a", text[..len].into())]);
    let lists = [every_type.clone(), every_type.into_iter().rev().collect(), Vec::new()];
    for properties in lists.iter().chain(&sized).chain(&lists) {
        batch.put_values(&a, properties).and_then(|()| db.write(&mut batch)).unwrap();
        let expected = Properties::from_iter(properties.iter().cloned());
        assert_eq!(db.get(&a).unwrap().unwrap().properties, expected);
    }
}

#[test]
fn a_model_is_saved_in_a_batch_as_it_is_alone() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Note {
        body: String,
    }
    impl kindred_db::Model for Note {
        const KIND: &str = "Note";
        const UNINDEXED: &[&str] = &["body"];
    }
    let (db, mut batch, note) = (modern(), Batch::new(), Note { body: "text".into() });
    batch.save(&key("Note:1"), &note).and_then(|()| db.write(&mut batch)).unwrap();
    db.save(&key("Note:2"), &note).unwrap();
    let [batched, alone] = ["Note:1", "Note:2"].map(|text| db.get(&key(text)).unwrap().unwrap());
    assert!(batched.properties == alone.properties && alone.property("body").unwrap().unindexed);
    assert!(batch.save(&key("Other:1"), &note).is_err() && batch.is_empty());
}

#[test]
fn a_call_that_fails_adds_nothing_to_a_batch() {
    let (db, mut batch) = (modern(), batch_of(&["A:1/B:1"]));
    let (size_bytes, huge) = (batch.size_bytes(), vec![0; MAX_ENTITY_BYTES]);
    for text in ["A:1/B:2", "A:2"] {
        let nested = Value::array([Value::array([1])]);
        assert_says(batch.put_values(&key(text), &[("__x__", 1.into())]), "reserved");
        assert_says(batch.put_values(&key(text), &[("", 1.into())]), "a property name must have");
        assert_says(batch.put_values(&key(text), &[("a", nested.into())]), "cannot directly hold");
        assert_says(
            batch.put_values(&key(text), &[("a", Value::blob(&huge).into())]),
            "split it up",
        );
        assert_says(batch.put(&key(text), &numbered(1).with("__x__", 1)), "reserved");
    }
    let incomplete = Key::incomplete("A").unwrap();
    assert_says(batch.put(&incomplete, &numbered(1)), "allocate_ids");
    assert_says(batch.delete(&incomplete), "neither a name nor an id");
    assert_says(batch.put(&key("__A__:1"), &numbered(1)), "reserved");
    assert_eq!((batch.len(), batch.size_bytes()), (1, size_bytes));

    batch.put(&key("A:1/B:3"), &numbered(1)).and_then(|()| db.write(&mut batch)).unwrap();
    assert_eq!(keys(db.scan(..)), ["A:1/B:1", "A:1/B:3"]);

    let (large, a) = (sized(MAX_ENTITY_BYTES - 100), key("A:1"));
    let refusal = std::iter::repeat_with(|| batch.put(&a, &large)).find_map(Result::err);
    assert!(matches!(refusal, Some(Error::CommitTooLarge { .. })));
    assert!(batch.len() == 16 && batch.size_bytes() <= MAX_COMMIT_BYTES);
}

#[test]
fn a_batch_that_one_store_refuses_can_go_to_another() {
    let mut batch = batch_of(&["B:1", "A:1", "A:\"1st\""]);
    assert!(matches!(classic().write(&mut batch), Err(Error::ClassicRule { .. })));
    let full = open(|options| options.quota_bytes(1));
    assert!(matches!(full.write(&mut batch), Err(Error::QuotaExceeded { .. })));
    let db = modern();
    db.write(&mut batch).unwrap();
    assert_eq!(db.scan(..).unwrap().count(), 3);

    // It may span groups under classic rules too, and has forgotten the name that broke one.
    let db = classic();
    ["A:1", "A:2"].iter().for_each(|text| batch.put(&key(text), &numbered(1)).unwrap());
    db.write(&mut batch).unwrap();
    assert_eq!(keys(db.scan(..)), ["A:1", "A:2"]);
}

#[test]
fn keys_that_name_the_stores_own_project_are_its_own() {
    let (db, mut batch) = (modern(), Batch::new());
    db.configure(&SettingsChange::new().project("shop")).unwrap();
    let of = |project, text| key(text).in_partition(Partition::new(project, "", "").unwrap());
    for (n, key) in (1..).zip([key("A:1/B:1"), of("other", "A:1"), of("shop", "A:1/B:1")]) {
        batch.put(&key, &numbered(n)).unwrap();
    }
    db.write(&mut batch).unwrap();
    let expected = [(key("A:1/B:1"), numbered(3)), (of("other", "A:1"), numbered(2))];
    assert_eq!(contents(db.scan(..)).unwrap(), expected.into());
}

#[test]
fn what_is_lent_is_what_would_be_owned_in_a_table_a_segment_and_a_transaction() {
    #[derive(serde::Deserialize)]
    struct Borrowing<'a> {
        text: &'a str,
    }
    let (db, a) = (modern(), key("A:1/B:x"));
    let properties = numbered(7).with("text", "naïve").with("total", Property::unindexed(2.5));
    let check = |lent: kindred_db::EntityRef<'_>| {
        assert_eq!(
            (lent.key().unwrap(), Properties::from_iter(lent.iter())),
            (a.clone(), properties.clone())
        );
        assert_eq!(
            (lent.get_i64("n"), lent.get_f64("n"), lent.get_str("n")),
            (Some(7), Some(7.0), None)
        );
        assert_eq!((lent.get("text"), lent.get("other")), (Some("naïve".into()), None));
        assert_eq!(lent.property("total"), properties.property("total"));
        assert_eq!(lent.to_serde::<Borrowing<'_>>().unwrap().text, "naïve");
        lent.to_entity().unwrap()
    };
    let mut tx = db.begin().unwrap();
    tx.put(&a, &properties).unwrap();
    assert_eq!(tx.get_with(&a, check).unwrap().unwrap().version, CommitNumber::ZERO);
    let version = tx.commit().unwrap();
    for _ in 0..2 {
        assert_eq!(db.get_with(&a, check).unwrap().unwrap().version, version);
        assert_eq!(db.snapshot().unwrap().get_with(&a, check).unwrap(), db.get(&a).unwrap());
        let mut scan = db.scan(..).unwrap();
        assert_eq!(scan.next_ref().unwrap().map(check).unwrap().version, version);
        assert!(scan.next_back_ref().unwrap().is_none() && scan.next().is_none());
        db.flush().unwrap();
    }
}

#[test]
fn what_is_lent_stays_as_it_is_while_the_borrower_uses_the_store() {
    let (db, a, b) = (modern(), key("A:1"), key("A:2"));
    for is_flushed in [false, true] {
        db.put_many([(&a, numbered(1)), (&b, numbered(2))]).unwrap();
        is_flushed.then(|| db.flush().unwrap());
        let read = db.get_with(&a, |lent| {
            assert_eq!(number(&db, &b), Some(2));
            db.put(&a, &numbered(3)).and_then(|_| db.compact()).unwrap();
            (number(&db, &a), lent.get_i64("n"))
        });
        assert_eq!(read.unwrap(), Some((Some(3), Some(1))));
    }
}

#[test]
fn a_bulk_load_appears_at_once_beside_other_writes_and_conflicts_with_its_readers() {
    let db = open(|options| options.segment_bytes(600));
    db.put_many(["A:1", "A:5"].map(|text| (key(text), numbered(1)))).unwrap();
    let [mut reader, mut bystander] = ["A:3/B:1", "C:1"].map(|text| {
        let mut tx = db.begin().unwrap();
        tx.put(&key(text), &numbered(9)).map(|_| tx).unwrap()
    });
    let snapshot = db.snapshot().unwrap();
    let commit = load(&db, &[&["A:1", "A:2"], &[], &["A:3", "B:1"]], || {
        assert_eq!(keys(db.scan(..)), ["A:1", "A:5"]);
        db.put(&key("A:4"), &numbered(1)).and_then(|_| db.compact())
    });
    assert_eq!(keys(db.scan(..)), ["A:1", "A:2", "A:3", "A:4", "A:5", "B:1"]);
    let first = db.get(&key("A:1")).unwrap().unwrap();
    assert_eq!(
        (commit.unwrap(), first.get_i64("n")),
        (db.snapshot().unwrap().last_commit(), Some(2))
    );
    assert!(first.version > snapshot.last_commit());
    assert_eq!(keys(snapshot.scan(..)), ["A:1", "A:5"]);
    assert!(reader.commit().unwrap_err().is_conflict());
    bystander.commit().unwrap();

    db.bulk_load([key("A:2")], |batch, key| batch.delete(&key)).unwrap();
    assert_eq!(number(&db, &key("A:2")), None);
}

#[test]
fn a_bulk_load_that_fails_stores_nothing_and_leaves_no_file() {
    let disk = SimDisk::new(1);
    let db = disk.options().segment_bytes(600).open(STORE).unwrap();
    let batches: &[&[&str]] = &[&["A:1", "A:2"], &["B:1"]];
    assert_says(load(&db, &[&["A:1", "A:2"], &["A:2"]], || Ok(())), "drop repeats");
    assert_says(load(&db, &[&["A:2", "A:1"]], || Ok(())), "sorts before A:2");
    assert_says(load(&db, batches, || Err(Error::ReadOnly)), "read-only");
    let rival = || db.put(&key("A:2"), &numbered(1)).map(drop);
    assert!(load(&db, batches, rival).unwrap_err().is_conflict());
    let index = || db.create_index(Index::new("B", ["n"])).map(drop);
    assert_says(load(&db, batches, index), "create them afterwards");
    assert_says(load(&db, batches, || Ok(())), "create them afterwards");

    assert_eq!(contents(db.scan(..)).unwrap(), [(key("A:2"), numbered(1))].into());
    let segments = || disk.files(STORE).keys().filter(|name| name.ends_with(".seg")).count();
    assert_eq!(segments(), db.stats().unwrap().segments);
    assert!(matches!(load(&db, &batches[..1], || db.clone().close()), Err(Error::Closed)));
    assert_eq!(keys(disk.options().open(STORE).unwrap().scan(..)), ["A:2"]);
}

#[test]
fn a_bulk_load_keeps_to_the_quota_and_the_rules() {
    let (db, mut ids) = (open(|it| it.quota_bytes(200_000)), 1..);
    let put = |batch: &mut Batch, id| batch.put(&Key::id("A", id)?, &sized(1000));
    assert!(matches!(db.bulk_load(&mut ids, put), Err(Error::QuotaExceeded { .. })));
    // It reads at most 3 MiB ahead of what it has written.
    assert!(ids.next() < Some(3200));
    assert_eq!(db.scan(..).unwrap().count(), 0);
    let refusal = load(&classic(), &[&["A:\"1st\""]], || Ok(()));
    assert!(matches!(refusal, Err(Error::ClassicRule { .. })));
}
