//! Opening, closing, and who may have a store.

use std::fs;

use kindred_db::{Collation, Compression, Db, Durability, Error, Options, Remedy, Rules};
use kindred_format::checksum::Salt;
use kindred_harness::{Fault, SimDisk};

use crate::fixtures::*;

#[test]
fn an_exclusive_handle_shares_a_store_only_if_both_are_readers() {
    let folder = tempfile::tempdir().unwrap();
    Db::open(folder.path()).unwrap();
    let ways = [[false, false], [false, true], [true, false], [true, true]];
    let open = |[exclusive, read_only]: [bool; 2]| {
        Options::new().exclusive(exclusive).read_only(read_only).open(folder.path())
    };
    for (first, second) in ways.into_iter().flat_map(|first| ways.map(|second| (first, second))) {
        let (_first, outcome) = (open(first).unwrap(), open(second));
        match first[1] && second[1] || !first[0] && !second[0] {
            true => drop(outcome.unwrap()),
            false => drop(assert_says(outcome, "in use by another process or handle")),
        }
    }
}

#[test]
fn what_is_not_a_store_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    assert_says(Options::new().create(false).open(folder.path()), "the folder is empty");
    assert_says(Options::new().read_only(true).open(path("missing")), "there is no such folder");
    fs::write(path("notes.txt"), "mine").unwrap();
    assert_says(Db::open(folder.path()), "it holds other files");
    assert_says(Db::open(path("notes.txt")), "this is a file");
    fs::write(path("MANIFEST"), "some other program's").unwrap();
    assert_says(Db::open(folder.path()), "MANIFEST");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

fn raise_header_field(file: &mut [u8], offset: usize) {
    file[offset] += 1;
    let checksum = Salt(0).checksum(0, &file[..60]);
    file[60..64].copy_from_slice(&checksum.to_le_bytes());
}

#[test]
fn a_newer_file_that_the_manifest_does_not_name_is_never_taken_for_debris() {
    for is_closed in [true, false] {
        let disk = SimDisk::new(1);
        let db = disk.options().open(STORE).unwrap();
        db.flush().unwrap();
        db.put(&key("A:1"), &numbered(1)).unwrap();
        if is_closed {
            db.close().unwrap()
        } else {
            disk.kill(db)
        }
        let segment = disk.files(STORE).into_iter().find(|(name, _)| name.ends_with(".seg"));
        let (_, mut bytes) = segment.unwrap();
        raise_header_field(&mut bytes, 8);
        disk.set_file(format!("{STORE}/000099.seg"), Some(bytes));
        let before = disk.files(STORE);
        for read_only in [true, false] {
            let opened = disk.options().read_only(read_only).open(STORE);
            assert_says(opened, "000099.seg\" has a newer format");
        }
        assert!(disk.files(STORE) == before);
    }
}

#[test]
fn a_newer_format_in_any_file_is_refused_as_newer_and_nothing_is_touched() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.flush().unwrap();
    db.put(&key("A:1"), &numbered(1)).unwrap();
    disk.kill(db);
    // The version, and then the required features.
    for (field, (name, mut bytes)) in [8, 12]
        .into_iter()
        .flat_map(|field| disk.files(STORE).into_iter().map(move |file| (field, file)))
    {
        if ["LOCK", "LIVE", "RESERVE"].contains(&&*name) {
            continue;
        }
        raise_header_field(&mut bytes, field);
        let disk = disk.fork();
        disk.set_file(format!("{STORE}/{name}"), Some(bytes));
        let before = disk.files(STORE);
        let error =
            assert_says(disk.options().open(STORE), &format!("{name}\" has a newer format"));
        assert!(error.remedy() == Remedy::Upgrade && disk.files(STORE) == before);
    }
}

#[test]
fn a_read_only_handle_refuses_every_change() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.put(&key("A:1"), &numbered(1)).unwrap();
    disk.kill(db);
    disk.set_file("/store/LOCK", None);
    let before = disk.files(STORE);

    let db = disk.options().read_only(true).open(STORE).unwrap();
    let outcomes = [
        db.put(&key("A:1"), &numbered(2)).map(drop),
        db.put(&key("A"), &numbered(2)).map(drop),
        db.delete_tree(&key("A:1")).map(drop),
        db.reserve_ids(1..=2),
        db.flush(),
        db.compact(),
        increment(&db, &key("A:1")),
    ];
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::ReadOnly))), "{outcomes:?}");
    assert_eq!(number(&db, &key("A:1")), Some(1));
    db.close().unwrap();
    assert!(disk.files(STORE) == before);
}

