"""Reads and writes, which are the same on a store, a snapshot and a transaction."""

import abc
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, TypeVar

from kindred import _models, _native
from kindred._errors import MismatchError, UsageError
from kindred._native import Key
from kindred._query import Query, built
from kindred._values import Entity

M = TypeVar("M")


class Results:
    """The entities of a scan or a query, all from one snapshot. It can be iterated once.

    It has Arrow's stream interface, so `polars.DataFrame(results)`, `pyarrow.table(results)` and
    `pandas.DataFrame.from_arrow(results)` make a table of it. Keys are text there, in the column
    `__key__`, and times have microseconds.
    """

    __slots__ = ("_results",)

    def __init__(self, results: _native.Results) -> None:
        self._results = results

    def __iter__(self) -> Iterator[Entity]:
        return self._results

    def __next__(self) -> Entity:
        return next(self._results)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._results.take_table()

    def first(self) -> Entity | None:
        """The next result, if there is one."""
        return next(self._results, None)

    def models(self, model: type[M]) -> Iterator[M]:
        """Gives the entities of a dataclass's kind, or the rows of figures, as that class."""
        kind, selected = _models.kind_of(model), self._results.columns
        if selected is not None and (lacking := _models.fields_of(model) - set(selected)):
            raise MismatchError(f"{model.__name__} has `{min(lacking)}`, which is not selected")
        if self._results.kind not in (None, kind):
            raise UsageError(f"the query is for {self._results.kind}, and the model for {kind}")
        own = (it for it in self._results if not hasattr(it, "key") or it.key.kind == kind)
        return (_models.from_entity(model, entity) for entity in own)

    @property
    def cursor(self) -> str:
        """The place after the last result that has been taken so far, for `Query.start_at`."""
        return self._results.cursor()


class Reader:
    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        # A frame of Python would add a twentieth to the commonest call.
        self.get = handle.get  # type: ignore[method-assign]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"a {type(self).__name__} stays in its process; pickle its store")

    def get(self, key: Key) -> Entity | None:
        """The entity under `key`, if there is one."""
        return self._handle.get(key)

    def get_many(self, keys: Iterable[Key]) -> list[Entity | None]:
        """The entity, if any, under each of `keys`, in their order and from one snapshot."""
        return self._handle.get_many(keys)

    def load(self, model: type[M], key: Key) -> M | None:
        """The entity under `key` as the dataclass `model`, if there is one."""
        _models.check_kind(model, key)
        entity = self._handle.get(key)
        return None if entity is None else _models.from_entity(model, entity)

    def scan_tree(self, ancestor: Key, *, reverse: bool = False) -> Results:
        """The entity under `ancestor`, if there is one, and all its descendants, in key order."""
        return Results(self._handle.scan_tree(ancestor, reverse))

    def query(self, query: Query | str, /, *numbered: Any, **named: Any) -> Results:
        """Runs a query, or GQL with the values of `@1`, `@2` and `@name`.

        One with groups or figures gives a row for each group, which has no key. Name a figure with
        `AS`. A cursor is no parameter: use `Query.gql(text).start_at(cursor)`.
        """
        return Results(self._handle.query(built(query, numbered, named)))

    def count(self, query: Query | str, /, *numbered: Any, **named: Any) -> int:
        """How many results a query has."""
        return self._handle.count(built(query, numbered, named))

    def explain(self, query: Query | str, /, *numbered: Any, **named: Any) -> str:
        """Runs a query, and gives its plan, what it read, and any index that would help."""
        return self._handle.explain(built(query, numbered, named))


class RangeReader(Reader):
    def scan(
        self, start: Key | None = None, stop: Key | None = None, *, reverse: bool = False
    ) -> Results:
        """The entities from `start` up to `stop`, which is left out, in key order."""
        return Results(self._handle.scan(start, stop, reverse))

    @property
    def last_commit(self) -> int:
        """The number of the last commit that reads see."""
        return self._handle.last_commit()


class Writer(Reader, abc.ABC):
    def put(self, key: Key, entity: Mapping[str, Any]) -> Key:
        """Creates or replaces the entity under `key`, and gives the key, with its id if it had none."""
        return self._handle.put(key, entity)

    def put_many(
        self,
        entities: Mapping[Key, Mapping[str, Any]] | Iterable[tuple[Key, Mapping[str, Any]]],
    ) -> list[Key]:
        """Puts all of `entities` or none, and gives their complete keys."""
        return self._handle.put_many(
            entities.items() if isinstance(entities, Mapping) else entities
        )

    def insert(self, key: Key, entity: Mapping[str, Any]) -> Key:
        """Like `put`, and raises `AlreadyExistsError` rather than replace."""
        return self._handle.insert(key, entity)

    def replace(self, key: Key, entity: Mapping[str, Any]) -> None:
        """Like `put`, and raises `NotFoundError` rather than create."""
        self._handle.update(key, entity)

    def save(self, instance: object, key: Key | None = None) -> Key:
        """Stores a dataclass under `key`, or else under its own key, or else under a fresh id.

        Stored properties that the class has no field for are kept. A field may have any type that
        `put` takes, or be another dataclass. Of several classes in a union, each is stored under
        its name, as in a Rust enum. To save many at once, use a transaction.
        """
        key = _models.key_for(instance, key)
        if key.is_complete:
            key = self._merge(instance, key)
        else:
            key = self.put(key, _models.to_entity(instance))
        _models.set_key(instance, key)
        return key

    def delete(self, key: Key) -> None:
        """Deletes the entity under `key`, if there is one. Its descendants stay."""
        self._handle.delete_many((key,))

    def delete_many(self, keys: Iterable[Key]) -> None:
        """Deletes the entities under all of `keys`, or none."""
        self._handle.delete_many(keys)

    def delete_tree(self, ancestor: Key) -> int:
        """Deletes `ancestor` and all its descendants at once, and says how many there were."""
        return self._handle.delete_tree(ancestor)

    def execute(self, statement: Query | str, /, *numbered: Any, **named: Any) -> int:
        """Runs GQL's UPDATE or DELETE as one commit, and says how many entities it found."""
        return self._handle.execute(built(statement, numbered, named))

    @abc.abstractmethod
    def _merge(self, instance: object, key: Key) -> Key: ...


class Snapshot(RangeReader):
    """The store as it was at one commit. It keeps old files until it is closed or dropped."""

    def close(self) -> None:
        """Lets go of what it keeps."""
        self._handle.close()

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Transaction(Writer):
    """Reads of one snapshot, and writes that are committed together or not at all.

    As a context manager it commits, or after an exception rolls back.
    """

    def __init__(self, handle: _native.Handle, store: _native.Handle) -> None:
        super().__init__(handle)
        # The store closes with its last handle.
        self._store = store

    def commit(self) -> int:
        """Makes the writes, and gives the commit's number. `ConflictError` means none was made."""
        return self._handle.commit()

    def rollback(self) -> None:
        """Discards the writes."""
        self._handle.close()

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None and self._handle.is_active():
            self.commit()
        else:
            self.rollback()

    def _merge(self, instance: object, key: Key) -> Key:
        return self.put(key, _models.to_entity(instance, self.get(key)))
