//! Flushes and compaction keep a store small, tell what they do, and fail cleanly.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Db, Durability, Error, Key, Remedy};
use kindred_harness::{Call, Fault, SimDisk};

use crate::fixtures::*;

fn disk_bytes(disk: &SimDisk) -> usize {
    disk.data_files(STORE).values().map(Vec::len).sum()
}

/// Does what the background threads would, until they would rest.
fn settle(db: &Db) {
    while db.flush_step().unwrap() | db.compaction_step().unwrap() {}
}

fn ids(range: std::ops::Range<i64>) -> impl Iterator<Item = Key> {
    range.map(|id| Key::id("A", id).unwrap())
}

#[test]
fn a_thousand_cycles_of_open_put_and_close_leave_at_most_20_files_and_no_descriptors() {
    let folder = tempfile::tempdir().unwrap();
    for cycle in 0..1000 {
        let db = Db::open(folder.path()).unwrap();
        db.put(&key("A"), &sized(cycle % 7 * 300)).unwrap();
        db.close().unwrap();
        assert!(fs::read_dir(folder.path()).unwrap().count() <= 20, "cycle {cycle}");
    }
    let db = Db::open(folder.path()).unwrap();
    assert_eq!(keys(db.scan(..)).len(), 1000);
    if cfg!(target_os = "linux") {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert_eq!(
            targets.filter(|target| target.starts_with(folder.path())).count(),
            5,
            "only the folder, `LIVE` and three locks"
        );
    }
}

#[test]
fn a_thousand_kills_leave_few_files_too() {
    let disk = SimDisk::new(1);
    for _ in 0..1000 {
        let db = disk.options().open(STORE).unwrap();
        db.put(&key("A"), &numbered(1)).unwrap();
        disk.kill(db);
    }
    assert!(disk.files(STORE).len() <= 32, "{}", disk.files(STORE).len());
}

#[test]
fn deleted_data_gives_its_space_back_without_being_asked() {
    let disk = SimDisk::new(1);
    let db = disk
        .options()
        .durability(Durability::Buffered)
        .write_buffer_bytes(500_000)
        .segment_bytes(1 << 20)
        .open(STORE)
        .unwrap();
    for id in ids(1..20_000) {
        db.put(&id, &sized(500)).unwrap();
        settle(&db);
    }
    assert!(disk_bytes(&disk) > 10_000_000);
    db.delete_many(ids(1..19_000)).unwrap();
    db.flush().unwrap();
    settle(&db);
    assert!(disk_bytes(&disk) < 700_000, "{}", disk_bytes(&disk));
    assert_eq!(keys(db.scan(..)).len(), 1000);
}

#[test]
fn a_queue_and_overwrites_stay_near_the_size_of_their_live_data() {
    let disk = SimDisk::new(1);
    let db = disk
        .options()
        .durability(Durability::Buffered)
        .write_buffer_bytes(100_000)
        .segment_bytes(200_000)
        .open(STORE)
        .unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for (tail, head) in ids(1000..40_000).zip(ids(1..39_000)) {
        db.put_many([(tail, sized(200)), (Key::id("B", rng.i64(1..2000)).unwrap(), sized(200))])
            .unwrap();
        db.delete(&head).unwrap();
        settle(&db);
        let stats = db.stats().unwrap();
        assert!(stats.stored_bytes < 3 * 3000 * 230 && stats.runs <= 9, "{stats:?}");
    }
}

#[test]
fn overwrites_that_nobody_reads_are_merged_less_often_and_tidied_when_they_end() {
    let overwrite = |reads: bool| {
        let db = open(|options| {
            options
                .durability(Durability::Buffered)
                .write_buffer_bytes(100_000)
                .segment_bytes(1 << 20)
        });
        db.put_many(ids(1..4000).map(|id| (id, sized(200)))).and_then(|_| db.compact()).unwrap();
        let (live_bytes, mut rng) = (db.stats().unwrap().stored_bytes, fastrand::Rng::with_seed(1));
        let overwrite_some = |rng: &mut fastrand::Rng| {
            for id in (0..100).map(|_| Key::id("A", rng.i64(1..4000)).unwrap()) {
                db.put(&id, &sized(200)).unwrap();
                assert!(!reads || db.get(&id).unwrap().is_some());
            }
            db.tick();
            settle(&db);
            db.stats().unwrap()
        };
        let most_bytes = (0..600).map(|_| overwrite_some(&mut rng).stored_bytes).max().unwrap();
        assert!(most_bytes < live_bytes * 10 / 3, "{most_bytes} of {live_bytes}");
        let written_bytes = db.stats().unwrap().segment_bytes_written;

        // It stops where a store that is being read would have merged.
        while !reads && overwrite_some(&mut rng).stored_bytes < most_bytes * 19 / 20 {}
        let runs = db.stats().unwrap().runs;
        (0..5).for_each(|_| db.tick());
        settle(&db);
        assert!(reads || runs > 12 && db.stats().unwrap().runs == 1, "{runs}");
        written_bytes
    };
    let (unread, read) = (overwrite(false), overwrite(true));
    assert!(unread < read * 9 / 10, "{unread} and {read}");
}

