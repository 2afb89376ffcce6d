//! `UPDATE` and `DELETE`, and the queries in transactions that they are built on.

use kindred_db::{
    Change, Db, Gql, Index, Key, Op, Properties, Property, Query, Timestamp, Transaction, Value,
};

use crate::fixtures::*;

fn run(db: &Db, text: &str) -> kindred_db::Result<u64> {
    let statement = Gql::new(text).parse()?;
    db.change(&statement.query, &statement.change.expect("it is a change"))
}

#[test]
fn a_change_is_made_to_all_its_entities_or_none_under_either_rules() {
    under_both_rules(|db| {
        db.put_many([1, 2, i64::MAX].map(|n| (Key::id("A", n).unwrap(), numbered(n)))).unwrap();
        assert_says(run(&db, "UPDATE A SET n = n + 1"), "`n` of A:9223372036854775807");
        assert_says(run(&db, "UPDATE A SET n = 1 / (n - 2)"), "divides by zero");
        assert_says(run(&db, "UPDATE A SET n = n + 'x'"), "takes numbers");
        assert_says(run(&db, "UPDATE A SET n = 1, n = 2"), "set twice");
        assert_says(run(&db, "UPDATE A SET __key__ = 1"), "no property");
        assert_says(run(&db, "UPDATE A SET n = __key__"), "no property");
        assert_says(run(&db, "DELETE FROM __kind__"), "cannot be changed");
        assert_says(db.change(Query::kind("A").keys_only(), &Change::delete()), "whole entities");
        assert_eq!(number(&db, &key("A:1")), Some(1));

        assert_eq!(run(&db, "DELETE FROM A ORDER BY n DESC LIMIT 1").unwrap(), 1);
        assert_eq!(run(&db, "UPDATE A SET n = n * 10").unwrap(), 2);
        let all = Vec::from_iter(db.scan(..).unwrap().map(Result::unwrap));
        assert_eq!((all[0].get_i64("n"), all[0].version), (Some(10), all[1].version));
    });
}

#[test]
fn a_property_keeps_its_marks_and_a_path_leads_into_an_embedded_entity() {
    let db = modern();
    let stored =
        Properties::new().with("text", Property::unindexed("a")).with("at", Timestamp::MIN);
    db.put(
        &key("A:1"),
        &stored.with("e", numbered(1).with("old", 1)).with("gone", 1).with("x", 0.5),
    )
    .unwrap();
    let text = "UPDATE A SET text = 'b', at = '1970-01-01', e.n = e.n + 1, e.old = MISSING, f.g = e.n, gone = absent, x = 5";
    run(&db, text).unwrap();
    let expected =
        Properties::new().with("text", Property::unindexed("b")).with("at", Timestamp::default());
    let expected =
        expected.with("x", 5.0).with("e", numbered(2)).with("f", Properties::new().with("g", 1));
    assert_eq!(db.get(&key("A:1")).unwrap().unwrap().properties, expected);
    assert_says(run(&db, "UPDATE A SET text.inner = 1"), "no embedded entity");
    assert_says(
        run(&db, &format!("UPDATE A SET n = {}1", "(".repeat(100_000))),
        "at most 200 terms",
    );
}

#[test]
fn a_double_becomes_a_decimal_only_when_it_is_told_to_and_no_path_leads_through_an_array() {
    let db = modern();
    let stored = Properties::new().with("x", 0.5).with("lines", Value::array([numbered(1)]));
    db.put(&key("A:1"), &stored).unwrap();
    run(&db, "UPDATE A SET x = x + DECIMAL('1.25')").unwrap();
    assert_eq!(db.get(&key("A:1")).unwrap().unwrap().get_f64("x"), Some(1.75));
    run(&db, "UPDATE A SET x = DECIMAL(x)").unwrap();
    assert_eq!(db.get(&key("A:1")).unwrap().unwrap().get_str("x"), Some("1.75"));
    assert_says(run(&db, "UPDATE A SET x = lines.n"), "is an array");
    assert_says(db.sum(Query::kind("A").select(["lines"]), "x"), "select that too");
}

#[test]
fn numbers_that_are_given_for_a_decimal_are_computed_exactly() {
    let (db, key) = (modern(), key("A:1"));
    let stored = Properties::new().with("count", 3).with("double", 0.5);
    for (assignment, expected) in [
        ("n = count * 1.1", Value::from("3.3")),
        ("n = 9007199254740993 + 0.5", "9007199254740993.5".into()),
        ("new = n * (1 - 0.07)", "93.00".into()),
        ("double = count * 1.1", (3.0 * 1.1).into()),
        ("n = 100.00003051757812", "100.00003051757812".into()),
        ("n = 1200.0", "1200".into()),
        ("n = 1e-7", "0.0000001".into()),
        ("n = 1.2345678901234568e+16", "12345678901234568".into()),
        ("double = 100.00003051757812", (100.0 + 1.0 / 32768.0).into()),
    ] {
        db.put(&key, &stored).unwrap();
        run(&db, "UPDATE A SET n = DECIMAL('100')").unwrap();
        run(&db, &format!("UPDATE A SET {assignment}")).unwrap();
        let name = assignment.split(' ').next().unwrap();
        assert_eq!(db.get(&key).unwrap().unwrap().get(name), Some(expected), "{assignment}");
    }
}

