"""The record framing of an event file: a resumable reader that steps over damage.

A record is a u64 length, the checksum of that length, the data, and the checksum of the data.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import google_crc32c

HEADER_BYTES = 12
FOOTER_BYTES = 4
CHUNK_BYTES = 256 << 10
# A record from this size on may be passed over unread. Reading starts as small again after one.
LARGE_BYTES = 16 << 10
MAX_RECORD_BYTES = 32 << 20
_ANCHOR_BYTES = 16
_HEAD_BYTES = HEADER_BYTES + 64
# What a look at a large record counts for in the budget.
_LOOK_BYTES = 1024
_MAX_KNOWN_HEADERS = 4096
_MAX_ROUND_RECORDS = 128
_MASK_DELTA = 0xA282EAD8
_NEVER = 1 << 62

_HEADER = struct.Struct("<QI")
# A length below 4 GiB ends in four to seven zeros. Looking for its last other byte passes over holes at C speed.
_LENGTH_END = re.compile(rb"[^\0]\0\0\0\0")


class Extent(NamedTuple):
    offset: int
    length: int


# Is given a large record's place and its first bytes, and says whether it has learned all that it needs.
Skim = Callable[[Extent, bytes], bool]


def checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _length_at(buffer: bytes, at: int) -> int | None:
    if len(buffer) < at + HEADER_BYTES:
        return None
    length, expected = _HEADER.unpack_from(buffer, at)
    return int(length) if checksum(buffer[at : at + 8]) == expected else None


def starts_a_record(head: bytes) -> bool:
    return _length_at(head, 0) is not None


def _data_at(buffer: bytes, at: int, length: int) -> bytes | None:
    end = at + HEADER_BYTES + length
    data = buffer[at + HEADER_BYTES : end]
    return data if checksum(data).to_bytes(FOOTER_BYTES, "little") == buffer[end : end + FOOTER_BYTES] else None


def _headers(buffer: bytes, start: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each header at or after `start` whose checksum holds."""
    for match in _LENGTH_END.finditer(buffer, start):
        for at in range(max(start, match.start() - 3), match.start() + 1):
            if length := _length_at(buffer, at):
                yield at, length


class _SmallLengths(dict[bytes, int]):
    """By header. A log has few distinct ones, so each is checked once."""

    def __missing__(self, header: bytes) -> int:
        length = _length_at(header, 0)
        if length is None or length >= LARGE_BYTES:
            return _NEVER
        if len(self) >= _MAX_KNOWN_HEADERS:
            self.clear()
        self[header] = length
        return length


_SMALL_LENGTHS = _SmallLengths()


def _small_records(buffer: bytes, at: int) -> tuple[list[bytes], int] | None:
    """The hot loop: all the small records in a row, and where they end. None if any is damaged."""
    records: list[bytes] = []
    footers: list[bytes] = []
    lengths = _SMALL_LENGTHS
    last = len(buffer) - FOOTER_BYTES
    while True:
        for _ in range(2 * _MAX_ROUND_RECORDS):
            if (end := (start := at + 12) + lengths[buffer[at:start]]) > last:
                return (records, at) if _are_intact(records, footers) else None
            records.append(buffer[start:end])
            footers.append(buffer[end : (at := end + 4)])
        for fields, size_bytes in _rounds(buffer, at, records[-2 * _MAX_ROUND_RECORDS :]):
            records += fields[1::3]
            footers += fields[2::3]
            at += size_bytes


def _rounds(buffer: bytes, at: int, before: list[bytes]) -> Iterator[tuple[tuple[bytes, ...], int]]:
    """A job logs the same tags at each step, so lengths repeat. While they do, one call cuts a round of records."""
    lengths = "".join(map(chr, map(len, before)))
    if not (count := _MAX_ROUND_RECORDS - lengths.find(lengths[_MAX_ROUND_RECORDS:])):
        return
    layout = struct.Struct("".join([f"12s{len(data)}s4s" for data in before[-count:]]))
    headers = layout.unpack_from(buffer, at - layout.size)[::3]
    for start in range(at, len(buffer) - layout.size + 1, layout.size):
        if (fields := layout.unpack_from(buffer, start))[::3] != headers:
            return
        yield fields, layout.size


def _are_intact(records: list[bytes], footers: list[bytes]) -> bool:
    """As `checksum` does, but for all at once: each record has 64 bits of one long integer."""
    ones = int.from_bytes(b"\1\0\0\0\0\0\0\0" * len(records), "little")
    crcs = int.from_bytes(struct.pack(f"<{len(records)}Q", *map(google_crc32c.value, records)), "little")
    low = (ones << 32) - ones
    sums = (((crcs >> 15 | crcs << 17) & low) + ones * _MASK_DELTA) & low
    return sums == int.from_bytes(b"\0\0\0\0".join(footers), "little")


