"""The part that all text formats share: a position in a growing file, and lines of bounded length."""

import os
from abc import abstractmethod
from collections.abc import Iterator

from tfwatchd.formats.format import Batch, Reader

CHUNK_BYTES = 256 << 10
_ANCHOR_BYTES = 32


class Lines:
    """Cuts a stream into lines. The result does not depend on how the stream itself was cut."""

    def __init__(self, max_bytes: int, ends: bytes = b"\r") -> None:
        """Each byte of `ends` ends a line, as a line feed does. A longer line keeps its first `max_bytes`."""
        self.pending = b""
        self._max_bytes = max_bytes
        self._ends = bytes.maketrans(ends, b"\n" * len(ends))
        self._lost = False

    def restart(self, mid_line: bool) -> None:
        self.pending = b""
        self._lost = mid_line

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, empty ones too."""
        lines = (self.pending + data.translate(self._ends)).split(b"\n")
        if self._lost:
            lines[0] = b""
            self._lost = len(lines) == 1
        self.pending = lines.pop()[: self._max_bytes]
        return [line[: self._max_bytes] for line in lines]


class TextReader(Reader):
    """A subclass turns the bytes into batches, usually with `Lines`."""

    attach_bytes = 64 << 10
    _anchor = b""

    @abstractmethod
    def restart(self, fd: int, start: int) -> None:
        """The next bytes come from `self.offset`. If that is past `start`, it is in the middle of a line."""

    @abstractmethod
    def parse(self, data: bytes) -> Iterator[Batch]: ...

    def attach(self, fd: int, size: int, start: int = 0) -> None:
        self.offset = max(start, size - self.attach_bytes)
        self._anchor = b""
        self.restart(fd, start)

    def was_rewritten(self, fd: int) -> bool:
        return os.pread(fd, len(self._anchor), self.offset - len(self._anchor)) != self._anchor

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        stop = min(size, self.offset + budget_bytes)
        while self.offset < stop and (data := os.pread(fd, min(CHUNK_BYTES, stop - self.offset), self.offset)):
            self.offset += len(data)
            self._anchor = (self._anchor + data[-_ANCHOR_BYTES:])[-_ANCHOR_BYTES:]
            yield from self.parse(data)
        self.at_end = self.offset < stop or stop == size

    def finish(self) -> Iterator[Batch]:
        return self.parse(b"\n")