#[test]
fn a_large_group_in_memory_has_its_own_keys_and_no_others() {
    let db = modern();
    let child = |root: &str, id: i64| key(&format!("{root}/B:{id}"));
    let empty = db.snapshot().unwrap();
    // It passes the size from which a group's keys are filtered, and every key is read at each size up to there.
    for id in (2..4000).step_by(2) {
        db.put_many([(child("A:1", id), numbered(id)), (child("A:2", id + 1), numbered(id))])
            .unwrap();
        let mut checked = if id < 400 { 2..=id } else { id - 1..=id };
        assert!(checked.all(|id| number(&db, &child("A:1", id)) == (id % 2 == 0).then_some(id)));
    }
    db.delete(&child("A:2", 3)).unwrap();
    for id in 2..4000 {
        assert_eq!(number(&db, &child("A:1", id)), (id % 2 == 0).then_some(id));
        assert_eq!(number(&db, &child("A:2", id)), (id % 2 == 1 && id > 3).then_some(id - 1));
        assert_eq!(empty.get(&child("A:1", id)).unwrap(), None);
    }
}

#[test]
fn a_table_whose_keys_rise_or_nearly_do_is_read_and_flushed_in_order() {
    let in_order: &[&[&str]] = &[&["A:1", "A:1/B:1"], &["A:2", "A:3"], &["A:5/B:2"], &["C:1"]];
    let stragglers =
        [None, Some("A:1"), Some("A:3"), Some("A:4"), Some("A:5/B:1"), Some("A:5/B:2")];
    let first_reads =
        [None, Some("A:-1"), Some("A:1"), Some("A:4"), Some("C:1"), Some("C:1/B:1"), Some("C:2")];
    for (straggler, first_read) in
        stragglers.into_iter().flat_map(|it| first_reads.map(|read| (it, read)))
    {
        let (db, mut expected) = (modern(), std::collections::BTreeMap::new());
        let commits = [&in_order[..3], &[straggler.as_slice()], &in_order[3..]].concat();
        for (n, commit) in (1..).zip(commits) {
            let puts = Vec::from_iter(commit.iter().map(|text| (key(text), numbered(n))));
            db.put_many(puts.iter().cloned()).unwrap();
            expected.extend(puts);
            // The store's own records come between the others.
            db.reserve_ids((1 << 51) + n..=(1 << 51) + n).unwrap();
        }
        first_read
            .map(key)
            .inspect(|key| assert_eq!(db.get(key).unwrap().as_deref(), expected.get(key)));
        db.flush().unwrap();
        assert_eq!(kindred_harness::contents(db.scan(..)).unwrap(), expected, "{straggler:?}");
        assert!(keys(db.scan(..)).into_iter().eq(expected.keys().map(Key::to_string)));
        assert_eq!(db.settings().unwrap().rules, kindred_db::Rules::Modern);
    }
}

#[test]
fn a_load_in_key_order_is_not_rewritten() {
    let db = open(|options| {
        options.durability(Durability::Buffered).write_buffer_bytes(1 << 20).segment_bytes(2 << 20)
    });
    for id in ids(1..30_000) {
        db.put(&id, &sized(1000)).unwrap();
        settle(&db);
    }
    db.compact().unwrap();
    let stats = db.stats().unwrap();
    assert!(
        stats.runs == 1 && stats.segment_bytes_written < stats.stored_bytes * 11 / 10,
        "{stats:?}"
    );
}

#[test]
fn a_forgotten_reader_shows_in_the_stats_until_it_is_dropped() {
    let db = classic();
    db.put_many(ids(1..100).map(|id| (id, sized(10_000)))).unwrap();
    db.flush().unwrap();
    let readers = (db.snapshot().unwrap(), db.scan(..).unwrap(), db.begin().unwrap());
    db.delete_many(ids(1..100)).unwrap();
    db.compact().unwrap();
    let pinned = db.stats().unwrap();
    assert!(
        pinned.pinned_bytes > 990_000
            && pinned.pinned_for > Duration::ZERO
            && pinned.stored_bytes < 20_000
    );
    assert_eq!(keys(readers.0.scan(..)).len(), 99);
    drop(readers);
    assert_eq!(db.stats().unwrap().pinned_bytes, 0);
}

