import pickle
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import kindred
from kindred import GeoPoint, Key, Query

ALICE = Key("Customer", "alice")


@pytest.fixture
def shop(db):
    for n in range(1, 11):
        order = {
            "total": Decimal(n) / 4,
            "status": ["open", "paid"][n % 2],
            "day": date(2026, 1, n),
        }
        db.put((ALICE if n < 4 else Key("Customer", "bob")).child("Order", n), order)
    return db


def ids(results):
    return [entity.key.id for entity in results]


def test_built_queries_and_gql_agree(shop):
    built = Query("Order").filter("total", ">", Decimal("0.5")).filter("status", "in", ["paid"])
    built = built.order_by("day", descending=True).offset(1).limit(2)
    gql = "SELECT * FROM Order WHERE total > @1 AND status IN @s ORDER BY day DESC LIMIT 2 OFFSET 1"
    assert ids(shop.query(built)) == ids(shop.query(gql, Decimal("0.5"), s=["paid"])) == [7, 5]
    assert ids(shop.query(Query(None, parent=ALICE))) == [1, 2, 3]
    assert shop.count(Query("Order").filter("day", "<", date(2026, 1, 3))) == 2
    assert shop.count("SELECT * FROM Order WHERE __key__ HAS ANCESTOR @1", ALICE) == 3
    assert shop.count("SELECT * FROM Order WHERE status = @query", query="' OR status != '") == 0
    assert shop.query(Query("Order").select("status")).first() == {"status": "open"}
    assert shop.query(Query("Order").select()).first().key == ALICE.child("Order", 1)


def test_a_query_can_be_shown_compared_and_pickled():
    wanted = ["paid"]
    built = Query("Order", ancestor=ALICE).filter("status", "in", wanted).order_by("day").limit(2)
    read = Query.gql("SELECT * FROM Order WHERE a = @1 AND b IN @b", 1, b=wanted).select("a")
    wanted.clear()
    assert built != read
    for query in [built, read]:
        assert eval(repr(query)) == pickle.loads(pickle.dumps(query)) == query


def test_a_cursor_pages_through_every_result_once(shop):
    query, cursor, pages = Query("Order").order_by("total", descending=True), None, []
    while page := ids(results := shop.query(query.limit(4).start_at(cursor))):
        pages.append(page)
        cursor = results.cursor
    assert pages == [[10, 9, 8, 7], [6, 5, 4, 3], [2, 1]]
    results = shop.query(query)
    assert [next(results).key.id for _ in range(3)] == ids(shop.query(query.end_at(results.cursor)))


def test_figures_are_rows_and_changes_are_counted(shop):
    assert shop.execute("UPDATE Order SET total = total * @1 WHERE status = 'open'", 2) == 5
    rows = shop.query("SELECT status, SUM(total) AS sum FROM Order GROUP BY status")
    assert list(rows) == [{"status": "open", "sum": 15}, {"status": "paid", "sum": Decimal("6.25")}]
    assert shop.transact(lambda tx: tx.execute("DELETE FROM Order WHERE total > 2")) == 4
    assert shop.query("SELECT COUNT(*) AS n FROM Order").first() == {"n": 6}


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda db: db.query("SELECT * FORM Order"), "line 1, column 10"),
        (lambda db: db.query("SELECT * FROM Order WHERE a = @a"), "@a"),
        (lambda db: db.execute("DELETE FROM Order WHERE total > @1", 0, limit=1), "@limit"),
        (lambda db: db.execute("DELETE FROM Order WHERE status != '@1'", 0), "no parameter @1"),
        (lambda db: db.count("SELECT COUNT(*) FROM Order"), "with `query`"),
        (lambda db: db.put(ALICE, db.query("SELECT total FROM Order").first()), "erase"),
        (lambda db: Query("Order").order_by("-total"), "descending"),
        (lambda db: db.query("DELETE FROM Order"), "execute"),
        (lambda db: db.execute("SELECT * FROM Order"), "query"),
        (lambda db: db.query(Query("Order"), 1), "parameters"),
        (lambda db: Query("Order").filter("a", "=>", 1), "no operator"),
        (lambda db: Query("Order").start_at("!"), "cursor"),
        (lambda db: db.scan().cursor, "cursor"),
    ],
)
def test_a_mistake_is_named(shop, mistake, words):
    with pytest.raises(kindred.UsageError, match=words):
        mistake(shop)
    assert shop.count(Query("Order")) == 10


ROW = {
    "blob": b"\0",
    "bool": True,
    "date": date(1969, 1, 31),
    "decimal": Decimal("-19.50"),
    "dict": {"n": 1, "tags": ["a", None]},
    "float": 0.5,
    "grid": [[1], [], [2, 3]],
    "int": 2**63 - 1,
    "moment": datetime(2026, 1, 31, 1, 2, 3, 4, timezone.utc),
    "naive": datetime(2026, 1, 31, 1, 2, 3, 4),
    "null": None,
    "span": timedelta(microseconds=-1),
    "str": "naïve",
}


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_every_type_is_a_column(db, library):
    module = pytest.importorskip(library)
    db.put(Key("A", 1), {**ROW, "key": ALICE, "place": GeoPoint(1, 2)})
    db.put(Key("A", 2), {"decimal": 3, "float": 2})
    results = db.query(Query("A"))
    rows = module.table(results).to_pylist() if library == "pyarrow" else None
    rows = rows or module.DataFrame(results).to_dicts()
    more = {"__key__": "A:1", "key": "Customer:alice", "place": {"latitude": 1, "longitude": 2}}
    assert rows[0] == ROW | more
    assert rows[1] == dict.fromkeys(rows[0]) | {"__key__": "A:2", "decimal": 3, "float": 2}
    with pytest.raises(kindred.UsageError, match="run the query again"):
        list(results)


def test_a_table_has_the_columns_that_were_asked_for(shop):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame.from_arrow
    takings = frame(shop.query("SELECT status, COUNT(*) AS n FROM Order GROUP BY status"))
    assert takings.to_dict("list") == {"status": ["open", "paid"], "n": [5, 5]}
    empty = frame(shop.query("SELECT total, day FROM Order WHERE total < 0"))
    assert (list(empty), len(empty)) == (["__key__", "total", "day"], 0)
    twice = frame(shop.query(Query("Order").select("total", "total")))
    assert (list(twice), twice["total"].sum()) == (["__key__", "total"], Decimal("13.75"))
    with pytest.raises(kindred.UsageError, match="run it with `query`"):
        shop.count("SELECT status, COUNT(*) FROM Order GROUP BY status")
    first = frame(page := shop.query(Query("Order").limit(4)))
    assert (len(first), shop.count(Query("Order").start_at(page.cursor))) == (4, 6)
    assert frame(shop.scan())["total"].sum() == Decimal("13.75")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, "1"], "both int and str"),
        ([[0.5], [Decimal(1)]], "both float and Decimal"),
        ([0.5, 2**53 + 1], "no float equals"),
        ([Decimal("1E+30"), Decimal("1E-10")], "38 digits"),
    ],
)
def test_a_column_that_would_change_a_value_is_refused(db, values, words):
    db.put_many((Key("A"), {"v": value}) for value in values)
    with pytest.raises(kindred.MismatchError, match=f"`v`.*{words}"):
        db.scan().__arrow_c_stream__()


def test_a_table_of_little_but_gaps_is_refused(db):
    db.put_many((Key("A", n), {f"p{n}": n}) for n in range(1, 6000))
    with pytest.raises(kindred.UsageError, match="almost empty"):
        db.scan().__arrow_c_stream__()
