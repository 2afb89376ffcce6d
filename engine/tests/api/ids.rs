//! An id is never handed out twice, and never lands on an entity.

use std::collections::BTreeSet;
use std::thread;

use kindred_db::{Db, Durability, Error, Key};
use kindred_harness::{SimDisk, contents};

use crate::fixtures::*;

#[test]
fn ids_never_repeat_across_kills_power_cuts_and_reopens() {
    for durability in [Durability::Synced, Durability::Buffered] {
        let (disk, mut rng, mut seen) =
            (SimDisk::new(2), fastrand::Rng::with_seed(2), BTreeSet::new());
        for round in 0..60 {
            let db = disk.options().durability(durability).open(STORE).unwrap();
            let mut tx = db.begin().unwrap();
            let mut fresh = db.allocate_ids(&key("A"), rng.usize(..400)).unwrap();
            fresh.extend([
                db.put(&key("A"), &numbered(1)).unwrap(),
                tx.put(&key("A"), &numbered(1)).unwrap(),
            ]);
            db.delete_many(&fresh).unwrap();
            assert!(fresh.into_iter().all(|key| seen.insert(key)), "round {round}");
            if round % 3 == 0 {
                db.close().unwrap()
            } else {
                disk.kill(db)
            }
            if rng.bool() {
                disk.cut_power();
            }
        }
    }
}

/// The time at which these tests stop the clock, which is then the first id.
const NOW: i64 = 1_900_000_000_000_000;

fn stopped_disk() -> SimDisk {
    let disk = SimDisk::new(1);
    disk.stop_clock(Some(NOW - 1000));
    disk.options().open(STORE).unwrap().close().unwrap();
    disk.stop_clock(Some(NOW));
    disk
}

fn add(db: &Db) -> i64 {
    db.put(&key("A"), &numbered(0)).unwrap().as_id().unwrap()
}

fn with_id(id: i64) -> Key {
    Key::id("A", id).unwrap()
}

#[test]
fn an_id_is_the_time_even_straight_after_a_clean_close() {
    let disk = stopped_disk();
    for now in [NOW, NOW + 100, NOW + 200] {
        disk.stop_clock(Some(now));
        assert_eq!(add(&disk.options().open(STORE).unwrap()), now);
    }
}

#[test]
fn ids_never_repeat_under_a_clock_that_stands_or_goes_back() {
    let (disk, mut seen) = (stopped_disk(), BTreeSet::new());
    for round in 0..30 {
        disk.stop_clock(Some([NOW, 5, NOW - 1_000_000][round % 3]));
        let db = disk.options().durability(Durability::Buffered).open(STORE).unwrap();
        assert!(db.allocate_ids(&key("A"), 300).unwrap().into_iter().all(|key| seen.insert(key)));
        if round % 2 == 0 {
            db.close().unwrap()
        } else {
            disk.kill(db)
        }
        disk.cut_power();
    }
}

#[test]
fn a_copy_never_hands_out_an_id_that_its_source_used_and_deleted() {
    let disk = SimDisk::new(1);
    let [source, copy] = [STORE, "/copy"].map(|path| disk.options().open(path).unwrap());
    let mut seen = BTreeSet::from([add(&copy)]);
    source.backup("/backup").unwrap();
    let used = [(); 3].map(|()| add(&source));
    seen.extend(used);
    source.delete(&with_id(used[2])).unwrap();
    copy.put_many(contents(source.scan(..)).unwrap()).unwrap();
    for db in [copy, disk.options().open("/backup").unwrap()] {
        assert!((0..100).all(|_| seen.insert(add(&db))));
    }
}

#[test]
fn an_id_that_the_store_has_held_is_not_handed_out_once_its_entity_is_deleted() {
    type Delete = fn(&Db, &Key) -> kindred_db::Result<()>;
    let routes: [Delete; 4] = [
        |db, key| db.delete(key),
        |db, key| db.transact(|tx| tx.delete(key)),
        |db, key| db.delete_tree(&key.root()).map(drop),
        |db, key| db.delete_kind("", key.kind()).map(drop),
    ];
    // With no room in a table, trees are deleted with no log.
    for (delete, write_buffer_bytes) in routes.into_iter().flat_map(|it| [(it, 0), (it, 1 << 20)]) {
        let disk = stopped_disk();
        let db = disk.options().write_buffer_bytes(write_buffer_bytes).open(STORE).unwrap();
        let held = [1, 2, NOW + 2000, NOW + 2001, NOW + 2003];
        let entities =
            held.map(
                |id| if id % 2 == 0 { with_id(id) } else { with_id(id).child_id("B", 1).unwrap() },
            );
        db.put_many(entities.iter().map(|key| (key, numbered(1)))).unwrap();
        entities.iter().for_each(|key| delete(&db, key).unwrap());
        disk.kill(db);
        disk.stop_clock(Some(NOW + 2000));
        let db = disk.options().open(STORE).unwrap();
        assert!(keys(db.scan(..)).is_empty() && (0..10).all(|_| !held.contains(&add(&db))));
    }
}

