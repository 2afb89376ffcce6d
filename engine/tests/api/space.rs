//! A full disk refuses puts, can be deleted from, and stops nothing for longer than it is full.

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Db, Durability, Error, Index, Key, Options, Remedy, Result};
use kindred_harness::{Fault, SimDisk};

use crate::fixtures::*;

const DISK_BYTES: usize = 8 << 20;

fn options(disk: &SimDisk) -> Options {
    disk.options().durability(Durability::Buffered)
}

/// In no order, so that every run overlaps every other, and of two kinds that alternate.
fn entity(n: usize) -> Key {
    let group = format!("g{}", (n / 2).wrapping_mul(2_654_435_761) % 1_000_003);
    key("Root:1").child_name("Group", &group).unwrap().child_id(["A", "B"][n % 2], 1).unwrap()
}

/// Puts entities from the `first` on until one is refused, and gives its number.
fn fill(db: &Db, first: usize, bytes: usize) -> usize {
    for n in first.. {
        if let Err(error) = db.put(&entity(n), &sized(bytes).with("n", n as i64)) {
            assert!(
                error.remedy() == Remedy::FreeSpace
                    && !matches!(error, Error::Stopped { .. } | Error::OutcomeUnknown { .. }),
                "{error}"
            );
            assert_eq!(db.get(&entity(n)).unwrap(), None);
            return n;
        }
        if n % 50 == 0 {
            // The background threads may find no space either.
            let _ = db.flush_step().and_then(|_| db.compaction_step());
        }
    }
    unreachable!()
}

/// Another program takes all that is left.
fn take_the_rest(disk: &SimDisk) {
    disk.resize(disk.used_bytes());
}

type Delete = fn(&Db, usize) -> Result<usize>;

/// Each deletes some of so many entities, and says how many.
const WAYS_OUT: [Delete; 5] = [
    |db, _| db.delete_kind("", "A").map(|count| count as usize),
    |db, _| db.delete_namespace("").map(|count| count as usize),
    |db, _| db.delete_tree(&key("Root:1")).map(|count| count as usize),
    |db, count| (0..count / 3).try_for_each(|n| db.delete(&entity(n))).map(|()| count / 3),
    |db, count| {
        (0..count / 3).try_for_each(|n| db.transact(|tx| tx.delete(&entity(n)))).map(|()| count / 3)
    },
];

#[test]
fn a_store_that_has_filled_its_disk_is_deleted_from_and_takes_puts_again() {
    for (case, delete) in (0..15).zip(WAYS_OUT.into_iter().cycle()) {
        let disk = SimDisk::new(case);
        disk.resize(DISK_BYTES);
        let options = match case % 2 {
            0 => options(&disk),
            _ => options(&disk).quota_bytes(DISK_BYTES as u64 * 95 / 100),
        };
        let mut db = options.open(STORE).unwrap();
        if case % 4 == 3 {
            db.create_index(Index::new("A", ["n"])).unwrap();
        }
        let bytes = [1000, 100][usize::from(case % 7 == 0)];
        let count = fill(&db, 0, bytes);
        assert!(db.stats().unwrap().stored_bytes > DISK_BYTES as u64 * 2 / 3, "case {case}");
        match case % 3 {
            0 => take_the_rest(&disk),
            ending => {
                if ending == 1 {
                    db.close().unwrap()
                } else {
                    disk.kill(db)
                }
                take_the_rest(&disk);
                db = options.open(STORE).unwrap();
            }
        }
        let deleted = delete(&db, count).unwrap_or_else(|error| panic!("case {case}: {error}"));
        db.compact().unwrap();
        assert!(deleted >= count / 3 && db.scan(..).unwrap().count() == count - deleted);
        assert_eq!(kindred_db::internals::check_indexes(&db).unwrap(), []);
        let added = fill(&db, count, bytes) - count;
        assert!(added > deleted / 2, "case {case}: {added} in place of {deleted}");
        db.close().unwrap();
    }
}

#[test]
fn a_store_from_a_large_disk_that_another_program_fills_is_deleted_from_too() {
    for delete in &WAYS_OUT[1..3] {
        let disk = SimDisk::new(1);
        let db = options(&disk).write_buffer_bytes(4 << 20).open(STORE).unwrap();
        (0..60).for_each(|n| {
            drop(db.put_many((1000 * n..1000 * (n + 1)).map(|n| (entity(n), sized(100)))).unwrap())
        });
        db.close().unwrap();
        assert!(disk.files(STORE)["RESERVE"].len() <= 1 << 20);
        take_the_rest(&disk);
        let db = options(&disk).open(STORE).unwrap();
        assert_eq!(delete(&db, 0).unwrap(), 60_000);
        db.compact().unwrap();
        assert!(fill(&db, 0, 100) > 30_000);
    }
}

