//! Several handles on one store. Those in other processes are in `processes.rs`.

use std::{fs, thread};

use kindred_db::internals::{FileSystem, OsFileSystem};
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{Db, Durability, Error, Health, Index, IndexState, Key, Op, Options};
use kindred_db::{Properties, Query, ReadMode, Remedy, Rules, SettingsChange};
use kindred_harness::{Fault, SimDisk, contents};

use crate::fixtures::*;

/// An owner and its guest, each in a process of its own, and the owner's process.
fn pair(disk: &SimDisk, adjust: impl Fn(Options) -> Options) -> (Db, Db, SimDisk) {
    let process = disk.spawn();
    let owner = adjust(process.options()).open(STORE).unwrap();
    (owner, adjust(disk.options()).open(STORE).unwrap(), process)
}

fn is_owner(db: &Db) -> bool {
    db.stats().unwrap().is_owner
}

#[test]
fn the_store_at_the_commit_that_a_bulk_load_gives_has_that_load() {
    let (owner, guest, _process) = pair(&SimDisk::new(1), |options| options);
    owner.configure(&SettingsChange::new().history(std::time::Duration::from_hours(1000))).unwrap();
    let load =
        |db: &Db, keys: &[&str]| db.bulk_load(keys, |batch, it| batch.put_values(&key(it), &[]));
    let commits =
        [load(&owner, &["A:1"]), load(&guest, &["A:2"]), load(&guest, &[]), load(&owner, &["A:3"])];
    let then =
        commits.map(|commit| keys(owner.snapshot_at(commit.unwrap()).unwrap().scan(..)).join(" "));
    assert_eq!(then, ["A:1", "A:1 A:2", "A:1 A:2", "A:1 A:2 A:3"]);
}

#[test]
fn a_guest_has_the_whole_api_however_long_the_path_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("long".repeat(50));
    let options = Options::new().rules(Rules::Classic).write_buffer_bytes(20_000);
    let (owner, guest) = (options.open(&path).unwrap(), Db::open(&path).unwrap());
    assert!(is_owner(&owner) && !is_owner(&guest));

    let added = guest.put_many((0..100).map(|n| (key("P:1/A"), numbered(n)))).unwrap();
    assert_eq!(number(&owner, &added[99]), Some(99));
    let ahead = added[99].as_id().unwrap() + 60_000_000;
    guest.reserve_ids(1..=ahead).unwrap();
    assert!(owner.allocate_ids(&key("A"), 1).unwrap()[0].as_id() > Some(ahead));

    assert!(guest.put(&key("A:\"1st\""), &numbered(1)).is_err());
    owner.configure(&SettingsChange::new().rules(Rules::Modern)).unwrap();
    guest.put(&key("C:\"1st\""), &numbered(1)).unwrap();
    let named = guest.configure(&SettingsChange::new().project("shop")).unwrap();
    assert_eq!((named.project.as_deref(), &named), (Some("shop"), &owner.settings().unwrap()));

    let (index, query) = (Index::new("A", ["n"]), Query::kind("A").filter("n", Op::Eq, 7));
    guest.create_index(index.clone()).unwrap();
    assert_eq!(owner.indexes().unwrap()[0].state, IndexState::Ready);
    assert_eq!(guest.explain(&query).unwrap().indexes_used, std::slice::from_ref(&index));
    assert!(guest.drop_index(&index).unwrap() && owner.indexes().unwrap().is_empty());

    guest.bulk_load(1..=3000, |batch, id| batch.put(&Key::id("B", id)?, &sized(200))).unwrap();
    assert_eq!(owner.count(Query::kind("B")).unwrap(), 3000);
    assert_eq!(guest.delete_tree(&key("P:1")).unwrap(), 100);
    guest.sync().and_then(|()| guest.flush()).and_then(|()| guest.compact()).unwrap();
    assert_eq!(guest.stats().unwrap().runs, 1);
    guest.backup(folder.path().join("copy")).unwrap();
    let copy = Db::open(folder.path().join("copy")).unwrap();
    assert!(contents(copy.scan(..)).unwrap() == contents(owner.scan(..)).unwrap());
    assert_eq!(copy.scan(..).unwrap().count(), 3001);
}

