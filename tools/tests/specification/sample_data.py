"""Seeded entities and transactions in Datastore's JSON, for check_reader.py."""

import base64
import json
import random
from typing import Any

Json = dict[str, Any]

PROJECT = "sample-project"
PARTITIONS = [
    {},
    {},
    {"namespaceId": "shop"},
    {"databaseId": "second"},
    {"projectId": "other", "namespaceId": "n"},
]
# Both sides of each change in an id's length.
IDS = [1, 255, 256, 65536, 2**56, 2**63 - 1, -1, -256, -257, -(2**56) - 1, -(2**63)]
NAMES = ["alice", "a\x00b", "\x01", "\x01\x02", "é€😀", "long" * 40]
TIMESTAMPS = [
    "0001-01-01T00:00:00Z",
    "1969-12-31T23:59:59.999999Z",
    "2024-02-29T12:00:00.250Z",
    "9999-12-31T23:59:59.999999Z",
]
SCALARS: list[Json] = [
    {"nullValue": None},
    *({"booleanValue": truth} for truth in (False, True)),
    *({"integerValue": str(number)} for number in (0, 1, -1, 64, 2**53 + 1, 2**63 - 1, -(2**63))),
    *(
        {"doubleValue": number}
        for number in (0.0, -0.0, 1.0, 0.1, 5e-324, -1e308, "NaN", "Infinity", "-Infinity")
    ),
    *({"timestampValue": time} for time in TIMESTAMPS),
    *({"stringValue": text} for text in ("", "KCMT", "line\n\u2028break", "words " * 60, *NAMES)),
    *({"blobValue": base64.b64encode(blob).decode()} for blob in (b"", bytes(range(256)))),
    *(
        {"geoPointValue": {"latitude": y, "longitude": x}}
        for y, x in ((0.0, -0.0), (-90.0, 180.0), (51.5, -0.125))
    ),
]


def key_as_text(key: Json) -> str:
    """The form in which `kindred apply` takes the keys to delete."""
    partition = [
        json.dumps(key["partitionId"].get(part, ""))
        for part in ("projectId", "databaseId", "namespaceId")
    ]
    path = [
        json.dumps(step["kind"]) + ":" + (step.get("id") or json.dumps(step["name"]))
        for step in key["path"]
    ]
    return "::".join([*partition, "/".join(path)])


class SampleData:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.written_keys: list[Json] = []

    def key(self, *, complete: bool = True) -> Json:
        path = []
        for _ in range(self.random.randint(1, 3)):
            number = self.random.choice([*IDS, *self.random.sample(range(1, 10**6), 5)])
            identifier = (
                {"id": str(number)}
                if self.random.random() < 0.6
                else {"name": self.random.choice(NAMES)}
            )
            path.append(
                {"kind": self.random.choice(["Order", "Order", "Customer", "K\x00ü"]), **identifier}
            )
        if not complete:
            path[-1] = {"kind": "Draft"}
        return {
            "partitionId": {"projectId": PROJECT, **self.random.choice(PARTITIONS)},
            "path": path,
        }

    def value(self, depth: int, *, in_array: bool = False) -> Json:
        choice = self.random.random()
        value: Json
        if choice < 0.15 and not in_array:
            elements = [self.value(depth, in_array=True) for _ in range(self.random.randint(0, 4))]
            return {"arrayValue": {"values": elements}}  # An array takes no marks.
        if choice < 0.3 and depth < 2:
            value = {"entityValue": {"properties": self.properties(depth + 1)}}
            if self.random.random() < 0.5:
                value["entityValue"]["key"] = self.key(complete=self.random.random() < 0.5)
        elif choice < 0.4:
            value = {"keyValue": self.key()}
        else:
            value = dict(self.random.choice(SCALARS))
        if self.random.random() < 0.2:
            value["excludeFromIndexes"] = True
        if self.random.random() < 0.15:
            value["meaning"] = self.random.choice([1, 15, 20, 300, 2**31 - 1])
        return value

    def properties(self, depth: int = 0) -> Json:
        names = self.random.sample(
            ["a", "b", "a.b", "Z", "é", "\uff5e", "😀"], self.random.randint(0, 4)
        )
        return {name: self.value(depth) for name in names}

    def new_entities(self, count: int) -> list[Json]:
        entities: list[Json] = []
        while len(entities) < count:
            key = self.key()
            if key not in self.written_keys:
                self.written_keys.append(key)
                entities.append({"key": key, "properties": self.properties()})
        return entities

    def transactions(self, count: int) -> list[Json]:
        """Each adds two entities, and overwrites one earlier key and deletes another."""
        transactions = []
        for _ in range(count):
            overwritten, deleted = self.random.sample(self.written_keys, 2)
            puts = [{"key": overwritten, "properties": self.properties()}, *self.new_entities(2)]
            transactions.append({"put": puts, "delete": [key_as_text(deleted)]})
        return transactions
