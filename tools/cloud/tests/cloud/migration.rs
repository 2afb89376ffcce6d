//! Copies between a local store and Datastore.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use kindred_cloud::migrate::{Migration, Outcome, Progress, Stage};
use kindred_cloud::{Result, Store};
use kindred_db::{Collation, Db, Index, Key, Properties, Query};
use kindred_format::entity::quantity::{DECIMAL, marked};
use kindred_wire::Code;

use crate::fixtures::*;
use crate::proxy::{self, Fault};

const NAMESPACES: [&str; 2] = ["", "tenant"];

fn entity(id: i64, n: i64) -> (Key, Properties) {
    let key = Key::id("A", id).unwrap().in_namespace(NAMESPACES[id as usize % 2]).unwrap();
    (key, with_n(n).with("price", marked("9.50", DECIMAL)))
}

fn filled(count: i64) -> (Db, Store) {
    let db = local(Collation::Natural);
    db.put_many((1..=count).map(|id| entity(id, 0))).unwrap();
    (db.clone(), db.into())
}

fn between<'a>(source: &'a Store, destination: &'a Store) -> Migration<'a> {
    let (replaces, drops_constraints) = (false, false);
    Migration {
        source,
        destination,
        namespaces: &[],
        stop: None,
        replaces,
        drops_constraints,
        rate: None,
        report: &drop,
    }
}

fn everything(store: &Store) -> Vec<(Key, Properties)> {
    let of =
        |namespace| contents(store.query(Query::kindless().namespace(namespace)).unwrap()).unwrap();
    NAMESPACES.into_iter().flat_map(of).collect()
}

#[track_caller]
fn assert_fails(outcome: Result<Outcome>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_live_store_arrives_exactly_through_a_faulty_network_and_comes_back() {
    for service in Service::all() {
        let ((db, source), mut rng) = (filled(3000), fastrand::Rng::with_seed(2));
        let choose = move |_: &str| (rng.u8(..6) == 0).then(|| Fault::random(&mut rng));
        let (destination, direct) =
            (proxy::open(&service, Duration::from_secs(60), choose), service.open(""));
        let (has_caught_up, stop, late) =
            (AtomicBool::new(false), AtomicBool::new(false), key("Late:1"));
        let report = |progress| match progress {
            Progress::CaughtUp => has_caught_up.store(true, Ordering::Relaxed),
            // The comparison must not see what programs write after the switch.
            Progress::Switched => drop(direct.put(&late, &with_n(1)).unwrap()),
            Progress::Walked { .. } => {}
        };
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                let (mut rng, mut writes_left) = (fastrand::Rng::with_seed(3), 300);
                while writes_left > 0 {
                    let (key, properties) = entity(rng.i64(1..3300), rng.i64(..));
                    if rng.u8(..4) == 0 {
                        db.delete(&key)
                    } else {
                        db.put(&key, &properties).map(drop)
                    }
                    .unwrap();
                    writes_left -= usize::from(has_caught_up.load(Ordering::Relaxed));
                    thread::sleep(Duration::from_millis(2));
                }
                stop.store(true, Ordering::Relaxed);
            });
            let outcome =
                Migration { stop: Some(&stop), report: &report, ..between(&source, &destination) }
                    .run();
            has_caught_up.store(true, Ordering::Relaxed);
            outcome.unwrap()
        });
        direct.delete(&late).unwrap();
        let wanted = everything(&source);
        assert!(
            everything(&direct) == wanted
                && outcome.entities == wanted.len() as u64
                && outcome.deleted > 0
        );

        let (back, namespaces) =
            (Store::from(local(Collation::Natural)), NAMESPACES.map(String::from));
        let is_listing = service.name == "kindred serve";
        Migration {
            namespaces: if is_listing { &[] } else { &namespaces },
            ..between(&destination, &back)
        }
        .run()
        .unwrap();
        assert!(contents(back.local().unwrap().scan(..).unwrap()).unwrap() == wanted);
    }
}

#[test]
fn one_that_was_cut_short_writes_only_what_is_left_or_has_changed() {
    let (service, (db, source)) = (Service::served(), filled(6000));
    let commits = AtomicUsize::new(0);
    let cut = move |method: &str| {
        let is_late = method == "commit" && commits.fetch_add(1, Ordering::Relaxed) > 8;
        is_late.then_some(Fault::Refuse(Code::PermissionDenied, "cut"))
    };
    assert_fails(
        between(&source, &proxy::open(&service, Duration::from_secs(60), cut)).run(),
        "cut",
    );
    let destination = service.open("");
    let copied = everything(&destination);
    assert!((500..6000).contains(&copied.len()));
    db.delete(&copied[0].0).unwrap();
    db.put(&copied[1].0, &with_n(1)).unwrap();
    assert_fails(between(&filled(1).1, &destination).run(), "--replace");
    let written = 6001 - copied.len() as u64;
    assert_eq!(
        between(&source, &destination).run().unwrap(),
        Outcome { entities: 5999, written, deleted: 1 }
    );
    assert!(everything(&destination) == everything(&source));

    // Once it has finished, what the destination has is no longer the migration's to change.
    destination.put(&key("Later:1"), &with_n(1)).unwrap();
    assert_fails(between(&source, &destination).run(), "--replace");
    let replaced = Migration { replaces: true, ..between(&source, &destination) }.run();
    assert_eq!(replaced.unwrap(), Outcome { entities: 5999, written: 0, deleted: 1 });
}

