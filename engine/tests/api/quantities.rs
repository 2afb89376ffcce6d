//! Money and times compare, sort and add up as what they are, with no attribute on their fields.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use bigdecimal::BigDecimal;
use kindred_db::{
    Aggregate, Change, Db, Gql, Index, Key, Model, Op, Properties, Query, Timestamp, Value,
};
use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fixtures::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct A<T> {
    n: T,
}

impl<T: Serialize + DeserializeOwned> Model for A<T> {
    const KIND: &str = "A";
}

fn all() -> Query {
    Query::kind("A")
}

fn found<T: Serialize + DeserializeOwned>(db: &Db, query: Query) -> kindred_db::Result<Vec<T>> {
    db.query(query)?.models::<A<T>>().map(|found| Ok(found?.1.n)).collect()
}

fn money(text: &str) -> Decimal {
    text.parse().unwrap()
}

/// Stores the `rising` values in another order, and checks how they compare, with no index and with one.
fn assert_ordered<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug>(rising: &[T]) -> Db {
    let db = modern();
    rising.iter().rev().for_each(|n| drop(db.add(&A { n: n.clone() }).unwrap()));
    for _ in 0..2 {
        assert_eq!(found::<T>(&db, all().order_by("n")).unwrap(), rising);
        for (place, bound) in rising.iter().enumerate() {
            assert_eq!(
                found::<T>(&db, all().filter("n", Op::Gt, bound.clone())).unwrap(),
                rising[place + 1..]
            );
            assert_eq!(
                found::<T>(&db, all().filter("n", Op::Eq, bound.clone())).unwrap(),
                rising[place..=place]
            );
        }
        let greatest =
            db.rows(all().figure("n", Aggregate::Max("n".into()))).unwrap().next().unwrap();
        assert_eq!(Some(&greatest.unwrap().to_serde::<A<T>>().unwrap().n), rising.last());
        db.create_index(Index::new("A", ["n"])).unwrap();
    }
    db
}

#[test]
fn a_double_with_two_shortest_spellings_equals_the_even_one() {
    let texts = ["100.00003051757811", "100.00003051757812", "100.00003051757813"];
    let db = assert_ordered(&texts.map(money));
    let double = 100.0 + 1.0 / 32768.0;
    for op in [Op::Lt, Op::Eq, Op::Gt] {
        assert_eq!(db.count(all().filter("n", op, double)).unwrap(), 1, "{op:?}");
    }
}

#[test]
fn decimals_are_numbers_and_stay_exact() {
    let texts = [
        "-100.5",
        "-0.1",
        "9.50",
        "25.00",
        "25.0000000000000000000000001",
        "100.00",
        "9007199254740993",
    ];
    assert_ordered(&texts.map(|text| text.parse::<BigDecimal>().unwrap()));
    assert_ordered(&texts.map(money).map(Some));
    let db = assert_ordered(&["0.10", "0.20", "9.50", "25.00", "100.00"].map(money));
    assert_eq!(db.count(all().filter("n", Op::Gt, 10)).unwrap(), 2);
    assert_eq!(db.count(all().filter("n", Op::Eq, 0.1)).unwrap(), 1);
    assert_eq!(db.sum(all(), "n").unwrap().to_serde::<Decimal>().unwrap().to_string(), "134.80");
    assert_eq!(db.average(all(), "n").unwrap(), Some(26.96));

    db.change(all().filter("n", Op::Eq, 25), &Change::new().set("n", 0.7)).unwrap();
    db.change(all(), &Change::new().add("n", money("0.1"))).unwrap();
    assert_eq!(db.sum(all(), "n").unwrap(), "111.00".into());
}

