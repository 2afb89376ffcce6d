//! Whatever the network does, nothing is lost or done twice.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use kindred_cloud::{Error, Store};
use kindred_db::{Key, Op, Query, Remedy};
use kindred_wire::Code;

use crate::fixtures::*;
use crate::proxy::{self, Fault};

const MINUTE: Duration = Duration::from_secs(60);

/// A store whose first `count` calls of `method` meet `fault`, and how many calls of it there have been.
fn failing(
    service: &Service,
    method: &'static str,
    fault: Fault,
    count: usize,
) -> (Store, impl Fn() -> usize + use<>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let (counted, timeout) = (
        Arc::clone(&calls),
        if let Fault::HoldAnswer = fault { Duration::from_secs(2) } else { MINUTE },
    );
    let choose = move |own: &str| {
        (own == method && counted.fetch_add(1, Ordering::Relaxed) < count).then_some(fault)
    };
    (proxy::open(service, timeout, choose), move || calls.load(Ordering::Relaxed))
}

#[test]
fn a_commit_whose_answer_is_lost_is_sent_once_and_reported_as_unknown() {
    let service = Service::served();
    let direct = service.open("");
    let in_doubt = [Code::Unavailable, Code::DeadlineExceeded, Code::Internal, Code::Unknown]
        .map(Fault::ReplaceAnswer);
    for fault in in_doubt.into_iter().chain([
        Fault::LoseAnswer,
        Fault::CutAnswer,
        Fault::BadGateway,
        Fault::HoldAnswer,
    ]) {
        for is_transaction in [false, true] {
            let (store, commits) = failing(&service, "commit", fault, 1);
            let (fresh, before) =
                (Key::incomplete("A").unwrap(), direct.count(Query::kind("A")).unwrap());
            let outcome = match is_transaction {
                true => store.transact(|tx| {
                    tx.get(&key("B:1")).and_then(|_| tx.put(&fresh, &Default::default()))
                }),
                false => store.put(&fresh, &Default::default()),
            };
            let error = outcome.unwrap_err();
            assert!(
                matches!(error, Error::OutcomeUnknown { .. }) && error.remedy() == Remedy::Check,
                "{fault:?}: {error}"
            );
            assert_eq!(
                (commits(), direct.count(Query::kind("A")).unwrap()),
                (1, before + 1),
                "{fault:?}"
            );
        }
    }
}

#[test]
fn each_status_is_retried_as_google_advises() {
    let service = Service::served();
    for (method, code, calls, succeeds) in [
        ("commit", Code::Aborted, 4, true),
        ("commit", Code::ResourceExhausted, 4, true),
        ("commit", Code::PermissionDenied, 1, false),
        ("runQuery", Code::Unavailable, 4, true),
        ("runQuery", Code::DeadlineExceeded, 4, true),
        ("runQuery", Code::Internal, 2, false),
        ("runQuery", Code::InvalidArgument, 1, false),
        ("runQuery", Code::Unauthenticated, 1, false),
    ] {
        let (store, made) = failing(&service, method, Fault::Refuse(code, "no"), 3);
        let outcome = store.delete(&key("A:1")).and_then(|()| store.query(Query::kind("A")));
        assert_eq!((made(), outcome.is_ok()), (calls, succeeds), "{method}, {code:?}");
        assert!(outcome.err().is_none_or(
            |it| matches!(it, Error::Service { status, .. } if status == code.as_str_name())
        ));
    }
    let never = |method: &str| (method == "runQuery").then_some(Fault::LoseRequest);
    let error =
        proxy::open(&service, Duration::from_secs(1), never).query(Query::kind("A")).unwrap_err();
    assert_eq!(error.remedy(), Remedy::Retry);
}

#[test]
fn a_transaction_is_run_again_though_its_own_error_hides_an_aborted_read() {
    let service = Service::served();
    let (store, _) = failing(&service, "runQuery", Fault::Refuse(Code::Aborted, "contention"), 2);
    let mut runs = 0;
    let outcome = store.transact(|tx| {
        runs += 1;
        tx.query(Query::kind("A")).map(drop).map_err(|_| Error::Closed)
    });
    assert!(outcome.is_ok() && runs == 3);
}

#[test]
fn a_missing_index_gives_its_entry() {
    let service = Service::served();
    let store = service.open("");
    store.put(&key("A:1"), &with_n(1).with("status", "open")).unwrap();
    let mut queries = 0;
    // The first two look at the ends of a built-in index.
    let store = proxy::open(&service, MINUTE, move |method| {
        queries += usize::from(method == "runQuery");
        (queries == 3)
            .then_some(Fault::Refuse(Code::FailedPrecondition, "no matching index found."))
    });
    let query =
        Query::kind("A").ancestor(&key("A:1")).filter("status", Op::Eq, "open").order_by_desc("n");
    let error = store.query(query).unwrap_err();
    let entry = "- kind: A\n  ancestor: yes\n  properties:\n  - name: status\n  - name: \"n\"\n    direction: desc\n";
    assert!(
        matches!(error, Error::MissingIndex { .. }) && error.to_string().contains(entry),
        "{error}"
    );
}

#[test]
fn random_faults_lose_and_double_nothing() {
    for service in Service::all() {
        let (direct, mut rng) = (service.open(""), fastrand::Rng::with_seed(1));
        let counter = direct.put(&key("Counter:1"), &with_n(0)).unwrap();
        let store = proxy::open(&service, MINUTE, move |_| {
            (rng.u8(..5) == 0).then(|| Fault::random(&mut rng))
        });
        // Each call leaves a receipt under a fresh id, so one that is applied twice leaves two.
        let call = |number: i64| {
            let receipt = Key::incomplete("Receipt").unwrap();
            let outcome = match number % 2 {
                0 => store.put(&receipt, &with_n(number)),
                _ => store.transact(|tx| {
                    let count = tx.get(&counter)?.unwrap().get_i64("n").unwrap();
                    tx.put(&counter, &with_n(count + 1))?;
                    tx.put(&receipt, &with_n(number))
                }),
            };
            assert!(matches!(outcome, Ok(_) | Err(Error::OutcomeUnknown { .. })), "{outcome:?}");
            (number, outcome.is_ok())
        };
        let outcomes: Vec<(i64, bool)> = thread::scope(|scope| {
            // Google's emulator takes seconds over each conflict.
            let share = if service.name == "kindred serve" { 50 } else { 150 };
            let work =
                |first: i64| scope.spawn(move || Vec::from_iter((first..first + share).map(call)));
            let workers = Vec::from_iter((0..150).step_by(share as usize).map(work));
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
        });
        let receipts =
            contents(direct.query(Query::kind("Receipt").order_by("n")).unwrap()).unwrap();
        let numbers =
            BTreeSet::from_iter(receipts.iter().map(|(_, receipt)| receipt.get_i64("n").unwrap()));
        assert_eq!(numbers.len(), receipts.len());
        assert!(outcomes.iter().all(|(number, is_ok)| !is_ok || numbers.contains(number)));
        let unknown =
            Vec::from_iter(outcomes.iter().filter(|it| !it.1).map(|it| numbers.contains(&it.0)));
        assert!(unknown.contains(&true), "no answer was lost");
        let increments = numbers.iter().filter(|number| *number % 2 == 1).count();
        assert_eq!(store.get(&counter).unwrap().unwrap().get_i64("n"), Some(increments as i64));
        for _ in 0..10 {
            assert!(
                contents(store.query(Query::kind("Receipt").order_by("n")).unwrap()).unwrap()
                    == receipts
            );
        }
    }
}
