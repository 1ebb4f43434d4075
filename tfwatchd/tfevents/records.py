"""The record framing of an event file: a resumable reader that steps over damage.

A record is a u64 length, the checksum of that length, the data, and the checksum of the data.
"""

import os
import re
import struct
from collections.abc import Iterator

import google_crc32c

HEADER_BYTES = 12
FOOTER_BYTES = 4
CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 32 << 20
_ANCHOR_BYTES = 16

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
# A length below 4 GiB ends in four to seven zeros. Looking for its last other byte passes over holes at C speed.
_LENGTH_END = re.compile(rb"[^\0]\0\0\0\0")


def checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length_at(buffer: bytes, at: int) -> int | None:
    length, expected = _HEADER.unpack_from(buffer, at)
    return int(length) if checksum(buffer[at : at + 8]) == expected else None


def _data_at(buffer: bytes, at: int, length: int) -> bytes | None:
    end = at + HEADER_BYTES + length
    data = buffer[at + HEADER_BYTES : end]
    return data if checksum(data) == _FOOTER.unpack_from(buffer, end)[0] else None


def _headers(buffer: bytes, start: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each header at or after `start` whose checksum holds."""
    for match in _LENGTH_END.finditer(buffer, start):
        for at in range(max(start, match.start() - 3), min(match.start(), len(buffer) - HEADER_BYTES) + 1):
            if length := _length_at(buffer, at):
                yield at, length


def _holds_a_record(buffer: bytes, start: int) -> bool:
    return any(
        at + HEADER_BYTES + length + FOOTER_BYTES <= len(buffer) and _data_at(buffer, at, length) is not None
        for at, length in _headers(buffer, start)
    )


class RecordReader:
    """Keeps a position and no descriptor, so that a deleted log frees its space and a mount can be unmounted."""

    def __init__(self) -> None:
        self.offset = 0
        self.damaged = 0  # stretches of bad bytes
        self.oversized = 0
        self.at_end = False
        self._lost = False  # between records, looking for the next
        self._anchor = b""

    def seek(self, offset: int) -> None:
        """Go on from the first record at or after `offset`. What precedes it is no damage."""
        self.offset, self._lost, self._anchor = offset, offset > 0, b""

    def was_rewritten(self, fd: int) -> bool:
        """The size cannot tell: a file can be truncated and grow past our position between two looks."""
        return os.pread(fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[bytes]:
        """Yield each whole record's data. Stops at the first record boundary past the budget."""
        stop = self.offset + budget_bytes
        self.at_end = False
        while not self.at_end and self.offset < stop:
            before = self.offset
            yield from self._read_chunk(fd, size)
            self.at_end = self.offset == before or self.offset >= size
        self._anchor = os.pread(fd, min(_ANCHOR_BYTES, self.offset), max(0, self.offset - _ANCHOR_BYTES))

    def _read_chunk(self, fd: int, size: int) -> Iterator[bytes]:
        base = self.offset
        buffer = os.pread(fd, max(0, min(CHUNK_BYTES, size - base)), base)
        at = 0
        while at + HEADER_BYTES <= len(buffer):
            length = _length_at(buffer, at)
            if length is not None:
                end = at + HEADER_BYTES + length + FOOTER_BYTES
                if end <= len(buffer):
                    data = _data_at(buffer, at, length)
                elif at > 0:
                    break  # the next chunk starts with this record
                elif base + end > size:
                    # Half-written, which is normal, unless its writer died and another appended whole records.
                    if not _holds_a_record(buffer, HEADER_BYTES):
                        break
                    data = None
                elif length > MAX_RECORD_BYTES:
                    self.oversized += 1
                    at, self._lost = end, False
                    break
                else:
                    whole = os.pread(fd, end, base)
                    data = _data_at(whole, 0, length) if len(whole) == end else None
                if data is not None:
                    at, self._lost = end, False
                    self.offset = base + at
                    yield data
                    continue
            if base + len(buffer) >= size and buffer.count(0, at) == len(buffer) - at:
                break  # zeros at the end may yet be filled in, as on NFS
            self.damaged += not self._lost
            self._lost = True
            # A header can straddle the chunk's end, so the last bytes are looked at again.
            at, _ = next(_headers(buffer, at + 1), (max(at + 1, len(buffer) - HEADER_BYTES + 1), 0))
        self.offset = base + at