class RecordReader:
    """Keeps a position and no descriptor, so that a deleted log frees its space and a mount can be unmounted."""

    def __init__(self, max_record_bytes: int = MAX_RECORD_BYTES) -> None:
        self.offset = 0
        self.damaged = 0  # stretches of bad bytes
        self.oversized = 0
        self.at_end = False
        self._max_record_bytes = max_record_bytes
        self._lost = False  # between records, looking for the next
        self._anchor = b""
        self._chunk_bytes = CHUNK_BYTES
        self._budget_bytes = 0

    def seek(self, offset: int) -> None:
        """Go on from the first record at or after `offset`. What precedes it is no damage."""
        self.offset = offset
        self._lost = offset > 0
        self._anchor = b""

    def was_rewritten(self, fd: int) -> bool:
        """The size cannot tell: a file can be truncated and grow past our position between two looks."""
        return os.pread(fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor

    def read(self, fd: int, size: int, budget_bytes: int, skim: Skim = lambda *_: False) -> Iterator[list[bytes]]:
        """Yields the data of whole records, many at a time. The budget counts the bytes that are looked at."""
        self._budget_bytes = budget_bytes
        self.at_end = False
        records: list[bytes] = []
        due_bytes = budget_bytes - CHUNK_BYTES
        while not self.at_end and self._budget_bytes > 0:
            before = self.offset
            records += self._read_chunk(fd, size, skim)
            self.at_end = self.offset == before or self.offset >= size
            if self._budget_bytes <= due_bytes:
                yield records
                records = []
                due_bytes = self._budget_bytes - CHUNK_BYTES
        self._anchor = os.pread(fd, min(_ANCHOR_BYTES, self.offset), max(0, self.offset - _ANCHOR_BYTES))
        yield records

    def _read_chunk(self, fd: int, size: int, skim: Skim) -> list[bytes]:
        base = self.offset
        buffer = os.pread(fd, max(0, min(self._chunk_bytes, size - base)), base)
        self._budget_bytes -= len(buffer)
        self._chunk_bytes = min(CHUNK_BYTES, 2 * self._chunk_bytes)
        records, at = _small_records(buffer, 0) or ([], 0)
        self._lost &= not records
        zeros_from = len(buffer.rstrip(b"\0")) if base + len(buffer) >= size else _NEVER
        while at + HEADER_BYTES <= len(buffer) and (self._budget_bytes > 0 or not at or not self._lost):
            if (length := _length_at(buffer, at)) is not None:
                end = at + HEADER_BYTES + length + FOOTER_BYTES
                data = None
                if base + end > size:
                    # Half-written, which is normal, unless its writer died and another appended whole records.
                    if not self._ends_in_a_record(fd, base + at + HEADER_BYTES, size):
                        break
                elif length >= LARGE_BYTES and (past := self._pass_over(fd, base + at, size, skim) - base) > at:
                    at = past
                    self._lost = False
                    self._chunk_bytes = min(CHUNK_BYTES, LARGE_BYTES)
                    break
                elif length <= self._max_record_bytes:
                    self._budget_bytes -= length * (self._lost or end > len(buffer))
                    data = _data_at(os.pread(fd, end - at, base + at), 0, length)
                if data is not None:
                    records.append(data)
                    at = end
                    self._lost = False
                    continue
            if at >= zeros_from:
                break  # zeros at the end may yet be filled in, as on NFS
            self.damaged += not self._lost
            self._lost = True
            # A header can straddle the chunk's end, so the last bytes are looked at again.
            at, _ = next(_headers(buffer, at + 1), (max(at + 1, len(buffer) - HEADER_BYTES + 1), 0))
        self.offset = base + at
        return records

    def _pass_over(self, fd: int, offset: int, size: int, skim: Skim) -> int:
        """Large records on end, with one small read each: that a header follows one shows that it is all there."""
        head = os.pread(fd, _HEAD_BYTES, offset)
        length = _length_at(head, 0) or 0
        stop_bytes = self._budget_bytes - CHUNK_BYTES
        while length >= LARGE_BYTES and self._budget_bytes > stop_bytes:
            if (end := offset + HEADER_BYTES + length + FOOTER_BYTES) > size:
                break
            following = os.pread(fd, _HEAD_BYTES, end)
            next_length = _length_at(following, 0) or 0
            if end + HEADER_BYTES <= size and not next_length:
                break
            if not skim(Extent(offset + HEADER_BYTES, length), head[HEADER_BYTES:]):
                if length <= self._max_record_bytes:
                    break
                self.oversized += 1
            offset = end
            head = following
            length = next_length
            self._budget_bytes -= _LOOK_BYTES
        return offset

    def _ends_in_a_record(self, fd: int, start: int, size: int) -> bool:
        start = max(start, size - (1 << 20))
        buffer = os.pread(fd, size - start, start)
        self._budget_bytes -= len(buffer)
        for at, length in _headers(buffer, 0):
            if at + HEADER_BYTES + length + FOOTER_BYTES <= len(buffer):
                self._budget_bytes -= length
                if _data_at(buffer, at, length) is not None:
                    return True
                if self._budget_bytes < -MAX_RECORD_BYTES:
                    return True  # so many false headers are damage
        return False
