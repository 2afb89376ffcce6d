//! Random queries on awkward data give on Datastore what they give on a local store.

use fastrand::Rng;
use kindred_cloud::{Error, Result, Store};
use kindred_db::internals::comparison;
use kindred_db::{
    Aggregate, Collation, Filter, Key, Op, Properties, Property, Query, Timestamp, Value,
};
use kindred_format::entity::quantity::{DECIMAL, marked};

use crate::fixtures::*;

/// Each has its own way to differ. The first few are plain, so that Datastore does the work.
const NAMES: [&str; 19] = [
    "integer", "double", "text", "time", "nullable", "flag", "sparse", "mixed", "list", "hidden",
    "money", "long", "alike", "inner.n", "lines.n", "dotted.n", "zero", "anything", "absent",
];

fn value(rng: &mut Rng, name: &str) -> Option<Property<'static>> {
    let n = rng.i64(-2..6);
    let time = || Timestamp::from_unix_micros(n).unwrap();
    let text = || ["", "a", "ab", "b", "B", "é", "z", "zz"][(n + 2) as usize].to_owned();
    Some(match (name, rng.u8(..4)) {
        ("absent", _) | ("sparse" | "anything", 0) => return None,
        ("nullable", 0) => Value::Null.into(),
        ("double", _) | ("mixed", 0 | 1) => (n as f64 / 2.0).into(),
        ("text", _) | ("long", 1..) => text().into(),
        ("time", _) | ("alike", 0) => time().into(),
        ("flag", _) => (n > 0).into(),
        ("list", len) => Value::array((0..len).map(|_| rng.i64(-2..6))).into(),
        ("zero", choice) => [-0.0, 0.0, -1.5, 1.0][usize::from(choice)].into(),
        ("hidden", 0) => Property::unindexed(n),
        ("money", _) => marked(format!("{}.50", 3 * n), DECIMAL),
        ("long", _) => (text() + &"x".repeat(1501)).into(),
        ("anything", _) => match rng.u8(..7) {
            0 => Value::blob(text().into_bytes()).into(),
            1 => f64::NAN.into(),
            2 => key("A:1").into(),
            _ => {
                return {
                    let name = NAMES[rng.usize(..6)];
                    value(rng, name)
                };
            }
        },
        _ => n.into(),
    })
}

fn any_key(rng: &mut Rng) -> Key {
    let root = Key::id("A", rng.i64(1..4)).unwrap();
    if rng.u8(..8) == 0 { root } else { root.child_id("A", rng.i64(1..25)).unwrap() }
}

fn entity(rng: &mut Rng) -> (Key, Properties) {
    let mut properties =
        Properties::from_iter(NAMES.iter().filter_map(|name| Some((*name, value(rng, name)?))));
    let [inner, line] = ["inner.n", "lines.n"].map(|path| {
        let n = properties.get_i64(path).unwrap();
        properties.remove(path);
        with_n(n)
    });
    (any_key(rng), properties.with("inner", inner).with("lines", Value::array([line, with_n(1)])))
}

fn any_name(rng: &mut Rng) -> &'static str {
    let end = if rng.bool() { 7 } else { NAMES.len() };
    NAMES[rng.usize(..end)]
}

fn operand(rng: &mut Rng, name: &str) -> Property<'static> {
    let like = if rng.u8(..4) == 0 || name == "list" {
        ["mixed", "nullable", "time", "text"][rng.usize(..4)]
    } else {
        name
    };
    value(rng, like).map_or(Value::Null.into(), |mut operand| {
        operand.unindexed = false;
        operand
    })
}

fn filter(rng: &mut Rng, depth: u8) -> Filter {
    let name = any_name(rng);
    let comparisons = [Op::Eq, Op::Eq, Op::Lt, Op::Le, Op::Gt, Op::Ge, Op::Ne];
    let op = comparisons[rng.usize(..comparisons.len())];
    match rng.u8(..16) {
        0 | 1 if depth < 2 => Filter::any([filter(rng, depth + 1), filter(rng, depth + 1)]),
        2 if depth == 1 => Filter::all([filter(rng, 2), filter(rng, 2)]),
        3 | 4 => {
            let op = if rng.u8(..4) == 0 { Op::NotIn } else { Op::In };
            comparison(name, op, Value::array((0..rng.u8(..4)).map(|_| operand(rng, name))).into())
        }
        5 => Filter::new("__key__", op, any_key(rng)),
        6 => Filter::new(
            "__key__",
            if rng.bool() { Op::HasAncestor } else { Op::HasParent },
            any_key(rng).root(),
        ),
        7 if rng.bool() => Filter::new(name, Op::Missing, rng.bool()),
        7 => Filter::new("text", Op::Like, "%b"),
        _ => comparison(name, op, operand(rng, name)),
    }
}

