//! What the comparison with a naive evaluator does not show: figures, cursors, costs and refusals.

use kindred_db::testing::Plans;
use kindred_db::{Aggregate, Collation, Cursor, Db, Error, Filter, Index, Key, Model, Op};
use kindred_db::{Properties, Property, Query, SettingsChange, Value};
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

/// `A:1`, `A:2` and so on, with these values of `n`.
fn holding(db: Db, values: impl IntoIterator<Item: Into<Property<'static>>>) -> Db {
    let entity = |(id, value)| (Key::id("A", id).unwrap(), Properties::new().with("n", value));
    db.put_many((1..).zip(values).map(entity)).unwrap();
    db
}

fn read(db: &Db, query: &Query) -> u64 {
    let explanation = db.explain(query).unwrap();
    explanation.entities_read + explanation.index_entries_read
}

#[test]
fn the_collations_differ_in_how_types_compare() {
    let values = || [Value::from(2.5), 3.into(), "a".into(), 1.0.into(), Value::Null];
    let above_one = Query::kind("A").filter("n", Op::Gt, 1);
    let natural = holding(classic(), values());
    assert_eq!(keys(natural.query(&above_one)), ["A:1", "A:2"]);
    let datastore = holding(open(|options| options.collation(Collation::Datastore)), values());
    assert_eq!(keys(datastore.query(&above_one)), ["A:2", "A:3", "A:4", "A:1"]);
}

#[test]
fn sums_are_exact_and_stay_integers_while_they_can() {
    let figures = |values: Vec<Value<'static>>| {
        let wanted =
            [Aggregate::Sum("n".into()), Aggregate::Average("n".into()), Aggregate::CountUpTo(2)];
        holding(classic(), values).aggregate(Query::kind("A"), &wanted).unwrap()
    };
    assert_eq!(figures(vec![]), [0.into(), Value::Null, 0.into()]);
    assert_eq!(
        figures(vec![1.into(), Value::Null, Value::array([2, 6])]),
        [Value::from(9), 3.0.into(), 2.into()]
    );
    assert_eq!(figures(vec![i64::MAX.into(), 1.into(), (-2).into()])[0], (i64::MAX - 1).into());
    assert_eq!(figures(vec![i64::MAX.into(), 1.into()])[0], 2f64.powi(63).into());
    assert_eq!(figures(vec![1e100.into(), 1.into(), (-1e100).into()])[0], 1.0.into());
    assert!(figures(vec![1.into(), f64::NAN.into()])[1].as_f64().unwrap().is_nan());
}

#[test]
fn typed_results_go_on_after_an_entity_that_does_not_fit() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct A {
        n: u8,
    }
    impl Model for A {
        const KIND: &str = "A";
    }
    let db = holding(classic(), [1, 1000, 3]);
    let mut models = db.query(Query::kind("A")).unwrap().models::<A>();
    assert_eq!(models.next().unwrap().unwrap(), (key("A:1"), A { n: 1 }));
    assert_says(models.next().unwrap(), "do not match");
    assert_eq!(keys(db.query(Query::kind("A").start_at(models.cursor()))), ["A:3"]);
    assert_eq!(models.count(), 1);
}