#[test]
fn a_guest_is_refused_in_the_owners_very_words() {
    let (owner, guest, _) = pair(&SimDisk::new(1), |options| options);
    owner.create_indexes([Index::new("A", ["n"]).unique(), Index::expiry("E", "n")]).unwrap();
    let version = owner
        .put(&key("A:1"), &numbered(1))
        .and_then(|it| owner.get(&it))
        .unwrap()
        .unwrap()
        .version;
    owner.put(&key("A:1"), &numbered(1)).unwrap();
    type Call<'a> = &'a dyn Fn(&Db) -> kindred_db::Result<()>;
    let calls: [Call<'_>; 7] = [
        &|db| db.insert(&key("A:1"), &numbered(2)).map(drop),
        &|db| db.update(&key("A:2"), &numbered(2)),
        &|db| db.delete_if_version(&key("A:1"), version),
        &|db| db.put(&key("A:2"), &numbered(1)).map(drop),
        &|db| db.put(&key("E:1"), &numbered(1)).map(drop),
        &|db| db.configure(&SettingsChange::new().rules(Rules::Classic)).map(drop),
        &|db| db.create_index(Index::new("", ["n"])),
    ];
    for call in calls {
        assert_eq!(
            format!("{:?}", call(&guest).unwrap_err()),
            format!("{:?}", call(&owner).unwrap_err())
        );
    }
}

#[test]
fn handles_conflict_by_group_and_by_query_even_across_a_flush_or_a_takeover() {
    type Upset = fn(&Db, &SimDisk);
    let upsets: [Upset; 3] =
        [|_, _| (), |owner, _| owner.flush().unwrap(), |_, process| process.die()];
    for (upset, has_heir) in upsets.into_iter().flat_map(|upset| [(upset, false), (upset, true)]) {
        let disk = SimDisk::new(1);
        let (owner, guest, process) = pair(&disk, |options| options.group_slots(1));
        let heir = disk.spawn().options().open(STORE).unwrap();
        owner.put_many(["A:1", "A:2", "Q:1"].map(|text| (key(text), numbered(1)))).unwrap();
        let [mut loser, mut bystander] = ["A:1", "A:2"].map(|text| {
            let mut tx = guest.begin().unwrap();
            tx.put(&key(text), &numbered(2)).map(|_| tx).unwrap()
        });
        let [mut misled, mut unmoved] = [1, 2].map(|n| {
            let mut tx = guest.begin().unwrap();
            tx.count(Query::kind("Q").filter("n", Op::Eq, n)).unwrap();
            tx.put(&Key::id("B", n).unwrap(), &numbered(n)).map(|_| tx).unwrap()
        });
        owner.put_many(["A:1/B:1", "Q:2"].map(|text| (key(text), numbered(1)))).unwrap();
        upset(&owner, &process);
        if has_heir {
            heir.idle_step().unwrap();
        }
        assert!(
            loser.commit().unwrap_err().is_conflict() && misled.commit().unwrap_err().is_conflict()
        );
        bystander.commit().and_then(|_| unmoved.commit()).unwrap();
        assert_eq!(keys(heir.scan(..)), ["A:1", "A:1/B:1", "A:2", "B:2", "Q:1", "Q:2"]);
        assert_eq!(is_owner(&guest), process.has_died() && !has_heir);
    }
}

#[test]
fn contention_between_handles_loses_no_increment_and_fails_no_transaction() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().durability(Durability::Buffered).write_buffer_bytes(30_000);
    let handles = [(); 4].map(|()| options.open(folder.path()).unwrap());
    thread::scope(|scope| {
        for db in &handles {
            scope.spawn(|| (0..500).for_each(|_| increment(db, &key("Counter:1")).unwrap()));
            let next_ticket = || {
                db.transact(|tx| {
                    let taken = tx.count(Query::kind("Ticket"))?;
                    tx.insert(&key("Ticket"), &numbered(taken as i64))
                })
            };
            scope.spawn(move || (0..25).for_each(|_| drop(next_ticket().unwrap())));
        }
    });
    assert_eq!(number(&handles[3], &key("Counter:1")), Some(2000));
    assert_eq!(handles[2].sum(Query::kind("Ticket"), "n").unwrap(), 4950.into());
}