fn query(rng: &mut Rng) -> Query {
    let mut query = if rng.u8(..20) == 0 { Query::kindless() } else { Query::kind("A") };
    for _ in 0..rng.u8(..3) {
        query = query.matching(filter(rng, 0));
    }
    let mut first = None;
    for _ in 0..rng.u8(..3) {
        let name = if rng.u8(..8) == 0 { "__key__" } else { any_name(rng) };
        first = first.or(Some(name));
        query = if rng.bool() { query.order_by(name) } else { query.order_by_desc(name) };
    }
    match rng.u8(..12) {
        0 => query.keys_only(),
        1 => query.select([any_name(rng)]),
        2 => query.distinct_on(first),
        _ => query,
    }
}

/// All results, a few at a time, with each cursor by way of its text.
fn paged(store: &Store, query: &Query, page_len: u64) -> Result<Vec<(Key, Properties)>> {
    let (mut page, mut all) = (query.clone().limit(page_len), Vec::new());
    loop {
        let mut results = store.query(&page)?;
        let found = contents(results.by_ref())?;
        if found.is_empty() {
            return Ok(all);
        }
        all.extend(found);
        page = page.start_at(results.cursor().to_string().parse()?);
    }
}

/// What one random use of a random query gives.
fn answer(store: &Store, seed: u64) -> (String, Result<String>) {
    let rng = &mut Rng::with_seed(seed);
    let (query, name) = (query(rng), any_name(rng).to_owned());
    let window = query.clone().offset(rng.u64(..3)).limit(rng.u64(..12));
    let shown = |found: Vec<(Key, Properties)>| {
        let whole = query.parts().selection.is_none();
        String::from_iter(found.iter().map(|(key, it)| {
            if whole { format!("{key} {} ", it.size_bytes()) } else { format!("{key} {it:?} ") }
        }))
    };
    let kind = rng.u8(..9);
    let outcome = match kind {
        0 => store.query(&query).and_then(contents).map(shown),
        1 | 2 => store.query(&window).and_then(contents).map(shown),
        3 => paged(store, &query, rng.u64(5..20)).map(shown),
        4 => store.count(if rng.bool() { &query } else { &window }).map(|count| count.to_string()),
        5 => {
            let all = [
                Aggregate::Sum,
                Aggregate::Sum,
                Aggregate::Average,
                Aggregate::Min,
                Aggregate::CountDistinct,
            ];
            let figures = [all[rng.usize(..all.len())](name), Aggregate::CountUpTo(rng.u64(..50))];
            store
                .aggregate(if rng.u8(..4) == 0 { &window } else { &query }, &figures)
                .map(|it| format!("{it:?}"))
        }
        6 => (|| {
            let mut results = store.query(&query)?;
            let [start, end] = [rng.usize(..9), rng.usize(..9)]
                .map(|count| contents(results.by_ref().take(count)).map(|_| results.cursor()));
            contents(store.query(query.clone().start_at(start?).end_at(end?))?).map(shown)
        })(),
        // Google's emulator has no such query in a transaction.
        _ if query.parts().kind.is_none() => store.count(&query).map(|count| count.to_string()),
        _ => {
            let (written, deleted, mut seen) = ([entity(rng), entity(rng)], any_key(rng), None);
            let _ = store.transact(|tx| {
                tx.put_many(written.clone()).and_then(|_| tx.delete(&deleted))?;
                seen = Some(tx.query(&window).and_then(contents).map(shown));
                Err::<(), _>(Error::Closed)
            });
            seen.unwrap()
        }
    };
    (format!("seed {seed}, use {kind}: {:?}", window.parts()), outcome)
}