#[test]
fn nothing_is_written_if_anything_would_be_refused_or_left_behind() {
    let (service, (db, source)) = (Service::served(), filled(10));
    let destination = service.open("");
    db.put(&key("Z:huge"), &Properties::new().with("text", "x".repeat(2 << 20))).unwrap();
    assert_fails(
        between(&source, &destination).run(),
        "1 of the 11 entities: (1) not on Datastore: Z:huge",
    );
    db.delete(&key("Z:huge")).unwrap();
    let in_the_way =
        db.put(&key("A:1").in_namespace("kindred-notes").unwrap(), &with_n(1)).unwrap();
    assert_fails(between(&source, &destination).run(), "Kindred's own");
    db.delete(&in_the_way).unwrap();
    let empty = Store::from(local(Collation::Natural));
    assert_fails(Migration { replaces: true, ..between(&empty, &source) }.run(), "no entities");
    db.create_index(Index::new("B", ["n"]).unique()).unwrap();
    assert_fails(between(&source, &destination).run(), "--force");
    assert_eq!(everything(&destination), []);
    assert_eq!(
        Migration { drops_constraints: true, ..between(&source, &destination) }
            .run()
            .unwrap()
            .entities,
        10
    );
}

#[test]
fn the_comparison_finds_a_stray_write_to_either_side() {
    for (is_to_source, words) in [(true, "still being written to"), (false, "1 entities differ")] {
        let (service, (_, source)) = (Service::served(), filled(10));
        let destination = service.open("");
        let report = |progress| {
            if let Progress::Walked { stage: Stage::Comparing, .. } = progress {
                let (key, properties) = entity(9, 1);
                if is_to_source { &source } else { &destination }.put(&key, &properties).unwrap();
            }
        };
        assert_fails(Migration { report: &report, ..between(&source, &destination) }.run(), words);
        assert_eq!(
            between(&source, &destination).run().unwrap(),
            Outcome { entities: 10, written: 1, deleted: 0 }
        );
    }
}

#[test]
fn the_collation_goes_along_and_the_ids_are_reserved() {
    let (service, source) = (Service::served(), Store::from(local(Collation::Datastore)));
    source.put_many([(key("A:1"), with_n(1)), (key("A:2"), Properties::new())]).unwrap();
    let reservations = std::sync::Arc::new(AtomicUsize::new(0));
    let counted = std::sync::Arc::clone(&reservations);
    let count = move |method: &str| {
        counted.fetch_add(usize::from(method == "reserveIds"), Ordering::Relaxed);
        None
    };
    between(&source, &proxy::open(&service, Duration::from_secs(60), count)).run().unwrap();
    assert_eq!(reservations.load(Ordering::Relaxed), 1);
    let found =
        |suffix| service.open(suffix).query(Query::kind("A").order_by("n")).unwrap().count();
    assert_eq!([found(""), found("?collation=natural")], [1, 2]);
}

#[test]
fn after_the_switch_no_rerun_undoes_what_programs_have_written() {
    let (service, (_, source)) = (Service::served(), filled(10));
    let (destination, stop) = (service.open(""), AtomicBool::new(true));
    let report = |progress| {
        if progress == Progress::Switched {
            // The second makes this run fail.
            [&destination, &source]
                .iter()
                .for_each(|store| drop(store.put(&Key::incomplete("B").unwrap(), &with_n(1))));
        }
    };
    assert_fails(
        Migration { stop: Some(&stop), report: &report, ..between(&source, &destination) }.run(),
        "if no program",
    );
    assert_fails(between(&source, &destination).run(), "the destination has entities");
    assert_eq!(destination.count(Query::kind("B")).unwrap(), 1);
}

#[test]
fn entities_that_are_there_already_get_their_notes() {
    let (service, source) = (Service::served(), Store::from(local(Collation::Natural)));
    let hidden = Properties::new().with("n", kindred_db::Property::unindexed(1));
    let earlier = service.open("");
    [&source, &earlier].iter().for_each(|store| drop(store.put(&key("A:1"), &hidden).unwrap()));
    let notes = earlier.query(Query::kindless().namespace("kindred-notes")).unwrap().keys();
    earlier.delete_many(notes.map(Result::unwrap)).unwrap();
    let destination = service.open("");
    assert_eq!(
        Migration { replaces: true, ..between(&source, &destination) }.run().unwrap().written,
        0
    );
    assert_eq!(destination.count(Query::kind("A").filter("n", kindred_db::Op::Eq, 1)).unwrap(), 1);
    assert_eq!(destination.count(Query::kind("__namespace__")).unwrap(), 1);
}