#[test]
fn handles_that_create_a_store_at_once_all_get_the_one() {
    for _ in 0..20 {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| increment(&Db::open(&path).unwrap(), &key("Counter:1")).unwrap());
            }
        });
        assert_eq!(number(&Db::open(&path).unwrap(), &key("Counter:1")), Some(4));
    }
}

#[test]
fn each_handle_gets_the_durability_that_it_asked_for() {
    let mut losses = 0;
    for seed in 0..30 {
        let disk = SimDisk::new(seed);
        let (owner, buffered, _) = pair(&disk, |options| options.durability(Durability::Buffered));
        let synced = disk.options().open(STORE).unwrap();
        let writer = if seed % 3 == 0 { &synced } else { &buffered };
        writer.put(&key("A:1"), &numbered(1)).unwrap();
        match seed % 3 {
            1 => buffered.sync().unwrap(),
            2 => buffered.clone().close().unwrap(),
            _ => {}
        }
        let stats = synced.stats().unwrap();
        assert_eq!(stats.durable_commit, stats.last_commit);
        owner.put(&key("A:2"), &numbered(1)).unwrap();
        disk.kill((buffered, synced, owner));
        disk.cut_power();
        let found = keys(disk.options().open(STORE).unwrap().scan(..));
        assert_eq!(found[0], "A:1");
        losses += usize::from(found.len() == 1);
    }
    assert!(losses > 0, "no power cut took anything");
}

#[test]
fn a_read_only_guest_changes_no_file_and_sees_what_each_later_owner_commits() {
    for (mode, has_live) in
        [(ReadMode::Mapped, true), (ReadMode::Mapped, false), (ReadMode::Unmapped, true)]
    {
        let disk = SimDisk::new(1);
        disk.options().open(STORE).unwrap().close().unwrap();
        if !has_live {
            disk.set_file("/store/LIVE", None);
        }
        let reader = disk.options().read_mode(mode).read_only(true).open(STORE).unwrap();
        for round in 0..6 {
            let process = disk.spawn();
            let owner = process.options().write_buffer_bytes(2000).open(STORE).unwrap();
            for n in 100 * round..100 * round + 40 {
                owner.put(&key("A:1"), &numbered(n)).and_then(|_| owner.compaction_step()).unwrap();
                let changes = disk.changes();
                // Now and then it sleeps through flushes, and through its owner's end.
                assert!(n % 100 > 10 * round || number(&reader, &key("A:1")) == Some(n));
                assert_eq!(disk.changes(), changes);
            }
            (round % 2 == 0).then(|| process.die());
            drop(owner);
            assert_eq!(number(&reader, &key("A:1")), Some(100 * round + 39));
        }
        assert!(matches!(reader.put(&key("A:1"), &numbered(0)), Err(Error::ReadOnly)));
        assert!(matches!(reader.compact(), Err(Error::ReadOnly)));
    }
}

#[test]
fn a_guest_shows_no_commit_that_its_owner_has_written_and_not_acknowledged() {
    let disk = SimDisk::new(1);
    let (owner, guest, _) = pair(&disk, |options| options);
    owner.put(&key("A:1"), &numbered(1)).unwrap();
    // The write succeeds, and its sync does too but says otherwise.
    disk.plan(1, Fault::ErrorAfterEffect);
    assert!(matches!(owner.put(&key("A:2"), &numbered(1)), Err(Error::OutcomeUnknown { .. })));
    let late = disk.options().read_only(true).open(STORE).unwrap();
    assert!(keys(guest.scan(..)) == ["A:1"] && keys(late.scan(..)) == ["A:1"]);
    assert!(matches!(guest.put(&key("A:3"), &numbered(1)), Err(Error::Stopped { .. })));
    owner.idle_step().unwrap();
    assert!(
        matches!(late.stats().unwrap().health, Health::Stopped(cause) if cause.contains("cannot sync"))
    );

    drop(owner);
    guest.put(&key("A:3"), &numbered(1)).unwrap();
    assert_eq!(keys(late.scan(..)), ["A:1", "A:2", "A:3"]);
}