#[test]
fn overwriting_goes_on_for_ever_on_a_disk_that_is_two_thirds_full() {
    let disk = SimDisk::new(1);
    disk.resize(DISK_BYTES);
    let db = options(&disk).open(STORE).unwrap();
    for n in 0..25_000 {
        db.put(&entity(n % 5000), &sized(1000)).unwrap();
    }
}

#[test]
fn writing_resumes_by_itself_once_space_or_descriptors_are_back() {
    for (fault, remedy) in
        [(Fault::DiskFull, Remedy::FreeSpace), (Fault::NoDescriptors, Remedy::Retry)]
    {
        for steps in (0..200).step_by(3) {
            let disk = SimDisk::new(steps);
            let options =
                options(&disk).background_threads(steps % 2 == 0).write_buffer_bytes(3000);
            let db = options.open(STORE).unwrap();
            disk.plan(steps, fault);
            let put = |n| db.put(&entity(n), &sized(500));
            let (stored, error) = (0..).find_map(|n| Some((n, put(n).err()?))).unwrap();
            assert_eq!(error.remedy(), remedy, "{error}");
            assert_eq!(db.scan(..).unwrap().count(), stored);
            if matches!(disk.struck(), Some((_, kindred_harness::Call::Sync))) {
                continue;
            }
            disk.clear_faults();
            (stored..stored + 20).for_each(|n| drop(put(n).unwrap()));
            db.close().unwrap();
            assert_eq!(options.open(STORE).unwrap().scan(..).unwrap().count(), stored + 20);
        }
    }
}

#[test]
fn a_crashed_store_opens_with_no_space_at_all_and_recovers_at_its_first_write() {
    let disk = SimDisk::new(1);
    let db = options(&disk).open(STORE).unwrap();
    (0..500).for_each(|n| drop(db.put(&entity(n), &sized(1000)).unwrap()));
    disk.kill(db);
    disk.set_file("/store/RESERVE", None);
    take_the_rest(&disk);

    let db = options(&disk).open(STORE).unwrap();
    assert_eq!(db.scan(..).unwrap().count(), 500);
    assert_eq!(db.delete(&entity(0)).unwrap_err().remedy(), Remedy::FreeSpace);
    let image = disk.fork();
    image.cut_power();
    assert_eq!(options(&image).read_only(true).open(STORE).unwrap().scan(..).unwrap().count(), 500);
    disk.resize(DISK_BYTES);
    db.delete(&entity(0)).and_then(|()| db.sync()).unwrap();
    disk.kill(db);
    assert_eq!(options(&disk).open(STORE).unwrap().scan(..).unwrap().count(), 499);
}

#[test]
fn deleting_a_tree_lets_no_put_into_the_reserve() {
    let disk = SimDisk::new(1);
    disk.resize(DISK_BYTES);
    let db = options(&disk).open(STORE).unwrap();
    db.put(&key("Small:1"), &numbered(1)).unwrap();
    fill(&db, 0, 1000);
    take_the_rest(&disk);
    let mut tx = db.begin().unwrap();
    tx.delete_tree(&key("Small:1")).and(tx.put(&key("Large:1"), &sized(300_000))).unwrap();
    assert_eq!(tx.commit().unwrap_err().remedy(), Remedy::FreeSpace);
}

/// Rewriting a segment frees nothing while the transaction's snapshot holds the old one.
#[test]
fn a_transaction_gets_the_space_that_its_own_snapshot_held() {
    let disk = SimDisk::new(1);
    disk.resize(DISK_BYTES);
    let db = options(&disk).open(STORE).unwrap();
    for _ in 0..3 {
        db.put_many((0..200).map(|n| (entity(n), sized(1000)))).and_then(|_| db.flush()).unwrap();
    }
    take_the_rest(&disk);
    db.transact(|tx| tx.put(&entity(0), &sized(50_000))).unwrap();
    assert_eq!(db.get(&entity(0)).unwrap().unwrap().properties, sized(50_000));
}
