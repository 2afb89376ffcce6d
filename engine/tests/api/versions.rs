//! A version that a client holds never comes to stand for another write.

use std::time::SystemTime;

use kindred_db::{CommitNumber, Db, Durability, Error, Timestamp};
use kindred_harness::SimDisk;

use crate::fixtures::*;

fn edit(db: &Db, n: i64) -> CommitNumber {
    db.put(&key("Page:home"), &numbered(n)).unwrap();
    db.get(&key("Page:home")).unwrap().unwrap().version
}

/// Someone else edits as often as the holder of `held` did.
fn assert_refuses(db: &Db, held: &[CommitNumber]) {
    for n in 0..held.len() as i64 {
        edit(db, -n);
        for &version in held {
            let late = db.put_if_version(&key("Page:home"), &numbered(0), version);
            assert!(matches!(late, Err(Error::VersionMismatch { .. })), "{late:?}");
        }
    }
}

/// A clock that runs, and one that a machine without a battery starts from each time.
const CLOCKS: [Option<i64>; 2] = [None, Some(1000)];

#[test]
fn a_version_from_before_a_restore_is_refused() {
    for clock in CLOCKS {
        let disk = SimDisk::new(1);
        let db = disk.options().open(STORE).unwrap();
        edit(&db, 1);
        db.backup("/backup").unwrap();
        db.close().unwrap();
        let copied = disk.files(STORE);
        disk.stop_clock(clock);
        let db = disk.options().open(STORE).unwrap();
        let held = Vec::from_iter((2..12).map(|n| edit(&db, n)));
        db.close().unwrap();
        assert_refuses(&disk.options().open("/backup").unwrap(), &held);

        disk.files(STORE).keys().for_each(|name| disk.set_file(format!("{STORE}/{name}"), None));
        copied
            .into_iter()
            .for_each(|(name, bytes)| disk.set_file(format!("{STORE}/{name}"), Some(bytes)));
        assert_refuses(&disk.options().open(STORE).unwrap(), &held);
    }
}

#[test]
fn a_version_that_a_power_cut_has_lost_is_refused() {
    let mut losses = 0;
    for (seed, clock) in (0..20).zip(CLOCKS.into_iter().cycle()) {
        let disk = SimDisk::new(seed);
        let options = disk.options().durability(Durability::Buffered);
        edit(&options.open(STORE).unwrap(), 1);
        disk.stop_clock(clock);
        let db = options.open(STORE).unwrap();
        let mut held = Vec::from_iter((2..12).map(|n| edit(&db, n)));
        disk.kill(db);
        disk.cut_power();
        let db = options.open(STORE).unwrap();
        held.retain(|&version| version > db.stats().unwrap().last_commit);
        assert_refuses(&db, &held);
        losses += held.len();
    }
    assert!(losses > 50, "{losses}");
}

#[test]
fn a_version_is_the_time_of_its_commit() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path()).unwrap();
    let now = || Timestamp::try_from(SystemTime::now()).ok();
    let (before, version, after) = (now(), edit(&db, 1), now());
    assert!((before..=after).contains(&version.time()), "{version}");
    assert_eq!(CommitNumber::new(17).time(), None);
}