#[test]
fn damage_in_a_live_log_is_an_error_for_a_guest_whose_owner_does_not_heal_it() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().background_threads(false).owner_timeout(std::time::Duration::ZERO);
    let [owner, guest] = [(); 2].map(|()| options.open(folder.path()).unwrap());
    owner.put(&key("A:1"), &Properties::new().with("text", "needle")).unwrap();
    let paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let log = paths.filter(|path| path.extension().is_some_and(|end| end == "wal")).min().unwrap();
    let offset = fs::read(&log).unwrap().windows(6).position(|bytes| bytes == b"needle").unwrap();
    let file = fs::File::options().write(true).open(log).unwrap();
    kindred_db::internals::File::write_all_at(&file, b"N", offset as u64).unwrap();
    for _ in 0..2 {
        assert_eq!(guest.get(&key("A:1")).unwrap_err().remedy(), Remedy::Repair);
    }
    owner.flush().unwrap();
    assert_eq!(guest.get(&key("A:1")).unwrap().unwrap().get_str("text"), Some("needle"));
}

#[test]
fn an_owner_stops_once_its_guests_could_not_hear_of_its_commits() {
    let disk = SimDisk::new(1);
    let (owner, guest, _) = pair(&disk, |options| options);
    disk.set_file("/store/LIVE", None);
    assert_says(owner.idle_step(), "has been removed");
    assert!(matches!(owner.put(&key("A:1"), &numbered(1)), Err(Error::Stopped { .. })));
    guest.idle_step().unwrap();
    drop(owner);
    disk.options().open(STORE).unwrap().put(&key("A:1"), &numbered(2)).unwrap();
    assert_eq!(number(&guest, &key("A:1")), Some(2));
}

#[test]
fn the_owner_acts_on_nothing_from_a_connection_that_has_not_shown_that_it_may_write() {
    const FLUSH: [u8; 5] = [1, 0, 0, 0, 13];
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path()).unwrap();
    // A guest's request shows that the socket is there.
    Db::open(folder.path()).unwrap().scrub().unwrap();
    let reply_to = |request: &[u8], proves: bool| {
        let held = OsFileSystem.working_directory().open_directory(folder.path()).unwrap();
        let (socket, mut welcome) = (held.connect("SOCKET".as_ref()).unwrap(), [0; 33]);
        let read = |buffer: &mut [u8]| loop {
            match socket.read(buffer) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                outcome => break outcome.unwrap_or(0),
            }
        };
        assert_eq!(read(&mut welcome), welcome.len());
        let seat = u64::from_le_bytes(welcome[9..17].try_into().unwrap());
        let token = u64::from_le_bytes(welcome[17..25].try_into().unwrap());
        let live = fs::File::options().write(true).open(folder.path().join("LIVE")).unwrap();
        let proof = if proves { token } else { !token };
        kindred_db::internals::File::write_all_at(&live, &proof.to_ne_bytes(), 4096 + 32 * seat)
            .unwrap();
        assert_eq!(socket.write(request).unwrap(), request.len());
        read(&mut [0; 64])
    };
    assert_eq!((reply_to(&FLUSH, false), db.stats().unwrap().flushes), (0, 0));
    // Nor does it wait for a request that is too long.
    assert_eq!(reply_to(&[0xff; 4], true), 0);
    assert_eq!((reply_to(&FLUSH, true), db.stats().unwrap().flushes), (9, 1));
}

