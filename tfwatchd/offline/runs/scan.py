"""Reads a log of any format from its start to its end."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tfwatchd.formats.console.log import ConsoleReader
from tfwatchd.formats.console.progress import Progress
from tfwatchd.formats.format import Batch, LogFormat, Options
from tfwatchd.formats.opening import open_plain

BUDGET_BYTES = 64 << 20
# A text that may be no log at all must show progress this early.
PATIENCE_BYTES = 2 << 20


@dataclass
class Scan:
    path: str
    format: LogFormat
    advance: Callable[[int], None]
    is_guess: bool = False
    size_bytes: int = 0
    modified_wall_time: float = 0
    done_bytes: int = 0
    problem: str = ""
    progress: Progress = field(default_factory=Progress)  # stays empty unless it is a console
    options: Options = field(default_factory=Options)

    def __iter__(self) -> Iterator[Batch]:
        """Raises OSError."""
        reader = self.format.reader(self.options)
        fd = open_plain(self.path)
        try:
            status = os.fstat(fd)
            self.size_bytes = status.st_size
            self.modified_wall_time = status.st_mtime
            if isinstance(reader, ConsoleReader):
                self._learn(reader, fd)
            while not reader.at_end:
                for batch in reader.read(fd, self.size_bytes, BUDGET_BYTES):
                    self._reach(reader.offset)
                    yield batch
            yield from reader.finish()
        finally:
            os.close(fd)
        self._reach(reader.offset)
        self.problem = reader.problem

    def _learn(self, reader: ConsoleReader, fd: int) -> None:
        """Only a console's end shows which of its counts was the training, so it is read twice."""
        while not reader.at_end:
            deque(reader.read(fd, self.size_bytes, PATIENCE_BYTES), maxlen=0)
            if self.is_guess and not (reader.at_end or reader.progress.lead):
                reader.at_end = True
                return
        deque(reader.finish(), maxlen=0)
        reader.rewind()
        self.progress = reader.progress

    def _reach(self, offset: int) -> None:
        self.advance(offset - self.done_bytes)
        self.done_bytes = offset
