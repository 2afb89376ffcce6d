//! Damage past parity costs its own keys, and nothing else.

use std::collections::BTreeSet;

use kindred_db::internals::check_indexes;
use kindred_db::testing::{TestOptions, Upkeep};
use kindred_db::{
    Change, Db, Error, Health, Index, IndexState, Key, KeyBounds, Model, Op, Properties,
};
use kindred_db::{Query, Remedy, Result, Rules};
use kindred_format::space;
use kindred_harness::SimDisk;

use crate::fixtures::*;

const COUNT: i64 = 1000;

fn order(id: i64) -> Key {
    Key::id("Customer", 1 + id / 10).unwrap().child_id("Order", id).unwrap()
}

fn entity(id: i64, age: &str) -> (Key, Properties) {
    (order(id), sized(200).with("n", id).with("text", format!("<{age} {id}>")))
}

/// Wipes the three pages from `offset` on, of which two are in one stripe.
fn wipe(disk: &SimDisk, (path, offset): (String, usize)) -> String {
    disk.overwrite(&path, offset / 4096 * 4096, &[0; 3 * 4096]);
    path
}

/// A store whose newer run has lost some of its orders, of which it has every `step`th. Nothing has met that yet.
fn damaged(step: usize, prepare: impl Fn(&Db)) -> (SimDisk, Db, String) {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    prepare(&db);
    db.put(&key("Product:1"), &numbered(1)).unwrap();
    db.put_many((1..=COUNT).map(|id| entity(id, "old"))).and_then(|_| db.flush()).unwrap();
    db.put_many((1..=COUNT).step_by(step).map(|id| entity(id, "new")))
        .and_then(|_| db.flush())
        .unwrap();
    let path = wipe(&disk, find_in_files(&disk, ".seg", b"<new 401>"));
    (disk, db, path)
}

#[track_caller]
fn bounds<T: std::fmt::Debug>(outcome: Result<T>) -> KeyBounds {
    match outcome.inspect_err(|error| assert_eq!(error.remedy(), Remedy::Repair)) {
        Err(Error::Damaged { keys: Some(keys), .. }) => *keys,
        other => panic!("no keys are named: {other:?}"),
    }
}

/// The ids of the orders that fail. All others are as they were last put.
fn lost_ids(db: &Db, step: usize) -> BTreeSet<i64> {
    let is_lost = |&id: &i64| match db.get(&order(id)) {
        Ok(found) => {
            let age = if (id - 1) % step as i64 == 0 { "new" } else { "old" };
            assert!(found.unwrap().properties == entity(id, age).1, "{id}");
            false
        }
        lost => bounds(lost).contains(&order(id)) || panic!("{id} is not named"),
    };
    (1..=COUNT).filter(is_lost).collect()
}

#[test]
fn only_the_keys_that_were_there_fail_before_and_after_merges_and_restarts() {
    let (disk, db, path) = damaged(5, |_| {});
    let reader = disk.options().read_only(true).open(STORE).unwrap();
    let lost = lost_ids(&reader, 5);
    assert!((20..60).contains(&lost.len()) && lost.iter().all(|id| id % 5 == 1), "{lost:?}");
    assert_eq!(
        reader.stats().map(|it| (it.health, it.lost_ranges > 0)).unwrap(),
        (Health::Damaged, true)
    );

    db.compact().unwrap();
    let stats = db.stats().unwrap();
    assert_eq!((stats.runs, stats.healings, stats.health), (1, 0, Health::Damaged));
    assert!(lost_ids(&db, 5) == lost && lost_ids(&reader, 5) == lost);
    db.close().unwrap();
    let db = disk.options().open(STORE).unwrap();
    assert!(lost_ids(&db, 5) == lost && disk.files(STORE).keys().any(|name| path.ends_with(name)));
    assert_eq!(keys(db.query(Query::kind("Product"))), ["Product:1"]);
    assert_eq!(db.kinds("").unwrap(), ["Order", "Product"]);
}

