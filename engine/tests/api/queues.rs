//! Walks that meet heaps of tombstones, which they learn to pass over.

use std::collections::BTreeSet;

use kindred_db::testing::Upkeep;
use kindred_db::{Db, Entity, Index, Key, Op, Query, Result, Rules, Snapshot};

use crate::fixtures::{key, numbered, open};

fn found(entities: Result<impl Iterator<Item = Result<Entity>>>) -> Vec<Key> {
    entities.unwrap().map(|entity| entity.unwrap().key).collect()
}

/// Two kinds of roots, and two kinds within one group.
fn item(queue: usize, id: i64) -> Key {
    key(&format!("{}:{id}", ["Job", "Mail", "List:1/Job", "List:1/Mail"][queue]))
}

fn check(snapshot: &Snapshot, live: &BTreeSet<Key>) {
    let list = key("List:1");
    let those =
        |keep: &dyn Fn(&Key) -> bool| Vec::from_iter(live.iter().filter(|key| keep(key)).cloned());
    assert_eq!(found(snapshot.scan(..)), those(&|_| true));
    assert!(found(snapshot.scan(..).map(Iterator::rev)).iter().eq(live.iter().rev()));
    assert_eq!(found(snapshot.scan(..item(0, 40))), those(&|key| *key < item(0, 40)));
    assert_eq!(found(snapshot.scan_tree(&list)), those(&|key| key.starts_with(&list)));
    for kind in ["Job", "Mail"] {
        assert_eq!(found(snapshot.query(Query::kind(kind))), those(&|key| key.kind() == kind));
        let mut backward = found(snapshot.query(Query::kind(kind).order_by_desc("__key__")));
        backward.reverse();
        assert_eq!(backward, those(&|key| key.kind() == kind));
        assert_eq!(
            found(snapshot.query(Query::kind(kind).ancestor(&list))),
            those(&|key| key.kind() == kind && key.starts_with(&list))
        );
    }
}

#[test]
fn old_and_new_snapshots_see_exactly_what_is_live_as_queues_fill_drain_and_are_jumped() {
    for seed in 0..24 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let db = open(|options| options.rules(Rules::Modern));
        let (mut live, mut kept, mut ends) =
            (BTreeSet::new(), Vec::new(), [1..1, 1..1, 1..1, 1..1]);
        for _ in 0..200 {
            let queue = rng.usize(..4);
            let ids = &mut ends[queue];
            match rng.u8(..20) {
                0..5 => ids.end += 12,
                5..12 => {
                    ids.start = ids.end.min(ids.start + 12);
                    let taken = Vec::from_iter(
                        (1..ids.start).map(|id| item(queue, id)).filter(|key| live.remove(key)),
                    );
                    db.delete_many(taken).unwrap();
                }
                12..15 => {
                    let jumper = item(queue, rng.i64(1..=ids.start));
                    live.insert(db.put(&jumper, &numbered(0)).unwrap());
                }
                15..18 => kept.push((db.snapshot().unwrap(), live.clone())),
                18 => db.flush().unwrap(),
                _ => _ = db.compaction_step().unwrap(),
            }
            let missing =
                ids.clone().map(|id| item(queue, id)).filter(|key| live.insert(key.clone()));
            db.put_many(missing.map(|key| (key, numbered(0)))).unwrap();
            if let Some((snapshot, then)) = rng.choice(&kept).filter(|_| rng.bool()) {
                check(snapshot, then);
            }
            if rng.bool() {
                check(&db.snapshot().unwrap(), &live);
            }
        }
    }
}

fn drained_up_to(db: &Db, first_live: i64) {
    db.put_many((1..=60).map(|id| (item(2, id), numbered(id)))).unwrap();
    db.delete_many((1..first_live).map(|id| item(2, id))).unwrap();
}

#[test]
fn a_transactions_own_writes_count_among_tombstones_and_tell_no_one_else_anything() {
    let (db, list) = (open(|options| options.rules(Rules::Modern)), key("List:1"));
    drained_up_to(&db, 21);
    assert_eq!(found(db.scan_tree(&list))[0], item(2, 21));

    let mut tx = db.begin().unwrap();
    tx.delete_many((21..41).map(|id| item(2, id))).unwrap();
    assert_eq!(found(tx.scan_tree(&list))[0], item(2, 41));
    tx.put(&item(2, 5), &numbered(5)).unwrap();
    assert_eq!(found(tx.scan_tree(&list))[..2], [item(2, 5), item(2, 41)]);
    drop(tx);
    assert_eq!(found(db.scan_tree(&list))[0], item(2, 21));
}

/// The most that any of the last hundred polls read, while `jobs` were done.
fn most_read_by_a_poll(jobs: i64, poll: &Query, has_stuck_job: bool, arrive_late: bool) -> u64 {
    let db = open(|options| options.write_buffer_bytes(1 << 20));
    db.create_index(Index::new("Job", ["state", "n"])).unwrap();
    let add = |n| db.put(&item(0, n), &numbered(n).with("state", "due")).unwrap();
    let stuck = Vec::from_iter([-1, i64::MAX].into_iter().filter(|_| has_stuck_job).map(add));
    (1..=if arrive_late { 3 } else { jobs + 3 }).for_each(|n| drop(add(n)));
    let mut reads = Vec::new();
    for n in 4..jobs + 4 {
        if arrive_late {
            add(n);
        }
        let mut results = db.query(poll.clone().limit(3)).unwrap();
        let polled = Vec::from_iter(results.by_ref().map(|job| job.unwrap().key));
        db.delete(polled.iter().find(|job| !stuck.contains(job)).unwrap()).unwrap();
        reads.push(results.explain().index_entries_read + results.explain().entities_read);
    }
    reads.into_iter().rev().take(100).max().unwrap()
}

#[test]
fn a_poll_reads_little_however_many_jobs_are_done_whichever_way_it_goes_and_whatever_is_stuck() {
    let due = Query::kind("Job").filter("state", Op::Eq, "due");
    let by_key = Query::kind("Job");
    for poll in [
        due.clone().order_by("n"),
        due.order_by_desc("n"),
        by_key.clone().order_by_desc("__key__"),
        by_key,
    ] {
        for (has_stuck_job, arrive_late) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let most = most_read_by_a_poll(3000, &poll, has_stuck_job, arrive_late);
            assert!(most < 40, "{most} for {poll:?}, {has_stuck_job}, {arrive_late}");
        }
    }
}

#[test]
fn what_an_old_snapshot_finds_dead_is_not_taken_for_the_present() {
    let db = open(|options| options);
    db.put_many((1..=23).map(|id| (item(0, id), numbered(id)))).unwrap();
    db.delete_many((1..=20).map(|id| item(0, id))).unwrap();
    let old = db.snapshot().unwrap();
    db.transact(|tx| tx.put(&item(0, 2), &numbered(2)).and(tx.delete(&item(0, 21)))).unwrap();
    assert_eq!(found(old.query(Query::kind("Job"))).len(), 3);
    for _ in 0..30 {
        assert_eq!(found(db.query(Query::kind("Job"))), [2, 22, 23].map(|id| item(0, id)));
    }
}
