//! The life of an index, and its limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use kindred_db::internals::{check_indexes, index_sizes};
use kindred_db::testing::Upkeep;
use kindred_db::{Collation, SettingsChange};
use kindred_db::{
    Db, Durability, Error, Index, IndexState, Key, Op, Options, Properties, Property, Query, Value,
};
use kindred_harness::SimDisk;

use crate::fixtures::*;

fn by_n() -> Index {
    Index::new("A", ["n"])
}

fn fill(db: &Db, count: i64) {
    db.put_many((1..=count).map(|n| (Key::id("A", n).unwrap(), numbered(n)))).unwrap();
}

fn states(db: &Db) -> Vec<IndexState> {
    db.indexes().unwrap().into_iter().map(|status| status.state).collect()
}

fn entries(db: &Db) -> u64 {
    index_sizes(db).unwrap().iter().map(|(_, entries, _)| entries).sum()
}

fn grid(rows: i64, columns: i64) -> Properties {
    Properties::new().with("x", Value::array(0..rows)).with("y", Value::array(0..columns))
}

#[test]
fn a_build_goes_on_after_a_power_cut_from_where_it_was() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    fill(&db, 20_000);
    db.declare_indexes([by_n()]).unwrap();
    (0..3).for_each(|_| assert!(db.indexing_step().unwrap()));
    let (before, old_snapshot) = (entries(&db), db.snapshot().unwrap());
    assert!((10_000..20_000).contains(&before));
    assert!(old_snapshot.explain(Query::kind("A").order_by("n")).unwrap().indexes_used.is_empty());
    disk.kill((db, old_snapshot));
    disk.cut_power();

    let db = disk.options().open(STORE).unwrap();
    assert_eq!((states(&db), entries(&db)), (vec![IndexState::Building], before));
    assert!(db.indexing_step().unwrap() && entries(&db) > before);
    db.wait_for_indexes().unwrap();
    assert_eq!((states(&db), entries(&db)), (vec![IndexState::Ready], 20_000));
}

#[test]
fn indexes_are_built_and_dropped_in_the_background_while_threads_write() {
    let folder = tempfile::tempdir().unwrap();
    let db = Options::new()
        .durability(Durability::Buffered)
        .write_buffer_bytes(200_000)
        .open(folder.path())
        .unwrap();
    fill(&db, 3000);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for seed in 0..2 {
            let (db, is_done, mut rng) = (&db, &is_done, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    let key = Key::id("A", rng.i64(1..3300)).unwrap();
                    if rng.u8(..8) == 0 { db.delete(&key) } else { increment(db, &key) }.unwrap();
                }
            });
        }
        let faults = (0..6).map(|_| {
            db.drop_index(&by_n()).and_then(|_| db.declare_indexes([by_n()]))?;
            while states(&db) == [IndexState::Building] {
                thread::yield_now();
            }
            check_indexes(&db)
        });
        let faults: Result<Vec<_>, _> = faults.collect();
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(faults.unwrap().concat(), []);
    });
    assert_eq!(entries(&db), db.count(Query::kind("A")).unwrap());
}

#[test]
fn a_dropped_index_gives_its_space_back_and_an_older_snapshot_still_reads_it() {
    let db = classic();
    fill(&db, 5000);
    let size = || db.compact().and_then(|()| db.stats()).unwrap().stored_bytes;
    let without = size();
    db.create_index(by_n()).unwrap();
    let (with, snapshot, last_commit) =
        (size(), db.snapshot().unwrap(), db.stats().unwrap().last_commit);
    db.create_index(by_n()).unwrap();
    assert_eq!(
        db.stats().unwrap().last_commit,
        last_commit,
        "an index that is there costs nothing"
    );

    assert!(db.drop_index(&by_n()).unwrap() && !db.drop_index(&by_n()).unwrap());
    db.wait_for_indexes().unwrap();
    assert!(with > without + 100_000 && size() <= without + 8192);
    let old = snapshot.explain(Query::kind("A").order_by("n").keys_only()).unwrap();
    assert_eq!((old.index_entries_read, old.entities_read, old.results), (5000, 0, 5000));
}

