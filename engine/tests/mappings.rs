//! Mapped files on real file systems: no fault in one is a signal, and a mapped log survives a kill.
//!
//! A test that may die runs again in a process of its own, which finds its folder in `KINDRED_CHILD`.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use kindred_db::{Db, Durability, Error, Key, Options, Properties, ReadMode, Remedy, Result};
use rustix::fs::FallocateFlags;

const CHILD: &str = "KINDRED_CHILD";

fn child_folder() -> Option<PathBuf> {
    env::var_os(CHILD).map(PathBuf::from)
}

/// Runs the calling test again, after `launcher`.
fn child(folder: &Path, launcher: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(launcher).args(kindred_harness::own_command_line());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, folder);
    command
}

fn open(folder: &Path) -> Db {
    Options::new().durability(Durability::Buffered).open(folder.join("store")).unwrap()
}

fn put(db: &Db, kind: &str, id: i64) -> Result<()> {
    let properties =
        Properties::new().with("id", id).with("text", "x".repeat(id as usize % 7 * 100));
    db.put(&Key::id(kind, id)?, &properties).map(drop)
}

/// How many entities of `kind` there are, which must be the first so many.
fn stored(db: &Db, kind: &str) -> i64 {
    let all = db.scan(..).unwrap().map(Result::unwrap).filter(|entity| entity.key.kind() == kind);
    all.zip(1..).map(|(entity, id)| assert_eq!(entity.get_i64("id"), Some(id))).count() as i64
}

/// The largest of the store's files with `extension`.
fn file(db: &Db, extension: &str) -> (PathBuf, fs::File) {
    let paths = fs::read_dir(db.path()).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    let path = paths.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    (path.clone(), fs::File::options().read(true).write(true).open(path).unwrap())
}

fn is_mapped(path: &Path) -> bool {
    let inode = path.metadata().unwrap().ino().to_string();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines()
        .any(|line| line.ends_with(".wal") && line.split_whitespace().nth(4) == Some(&inode))
}

/// Cuts a segment short while it is being read, which costs only the entities past the cut.
fn cut_short_under_readers(folder: &Path) {
    let db = open(folder);
    (1..=3000).try_for_each(|id| put(&db, "A", id)).and_then(|()| db.compact()).unwrap();
    let (_, segment) = file(&db, "seg");
    assert_eq!(db.scan(Key::id("A", 2000).unwrap()..).unwrap().count(), 1001);
    let mut begun = db.scan(..).unwrap();
    begun.next().unwrap().unwrap();

    segment.set_len(100_001).unwrap();
    let kept = 1 + begun.by_ref().map_while(Result::ok).count() as i64;
    assert!((250..350).contains(&kept) && begun.next().is_none(), "{kept}");
    for (id, key) in (1..=3000).step_by(50).map(|id| (id, Key::id("A", id).unwrap())) {
        for found in [db.get(&key), db.scan(&key..).unwrap().next().transpose()] {
            match found {
                Err(Error::Damaged { keys: Some(keys), .. }) => {
                    assert!(id > kept && keys.contains(&key))
                }
                found => assert_eq!(found.unwrap().unwrap().get_i64("id"), Some(id)),
            }
        }
    }
    put(&db, "A", 3000).and_then(|()| db.compact()).and_then(|()| db.close()).unwrap();
}

#[test]
fn a_segment_that_is_cut_short_under_its_readers_is_damage() {
    cut_short_under_readers(tempfile::tempdir().unwrap().path());
}

#[test]
fn the_guard_outlives_a_signal_that_was_sent() {
    if let Some(folder) = child_folder() {
        drop(open(&folder.join("first")));
        // SAFETY: it has no preconditions. Rust's own handler lets the process live.
        unsafe { libc::raise(libc::SIGBUS) };
        return cut_short_under_readers(&folder);
    }
    assert!(child(tempfile::tempdir().unwrap().path(), &[]).output().unwrap().status.success());
}

#[test]
fn a_store_that_maps_nothing_leaves_signals_alone() {
    if let Some(folder) = child_folder() {
        // SAFETY: the default is a valid action.
        let reset = || unsafe { libc::signal(libc::SIGBUS, libc::SIG_DFL) };
        reset();
        let options = Options::new().durability(Durability::Buffered).read_mode(ReadMode::Unmapped);
        let [owner, guest] = [(); 2].map(|()| options.open(folder.join("store")).unwrap());
        (1..=3000).try_for_each(|id| put(&guest, "A", id)).and_then(|()| owner.compact()).unwrap();
        // The first guest may have all those commits in its memory.
        let guest = options.open(folder.join("store")).unwrap();
        file(&owner, "seg").1.set_len(100_001).unwrap();
        assert!(guest.scan(..).unwrap().any(|found| found.is_err()) && owner.scrub().is_ok());
        return assert_eq!(reset(), libc::SIG_DFL);
    }
    assert!(child(tempfile::tempdir().unwrap().path(), &[]).output().unwrap().status.success());
}