#[test]
fn closing_ends_every_clone_and_transaction_and_no_snapshot() {
    let db = classic();
    db.put(&key("A:1"), &numbered(1)).unwrap();
    let (clone, snapshot, mut tx) = (db.clone(), db.snapshot().unwrap(), db.begin().unwrap());
    tx.put(&key("A:1"), &numbered(2)).unwrap();
    db.close().unwrap();
    let outcomes = [
        clone.get(&key("A:1")).map(drop),
        clone.delete(&key("A:1")),
        clone.sync(),
        tx.commit().map(drop),
    ];
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Closed))), "{outcomes:?}");
    assert_eq!(keys(snapshot.scan(..)), ["A:1"]);
    clone.close().unwrap();
}

#[test]
fn a_clean_close_leaves_no_log_and_a_failed_one_says_why_and_loses_nothing() {
    let disk = SimDisk::new(1);
    let db = disk.options().durability(Durability::Buffered).open(STORE).unwrap();
    db.put(&key("A:1"), &numbered(1)).unwrap();
    disk.plan(0, Fault::DiskFull);
    assert_eq!(assert_says(db.close(), "No space left on device").remedy(), Remedy::FreeSpace);
    disk.clear_faults();
    disk.cut_power();

    let db = disk.options().open(STORE).unwrap();
    db.put(&key("A:2"), &numbered(2)).unwrap();
    assert_eq!(keys(db.scan(..)), ["A:1", "A:2"]);
    db.close().unwrap();
    assert!(!disk.files(STORE).keys().any(|name| name.ends_with(".wal")));
}

#[test]
fn opening_and_closing_without_a_write_changes_no_file_and_reads_little() {
    let disk = SimDisk::new(1);
    let db = disk.options().write_buffer_bytes(200_000).open(STORE).unwrap();
    (0..3000).for_each(|n| drop(db.put(&key(&format!("A:n{}", n % 500)), &sized(1000)).unwrap()));
    db.close().unwrap();
    let files = || Vec::from_iter(disk.files(STORE).into_iter().filter(|(name, _)| name != "LIVE"));
    let (before, read_before) = (files(), disk.bytes_read());
    disk.options().read_mode(kindred_db::ReadMode::Unmapped).open(STORE).unwrap().close().unwrap();
    assert!(files() == before && disk.bytes_read() - read_before < 8000);
}

#[test]
fn a_crashed_store_reopens_with_smaller_settings() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    (0..300).for_each(|_| drop(db.put(&key("A"), &sized(5000)).unwrap()));
    disk.kill(db);
    let db = disk.options().write_buffer_bytes(0).open(STORE).unwrap();
    (0..3).for_each(|_| drop(db.put(&key("A"), &sized(5000)).unwrap()));
    assert_eq!(keys(db.scan(..)).len(), 303);
}

#[test]
fn a_new_store_takes_any_name_and_any_transfer() {
    let db = open(|options| options);
    let accounts = ["0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679"]
        .map(|name| kindred_db::Key::name("Account", name).unwrap());
    db.transact(|tx| tx.put_many(accounts.iter().map(|key| (key, numbered(1))))).unwrap();
    assert_eq!((keys(db.scan(..)).len(), db.settings().unwrap().rules), (2, Rules::Modern));
}

#[test]
fn options_that_can_simply_be_applied_to_an_existing_store_are() {
    let disk = SimDisk::new(1);
    disk.options().rules(Rules::Classic).open(STORE).unwrap().close().unwrap();
    let found = |options: Options| {
        let settings = options.open(STORE).unwrap().settings().unwrap();
        (settings.rules, settings.compression)
    };
    let asking = disk.options().rules(Rules::Modern).compression(Compression::Zstd);
    assert_eq!(found(asking.clone().read_only(true)).0, Rules::Modern);
    assert_eq!(found(disk.options()), (Rules::Classic, Compression::None));
    assert_says(asking.clone().collation(Collation::Datastore).open(STORE), "has the collation");
    assert_eq!(found(disk.options()), (Rules::Classic, Compression::None));
    assert_eq!(found(asking), (Rules::Modern, Compression::Zstd));
    assert_eq!(found(disk.options()), (Rules::Modern, Compression::Zstd));
}

#[test]
fn what_a_reader_has_shown_of_a_crashed_store_survives_a_power_cut() {
    for seed in 0..40 {
        let disk = SimDisk::new(seed);
        let db = disk.options().durability(Durability::Buffered).open(STORE).unwrap();
        (1..=20).for_each(|n| drop(db.put(&key(&format!("A:{n}")), &sized(300)).unwrap()));
        let has_failed_to_sync = seed % 2 == 1;
        if has_failed_to_sync {
            disk.plan(0, Fault::Error);
            db.sync().unwrap_err();
            disk.clear_faults();
        }
        disk.kill(db);
        let shown = keys(disk.options().read_only(true).open(STORE).unwrap().scan(..));
        assert!(has_failed_to_sync || shown.len() == 20);
        disk.cut_power();
        assert_eq!(keys(disk.options().open(STORE).unwrap().scan(..)), shown);
    }
}