#[test]
fn each_librarys_times_are_in_order_within_a_second_and_compare_with_a_timestamp() {
    const NANOS: [i64; 5] =
        [1_000_000_000, 1_000_000_001, 1_500_000_000, 1_500_100_000, 2_000_000_000];
    let zone = |nanos: i64| (nanos % 7 - 3) as i8;
    let chrono = NANOS.map(chrono::DateTime::from_timestamp_nanos);
    let jiff = NANOS.map(|nanos| jiff::Timestamp::from_nanosecond(nanos.into()).unwrap());
    let time = NANOS.map(|nanos| {
        let offset = time::UtcOffset::from_hms(zone(nanos), 0, 0).unwrap();
        time::OffsetDateTime::from_unix_timestamp_nanos(nanos.into()).unwrap().to_offset(offset)
    });
    let east = |nanos| chrono::FixedOffset::east_opt(3600 * i32::from(zone(nanos))).unwrap();
    let stores = [
        assert_ordered(&chrono),
        assert_ordered(&chrono.map(|time| time.naive_utc())),
        assert_ordered(
            &NANOS.map(|it| chrono::DateTime::from_timestamp_nanos(it).with_timezone(&east(it))),
        ),
        assert_ordered(&jiff),
        assert_ordered(
            &jiff.map(|time| time.to_zoned(jiff::tz::TimeZone::fixed(jiff::tz::offset(2)))),
        ),
        assert_ordered(&time),
        assert_ordered(
            // Windows counts in steps of 100 nanoseconds.
            &NANOS.map(|nanos| {
                let step = if cfg!(windows) { 100 } else { 1 };
                SystemTime::UNIX_EPOCH + Duration::from_nanos((nanos as u64).next_multiple_of(step))
            }),
        ),
    ];
    let middle = Timestamp::from_unix_micros(1_500_000).unwrap();
    for (place, db) in stores.iter().enumerate() {
        assert_eq!(db.count(all().filter("n", Op::Lt, Timestamp::now())).unwrap(), 5);
        assert_eq!(db.count(all().filter("n", Op::Le, middle)).unwrap(), 3);
        assert_eq!(db.count(all().filter("n", Op::Gt, "1970-01-01T00:00:01.5Z")).unwrap(), 2);
        let is_coarse = cfg!(windows) && place == stores.len() - 1;
        assert_eq!(db.count(all().filter("n", Op::Eq, chrono[1])).unwrap(), u64::from(!is_coarse));
    }
}

#[test]
fn dates_and_durations_are_in_order_too() {
    let days = [9, 10, 400];
    assert_ordered(
        &days.map(|day| chrono::NaiveDate::from_num_days_from_ce_opt(730_000 + day).unwrap()),
    );
    assert_ordered(&days.map(|day| time::Date::from_julian_day(2_450_000 + day).unwrap()));
    assert_ordered(&[9, 10, 11].map(|month| jiff::civil::date(2026, month, 1)));
    let millis = [900, 9000, 10_000, 100_000];
    assert_ordered(&millis.map(chrono::TimeDelta::milliseconds));
    assert_ordered(&millis.map(jiff::SignedDuration::from_millis));
    assert_ordered(&millis.map(time::Duration::milliseconds));
    let db = assert_ordered(&millis.map(|it| Duration::from_millis(it as u64)));
    assert_eq!(db.sum(all(), "n").unwrap(), "119.9".into());
}

#[test]
fn a_wrapper_and_an_array_keep_the_type_and_plain_text_stays_text() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Money(Decimal);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Price(Decimal);

    let amounts = ["9.50", "25.00", "100.00"].map(money);
    assert_ordered(&amounts.map(Money));
    assert_ordered(&amounts.map(Price));
    assert_ordered(&["100.00", "25.00", "9.50"].map(String::from));
    let db = modern();
    db.add(&A { n: amounts.to_vec() }).unwrap();
    assert_eq!(db.sum(all(), "n").unwrap(), "134.50".into());
}

#[test]
fn the_text_of_a_serde_adapter_is_typed_too() {
    #[derive(Serialize, Deserialize)]
    struct Adapted {
        #[serde(with = "time::serde::rfc3339")]
        a: time::OffsetDateTime,
        #[serde(with = "time::serde::iso8601::option")]
        b: Option<time::OffsetDateTime>,
        #[serde(with = "rust_decimal::serde::str_option")]
        c: Option<Decimal>,
    }
    impl Model for Adapted {
        const KIND: &str = "A";
    }
    let db = modern();
    for (id, millis) in [(1, 9000), (2, 9500), (3, 10_000)] {
        let time = time::OffsetDateTime::UNIX_EPOCH + Duration::from_millis(millis);
        db.save(
            &Key::id("A", id).unwrap(),
            &Adapted { a: time, b: Some(time), c: Some(Decimal::new(millis as i64, 2)) },
        )
        .unwrap();
    }
    for name in ["a", "b", "c"] {
        assert_eq!(keys(db.query(all().order_by(name))), ["A:1", "A:2", "A:3"]);
    }
    assert_eq!(db.count(all().filter("b", Op::Lt, Timestamp::now())).unwrap(), 3);
    assert_eq!(db.query(all()).unwrap().models::<Adapted>().map(Result::unwrap).count(), 3);
}

#[test]
fn only_a_whole_date_reads_as_a_time() {
    use kindred_format::entity::quantity::read_time;
    assert_eq!(["+1555-0100", "+4420-79-460958", "+1555-01-0000"].map(read_time), [None; 3]);
    assert!(read_time("+262142-12-31T23:59:59Z") > read_time("9999-12-30"));
}