#[test]
fn a_limited_query_depends_on_what_the_transactions_own_writes_have_uncovered() {
    for (other, conflicts) in [("A:3", true), ("A:6", false)] {
        let db = modern();
        db.put_many((1..=6).map(|id| (Key::id("A", id).unwrap(), numbered(id)))).unwrap();
        let mut tx = db.begin().unwrap();
        tx.delete(&key("A:1")).unwrap();
        assert_eq!(keys(tx.query(Query::kind("A").offset(1).limit(1))), ["A:3"]);
        db.put(&key(other), &numbered(0)).unwrap();
        assert_eq!(tx.commit().is_err_and(|error| error.is_conflict()), conflicts);
    }
}

#[test]
fn a_query_with_no_ancestor_conflicts_only_if_its_results_change() {
    type Read = fn(&mut Transaction, Query) -> kindred_db::Result<()>;
    let reads: [Read; 3] = [
        |tx, query| tx.count(query).map(drop),
        |tx, query| tx.query(query.keys_only()).map(drop),
        |tx, query| tx.rows(query.group_by(["n"])).map(drop),
    ];
    type Other = fn(&Db) -> kindred_db::Result<()>;
    let others: [(Other, bool); 5] = [
        (|db| db.put(&key("A:3"), &numbered(9)).map(drop), true),
        (|db| db.put(&key("A:2"), &numbered(0)).map(drop), true),
        (|db| db.delete(&key("A:2")).and_then(|()| db.compact()), true),
        (
            |db| db.put_many(["A:1", "B:1", "x::A:5"].map(|it| (key(it), numbered(0)))).map(drop),
            false,
        ),
        (|db| db.create_index(Index::new("A", ["n"])), false),
    ];
    for (read, (other, conflicts)) in
        reads.into_iter().flat_map(|read| others.map(|other| (read, other)))
    {
        let db = modern();
        db.put_many([(key("A:1"), numbered(1)), (key("A:2"), numbered(7))]).unwrap();
        let mut tx = db.begin().unwrap();
        read(&mut tx, Query::kind("A").filter("n", Op::Gt, 5)).unwrap();
        tx.put(&key("Note:1"), &numbered(0)).and_then(|_| other(&db)).unwrap();
        assert_eq!(
            tx.commit().map(drop).map_err(|error| error.is_conflict()),
            if conflicts { Err(true) } else { Ok(()) }
        );
    }
}

#[test]
fn such_a_query_sees_the_transactions_own_writes() {
    let db = modern();
    db.put_many(["A:1", "A:2", "B:1/A:3"].map(|text| (key(text), numbered(1)))).unwrap();
    db.create_index(Index::new("A", ["n"])).unwrap();
    let mut tx = db.begin().unwrap();
    tx.delete(&key("A:1")).and_then(|()| tx.delete_tree(&key("B:1"))).unwrap();
    tx.put(&key("A:4"), &numbered(1)).unwrap();
    let ones = Query::kind("A").filter("n", Op::Eq, 1);
    assert_eq!(keys(tx.query(&ones)), ["A:2", "A:4"]);
    assert_eq!(tx.change(&ones, &Change::new().add("n", 1)).unwrap(), 2);
    db.put(&key("C:1"), &numbered(1)).and_then(|_| tx.commit()).unwrap();
    assert_eq!(db.sum(Query::kind("A"), "n").unwrap(), Value::Integer(4));
}

#[test]
fn racing_transactions_that_count_before_they_add_never_pass_the_limit_and_lose_no_update() {
    let db = modern();
    db.put(&key("Total:1"), &numbered(0)).unwrap();
    let book = || {
        for _ in 0..60 {
            db.transact(|tx| match tx.count(Query::kind("Seat"))? {
                taken @ ..100 => tx.put(&key("Seat"), &numbered(taken as i64)).map(drop),
                _ => Ok(()),
            })?;
            run(&db, "UPDATE Total SET n = n + 1")?;
        }
        Ok::<_, kindred_db::Error>(())
    };
    std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(book)).map(|it| it.join().unwrap().unwrap())
    });
    assert_eq!(db.sum(Query::kind("Seat"), "n").unwrap(), Value::Integer(99 * 100 / 2));
    assert_eq!(number(&db, &key("Total:1")), Some(240));
}
