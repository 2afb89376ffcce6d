//! GQL gives the queries that the builder does, or an error that points at the place.

use kindred_db::{Aggregate, Error, Filter, GeoPoint, Gql, Op, Query, Timestamp, Value};

use crate::fixtures::*;

#[track_caller]
fn parsed(text: &str) -> Query {
    text.parse().unwrap()
}

fn a() -> Query {
    Query::kind("A")
}

#[test]
fn every_clause_gives_what_the_builder_does() {
    let is = |name, n| Filter::new(name, Op::Eq, n);
    for (text, built) in [
        ("SELECT *", Query::kindless()),
        (
            "\u{feff}select *\r\n from\u{a0}Order order by n desc, `a b` asc, c;",
            Query::kind("Order").order_by_desc("n").order_by("a b").order_by("c"),
        ),
        ("SELECT __key__ FROM `A`", a().select(["__key__"])),
        ("SELECT A.x, e.`y z`, A FROM A", a().select(["x", "e.y z", "A"])),
        ("SELECT DISTINCT x, y FROM A", a().select(["x", "y"]).distinct_on(["x", "y"])),
        ("SELECT DISTINCT ON (x) * FROM A", a().distinct_on(["x"])),
        (
            "SELECT SUM(A.n), x FROM A GROUP BY 2 HAVING COUNT(*) > 1 ORDER BY SUM(n) DESC",
            (a().group_by(["x"]).figure("SUM(n)", Aggregate::Sum("n".into())))
                .figure("COUNT(*)", Aggregate::Count)
                .having("COUNT(*)", Op::Gt, 1)
                .order_by_desc("SUM(n)")
                .select(["SUM(n)", "x"]),
        ),
        ("SELECT * FROM A LIMIT 5 OFFSET 2", a().limit(5).offset(2)),
        ("SELECT * FROM A LIMIT 2, 5", a().limit(5).offset(2)),
        (
            "SELECT * FROM A WHERE x = 1 AND (größe = 2)",
            a().matching(is("x", 1)).matching(is("größe", 2)),
        ),
        (
            "SELECT * FROM A WHERE x = 1 OR y = 2 AND z = 3",
            a().matching(Filter::any([is("x", 1), Filter::all([is("y", 2), is("z", 3)])])),
        ),
        (
            "SELECT * FROM A WHERE (x = 1 OR y = 2) AND z = 3",
            a().matching(Filter::any([is("x", 1), is("y", 2)])).matching(is("z", 3)),
        ),
    ] {
        assert_eq!(parsed(text), built, "{text}");
    }
}

