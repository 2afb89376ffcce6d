//! The whole engine under a scheduler that switches threads at every lock and atomic operation.
//!
//! It needs `RUSTFLAGS="--cfg shuttle"`. `KINDRED_SCHEDULES` sets the schedules tried per test.
//!
//! The scenarios run over the three kinds of log, and add power cuts, faults, index builds and a close to the
//! races. Shuttle treats all atomics as sequentially consistent, so this does not check memory orderings.

#![cfg(shuttle)]

use std::sync::Mutex;

use kindred_db::internals::{BulkPut, bulk_load, check_indexes};
use kindred_db::testing::{Plans, TestOptions, Upkeep};
use kindred_db::{Db, Durability, Error, Index, Key, Options, Properties, Query, Result};
use kindred_db::{ReadMode, Rules};
use kindred_harness::{Fault, History, SimDisk};
use shuttle::rand::RngCore;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

const STORE: &str = "/store";

/// Half of the schedules are uniformly random. The others starve threads at a few chosen points.
fn explore(scenario: fn(u64)) {
    let schedules =
        std::env::var("KINDRED_SCHEDULES").map_or(2000, |count| count.parse().expect("a number"));
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    let run = move || scenario(shuttle::rand::thread_rng().next_u64());
    Runner::new(RandomScheduler::new_from_seed(1, schedules / 2), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 5, schedules / 2), config).run(run);
}

fn options(disk: &SimDisk) -> Options {
    disk.options().rules(Rules::Modern).write_buffer_bytes(500).group_slots(4)
}

/// The three ways into a log: synced, mapped, and only written.
fn with_some_log(options: Options, seed: u64) -> Options {
    match (seed >> 32) % 3 {
        0 => options,
        1 => options.durability(Durability::Buffered),
        _ => options.durability(Durability::Buffered).read_mode(ReadMode::Unmapped),
    }
}

/// Runs `client` on three threads, each with its own random numbers, and `other` on a fourth.
fn concurrently(
    seed: u64,
    client: impl Fn(&mut fastrand::Rng) + Sync,
    other: impl FnOnce() + Send,
) {
    thread::scope(|scope| {
        for number in 0..3 {
            let client = &client;
            scope.spawn(move || client(&mut fastrand::Rng::with_seed(seed ^ number)));
        }
        scope.spawn(other);
    });
}

fn upkeep(db: &Db) -> Result<()> {
    db.flush_step()?;
    db.idle_step()?;
    db.compact()?;
    db.flush_step().and_then(|_| db.compaction_step()).map(drop)
}

#[test]
fn rising_keys_are_all_found_whenever_their_table_is_first_read_or_flushed() {
    explore(|seed| {
        let db = with_some_log(options(&SimDisk::new(seed)), seed)
            .write_buffer_bytes(1500)
            .open(STORE)
            .unwrap();
        let (key, last_id) = (|id| Key::id("A", id).unwrap(), std::sync::atomic::AtomicI64::new(0));
        let client = |rng: &mut fastrand::Rng| {
            let put = |_| {
                let id = last_id.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
                db.put(&key(id), &Properties::new()).unwrap()
            };
            let own = Vec::from_iter((0..3).map(put));
            match rng.u8(..3) {
                0 => assert!(own.iter().all(|key| db.get(key).unwrap().is_some())),
                1 => assert_eq!(
                    db.scan(..)
                        .unwrap()
                        .filter(|it| own.contains(&it.as_ref().unwrap().key))
                        .count(),
                    3
                ),
                _ => {}
            }
        };
        concurrently(seed, client, || db.flush().unwrap());
        db.flush().unwrap();
        assert!(db.scan(..).unwrap().map(|found| found.unwrap().key).eq((1..=9).map(key)));
    });
}

