"""Which entities have expired: SPEC.md section 6."""

from datetime import UTC, datetime, timedelta

from entities import Body, Decoder, Json

EPOCH = datetime.fromtimestamp(0, UTC)


def expiring_properties(indexes_body: Body) -> list[tuple[str, str]]:
    """The kind and the property of each index for expiry that has not failed."""
    listed = Decoder(own_project="").properties(indexes_body)["indexes"]["arrayValue"]
    indexes = [index["entityValue"]["properties"] for index in listed.get("values", [])]
    return [
        (index["kind"]["stringValue"], name["stringValue"])
        for index in indexes
        if index.get("role", {}).get("stringValue") == "expiry"
        and not index["stage"].keys() & {"keyValue", "arrayValue"}
        for name in index["properties"]["arrayValue"]["values"]
    ]


def has_expired(entity: Json, expiring: list[tuple[str, str]], now: datetime) -> bool:
    own_kind, properties = entity["key"]["path"][-1]["kind"], entity.get("properties", {})
    times = (time_of(properties.get(name, {})) for kind, name in expiring if kind == own_kind)
    return any(time is not None and time <= now for time in times)


def time_of(value: Json) -> datetime | None:
    parts = value.get("entityValue", {}).get("properties", {})
    try:
        if parts.keys() == {"secs_since_epoch", "nanos_since_epoch"}:
            nanos, seconds = (int(parts[name]["integerValue"]) for name in sorted(parts))
            return EPOCH + timedelta(seconds=seconds, microseconds=nanos / 1000)
        time = datetime.fromisoformat(value.get("timestampValue") or value["stringValue"])
    except (KeyError, ValueError, OverflowError):
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
