"""Follows one progress file of any format, and turns what it gains into series."""

import errno
import os
import time
from collections import Counter

from tfwatchd.core.frame import Checkpoint, Series
from tfwatchd.core.text import clean
from tfwatchd.formats import symlinks
from tfwatchd.formats.format import LogFormat, Options
from tfwatchd.formats.gains import Gains
from tfwatchd.formats.opening import open_plain
from tfwatchd.formats.tfevents import log as events

# Records that must be decoded one by one are fifty times slower than scalars, so time is budgeted as well as bytes.
BUDGET_SECONDS = 0.25
SLICE_BYTES = 256 << 10


class Tail:
    def __init__(
        self,
        path: str,
        tag_prefix: str,
        options: Options,
        log_format: LogFormat = events,
        label: str = "",
        own_bytes: int | None = None,
    ) -> None:
        """With `own_bytes`, no more than that of the file's end can be from the job that writes it now."""
        self.path = path
        self.label = label or clean(path)
        self.format = log_format
        self.reader = log_format.reader(options)
        self.gains = Gains(self.label, "" if log_format is events else log_format.NAME, tag_prefix, options.counts)
        self.size = 0
        self.identity = (0, 0)  # device and inode
        self.uid: int | None = None
        self.is_borrowed = False  # reached through the link of another user than its owner
        self.modified_wall_time = 0.0
        self.last_wall_time: float | None = None  # of the last record
        self.checkpoint: Checkpoint | None = None  # the last that the log tells of
        self._counts: Counter[str] = options.counts
        self._own_bytes = own_bytes
        self._seen: tuple[int, int, int] | None = None
        self._grew = False
        self._is_slow = False

    @property
    def behind(self) -> bool:
        return not self.reader.at_end

    def poll(self, has_writer: bool = False) -> list[Series]:
        """Raises OSError if the file cannot be read."""
        fd = open_plain(self.path)  # opening, unlike stat, makes NFS refresh the size
        try:
            status = os.fstat(fd)
            series = []
            if (status.st_dev, status.st_ino, status.st_uid) != (*self.identity, self.uid):
                self._admit(status)
            if (seen := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._seen or self.behind:
                self._grew |= self._seen is not None and status.st_size > self.size
                self.size = status.st_size
                self.modified_wall_time = status.st_mtime
                self._position(fd)
                series = self._read(fd)
                self._seen = seen
            if has_writer or self._grew:
                self.reader.study(fd)
            return series
        finally:
            os.close(fd)

    def _admit(self, status: os.stat_result) -> None:
        if self.uid not in (None, status.st_uid):
            raise FileNotFoundError(errno.ENOENT, "it is now another user's", self.path)
        self.is_borrowed = symlinks.check(self.path, status)
        self.identity = (status.st_dev, status.st_ino)
        self.uid = status.st_uid

    def _position(self, fd: int) -> None:
        reader = self.reader
        offset = reader.offset
        if self._seen is None:
            reader.attach(fd, self.size, 0 if self._own_bytes is None else max(0, self.size - self._own_bytes))
        elif self.size < offset or reader.was_rewritten(fd):
            reader.attach(fd, self.size)
            self.gains.rewritten = True
        elif self.size - offset > (reader.budget_bytes if self._is_slow else reader.max_lag_bytes):
            reader.attach(fd, self.size)
            self._counts["lagging_bytes"] += reader.offset - offset

    def _read(self, fd: int) -> list[Series]:
        reader = self.reader
        deadline = time.thread_time() + BUDGET_SECONDS
        for left in range(reader.budget_bytes, 0, -SLICE_BYTES):
            for batch in reader.read(fd, self.size, min(left, SLICE_BYTES)):
                self._counts["events"] += batch.events
                self._counts["damaged_records"] += batch.damaged
                if batch.last_wall_time is not None:
                    self.last_wall_time = batch.last_wall_time
                if batch.checkpoints:
                    _, self.checkpoint = batch.checkpoints[-1]
                self.gains.add(batch)
            self._is_slow = time.thread_time() > deadline
            if reader.at_end or self._is_slow:
                break
        return self.gains.take(self.modified_wall_time)