#[test]
fn every_condition_and_literal_is_read() {
    let (root, pair) = (|| Value::from(key("B:1")), || Value::array([1, 2]));
    for (text, name, op, value) in [
        ("n != -9223372036854775808", "n", Op::Ne, i64::MIN.into()),
        ("n <> +1.5e3", "n", Op::Ne, 1500.0.into()),
        ("n<=.5", "n", Op::Le, 0.5.into()),
        ("1 < n", "n", Op::Gt, 1.into()),
        ("TRUE >= n", "n", Op::Le, true.into()),
        ("n IS NULL", "n", Op::Eq, Value::Null),
        ("n is not null", "n", Op::Ne, Value::Null),
        (r#"n CONTAINS 'it''s \"\n\\'"#, "n", Op::Eq, "it's \"\n\\".into()),
        (r#""é" IN n"#, "n", Op::Eq, "é".into()),
        ("n IN ARRAY(1, 2)", "n", Op::In, pair()),
        ("n NOT IN (1, 2)", "n", Op::NotIn, pair()),
        (
            "n < DATETIME('1970-01-02')",
            "n",
            Op::Lt,
            Timestamp::from_unix_micros(86_400_000_000).unwrap().into(),
        ),
        ("n = BLOB('-_8')", "n", Op::Eq, Value::blob(vec![0xfb, 0xff])),
        (
            "n > DATETIME('1970-01-01T01:00:01+01:00')",
            "n",
            Op::Gt,
            Timestamp::from_unix_micros(1_000_000).unwrap().into(),
        ),
        ("n = GEOPT(1, -2.5)", "n", Op::Eq, GeoPoint::new(1.0, -2.5).unwrap().into()),
        ("key = KEY(NAMESPACE('x'), B, 1, 'C', 'c')", "key", Op::Eq, key("x::B:1/C:c").into()),
        ("n = KEY(PROJECT('p'), B, '1')", "n", Op::Eq, key(r#"p::""::""::B:"1""#).into()),
        ("__key__ HAS ANCESTOR KEY(B, 1)", "__key__", Op::HasAncestor, root()),
        ("KEY('B:1') HAS DESCENDANT __key__", "__key__", Op::HasAncestor, root()),
        ("ANCESTOR IS KEY('B', 1)", "__key__", Op::HasAncestor, root()),
        ("__key__ HAS PARENT KEY(B, 1)", "__key__", Op::HasParent, root()),
    ] {
        assert_eq!(
            parsed(&format!("SELECT * FROM A WHERE {text}")),
            a().filter(name, op, value),
            "{text}"
        );
    }
}

#[test]
fn a_bound_value_is_never_read_as_gql() {
    let (hostile, cursor) = ("' OR n = 1 --", classic().query(a()).unwrap().cursor());
    let text = "SELECT * FROM A WHERE n = @text AND m IN @1 AND k = KEY(B, :id) LIMIT FIRST(@page, @2) OFFSET @page + @2";
    let gql = Gql::new(text)
        .bind("text", hostile)
        .bind("1", Value::array([1]))
        .bind("id", 7)
        .bind("2", 3);
    let built =
        a().namespace("x").filter("n", Op::Eq, hostile).filter("m", Op::In, Value::array([1]));
    let built = built
        .filter("k", Op::Eq, key("x::B:7"))
        .limit(3)
        .offset(3)
        .start_at(cursor.clone())
        .end_at(cursor.clone());
    assert_eq!(
        gql.bind_cursor("page", cursor).namespace("x").allow_literals(false).query().unwrap(),
        built
    );
    assert_says(Gql::new("SELECT * WHERE n = 1").allow_literals(false).parse(), "bind a parameter");
}

#[test]
fn both_forms_of_aggregation_name_their_figures() {
    let figures = "COUNT(*), SUM(A.n) AS total, AVG(n), COUNT_UP_TO(9)";
    for text in [
        format!("SELECT {figures} FROM A LIMIT 5"),
        format!("AGGREGATE {figures} OVER (SELECT * FROM A LIMIT 5)"),
    ] {
        let statement = Gql::new(&text).parse().unwrap();
        assert_eq!(statement.query, a().limit(5));
        assert_eq!(statement.aliases, ["property_1", "total", "property_2", "property_3"]);
        let sum_and_average = [Aggregate::Sum("n".into()), Aggregate::Average("n".into())];
        assert_eq!(
            statement.aggregates,
            [&[Aggregate::Count][..], &sum_and_average, &[Aggregate::CountUpTo(9)]].concat()
        );
        let rows = classic().rows(parsed(&text)).unwrap();
        assert_eq!((rows.columns().to_vec(), rows.count()), (statement.aliases, 1));
    }
}

#[test]
fn an_error_points_at_the_mistake() {
    // The mistake is where the caret is.
    for (marked, words) in [
        ("^", "expected SELECT, and found the end"),
        ("SELECT ^FROM A", "* or property names"),
        ("SELECT * FROM ^'A'", "`backquotes`"),
        ("SELECT * FROM A\nWHERE é = ^open", "'text' in quotes"),
        ("SELECT * FROM A WHERE n =^= 1", "expected a value"),
        ("SELECT * FROM A WHERE n ^ILIKE 'x'", "write LIKE"),
        ("SELECT * FROM A WHERE n BETWEEN 1^, 2", "expected AND"),
        ("SELECT * FROM A WHERE placed ^on > 1", "`backquotes` if it has a space"),
        (r#"SELECT * FROM A WHERE ^"placed on" > 1"#, "quotes make this a value"),
        (r#"SELECT ^"placed on" FROM A"#, "`backquotes`"),
        ("SELECT * FROM A WHERE n > ^DAY('2024-06-01')", "DATETIME"),
        ("SELECT * FROM A WHERE n > DATE(^2024, 6)", "3 integers"),
        ("SELECT ^n, COUNT(*) FROM A", "need GROUP BY"),
        ("SELECT ^* FROM A GROUP BY n", "select what is grouped by"),
        ("SELECT n FROM A WHERE ^COUNT(*) > 1 GROUP BY n", "in HAVING"),
        ("SELECT n FROM A ^HAVING n > 1", "follows GROUP BY"),
        ("SELECT n FROM A ORDER BY ^2", "number of a selected column"),
        ("SELECT ^lower(n) FROM A", "no such function"),
        ("SELECT * FROM A WHERE ^NOT (n = 1)", "no NOT before"),
        ("SELECT SUM(n ^* 2) FROM A", "only UPDATE does arithmetic"),
        ("DELETE ^A", "expected FROM"),
        ("UPDATE A SET n = DECIMAL(^'1,5')", "DECIMAL('-9.50')"),
        ("SELECT * FROM A ^JOIN B", "no joins"),
        ("SELECT * FROM A WHERE n = ^“x”", "curly quote"),
        ("SELECT * FROM A WHERE n = ^'x", "never closed"),
        (r"SELECT * FROM A WHERE n = 'C:^\dir'", "no escape"),
        ("SELECT * FROM A WHERE n = ^9223372036854775808", "64 bits"),
        (
            "SELECT * FROM A WHERE n = ^12345678901234567.89",
            "1.2345678901234568e+16 for the nearest",
        ),
        ("SELECT * FROM A WHERE n = ^-1e-400", "DECIMAL"),
        ("SELECT * FROM A WHERE n = ^1e999", "no number"),
        ("SELECT * FROM A WHERE n = ^@x", "@x has not been given"),
        ("SELECT * FROM A WHERE n = DATETIME(^'yesterday')", "timestamp"),
        ("SELECT * FROM A WHERE n = KEY(B, ^1.5)", "or an id"),
        ("SELECT * FROM A WHERE n IN ARRAY(^ARRAY(1))", "cannot hold an array"),
        ("SELECT * FROM A WHERE (n = 1^", "expected )"),
        ("SELECT * FROM A LIMIT ^-1", "not negative"),
        ("SELECT * FROM A LIMIT 1 ^WHERE n = 1", "expected the end"),
        ("SELECT COUNT(*) AS n, ^SUM(x) AS n", "two figures"),
        (
            &format!("SELECT * WHERE {}^{}", "(".repeat(32), "(".repeat(500_000)),
            "nested more than 32",
        ),
        (&format!("^SELECT *{}", " ".repeat(1 << 20)), "more than 1 MiB"),
    ] {
        let before = marked.split('^').next().unwrap();
        let error = assert_says(Gql::new(&marked.replace('^', "")).parse(), words);
        let Error::InvalidGql { line, column, offset, .. } = error else { panic!("{error}") };
        let last_line = before.lines().last().unwrap_or_default();
        assert_eq!(
            (offset, line, column),
            (before.len(), before.lines().count().max(1), last_line.chars().count() + 1),
            "{marked}"
        );
    }
    let repeated = format!("SELECT * WHERE n IN ({}@big)", "@big, ".repeat(100));
    assert_says(Gql::new(&repeated).bind("big", Value::blob(vec![0; 1 << 20])).parse(), "64 MiB");
}
