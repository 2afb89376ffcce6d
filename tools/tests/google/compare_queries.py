"""Random queries give the same results, in the same order, from Kindred and from Google's stub.

Each query is run through the kindred command twice: on a store with no indexes, and on one with
every index that `--explain` asks for. Only queries that the stub allows are generated: with
inequalities on one property, and no OR. For IN and != it joins the stub's results in key order.
"""

import argparse
import base64
import json
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

try:
    from google.appengine.api import datastore, datastore_types
    from google.appengine.ext import testbed
except ImportError:
    print("skipped: appengine-python-standard is not installed")
    sys.exit(1 if "--required" in sys.argv else 0)

os.environ["GAE_APPLICATION"] = "example"
KEY = "__key__"
NAMES = ["a", "b", "c"]
QUERIES_PER_STORE = 100
EPOCH = datetime(1970, 1, 1)


def make_key(*path: str | int) -> Any:
    return datastore_types.Key.from_path(*path)


def every_sort_of_value() -> list[Any]:
    times = [EPOCH + timedelta(microseconds=micros) for micros in (-3, 5, 10**15)]
    texts = ["", "a", "ab", "B", "é", "\uffff", "\U0001f600", "x" * 300 + "a", "x" * 300 + "b"]
    blobs = [datastore_types.ByteString(blob) for blob in (b"aa", b"\xff")]
    points = [datastore_types.GeoPt(1, 2), datastore_types.GeoPt(1, -2)]
    keys = [make_key("A", 2), make_key("A", "n"), make_key("A", 2, "B", 300)]
    integers = [-(2**63), -1, 0, 1, 2, 3, 2**63 - 1]
    doubles = [-1e300, -1.5, 0.0, 1.0, 2.5]
    return [None, *integers, *times, False, True, *texts, *blobs, *doubles, *points, *keys]


def elements(key: Any) -> list[tuple[str, str | int]]:
    path = key.to_path()
    return list(zip(path[::2], path[1::2], strict=True))


def written(key: Any) -> str:
    return "/".join(f"{kind}:{name}" for kind, name in elements(key))


def key_json(key: Any) -> dict[str, Any]:
    def element(kind: str, name: str | int) -> dict[str, str]:
        return {"kind": kind, "id" if isinstance(name, int) else "name": str(name)}

    return {"path": [element(kind, name) for kind, name in elements(key)]}


def spellings(value: Any) -> tuple[dict[str, Any], str]:
    """A value in Datastore's JSON, and in GQL."""
    match value:
        case None:
            return {"nullValue": None}, "NULL"
        case bool():
            return {"booleanValue": value}, str(value)
        case int():
            return {"integerValue": str(value)}, str(value)
        case float():
            return {"doubleValue": value}, repr(value)
        case bytes():
            text = base64.b64encode(value).decode()
            return {"blobValue": text}, f"BLOB('{text}')"
        case str():
            return {"stringValue": value}, f"'{value}'"
        case datetime():
            text = value.isoformat() + "Z"
            return {"timestampValue": text}, f"DATETIME('{text}')"
        case list():
            parts = [spellings(element) for element in value]
            literal = f"ARRAY({', '.join(gql for _, gql in parts)})"
            return {"arrayValue": {"values": [part for part, _ in parts]}}, literal
        case datastore_types.GeoPt():
            point = {"latitude": value.lat, "longitude": value.lon}
            return {"geoPointValue": point}, f"GEOPT({value.lat}, {value.lon})"
        case _:
            return {"keyValue": key_json(value)}, f"KEY('{written(value)}')"


def as_printed(value: Any) -> Any:
    """A projected value in plain JSON. The stub reads it from an index, where types are merged."""
    match value:
        case datastore_types.GeoPt():
            return {"latitude": value.lat, "longitude": value.lon}
        case datastore_types.Key():
            return written(value)
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return base64.b64encode(value).decode()
        case _:
            return value


