"""Opening a store and finding the current version of each key: SPEC.md section 10."""

import fcntl
import heapq
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from conventions import HEADER_SIZE, DamagedError, Header, StoreError, read_header, require
from entities import Body, Decoder, Json
from expiry import expiring_properties, has_expired
from keys import CATALOG, ENTITY
from logs import Record, Write, find_records, head_durable, replay
from manifest import ListedSegment, current_manifest
from segments import PAGE_SIZE, Segment, data_pages_from_length, file_pages

SETTINGS_KEY = CATALOG + b"settings\x00"
INDEXES_KEY = CATALOG + b"indexes\x00"
SETTINGS = {
    "rules": ("classic", "modern"),
    "collation": ("natural", "datastore"),
    "compression": ("none", "zstd"),
}
NUMBERED_FILE = re.compile(r"([0-9]{6}|[1-9][0-9]{6,})\.(wal|seg|repair)")
MAGIC = {".wal": b"KINDREDL", ".seg": b"KINDREDS"}


@contextmanager
def shared_lock(folder: Path) -> Iterator[None]:
    with ExitStack() as locks:
        for path in filter(Path.exists, (folder, folder / "LOCK")):
            descriptor = os.open(path, os.O_RDONLY)
            locks.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StoreError("a writer has the store") from None
        yield


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Puts a file's name in front of any refusal."""
    try:
        yield
    except FileNotFoundError:
        raise DamagedError(f"{path.name} is missing") from None
    except StoreError as error:
        raise type(error)(f"{path.name}: {error}") from None


def header_of(path: Path, suffix: str = "") -> Header:
    with path.open("rb") as file:
        return read_header(file.read(HEADER_SIZE), MAGIC[suffix or path.suffix])


class Store:
    """A store's files as they stand. The caller holds the shared lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        numbered_files = [path for path in folder.iterdir() if NUMBERED_FILE.fullmatch(path.name)]
        require(all(path.suffix != ".repair" for path in numbered_files), "a repair has not ended")
        if not numbered_files and not any(
            (folder / name).exists() for name in ("MANIFEST", "MANIFEST.copy")
        ):
            raise StoreError("there is no store here")
        self.manifest = current_manifest(folder)
        self.runs = self.open_runs()
        for path in numbered_files:
            with blaming(path):
                with suppress(DamagedError, FileNotFoundError):
                    header_of(path)  # Any file that is too new stops the reader.
                if not self.manifest.logs and int(path.stem) >= self.manifest.next_file:
                    highest_commit = self.highest_commit_in_unlisted(path)
                    require(
                        highest_commit <= self.manifest.flushed,
                        "the file is newer than the manifest",
                    )
        known_durable = head_durable(folder, self.manifest.store_id)
        self.replayed = replay(self.log_records(), self.manifest.flushed, known_durable)
        if self.replayed.last_commit == 0:
            raise StoreError("the store's creation was cut short")

    def open_runs(self) -> list[list[tuple[ListedSegment, Segment]]]:
        runs = self.manifest.runs
        return [[(listed, self.open_segment(listed)) for listed in run] for run in runs]

    def path_of(self, number: int, _salt: int, suffix: str) -> Path:
        return self.folder / f"{number:06}{suffix}"

    def listed_file(self, number: int, salt: int, suffix: str) -> Path:
        path = self.path_of(number, salt, suffix)
        with blaming(path):
            expected = Header(self.manifest.store_id, number, salt)
            require(
                header_of(path, suffix) == expected, "this is not the file that the manifest names"
            )
        return path

    def open_segment(self, listed: ListedSegment) -> Segment:
        path = self.listed_file(listed.number, listed.salt, ".seg")
        with blaming(path):
            length = file_pages(listed.data_pages, listed.stripes) * PAGE_SIZE
            require(path.stat().st_size == length, "the length is not the manifest's")
            segment = Segment(path, listed.salt, listed.data_pages)
            summary, commit = segment.summary, listed.summary.highest_commit
            if summary.lowest_commit == summary.highest_commit < commit:
                summary = replace(summary, lowest_commit=commit, highest_commit=commit)
            require(summary == listed.summary, "the summary is not the manifest's")
        return segment

    def log_records(self) -> Iterator[Record]:
        for log in self.manifest.logs:
            yield from find_records(
                self.listed_file(log.number, log.salt, ".wal").read_bytes(), log.salt
            )

    def highest_commit_in_unlisted(self, path: Path) -> int:
        try:
            header = header_of(path)
            if header.store_id != self.manifest.store_id:
                return 0
            if path.suffix == ".wal":
                return max(
                    (record.commit or 0 for record in find_records(path.read_bytes(), header.salt)),
                    default=0,
                )
            return Segment(
                path, header.salt, data_pages_from_length(path.stat().st_size)
            ).summary.highest_commit
        except DamagedError:
            return 0  # A crash leaves half-written files, which are debris.

    def current_versions(self) -> Iterator[Write]:
        newest_first = [iter(sorted(self.replayed.writes.items())), *map(live_entries, self.runs)]
        # The merge is stable, so among equal keys the newest source comes first.
        for _key, versions in groupby(
            heapq.merge(*newest_first, key=itemgetter(0)), key=itemgetter(0)
        ):
            yield next(versions)

    def time(self) -> datetime:
        """The one by which entities have expired."""
        return datetime.now(UTC)

    def entities(self) -> Iterator[Json]:
        lost = [start for start, _end in self.manifest.lost_ranges if start.startswith(ENTITY)]
        require(not lost, f"entities are lost in {len(lost)} ranges")
        decoder, expiring, now = None, [], self.time()
        for key, body in self.current_versions():
            if body is None:
                continue
            if key == SETTINGS_KEY:  # The catalog sorts before the entities.
                decoder = Decoder(own_project(body))
            elif key == INDEXES_KEY:
                expiring = expiring_properties(body)
            elif key.startswith(ENTITY) and decoder is not None:
                entity = decoder.entity(key, body)
                if not has_expired(entity, expiring, now):
                    yield entity
        require(decoder is not None, "the store has no settings")


def own_project(settings_body: Body) -> str:
    """Checks the settings (section 6), and returns the only one that a dump needs."""
    settings = Decoder(own_project="").properties(settings_body)
    for name, known_values in SETTINGS.items():
        require(
            settings.get(name, {}).get("stringValue") in known_values,
            f"the setting {name} is not valid",
        )
    return str(settings.get("project", {}).get("stringValue", ""))


def live_entries(run: list[tuple[ListedSegment, Segment]]) -> Iterator[Write]:
    for listed, segment in run:
        with blaming(segment.path):
            for key, body in segment.entries():
                if listed.first_live_key <= key <= listed.last_live_key:
                    yield key, body