#[test]
fn buffered_commits_to_a_mapped_log_make_no_call_that_writes() {
    let calls = || {
        let counts = fs::read_to_string("/proc/thread-self/io").ok()?;
        counts.lines().find_map(|line| line.strip_prefix("syscw: "))?.parse::<u64>().ok()
    };
    let folder = tempfile::tempdir().unwrap();
    let calls_for_puts = |name, read_mode| {
        let options = Options::new().durability(Durability::Buffered).read_mode(read_mode);
        let (db, before) = (options.open(folder.path().join(name)).unwrap(), calls()?);
        (1..=2000).try_for_each(|id| put(&db, "A", id)).unwrap();
        let made = calls()? - before;
        Some((is_mapped(&file(&db, "wal").0), made))
    };
    match calls_for_puts("mapped", ReadMode::Mapped) {
        // Those few follow the sync that made the store.
        Some((true, calls)) => assert!(calls < 200, "{calls}"),
        _ => return eprintln!("skipped: this test needs ext4, XFS or tmpfs, and counts of calls"),
    }
    assert!(matches!(calls_for_puts("unmapped", ReadMode::Unmapped), Some((false, 2000..))));
}

#[test]
fn a_kill_keeps_every_buffered_commit_that_any_thread_was_told_of() {
    const KINDS: [&str; 3] = ["A", "B", "C"];
    if let Some(folder) = child_folder() {
        let options = Options::new().durability(Durability::Buffered).write_buffer_bytes(1 << 20);
        let db = &options.open(folder.join("store")).unwrap();
        return thread::scope(|scope| {
            for kind in KINDS {
                let tell = move |id| put(db, kind, id).map(|()| println!("stored {kind} {id}"));
                scope.spawn(move || (stored(db, kind) + 1..).try_for_each(tell));
            }
        });
    }
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    for _ in 0..12 {
        let mut child = child(folder.path(), &[]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let (mut told, last) = ([0; 3], rng.usize(..4000));
        for (count, line) in lines.filter(|line| line.contains("stored ")).enumerate() {
            let (kind, id) = line.split_once("stored ").unwrap().1.split_once(' ').unwrap();
            told[KINDS.iter().position(|known| *known == kind).unwrap()] = id.parse().unwrap();
            (count == last).then(|| child.kill().unwrap());
        }
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        let db = Options::new().read_only(true).open(folder.path().join("store")).unwrap();
        assert!(KINDS.iter().zip(told).all(|(kind, told)| stored(&db, kind) >= told));
    }
}

/// Opens a store, whose guard is then in place, and reads past the end of a mapping of the program's own.
fn fault_outside_the_store(folder: &Path) {
    let db = open(folder);
    put(&db, "A", 1).and_then(|()| db.flush()).unwrap();
    assert_eq!(stored(&db, "A"), 1);
    let empty = tempfile::tempfile_in(folder).unwrap();
    let map = memmap2::MmapOptions::new().len(4096).map_raw(&empty).unwrap();
    // SAFETY: the address is mapped. That it raises a signal is the point.
    unsafe { map.as_ptr().read_volatile() };
}

#[test]
fn a_fault_outside_the_store_reaches_what_handled_it_before() {
    extern "C" fn leave(_: libc::c_int) {
        // SAFETY: a handler may call this.
        unsafe { libc::_exit(42) }
    }
    if let Some(folder) = child_folder() {
        let handler = match &env::var("HANDLER").unwrap()[..] {
            "own" => leave as *const () as usize,
            "default" => libc::SIG_DFL,
            _ => return fault_outside_the_store(&folder),
        };
        // SAFETY: both are valid actions.
        unsafe { libc::signal(libc::SIGBUS, handler) };
        return fault_outside_the_store(&folder);
    }
    let killed = (None, Some(libc::SIGBUS));
    for (handler, expected) in [("own", (Some(42), None)), ("default", killed), ("rust", killed)] {
        let folder = tempfile::tempdir().unwrap();
        let launcher = ["sh", "-c", "ulimit -c 0 && exec \"$@\"", "sh"];
        let status =
            child(folder.path(), &launcher).env("HANDLER", handler).output().unwrap().status;
        assert_eq!((status.code(), status.signal()), expected, "{handler}");
    }
}

/// Another program takes all that the disk has left.
fn fill(path: &Path) {
    let mut filler = fs::File::options().create(true).append(true).open(path).unwrap();
    for len in [1 << 20, 4096, 4096] {
        while filler.write_all(&vec![1; len]).is_ok() {}
        let _ = filler.sync_all();
    }
}

/// A copy of a live store, during which no merge has replaced its files.
fn copy_between_merges(store: &Path) -> tempfile::TempDir {
    let manifests = || {
        let paths = fs::read_dir(store).unwrap().map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| path.to_string_lossy().contains("MANIFEST"));
        std::collections::BTreeSet::from_iter(paths.map(|path| fs::read(path).ok()))
    };
    let attempt = |_| {
        let (copy, before) = (tempfile::tempdir().unwrap(), manifests());
        let status = Command::new("cp").arg("-r").args([store, copy.path()]).status().unwrap();
        (status.success() && manifests() == before).then_some(copy)
    };
    (0..100).find_map(attempt).expect("the merges come to rest")
}