#[test]
fn a_filter_takes_what_a_field_can_hold() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Status {
        Open,
        Paid,
    }
    assert_ordered(&[Status::Open, Status::Paid]);
    assert_ordered(&[1, 2 << 120, u128::MAX].map(uuid::Uuid::from_u128));
    let db = assert_ordered(&[0, 7, i64::MAX as u64]);
    assert_eq!(db.count(all().filter("n", Op::Lt, u64::MAX)).unwrap(), 3);
    assert_eq!(db.count(all().filter("n", Op::In, [7u64, 8])).unwrap(), 1);
    let bound = Gql::new("SELECT * FROM A WHERE n > @least").bind("least", money("6.5"));
    assert_eq!(db.count(bound.query().unwrap()).unwrap(), 2);
    assert_says(
        db.query(all().filter("n", Op::Eq, Key::incomplete("B").unwrap())),
        "in the filter n =",
    );
}

#[test]
fn rows_of_plain_text_load_and_no_query_takes_them_for_what_they_spell_until_they_are_converted() {
    for (is_indexed, by_backfill) in [(false, false), (true, false), (true, true)] {
        let db = modern();
        let old = |n| (key("A"), Properties::new().with("n", n));
        db.put_many(["9.50", "100.00", "25.00"].map(old)).unwrap();
        db.create_indexes(is_indexed.then(|| Index::new("A", ["n"]))).unwrap();
        assert_eq!(found::<Decimal>(&db, all()).unwrap().len(), 3);
        let fix = "UPDATE `A` SET `n` = DECIMAL(`n`)";
        assert_says(found::<Decimal>(&db, all().order_by("n").limit(1)), fix);
        assert_says(db.count(all().filter("n", Op::Gt, 10)), fix);
        assert_says(db.count(all().filter("n", Op::Eq, money("9.5"))), fix);
        assert_says(db.sum(all(), "n"), fix);
        db.add(&A { n: money("50") }).unwrap();
        assert_says(db.explain(all().order_by("n").limit(1)), fix);
        assert_says(db.aggregate(all(), &[Aggregate::Max("n".into())]), fix);

        let statement = Gql::new(fix).parse().unwrap();
        let converted = match by_backfill {
            true => db.backfill(|_: &mut A<Decimal>, _| {}),
            false => db.change(&statement.query, &statement.change.unwrap()),
        };
        assert_eq!(converted.unwrap(), if by_backfill { 3 } else { 4 });
        let above = found::<Decimal>(&db, all().filter("n", Op::Gt, 10)).unwrap();
        assert_eq!(above, ["25.00", "50", "100.00"].map(money));
        assert_says(db.count(all().filter("n", Op::Eq, "25.00")), "takes it for text");
    }
}

#[test]
fn a_time_as_plain_text_is_not_passed_over_in_silence() {
    let db = modern();
    db.create_index(Index::new("A", ["kind", "n"])).unwrap();
    db.put(&key("A:1"), &Properties::new().with("kind", 1).with("n", "2020-01-01T00:00:00Z"))
        .unwrap();
    for query in [all(), all().filter("kind", Op::Eq, 1)] {
        assert_says(
            db.count(query.filter("n", Op::Lt, Timestamp::now())),
            "SET `n` = DATETIME(`n`)",
        );
    }
    assert_eq!(db.backfill(|_: &mut A<chrono::DateTime<chrono::Utc>>, _| {}).unwrap(), 1);
    assert_eq!(db.count(all().filter("n", Op::Lt, Timestamp::now())).unwrap(), 1);
    assert_says(db.count(all().filter("n", Op::Like, "2020-%")), "holds times");
    assert_says(db.sum(all(), "n"), "`n` of A:1 is of the type string, and cannot be added up");
}

#[test]
fn a_timestamp_moves_by_a_duration_and_loads_as_any_librarys_time() {
    let (start, day) = (Timestamp::from_unix_micros(5).unwrap(), Duration::from_secs(86_400));
    assert_eq!((start + day).duration_since(start), Some(day));
    assert_eq!((start.duration_since(start + day), start + day - day), (None, start));
    assert_eq!(start + Duration::MAX, Timestamp::MAX);

    let value = Value::from(start);
    assert_eq!(value.to_serde::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp_micros(), 5);
    assert_eq!(value.to_serde::<jiff::Timestamp>().unwrap().as_microsecond(), 5);
    assert_eq!(value.to_serde::<time::OffsetDateTime>().unwrap().unix_timestamp_nanos(), 5000);
    assert_eq!(value.to_serde::<SystemTime>().unwrap(), SystemTime::from(start));
}