#[test]
fn an_index_that_is_declared_built_and_dropped_amid_writes_has_exactly_its_entities() {
    explore(|seed| {
        let db = with_some_log(options(&SimDisk::new(seed)), seed)
            .write_buffer_bytes(1500)
            .open(STORE)
            .unwrap();
        let (key, index) = (|id| Key::id("A", id).unwrap(), Index::new("A", ["n"]));
        db.put_many((1..=3).map(|id| (key(id), Properties::new().with("n", id)))).unwrap();
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..3 {
                let (key, entity) =
                    (key(rng.i64(1..=4)), Properties::new().with("n", rng.i64(0..3)));
                if rng.u8(..4) == 0 { db.delete(&key) } else { db.put(&key, &entity).map(drop) }
                    .unwrap();
                let (snapshot, sorted) = (db.snapshot().unwrap(), Query::kind("A").order_by("n"));
                let found =
                    |query| Vec::from_iter(snapshot.query(query).unwrap().map(Result::unwrap));
                assert_eq!(found(sorted.clone()), found(sorted.by_scan()));
            }
        };
        concurrently(seed, client, || {
            db.create_index(index.clone()).unwrap();
            assert_eq!(check_indexes(&db).unwrap(), []);
            db.drop_index(&index).and_then(|_| db.create_index(index.clone())).unwrap();
        });
        assert_eq!(check_indexes(&db).unwrap(), []);
    });
}

#[test]
fn no_value_of_a_unique_index_gets_two_holders_even_while_it_is_built() {
    explore(|seed| {
        let options = with_some_log(options(&SimDisk::new(seed)), seed).group_slots(1024);
        let db = options.write_buffer_bytes(1500).open(STORE).unwrap();
        let index = Index::new("A", ["n"]).unique();
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..2 {
                let entity = Properties::new().with("n", rng.u16(0..3).to_string());
                let outcome = db.put(&Key::id("A", rng.i64(1..=4)).unwrap(), &entity);
                assert!(matches!(outcome, Ok(_) | Err(Error::Duplicate { .. })), "{outcome:?}");
            }
        };
        let mut created = None;
        concurrently(seed, client, || created = Some(db.create_index(index)));
        let distinct = db.count(Query::kind("A").distinct_on(["n"]).by_scan()).unwrap();
        match created.unwrap() {
            Ok(()) => assert_eq!(distinct, db.count(Query::kind("A")).unwrap()),
            Err(error) => assert!(matches!(error, Error::Duplicate { .. }), "{error}"),
        }
        assert_eq!(check_indexes(&db).unwrap(), []);
    });
}

#[test]
fn transactions_that_count_a_kind_and_add_to_it_each_see_another_count() {
    explore(|seed| {
        let db = with_some_log(options(&SimDisk::new(seed)), seed).open(STORE).unwrap();
        let client = |rng: &mut fastrand::Rng| {
            let key = Key::id("A", rng.i64(1..)).unwrap();
            let add = |tx: &mut kindred_db::Transaction| {
                let count = tx.count(Query::kind("A"))? as i64;
                tx.put(&key, &Properties::new().with("n", count))
            };
            db.transact(add).unwrap();
        };
        concurrently(seed, client, || upkeep(&db).unwrap());
        assert_eq!(db.count(Query::kind("A").distinct_on(["n"])).unwrap(), 3);
    });
}

#[test]
fn every_history_is_strictly_serializable_and_nothing_deadlocks() {
    explore(|seed| {
        let options = with_some_log(options(&SimDisk::new(seed)), seed)
            .group_slots([1, 1024][seed as usize & 1]);
        let (db, history) = (options.open(STORE).unwrap(), History::new(2));
        concurrently(
            seed,
            |rng| (0..5).for_each(|_| history.perform(&db, rng).unwrap()),
            || upkeep(&db).unwrap(),
        );
        history.assert_serializable(&db);
    });
}

#[test]
fn whatever_a_client_has_been_told_survives_a_power_cut_at_that_moment() {
    explore(|seed| {
        let (disk, history, images) = (SimDisk::new(seed), History::new(1), Mutex::new(Vec::new()));
        let db = options(&disk).open(STORE).unwrap();
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..3 {
                history.perform(&db, rng).unwrap();
                images.lock().unwrap().push((history.mark(), disk.fork()));
            }
        };
        concurrently(seed, client, || upkeep(&db).unwrap());
        for (mark, image) in images.into_inner().unwrap() {
            image.cut_power();
            history.assert_kept(&options(&image).read_only(true).open(STORE).unwrap(), mark);
        }
    });
}

