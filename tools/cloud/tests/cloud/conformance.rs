//! One suite, for a local store, `kindred serve` and Google's emulator.

use std::collections::BTreeSet;
use std::thread;

use kindred_cloud::{Error, Result};
use kindred_db::{
    Aggregate, Change, CommitNumber, Embedded, GeoPoint, Index, Key, KeyFields, Model,
};
use kindred_db::{Op, Properties, Property, Query, Timestamp, Value};
use kindred_format::entity::quantity::{DECIMAL, TIME, marked};
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[test]
fn every_value_comes_back_with_its_type_and_its_marks() {
    everywhere(|store| {
        let long = "é".repeat(751);
        let inner = Properties::new().with("price", marked("0.10", DECIMAL)).with("long", &long);
        let properties = Properties::new()
            .with("null", Value::Null)
            .with("flag", true)
            .with("integers", Value::array([i64::MIN, 0, i64::MAX]))
            .with("doubles", Value::array([f64::NEG_INFINITY, 1.0, f64::NAN, 5e-324]))
            .with("time", "1969-12-31T23:59:59.999999Z".parse::<Timestamp>()?)
            .with("text", "a\0ü")
            .with("blob", Value::blob(vec![0, 255]))
            .with("point", GeoPoint::new(59.9, 10.7)?)
            .with("key", key("A:1/B:b").in_namespace("other")?)
            .with("empty", Value::Array(Vec::new()))
            .with("hidden", Property::unindexed(&long))
            .with("long", &long)
            .with(
                "a b.c",
                Value::array([marked("2026-01-31", TIME), "plain".into(), marked("9.50", DECIMAL)]),
            )
            .with("inner", Embedded { key: Some(key("A:2")), properties: inner });
        let own = key("A:\"1\"/B:-5").in_namespace("tenant")?;
        assert_eq!(store.put(&own, &properties)?, own);
        assert_eq!(store.get(&own)?.unwrap().properties, properties);
        assert_eq!(
            contents(store.query(Query::kindless().namespace("tenant"))?)?,
            [(own, properties)]
        );
        assert_eq!(store.count(Query::kindless())?, 0);
        Ok(())
    });
}

#[test]
fn many_keys_and_large_entities_come_whole_and_in_order() {
    everywhere(|store| {
        let keys = Vec::from_iter((1..=2100).map(|id| Key::id("A", id).unwrap()));
        store.put_many(keys.iter().step_by(2).map(|key| (key, with_n(key.as_id().unwrap()))))?;
        let asked = Vec::from_iter(keys.iter().rev().chain(&keys[..3]));
        let numbers = store.get_many(asked.iter().copied())?.into_iter().map(|it| it?.get_i64("n"));
        assert!(numbers.eq(asked.iter().map(|key| key.as_id().filter(|id| id % 2 == 1))));
        assert!(
            store
                .query(Query::kind("A").keys_only())?
                .keys()
                .map(Result::unwrap)
                .eq(keys.iter().step_by(2).cloned())
        );

        // These do not fit one response.
        let large = Vec::from_iter((1..=8).map(|id| {
            (
                Key::id("B", id).unwrap(),
                with_n(id).with("text", Property::unindexed("x".repeat(900_000))),
            )
        }));
        large.iter().try_for_each(|(key, properties)| store.put(key, properties).map(drop))?;
        assert!(
            contents(store.get_many(large.iter().map(|it| &it.0))?.into_iter().flatten().map(Ok))?
                == large
        );
        assert!(contents(store.query(Query::kind("B"))?)? == large);
        Ok(())
    });
}

