"""Stored keys: SPEC.md section 4."""

import re
from dataclasses import dataclass

from conventions import Cursor, require, utf8

CATALOG, ENTITY, INDEX_ENTRY = b"\x01", b"\x02", b"\x03"
DEFAULT_PARTITION, NAMESPACE, OTHER_PROJECT = 1, 2, 3
NO_IDENTIFIER, ID_ORIGIN, NAME = 0x00, 0x18, 0x30
PARTITION_TEXTS = re.compile(r"[\w.:-]{0,100}/[\w.-]{0,100}/[\w.-]{0,100}", re.ASCII)

Identifier = int | str | None


@dataclass(frozen=True)
class Key:
    project: str  # Empty for the store's own.
    database: str
    namespace: str
    path: list[tuple[str, Identifier]]


def check_tag(stored_key: bytes) -> None:
    require(stored_key[:1] in (CATALOG, ENTITY, INDEX_ENTRY), "a stored key has an unknown tag")


def root_of(stored_key: bytes) -> bytes:
    check_tag(stored_key)
    if stored_key.startswith(CATALOG):
        return stored_key
    if stored_key.startswith(INDEX_ENTRY):
        return stored_key[:5]
    cursor = Cursor(stored_key[1:])
    read_partition(cursor)
    read_element(cursor)
    return stored_key[: 1 + cursor.position]


def check_name(name: str) -> str:
    """The rule for the name of an element, and of a property."""
    require(1 <= len(name.encode()) <= 1500, "a name is empty or too long")
    require(not re.fullmatch("__.*__", name, re.DOTALL), "a name has the reserved form __*__")
    return name


def decode_key(stored_key: bytes, *, may_be_incomplete: bool = False) -> Key:
    cursor = Cursor(stored_key)
    require(cursor.take(1) == ENTITY, "a key is not an entity's")
    project, database, namespace = read_partition(cursor)
    require(
        bool(PARTITION_TEXTS.fullmatch(f"{project}/{database}/{namespace}")),
        "a key's partition is not valid",
    )
    path = []
    while not cursor.at_end():
        kind, identifier = read_element(cursor)
        require(
            identifier is not None or (may_be_incomplete and cursor.at_end()), "a key is incomplete"
        )
        path.append((kind, identifier))
    require(1 <= len(path) <= 100, "a key's path is empty or too long")
    size = sum(
        len(kind.encode()) + (len(name.encode()) if isinstance(name, str) else 8)
        for kind, name in path
    )
    require(size <= 6144, "a key's path has too many bytes")
    return Key(project, database, namespace, path)


def read_partition(cursor: Cursor) -> tuple[str, str, str]:
    form = cursor.u8()
    if form == DEFAULT_PARTITION:
        return "", "", ""
    if form == NAMESPACE:
        namespace = read_text(cursor)
        require(namespace != "", "a key spells out the default namespace")
        return "", "", namespace
    require(form == OTHER_PROJECT, "a key has an unknown form of partition")
    project, database, namespace = read_text(cursor), read_text(cursor), read_text(cursor)
    require(project != "" or database != "", "a key spells out the default project and database")
    return project, database, namespace


def read_element(cursor: Cursor) -> tuple[str, Identifier]:
    kind = read_text(cursor)
    require(1 <= len(kind.encode()) <= 1500, "a kind is empty or too long")
    return kind, read_identifier(cursor)


def read_identifier(cursor: Cursor) -> Identifier:
    form = cursor.u8()
    if form == NO_IDENTIFIER:
        return None
    if form == NAME:
        return check_name(read_text(cursor))
    length = abs(form - ID_ORIGIN)
    require(1 <= length <= 8, "a key has an unknown form of identifier")
    number = int.from_bytes(cursor.take(length), "big")
    if form < ID_ORIGIN:
        number -= 1 << (8 * length)  # The high bytes that were left out are all ff.
    require(number != 0 and -(2**63) <= number < 2**63, "an id is out of range")
    # int.bit_length ignores the sign, so a negative id is complemented first.
    require(
        length == max(1, (max(number, ~number).bit_length() + 7) // 8),
        "an id is not in its fewest bytes",
    )
    return number


def read_text(cursor: Cursor) -> str:
    end = cursor.data.find(b"\x00", cursor.position)
    require(end >= 0, "a text in a key has no end")
    escaped = cursor.take(end + 1 - cursor.position)[:-1]
    return utf8(re.sub(rb"\x01([\x00-\xff]?)", unescape, escaped))


def unescape(escape: re.Match[bytes]) -> bytes:
    require(escape[1] in (b"\x01", b"\x02"), "a text in a key has an unknown escape")
    return bytes([escape[1][0] - 1])
