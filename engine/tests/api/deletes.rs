//! Deletes of whole trees, kinds and namespaces, and what they leave behind.

use std::collections::BTreeMap;

use kindred_db::internals::check_indexes;
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Db, Index, Key, Op, Properties, Query};
use kindred_harness::{SimDisk, contents};

use crate::fixtures::*;

/// A tree of more than 128 entities does not go through its log.
const SMALL_TABLE_BYTES: u64 = 64 << 10;

fn child(root: &str, n: i64) -> Key {
    key(root).child_id("Item", n).unwrap()
}

fn grow(db: &Db, root: &str, count: i64) {
    for batch in Vec::from_iter(1..=count).chunks(100) {
        db.put_many(batch.iter().map(|&n| (child(root, n), numbered(n % 7)))).unwrap();
    }
}

fn forest(disk: &SimDisk) -> Db {
    let options = disk.options().write_buffer_bytes(SMALL_TABLE_BYTES).segment_bytes(50_000);
    let db = options.open(STORE).unwrap();
    db.create_indexes([Index::new("Item", ["n"]), Index::new("Item", ["n"]).by_ancestor()])
        .unwrap();
    [("A:1", 50), ("A:2", 10_000), ("A:3", 50), ("n::A:2", 50)]
        .into_iter()
        .for_each(|(root, count)| grow(&db, root, count));
    db
}

#[test]
fn a_large_tree_goes_in_one_commit_that_no_table_holds() {
    let disk = SimDisk::new(1);
    let db = forest(&disk);
    let (before, mut rival, mut bystander) =
        (db.snapshot().unwrap(), db.begin().unwrap(), db.begin().unwrap());
    rival
        .put(&child("A:2", 5), &numbered(1))
        .and(bystander.put(&child("A:3", 5), &numbered(1)))
        .unwrap();

    assert_eq!(db.delete_tree(&key("A:2")).unwrap(), 10_000);
    assert!(db.stats().unwrap().table_bytes < SMALL_TABLE_BYTES);
    assert_eq!((before.scan(..).unwrap().count(), db.scan(..).unwrap().count()), (10_150, 150));
    assert!(db.snapshot().unwrap().last_commit() > before.last_commit());
    assert!(rival.commit().unwrap_err().is_conflict() && bystander.commit().is_ok());
    disk.kill((db, before));
    disk.cut_power();

    let db = disk.options().open(STORE).unwrap();
    assert_eq!((db.scan(..).unwrap().count(), check_indexes(&db).unwrap()), (150, vec![]));
}

#[test]
fn a_transaction_sees_its_deleted_trees_gone_and_keeps_what_it_puts_there_afterwards() {
    for (seed, write_buffer_bytes) in (0..60).zip([0, 1 << 20].into_iter().cycle()) {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let db = open(|options| options.write_buffer_bytes(write_buffer_bytes));
        db.create_index(Index::new("A", ["n"])).unwrap();
        let any_key = |rng: &mut fastrand::Rng| {
            (0..rng.usize(..4)).fold(Key::id("A", rng.i64(1..3)).unwrap(), |key, _| {
                key.child_id("A", rng.i64(1..4)).unwrap()
            })
        };
        let mut model = BTreeMap::from_iter((0..60).map(|n| (any_key(rng), numbered(n % 3))));
        db.put_many(&model).unwrap();
        let mut tx = db.begin().unwrap();
        for _ in 0..20 {
            let key = any_key(rng);
            if rng.u8(..3) == 0 {
                let count = model.extract_if(.., |other, _| other.starts_with(&key)).count();
                assert_eq!(tx.delete_tree(&key).unwrap(), count as u64);
            } else {
                let entity = numbered(rng.i64(0..3));
                model.insert(tx.put(&key, &entity).unwrap(), entity);
            }
            let key = any_key(rng);
            assert_eq!(tx.get(&key).unwrap().as_deref(), model.get(&key));
            let within = || model.iter().filter(|(other, _)| other.starts_with(&key));
            let backward = tx.scan_tree(&key).unwrap().rev().map(|found| found.unwrap().key);
            assert!(backward.eq(within().rev().map(|(key, _)| key.clone())));
            let ones = tx.count(Query::kind("A").ancestor(&key).filter("n", Op::Eq, 1)).unwrap();
            assert_eq!(ones, within().filter(|(_, entity)| **entity == numbered(1)).count() as u64);
        }
        tx.commit().unwrap();
        assert_eq!((contents(db.scan(..)).unwrap(), check_indexes(&db).unwrap()), (model, vec![]));
    }
}

