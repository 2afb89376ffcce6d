//! Conditional writes, batches, limits, namespaces and projects.

use kindred_db::limits::{MAX_COMMIT_BYTES, MAX_ENTITY_BYTES};
use kindred_db::{Durability, Error, Key, Options, Properties, Rules, SettingsChange, Value};

use crate::fixtures::*;

#[test]
fn insert_only_creates_and_update_only_replaces() {
    let (db, a) = (classic(), key("A:1"));
    assert!(matches!(db.update(&a, &numbered(1)), Err(Error::NotFound { .. })));
    db.insert(&a, &numbered(2)).unwrap();
    assert!(matches!(db.insert(&a, &numbered(3)), Err(Error::AlreadyExists { .. })));
    db.flush().unwrap();
    db.update(&a, &numbered(4)).unwrap();
    assert_says(db.update(&key("A"), &numbered(5)), "neither a name nor an id");

    let mut tx = db.begin().unwrap();
    assert!(matches!(tx.insert(&a, &numbered(5)), Err(Error::AlreadyExists { .. })));
    assert_eq!(tx.get(&a).unwrap().unwrap().get_i64("n"), Some(4));
    tx.delete(&a).unwrap();
    assert!(matches!(tx.update(&a, &numbered(6)), Err(Error::NotFound { .. })));
    tx.insert(&a, &numbered(7)).unwrap();
    assert_eq!(tx.commit().unwrap(), db.get(&a).unwrap().unwrap().version);
    assert_eq!(number(&db, &a), Some(7));
}

#[test]
fn a_version_belongs_to_one_entity_survives_compaction_and_never_comes_back() {
    let (db, a) = (classic(), key("A:1"));
    db.put(&a, &numbered(1)).unwrap();
    let first = db.get(&a).unwrap().unwrap().version;
    db.put(&key("A:1/B:1"), &numbered(1)).unwrap();
    db.compact().unwrap();
    let second = db.put_if_version(&a, &numbered(2), first).unwrap();
    assert!(
        matches!(db.delete_if_version(&a, first), Err(Error::VersionMismatch { found, .. }) if found == Some(second))
    );

    db.delete_if_version(&a, second).unwrap();
    assert!(matches!(
        db.put_if_version(&a, &numbered(3), second),
        Err(Error::VersionMismatch { found: None, .. })
    ));
    db.compact().unwrap();
    db.put(&a, &numbered(2)).unwrap();
    assert_says(db.put_if_version(&a, &numbered(3), second), "read it again");
}

#[test]
fn many_entities_are_put_and_got_in_the_callers_order_and_the_last_put_of_a_key_counts() {
    let db = classic();
    let stored = db
        .put_many(["B:1", "A", "A:1", "B:1", "A"].map(key).into_iter().zip((0..).map(numbered)))
        .unwrap();
    let found = db.get_many(stored.iter().chain([&key("C:1")])).unwrap();
    assert!(found.into_iter().map(|entity| entity?.get_i64("n")).eq([
        Some(3),
        Some(1),
        Some(2),
        Some(3),
        Some(4),
        None
    ]));
}

#[test]
fn one_bad_entity_keeps_all_of_a_batch_out() {
    let db = classic();
    let batch = |last| [(key("A:1"), numbered(1)), (key("A:1/B:1"), last)];
    let nested = Properties::new()
        .with("home", Properties::new().with("grid", Value::array([Value::array([1])])));
    assert_says(
        db.put_many(batch(nested.clone())),
        "cannot store A:1/B:1: property \"home.grid\": an array cannot",
    );

    let mut tx = db.begin().unwrap();
    tx.put_many(batch(nested)).unwrap_err();
    tx.put(&key("C:1"), &numbered(1)).unwrap();
    tx.commit().unwrap();
    assert_eq!(keys(db.scan(..)), ["C:1"]);
}

#[test]
fn an_entity_at_the_limit_is_stored_and_one_past_it_or_an_oversized_commit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new()
        .rules(Rules::Modern)
        .durability(Durability::Buffered)
        .write_buffer_bytes(1000);
    let (db, largest) = (options.open(folder.path()).unwrap(), sized(MAX_ENTITY_BYTES - 12));
    assert_says(db.put(&key("A:1"), &sized(MAX_ENTITY_BYTES - 11)), "takes 16777217 bytes");
    db.put(&key("A:1"), &largest).unwrap();

    let too_many = || {
        (2..)
            .map(|id| (Key::id("A", id).unwrap(), &largest))
            .take(MAX_COMMIT_BYTES / MAX_ENTITY_BYTES)
    };
    assert!(matches!(db.put_many(too_many()), Err(Error::CommitTooLarge { .. })));
    assert!(matches!(db.transact(|tx| tx.put_many(too_many())), Err(Error::CommitTooLarge { .. })));
    db.close().unwrap();
    let all: Vec<_> = options.open(folder.path()).unwrap().scan(..).unwrap().collect();
    assert!(all.len() == 1 && all[0].as_ref().unwrap().properties == largest);
}

