"""Bodies (SPEC.md section 5), decoded into the JSON of Cloud Datastore's v1 API."""

import base64
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Any

from conventions import Cursor, DamagedError, require, utf8
from keys import Key, check_name, decode_key

Json = dict[str, Any]

TYPE_BITS, UNINDEXED_BIT, MEANING_BIT = 0x0F, 0x10, 0x20
MAX_NESTING = 20


class Type(IntEnum):
    NULL = 1
    BOOLEAN = 2
    INTEGER = 3
    DOUBLE = 4
    TIMESTAMP = 5
    KEY = 6
    STRING = 7
    BLOB = 8
    GEO_POINT = 9
    ENTITY = 10
    ARRAY = 11


@dataclass(frozen=True)
class Body:
    shape: bytes
    values: bytes


@dataclass(frozen=True)
class Descriptor:
    type: Type
    unindexed: bool
    meaning: int | None


def read_inline_body(cursor: Cursor) -> Body:
    return Body(shape=cursor.sized(), values=cursor.rest())


def read_descriptor(cursor: Cursor) -> Descriptor:
    byte = cursor.u8()
    require(
        byte < 0x40 and Type.NULL <= byte & TYPE_BITS <= Type.ARRAY, "a descriptor is not valid"
    )
    require(
        byte & TYPE_BITS != Type.ARRAY or byte == Type.ARRAY,
        "an array is unindexed or has a meaning",
    )
    meaning = cursor.varint() if byte & MEANING_BIT else None
    require(meaning is None or 1 <= meaning < 2**32, "a meaning is out of range")
    return Descriptor(Type(byte & TYPE_BITS), bool(byte & UNINDEXED_BIT), meaning)


@dataclass(frozen=True)
class Decoder:
    """Stored keys leave out the store's own project id, and Datastore's JSON spells it out."""

    own_project: str

    def entity(self, stored_key: bytes, body: Body) -> Json:
        return without_empty(key=self.key(decode_key(stored_key)), properties=self.properties(body))

    def key(self, key: Key) -> Json:
        project = key.project or self.own_project
        partition = without_empty(
            projectId=project, databaseId=key.database, namespaceId=key.namespace
        )
        path = []
        for kind, identifier in key.path:
            element = {"kind": kind}
            if identifier is not None:
                element["id" if isinstance(identifier, int) else "name"] = str(identifier)
            path.append(element)
        return without_empty(partitionId=partition, path=path)

    def properties(self, body: Body, depth: int = 0) -> Json:
        require(depth <= MAX_NESTING, "embedded entities nest too deeply")
        shape, values = Cursor(body.shape), Cursor(body.values)
        properties = {}
        previous_name = b""
        while not shape.at_end():
            name = shape.sized()
            require(name > previous_name, "property names are empty or out of order")
            properties[check_name(utf8(name))] = self.marked_value(
                read_descriptor(shape), values, depth
            )
            previous_name = name
        require(values.at_end(), "bytes follow a body's last value")
        return properties

    def marked_value(self, descriptor: Descriptor, cursor: Cursor, depth: int) -> Json:
        value = self.value(descriptor.type, cursor, depth)
        if descriptor.meaning is not None:
            value["meaning"] = descriptor.meaning
        if descriptor.unindexed:
            value["excludeFromIndexes"] = True
        return value

    def value(self, value_type: Type, cursor: Cursor, depth: int) -> Json:
        match value_type:
            case Type.NULL:
                return {"nullValue": None}
            case Type.BOOLEAN:
                byte = cursor.u8()
                require(byte <= 1, "a boolean is neither 0 nor 1")
                return {"booleanValue": bool(byte)}
            case Type.INTEGER:
                zigzag = cursor.varint()
                return {"integerValue": str((zigzag >> 1) ^ -(zigzag & 1))}
            case Type.DOUBLE:
                return {"doubleValue": json_double(cursor.f64())}
            case Type.TIMESTAMP:
                return {"timestampValue": json_timestamp(cursor.i64())}
            case Type.KEY:
                return {"keyValue": self.key(decode_key(cursor.sized()))}
            case Type.STRING:
                return {"stringValue": utf8(cursor.sized())}
            case Type.BLOB:
                return {"blobValue": base64.b64encode(cursor.sized()).decode()}
            case Type.GEO_POINT:
                return {
                    "geoPointValue": json_geo_point(latitude=cursor.f64(), longitude=cursor.f64())
                }
            case Type.ENTITY:
                return {"entityValue": self.embedded_entity(Cursor(cursor.sized()), depth + 1)}
            case Type.ARRAY:
                return {
                    "arrayValue": without_empty(values=self.elements(Cursor(cursor.sized()), depth))
                }

    def embedded_entity(self, cursor: Cursor, depth: int) -> Json:
        stored_key = cursor.sized()
        key = self.key(decode_key(stored_key, may_be_incomplete=True)) if stored_key else None
        return without_empty(key=key, properties=self.properties(read_inline_body(cursor), depth))

    def elements(self, cursor: Cursor, depth: int) -> list[Json]:
        elements = []
        while not cursor.at_end():
            descriptor = read_descriptor(cursor)
            require(descriptor.type != Type.ARRAY, "an array holds an array")
            elements.append(self.marked_value(descriptor, cursor, depth))
        return elements


def without_empty(**members: object) -> Json:
    """Protocol Buffers' JSON leaves out empty members."""
    return {name: member for name, member in members.items() if member}


def json_double(number: float) -> float | str:
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    return number


def json_geo_point(latitude: float, longitude: float) -> Json:
    require(abs(latitude) <= 90 and abs(longitude) <= 180, "a geo point is out of range")
    coordinates = {"latitude": latitude, "longitude": longitude}
    # Protocol Buffers' JSON leaves out 0.0, and keeps -0.0.
    return {
        name: degrees
        for name, degrees in coordinates.items()
        if degrees or math.copysign(1, degrees) < 0
    }


def json_timestamp(microseconds: int) -> str:
    try:
        time = datetime.fromisoformat("1970-01-01") + timedelta(microseconds=microseconds)
    except OverflowError:
        raise DamagedError("a timestamp is outside the years 1 to 9999") from None
    # Protocol Buffers' JSON has the fewest of 0, 3 or 6 decimals.
    precision = (
        "microseconds" if microseconds % 1000 else "milliseconds" if time.microsecond else "seconds"
    )
    return time.isoformat(timespec=precision) + "Z"
