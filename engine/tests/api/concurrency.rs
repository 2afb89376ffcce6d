//! Real threads on real files.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use kindred_db::testing::TestOptions;
use kindred_db::{Db, Durability, Error, Key, Options, Query, Result, Rules};
use kindred_db::{Scan, Snapshot, Transaction};

use crate::fixtures::*;

#[test]
fn sixteen_threads_make_100_000_increments_of_one_counter_with_default_settings() {
    let folder = tempfile::tempdir().unwrap();
    let (db, counter) = (Db::open(folder.path()).unwrap(), key("Club:chess"));
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| (0..100_000 / 16).for_each(|_| increment(&db, &counter).unwrap()));
        }
    });
    db.close().unwrap();
    assert_eq!(number(&Db::open(folder.path()).unwrap(), &counter), Some(100_000));
}

#[test]
fn a_slow_transaction_is_not_starved_by_a_stream_of_quick_writes() {
    let (db, done) = (classic(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                db.put(&key("A:1/B:1"), &numbered(1)).unwrap();
            }
        });
        let outcome = db.transact(|tx| {
            thread::sleep(std::time::Duration::from_millis(150));
            tx.put(&key("A:1"), &numbered(1))
        });
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn the_retry_limit_ends_a_transaction_that_defeats_itself() {
    let (db, mut attempts) = (open(|options| options.max_retries(5)), 0);
    let outcome = db.transact(|tx| {
        attempts += 1;
        db.put(&key("A:1"), &numbered(1)).and_then(|_| tx.put(&key("A:1"), &numbered(2)))
    });
    assert!(outcome.unwrap_err().is_conflict());
    assert_eq!((attempts, db.stats().unwrap().conflicts), (6, 6));
}

fn total(scan: Result<Scan>) -> i64 {
    scan.unwrap().map(|account| account.unwrap().get_i64("n").unwrap()).sum()
}

fn transfers_keep_their_total(rules: Rules, account: fn(u32) -> Key) {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new()
        .rules(rules)
        .durability(Durability::Buffered)
        .write_buffer_bytes(20_000)
        .group_slots(2);
    let (db, done) = (options.open(folder.path().join("bank")).unwrap(), AtomicBool::new(false));
    db.put_many((0..20).map(|number| (account(number), numbered(100)))).unwrap();
    let transfer = |rng: &mut fastrand::Rng| {
        let (from, step, amount) = (rng.u32(..20), rng.u32(1..20), rng.i64(1..50));
        db.transact(|tx| {
            [(account(from), -amount), (account((from + step) % 20), amount)].iter().try_for_each(
                |(account, change)| {
                    let balance = tx.get(account)?.unwrap().get_i64("n").unwrap();
                    tx.put(account, &numbered(balance + change)).map(drop)
                },
            )
        })
    };
    let check = || {
        for copy in 0.. {
            (0..20).for_each(|_| assert_eq!(total(db.snapshot().unwrap().scan(..)), 2000));
            let path = folder.path().join(format!("copy-{copy}"));
            let last_commit = db.backup(&path).unwrap();
            let backup = Db::open(&path).unwrap();
            assert_eq!(
                (total(backup.scan(..)), backup.stats().unwrap().last_commit),
                (2000, last_commit)
            );
            if copy >= 15 && db.stats().unwrap().compactions >= 3 {
                break;
            }
        }
    };
    thread::scope(|scope| {
        for mut rng in (0..4).map(fastrand::Rng::with_seed) {
            let (done, transfer) = (&done, &transfer);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    transfer(&mut rng).unwrap();
                }
            });
        }
        let checked = scope.spawn(check).join();
        done.store(true, Ordering::Relaxed);
        checked.unwrap();
    });
    assert_eq!(total(db.scan(..)), 2000);
}

#[test]
fn transfers_within_a_group_keep_their_total_in_every_snapshot_and_backup() {
    transfers_keep_their_total(Rules::Classic, |number| key(&format!("Bank:1/Account:a{number}")));
}

#[test]
fn transfers_across_groups_keep_their_total_in_every_snapshot_and_backup() {
    transfers_keep_their_total(Rules::Modern, |number| key(&format!("Account:a{number}")));
}