#[test]
fn a_read_only_transaction_refuses_writes_and_never_conflicts() {
    let db = classic();
    let mut tx = db.begin_read_only().unwrap();
    assert_eq!(tx.get(&key("A:1")).unwrap(), None);
    db.put(&key("A:1"), &numbered(1)).unwrap();
    assert!(matches!(tx.put(&key("A:1"), &numbered(2)), Err(Error::ReadOnly)));
    assert!(matches!(tx.delete_tree(&key("A:1")), Err(Error::ReadOnly)));
    assert_eq!(tx.get(&key("A:1")).unwrap(), None);
    tx.commit().unwrap();
}

#[test]
fn namespaces_keep_the_same_paths_apart() {
    let db = classic();
    for (namespace, id) in ["", "a", "ab"].into_iter().zip(1..) {
        let root = key("A:1").in_namespace(namespace).unwrap();
        db.put(&root.child_id("B", id).unwrap(), &numbered(1)).unwrap();
    }
    assert_eq!(keys(db.scan_namespace("")), ["A:1/B:1"]);
    assert_eq!(keys(db.scan_namespace("a")), ["a::A:1/B:2"]);
    assert_eq!(db.delete_tree(&key("a::A:1")).unwrap(), 1);
    assert_eq!(keys(db.scan(..)), ["A:1/B:1", "ab::A:1/B:3"]);
    assert_says(db.scan_namespace("a b"), "not a legal namespace");
}

#[test]
fn a_key_of_the_stores_own_project_is_the_key_without_one() {
    let db = classic();
    let of = |app| Key::from_urlsafe(&key("A:1").to_urlsafe_for_app(app)).unwrap();
    db.put(&of("other"), &numbered(1)).unwrap();
    assert_says(db.configure(&SettingsChange::new().project("other")), "out of reach");
    db.configure(&SettingsChange::new().project("news")).unwrap();
    assert_says(db.configure(&SettingsChange::new().project("third")), "cannot be changed");

    assert_eq!(db.put(&of("s~news"), &numbered(2)).unwrap(), key("A:1"));
    assert_eq!(
        [of("news"), key("A:1"), of("other")].map(|key| number(&db, &key)),
        [Some(2), Some(2), Some(1)]
    );
    db.transact(|tx| tx.get(&key("A:1")).and_then(|_| tx.delete(&of("news")))).unwrap();
    assert_eq!(number(&db, &key("A:1")), None);
}

#[test]
fn url_safe_strings_agree_with_app_engines() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/urlsafe-keys.jsonl");
    let Ok(lines) = std::fs::read_to_string(path) else {
        return eprintln!("skipped: the outside test data urlsafe-keys.jsonl is not present");
    };
    assert!(lines.lines().count() > 10);
    for line in lines.lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let [app, namespace, urlsafe] =
            ["app", "namespace", "urlsafe"].map(|name| case[name].as_str().unwrap());
        let path = case["path"].as_array().unwrap().iter().map(|element| {
            let id = element["id"].as_str().map(|id| kindred_db::Id::Number(id.parse().unwrap()));
            let id = id.or(element["name"].as_str().map(kindred_db::Id::Name)).unwrap();
            kindred_db::Element { kind: element["kind"].as_str().unwrap(), id }
        });
        let partition =
            kindred_db::Partition::new(app.rsplit('~').next().unwrap(), "", namespace).unwrap();
        let expected = Key::from_path(partition, path).unwrap();
        assert_eq!(
            (expected.to_urlsafe_for_app(app), Key::from_urlsafe(urlsafe)),
            (urlsafe.into(), Ok(expected))
        );
    }
}

#[test]
fn a_transaction_that_overlaps_setting_the_project_strands_no_entity() {
    let (db, mut attempts) = (classic(), 0);
    let outcome = db.transact(|tx| {
        attempts += 1;
        let stored = tx.put(&key(r#"news::""::""::A:1"#), &numbered(1))?;
        db.configure(&SettingsChange::new().project("news")).map(|_| stored)
    });
    assert_eq!(
        (outcome.unwrap(), attempts, keys(db.scan(..))),
        (key("A:1"), 2, vec!["A:1".into()])
    );
}
