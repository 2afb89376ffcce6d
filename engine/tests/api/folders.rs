//! A handle keeps to its own folder and its own process, and makes nothing more open than its store.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Db, Durability, Error, Index, Options, Query};
use kindred_harness::SimDisk;

use crate::fixtures::*;

fn files(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let entries =
        entries.filter(|entry| entry.file_name() != "SOCKET" && entry.file_name() != "LIVE");
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// Its files change only when it is called.
fn quiet() -> Options {
    Options::new().background_threads(false)
}

fn store_with(path: &Path, entity: &str) -> Db {
    let db = quiet().open(path).unwrap();
    db.put(&key(entity), &numbered(1)).unwrap();
    db
}

#[test]
fn a_handle_whose_folder_is_removed_says_so_and_leaves_the_store_that_is_there_now_alone() {
    for durability in [Durability::Synced, Durability::Buffered] {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("store");
        let old = quiet().durability(durability).open(&path).unwrap();
        old.put(&key("Old:1"), &numbered(1)).unwrap();
        fs::remove_dir_all(&path).unwrap();
        let new = store_with(&path, "New:1");
        let before = files(&path);

        let refusal = old.put(&key("Old:2"), &numbered(2)).and_then(|_| old.idle_step());
        assert_says(refusal, "has been removed");
        assert!(matches!(old.put(&key("Old:3"), &numbered(3)), Err(Error::Stopped { .. })));
        old.close().unwrap_err();
        assert!(files(&path) == before);
        new.close().unwrap();
        assert_eq!(keys(Db::open(&path).unwrap().scan(..)), ["New:1"]);
    }
}

#[test]
fn a_handle_follows_its_folder_when_a_rename_or_a_link_gives_the_path_to_another() {
    for is_linked in [false, true] {
        let parent = tempfile::tempdir().unwrap();
        let [path, own, other] = ["current", "own", "other"].map(|name| parent.path().join(name));
        drop(store_with(&other, "Other:1"));
        if is_linked {
            fs::create_dir(&own).and_then(|()| symlink(&own, &path)).unwrap();
        }
        let db = store_with(&path, "Own:1");
        match is_linked {
            true => fs::remove_file(&path).and_then(|()| symlink(&other, &path)).unwrap(),
            false => fs::rename(&path, &own).and_then(|()| fs::rename(&other, &path)).unwrap(),
        }
        let before = files(&path);
        db.flush().and_then(|()| db.put(&key("Own:2"), &numbered(2))).unwrap();
        db.compact().and(db.close()).unwrap();
        assert!(files(&path) == before);
        assert_eq!(keys(Db::open(&own).unwrap().scan(..)), ["Own:1", "Own:2"]);
    }
}

#[test]
fn a_handle_stops_rather_than_overwrite_a_backup_that_is_copied_into_its_folder() {
    let parent = tempfile::tempdir().unwrap();
    let [path, backup] = ["store", "backup"].map(|name| parent.path().join(name));
    let db = store_with(&path, "Kept:1");
    db.backup(&backup).and_then(|_| db.put(&key("Later:1"), &numbered(1))).unwrap();
    files(&path).keys().for_each(|name| fs::remove_file(path.join(name)).unwrap());
    files(&backup).iter().for_each(|(name, bytes)| fs::write(path.join(name), bytes).unwrap());
    db.close().unwrap_err();
    assert!(files(&path) == files(&backup));
}

#[test]
fn a_file_that_is_in_the_way_of_a_new_one_is_not_removed() {
    for suffix in ["wal", "seg"] {
        let disk = SimDisk::new(1);
        let db = disk.options().open(STORE).unwrap();
        let names = Vec::from_iter((2..6).map(|number| format!("00000{number}.{suffix}")));
        names
            .iter()
            .for_each(|name| disk.set_file(format!("{STORE}/{name}"), Some(b"mine".into())));
        assert_says(db.flush(), "cannot create");
        drop(db);
        assert!(names.iter().all(|name| disk.files(STORE)[name] == b"mine"));
    }
}

#[test]
fn removing_the_lock_file_admits_no_second_owner() {
    let folder = tempfile::tempdir().unwrap();
    let owner = Db::open(folder.path()).unwrap();
    fs::remove_file(folder.path().join("LOCK")).unwrap();
    for read_only in [true, false] {
        let second = Options::new().exclusive(true).read_only(read_only).open(folder.path());
        assert!(matches!(second, Err(Error::Locked { .. })), "{second:?}");
    }
    let guest = Db::open(folder.path()).unwrap();
    guest.put(&key("A:1"), &numbered(1)).unwrap();
    assert!(!guest.stats().unwrap().is_owner && number(&owner, &key("A:1")) == Some(1));
}

/// Runs `child` in a forked process, and gives a call that waits for it and says whether it succeeded.
#[allow(unsafe_code)]
fn fork(child: impl FnOnce()) -> impl FnOnce() -> bool {
    // SAFETY: the child takes no lock but the allocator's, which `fork` looks after, and ends in `_exit`.
    let process = unsafe { libc::fork() };
    if process == 0 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child));
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    move || {
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(process, &raw mut status, 0) == process && status == 0 }
    }
}