fn check(collation: Collation) {
    const QUERIES_PER_STORE: u64 = 100;
    let count: u64 = std::env::var("KINDRED_QUERIES").map_or(400, |count| count.parse().unwrap());
    let (mut asked_count, mut answered) = (0, 0);
    for round in 0..count.div_ceil(QUERIES_PER_STORE) {
        // In a small store, an awkward property is sometimes plain.
        let (rng, len) = (&mut Rng::with_seed(round), [60, 3, 30, 8][round as usize % 4]);
        let entities = Vec::from_iter((0..len).map(|_| entity(rng)));
        for service in Service::all() {
            let stores =
                [local(collation).into(), service.open(&format!("?collation={collation}"))];
            stores.iter().for_each(|store| drop(store.put_many(entities.clone()).unwrap()));
            for seed in round * QUERIES_PER_STORE..(round + 1) * QUERIES_PER_STORE {
                let [(asked, wanted), (_, found)] =
                    stores.each_ref().map(|store| answer(store, seed));
                asked_count += 1;
                match (wanted, found) {
                    (Ok(wanted), Ok(found)) => {
                        assert_eq!(found, wanted, "{asked}");
                        answered += u64::from(!found.is_empty());
                    }
                    (Err(Error::InvalidQuery { .. }), Err(Error::InvalidQuery { .. })) => {}
                    outcomes => panic!("{asked}: {outcomes:?}"),
                }
            }
        }
    }
    assert!(answered > asked_count / 2, "only {answered} queries had results");
}

#[test]
fn under_the_natural_collation() {
    check(Collation::Natural);
}

#[test]
fn under_datastores_collation() {
    check(Collation::Datastore);
}

#[test]
fn a_cursor_from_one_place_works_in_the_other() {
    let service = Service::served();
    let stores = [local(Collation::Natural).into(), service.open("")];
    let query = Query::kind("A").order_by_desc("n");
    for store in &stores {
        store.put_many((1..=9).map(|id| (Key::id("A", id).unwrap(), with_n(id / 2)))).unwrap();
    }
    let (mut page, mut ids) = (query.limit(3), Vec::new());
    for store in stores.iter().cycle().take(4) {
        let mut results = store.query(&page).unwrap();
        ids.extend(results.by_ref().map(|found| found.unwrap().key.as_id().unwrap()));
        page = page.start_at(results.cursor());
    }
    assert_eq!(ids, [8, 9, 6, 7, 4, 5, 2, 3, 1]);
}

#[test]
fn a_tree_is_deleted_with_what_its_transaction_has_added() {
    let service = Service::served();
    for store in [local(Collation::Natural).into(), service.open("")] {
        store.put_many(["A:1", "A:1/B:1/C:1", "A:2"].map(|path| (key(path), with_n(1)))).unwrap();
        let deleted = store.transact(|tx| {
            tx.put(&key("A:1/B:2"), &with_n(2)).and_then(|_| tx.delete_tree(&key("A:1")))
        });
        assert_eq!((deleted.unwrap(), store.count(Query::kindless()).unwrap()), (3, 1));
    }
}

#[test]
fn a_cursor_skips_nothing_after_a_turn_or_after_a_write_of_an_array() {
    everywhere(|store| {
        store.put_many((1..=9).map(|n| (Key::id("A", n).unwrap(), with_n(n))))?;
        let page = |query: Query| {
            let mut results = store.query(query)?;
            let ids = Vec::from_iter(results.by_ref().map(|it| it.unwrap().key.as_id().unwrap()));
            Ok::<_, Error>((ids, results.cursor()))
        };
        let (_, sixth) = page(Query::kindless().limit(6))?;
        let (_, third) = page(Query::kindless().order_by_desc("__key__").start_at(sixth).limit(3))?;
        assert_eq!(page(Query::kindless().start_at(third).limit(3))?.0, [4, 5, 6]);

        let by_n = Query::kind("A").filter("n", Op::Ne, 0);
        let (_, second) = page(by_n.clone().limit(2))?;
        store.put(&key("A:10"), &Properties::new().with("n", Value::array([0, 3])))?;
        assert_eq!(page(by_n.start_at(second).limit(3))?.0, [3, 10, 4]);
        Ok(())
    });
}

#[test]
fn a_comparison_with_text_that_spells_its_operand_is_refused_everywhere() {
    everywhere(|store| {
        store.put(&key("A:1"), &Properties::new().with("day", "2026-01-31").with("zip", "123"))?;
        for filter in ["day = DATETIME('2026-01-31')", "zip = 123"] {
            let query: Query = format!("SELECT * FROM A WHERE {filter}").parse()?;
            assert!(matches!(store.count(query), Err(Error::InvalidQuery { .. })), "{filter}");
        }
        Ok(())
    });
}