#[test]
fn a_scan_gives_all_before_a_loss_and_then_names_it() {
    let (_, db, _) = damaged(1, |_| {});
    let early = db.snapshot().unwrap();
    let lost = lost_ids(&db, 1);
    let (first, last) = (*lost.first().unwrap(), *lost.last().unwrap());
    db.compact().unwrap();
    for snapshot in [early, db.snapshot().unwrap()] {
        let mut forward = snapshot.scan(..).unwrap();
        assert!(
            forward
                .by_ref()
                .take(first as usize - 1)
                .map(|it| it.unwrap().key)
                .eq((1..first).map(order))
        );
        assert!(
            bounds(forward.next().unwrap()).contains(&order(first)) && forward.next().is_none()
        );
        let mut backward = snapshot.scan(..=order(COUNT)).unwrap().rev();
        let later = (last + 1..=COUNT).rev().map(order);
        assert!(
            backward.by_ref().take((COUNT - last) as usize).map(|it| it.unwrap().key).eq(later)
        );
        assert!(bounds(backward.next().unwrap()).contains(&order(last)));
        assert_eq!(keys(snapshot.scan(..order(first - 1))).len() as i64, first - 2);
        assert_eq!(keys(snapshot.scan(order(last + 1)..)).len() as i64, COUNT - last + 1);
        bounds(snapshot.count(Query::kind("Order")));
    }
}

#[test]
fn a_group_within_the_range_that_has_lost_nothing_is_read_whole() {
    let (_, db, _) = damaged(20, |_| {});
    db.scrub().unwrap();
    let roots = BTreeSet::from_iter(lost_ids(&db, 20).into_iter().map(|id| order(id).root()));
    let fails = |root: &Key| db.scan_tree(root).unwrap().any(|found| found.is_err());
    let failing = BTreeSet::from_iter((1..=COUNT).map(|id| order(id).root()).filter(fails));
    // The group before a loss may have had more.
    assert!(failing.is_superset(&roots) && failing.len() <= roots.len() + 3 && roots.len() > 10);
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    n: i64,
}

impl Model for Order {
    const KIND: &str = "Order";
}

#[test]
fn a_lost_key_that_is_put_saved_or_deleted_is_known_again_and_its_indexes_follow() {
    for is_set_aside_first in [false, true] {
        let (disk, db, _) =
            damaged(1, |db| db.create_index(Index::new("Order", ["n"]).unique()).unwrap());
        let lost =
            Vec::from_iter(lost_ids(&disk.options().read_only(true).open(STORE).unwrap(), 1));
        let [put, saved, saved_within, deleted, left] = std::array::from_fn(|place| lost[place]);
        if is_set_aside_first {
            db.scrub().unwrap();
        }
        db.put(&order(put), &numbered(-1)).unwrap();
        db.save(&order(saved), &Order { n: saved }).unwrap();
        db.transact(|tx| tx.save(&order(saved_within), &Order { n: -3 })).unwrap();
        db.delete(&order(deleted)).unwrap();
        bounds(db.insert(&order(left), &numbered(-4)));
        bounds(db.put(&order(5000), &numbered(left)));
        db.put(&order(5000), &numbered(deleted)).unwrap();

        db.compact().and_then(|()| db.close()).unwrap();
        let db = disk.options().open(STORE).unwrap();
        let numbers = [put, saved, saved_within, deleted].map(|id| number(&db, &order(id)));
        assert_eq!(numbers, [Some(-1), Some(saved), Some(-3), None]);
        let with = |n| Query::kind("Order").filter("n", Op::Eq, n);
        let counts =
            [put, saved, saved_within, deleted, left, -1].map(|n| db.count(with(n)).unwrap());
        assert_eq!(counts, [0, 1, 0, 1, 1, 1]);
        assert!(bounds(db.query(with(left)).unwrap().next().unwrap()).contains(&order(left)));
        assert_eq!(
            keys(db.query(Query::kind("Order").filter("__key__", Op::Eq, order(put)))).len(),
            1
        );
    }
}

