//! An id is never handed out twice, and never lands on an entity.

use std::collections::BTreeSet;
use std::thread;

use kindred_db::{Durability, Error, Key};
use kindred_harness::SimDisk;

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

#[test]
fn a_clean_close_skips_no_ids() {
    let disk = SimDisk::new(1);
    let ids = [(); 3].map(|()| {
        disk.options().open(STORE).unwrap().put(&key("A"), &numbered(1)).unwrap().as_id()
    });
    assert_eq!(ids, [Some(1), Some(2), Some(3)]);
}

#[test]
fn a_fresh_id_passes_over_entities_with_explicit_ids_and_over_orphans() {
    let db = modern();
    db.put_many((1..=5000).map(|id| (Key::id("A", id).unwrap(), numbered(id)))).unwrap();
    db.flush().unwrap();
    let first = db.put(&key("A"), &numbered(0)).unwrap().as_id().unwrap();
    assert!(first > 5000);

    db.put(&key(&format!("A:{}/Orphan:1", first + 1)), &numbered(0)).unwrap();
    let mut tx = db.begin().unwrap();
    tx.put(&Key::id("A", first + 3).unwrap(), &numbered(0)).unwrap();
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
    let db = classic();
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
    let disk = SimDisk::new(1);
    let db = disk.options().durability(Durability::Buffered).open(STORE).unwrap();
    db.put(&key("A"), &numbered(1)).unwrap();
    db.reserve_ids(3..=4).unwrap();
    db.reserve_ids(80..=1000).unwrap();
    let ids = |db: &kindred_db::Db, count| -> Vec<i64> {
        db.allocate_ids(&key("P:1/B"), count)
            .unwrap()
            .iter()
            .map(|key| key.as_id().unwrap())
            .collect()
    };
    assert_eq!(ids(&db, 3), [2, 5, 6]);
    disk.kill(db);
    disk.cut_power();

    let db = disk.options().open(STORE).unwrap();
    assert!(ids(&db, 200).iter().all(|id| *id > 6 && !(80..=1000).contains(id)));
    db.reserve_ids(i64::MIN..=i64::MAX).unwrap();
    assert!(matches!(db.put(&key("A"), &numbered(1)), Err(Error::IdsExhausted)));
    assert_says(db.allocate_ids(&key("A"), usize::MAX), "at most");
}

#[test]
fn a_fresh_id_is_not_that_of_a_later_key_in_the_same_batch() {
    under_both_rules(|db| {
        let stored = db
            .transact(|tx| tx.put_many(["P:1/A", "P:1/A:1"].map(|text| (key(text), numbered(1)))))
            .unwrap();
        assert!(
            stored[0] != stored[1] && stored[1] == key("P:1/A:1") && keys(db.scan(..)).len() == 2
        );
    });
}
