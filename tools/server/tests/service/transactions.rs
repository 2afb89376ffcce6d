//! Isolation, the end of transactions, and reads of the past.

use std::time::{Duration, Instant};

use kindred_db::{Db, Properties, Query, Rules, Timestamp};
use kindred_harness::SimDisk;
use kindred_server::{Datastore, Method};
use kindred_wire::Code;
use serde_json::{Value as Json, json};

use crate::fixtures::*;

fn some_write() -> Json {
    json!([{"upsert": entity("Log:1", json!({}))}])
}

#[test]
fn a_transaction_is_aborted_by_exactly_the_commits_that_change_what_it_has_read() {
    let within = "SELECT * FROM B WHERE __key__ HAS ANCESTOR KEY(A, 1)";
    for (read, written, is_aborted) in [
        ("A:1/B:1", "A:1/B:1", true),
        ("A:1/B:9", "A:1/B:9", true),
        ("A:1/B:1", "A:1/B:2", false),
        (within, "A:1/B:9", true),
        (within, "A:1/C:1", false),
        ("SELECT * FROM B", "A:2/B:1", true),
        ("SELECT * FROM B LIMIT 1", "A:1/B:2", false),
        ("SELECT * FROM B LIMIT 2", "A:1/B:2", true),
        ("SELECT __key__ FROM B OFFSET 5", "A:2/B:1", true),
        ("SELECT * FROM B WHERE n = 1", "A:2/B:1", false),
        ("SELECT COUNT(*) FROM B", "A:2/B:1", true),
        ("SELECT COUNT(*) FROM B", "A:1/B:1", false),
        ("SELECT * FROM __kind__", "C:1", true),
    ] {
        // Another process heeds no locks.
        let disk = SimDisk::new(1);
        let [served, other] =
            [disk.spawn(), disk].map(|process| Served::on(&process, Rules::Modern));
        ["A:1/B:1", "A:1/B:2"].iter().for_each(|path| drop(served.put(path, json!({"n": 1}))));
        let transaction = served.begin();
        let look = || {
            let options = json!({"transaction": transaction});
            if read.starts_with("SELECT") {
                served.gql(read, options)
            } else {
                served.lookup(read, options)
            }
            .unwrap()
        };
        let before = look();
        other.put(written, json!({"n": 2}));
        assert_eq!(look(), before);
        let outcome =
            served.commit(&transaction, some_write()).map(drop).map_err(|fault| fault.code);
        assert_eq!(
            outcome,
            if is_aborted { Err(Code::Aborted) } else { Ok(()) },
            "{read}, then {written}"
        );
        assert_eq!(served.lookup("Log:1", json!({})).unwrap()["found"].is_null(), is_aborted);
    }
}

#[test]
fn racing_transactions_and_transforms_lose_nothing_and_keep_a_rule_that_spans_groups() {
    let served = Served::new();
    served.put("Counter:1", json!({"n": 0}));
    let increment = || {
        let response = served.lookup("Counter:1", json!({"newTransaction": {}}))?;
        let count = &response["found"][0]["entity"]["properties"]["n"]["integerValue"];
        let count: i64 = count.as_str().unwrap().parse().unwrap();
        served.commit(
            &response["transaction"],
            json!([{"update": entity("Counter:1", json!({"n": count + 1}))}]),
        )
    };
    let take_a_seat = || {
        let response =
            served.gql("SELECT COUNT(*) AS n FROM Seat", json!({"newTransaction": {}})).unwrap();
        let is_full = response["batch"]["aggregationResults"][0]["aggregateProperties"]
            == typed(json!({"n": 100}));
        served.commit(
            &response["transaction"],
            if is_full { json!([]) } else { json!([{"insert": entity("Seat", json!({}))}]) },
        )
    };
    let transforms = json!([{"property": "n", "increment": value(json!(1))}]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..50 {
                    for attempt in [&increment as &dyn Fn() -> _, &take_a_seat] {
                        while let Err(fault) = attempt() {
                            assert_eq!(fault.code, Code::Aborted);
                        }
                    }
                    let mutation = json!({"update": {"key": key("Counter:1")}, "propertyMask": {}, "propertyTransforms": transforms});
                    while let Err(fault) = served.write(json!([mutation])) {
                        assert!(fault.message.contains("too much contention"), "{fault}");
                    }
                }
            });
        }
    });
    assert_eq!(served.get("Counter:1"), typed(json!({"n": 400})));
    assert_eq!(served.db.count(kindred_db::Query::kind("Seat")).unwrap(), 100);
}