@dataclass
class Query:
    kind: str | None = "A"
    ancestor: Any = None
    filters: list[tuple[str, str, Any]] = field(default_factory=list)
    orders: list[tuple[str, bool]] = field(default_factory=list)
    keys_only: bool = False
    projection: list[str] = field(default_factory=list)
    distinct: bool = False
    offset: int = 0
    limit: int = 10_000

    def gql(self) -> str:
        selected = KEY if self.keys_only else ", ".join(self.projection) or "*"
        conditions = [f"{name} {op} {spellings(value)[1]}" for name, op, value in self.filters]
        if self.ancestor:
            conditions.append(f"{KEY} HAS ANCESTOR {spellings(self.ancestor)[1]}")
        orders = [f"{name} {'DESC' if descends else 'ASC'}" for name, descends in self.orders]
        clauses = [
            f"SELECT {'DISTINCT ' * self.distinct}{selected}",
            f"FROM {self.kind}" * bool(self.kind),
            f"WHERE {' AND '.join(conditions)}" * bool(conditions),
            f"ORDER BY {', '.join(orders)}" * bool(orders),
            f"LIMIT {self.limit} OFFSET {self.offset}",
        ]
        return " ".join(filter(None, clauses))

    def stub_query(self, filters: list[tuple[str, str, Any]]) -> Any:
        query = datastore.Query(
            self.kind,
            keys_only=self.keys_only,
            projection=self.projection or None,
            distinct=self.distinct or None,
        )
        equalities: dict[str, list[Any]] = {}
        for name, op, value in filters:
            if op == "=" and name != KEY:
                equalities.setdefault(name, []).append(value)
            else:
                query[f"{name} {op}"] = value
        for name, values in equalities.items():
            query[f"{name} ="] = values
        if self.ancestor:
            query.Ancestor(self.ancestor)
        return query

    def ask_stub(self) -> list[list[Any]]:
        name, op, value = self.filters[-1] if self.filters else ("", "", [])
        if op in ("IN", "!="):
            # The stub has neither. Like Google's SDK, this joins the results of several queries.
            choices = [("=", one) for one in value] if op == "IN" else [("<", value), (">", value)]
            queries = [self.stub_query([*self.filters[:-1], (name, *choice)]) for choice in choices]
            keys = {key for query in queries for key in query.Run(keys_only=True)}
            ordered = sorted(keys, reverse=self.orders[0][1])
            return [[written(key)] for key in ordered[self.offset :][: self.limit]]
        directions = [datastore.Query.ASCENDING, datastore.Query.DESCENDING]
        query = self.stub_query(self.filters)
        query.Order(*((name, directions[descends]) for name, descends in self.orders))
        found = query.Get(self.limit, self.offset)
        if self.keys_only:
            return [[written(key)] for key in found]
        return [
            [written(row.key()), *(as_printed(row[name]) for name in self.projection)]
            for row in found
        ]