#[test]
fn conditional_writes_fail_with_the_same_errors() {
    everywhere(|store| {
        let a = key("A:1");
        // The first write of a property takes another way than the later ones.
        for _ in 0..2 {
            assert!(
                matches!(store.update(&a, &with_n(1)), Err(Error::NotFound { key, .. }) if *key == a)
            );
            store.insert(&a, &with_n(1))?;
            assert!(
                matches!(store.insert(&a, &with_n(2)), Err(Error::AlreadyExists { key, .. }) if *key == a)
            );
            let first = store.get(&a)?.unwrap().version;
            let second = store.put_if_version(&a, &with_n(3), first)?;
            assert!(second > first && store.get(&a)?.unwrap().version == second);
            let late = store.put_if_version(&a, &with_n(4), first);
            assert!(
                matches!(late, Err(Error::VersionMismatch { found, .. }) if found == Some(second))
            );
            assert!(matches!(
                store.delete_if_version(&a, first),
                Err(Error::VersionMismatch { .. })
            ));
            assert_eq!(store.get_or_insert_with(&a, || with_n(5))?.get_i64("n"), Some(3));
            store.delete_if_version(&a, second)?;
            assert!(matches!(
                store.put_if_version(&a, &with_n(6), second),
                Err(Error::VersionMismatch { found: None, .. })
            ));
        }
        assert_eq!(Some(store.get_or_insert_with(&a, || with_n(7))?), store.get(&a)?);
        assert!(matches!(store.get(&Key::incomplete("A")?), Err(Error::UnusableKey { .. })));
        assert!(matches!(
            store.put(&a, &Properties::new().with("__x__", 1)),
            Err(Error::InvalidEntity { .. })
        ));
        Ok(())
    });
}

#[test]
fn a_batch_is_all_or_nothing_and_ids_are_fresh() {
    everywhere(|store| {
        let (a, fresh) = (key("A:1"), key("A:1").child_incomplete("B")?);
        let mut ids = BTreeSet::new();
        for _ in 0..2 {
            let keys = store.put_many([
                (&a, with_n(1)),
                (&fresh, with_n(2)),
                (&a, with_n(3)),
                (&fresh, with_n(4)),
            ])?;
            let numbers =
                store.get_many(&keys)?.into_iter().map(|it| it.unwrap().get_i64("n").unwrap());
            assert!(numbers.eq([3, 2, 3, 4]));
            ids.extend(keys);
        }
        store.reserve_ids(["A:1/B:7", "A:name", "A:-5", "A:9223372036854775807"].map(key))?;
        ids.extend(store.allocate_ids(&fresh, 1200)?);
        assert!(
            ids.len() == 1205 && ids.iter().all(|key| key.starts_with(&a) && key.is_complete())
        );
        let illegal = Properties::new().with("", 1);
        assert!(store.put_many([(key("A:2"), with_n(1)), (key("A:3"), illegal)]).is_err());
        assert_eq!(store.get(&key("A:2"))?, None);
        assert_eq!(store.change(Query::kind("B").ancestor(&a), &Change::delete())?, 4);
        store.delete_many([&a, &a])?;
        assert_eq!(store.put_many::<Key, Properties>([])?, []);
        assert_eq!(store.count(Query::kindless())?, 0);
        Ok(())
    });
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Pet {
    #[serde(skip)]
    key: Option<Key>,
    #[serde(skip)]
    version: Option<CommitNumber>,
    name: String,
    age: Option<u8>,
    story: String,
}

impl Model for Pet {
    const KIND: &str = "Pet";
    const UNINDEXED: &[&str] = &["story"];

    fn key_fields(&mut self) -> KeyFields<'_> {
        KeyFields::new().key(&mut self.key).version(&mut self.version)
    }
}

#[test]
fn a_model_keeps_unknown_properties_and_its_version() {
    everywhere(|store| {
        let mut rex = Pet { name: "Rex".into(), story: "found".into(), ..Pet::default() };
        let own = store.persist(&mut rex)?;
        assert_eq!(store.load(&own)?.as_ref(), Some(&rex));
        store.put(&own, &store.get(&own)?.unwrap().properties.with("tricks", 3))?;
        assert!(matches!(store.persist(&mut rex), Err(Error::VersionMismatch { .. })));
        let mut rex = Pet { age: Some(4), ..store.load(&own)?.unwrap() };
        store.persist(&mut rex)?;
        assert_eq!(store.get(&own)?.unwrap().get_i64("tricks"), Some(3));
        let found =
            store.query(Query::kind("Pet").filter("story", Op::Eq, "found"))?.models::<Pet>();
        assert_eq!(found.collect::<Result<Vec<_>>>()?, [(own.clone(), rex)]);
        let partial =
            store.query(Query::kind("Pet").select(["name"]))?.models::<Pet>().next().unwrap();
        assert!(matches!(partial, Err(Error::Mismatch { .. })));
        assert!(matches!(store.load::<Pet>(&key("Dog:1")), Err(Error::Mismatch { .. })));
        assert!(matches!(
            store.save_existing(&key("Pet:1"), &Pet::default()),
            Err(Error::NotFound { .. })
        ));
        Ok(())
    });
}

