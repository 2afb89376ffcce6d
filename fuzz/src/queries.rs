//! GQL and cursors, which come from users. Whatever is accepted is also run, by two plans.

use std::sync::LazyLock;

use kindred_db::testing::Plans;
use kindred_db::{
    Cursor, Db, Entity, Error, Gql, Index, Key, Op, Properties, Query, Remedy, Result, Value,
};
use kindred_harness::SimDisk;

use crate::allocation::{bounded, in_proportion_to};

static STORE: LazyLock<Db> = LazyLock::new(|| {
    let db = SimDisk::new(1).options().open("/store").unwrap();
    let indexes = [
        Index::new("A", ["n"]),
        Index::new("A", ["s", "n"]),
        Index::new("A", ["n", "s"]).by_ancestor(),
    ];
    db.create_indexes(indexes).unwrap();
    for n in 1..=45 {
        let key = Key::id("B", n % 2 + 1).and_then(|root| root.child_id("A", n)).unwrap();
        let numbers = if n % 9 == 0 { Value::array([n % 4, 2]) } else { (n % 4 / 3).into() };
        let text = "x".repeat(if n % 7 == 0 { 300 + n as usize } else { 1 });
        db.put(&key, &Properties::new().with("n", numbers).with("s", text)).unwrap();
        if n == 30 {
            db.flush().unwrap();
        }
    }
    db
});

/// The results, unless the query is refused. Every plan must give the same.
fn run(query: Query) -> Option<Vec<Entity>> {
    let outcomes =
        [query.clone(), query.by_scan()].map(|plan| STORE.query(plan).and_then(Result::from_iter));
    match outcomes {
        [Ok(best), Ok(scanned)] => Some(best).inspect(|best| assert_eq!(*best, scanned)),
        [Err(Error::InvalidQuery { .. } | Error::UnusableKey { .. }), Err(_)] => None,
        other => panic!("{other:?}"),
    }
}

fn assert_same_rows(query: Query) {
    match [query.clone(), query.by_scan()]
        .map(|plan| STORE.rows(plan).and_then(Result::<Vec<_>>::from_iter))
    {
        [Ok(best), Ok(scanned)] => assert_eq!(best, scanned),
        [Err(Error::InvalidQuery { .. } | Error::UnusableKey { .. }), Err(_)] => {}
        other => panic!("{other:?}"),
    }
}

/// A GQL text. An error must point into it.
pub fn gql(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let start = STORE.query(Query::kind("A")).unwrap().cursor();
    let gql =
        Gql::new(text).bind("1", 1).bind("list", Value::array([0, 2])).bind_cursor("cursor", start);
    let mut parsed = None;
    in_proportion_to(data, || parsed = Some(gql.parse()));
    match parsed.expect("it has run") {
        Ok(statement) => bounded(16 << 20, || {
            if let Some(results) = run(statement.query.clone()) {
                assert_eq!(STORE.count(&statement.query).unwrap(), results.len() as u64);
            }
            match &statement.change {
                Some(change) => {
                    let mut tx = STORE.begin().unwrap();
                    let outcome = tx.change(&statement.query, change);
                    assert!(
                        outcome.is_ok() || outcome.is_err_and(|it| it.remedy() == Remedy::FixCall)
                    );
                }
                None => assert_same_rows(gql.query().unwrap()),
            }
        }),
        Err(Error::InvalidGql { offset, .. }) => assert!(text.is_char_boundary(offset)),
        Err(other) => panic!("{other}"),
    }
}

/// The bytes of a cursor as they are, and then forged to suit a query. A forged cursor must cut that
/// query's results in two.
pub fn cursor(data: &[u8]) {
    LazyLock::force(&STORE);
    in_proportion_to(data, || {
        if let Ok(cursor) = Cursor::from_bytes(data) {
            assert_eq!(
                (cursor.to_bytes(), cursor.to_string().parse().ok()),
                (data.to_vec(), Some(cursor))
            );
        }
        let _ = String::from_utf8_lossy(data).parse::<Cursor>();
    });
    let [choice, flags, position @ ..] = data else { return };
    let all = Query::kind("A");
    let query = match choice % 6 {
        0 => all,
        1 => all.order_by_desc("n"),
        2 => all.order_by("s").order_by_desc("n"),
        3 => all.filter("s", Op::In, Value::array(["x", "y"])).order_by("s").order_by("n"),
        4 => all.select(["n", "s"]).order_by_desc("__key__"),
        _ => all.ancestor(&Key::id("B", 1).unwrap()).select(["n"]).distinct_on(["n"]),
    };
    let mut bytes = STORE.query(&query).unwrap().cursor().to_bytes();
    bytes.truncate(bytes.len() - size_of::<u32>());
    bytes[1] = flags & 3;
    bytes.extend(position);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let forged = Cursor::from_bytes(&bytes).unwrap();
    if let Some(after) = run(query.clone().start_at(forged.clone())) {
        assert_eq!(Some([run(query.clone().end_at(forged)).unwrap(), after].concat()), run(query));
    }
}
