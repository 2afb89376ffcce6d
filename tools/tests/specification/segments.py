"""Segments: SPEC.md section 8. Reading every entry needs no kinds, block index, directory or parity."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from conventions import HEADER_SIZE, Cursor, DamagedError, StoreError, crc, require, unseal
from entities import Body
from keys import check_tag

PAGE_SIZE = 4096
PAGES_PER_CHECKSUM_PAGE = 1019
FOOTER_SIZE = 128
MAX_FRAME = 25_165_824
PUT, TOMBSTONE, DEFINITION = 0x01, 0x02, 0x03
STARTS_GROUP, FROM_BASE = 0x10, 0x20


@dataclass(frozen=True)
class Summary:
    entries: int
    tombstones: int
    lowest_commit: int
    highest_commit: int


@dataclass(frozen=True)
class Section:
    offset: int
    length: int
    checksum: int


def file_pages(data_pages: int, stripes: int) -> int:
    return data_pages + -(-data_pages // PAGES_PER_CHECKSUM_PAGE) + stripes


def data_pages_from_length(length: int) -> int:
    """Finds D without a manifest, from the writer's choice of S under "Parity pages"."""
    pages = length // PAGE_SIZE
    for data_pages in range(pages, 0, -1):
        stripes = max((2**power for power in range(1, 9) if 2**power * 48 <= data_pages), default=2)
        if file_pages(data_pages, stripes) * PAGE_SIZE == length:
            return data_pages
    raise DamagedError("no segment has this length")


class Segment:
    def __init__(self, path: Path, salt: int, data_pages: int) -> None:
        self.path = path
        self.salt = salt
        offset = data_pages * PAGE_SIZE - FOOTER_SIZE
        footer = unseal(salt, offset, self.read(offset, FOOTER_SIZE), "the footer")
        self.dictionary = Section(*struct.unpack_from("<QII", footer, 0))
        self.summary = Summary(*struct.unpack_from("<4Q", footer, 64))
        self.frame_table = Section(*struct.unpack_from("<QII", footer, 96))
        self.end_of_items = int.from_bytes(footer[112:120], "little")

    def read(self, offset: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            require(
                length >= 0 and offset + length <= file.seek(0, os.SEEK_END),
                "a structure lies outside the file",
            )
            file.seek(offset)
            return file.read(length)

    def read_section(self, section: Section, what: str) -> bytes:
        data = self.read(section.offset, section.length)
        require(
            crc(self.salt, section.offset, data) == section.checksum, f"{what} fails its checksum"
        )
        return data

    def fragments(self) -> list[bytes]:
        fragments = [b""]
        dictionary = Cursor(self.read_section(self.dictionary, "the dictionary"))
        while not dictionary.at_end():
            fragments.append(dictionary.sized())
        return fragments

    def entries(self) -> Iterator[tuple[bytes, Body | None]]:
        """Yields every stored key in order, with its body or None for a tombstone."""
        fragments = self.fragments()
        count, previous_key = 0, b""
        commits = range(self.summary.lowest_commit, self.summary.highest_commit + 1)
        for content in self.items(fragments):
            if content.startswith(bytes([DEFINITION])):
                continue
            key, body = read_entry(Cursor(content), fragments, commits)
            require(key > previous_key, "entries are out of order")
            count, previous_key = count + 1, key
            yield key, body
        require(count == self.summary.entries, "the number of entries is not the summary's")

    def items(self, fragments: list[bytes]) -> Iterator[bytes]:
        if self.frame_table.length == 0:
            yield from self.split_items(
                HEADER_SIZE, self.read(HEADER_SIZE, self.dictionary.offset - HEADER_SIZE)
            )
        for first_item, tag, items in self.frames(fragments):
            yield from self.split_items(first_item, items, are_sealed=tag != b"KZSD")

    def split_items(self, offset: int, items: bytes, are_sealed: bool = True) -> Iterator[bytes]:
        cursor = Cursor(items)
        while not cursor.at_end():
            start = cursor.position
            content = cursor.sized()
            cursor.u32()
            if are_sealed:
                unseal(self.salt, offset + start, items[start : cursor.position], "the item")
            yield content

    def frames(self, fragments: list[bytes]) -> Iterator[tuple[int, bytes, bytes]]:
        """Yields the offset of each frame's first item, its tag and its items."""
        if self.frame_table.length == 0:
            return
        require(self.frame_table.length % 16 == 0, "the table of frames has part of a pair")
        table = list(
            struct.iter_unpack("<QQ", self.read_section(self.frame_table, "the table of frames"))
        )
        ends = (HEADER_SIZE, HEADER_SIZE), (self.end_of_items, self.dictionary.offset)
        require(
            (table[0], table[-1]) == ends,
            "the frames do not reach from the header to the dictionary",
        )
        for (first_item, place), (next_item, next_place) in pairwise(table):
            frame = Cursor(
                unseal(self.salt, place, self.read(place, next_place - place), "the frame")
            )
            tag, content_length, items_length = frame.take(4), frame.u32(), frame.u32()
            require(
                frame.u64() == first_item and items_length == next_item - first_item,
                "a frame is misplaced",
            )
            require(1 <= items_length <= MAX_FRAME, "a frame is not valid")
            content = frame.rest()
            items = unpack(tag, Cursor(content), items_length, fragments)
            require(
                (len(content), len(items)) == (content_length, items_length),
                "a frame has the wrong length",
            )
            yield first_item, tag, items


def read_entry(item: Cursor, fragments: list[bytes], commits: range) -> tuple[bytes, Body | None]:
    def fragment(number: int) -> bytes:
        require(number < len(fragments), "an entry names a fragment that is not in the dictionary")
        return fragments[number]

    flags, commit = item.u8(), item.varint()
    item_type = flags & ~(STARTS_GROUP | FROM_BASE)
    if flags & FROM_BASE:
        require(len(fragment(1)) == 8, "an entry counts from a base that is not there")
        commit = (int.from_bytes(fragment(1), "little") + ((commit >> 1) ^ -(commit & 1))) % 2**64
    # The order of the runs, not the commit, says which entry is current.
    require(commit in commits, "an entry's commit is outside the summary's")
    key = fragment(item.varint()) + item.sized()
    check_tag(key)
    if item_type == TOMBSTONE:
        require(item.at_end(), "bytes follow a tombstone's key")
        return key, None
    require(item_type == PUT, "an item has an unknown type")
    shape_number = item.varint()
    shape = fragment(shape_number) if shape_number else item.sized()
    return key, Body(shape, values=item.rest())


def unpack(tag: bytes, content: Cursor, items_length: int, fragments: list[bytes]) -> bytes:
    if tag == b"KZSD":
        number = content.varint()
        require(number < len(fragments), "a frame names a codebook that is not in the dictionary")
        return decompress(content.rest(), items_length, fragments[number])
    require(tag in (b"KZST", b"KRAW"), "a frame is not valid")
    return decompress(content.rest(), items_length, None) if tag == b"KZST" else content.rest()


def decompress(content: bytes, items_length: int, codebook: bytes | None) -> bytes:
    try:
        import zstandard  # Imported late, so that other stores need only the standard library.
    except ImportError:
        raise StoreError("a compressed segment needs the Python package zstandard") from None
    try:
        dictionary = zstandard.ZstdCompressionDict(codebook) if codebook else None
        # One byte more than is due shows an excess without unpacking all of it.
        return (
            zstandard.ZstdDecompressor(dictionary)
            .stream_reader(content, read_across_frames=True)
            .read(items_length + 1)
        )
    except zstandard.ZstdError as error:
        raise DamagedError(f"a frame does not decompress: {error}") from None
