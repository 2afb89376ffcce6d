//! A handle that is bound to a namespace.

use kindred_db::{Batch, Change, Db, Error, Index, Op, Properties, Query, SettingsChange};

use crate::fixtures::*;

fn tenants(db: &Db) -> Db {
    db.put_many(["A:1", "other::A:1", "own::A:1"].map(|text| (key(text), numbered(1)))).unwrap();
    db.in_namespace("own").unwrap()
}

#[test]
fn a_key_or_a_query_with_no_namespace_means_the_handles_own() {
    for has_transactions in [true, false] {
        let db = open(|options| options.transactions(has_transactions));
        let own = tenants(&db);
        assert_eq!(
            own.put(&key("A:2"), &Properties::new().with("to", key("A:1"))).unwrap(),
            key("own::A:2")
        );
        own.transact(|tx| tx.put(&key("A:3"), &Properties::new().with("to", key("own::A:1"))))
            .unwrap();
        let mut batch = Batch::new();
        ["own::A:4", "A:1/B:1"]
            .into_iter()
            .try_for_each(|text| batch.put(&key(text), &numbered(1)))
            .unwrap();
        own.write(&mut batch).unwrap();

        let all = ["own::A:1", "own::A:1/B:1", "own::A:2", "own::A:3", "own::A:4"];
        assert_eq!(keys(own.scan(..)), all);
        assert_eq!(keys(own.scan(key("A:2")..)), all[2..]);
        assert_eq!(keys(own.snapshot().unwrap().scan_namespace("")), all);
        assert_eq!(
            keys(own.transact(|tx| tx.query(Query::kindless().ancestor(&key("A:1"))))),
            all[..2]
        );
        assert_eq!(
            keys(own.query("SELECT * FROM A WHERE to = KEY(A, 1)".parse::<Query>().unwrap())),
            all[2..4]
        );
        assert_eq!(keys(own.query(Query::kind("__namespace__"))), ["own::__namespace__:own"]);
        assert_eq!(own.namespaces().unwrap(), ["own"]);
        assert_eq!(own.kinds("").unwrap(), ["A", "B"]);
        assert_eq!(own.allocate_ids(&key("A"), 1).unwrap()[0].namespace(), "own");

        assert_eq!(own.delete_tree(&key("A:1")).unwrap(), 2);
        assert_eq!(
            own.change(Query::kind("A").filter("n", Op::Eq, 1), &Change::delete()).unwrap(),
            1
        );
        assert_eq!(own.delete_kind("", "A").unwrap(), 2);
        own.close().unwrap();
        assert_eq!(keys(db.scan(..)), ["A:1", "other::A:1"]);
    }
}

#[test]
fn no_call_reaches_another_namespace() {
    let db = modern();
    let (own, entity) = (tenants(&db), numbered(2));
    let mut outcomes = vec![
        own.in_namespace("other").map(drop),
        own.scan_namespace("other").map(drop),
        own.kinds("other").map(drop),
        own.count(Query::kind("A").namespace("other")).map(drop),
        own.change(Query::kind("A").namespace("other"), &Change::delete()).map(drop),
        own.delete_kind("other", "A").map(drop),
        own.delete_namespace("other").map(drop),
        own.backup("/copy").map(drop),
        own.reserve_ids(1..=i64::MAX),
        own.configure(&SettingsChange::new()).map(drop),
        own.create_index(Index::expiry("A", "n")),
        own.drop_index(&Index::new("A", ["n"])).map(drop),
        own.indexes().map(drop),
    ];
    for foreign in ["other::A:1", r#"project::""::own::A:1"#, r#"""::database::own::A:1"#].map(key)
    {
        let mut batch = Batch::new();
        batch.delete(&foreign).unwrap();
        outcomes.extend([
            own.get(&foreign).map(drop),
            own.snapshot().unwrap().get(&foreign).map(drop),
            own.scan(foreign.clone()..).map(drop),
            own.scan_tree(&foreign).map(drop),
            own.put(&foreign, &entity).map(drop),
            own.delete(&foreign),
            own.delete_tree(&foreign).map(drop),
            own.write(&mut batch).map(drop),
            own.bulk_load([&foreign], |batch, key| batch.delete(key)).map(drop),
            own.transact(|tx| tx.get(&foreign)).map(drop),
            own.transact(|tx| tx.put(&foreign, &entity)).map(drop),
            own.transact(|tx| tx.scan_tree(&foreign)).map(drop),
        ]);
        assert!(own.query(Query::kind("A").ancestor(&foreign)).is_err());
        assert!(own.query(Query::kind("A").partition(foreign.partition())).is_err());
    }
    for (place, outcome) in outcomes.iter().enumerate() {
        assert!(matches!(outcome, Err(Error::OutsideNamespace { .. })), "{place}: {outcome:?}");
    }
    assert!(db.in_namespace("").unwrap().get(&key("own::A:1")).is_err());
    assert_eq!(
        db.scan(..).unwrap().filter(|it| it.as_ref().unwrap().properties == numbered(1)).count(),
        3
    );
}
