"""Reads a log of any format from its start to its end."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tfwatchd.formats.format import Batch, LogFormat, Options
from tfwatchd.formats.opening import open_plain

BUDGET_BYTES = 64 << 20


@dataclass
class Scan:
    path: str
    format: LogFormat
    advance: Callable[[int], None]
    size_bytes: int = 0
    modified_wall_time: float = 0
    done_bytes: int = 0
    problem: str = ""
    options: Options = field(default_factory=Options)

    def __iter__(self) -> Iterator[Batch]:
        """Raises OSError."""
        reader = self.format.reader(self.options)
        fd = open_plain(self.path)
        try:
            status = os.fstat(fd)
            self.size_bytes = status.st_size
            self.modified_wall_time = status.st_mtime
            while not reader.at_end:
                for batch in reader.read(fd, self.size_bytes, BUDGET_BYTES):
                    self._reach(reader.offset)
                    yield batch
            yield from reader.finish()
        finally:
            os.close(fd)
        self._reach(reader.offset)
        self.problem = reader.problem

    def _reach(self, offset: int) -> None:
        self.advance(offset - self.done_bytes)
        self.done_bytes = offset
