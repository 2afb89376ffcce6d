//! Unique indexes, expiry and changes hold whichever step goes wrong.

use std::collections::BTreeSet;

use kindred_db::internals::{check_indexes, delete_expired};
use kindred_db::{Change, Db, Error, Index, Key, Op, Properties, Query, Result, Timestamp};
use kindred_harness::{Fault, SimDisk};

const COUNT: i64 = 40;

fn key(id: i64) -> Key {
    Key::id("A", id).unwrap()
}

fn open(disk: &SimDisk) -> Db {
    disk.options().write_buffer_bytes(3000).open("/store").unwrap()
}

/// Says how far it has come in `done`.
fn work(db: &Db, done: &mut u8) -> Result<()> {
    db.create_indexes([Index::new("A", ["n"]).unique(), Index::expiry("A", "until")])?;
    *done = 1;
    // Each takes the value that the next one gives up.
    db.change(Query::kind("A"), &Change::new().add("n", 1).set("is_moved", true))?;
    *done = 2;
    db.change(
        Query::kind("A").filter("n", Op::Gt, COUNT / 2),
        &Change::new().set("until", Timestamp::MIN),
    )?;
    *done = 3;
    delete_expired(db)
}

#[test]
fn a_fault_and_a_power_cut_at_any_step_leave_values_unique_and_changes_whole() {
    let mut outcomes = BTreeSet::new();
    for fault in [Fault::Death, Fault::Error, Fault::ErrorAfterEffect, Fault::DiskFull] {
        for step in 0.. {
            let (disk, mut done) = (SimDisk::new(step), 0);
            let db = open(&disk);
            db.put_many((1..=COUNT).map(|n| (key(n), Properties::new().with("n", n)))).unwrap();
            disk.plan(step, fault);
            let outcome = work(&db, &mut done);
            let has_struck = disk.struck().is_some();
            assert!(has_struck || outcome.is_ok());
            disk.kill(db);
            disk.cut_power();
            disk.clear_faults();

            let db = open(&disk);
            let moved = db.count(Query::kind("A").filter("is_moved", Op::Eq, true)).unwrap() as i64;
            let state = (moved, db.scan(..).unwrap().count() as i64);
            let states = [(0, COUNT), (0, COUNT), (COUNT, COUNT), (COUNT / 2 - 1, COUNT / 2 - 1)];
            assert!(
                states[done.into()..].iter().take(2).any(|it| *it == state),
                "{fault:?} at {step}: {state:?}"
            );
            let is_refused = matches!(
                db.put(&key(99), &Properties::new().with("n", 5)),
                Err(Error::Duplicate { .. })
            );
            assert!(
                is_refused || done == 0 && db.indexes().unwrap().is_empty(),
                "{fault:?} at {step}"
            );
            assert_eq!(delete_expired(&db).and_then(|()| check_indexes(&db)).unwrap(), []);
            outcomes.insert((done, state));
            if !has_struck {
                break;
            }
        }
    }
    assert!(outcomes.len() >= 4, "{outcomes:?}");
}
