"""A store as it was after an earlier commit, from its history or a replica: SPEC.md sections 9 and 14."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from conventions import HEADER_SIZE, Cursor, StoreError, read_header, require, unseal
from expiry import EPOCH
from logs import Record, find_records, replay
from manifest import Manifest, current_manifest, parse_manifest
from store import Store, blaming

ENTRY_SIZE = 116


class EarlierStore(Store):
    """A base, and the commits from there on."""

    def build(self, base: Manifest, records: Iterable[Record], commit: int) -> None:
        self.manifest = base
        self.runs = self.open_runs()
        wanted = (record for record in records if base.flushed < (record.commit or 0) <= commit)
        self.replayed = replay(wanted, base.flushed, durable=0)
        if self.replayed.last_commit != commit:
            raise StoreError(f"the state after commit {commit} is not kept")


class PastStore(EarlierStore):
    def __init__(self, folder: Path, commit: int) -> None:
        self.folder = folder
        base = self.manifest = current = current_manifest(folder)
        bases = [step for step in current.history if step.is_base and step.last <= commit]
        if commit < current.flushed and bases:
            path = folder / f"{bases[-1].number:06}.past"
            with blaming(path):
                base = parse_manifest(path.read_bytes())
                require(base.generation == bases[-1].number, "this is not the base that is named")
        self.build(base, self.all_records(current), commit)

    def time(self) -> datetime:
        return EPOCH + timedelta(microseconds=self.replayed.last_commit)

    def path_of(self, number: int, salt: int, suffix: str) -> Path:
        own = super().path_of(number, salt, suffix)
        return own if own.exists() else own.with_suffix(".past")

    def all_records(self, current: Manifest) -> Iterator[Record]:
        for step in current.history:
            if not step.is_base:
                log = self.listed_file(step.number, step.salt, ".wal").read_bytes()
                yield from (it for it in find_records(log, step.salt) if it.follows < step.last)
        for live in current.logs:
            log = self.listed_file(live.number, live.salt, ".wal").read_bytes()
            yield from find_records(log, live.salt)


@dataclass(frozen=True)
class Entry:
    salt: int
    last: int
    base: int
    resume: int
    file: bytes


class ReplicatedStore(EarlierStore):
    """The newest state of a replica in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        newest = max(int(path.name) for path in (folder / "entries").iterdir())
        end = self.entry(newest)
        logs = (
            self.entry(number) for number in range(end.resume, newest + 1) if number != end.base
        )
        records = (record for log in logs for record in find_records(log.file, log.salt))
        self.build(parse_manifest(self.entry(end.base).file), records, end.last)

    def path_of(self, number: int, salt: int, suffix: str) -> Path:
        return self.folder / "segments" / f"{number:06}-{salt:016x}{suffix}"

    def entry(self, sequence: int) -> Entry:
        path = self.folder / "entries" / f"{sequence:012}"
        with blaming(path):
            data = path.read_bytes()
            header = read_header(data, b"KINDREDR")
            require(header.number == sequence, "this is another entry")
            sealed = data[HEADER_SIZE:ENTRY_SIZE]
            fields = Cursor(unseal(header.salt, HEADER_SIZE, sealed, "the entry"))
            _source, _follows, last, _time, base, resume = (fields.u64() for _ in range(6))
        return Entry(header.salt, last, base, resume, data[ENTRY_SIZE:])
