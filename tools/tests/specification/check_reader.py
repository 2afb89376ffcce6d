#!/usr/bin/env python3
"""Checks that read_store.py, which follows SPEC.md, reads the same entities as `kindred export`.

It tries closed, crashed, torn, healed, indexed and compressed stores, the golden ones, a history and
a replica. It must refuse flipped bytes.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import sample_stores
from conventions import HEADER_SIZE, StoreError, crc
from logs import RECORD_HEADER
from sample_stores import LOST_HEAD, CheckError, Kindred, expect, logged_commits
from segments import FOOTER_SIZE, PAGE_SIZE
from store import Store

MAKERS = {
    "closed": sample_stores.make_closed,
    "clipped": sample_stores.make_clipped,
    "healed": sample_stores.make_healed,
    "crashed": sample_stores.make_crashed,
    "torn": sample_stores.make_torn,
    "indexed": sample_stores.make_indexed,
    "compressed": sample_stores.make_compressed,
    "historic": sample_stores.make_historic,
}


@dataclass(frozen=True)
class Flip:
    """A change to one byte of some files, and words that the reader's refusal must have."""

    files: list[Path]
    offset: int
    refusal: str
    reseal_header: bool = False


def run_reader(folder: Path, *options: str) -> subprocess.CompletedProcess[bytes]:
    reader = Path(__file__).with_name("read_store.py")
    command: list[str | Path] = [sys.executable, "-B", reader, folder, *options]
    return subprocess.run(command, capture_output=True, check=False)


def canonical(output: bytes) -> list[str]:
    """Parsed values would not do: in Python 1 == 1.0 == True and 0.0 == -0.0, but each is written differently."""
    entities = [json.loads(line) for line in output.splitlines()]
    for first in entities[:1]:
        first.pop("__store__", None)  # The settings, which an export may state.
    return [json.dumps(entity, sort_keys=True) for entity in entities]


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def compare(kindred: Kindred, folder: Path) -> int:
    before = contents(folder)
    reader = run_reader(folder)
    expect(reader.returncode == 0, f"the reader refused it: {reader.stderr.decode().strip()}")
    exported = canonical(kindred.run("export", folder))
    expect(contents(folder) == before, "reading changed the store")
    expect(bool(exported), "it has no entities")
    for number, (expected, read) in enumerate(
        zip_longest(exported, canonical(reader.stdout)), start=1
    ):
        expect(read == expected, f"entity {number} differs\n  export: {expected}\n  reader: {read}")
    return len(exported)


def compare_past(kindred: Kindred, folder: Path) -> str:
    commits = [json.loads(line)["commit"] for line in kindred.run("changes", folder).splitlines()]
    for commit in commits[::7]:
        read = canonical(run_reader(folder, f"--at={commit}").stdout)
        exported = canonical(kindred.run("export", folder, f"--at={commit}"))
        expect(read == exported, f"the state after commit {commit} differs")
    replicated = canonical(run_reader(folder.with_name("replica")).stdout)
    expect(replicated == canonical(kindred.run("export", folder)), "the replica differs")
    return f", and so do {len(commits[::7])} earlier states and a replica"


def flips(name: str, folder: Path) -> Iterator[Flip]:
    pairs = (pair for run in Store(folder).runs for pair in run)
    listed, segment = max(pairs, key=lambda pair: pair[0].summary.entries)
    manifests = [folder / "MANIFEST", folder / "MANIFEST.copy"]
    if name == "closed":
        yield Flip([segment.path], 8, "the header at offset 0 fails")
        yield Flip([segment.path], HEADER_SIZE + 8, "the item at offset 64 fails")
        yield Flip([segment.path], segment.dictionary.offset, "the dictionary fails")
        yield Flip(
            [segment.path], listed.data_pages * PAGE_SIZE - FOOTER_SIZE, "the footer at offset"
        )
        yield Flip(manifests, HEADER_SIZE, "the body at offset 64 fails")
        yield Flip(manifests[1:], 8, "too new: format version", reseal_header=True)
        yield Flip([segment.path], 12, "too new: unknown required features", reseal_header=True)
    elif name == "torn":
        log, first = logged_commits(folder)[0]
        yield Flip([log], first.offset + 24, "was once on disk")
        yield Flip([log], first.offset + RECORD_HEADER.size, "was once on disk")
    elif name == "compressed":
        yield Flip([segment.path], HEADER_SIZE + 32, "the frame at offset 64 fails")
        yield Flip([segment.path], segment.frame_table.offset, "the table of frames fails")


def expect_refusal(folder: Path, words: str, after: object) -> None:
    reader = run_reader(folder)
    message = reader.stderr.decode()
    refused = reader.returncode != 0 and words in message and message.count("\n") == 1
    expect(
        refused, f"after {after}, the reader exited with {reader.returncode} and said {message!r}"
    )


def check_refusal(folder: Path, flip: Flip) -> None:
    originals = {path: path.read_bytes() for path in flip.files}
    for path, original in originals.items():
        data = bytearray(original)
        data[flip.offset] ^= 0x04
        if flip.reseal_header:
            data[60:64] = crc(0, 0, bytes(data[:60])).to_bytes(4, "little")
        path.write_bytes(data)
    expect_refusal(folder, flip.refusal, after=flip)
    for path, original in originals.items():
        path.write_bytes(original)


def check_sample(kindred: Kindred, name: str) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / name
        MAKERS[name](kindred, folder)
        outcome = f"{compare(kindred, folder)} entities agree"
        changes = list(flips(name, folder))
        for flip in changes:
            check_refusal(folder, flip)
        if name == "torn":
            (folder / LOST_HEAD).rename(folder / "HEAD")
            expect_refusal(folder, "was once on disk", after="putting the head back")
        elif name == "historic":
            outcome += compare_past(kindred, folder)
        elif name == "healed":
            sample_stores.wipe(folder, pages=6)
            kindred.run("compact", folder)
            expect_refusal(folder, "entities are lost", after="damage past parity")
        return f"{outcome}, {len(changes)} flipped bytes refused" if changes else outcome


def check(kindred: Kindred, store: str | Path, *, required: bool) -> str:
    if isinstance(store, Path):
        return f"{compare(kindred, store)} entities agree"
    if store == "compressed" and importlib.util.find_spec("zstandard") is None:
        expect(not required, "the Python package zstandard is missing")
        return "skipped, as the Python package zstandard is missing"
    return check_sample(kindred, store)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "binary", metavar="KINDRED_BINARY", type=Path, help="the path of the kindred command"
    )
    parser.add_argument(
        "stores", metavar="STORE", type=Path, nargs="*", help="a store to compare as well"
    )
    parser.add_argument(
        "--required", action="store_true", help="fail if zstandard is missing, rather than skip"
    )
    arguments = parser.parse_intermixed_args()
    kindred = Kindred(arguments.binary.absolute())
    status = 0
    for store in [*MAKERS, *arguments.stores]:
        try:
            print(f"{store}: {check(kindred, store, required=arguments.required)}", flush=True)
        except (CheckError, StoreError, OSError) as error:
            print(f"{store}: FAILED: {error}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
