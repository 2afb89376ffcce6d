"""The values that Python has no type for."""

import enum
import numbers
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kindred._native import Key, Origin


@dataclass(frozen=True)
class GeoPoint:
    """A place on Earth, in degrees."""

    latitude: float
    longitude: float


def plain(value: Any) -> Any:
    """What a value is stored as whose own type cannot be, or else the value itself.

    An enum's member that is a str or a number, or a flag, gives its value. Any other gives its name.
    """
    if isinstance(value, enum.Enum):
        is_its_value = isinstance(value, (str, int, float, enum.Flag))
        return getattr(value, "value" if is_its_value else "name")
    if isinstance(value, (set, frozenset)):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    return str(value) if isinstance(value, uuid.UUID) else value


class Entity(dict[str, Any]):
    """An entity's properties, as a dict that also knows its key and its version.

    Changing it changes nothing in the store until it is put. Any mapping can be put, so build one
    of these only to mark properties as `unindexed`, or to give an embedded entity a key. An
    `Entity` that is put back keeps what Python cannot show, such as nanoseconds and Datastore's
    marks.

    A `datetime` with a zone is stored as a timestamp. A `Decimal`, `date`, `timedelta`, or
    `datetime` with no zone is stored as marked text, which queries take for a number or a time in
    UTC. A mapping is an embedded entity, and comes back as a dict in order of name. An enum's
    member is stored as its name, or as its value if it is a `str`, a number or a `Flag`. Queries
    take the same types, and a type that cannot be stored is a `TypeError`.
    """

    __slots__ = ("_origin",)

    def __init__(
        self,
        properties: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        key: Key | None = None,
        *,
        unindexed: Iterable[str] = (),
    ) -> None:
        super().__init__(properties)
        self._origin = Origin(key, [unindexed] if isinstance(unindexed, str) else list(unindexed))

    @property
    def key(self) -> Key:
        """Where it is stored. A row of figures has none."""
        key = self._origin.key
        if key is None:
            raise AttributeError("this entity has no key")
        return key

    @property
    def version(self) -> int:
        """The commit that last wrote it. A selection or a transaction's own write has none."""
        version = self._origin.version
        if version is None:
            raise AttributeError("this entity has no version, since it is not a whole stored one")
        return version

    @property
    def unindexed(self) -> frozenset[str]:
        """The properties that Cloud Datastore would not index."""
        return frozenset(self._origin.unindexed)

    def copy(self) -> "Entity":
        """A shallow copy, with the same key and version."""
        return _restore(self, self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (dict(self), self._origin)

    def __repr__(self) -> str:
        key = self._origin.key
        return f"Entity({super().__repr__()}{'' if key is None else f', {key!r}'})"


def _restore(properties: Mapping[str, Any], origin: Origin) -> Entity:
    entity = dict.__new__(Entity)
    entity.update(properties)
    entity._origin = origin
    return entity
