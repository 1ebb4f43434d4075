"""A console as a terminal shows it, with its last lines redrawn in place: a tmux pane, or W&B's output.log."""

import os
import re
import sys
from collections.abc import Iterator

from tfwatchd.formats.console import log
from tfwatchd.formats.console.progress import Progress
from tfwatchd.formats.console.stream import MAX_LINE_BYTES
from tfwatchd.formats.format import Batch, Options, Reader

NAME = "screen"
SCREEN_BYTES = 16 << 10
SCREEN_LINES = 100

run_of = log.run_of


def matches(name: str) -> bool:
    return False  # once saved, it reads as any console


class Screen:
    def __init__(self, pattern: re.Pattern[str] | None) -> None:
        self._progress = Progress(pattern)
        self._lines: frozenset[str] | None = None

    def show(self, data: bytes) -> list[Batch]:
        """Only the lines that have changed count, since the first screen may show an earlier job."""
        lines = [line[:MAX_LINE_BYTES] for line in data.decode(errors="replace").rstrip().splitlines()[-SCREEN_LINES:]]
        for line in lines:
            if self._lines is not None and line not in self._lines:
                self._progress.read(line)
        self._lines = frozenset(lines)
        return self._progress.points.take()


class ScreenReader(Reader):
    at_end = True
    max_lag_bytes = sys.maxsize

    def __init__(self, options: Options) -> None:
        self._screen = Screen(options.pattern)

    def attach(self, fd: int, size: int, start: int = 0) -> None:
        """Each read takes the file's end."""

    def was_rewritten(self, fd: int) -> bool:
        return False

    def read(self, fd: int, size: int, budget_bytes: int) -> Iterator[Batch]:
        data = os.pread(fd, SCREEN_BYTES, max(0, size - SCREEN_BYTES))
        return iter(self._screen.show(data.partition(b"\n")[2] if size > SCREEN_BYTES else data))


def reader(options: Options) -> Reader:
    return ScreenReader(options)