#[test]
fn a_failed_background_job_stops_writers_with_its_cause_while_reads_go_on() {
    let mut stops = 0;
    for steps in (0..300).step_by(7) {
        let disk = SimDisk::new(steps);
        let options = disk.options().background_threads(true).write_buffer_bytes(3000);
        let db = options.open(STORE).unwrap();
        disk.plan(steps, Fault::Error);
        let mut writes = ids(1..500).map(|id| db.put(&id, &sized(500))).enumerate();
        let Some((stored, error)) =
            writes.find_map(|(stored, outcome)| Some((stored, outcome.err()?)))
        else {
            // It has struck a file that holds no data, or the removal of one that is not needed.
            assert!(!matches!(disk.struck(), Some((_, Call::Rename | Call::SyncFolder))));
            continue;
        };
        assert_eq!(error.remedy(), Remedy::Reopen, "{error}");
        assert!(matches!(db.delete(&key("A:1")), Err(Error::Stopped { .. })));
        assert_eq!(keys(db.scan(..)).len(), stored);
        db.close().unwrap_err();

        disk.clear_faults();
        let db = options.open(STORE).unwrap();
        assert!((stored..=stored + 1).contains(&keys(db.scan(..)).len()));
        db.put(&key("B:1"), &numbered(1)).unwrap();
        stops += 1;
    }
    assert!(stops > 15, "{stops}");
}

#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn flushes_compactions_and_stalls_are_traced_and_counted() {
    let captured = Captured::default();
    let writer = captured.clone();
    tracing::subscriber::set_global_default(
        tracing_subscriber::fmt()
            .with_thread_names(true)
            .with_writer(move || writer.clone())
            .finish(),
    )
    .unwrap();
    let work = || {
        let db = open(|options| options.write_buffer_bytes(1000));
        ids(1..100).for_each(|id| drop(db.put(&id, &sized(1000)).unwrap()));
        db.stats().unwrap()
    };
    let stats =
        std::thread::Builder::new().name("traced".into()).spawn(work).unwrap().join().unwrap();
    assert!(
        stats.flushes > 90
            && stats.compactions > 0
            && stats.stall_time > Duration::ZERO
            && stats.runs <= 26,
        "{stats:?}"
    );
    let log = String::from_utf8(captured.0.lock().unwrap().clone()).unwrap();
    for event in
        ["flushed a table", "compacted a key range", "writes stalled reason=\"flushing is behind\""]
    {
        assert!(
            log.lines().any(|line| line.contains(" traced ") && line.contains(event)),
            "{event}"
        );
    }
}

#[test]
fn a_few_deletes_give_space_back_in_time_whatever_the_shape_of_the_data() {
    let wide = |id: i64| (0..1000).map(|n| (format!("property {id} {n}"), true)).collect();
    for child in [|_| sized(20_000), wide] as [fn(i64) -> kindred_db::Properties; 2] {
        let db = open(|options| options.durability(Durability::Buffered));
        let groups = ids(1..1500)
            .zip(1..)
            .map(|(root, id)| [(root.child_id("B", 1).unwrap(), child(id)), (root, numbered(1))]);
        db.put_many(groups.flatten()).unwrap();
        db.flush().unwrap();
        ids(1..1500).for_each(|root| assert_eq!(db.delete_tree(&root).unwrap(), 2));
        (0..120).for_each(|_| db.idle_step().unwrap());
        settle(&db);
        assert!(db.stats().unwrap().stored_bytes < 20_000);
    }
}

#[test]
fn dead_data_does_not_keep_a_store_at_its_quota() {
    let db = open(|options| options.quota_bytes(300_000));
    (0..3000).for_each(|_| drop(db.put(&key("A:1"), &sized(1000)).unwrap()));
    for id in ids(2..20) {
        db.put(&id, &sized(200_000)).unwrap();
        db.delete(&id).unwrap();
    }
}

/// A large segment is synced by another thread as it is written, and a disk tells of a fault only once.
#[test]
fn a_flush_fails_if_any_sync_of_its_segment_does() {
    let mut failed_syncs = 0;
    for step in 0.. {
        let disk = SimDisk::new(step);
        let db = disk.options().open(STORE).unwrap();
        db.put_many((1..=5).map(|id| (Key::id("B", id).unwrap(), sized(1 << 20)))).unwrap();
        disk.plan(step, Fault::Error);
        let flushed = db.flush();
        let Some((_, call)) = disk.struck() else { break };
        if call == Call::Sync
            && let Err(error) = flushed
        {
            failed_syncs += usize::from(error.to_string().contains(".seg"));
        }
        disk.kill(db);
        disk.cut_power();
        disk.clear_faults();
        assert_eq!(keys(disk.options().open(STORE).unwrap().scan(..)).len(), 5);
    }
    assert!(failed_syncs >= 2, "{failed_syncs}");
}

#[test]
fn searches_for_absent_keys_never_hide_those_that_are_there() {
    let db = open(|options| options.segment_bytes(100_000));
    let key = |id: i64| Key::id(["A", "Bb"][id as usize / 7 % 2], id).unwrap();
    for step in [3, 5] {
        db.put_many((step..30_000).step_by(step as usize).map(|id| (key(id), numbered(id))))
            .unwrap();
        db.flush().unwrap();
    }
    for upkeep in [Db::flush, Db::flush, Db::compact, Db::flush] {
        upkeep(&db).unwrap();
        for id in 1..30_000 {
            assert_eq!(number(&db, &key(id)), (id % 3 == 0 || id % 5 == 0).then_some(id));
        }
    }
}