#[test]
fn a_barrier_covers_every_commit_that_returned_before_it() {
    explore(|seed| {
        let (disk, history, images) = (SimDisk::new(seed), History::new(2), Mutex::new(Vec::new()));
        let db = with_some_log(options(&disk), seed)
            .durability(Durability::Buffered)
            .open(STORE)
            .unwrap();
        let client = |rng: &mut fastrand::Rng| {
            (0..3).for_each(|_| history.perform(&db, rng).unwrap());
            let mark = history.mark();
            db.sync().unwrap();
            images.lock().unwrap().push((mark, disk.fork()));
        };
        concurrently(seed, client, || upkeep(&db).unwrap());
        for (mark, image) in images.into_inner().unwrap() {
            image.cut_power();
            history.assert_kept(&options(&image).read_only(true).open(STORE).unwrap(), mark);
        }
    });
}

#[test]
fn a_fault_ends_every_wait_and_takes_back_nothing_that_was_told() {
    explore(|seed| {
        let (disk, history) = (SimDisk::new(seed), History::new(2));
        let db = options(&disk).open(STORE).unwrap();
        disk.plan(
            seed % 60,
            [Fault::Error, Fault::ErrorAfterEffect, Fault::DiskFull][(seed >> 8) as usize % 3],
        );
        let judge = |outcome| {
            assert!(
                matches!(
                    outcome,
                    Ok(())
                        | Err(Error::Stopped { .. }
                            | Error::OutcomeUnknown { .. }
                            | Error::Io { .. })
                ),
                "{outcome:?}"
            )
        };
        concurrently(
            seed,
            |rng| (0..5).for_each(|_| judge(history.perform(&db, rng))),
            || judge(upkeep(&db)),
        );
        disk.kill(db);
        disk.clear_faults();
        disk.cut_power();
        history.assert_kept(&options(&disk).open(STORE).unwrap(), history.mark());
    });
}

#[test]
fn a_close_keeps_exactly_the_commits_that_succeeded_and_nothing_is_written_after_it() {
    explore(|seed| {
        let (disk, history, closed) = (SimDisk::new(seed), History::new(2), Mutex::new(None));
        let db = with_some_log(options(&disk), seed).open(STORE).unwrap();
        let judge =
            |outcome| assert!(matches!(outcome, Ok(()) | Err(Error::Closed)), "{outcome:?}");
        let client = |rng: &mut fastrand::Rng| {
            (0..4).for_each(|_| judge(history.perform(&db, rng)));
            judge(upkeep(&db));
        };
        concurrently(seed, client, || {
            (0..seed % 4).for_each(|_| {
                drop(db.put(&Key::incomplete("Other").unwrap(), &Properties::new()).unwrap())
            });
            db.clone().close().unwrap();
            *closed.lock().unwrap() = Some(disk.files(STORE));
        });
        let files = closed.into_inner().unwrap().unwrap();
        assert!(files == disk.files(STORE) && !files.keys().any(|name| name.ends_with(".wal")));
        disk.cut_power();
        history.assert_serializable(&options(&disk).open(STORE).unwrap());
    });
}

#[test]
fn contention_alone_never_needs_more_than_two_retries() {
    explore(|seed| {
        let (db, counter) = (
            options(&SimDisk::new(seed)).max_retries(2).open(STORE).unwrap(),
            Key::id("Club", 1).unwrap(),
        );
        let count = |found: Option<kindred_db::Entity>| {
            found.and_then(|entity| entity.get_i64("n")).unwrap_or(0)
        };
        let increment = || {
            db.transact(|tx| {
                let next = count(tx.get(&counter)?) + 1;
                tx.put(&counter, &Properties::new().with("n", next))
            })
        };
        let disturb =
            || (0..4).for_each(|_| db.delete(&counter.child_id("Member", 1).unwrap()).unwrap());
        concurrently(seed, |_| (0..4).for_each(|_| drop(increment().unwrap())), disturb);
        assert_eq!(count(db.get(&counter).unwrap()), 12);
    });
}