#[test]
fn fresh_ids_are_put_amid_a_loss_that_rules_out_no_key() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.flush().unwrap();
    db.put_many([(key("A:1"), sized(5).with("text", "needle")), (key("Z:1"), numbered(1))])
        .unwrap();
    db.flush().unwrap();
    disk.truncate(find_in_files(&disk, ".seg", b"needle").0, 0);
    for _ in 0..2 {
        let fresh = Key::incomplete("M").unwrap();
        for put in [db.put(&fresh, &numbered(2)), db.transact(|tx| tx.put(&fresh, &numbered(2)))] {
            assert_eq!(number(&db, &put.unwrap()), Some(2));
        }
        assert_eq!(bounds(db.get(&key("M:1"))).to_string(), "A:1 to Z:1");
        db.scrub().unwrap();
    }
}

#[test]
fn deleting_the_trees_of_a_loss_ends_it() {
    let (disk, db, path) = damaged(1, |db| db.create_index(Index::new("Order", ["n"])).unwrap());
    let lost = lost_ids(&disk.options().read_only(true).open(STORE).unwrap(), 1);
    let roots = BTreeSet::from_iter(lost.into_iter().map(|id| order(id).root()));
    for root in &roots {
        db.delete_tree(root).unwrap();
        assert!(keys(db.scan_tree(root)).is_empty());
    }
    // What is left are the gaps between those trees, where no tag has a key.
    assert!(
        (1..=COUNT)
            .all(|id| db.get(&order(id)).unwrap().is_some() != roots.contains(&order(id).root()))
    );
    let rest = COUNT as u64 - 10 * roots.len() as u64;
    assert_eq!(db.count(Query::kind("Order").filter("n", Op::Gt, 0)).unwrap(), rest);
    assert!(disk.files(STORE).keys().any(|name| path.ends_with(name)));

    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.create_index(Index::new("B", ["n"])).unwrap();
    db.put_many((1..=COUNT).map(|id| (key(&format!("A:1/B:{id}")), entity(id, "new").1))).unwrap();
    db.flush().unwrap();
    let path = wipe(&disk, find_in_files(&disk, ".seg", b"<new 401>"));
    db.delete_tree(&key("A:1")).unwrap();
    assert!(keys(db.scan(..)).is_empty() && check_indexes(&db).unwrap().is_empty());
    assert!(
        db.stats().unwrap().health == Health::Healthy
            && disk.files(STORE).keys().all(|it| !path.ends_with(it))
    );
}

#[test]
fn deleting_a_kind_takes_all_that_can_be_read_and_then_tells_of_the_rest() {
    let (_, db, _) = damaged(1, |_| {});
    bounds(db.delete_kind("", "Order"));
    assert!((1..=COUNT).all(|id| db.get(&order(id)).unwrap().is_none()));
    assert_eq!(db.delete_kind("", "Product").unwrap(), 1);
}

#[test]
fn an_index_that_is_built_after_a_loss_never_leaves_the_lost_out_unnoticed() {
    let (_, db, _) = damaged(1, |_| {});
    db.create_indexes([Index::new("Order", ["n"]), Index::new("Product", ["n"])]).unwrap();
    let with = |kind, n| Query::kind(kind).filter("n", Op::Eq, n);
    bounds(db.count(with("Order", 401)));
    assert_eq!(db.count(with("Order", 5).ancestor(&order(5).root())).unwrap(), 1);
    assert_eq!(db.explain(with("Product", 1)).unwrap().index_entries_read, 1);
}