#[test]
fn write_skew_across_groups_is_refused() {
    let (db, doctors) = (modern(), [key("Doctor:ann"), key("Doctor:bob")]);
    db.put_many(doctors.iter().map(|doctor| (doctor, numbered(1)))).unwrap();
    let [mut first, mut second] = [0, 1].map(|leaving| {
        let mut tx = db.begin().unwrap();
        assert_eq!(tx.get_many(&doctors).unwrap().iter().flatten().count(), 2);
        tx.delete(&doctors[leaving]).unwrap();
        tx
    });
    first.commit().unwrap();
    assert!(second.commit().unwrap_err().is_conflict());
    assert_eq!(keys(db.scan(..)), ["Doctor:bob"]);
}

#[test]
fn a_conflict_is_exact_however_much_has_been_forgotten_and_flushed_since_the_snapshot() {
    let db = open(|options| options.group_slots(8).write_buffer_bytes(30_000));
    let own = ["Same:1", "Updated:1", "Deleted:1", "Created:1"].map(key);
    db.put_many(own[..3].iter().map(|root| (root.child_id("B", 1).unwrap(), numbered(1)))).unwrap();
    let transactions = own.each_ref().map(|root| {
        let mut tx = db.begin().unwrap();
        tx.put(root, &numbered(1)).map(|_| tx).unwrap()
    });
    db.put_many(["Updated:1/B:1", "Created:1/B:1"].map(|text| (key(text), numbered(1)))).unwrap();
    db.delete(&key("Deleted:1/B:1")).unwrap();
    (1..5000).for_each(|id| drop(db.put(&Key::id("Other", id).unwrap(), &numbered(id)).unwrap()));
    db.compact().unwrap();
    assert!(db.stats().unwrap().tracked_groups <= 8);
    assert_eq!(
        transactions.map(|mut tx| tx.commit().is_err_and(|error| error.is_conflict())),
        [false, true, true, true]
    );
}

#[test]
fn transactions_on_different_groups_never_conflict_and_the_group_table_stays_bounded() {
    let folder = tempfile::tempdir().unwrap();
    let db = Options::new()
        .durability(Durability::Buffered)
        .write_buffer_bytes(1 << 20)
        .open(folder.path())
        .unwrap();
    thread::scope(|scope| {
        for kind in ["A", "B", "C", "D"] {
            let db = &db;
            scope.spawn(move || {
                (1..=25_000).for_each(|id| increment(db, &Key::id(kind, id).unwrap()).unwrap())
            });
        }
    });
    db.put_many((1..100_000).map(|id| (Key::id("E", id).unwrap(), numbered(1)))).unwrap();
    let stats = db.stats().unwrap();
    assert!(stats.conflicts == 0 && stats.flushes > 5 && stats.tracked_groups <= 1024, "{stats:?}");
}

#[test]
fn a_panic_a_dropped_transaction_or_a_forgotten_iterator_leaves_no_lock_held() {
    let folder = tempfile::tempdir().unwrap();
    let (db, a) = (Db::open(folder.path()).unwrap(), key("A:1"));
    let mut attempts = 0;
    let panics_during_its_turn = AssertUnwindSafe(|| {
        db.transact(|tx| {
            attempts += 1;
            tx.put(&a, &numbered(-1))?;
            assert!(attempts < 4, "on purpose");
            db.put(&a, &numbered(0))
        })
    });
    panic::catch_unwind(panics_during_its_turn).unwrap_err();
    let [dropped, forgotten] = [(); 2].map(|()| {
        let mut tx = db.begin().unwrap();
        tx.put(&a, &numbered(-1)).map(|_| tx).unwrap()
    });
    let mut scan = db.scan(..).unwrap();
    scan.next().unwrap().unwrap();
    drop(dropped);
    std::mem::forget((forgotten, scan));

    thread::scope(|scope| scope.spawn(|| increment(&db, &a)).join()).unwrap().unwrap();
    db.compact().unwrap();
    drop(db);
    assert_eq!(number(&Db::open(folder.path()).unwrap(), &a), Some(1));
}

