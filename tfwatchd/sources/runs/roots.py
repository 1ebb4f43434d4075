"""Finds the logs under one log directory, which may appear late or be replaced."""

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tfwatchd.formats.walk import walk

if TYPE_CHECKING:
    from tfwatchd.sources.runs.hints import Hints

log = logging.getLogger(__name__)

MIN_REST_SECONDS = 5
# Between walks we rest this many times the CPU that one took, so a large tree costs no more than a small one.
REST_FACTOR = 500

Found = tuple[str, os.stat_result]


class Root:
    def __init__(self, path: str, wake: Callable[[], None], dropped: Counter[str]) -> None:
        self.path = path
        self.real_path = path
        self.file_count = 0
        self._dropped = dropped
        self.counts: Counter[str] = Counter()  # of the last whole walk
        self._wake = wake
        self._identity: tuple[int, int] | None = None
        self._hints: Hints | None = None
        self._walks: list[Iterator[Found | None]] = []
        self._walking = False
        self._walk_due = 0.0
        self._walk_cpu_seconds = 0.0
        self.is_missing = False

    def walk_soon(self) -> None:
        self._walk_due = 0

    def find(self, deadline: float) -> Iterator[Found]:
        """Raises OSError if the directory is there, but cannot be read."""
        self._check()
        if self.is_missing:
            return
        os.scandir(self.path).close()
        hinted = self._hints.take() if self._hints else set()
        if self.path in hinted or len(self._walks) > 1000:
            self.walk_soon()
        else:
            self._walks += [walk(path, Counter()) for path in hinted]
        if not self._walking and time.monotonic() >= self._walk_due:
            self._walking = True
            self._walk_cpu_seconds = 0
            self._walks.insert(0, self._walk_all())
        started = time.thread_time()
        try:
            while self._walks:
                for found in self._walks[-1]:  # hints first
                    if found:
                        yield found
                    elif time.monotonic() >= deadline:
                        return
                self._walks.pop()
        finally:
            self._walk_cpu_seconds += time.thread_time() - started
            if self._walking and not self._walks:
                self._finish_walk()

    def _walk_all(self) -> Iterator[Found | None]:
        counts = Counter[str]()
        file_count = 0
        for found in walk(self.path, counts):
            file_count += found is not None
            yield found
        if counts["unreadable_paths"] > self.counts["unreadable_paths"]:
            log.warning("%d paths under %s may not be read by this user", counts["unreadable_paths"], self.path)
        self._dropped["folders"] += max(0, counts["skipped_folders"] - self.counts["skipped_folders"])
        self.counts = counts
        self.file_count = file_count

    def _finish_walk(self) -> None:
        self._walking = False
        self._walk_due = time.monotonic() + max(MIN_REST_SECONDS, REST_FACTOR * self._walk_cpu_seconds)
        if self._hints is None:
            from tfwatchd.sources.runs.hints import Hints  # a megabyte that a daemon with no log directory is spared

            self._hints = Hints(self.path, self.counts["folders"], self._wake)
            self.walk_soon()  # for what appeared between the walk and the watch

    def _check(self) -> None:
        identity = None
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(self.path + "/")  # only a directory answers to that
            identity = status.st_dev, status.st_ino
        if identity != self._identity:
            self.close()
            self._identity = identity
            self._hints = None
            self._walks = []
            self._walking = False
            self.file_count = 0
            self.real_path = os.path.realpath(self.path)
            self.walk_soon()
        if identity is None and not self.is_missing:
            log.warning("%s does not exist; waiting for it to appear", self.path)
        self.is_missing = identity is None

    def close(self) -> None:
        if self._hints:
            self._hints.close()