#[test]
fn an_entity_with_more_than_20000_entries_is_refused_whole() {
    let db = classic();
    db.create_index(Index::new("A", ["x", "y"])).unwrap();
    db.put(&key("A:1"), &grid(200, 100)).unwrap();
    let error = assert_says(
        db.put_many([(key("A:1"), grid(201, 100)), (key("A:2"), numbered(1))]),
        "more than 20000 index entries",
    );
    assert!(
        matches!(&error, Error::TooManyIndexEntries { key, index, .. } if key.as_id() == Some(1) && index.properties() == ["x", "y"])
    );
    assert_says(db.transact(|tx| tx.put(&key("A:3"), &grid(100_000, 100_000))), "A(x, y)");
    assert_eq!((keys(db.scan(..)), entries(&db)), (vec!["A:1".to_owned()], 20_000));
    db.configure(&SettingsChange::new().collation(Collation::Datastore)).unwrap();
    db.wait_for_indexes().unwrap();
    db.put(&key("A:1"), &grid(201, 0).with("y", Value::array((0..100).map(Property::unindexed))))
        .unwrap();
    assert_eq!(entries(&db), 201);
}

#[test]
fn an_index_that_an_older_entity_has_no_room_in_fails_alone_and_can_be_created_again() {
    let db = classic();
    fill(&db, 5);
    db.put(&key("A:3"), &grid(200, 200).with("n", 3)).unwrap();
    let wanted = || [Index::new("A", ["x", "y"]), by_n()];
    assert_says(db.create_indexes(wanted()), "A(x, y), A:3 would have more");
    assert!(
        matches!(&states(&db)[..], [IndexState::Failed { key, .. }, IndexState::Ready] if key.as_id() == Some(3))
    );
    db.put(&key("A:4"), &grid(300, 300)).unwrap();

    db.put_many(["A:3", "A:4"].map(|text| (key(text), grid(2, 2)))).unwrap();
    db.create_indexes(wanted()).unwrap();
    assert_eq!((states(&db), entries(&db)), (vec![IndexState::Ready; 2], 5 + (3 + 8)));
}

#[test]
fn long_strings_are_indexed_and_told_apart_with_no_mark() {
    let db = classic();
    db.create_index(by_n()).unwrap();
    let text = |end: &str| "x".repeat(1 << 20) + end;
    db.put_many(
        [("A:1", "b"), ("A:2", "a"), ("A:3", "c")]
            .map(|(at, end)| (key(at), Properties::new().with("n", text(end)))),
    )
    .unwrap();
    assert!(index_sizes(&db).unwrap()[0].2 < 1000);
    assert_eq!(keys(db.query(Query::kind("A").filter("n", Op::Eq, text("a")))), ["A:2"]);
    assert_eq!(keys(db.query(Query::kind("A").filter("n", Op::Le, text("b")))), ["A:2", "A:1"]);
}

#[test]
fn index_entries_count_against_the_quota() {
    let db = open(|options| options.quota_bytes(200_000));
    db.put(&key("A:1"), &grid(100, 100)).unwrap();
    assert_says(db.create_index(Index::new("A", ["x", "y"])), "quota");
    assert_eq!(states(&db), [IndexState::Building]);
    db.delete(&key("A:1")).and_then(|()| db.wait_for_indexes()).unwrap();
    assert_says(db.put(&key("A:1"), &grid(100, 100)), "quota");
    db.put(&key("A:1"), &grid(10, 10)).unwrap();
}

#[test]
fn an_index_that_cannot_be_is_refused_with_all_beside_it() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    for (index, words) in [
        (Index::new("", ["n"]), "1 to 1500 bytes"),
        (Index::new("A", ["__n__"]), "reserved"),
        (Index::new("A", ["n"; 101]), "at most 100 properties"),
    ] {
        assert_says(db.create_indexes([by_n(), index]), words);
    }
    assert_says(
        db.create_indexes((0..1001).map(|n| Index::new("A", [n.to_string()]))),
        "at most 1000 indexes",
    );
    assert_eq!(states(&db), []);

    db.create_index(by_n()).and_then(|()| db.close()).unwrap();
    let db = disk.options().read_only(true).open(STORE).unwrap();
    db.create_index(by_n()).unwrap();
    assert_says(db.create_index(by_n().by_ancestor()), "read-only");
    assert_says(db.drop_index(&by_n()), "read-only");
}