#[test]
fn a_fresh_id_never_replaces_an_entity() {
    explore(|seed| {
        let disk = SimDisk::new(seed);
        disk.stop_clock(Some(1));
        let (db, stored) = (options(&disk).open(STORE).unwrap(), Mutex::new(0));
        let next =
            db.allocate_ids(&Key::incomplete("A").unwrap(), 1).unwrap()[0].as_id().unwrap() + 1;
        let (fresh, empty) = (Key::incomplete("A").unwrap(), Properties::new());
        let tally = |outcome: Result<Key>| *stored.lock().unwrap() += usize::from(outcome.is_ok());
        let client = |rng: &mut fastrand::Rng| {
            tally(if rng.bool() {
                db.put(&fresh, &empty)
            } else {
                db.transact(|tx| tx.put(&fresh, &empty))
            })
        };
        concurrently(seed, client, || {
            (next..next + 4).for_each(|id| tally(db.insert(&fresh.with_id(id).unwrap(), &empty)))
        });
        let found = db.scan(..).unwrap().count();
        assert!(found >= 4 && found == *stored.lock().unwrap());
    });
}

#[test]
fn a_put_among_tombstones_is_seen_by_the_next_scan_whatever_other_scans_have_learnt() {
    explore(|seed| {
        let db = options(&SimDisk::new(seed)).write_buffer_bytes(1 << 14).open(STORE).unwrap();
        let key = |id| Key::id("A", id).unwrap();
        db.delete_many((1..=24).map(key)).unwrap();
        let first = || db.scan(..).unwrap().next().map(|entity| entity.unwrap().key);
        concurrently(
            seed,
            |_| (0..2).for_each(|_| drop(first())),
            || {
                for id in [22, 18, 12] {
                    db.put(&key(id), &Properties::new()).unwrap();
                    assert_eq!(first(), Some(key(id)));
                }
            },
        );
        assert_eq!(first(), Some(key(12)));
    });
}

#[test]
fn a_transaction_that_keeps_changing_its_group_needs_few_retries_too() {
    explore(|seed| {
        let db = options(&SimDisk::new(seed)).max_retries(9).open(STORE).unwrap();
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..4 {
                db.transact(|tx| {
                    let shard = Key::id("Shard", rng.i64(1..=2))?;
                    let count = tx.get(&shard)?.and_then(|shard| shard.get_i64("n")).unwrap_or(0);
                    tx.put(&shard, &Properties::new().with("n", count + 1))
                })
                .unwrap();
            }
        };
        let member = |n: i64| Key::id("Shard", 1 + n % 2).and_then(|it| it.child_id("Member", 1));
        concurrently(seed, client, || (0..8).for_each(|n| db.delete(&member(n).unwrap()).unwrap()));
        assert_eq!(db.sum(Query::kind("Shard"), "n").unwrap().as_i64(), Some(12));
    });
}

#[test]
fn a_tree_that_is_deleted_past_the_log_goes_at_once_and_takes_nothing_else() {
    explore(|seed| {
        let db = options(&SimDisk::new(seed)).open(STORE).unwrap();
        db.create_index(Index::new("Item", ["n"])).unwrap();
        let (tree, added) = (Key::id("Tree", 1).unwrap(), Mutex::new(0));
        let pair = |root: &Key, n: i64| {
            [n, -n].map(|id| (root.child_id("Item", id).unwrap(), Properties::new().with("n", n)))
        };
        db.put_many(pair(&tree, 1)).unwrap();
        let client = |rng: &mut fastrand::Rng| {
            let root = if rng.bool() { tree.clone() } else { Key::id("Other", 1).unwrap() };
            let n = rng.i64(2..i64::MAX);
            db.transact(|tx| tx.put_many(pair(&root, n))).unwrap();
            *added.lock().unwrap() += 2;
            assert!(db.scan_tree(&tree).unwrap().count().is_multiple_of(2));
        };
        let deleted = Mutex::new(0);
        concurrently(seed, client, || {
            let count = db.delete_tree(&tree).unwrap();
            *deleted.lock().unwrap() = count as usize;
            upkeep(&db).unwrap();
        });
        let expected = 2 + added.into_inner().unwrap() - deleted.into_inner().unwrap();
        assert_eq!((db.scan(..).unwrap().count(), check_indexes(&db).unwrap()), (expected, vec![]));
    });
}