#[test]
fn stats_count_each_handles_calls_and_give_guests_the_owners_figures() {
    let (owner, guest, _) = pair(&SimDisk::new(1), |options| options);
    let mut loser = guest.begin().unwrap();
    loser.put(&key("A:1"), &numbered(1)).unwrap();
    (0..3).for_each(|_| increment(&guest, &key("A:1")).unwrap());
    assert!(loser.commit().is_err());
    (0..5000).for_each(|_| assert_eq!(number(&owner, &key("A:1")), Some(3)));
    guest
        .count(Query::kind("A"))
        .and_then(|_| guest.query(Query::kind("A")))
        .unwrap()
        .for_each(drop);
    owner.flush().and_then(|()| owner.idle_step()).unwrap();

    let [owner, guest] = [owner.stats().unwrap(), guest.stats().unwrap()];
    let counts = |it: &kindred_db::Stats| {
        [it.gets.count, it.queries.count, it.commits.count, it.conflicts, it.flushes]
    };
    assert_eq!((counts(&owner), counts(&guest)), ([5000, 0, 3, 1, 1], [3, 2, 3, 1, 1]));
    assert_eq!((guest.health, guest.guest_connections), (Health::Healthy, 1));
    assert!(owner.gets.quantile(0.5) <= owner.gets.quantile(1.0) && !owner.gets.mean().is_zero());
    let text = owner.to_prometheus();
    for line in [
        "kindred_health{state=\"healthy\"} 1",
        "kindred_health{state=\"stopped\"} 0",
        "kindred_gets_total 5000",
        "# TYPE kindred_commit_duration_seconds histogram",
        "kindred_commit_duration_seconds_bucket{le=\"+Inf\"} 3",
        "kindred_conflicts_total 1",
        "kindred_compaction_debt_bytes 0",
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
    }
}

#[test]
fn readers_agree_on_a_commit_that_a_dead_owner_had_written_and_not_acknowledged() {
    let disk = SimDisk::new(1);
    let (process, read_only) = (disk.spawn(), disk.options().read_only(true));
    let owner = process.options().open(STORE).unwrap();
    owner.put(&key("A:1"), &numbered(1)).unwrap();
    let early = read_only.open(STORE).unwrap();
    disk.plan_death(2);
    assert!(owner.put(&key("A:2"), &numbered(1)).is_err());
    let late = read_only.open(STORE).unwrap();
    assert!(keys(late.scan(..)) == ["A:1"] && keys(early.scan(..)) == ["A:1"]);
    drop((early, late));
    assert_eq!(keys(read_only.open(STORE).unwrap().scan(..)), ["A:1", "A:2"]);
}

#[test]
fn a_guests_slow_transaction_gets_its_turn_beside_a_busy_owner() {
    let (owner, guest, _) = pair(&SimDisk::new(1), |options| options);
    thread::scope(|scope| {
        let slow = scope.spawn(|| {
            guest.transact(|tx| {
                let seen = tx.get(&key("A:1"))?.and_then(|it| it.get_i64("n"));
                // It is longer than a turn lasts that is not renewed.
                thread::sleep(std::time::Duration::from_millis(400));
                tx.put(&key("A:1/B:1"), &numbered(seen.unwrap_or(0)))
            })
        });
        while !slow.is_finished() {
            increment(&owner, &key("A:1")).unwrap();
            thread::sleep(std::time::Duration::from_millis(20));
        }
        slow.join().unwrap().unwrap();
    });
}

#[test]
fn more_guests_than_the_owner_has_seats_all_get_to_write() {
    let disk = SimDisk::new(1);
    let handles = Vec::from_iter((0..300).map(|_| disk.options().open(STORE).unwrap()));
    for _ in 0..2 {
        handles.iter().for_each(|db| drop(db.put(&key("A"), &numbered(1)).unwrap()));
    }
    assert_eq!(handles[0].count(Query::kind("A")).unwrap(), 600);
    assert!(handles[0].stats().unwrap().guest_connections <= 256);
}

#[test]
fn a_guest_at_its_quota_can_put_again_once_it_has_deleted() {
    let disk = SimDisk::new(1);
    let _owner = disk.options().open(STORE).unwrap();
    let guest = disk.options().quota_bytes(200_000).open(STORE).unwrap();
    let put = |id| guest.put(&Key::id("A", id)?, &sized(10_000));
    assert!(matches!((1..30).find_map(|id| put(id).err()), Some(Error::QuotaExceeded { .. })));
    guest.delete_kind("", "A").and_then(|_| put(1)).unwrap();
}