#[test]
fn an_inherited_handle_refuses_every_call_and_harms_nothing_when_it_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let (db, own) = (Db::open(folder.path()).unwrap(), key("A:1"));
    db.put(&own, &numbered(1)).unwrap();
    let mut tx = db.begin().unwrap();
    tx.put(&key("A:2"), &numbered(2)).unwrap();
    let readers =
        (db.snapshot().unwrap(), db.scan(..).unwrap(), db.query(Query::kind("A")).unwrap());
    let (mut handles, before) = (Some((db, tx, readers)), files(folder.path()));

    let has_succeeded = fork(|| {
        let (db, mut tx, (snapshot, mut scan, mut results)) = handles.take().unwrap();
        let outcomes = [
            db.put(&own, &numbered(9)).map(drop),
            db.put(&key("A"), &numbered(9)).map(drop),
            db.get(&own).map(drop),
            db.delete_many([] as [kindred_db::Key; 0]),
            db.delete_kind("", "A").map(drop),
            increment(&db, &own),
            db.reserve_ids(1..=2),
            db.create_index(Index::new("A", ["n"])),
            db.sync(),
            db.flush(),
            db.compact(),
            db.stats().map(drop),
            tx.get(&own).map(drop),
            tx.commit().map(drop),
            snapshot.get(&own).map(drop),
            scan.next().unwrap().map(drop),
            results.next().unwrap().map(drop),
            db.clone().close(),
        ];
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Forked))),
            "{outcomes:?}"
        );
        drop((db, tx, snapshot, scan, results));
        let again = quiet().open(folder.path()).unwrap();
        assert!(!again.stats().unwrap().is_owner && number(&again, &own) == Some(1));
    });
    assert!(has_succeeded() && files(folder.path()) == before);
    let (db, mut tx, _) = handles.unwrap();
    assert!(!Db::open(folder.path()).unwrap().stats().unwrap().is_owner);
    tx.commit().and_then(|_| db.close()).unwrap();
    assert_eq!(keys(Db::open(folder.path()).unwrap().scan(..)), ["A:1", "A:2"]);
}

#[test]
fn a_child_does_not_keep_the_lock_of_a_parent_that_has_died() {
    let folder = tempfile::tempdir().unwrap();
    let (mut wait, mut release) = std::io::pipe().unwrap();
    let (mut started, mut say_started) = std::io::pipe().unwrap();
    let has_succeeded = fork(|| {
        std::mem::forget(quiet().open(folder.path()).unwrap());
        let _orphan = fork(|| {
            say_started.write_all(b"!").unwrap();
            wait.read_exact(&mut [0]).unwrap();
        });
    });
    assert!(has_succeeded());
    started.read_exact(&mut [0]).unwrap();
    let reopened = Db::open(folder.path());
    release.write_all(b"!").unwrap();
    reopened.unwrap();
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// What the group and the others may do with the folder, and with any of its files.
fn openness(folder: &Path) -> [u32; 2] {
    let of = |path: &Path| fs::metadata(path).unwrap().mode() & 0o077;
    [of(folder), files(folder).keys().fold(0, |all, name| all | of(&folder.join(name)))]
}

#[test]
fn neither_a_backup_nor_a_new_file_is_more_open_than_its_store() {
    for (folder_mode, file_mode, most) in [
        (0o700, 0o644, [0, 0]),
        (0o755, 0o600, [0, 0]),
        (0o750, 0o644, [0o050, 0o040]),
        (0o711, 0o644, [0, 0]),
    ] {
        let parent = tempfile::tempdir().unwrap();
        let [path, new, empty] =
            ["store", "backups/new", "empty"].map(|name| parent.path().join(name));
        drop(store_with(&path, "A:1"));
        files(&path).keys().for_each(|name| set_mode(&path.join(name), file_mode));
        set_mode(&path, folder_mode);
        fs::create_dir(&empty).unwrap();
        set_mode(&empty, 0o777);

        let db = store_with(&path, "A:2");
        for copy in [new, empty] {
            db.backup(&copy).unwrap();
            assert_eq!(openness(&copy), most, "{folder_mode:o} {file_mode:o}");
        }
        db.compact().unwrap();
        assert_eq!(openness(&path)[1] & !file_mode, 0);
    }
}

#[test]
fn what_root_writes_into_a_store_is_still_its_owners_and_a_backup_is_its_groups() {
    let parent = tempfile::tempdir().unwrap();
    let [path, copy] = ["store", "copy"].map(|name| parent.path().join(name));
    drop(store_with(&path, "A:1"));
    let all = |folder: &Path| {
        Vec::from_iter(files(folder).keys().map(|name| folder.join(name)).chain([folder.into()]))
    };
    for file in all(&path) {
        if std::os::unix::fs::chown(&file, Some(4321), Some(4322)).is_err() {
            return eprintln!("skipped: this test needs root");
        }
        set_mode(&file, if file.is_dir() { 0o750 } else { 0o640 });
    }
    let db = store_with(&path, "A:2");
    db.compact().and_then(|()| db.backup(&copy)).and(db.close()).unwrap();
    let owners = |folder| {
        all(folder)
            .into_iter()
            .map(|file| fs::metadata(file).map(|it| (it.uid(), it.gid())).unwrap())
    };
    assert!(owners(&path).all(|owners| owners == (4321, 4322)));
    assert!(owners(&copy).all(|owners| owners == (0, 4322)));
}
