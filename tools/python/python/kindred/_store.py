"""An open store."""

import contextlib
import functools
import inspect
import json
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from kindred import _attempts, _native
from kindred._access import RangeReader, Snapshot, Transaction, Writer
from kindred._errors import UsageError
from kindred._feed import Changes
from kindred._native import Key
from kindred._query import check_unsigned
from kindred._values import Entity

P = ParamSpec("P")
T = TypeVar("T")

Rules = Literal["modern", "classic"]


def open(
    path: str | os.PathLike[str],
    *,
    create: bool = True,
    read_only: bool = False,
    durability: Literal["synced", "buffered"] = "synced",
    rules: Rules | None = None,
    exclusive: bool = False,
    owner_timeout: float | None = None,
    write_buffer_bytes: int | None = None,
    cache_bytes: int | None = None,
    quota_bytes: int | None = None,
    sort_budget_bytes: int | None = None,
    max_retries: int | None = None,
) -> "Store":
    """Opens the store in the folder `path`, and creates it if that is missing or empty.

    A "synced" write is on disk when it returns. A "buffered" one survives a kill, and a power cut
    only after `Store.sync`. An `exclusive` handle keeps others out. `owner_timeout` is how many
    seconds a write waits for a process that has the store and does not answer.
    """
    choices = {
        "read_only": read_only,
        "durability": durability,
        "exclusive": exclusive,
        "owner_timeout": None if owner_timeout is None else timedelta(seconds=owner_timeout),
        "write_buffer_bytes": write_buffer_bytes,
        "cache_bytes": cache_bytes,
        "quota_bytes": quota_bytes,
        "sort_budget_bytes": sort_budget_bytes,
        "max_retries": max_retries,
    }
    handle = _native.Handle.open(path, choices, create, rules)
    return Store(handle, _Address(uuid.uuid4(), *handle.address, choices), is_first=True)


@dataclass(frozen=True)
class Report:
    """What `verify` has found. The outcome is what a repair would come to."""

    outcome: Literal["clean", "healed", "lossy"]
    # All that `kindred verify --json` prints.
    details: dict[str, Any]


def verify(path: str | os.PathLike[str]) -> Report:
    """Checks every byte of a store, which may be in use. Damage is no exception: see the outcome."""
    details = json.loads(_native.verify(path))
    return Report(details["outcome"], details)


@dataclass(frozen=True, init=False)
class Index:
    """An index on a kind: first the properties compared for equality, then those sorted by.

    A `unique` one refuses two entities with the same values. One `by_ancestor` serves queries under
    an ancestor. With `expiry`, each entity goes at the time that its one property has.
    """

    kind: str
    properties: tuple[str, ...]
    unique: bool
    by_ancestor: bool
    expiry: bool

    def __init__(
        self,
        kind: str,
        *properties: str,
        unique: bool = False,
        by_ancestor: bool = False,
        expiry: bool = False,
    ) -> None:
        for name in properties:
            check_unsigned(name)
        values = (kind, properties, unique, by_ancestor, expiry)
        vars(self).update(zip(self.__dataclass_fields__, values, strict=True))


def _parts(index: Index) -> tuple[str, tuple[str, ...], bool, bool, bool]:
    if not isinstance(index, Index):
        raise TypeError(f"each argument must be an Index, not {type(index).__name__}")
    return index.kind, index.properties, index.unique, index.by_ancestor, index.expiry


class Batch:
    """Puts and deletes in any groups, for one commit. Of writes to one key, the last counts."""

    def __init__(self, batch: _native.Batch) -> None:
        self._batch: _native.Batch | None = batch

    def put(self, key: Key, entity: Mapping[str, Any]) -> None:
        """Adds a put, whose key must be complete."""
        self._open().put(key, entity)

    def delete(self, key: Key) -> None:
        """Adds a delete."""
        self._open().delete(key)

    def _open(self) -> _native.Batch:
        if self._batch is None:
            raise UsageError("the batch has ended; use it within its `with` block")
        return self._batch