#[test]
fn a_query_that_meets_lost_index_entries_does_without_and_the_index_is_rebuilt() {
    let texts = || Query::kind("Order").filter("text", Op::Gt, "<");
    let sorted = || {
        let mut all =
            Vec::from_iter((1..=COUNT).map(|id| (format!("<old {id}>"), order(id).to_string())));
        all.sort();
        Vec::from_iter(all.into_iter().map(|(_, key)| key))
    };
    let meetings: [&dyn Fn(&Db); 6] = [
        &|db| assert_eq!(keys(db.query(texts().order_by("text"))), sorted()),
        &|db| {
            assert_eq!(
                keys(db.query(texts().order_by("text").offset(100).limit(800))),
                sorted()[100..900]
            )
        },
        &|db| assert_eq!(db.count(texts()).unwrap(), COUNT as u64),
        &|db| {
            assert_eq!(db.change(texts(), &Change::new().set("seen", true)).unwrap(), COUNT as u64)
        },
        &|db| {
            assert!(matches!(
                db.put(&order(5000), &entity(500, "old").1),
                Err(Error::Duplicate { .. })
            ))
        },
        &|db| db.scrub().unwrap(),
    ];
    for meet in meetings {
        let disk = SimDisk::new(1);
        let db = disk.options().segment_bytes(200_000).open(STORE).unwrap();
        db.create_index(Index::new("Order", ["text"]).unique()).unwrap();
        db.put_many((1..=COUNT).map(|id| entity(id, "old"))).and_then(|_| db.flush()).unwrap();
        let path = wipe(&disk, find_in_files(&disk, ".seg", b"500>\0"));
        meet(&db);
        while db.compaction_step().unwrap() {}
        assert_eq!(keys(db.query(texts().order_by("text"))), sorted());
        db.wait_for_indexes().unwrap();
        assert!(
            db.indexes().unwrap()[0].state == IndexState::Ready
                && check_indexes(&db).unwrap().is_empty()
        );
        assert_eq!(db.explain(texts().order_by("text").limit(3)).unwrap().entities_read, 3);
        let stats = db.stats().unwrap();
        assert_eq!((stats.health, stats.healings, stats.lost_ranges), (Health::Healthy, 1, 0));
        assert!(disk.files(STORE).keys().all(|name| !path.ends_with(name)));
    }
}

#[test]
fn an_index_is_rebuilt_once_though_its_loss_claims_every_later_id() {
    let disk = SimDisk::new(1);
    let db = disk.options().segment_bytes(200_000).open(STORE).unwrap();
    db.create_index(Index::new("Order", ["text"])).unwrap();
    db.put_many((1..=COUNT).map(|id| entity(id, "old"))).and_then(|_| db.flush()).unwrap();
    wipe(&disk, find_in_files(&disk, ".seg", b"500>\0"));
    db.count(Query::kind("Order").filter("text", Op::Gt, "<")).unwrap();
    while db.compaction_step().unwrap() {}
    disk.kill(db);

    let mut manifest = manifest(&disk);
    manifest.damage.losses[0].ranges.last_mut().unwrap().end = vec![space::INDEXES + 1];
    disk.set_file(format!("{STORE}/MANIFEST"), Some(manifest.encode(manifest.runs[0][0].salt)));
    disk.set_file(format!("{STORE}/MANIFEST.copy"), None);

    let db = disk.options().open(STORE).unwrap();
    assert!((0..50).any(|_| !db.indexing_step().unwrap()), "the work has no end");
    assert_eq!(db.indexes().unwrap()[0].state, IndexState::Ready);
    assert!(check_indexes(&db).unwrap().is_empty() && db.stats().unwrap().lost_ranges == 0);
}

#[test]
fn the_stores_own_records_are_written_again_from_memory() {
    let disk = SimDisk::new(1);
    let db = disk.options().rules(Rules::Classic).open(STORE).unwrap();
    db.create_index(Index::new("A", ["n"])).unwrap();
    db.reserve_ids(1..=1 << 51).and_then(|()| db.flush()).unwrap();
    disk.truncate(format!("{STORE}/{}.seg", manifest(&disk).runs[0][0].number), 0);
    assert_says(disk.fork().options().open(STORE), "own records are lost");

    db.scrub().unwrap();
    disk.kill(db);
    let db = disk.options().open(STORE).unwrap();
    assert_eq!((db.settings().unwrap().rules, db.indexes().unwrap().len()), (Rules::Classic, 1));
    assert!(db.put(&Key::incomplete("A").unwrap(), &numbered(1)).unwrap().as_id() > Some(1 << 51));
}