#[test]
fn a_cursor_survives_its_result_a_new_index_and_reopening_and_serves_the_reverse_order() {
    let options = kindred_harness::SimDisk::new(1).options();
    let (db, query) =
        (holding(options.open(STORE).unwrap(), [5, 3, 3, 1]), Query::kind("A").order_by("n"));
    let mut first = db.query(query.clone().limit(2)).unwrap();
    assert_eq!(keys(Ok(&mut first)), ["A:4", "A:2"]);
    assert!(first.has_reached_limit());
    let cursor: Cursor = first.cursor().to_string().parse().unwrap();

    db.delete(&key("A:2")).and_then(|()| db.create_index(Index::new("A", ["n"]))).unwrap();
    let db = db.close().and_then(|()| options.open(STORE)).unwrap();
    assert_eq!(keys(db.query(query.clone().start_at(cursor.clone()))), ["A:3", "A:1"]);
    let reverse = Query::kind("A").order_by_desc("n").order_by_desc("__key__");
    assert_eq!(keys(db.query(reverse.start_at(cursor.clone()))), ["A:4"]);

    for other in [Query::kind("A"), Query::kind("B").order_by("n"), query.clone().namespace("x")] {
        assert_says(db.query(other.start_at(cursor.clone())), "from a query with another");
    }
    let text = cursor.to_string();
    for cut in 0..text.len() {
        assert_says(text[..cut].parse::<Cursor>(), "start from the first page");
    }
    db.configure(&SettingsChange::new().collation(Collation::Datastore)).unwrap();
    assert_says(db.query(query.start_at(cursor)), "collation");
}

#[test]
fn a_rare_kind_and_a_late_page_are_found_without_reading_the_store() {
    let db = holding(classic(), (0..20_000).map(|n| n * 7 % 20_000));
    db.put_many([3, 9000, 19_000].map(|id| (key(&format!("A:{id}/Rare:1")), numbered(0)))).unwrap();
    db.create_index(Index::new("A", ["n"])).unwrap();
    for _in_a_table_and_then_in_a_segment in 0..2 {
        for rare in [Query::kind("Rare"), Query::kind("Rare").order_by_desc("__key__")] {
            assert_eq!(db.count(&rare).unwrap(), 3);
            assert!(read(&db, &rare) < 1000, "{}", read(&db, &rare));
        }
        for query in [Query::kind("A"), Query::kind("A").order_by_desc("n")] {
            let mut earlier = db.query(query.clone().offset(10_000)).unwrap();
            assert_eq!(earlier.skip_offset().unwrap(), 10_000);
            assert!((20..50).contains(&read(&db, &query.start_at(earlier.cursor()).limit(20))));
        }
        db.compact().unwrap();
    }
}

#[test]
fn a_distinct_query_leaps_over_the_entries_of_a_value() {
    let db = holding(classic(), (0..6000).map(|n| n % 3));
    db.create_index(Index::new("A", ["n"])).unwrap();
    let query = Query::kind("A").select(["n"]).distinct_on(["n"]);
    assert_eq!(keys(db.query(&query)), ["A:1", "A:2", "A:3"]);
    assert!(read(&db, &query) < 150);
}

#[test]
fn a_sort_holds_only_its_limit_keeps_to_its_budget_and_far_beyond_that_names_the_index() {
    let db = holding(open(|options| options.sort_budget_bytes(20_000)), (0..5000).rev());
    let query = Query::kind("A").order_by("n");
    let numbers = db.query(&query).unwrap().map(|found| found.unwrap().get_i64("n").unwrap());
    assert!(numbers.eq(0..5000) && db.explain(&query).unwrap().sort_bytes <= 20_000);
    let top = db.explain(query.clone().limit(10)).unwrap();
    assert!(top.results == 10 && top.entities_read >= 5000 && top.sort_bytes < 4000, "{top:?}");

    let db = holding(open(|options| options.sort_budget_bytes(1000)), (0..5000).rev());
    assert_says(db.explain(Query::kind("A").group_by(["n"])), "far more than the budget");
    let mut results = db.query(&query).unwrap();
    let error = assert_says(results.next().unwrap(), "add the index A(n)");
    assert!(results.next().is_none());
    let Error::SortTooLarge { indexes, budget_bytes: 1000, .. } = error else { panic!("{error}") };
    assert_eq!(db.count(&query).unwrap(), 5000, "a count needs no sort");
    db.create_indexes(indexes).unwrap();
    assert_eq!(db.explain(&query).map(|all| (all.results, all.sort_bytes)).unwrap(), (5000, 0));
}