class Generator:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        values = every_sort_of_value()
        self.values = self.rng.sample(values, self.rng.choice([3, 5, 10, len(values)]))

    def one_in(self, count: int) -> bool:
        return self.rng.randrange(count) == 0

    def key(self, depths: list[int]) -> Any:
        path: list[str | int] = []
        for level in range(self.rng.choice(depths)):
            names: list[str | int] = [1, 300, "n"] if level == 0 else [*range(250, 262), "m", "é"]
            path += [self.rng.choice("AAAB"), self.rng.choice(names)]
        return make_key(*path)

    def value(self) -> Any:
        return self.rng.choice(self.values)

    def entity(self) -> Any:
        key = self.key([1, 2, 2, 2, 3])
        unindexed = [name for name in NAMES if self.one_in(15)]
        entity = datastore.Entity(
            key.kind(),
            parent=key.parent(),
            name=key.name(),
            id=key.id(),
            unindexed_properties=unindexed,
        )
        for name in NAMES:
            if not self.one_in(8):
                is_list = self.one_in(4)
                entity[name] = (
                    [self.value() for _ in range(self.rng.randint(1, 4))]
                    if is_list
                    else self.value()
                )
        return entity

    def query(self) -> Query:
        rng, query = self.rng, Query()
        query.ancestor = self.key([1, 1, 1, 2]) if self.one_in(4) else None
        query.keys_only = self.one_in(5)
        if self.one_in(3):
            query.offset, query.limit = rng.choice([0, 0, 1, 7]), rng.randint(1, 20)
        bounds = rng.sample([["<", "<="], [">", ">="]], rng.choice([1, 1, 2]))
        if self.one_in(15):
            query.kind = None
            query.filters = [(KEY, rng.choice(ops), self.key([1, 2])) for ops in bounds[1:]]
            return query

        names = rng.sample(NAMES, len(NAMES))
        equal = [names.pop() for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        query.filters = [(name, "=", self.value()) for name in equal + equal[: self.one_in(5)]]
        sortable = [*names, *equal, KEY]
        query.orders = [
            (name, self.one_in(2)) for name in rng.sample(sortable, rng.choice([0, 1, 1, 2, 3]))
        ]
        ranged = rng.choice([None, None, None, names[0], names[0], names[0], KEY])
        if ranged:
            for ops in bounds:
                operand = self.key([1, 2]) if ranged == KEY else self.value()
                query.filters.append((ranged, rng.choice(ops), operand))
            # An inequality's property must be sorted first.
            others = [order for order in query.orders if order[0] != ranged]
            query.orders = [(ranged, self.one_in(2)), *others] if query.orders else []

        if not ranged and self.one_in(5):
            query.orders = [(KEY, self.one_in(2))]
            op, value = rng.choice([("!=", self.value()), ("IN", rng.sample(self.values, 3))])
            query.filters.append((names[0], op, value))
        elif not query.keys_only and ranged != KEY and self.one_in(3):
            # The stub repeats a result for each element of an array that is sorted and not projected.
            sorted_by = [name for name, _ in query.orders if name in names]
            query.orders = [order for order in query.orders if order[0] != KEY]
            query.projection = sorted(
                {names[0], *sorted_by, *rng.sample(names, rng.randint(0, len(names)))}
            )
            query.distinct = self.one_in(3)
        return query


def entity_json(entity: Any) -> str:
    properties = {name: spellings(value)[0] for name, value in entity.items()}
    for name in set(entity.unindexed_properties()) & set(properties):
        for value in properties[name].get("arrayValue", {}).get("values", [properties[name]]):
            value["excludeFromIndexes"] = True
    return json.dumps({"key": key_json(entity.key()), "properties": properties})


class Store:
    def __init__(self, binary: str, path: str, entities: list[Any]) -> None:
        self.binary, self.path = binary, path
        self.run(["init", path, "--collation", "datastore"])
        self.run(["import", path, "-"], "\n".join(map(entity_json, entities)))

    def run(self, arguments: list[str], text: str = "") -> list[Any]:
        done = subprocess.run(
            [self.binary, *arguments], input=text.encode(), capture_output=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"kindred {arguments} failed: {done.stderr.decode()}")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def explain(self, query: Query) -> Any:
        return self.run(["query", self.path, query.gql(), "--explain"])[0]

    def ask(self, query: Query) -> list[list[Any]]:
        rows = self.run(["query", self.path, query.gql()])
        return [[row[KEY], *(as_indexed(row[name]) for name in query.projection)] for row in rows]


def as_indexed(printed: Any) -> Any:
    """Kindred keeps the type of a projected timestamp or blob, which the stub does not."""
    for value in every_sort_of_value():
        if (
            isinstance(value, datetime)
            and printed == value.isoformat().rstrip("0" * bool(value.microsecond)) + "Z"
        ):
            return (value - EPOCH) // timedelta(microseconds=1)
        if isinstance(value, bytes) and printed == base64.b64encode(value).decode():
            return as_printed(value)
    return printed


def compare(binary: str, seed: int, folder: str) -> tuple[int, int]:
    """Gives how many queries had results, and how many of those were served by an index."""
    bed = testbed.Testbed()
    bed.activate()
    bed.setup_env(app_id="example", overwrite=True)
    bed.init_datastore_v3_stub()
    generator = Generator(seed)
    entities = list(
        {entity.key(): entity for entity in (generator.entity() for _ in range(120))}.values()
    )
    datastore.Put(entities)
    plain, indexed = (
        Store(binary, f"{folder}/{seed}-{name}", entities) for name in ("plain", "indexed")
    )
    queries = [generator.query() for _ in range(QUERIES_PER_STORE)]
    wanted = (plain.explain(query)["index_yaml"] or "" for query in queries)
    indexed.run(
        ["index", "apply", indexed.path, "-"],
        "indexes:\n" + "".join(yaml.removeprefix("indexes:\n") for yaml in wanted),
    )

    with_results = through_index = 0
    for query in queries:
        expected = query.ask_stub()
        for store in (plain, indexed):
            # As JSON, 1, 1.0 and true all differ.
            if json.dumps(found := store.ask(query)) != json.dumps(expected):
                sys.exit(
                    f"seed {seed}, {store.path}: {query.gql()}\nGoogle:  {expected}\nKindred: {found}"
                )
        with_results += bool(expected)
        through_index += bool(expected and indexed.explain(query)["indexes_used"])
    bed.deactivate()
    return with_results, through_index


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the kindred command")
    parser.add_argument(
        "--stores", type=int, default=16, help=f"each gets {QUERIES_PER_STORE} queries"
    )
    parser.add_argument("--required", action="store_true", help="fail if the stub is not installed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = [compare(arguments.binary, seed, folder) for seed in range(arguments.stores)]
    with_results, through_index = map(sum, zip(*counts, strict=True))
    total = arguments.stores * QUERIES_PER_STORE
    print(
        f"{total} queries agree; {with_results} have results, and {through_index} of those read an index"
    )
    if through_index < total // 3:
        sys.exit("too few queries found anything through an index")


if __name__ == "__main__":
    main()