#[test]
fn a_backup_has_all_else_and_knows_what_it_lacks() {
    let (disk, db, _) = damaged(5, |_| {});
    let reader = disk.options().read_only(true).open(STORE).unwrap();
    let mut lost = lost_ids(&reader, 5);
    let deleted = lost.pop_first().unwrap();
    db.delete(&order(deleted)).unwrap();
    bounds(reader.backup("/before"));
    db.scrub().unwrap();
    bounds(db.backup("/after"));
    for path in ["/before", "/after"] {
        let copy = disk.options().open(path).unwrap();
        assert!(copy.get(&order(deleted)).unwrap().is_none());
        copy.put_many([entity(deleted, "new")]).unwrap();
        assert_eq!(lost_ids(&copy, 5), lost);
    }
}

#[test]
fn an_error_names_no_key_of_another_namespace() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.flush().unwrap();
    db.put_many(
        ["one::A:1", "own::A:1", "two::A:1"]
            .map(|text| (key(text), numbered(1).with("text", "needle"))),
    )
    .unwrap();
    db.flush().unwrap();
    disk.truncate(find_in_files(&disk, ".seg", b"needle").0, 0);
    let own = db.in_namespace("own").unwrap();
    let open = KeyBounds { first: None, last: None };
    assert!(
        bounds(own.get(&key("A:1"))) == open
            && bounds(own.scan(..).unwrap().next().unwrap()) == open
    );
    assert_eq!(bounds(db.scan(..).unwrap().next().unwrap()).to_string(), "one::A:1 to two::A:1");
}

#[test]
fn a_read_only_handle_that_needs_the_lost_ledger_changes_no_file() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    db.flush().unwrap();
    db.put(&Key::incomplete("A").unwrap(), &numbered(1)).and_then(|_| db.flush()).unwrap();
    disk.kill(db);
    let (path, offset) = find_in_files(&disk, ".seg", b"withheld");
    // Its parity is the same page.
    [offset, offset + 2 * 4096].into_iter().for_each(|offset| disk.corrupt(&path, offset, &[1]));
    let before = disk.changes();
    for is_exclusive in [false, true] {
        let reader = disk.options().read_only(true).exclusive(is_exclusive).open(STORE).unwrap();
        assert!(matches!(reader.reserve_ids(1..=2), Err(Error::ReadOnly)));
    }
    assert_eq!(disk.changes(), before);
}

#[test]
fn the_manifest_grows_little_with_each_lost_tree_that_is_deleted() {
    let disk = SimDisk::new(1);
    let db = disk.options().open(STORE).unwrap();
    let root = |id| Key::id("A", id).unwrap();
    db.put_many((1..=3000).map(|id| (root(id), numbered(id).with("text", format!("<{id}>")))))
        .unwrap();
    db.flush().unwrap();
    wipe(&disk, find_in_files(&disk, ".seg", b"<1000>"));
    db.scrub().unwrap();
    let lost = Vec::from_iter((1..=3000).map(root).filter(|key| db.get(key).is_err()));
    let size = || disk.files(STORE)["MANIFEST"].len();
    let before = size();
    lost[..100].iter().for_each(|key| _ = db.delete_tree(key).unwrap());
    assert!(lost.len() > 300 && size() < before + 100 * 40);
    db.close().unwrap();
    let db = disk.options().open(STORE).unwrap();
    assert!(
        (1..=3000).map(root).filter(|key| db.get(key).is_err()).eq(lost[100..].iter().cloned())
    );
}

#[test]
fn a_snapshot_from_before_a_takeover_knows_of_a_loss_that_has_since_been_deleted() {
    let disk = SimDisk::new(1);
    let process = disk.spawn();
    let owner = process.options().write_buffer_bytes(1000).open(STORE).unwrap();
    owner.flush().unwrap();
    let child = |root, id| key(&format!("A:{root}/B:{id}"));
    owner.put_many((1..=COUNT).map(|id| (child(1 + id / 900, id), entity(id, "new").1))).unwrap();
    owner.flush().unwrap();
    let guest = disk.options().open(STORE).unwrap();
    let early = guest.snapshot().unwrap();
    // That clips the segment.
    owner.delete_tree(&key("A:1")).unwrap();
    process.die();
    guest.idle_step().unwrap();
    wipe(&disk, find_in_files(&disk, ".seg", b"<new 401>"));
    guest.backup("/copy").unwrap();
    assert!(bounds(early.get(&child(1, 401))).contains(&child(1, 401)));
}