#[test]
fn a_transaction_reads_its_own_writes_and_an_error_undoes_them() {
    everywhere(|store| {
        store.put_many((1..=3).map(|n| (Key::id("A", n).unwrap(), with_n(n))))?;
        let by_n = Query::kind("A").order_by_desc("n");
        let numbers = |results| {
            Ok::<_, Error>(Vec::from_iter(
                contents(results)?.iter().flat_map(|it| it.1.get_i64("n")),
            ))
        };
        for commits in [false, true] {
            let outcome = store.transact(|tx| {
                tx.delete(&key("A:1"))?;
                tx.update(&key("A:2"), &with_n(20))?;
                let added = tx.put(&Key::incomplete("A")?, &with_n(10))?;
                assert_eq!(tx.get(&added)?.map(|it| it.version), Some(CommitNumber::ZERO));
                assert_eq!(tx.get(&key("A:1"))?, None);
                assert!(matches!(
                    tx.insert(&key("A:3"), &with_n(0)),
                    Err(Error::AlreadyExists { .. })
                ));
                assert_eq!(numbers(tx.query(&by_n)?)?, [20, 10, 3]);
                assert_eq!(tx.sum(&by_n, "n")?, Value::Integer(33));
                if commits { Ok(()) } else { Err(Error::Closed) }
            });
            assert_eq!(outcome.is_ok(), commits);
            assert_eq!(
                numbers(store.query(&by_n)?)?,
                if commits { [20, 10, 3] } else { [3, 2, 1] }
            );
        }
        assert_eq!(store.change(by_n.clone().limit(2), &Change::new().add("n", 1))?, 2);
        assert_eq!(numbers(store.query(&by_n)?)?, [21, 11, 3]);
        Ok(())
    });
}

#[test]
fn racing_transactions_lose_nothing() {
    everywhere(|store| {
        let counter = store.put(&key("Counter:1"), &with_n(0))?;
        let increment = || {
            store.transact(|tx| {
                let count = tx.get(&counter)?.unwrap().get_i64("n").unwrap();
                tx.put(&counter, &with_n(count + 1))
            })
        };
        thread::scope(|scope| {
            (0..3)
                .for_each(|_| drop(scope.spawn(|| (0..4).for_each(|_| drop(increment().unwrap())))))
        });
        assert_eq!(store.get(&counter)?.unwrap().get_i64("n"), Some(12));
        Ok(())
    });
}

#[test]
fn results_come_from_one_snapshot_and_a_cursor_sees_later_writes() {
    everywhere(|store| {
        store.create_index(Index::new("A", ["n"]))?;
        store.put_many((1..=300).map(|n| (Key::id("A", n).unwrap(), with_n(2 * n))))?;
        let by_n = Query::kind("A").filter("n", Op::Gt, 0.5);
        let mut results = store.query(&by_n)?;
        assert_eq!(results.by_ref().take(2).count(), 2);
        let link = results.cursor().to_string();
        store.delete_many([key("A:2"), key("A:250")])?;
        store.put(&key("A:new"), &with_n(5))?;
        assert!(results.map(|it| it.unwrap().get_i64("n").unwrap()).eq((3..=300).map(|n| 2 * n)));
        let page = store.query(by_n.clone().start_at(link.parse()?).limit(2))?;
        assert_eq!(page.keys().collect::<Result<Vec<_>>>()?, [key("A:new"), key("A:3")]);
        let foreign = store.query(Query::kind("B").start_at(link.parse()?));
        assert!(matches!(foreign, Err(Error::InvalidQuery { .. })));

        let figures = [
            Aggregate::Count,
            Aggregate::CountUpTo(7),
            Aggregate::Sum("n".into()),
            Aggregate::Max("n".into()),
        ];
        assert_eq!(store.aggregate(&by_n, &figures)?, [299, 7, 89_801, 600].map(Value::Integer));
        assert_eq!(store.average(by_n.filter("n", Op::Lt, 6), "n")?, Some(3.5));
        Ok(())
    });
}