#[test]
fn a_fresh_id_passes_over_entities_with_explicit_ids_and_over_orphans() {
    let db = stopped_disk().options().open(STORE).unwrap();
    db.put_many((NOW..=NOW + 5000).map(|id| (with_id(id), numbered(id)))).unwrap();
    db.flush().unwrap();
    let first = add(&db);
    assert!(first > NOW + 5000);

    db.put(&key(&format!("A:{}/Orphan:1", first + 1)), &numbered(0)).unwrap();
    let mut tx = db.begin().unwrap();
    tx.put(&with_id(first + 3), &numbered(0)).unwrap();
    assert!(tx.put(&key("A"), &numbered(0)).unwrap().as_id() > Some(first + 3));
}

#[test]
fn a_transaction_conflicts_rather_than_overwrite_an_entity_that_took_its_fresh_id() {
    let db = classic();
    let mut tx = db.begin().unwrap();
    let fresh = tx.put(&key("A"), &numbered(1)).unwrap();
    db.put(&fresh, &numbered(2)).unwrap();
    assert!(tx.commit().unwrap_err().is_conflict());
    assert_eq!(number(&db, &fresh), Some(2));
}

#[test]
fn fresh_ids_that_race_with_explicit_ones_overwrite_none() {
    let db = stopped_disk().options().open(STORE).unwrap();
    let inserted: Vec<Key> = thread::scope(|scope| {
        scope.spawn(|| (0..3000).for_each(|_| drop(db.put(&key("A"), &numbered(0)).unwrap())));
        let next_id = || {
            db.scan(..)
                .unwrap()
                .next_back()
                .map_or(1, |last| last.unwrap().key.as_id().unwrap() + 1)
        };
        (0..3000)
            .filter_map(|_| db.insert(&Key::id("A", next_id()).unwrap(), &numbered(1)).ok())
            .collect()
    });
    assert!(inserted.iter().all(|key| number(&db, key) == Some(1)));
    assert_eq!(keys(db.scan(..)).len(), 3000 + inserted.len());
}

#[test]
fn reserved_ids_are_not_handed_out_even_after_a_crash() {
    let disk = stopped_disk();
    let db = disk.options().durability(Durability::Buffered).open(STORE).unwrap();
    db.reserve_ids(NOW + 11..=NOW + 12).unwrap();
    let far = NOW + 80..=NOW + (1 << 30);
    db.reserve_ids(far.clone()).unwrap();
    disk.stop_clock(Some(NOW + 10));
    let ids = |db: &Db, count| -> Vec<i64> {
        db.allocate_ids(&key("P:1/B"), count)
            .unwrap()
            .iter()
            .map(|key| key.as_id().unwrap())
            .collect()
    };
    assert_eq!(ids(&db, 3), [NOW + 10, NOW + 13, NOW + 14]);
    disk.kill(db);
    disk.cut_power();

    let db = disk.options().open(STORE).unwrap();
    assert!(ids(&db, 200).iter().all(|id| *id > NOW + 14 && !far.contains(id)));
    db.reserve_ids(i64::MIN..=i64::MAX).unwrap();
    assert!(matches!(db.put(&key("A"), &numbered(1)), Err(Error::IdsExhausted)));
    assert_says(db.allocate_ids(&key("A"), usize::MAX), "at most");
}

#[test]
fn a_fresh_id_is_not_that_of_a_later_key_in_the_same_batch() {
    for in_transaction in [false, true] {
        let db = stopped_disk().options().open(STORE).unwrap();
        let next = db.allocate_ids(&key("A"), 1).unwrap()[0].as_id().unwrap() + 1;
        let given = [key("P:1/A"), key(&format!("P:1/A:{next}"))];
        let puts = || given.iter().map(|key| (key, numbered(1)));
        let stored = if in_transaction {
            db.transact(|tx| tx.put_many(puts()))
        } else {
            db.put_many(puts())
        };
        let stored = stored.unwrap();
        assert!(
            stored[0].as_id() > Some(next) && stored[1] == given[1] && keys(db.scan(..)).len() == 2
        );
    }
}

/// A restored backup knows nothing of them, and would meet them when its clock got there.
#[test]
fn ids_after_a_crash_are_not_from_the_future() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let db = Db::open(folder.path()).unwrap();
    let before = add(&db);
    for file in std::fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
    }
    let after = add(&Db::open(copy.path()).unwrap());
    assert!((before + 1..=kindred_db::Timestamp::now().unix_micros()).contains(&after));
}