/// Puts until the disk is full, first with the log's space set aside and then with that taken away.
fn run_out_of_space(folder: &Path, maps_logs: bool) {
    let (db, filler, mut told) = (open(folder), folder.join("filler"), 0);
    for loses_its_space in [false, true] {
        (told + 1..=told + 3000).try_for_each(|id| put(&db, "A", id)).unwrap();
        let (path, log) = file(&db, "wal");
        assert_eq!(is_mapped(&path), maps_logs);
        if loses_its_space {
            let bytes = fs::read(&path).unwrap();
            let end =
                bytes.iter().rposition(|&byte| byte != 0).unwrap().next_multiple_of(4096) + 4096;
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            rustix::fs::fallocate(&log, hole, end as u64, bytes.len() as u64).unwrap();
            log.sync_all().unwrap();
        }
        fill(&filler);
        let (refused, error) =
            (told + 3001..).find_map(|id| Some((id, put(&db, "A", id).err()?))).unwrap();
        assert!(error.to_string().contains("No space left"), "{error}");
        assert!(
            error.remedy() == Remedy::FreeSpace || matches!(error, Error::OutcomeUnknown { .. })
        );
        assert_eq!(stored(&db, "A"), refused - 1);

        fs::remove_file(&filler).unwrap();
        rustix::fs::syncfs(&log).unwrap();
        put(&db, "A", refused).and_then(|()| db.sync()).unwrap();
        told = refused;
        // The log alone has to hold them, as it would after a kill.
        let copy = copy_between_merges(db.path());
        assert_eq!(stored(&open(copy.path()), "A"), told);
        db.flush().unwrap();
    }
    db.close().unwrap();
}

/// `make` formats the file `$0.image`, if it needs one, and mounts it on the folder `$0`.
fn on_a_full_disk(make: &str, maps_logs: bool) {
    if let Some(folder) = child_folder() {
        return run_out_of_space(&folder, maps_logs);
    }
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("disk");
    fs::create_dir(&disk).unwrap();
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; ({make}) >/dev/null || exit 77; exec \"$@\"");
    let launcher = ["unshare", "--mount", "sh", "-c", &script, disk.to_str().unwrap()];
    let output = child(&disk, &launcher).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !stdout.contains("running 1 test") {
        return eprintln!("skipped: this test needs root, and to run `{make}`: {stderr}");
    }
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
}

fn looped(megabytes: u32, format: &str) -> String {
    format!("truncate -s {megabytes}M $0.image && {format} $0.image && mount -o loop $0.image $0")
}

#[test]
fn a_full_tmpfs_is_an_error_that_passes() {
    on_a_full_disk("mount -t tmpfs -o size=200m tmpfs $0", true);
}

#[test]
fn a_full_ext4_is_an_error_that_passes() {
    on_a_full_disk(&looped(200, "mkfs.ext4 -q -m 0 -b 4096"), true);
}

#[test]
fn a_full_xfs_is_an_error_that_passes() {
    on_a_full_disk(&looped(300, "mkfs.xfs -q"), true);
}

#[test]
fn a_full_btrfs_is_an_error_that_passes() {
    on_a_full_disk(&looped(300, "mkfs.btrfs -q"), false);
}