#[test]
fn the_planner_takes_the_index_that_reads_least_and_explain_names_a_better_one() {
    let db = classic();
    let order =
        |n: i64| Properties::new().with("open", n % 2 == 0).with("n", n).with("owner", n % 1000);
    db.put_many((1..=10_000).map(|n| (Key::id("A", n).unwrap(), order(n)))).unwrap();
    let [by_open, by_n, by_owner] = ["open", "n", "owner"].map(|name| Index::new("A", [name]));
    db.create_indexes([by_open, by_n.clone(), by_owner.clone()]).unwrap();
    let open = Query::kind("A").filter("open", Op::Eq, true);
    let own = open.clone().filter("owner", Op::Eq, 4).order_by_desc("n");
    for _in_a_table_and_then_in_a_segment in 0..2 {
        assert_eq!(db.explain(&own).unwrap().indexes_used, std::slice::from_ref(&by_owner));
        assert_eq!(
            db.explain(open.clone().order_by("n").limit(5)).unwrap().indexes_used,
            std::slice::from_ref(&by_n)
        );
        db.compact().unwrap();
    }
    assert_eq!(
        db.explain(&own).unwrap().to_string(),
        "Plan: read one range of the index A(owner), and filter; sort by n DESC, __key__\n\
         Index entries read: 10. Entities read: 10. Results: 10.\n\
         This would help, in index.yaml:\n\n\
         indexes:\n- kind: A\n  properties:\n  - name: open\n  - name: owner\n  - name: \"n\"\n    direction: desc"
    );
}