#[test]
fn a_turn_whose_holder_is_stuck_expires() {
    let (db, a) = (classic(), key("A:1"));
    let (has_turn, wait_for_turn) = mpsc::channel();
    thread::scope(|scope| {
        let (db, a) = (&db, &a);
        let other =
            scope.spawn(move || wait_for_turn.recv().map(|()| db.put(a, &numbered(2)).unwrap()));
        let (mut other, mut attempts) = (Some(other), 0);
        let outcome = db.transact(|tx| {
            attempts += 1;
            if attempts <= 2 {
                db.put(a, &numbered(1))?;
            } else if let Some(other) = other.take() {
                has_turn.send(()).unwrap();
                other.join().unwrap().unwrap();
            }
            tx.put(a, &numbered(3))
        });
        drop(has_turn);
        assert_eq!((number(db, &outcome.unwrap()), attempts), (Some(3), 4));
    });
}

#[test]
fn closing_under_load_ends_every_writer_and_keeps_exactly_what_was_acknowledged() {
    for round in 0..10 {
        let folder = tempfile::tempdir().unwrap();
        let durability = [Durability::Synced, Durability::Buffered][round % 2];
        let db = Options::new()
            .durability(durability)
            .write_buffer_bytes(3000)
            .open(folder.path())
            .unwrap();
        let write_until_closed = |db: Db| {
            let mut stored = Vec::new();
            match (0..)
                .try_for_each(|n| db.put(&key("A"), &numbered(n)).map(|key| stored.push(key)))
            {
                Err(Error::Closed) => stored.len(),
                other => panic!("{other:?}"),
            }
        };
        let writers = [(); 4]
            .map(|()| (db.clone(), write_until_closed))
            .map(|(db, write)| thread::spawn(move || write(db)));
        let compactor = db.clone();
        let compactor = thread::spawn(move || {
            std::iter::repeat_with(|| compactor.compact()).find_map(Result::err)
        });
        while db.stats().unwrap().flushes <= round as u64 {
            thread::yield_now();
        }
        db.close().unwrap();
        let reopened = Db::open(folder.path()).unwrap();
        assert!(matches!(compactor.join().unwrap(), Some(Error::Closed)));
        assert_eq!(
            keys(reopened.scan(..)).len(),
            writers.map(|writer| writer.join().unwrap()).iter().sum::<usize>()
        );
    }
}

#[test]
fn handles_can_move_between_threads() {
    fn moved<T: Send + Sync + 'static>(handle: T) -> T {
        thread::spawn(move || handle).join().unwrap()
    }
    let db = moved(classic());
    let (mut tx, snapshot): (Transaction, Snapshot) =
        moved((db.begin().unwrap(), db.snapshot().unwrap()));
    tx.put(&key("A:1"), &numbered(1)).unwrap();
    moved(tx).commit().unwrap();
    assert_eq!((keys(moved(snapshot.scan(..))).len(), keys(moved(db.scan(..))).len()), (0, 1));
}

#[test]
fn a_slow_transaction_that_picks_its_group_anew_each_time_still_commits() {
    for shards in [20, 500] {
        let db = open(|options| options.durability(Durability::Buffered));
        let (is_done, slow_commits) = (AtomicBool::new(false), 10);
        let bump = |rng: &mut fastrand::Rng, pause: Duration| {
            db.transact(|tx| {
                let shard = Key::id("Shard", rng.i64(1..=shards))?;
                let count = tx.get(&shard)?.and_then(|shard| shard.get_i64("n")).unwrap_or(0);
                thread::sleep(pause);
                tx.put(&shard, &numbered(count + 1))
            })
        };
        let fast_commits: usize = thread::scope(|scope| {
            let (bump, is_done) = (&bump, &is_done);
            let fast = Vec::from_iter((1..8).map(|seed| {
                scope.spawn(move || {
                    let rng = &mut fastrand::Rng::with_seed(seed);
                    let going = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
                    going.map(|_| bump(rng, Duration::ZERO).unwrap()).count()
                })
            }));
            let rng = &mut fastrand::Rng::with_seed(0);
            let slow =
                (0..slow_commits).try_for_each(|_| bump(rng, Duration::from_millis(5)).map(drop));
            is_done.store(true, Ordering::Relaxed);
            slow.unwrap();
            fast.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        let total = db.sum(Query::kind("Shard"), "n").unwrap();
        assert_eq!(total.as_i64(), Some((fast_commits + slow_commits) as i64));
    }
}
