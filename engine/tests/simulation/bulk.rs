//! A bulk load is stored whole or not at all, whichever of its steps goes wrong.

use std::collections::BTreeMap;

use kindred_db::internals::bulk_load;
use kindred_db::testing::TestOptions;
use kindred_db::{Db, Error, Index, Key, Properties, Result};
use kindred_format::entity::EncodedProperties;
use kindred_harness::{Fault, SimDisk};

fn open(disk: &SimDisk) -> Result<Db> {
    disk.options().segment_bytes(8 << 10).open("/store")
}

fn marked(mark: i64) -> Properties {
    Properties::new().with("mark", mark).with("filling", "x".repeat(300))
}

fn load(db: &Db, keys: &[Key]) -> Result<()> {
    bulk_load(db, |put| keys.iter().try_for_each(|key| put(key, marked(2).body())))
}

fn marks(db: &Db) -> BTreeMap<Key, i64> {
    let entities = db.scan(..).unwrap().map(Result::unwrap);
    entities.map(|entity| (entity.key.clone(), entity.get_i64("mark").unwrap())).collect()
}

#[test]
fn a_fault_and_a_power_cut_at_any_step_leave_all_of_a_load_or_none() {
    let id = |kind, id| Key::id(kind, id).unwrap();
    // The load replaces one entity, brings back a deleted one, and must not be given the id 1.
    let old = [id("A", 1), id("A", 99), id("B", 1)];
    let fresh = std::iter::repeat_n(Key::incomplete("B").unwrap(), 70);
    let keys: Vec<Key> = (1..=30).map(|n| id("A", n)).chain(fresh).collect();
    let mut outcomes = [0, 0];
    for fault in [Fault::Death, Fault::Error, Fault::ErrorAfterEffect, Fault::DiskFull] {
        for step in 0.. {
            let disk = SimDisk::new(step);
            let db = open(&disk).unwrap();
            db.put_many(old.iter().chain(&keys[1..2]).map(|key| (key, marked(1)))).unwrap();
            db.delete(&keys[1]).unwrap();
            let before = marks(&db);
            disk.plan(step, fault);
            let is_acknowledged = load(&db, &keys).is_ok();
            let has_struck = disk.struck().is_some();
            disk.kill(db);
            disk.cut_power();
            disk.clear_faults();

            let db = open(&disk).unwrap();
            let after = marks(&db);
            let is_whole = after.values().filter(|&&mark| mark == 2).count() == keys.len()
                && after.len() == keys.len() + 2;
            assert!(is_whole || after == before && !is_acknowledged, "{fault:?} at step {step}");
            outcomes[usize::from(is_whole)] += 1;
            let later = db.put(&Key::incomplete("C").unwrap(), &marked(3)).unwrap();
            assert!(!is_whole || !after.contains_key(&id("B", later.as_id().unwrap())));
            db.put(&keys[0], &marked(3)).and_then(|_| db.compact()).unwrap();
            assert_eq!(marks(&db)[&keys[0]], 3);
            if !has_struck {
                break;
            }
        }
    }
    assert!(outcomes[0] > 100 && outcomes[1] > 4, "{outcomes:?}");
}

#[test]
fn a_load_gives_new_versions_and_refuses_disorder_and_indexed_kinds() {
    let db = open(&SimDisk::new(0)).unwrap();
    let keys = ["A:1", "A:2", "B:1"].map(|text| text.parse::<Key>().unwrap());
    db.put(&keys[0], &marked(1)).unwrap();
    let version = db.get(&keys[0]).unwrap().unwrap().version;
    db.create_index(Index::new("B", ["mark"])).unwrap();
    for refused in
        [&[keys[1].clone(), keys[0].clone()][..], &[keys[0].clone(), keys[0].clone()], &keys]
    {
        assert!(matches!(load(&db, refused), Err(Error::UnusableKey { .. })));
        assert_eq!(marks(&db), [(keys[0].clone(), 1)].into());
    }
    load(&db, &keys[..2]).unwrap();
    assert!(db.get(&keys[0]).unwrap().unwrap().version > version);
}

#[test]
fn a_scan_knows_about_how_many_entities_were_loaded() {
    let db = SimDisk::new(0).options().open("/store").unwrap();
    load(&db, &(1..=5000).map(|id| Key::id("A", id).unwrap()).collect::<Vec<_>>()).unwrap();
    assert!((4500..5500).contains(&db.scan(..).unwrap().estimated_len()));
    assert!((900..1100).contains(&db.scan(Key::id("A", 4001).unwrap()..).unwrap().estimated_len()));
}
