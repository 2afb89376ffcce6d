"""Logs and their replay: SPEC.md section 7."""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from conventions import HEADER_SIZE, Cursor, DamagedError, crc, is_sealed, read_header, require
from entities import Body, read_inline_body
from keys import root_of

RECORD_HEADER = struct.Struct("<4sIQQQI4x")
RECORD_TAG = re.compile(b"KCM2|KCMT|KMRK")
MAX_PAYLOAD = 268_435_456
COMMIT_LIMIT = 2**59
HEAD_SLOTS, SLOT_SIZE = (512, 1024), 12

Write = tuple[bytes, Body | None]  # A stored key, and its body or None for a delete.


@dataclass(frozen=True)
class Record:
    offset: int
    commit: int | None  # None in a marker.
    follows: int
    durable: int
    payload: bytes | None  # None unless the record is whole.


@dataclass(frozen=True)
class Replay:
    last_commit: int
    writes: dict[bytes, Body | None]


def find_records(log: bytes, salt: int) -> Iterator[Record]:
    position = HEADER_SIZE
    # Searching for a tag gives the same records as trying each byte in turn.
    while found := RECORD_TAG.search(log, position):
        offset = found.start()
        position = offset + 1
        header = log[offset : offset + RECORD_HEADER.size]
        if len(header) < RECORD_HEADER.size or not is_sealed(salt, offset, header):
            continue
        tag, length, number, durable, follows, payload_crc = RECORD_HEADER.unpack(header)
        if tag == b"KCMT":
            follows = number - 1
        is_commit = tag != b"KMRK" and length <= MAX_PAYLOAD and 0 <= follows < number
        is_marker = tag == b"KMRK" and length == 0 and number == 0
        if is_commit or is_marker:
            position = offset + RECORD_HEADER.size + length
            payload = log[offset + RECORD_HEADER.size : position]
            whole = len(payload) == length and crc(0, 0, payload) == payload_crc
            commit = number if is_commit else None
            yield Record(offset, commit, follows, durable, payload if whole else None)


def head_durable(folder: Path, store_id: bytes) -> int:
    """The commit that the head confirms, or 0 if it says nothing."""
    try:
        head = (folder / "HEAD").read_bytes()
        header = read_header(head, b"KINDREDH")
    except (OSError, DamagedError):
        return 0
    slots = ((offset, head[offset : offset + SLOT_SIZE]) for offset in HEAD_SLOTS)
    commits = (
        int.from_bytes(slot[:8], "little")
        for offset, slot in slots
        if len(slot) == SLOT_SIZE and is_sealed(header.salt, offset, slot)
    )
    valid = (commit for commit in commits if commit < COMMIT_LIMIT)
    return max(valid, default=0) if header.store_id == store_id else 0


def replay(records: Iterable[Record], flushed: int, durable: int) -> Replay:
    last, ended = flushed, False
    writes: dict[bytes, Body | None] = {}
    for record in records:
        durable = max(durable, record.durable)
        if ended or record.commit is None:
            continue
        require(record.follows >= last, f"commit {record.commit} is out of order in the logs")
        if record.follows == last and record.commit < COMMIT_LIMIT and record.payload is not None:
            writes.update(read_writes(record.payload))
            last = record.commit
        else:
            ended = True
    # This is all that tells damage from a torn tail.
    require(durable <= last, f"commit {durable} was once on disk, and is in no log")
    return Replay(last, writes)


def read_writes(payload: bytes) -> Iterator[Write]:
    groups = Cursor(payload)
    previous_root = previous_key = b""
    while not groups.at_end():
        root = groups.sized()
        require(root > previous_root, "a commit's groups are out of order")
        groups.u64()  # "Previous", which only repair needs.
        writes = Cursor(groups.take(groups.u32()))
        while not writes.at_end():
            key, body = root + writes.sized(), writes.sized()
            require(root_of(key) == root, "a write is in the wrong group")
            require(key > previous_key, "a commit's writes are out of order")
            # An inline body starts with its shape's length, so even an empty one has a byte.
            yield key, read_inline_body(Cursor(body)) if body else None
            previous_key = key
        previous_root = root