#[test]
fn a_transaction_that_has_ended_is_refused_but_a_failed_one_can_be_rolled_back() {
    let served = Served::new();
    let rollback =
        |transaction: &Json| served.call(Method::Rollback, json!({"transaction": transaction}));
    let [committed, rolled_back, failed, foreign] = [(); 4].map(|()| served.begin());
    served.commit(&committed, some_write()).unwrap();
    rollback(&rolled_back).unwrap();
    assert_fails(
        served.commit(&failed, json!([{"update": entity("A:1", json!({}))}])),
        Code::NotFound,
        "A:1",
    );
    rollback(&failed).unwrap();
    assert_fails(rollback(&committed), Code::InvalidArgument, "has ended");
    for ended in [committed, rolled_back, failed] {
        assert_fails(served.commit(&ended, json!([])), Code::InvalidArgument, "has ended");
        assert_fails(
            served.lookup("A:1", json!({"transaction": ended})),
            Code::InvalidArgument,
            "has ended",
        );
    }
    let elsewhere = served.call(Method::Commit, json!({"projectId": "q", "transaction": foreign}));
    assert_fails(elsewhere, Code::InvalidArgument, "another project");
    served.commit(&foreign, json!([])).unwrap();
}

#[test]
fn open_transactions_are_bounded_and_expire_when_idle() {
    let served = Served::new();
    let first = served.begin();
    (1..10_000).for_each(|_| drop(served.begin()));
    assert_fails(
        served.call(Method::BeginTransaction, json!({})),
        Code::ResourceExhausted,
        "10000 transactions",
    );
    served.datastore.sweep(Instant::now() + Duration::from_secs(5)).unwrap();
    served.lookup("A:1", json!({"transaction": first})).unwrap();
    served.datastore.sweep(Instant::now() + Duration::from_secs(61)).unwrap();
    assert_fails(served.commit(&first, some_write()), Code::InvalidArgument, "has expired");
    served.commit(&served.begin(), some_write()).unwrap();
}

#[test]
fn a_read_time_gives_the_store_as_it_was_then_until_the_window_has_passed() {
    let served = Served::new();
    let times = [0, 1, 2]
        .map(|n| served.put("A:1", json!({"n": n}))["mutationResults"][0]["updateTime"].clone());
    served.db.compact().unwrap();
    for (n, time) in times.iter().enumerate() {
        assert_eq!(
            properties_found(served.lookup("A:1", json!({"readTime": time}))),
            typed(json!({"n": n}))
        );
        let begun =
            served.lookup("A:1", json!({"newTransaction": {"readOnly": {"readTime": time}}}));
        let transaction = begun.as_ref().unwrap()["transaction"].clone();
        assert_eq!(properties_found(begun), typed(json!({"n": n})));
        assert_fails(served.commit(&transaction, some_write()), Code::InvalidArgument, "read-only");
    }
    assert_fails(
        served.lookup("A:1", json!({"readTime": "9000-01-01T00:00:00Z"})),
        Code::InvalidArgument,
        "future",
    );

    assert!(served.db.stats().unwrap().pinned_bytes > 0);
    served.datastore.sweep(Instant::now() + Duration::from_secs(3601)).unwrap();
    assert_eq!(served.db.stats().unwrap().pinned_bytes, 0);
    assert_fails(
        served.lookup("A:1", json!({"readTime": times[1]})),
        Code::FailedPrecondition,
        "too old",
    );
    assert_eq!(
        properties_found(served.lookup("A:1", json!({"readTime": times[2]}))),
        typed(json!({"n": 2}))
    );
}