@dataclass(frozen=True)
class _Address:
    """All that another process needs to open a handle's store as it did."""

    token: uuid.UUID
    path: Path
    store_id: int
    choices: dict[str, Any]


# A pool unpickles a handle for each task, and these spare it opening the store each time.
_unpickled: dict[uuid.UUID, _native.Handle] = {}
_MAX_UNPICKLED = 8


def _unpickle(address: _Address, namespace: str | None) -> "Store":
    handle = _unpickled.pop(address.token, None)
    handle = handle or _native.Handle.unopened(address.path, address.store_id, address.choices)
    _unpickled[address.token] = handle
    for token in list(_unpickled)[:-_MAX_UNPICKLED]:
        _unpickled.pop(token, None)
    store = Store(handle, address)
    return store if namespace is None else store.in_namespace(namespace)


class Store(RangeReader, Writer):
    """An open store, from `kindred.open`. As a context manager it closes itself.

    Every write is atomic, and every read sees all writes that have returned, in any process.
    Threads can share it. After a fork, or out of a pickle, it opens its store again by itself.
    """

    def __init__(
        self,
        handle: _native.Handle,
        address: _Address,
        namespace: str | None = None,
        *,
        is_first: bool = False,
    ) -> None:
        super().__init__(handle)
        self._address, self._namespace, self._is_first = address, namespace, is_first

    @property
    def path(self) -> Path:
        """The store's folder."""
        return self._address.path

    def close(self) -> None:
        """Makes this process's writes durable, and lets go of the store."""
        if self._namespace is None:
            _unpickled.pop(self._address.token, None)
        if self._is_first:
            self._handle.close()
        else:
            # Others may share it, and it closes with the last of them.
            super().__init__(_native.Handle.closed())

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._address, self._namespace)

    def __repr__(self) -> str:
        within = "" if self._namespace is None else f" in {self._namespace!r}"
        return f"<kindred.Store {str(self.path)!r}{within}>"

    def in_namespace(self, namespace: str) -> "Store":
        """A handle that reaches only `namespace`, which keys and queries with none then mean."""
        return Store(self._handle.in_namespace(namespace), self._address, namespace)

    def transact(
        self, work: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls `work(transaction, *args, **kwargs)`, commits, and gives what that returned.

        After a conflict it is called again, so it should change nothing but the transaction. An
        exception rolls the transaction back. Within `work`, another `transact` joins the same
        transaction, and any other write to the store is refused. If the inner one raises, nothing
        is committed.
        """
        return _attempts.transact(self._handle, lambda tx: work(tx, *args, **kwargs))

    def transactional(self, work: Callable[Concatenate[Transaction, P], T]) -> Callable[P, T]:
        """A decorator, after which each call of the function goes through `transact`."""
        if next(iter(inspect.signature(work).parameters), None) in ("self", "cls"):
            raise TypeError("`transactional` is for functions; give a bound method to `transact`")

        @functools.wraps(work)
        def in_transaction(*args: P.args, **kwargs: P.kwargs) -> T:
            return self.transact(work, *args, **kwargs)

        return in_transaction

    def begin(self) -> Transaction:
        """Begins a transaction, which is tried once. `transact` retries."""
        return Transaction(self._handle.begin(), self._handle)

    @contextlib.contextmanager
    def batch(self) -> Iterator[Batch]:
        """Gives a batch, which is committed at the end of the block, unless that raises."""
        batch = Batch(_native.Batch())
        try:
            yield batch
            self._handle.write(batch._open())
        finally:
            batch._batch = None

    def get_or_insert(self, key: Key, entity: Mapping[str, Any]) -> Entity:
        """The entity under `key`, which is `entity` if there was none. Of racing calls, one puts."""
        return self._handle.get_or_insert(key, entity)

    def put_if_version(self, key: Key, entity: Mapping[str, Any], version: int) -> int:
        """Gives the entity's new version, or raises `VersionMismatchError` if it has changed."""
        return self._handle.put_if_version(key, entity, version)

    def delete_if_version(self, key: Key, version: int) -> None:
        """Raises `VersionMismatchError` if the entity has changed."""
        self._handle.delete_if_version(key, version)

    def delete_kind(self, kind: str) -> int:
        """Deletes every entity of `kind`, in many commits, and says how many there were."""
        return self._handle.delete_kind(kind)

    def allocate_ids(self, incomplete: Key, count: int) -> list[Key]:
        """Completes a key with so many fresh ids, and stores nothing."""
        return self._handle.allocate_ids(incomplete, count)

    def snapshot(self, at: int | datetime | None = None) -> Snapshot:
        """The store as it is now, or with a history as it was `at` a commit or a time."""
        return Snapshot(self._handle.snapshot(at))

    def changes(
        self,
        since: int | datetime | None = None,
        *,
        kind: str | None = None,
        ancestor: Key | None = None,
        follow: bool = False,
    ) -> Changes:
        """The commits after `since`, or from now on. Going far back takes a history."""
        if since is None:
            return self.snapshot_and_changes(kind=kind, ancestor=ancestor, follow=follow)[1]
        feed = _native.Feed.since(self._handle, since, (kind, ancestor))
        return Changes(feed, self._handle, follow)

    def snapshot_and_changes(
        self, *, kind: str | None = None, ancestor: Key | None = None, follow: bool = False
    ) -> tuple[Snapshot, Changes]:
        """The whole store as it is now, and the changes from there on, with no gap or overlap."""
        snapshot, feed = _native.Feed.with_snapshot(self._handle, (kind, ancestor))
        return Snapshot(snapshot), Changes(feed, self._handle, follow)

    def create_index(self, *indexes: Index, wait: bool = True) -> None:
        """Makes sure that the store has `indexes`. One that is there costs nothing."""
        self._upkeep.create_indexes([_parts(index) for index in indexes], wait)

    def drop_index(self, index: Index) -> bool:
        """Drops `index`, and says whether the store had it."""
        return self._upkeep.drop_index(_parts(index))

    def indexes(self) -> dict[Index, Literal["building", "ready", "failed"]]:
        """The store's indexes, each with its state."""
        return {
            Index(kind, *names, unique=unique, by_ancestor=by_ancestor, expiry=expiry): state
            for (kind, names, unique, by_ancestor, expiry), state in self._upkeep.indexes()
        }

    def kinds(self) -> list[str]:
        """The kinds that have an entity in this handle's namespace."""
        return self._upkeep.kinds()

    def namespaces(self) -> list[str]:
        """The namespaces that have an entity."""
        return self._upkeep.namespaces()

    def configure(
        self,
        *,
        history: timedelta | None = None,
        history_bytes: int | None = None,
        compression: Literal["none", "zstd"] | None = None,
        rules: Rules | None = None,
    ) -> None:
        """Changes settings that are stored with the store. `history` is how long it keeps its past."""
        self._upkeep.configure(rules, compression, history, history_bytes)

    def backup(self, destination: str | os.PathLike[str], at: int | datetime | None = None) -> int:
        """Copies the store into a new or empty folder, and gives the last commit of the copy."""
        return self._upkeep.backup(destination, at)

    def sync(self) -> None:
        """Makes every write that has returned survive a power cut."""
        self._upkeep.sync()

    def compact(self) -> None:
        """Frees the space of deleted and overwritten entities now. The store does so by itself."""
        self._upkeep.compact()

    def stats(self) -> dict[str, Any]:
        """The store's health, size and activity."""
        stats: dict[str, Any] = json.loads(self._upkeep.stats())
        return stats

    @property
    def _upkeep(self) -> _native.Upkeep:
        return _native.Upkeep(self._handle)

    def _merge(self, instance: object, key: Key) -> Key:
        store = self._handle
        return store.transact(lambda handle: Transaction(handle, store)._merge(instance, key))