#[test]
fn a_kill_takes_back_nothing_that_was_told_though_a_copy_into_the_log_has_failed() {
    explore(|seed| {
        let (disk, history, images) = (SimDisk::new(seed), History::new(3), Mutex::new(Vec::new()));
        let options = options(&disk).durability(Durability::Buffered).group_slots(1024);
        let db =
            options.write_buffer_bytes([1000, 1 << 14][seed as usize & 1]).open(STORE).unwrap();
        db.put(&Key::id("Filler", 1).unwrap(), &Properties::new().with("text", "x".repeat(2100)))
            .unwrap();
        disk.plan(
            (seed >> 8) % 24,
            [Fault::Error, Fault::ErrorAfterEffect][seed as usize >> 1 & 1],
        );
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..4 {
                let _ = history.perform(&db, rng);
                images.lock().unwrap().push((history.mark(), disk.fork()));
            }
        };
        concurrently(seed, client, || ());
        for (mark, image) in images.into_inner().unwrap() {
            history.assert_kept(&image.options().read_only(true).open(STORE).unwrap(), mark);
        }
    });
}

#[test]
fn a_bulk_load_is_one_commit_among_the_transactions_that_read_its_keys() {
    explore(|seed| {
        let db = with_some_log(options(&SimDisk::new(seed)), seed).open(STORE).unwrap();
        let (key, seen_absent) =
            (|text: &str| text.parse::<Key>().unwrap(), Mutex::new(Vec::new()));
        let client = |rng: &mut fastrand::Rng| {
            let mut tx = db.begin().unwrap();
            let found = ["A:1", "A:2"].map(|text| tx.get(&key(text)).unwrap().is_some());
            assert_eq!(found[0], found[1]);
            let own =
                tx.put(&Key::id("B", rng.i64(1..i64::MAX)).unwrap(), &Properties::new()).unwrap();
            if tx.commit().is_ok() && !found[0] {
                seen_absent.lock().unwrap().push(own);
            }
        };
        let after = Mutex::new(None);
        concurrently(seed, client, || {
            let put = |put: BulkPut<'_>| {
                ["A:1", "A:2"].iter().try_for_each(|text| put(&key(text), Default::default()))
            };
            bulk_load(&db, put).unwrap();
            *after.lock().unwrap() = Some(db.snapshot().unwrap());
        });
        // Whoever found nothing and committed came before the load.
        let after = after.into_inner().unwrap().unwrap();
        assert!(
            seen_absent.into_inner().unwrap().iter().all(|own| after.get(own).unwrap().is_some())
        );
    });
}

#[test]
fn a_transaction_that_has_seen_a_bulk_load_ends_though_no_commit_follows() {
    explore(|seed| {
        let db = with_some_log(options(&SimDisk::new(seed)), seed).open(STORE).unwrap();
        let key = Key::id("A", 1).unwrap();
        let client = |_: &mut fastrand::Rng| {
            let is_loaded = || db.transact(|tx| tx.get(&key)).unwrap().is_some();
            let found = Vec::from_iter((0..30).map(|_| is_loaded()));
            assert!(found.is_sorted());
        };
        concurrently(seed, client, || {
            bulk_load(&db, |put| put(&key, Default::default())).unwrap();
        });
    });
}

#[test]
fn guests_are_told_of_each_commit_before_it_returns_and_are_never_told_of_less_again() {
    explore(|seed| {
        let disk = SimDisk::new(seed);
        let db = options(&disk)
            .durability(Durability::Buffered)
            .write_buffer_bytes(1500)
            .open(STORE)
            .unwrap();
        let announced = || u64::from_ne_bytes(disk.files(STORE)["LIVE"].as_chunks().0[0]);
        let returned = Mutex::new(0);
        let client = |rng: &mut fastrand::Rng| {
            for _ in 0..3 {
                let mut batch = kindred_db::Batch::new();
                batch.put(&Key::id("A", rng.i64(1..)).unwrap(), &Properties::new()).unwrap();
                let own = db.write(&mut batch).unwrap().get();
                let mut latest = returned.lock().unwrap();
                *latest = own.max(*latest);
                assert!(announced() >= *latest);
            }
        };
        // After a sync, commits are written for a while, and then mapped again.
        concurrently(seed, client, || db.sync().unwrap());
    });
}
