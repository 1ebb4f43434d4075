"""A file that a job's output goes to."""

import os
import re
from collections.abc import Iterator

from tfwatchd.formats.console.stream import Stream
from tfwatchd.formats.format import Batch, Options, Reader
from tfwatchd.formats.lines import TextReader

NAME = "console"
TICK_BYTES = 64 << 10
HEAD_BYTES = 16 << 10
DATED_SECONDS = 1e9  # no elapsed time is as long
_KNOWN = re.compile(r"slurm-[\w.-]+\.out|nohup\.out|(output|stdout|stderr)\.log")


def matches(name: str) -> bool:
    return bool(_KNOWN.fullmatch(name))


def may_be(name: str) -> bool:
    return name.lower().endswith((".log", ".out", ".err", ".txt")) and not name.startswith(".")


def run_of(path: str, root: str) -> tuple[str, str]:
    return "", ""


class ConsoleReader(TextReader):
    attach_bytes = TICK_BYTES
    budget_bytes = TICK_BYTES
    max_lag_bytes = TICK_BYTES

    def __init__(self, options: Options) -> None:
        self._stream = Stream(options.pattern)
        self.progress = self._stream.progress
        self._live = False

    def restart(self, fd: int, start: int) -> None:
        if not self._live and self.offset > start:
            # Only the first epoch shows whether epochs count from 0 or from 1, and a table has one header.
            head = Stream()
            head.feed(self.unwrap(os.pread(fd, HEAD_BYTES, start)))
            self.progress.counters.first_epochs = head.progress.counters.first_epochs
            self.progress.columns = head.progress.columns
        self._stream.restart(mid_line=self.offset > start)

    def parse(self, data: bytes) -> Iterator[Batch]:
        self._stream.feed(self.unwrap(data), self._live)
        lead = self.progress.lead
        for batch in self.progress.points.take():
            # The daemon times lines by their arrival, since a container may have another time zone.
            batch.dated = self.progress.is_settled and lead is not None and lead.clock.seconds > DATED_SECONDS
            yield batch

    def attach(self, fd: int, size: int, start: int = 0) -> None:
        super().attach(fd, size, start)
        self._live = True

    def rewind(self) -> None:
        """Having read the file once, it knows which lines are the training's."""
        self.offset = 0
        self.at_end = False
        self.progress.settle()

    def unwrap(self, data: bytes) -> bytes:
        """UTF-16, as PowerShell writes it, has a NUL beside each letter and digit."""
        return data.replace(b"\0", b"")


def reader(options: Options) -> Reader:
    return ConsoleReader(options)