#[test]
fn a_kind_or_a_namespace_goes_and_nothing_else_does() {
    let db = forest(&SimDisk::new(1));
    let kept = ["A:1", "A:2/Item:7/Part:1", "Items:1"];
    db.put_many(kept.map(|text| (key(text), numbered(1)))).unwrap();
    assert_eq!(db.delete_kind("", "Item").unwrap(), 10_100);
    assert_eq!(db.delete_kind("other", "Item").unwrap(), 0);
    assert_eq!(
        (keys(db.scan_namespace("")), db.scan_namespace("n").unwrap().count()),
        (kept.map(String::from).into(), 50)
    );
    assert_eq!(db.delete_namespace("n").unwrap(), 50);
    assert_eq!(
        (keys(db.scan(..)), check_indexes(&db).unwrap()),
        (kept.map(String::from).into(), vec![])
    );
    assert_says(db.delete_kind("", ""), "empty");
}

#[test]
fn neither_a_backup_nor_a_compacted_store_holds_what_was_deleted_or_overwritten() {
    let has_secret = |disk: &SimDisk, folder| {
        disk.files(folder).values().any(|bytes| bytes.windows(6).any(|it| it == b"secret"))
    };
    for seed in 0..30 {
        let (disk, rng) = (SimDisk::new(seed), &mut fastrand::Rng::with_seed(seed));
        let db = disk
            .options()
            .write_buffer_bytes(20_000)
            .segment_bytes(rng.u64(2000..40_000))
            .open(STORE)
            .unwrap();
        let [kept, dropped] = [Index::new("Item", ["text"]), Index::new("Item", ["n", "text"])];
        db.create_indexes([kept, dropped.clone()]).unwrap();
        let with = |text| Properties::new().with("n", 1).with("text", text);
        let doomed =
            Vec::from_iter((0..4).map(|n| key(&format!("A:{}/Item:secret{n}", rng.u32(1..200)))));
        db.put_many(
            doomed.iter().chain([&key("A:7/Item:edited")]).map(|key| (key, with("secret"))),
        )
        .unwrap();
        (1..200)
            .for_each(|id| drop(db.put(&child(&format!("A:{id}"), 1), &with("plain")).unwrap()));
        db.drop_index(&dropped).and_then(|_| db.delete_many(&doomed)).unwrap();
        db.put(&key("A:7/Item:edited"), &with("plain")).unwrap();
        if rng.bool() {
            db.flush()
                .and_then(|()| (0..rng.u8(..4)).try_for_each(|_| db.compaction_step().map(drop)))
                .unwrap();
        }
        assert!(has_secret(&disk, STORE));

        db.backup("/copy").and_then(|_| db.compact()).unwrap();
        assert!(!has_secret(&disk, "/copy") && !has_secret(&disk, STORE), "seed {seed}");
        let copy = disk.options().open("/copy").unwrap();
        assert!(
            copy.scan(..).unwrap().map(Result::unwrap).eq(db.scan(..).unwrap().map(Result::unwrap))
        );
        assert_eq!(check_indexes(&copy).unwrap(), []);
    }
}

#[test]
fn deleting_a_tree_again_leaves_the_index_entries_of_its_first_life_deleted() {
    let db = forest(&SimDisk::new(1));
    grow(&db, "A:4", 200);
    db.compact().unwrap();
    assert_eq!(db.delete_tree(&key("A:4")).unwrap(), 200);
    db.put_many((1..=200).map(|id| (key("A:4").child_id("Other", id).unwrap(), numbered(id))))
        .unwrap();
    assert_eq!(db.delete_tree(&key("A:4")).unwrap(), 200);
    assert_eq!(check_indexes(&db).unwrap(), []);
}