#[test]
fn a_transaction_whose_keys_have_passed_to_another_project_is_aborted() {
    let served = Served::new();
    let transaction =
        served.lookup("Log:1", json!({"newTransaction": {}})).unwrap()["transaction"].clone();
    let adopting = json!({"projectId": "q", "mode": "NON_TRANSACTIONAL", "mutations": [{"upsert": entity("A:1", json!({}))}]});
    served.call(Method::Commit, adopting).unwrap();
    served.put("Log:1", json!({"n": 1}));
    assert_fails(served.commit(&transaction, some_write()), Code::Aborted, "adopted");
}

#[test]
fn a_rule_that_spans_groups_holds_between_servers_in_two_processes() {
    let disk = SimDisk::new(1);
    let servers = [disk.spawn(), disk].map(|process| Served::on(&process, Rules::Modern));
    servers[0].put("Log:1", json!({}));
    std::thread::scope(|scope| {
        for (served, first_id) in servers.iter().zip([1000, 2000]) {
            scope.spawn(move || {
                for id in first_id..first_id + 100 {
                    let transaction = served.begin();
                    let found =
                        served.gql("SELECT __key__ FROM Seat", json!({"transaction": transaction}));
                    let taken =
                        found.unwrap()["batch"]["entityResults"].as_array().map_or(0, Vec::len);
                    let seat =
                        json!([{"upsert": entity(&format!("Seat:{id}"), json!({"n": taken}))}]);
                    let outcome = served.commit(&transaction, seat).map_err(|fault| fault.code);
                    assert!(matches!(outcome, Ok(_) | Err(Code::Aborted)), "{outcome:?}");
                }
            });
        }
    });
    let seats = servers[1].db.query(Query::kind("Seat").order_by("n")).unwrap();
    let numbers = Vec::from_iter(seats.map(|seat| seat.unwrap().get_i64("n").unwrap()));
    assert!(
        numbers.len() > 50 && numbers.iter().copied().eq(0..numbers.len() as i64),
        "{numbers:?}"
    );
}

#[test]
fn a_read_time_between_the_commits_of_another_process_is_refused_and_never_answered_wrongly() {
    let folder = tempfile::tempdir().unwrap();
    let [db, other] = [(); 2].map(|()| Db::open(folder.path()).unwrap());
    let served = Served { datastore: Datastore::new(db.clone()).unwrap(), db };
    served.put("A:1", json!({"n": 1}));
    let first = served.get("A:1");
    let before = served.lookup("A:1", json!({})).unwrap()["readTime"].clone();
    let [between, _] = [2, 3].map(|n| {
        other.put(&"A:1".parse().unwrap(), &Properties::new().with("n", n)).unwrap();
        Timestamp::now().to_string()
    });
    let refusal = served.lookup("A:1", json!({"readTime": between})).unwrap_err();
    assert!(
        refusal.code == Code::FailedPrecondition && refusal.message.contains("another process")
    );
    assert_eq!(properties_found(served.lookup("A:1", json!({"readTime": before}))), first);
    assert_eq!(served.get("A:1")["n"]["integerValue"], "3");
}

#[test]
fn a_read_time_from_before_the_server_began_is_read_from_the_history() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path()).unwrap();
    db.configure(&kindred_db::SettingsChange::new().history(Duration::from_secs(3600))).unwrap();
    let times = [1, 2, 3].map(|n| {
        db.put(&"A:1".parse().unwrap(), &Properties::new().with("n", n)).unwrap();
        db.stats().unwrap().last_commit.time().unwrap().to_string()
    });
    db.compact().unwrap();
    let served = Served { datastore: Datastore::new(db.clone()).unwrap(), db };
    for (n, time) in (1..).zip(times) {
        let found = properties_found(served.lookup("A:1", json!({"readTime": time})));
        assert_eq!(found, typed(json!({"n": n})));
    }
    let too_old = served.lookup("A:1", json!({"readTime": "2001-01-01T00:00:00Z"}));
    assert_fails(too_old, Code::FailedPrecondition, "too old");
}