#[test]
fn kinds_and_namespaces_are_listed_while_they_have_an_entity() {
    for count in [3, 70] {
        let (db, kinds) = (classic(), Vec::from_iter((0..count).map(|n| format!("K{n:02}"))));
        db.put_many(kinds.iter().map(|kind| (key(&format!("Absent:1/{kind}:1")), sized(3000))))
            .unwrap();
        db.put_many(["Gone:1", "gone::A:1", "shop::A:1"].map(|text| (key(text), numbered(1))))
            .unwrap();
        db.flush().and_then(|()| db.delete_many(["Gone:1", "gone::A:1"].map(key))).unwrap();
        db.put_many(kinds.iter().map(|kind| (Key::id(kind, 1).unwrap(), numbered(1)))).unwrap();
        assert_eq!(db.kinds("").unwrap(), kinds);
        assert!(kinds.iter().all(|kind| db.count(Query::kind(kind)).unwrap() == 2));
        assert_eq!(db.namespaces().unwrap(), ["", "shop"]);
        assert_eq!(
            keys(db.query(Query::kind("__namespace__"))),
            ["__namespace__:1", "__namespace__:shop"]
        );
        assert_eq!(keys(db.query(Query::kind("__kind__").namespace("shop"))), ["shop::__kind__:A"]);
        let property = db
            .query(Query::kind("__property__").namespace("shop"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        assert_eq!(property.key, key("shop::__kind__:A/__property__:n"));
        assert_eq!(property.get("property_representation"), Some(Value::array(["INT64"])));
    }
}

#[test]
fn a_key_of_the_stores_own_project_is_the_key_without_it() {
    let db = holding(classic(), [key(r#"app::""::""::B:1"#), key("B:1"), key("B:2")]);
    db.create_index(Index::new("A", ["n"])).unwrap();
    let query = Query::kind("A").filter("n", Op::Eq, key("B:1"));
    assert_eq!(keys(db.query(&query)), ["A:2"]);
    db.configure(&SettingsChange::new().project("app")).unwrap();
    assert_eq!(keys(db.query(&query)), ["A:1", "A:2"]);
    db.wait_for_indexes().unwrap();
    assert_eq!(
        db.explain(&query).map(|found| (found.index_entries_read, found.results)).unwrap(),
        (2, 2)
    );
    assert_eq!(keys(db.query(Query::kind("A").ancestor(&key(r#"app::""::""::A:3"#)))), ["A:3"]);
}

#[test]
fn a_query_that_cannot_be_run_is_refused_with_the_reason() {
    let (db, all) = (classic(), || Query::kind("A"));
    let is = |n| Filter::new("n", Op::Eq, n);
    let deep = (0..100_000).fold(is(0), |inner, n| {
        if n % 2 == 0 { Filter::any([inner, is(n)]) } else { Filter::all([inner, is(n)]) }
    });
    for (query, words) in [
        (Query::kind(""), "1 to 1500 bytes"),
        (Query::kind("__other__"), "is no kind"),
        (all().namespace("no spaces"), "namespace"),
        (all().filter("n", Op::In, 1), "must be an array"),
        (all().filter("n", Op::Eq, Value::array([1])), "use IN"),
        (all().filter("__key__", Op::Eq, "A:1"), "must be a key"),
        (all().filter("n", Op::HasAncestor, key("A:1")), "must be __key__"),
        (all().ancestor(&key("A")), "neither a name nor an id"),
        (all().namespace("x").ancestor(&key("A:1")), "another namespace"),
        (all().filter("n", Op::Like, 1), "must be text"),
        (all().filter("n", Op::Like, "a\\"), "lone backslash"),
        (all().filter("n", Op::Missing, 1), "true or false"),
        (all().group_by(["n"]), "run it with `rows`"),
        (all().order_by("a").distinct_on(["b"]), "must come first"),
        (all().matching(deep), "nested more than 32"),
        (
            all().matching(Filter::all((0..11).map(|n| Filter::any([is(n), is(-n)])))),
            "1000 alternatives",
        ),
        (all().matching(Filter::all((0..1001).map(is))), "1000 comparisons"),
    ] {
        assert_says(db.query(query), words);
    }
    let wide = Properties::new().with("a", Value::array(0..200)).with("b", Value::array(0..200));
    db.put(&key("A:1"), &wide).unwrap();
    assert_says(db.explain(all().select(["a", "b"])), "select fewer");
}

#[test]
fn selecting_a_long_array_through_an_index_reads_each_entity_once() {
    let db = modern();
    let tags = |n| Properties::new().with("tags", Value::array((0..2000).map(|tag| 3 * tag + n)));
    db.put_many((1..=5).map(|n| (Key::id("A", n).unwrap(), tags(n)))).unwrap();
    let index = Index::new("A", ["tags"]);
    db.create_index(index.clone()).unwrap();
    let selecting = Query::kind("A").select(["tags"]);
    for query in
        [selecting.clone().order_by("tags"), selecting.clone().order_by_desc("tags"), selecting]
    {
        let rows = |query| Vec::from_iter(db.query(query).unwrap().map(Result::unwrap));
        let by_index = query.clone().by_index(&index);
        assert!(rows(by_index.clone()) == rows(query.by_scan()));
        let work = db.explain(by_index).unwrap();
        assert_eq!(
            (work.results, work.entities_read, work.index_entries_read),
            (10_000, 5, 10_000)
        );
    }
}

#[test]
fn a_missing_property_acts_as_null_and_an_unindexed_one_is_found_unless_the_collation_is_datastores()
 {
    for (collation, expected) in [
        (Collation::Natural, ["2 3 4 1", "2 3 4 1", "2 3", "3", "1 2 4", "4 1", "4"]),
        (Collation::Datastore, ["2 1", "2 1", "2", "3 4", "1 2", "2 1", ""]),
    ] {
        let db =
            holding(open(|options| options.collation(collation)), [Value::from(5), Value::Null]);
        db.put(&key("A:3"), &sized(1)).unwrap();
        db.put(&key("A:4"), &Properties::new().with("n", Property::unindexed(4))).unwrap();
        for _ in 0..2 {
            let found = [
                "n FROM A",
                "* FROM A ORDER BY n",
                "* FROM A WHERE n IS NULL",
                "* FROM A WHERE n IS MISSING",
                "* FROM A WHERE n IS NOT MISSING",
                "* FROM A WHERE n != 0",
                "* FROM A WHERE n = 4",
            ]
            .map(|rest| {
                keys(db.query(format!("SELECT {rest}").parse::<Query>().unwrap()))
                    .join(" ")
                    .replace("A:", "")
            });
            assert_eq!(found, expected, "{collation}");
            db.create_index(Index::new("A", ["n"])).unwrap();
        }
    }
}

#[test]
fn a_pattern_with_a_prefix_reads_only_that_part_of_an_index() {
    let words = (0..3000).map(|n| format!("{}{n}", ["Ab", "aB_", "ba", "é"][n % 4]));
    let db = holding(modern(), words);
    db.create_index(Index::new("A", ["n"])).unwrap();
    for (pattern, results, entries) in [("ab%", 1500, 1500), (r"AB\_%", 750, 750), ("é_", 2, 750)]
    {
        let work = db.explain(Query::kind("A").filter("n", Op::Like, pattern).keys_only()).unwrap();
        assert_eq!((work.results, work.index_entries_read), (results, entries), "{pattern}");
    }
}

#[test]
fn an_entity_is_in_the_group_of_each_element_and_a_column_must_have_one_value_for_a_group() {
    let db = holding(modern(), [Value::array([1, 2, 2]), 2.0.into(), Value::Array(vec![])]);
    let counts = Query::kind("A").group_by(["n"]).figure("count", Aggregate::Count);
    let rows = db
        .rows(&counts)
        .unwrap()
        .map(|row| row.map(|it| (it.get_f64("n"), it.get_i64("count"))).unwrap());
    assert_eq!(Vec::from_iter(rows), [(None, Some(1)), (Some(1.0), Some(1)), (Some(2.0), Some(2))]);
    assert_eq!(db.rows(counts.clone().select(["count", "n"])).unwrap().columns(), ["count", "n"]);
    for stray in [
        counts.clone().select(["m"]),
        counts.clone().order_by("m"),
        counts.clone().having("m", Op::Eq, 1),
    ] {
        assert_says(db.rows(stray), "no one value of `m`");
    }
    assert_says(db.rows(counts.figure("n", Aggregate::Count)), "two columns");
}

#[test]
fn a_scan_that_other_threads_help_with_gives_every_result_in_order() {
    let (db, count) = (open(|options| options.write_buffer_bytes(16 << 20)), 150_000);
    // The filter keeps few, then for a stretch all, and then few again.
    let n_of = |id: i64| if (90_000..99_000).contains(&id) { 7 } else { id * 7919 % 1009 };
    let entity = |id| (Key::id("A", id).unwrap(), sized(60).with("n", n_of(id)));
    db.put_many((1..=count).map(entity)).and_then(|_| db.compact()).unwrap();
    db.put_many((1..=count).step_by(500).map(|id| (key(&format!("A:{id}/B:1")), numbered(7))))
        .unwrap();
    db.delete_many((1..=count).step_by(101).map(|id| Key::id("A", id).unwrap())).unwrap();
    let mut live = Vec::from_iter((1..=count).filter(|id| id % 101 != 1));
    let ids = |query| {
        Vec::from_iter(db.query(query).unwrap().keys().map(|key| key.unwrap().as_id().unwrap()))
    };

    let (sevens, expected) =
        (Query::kind("A").filter("n", Op::Eq, 7), live.iter().filter(|&&id| n_of(id) == 7));
    assert_eq!(ids(sevens.clone()), Vec::from_iter(expected.clone().copied()));
    assert_eq!(
        ids(sevens.clone().order_by_desc("__key__")),
        Vec::from_iter(expected.clone().rev().copied())
    );
    assert_eq!(db.count(sevens).unwrap(), expected.count() as u64);
    live.sort_by_key(|&id| -n_of(id));
    assert_eq!(ids(Query::kind("A").order_by_desc("n").limit(200)), live[..200]);
}
