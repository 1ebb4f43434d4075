"""Follows one event file, and turns what it gains into series."""

import math
import os
import stat
from collections import Counter, deque

from tfwatchd.core.frame import Checkpoint, Meaning, Point, Role, Series
from tfwatchd.core.text import clean
from tfwatchd.tfevents.events import decode
from tfwatchd.tfevents.records import RecordReader
from tfwatchd.tfevents.tags import meaning_of

ATTACH_BYTES = 1 << 20
BUDGET_BYTES = 4 << 20
MAX_LAG_BYTES = 64 << 20
MAX_TAGS = 256  # with a meaning, and as many again without
MAX_POINTS = 512
RESOLUTION_SECONDS = 0.5
# Stands for summaries that are not scalars: they too show the step.
ANY_SUMMARY = b""


class _Thinned:
    """Keeps a point every half second, and both sides of each pause, step back and change of finiteness."""

    def __init__(self, first: Point) -> None:
        self.points = deque([first], maxlen=MAX_POINTS)
        self.steps_logged = 0
        self._keep_last = True

    def add(self, point: Point) -> None:
        points = self.points
        last = points[-1]
        edge = (
            not 0 <= point.wall_time - last.wall_time < RESOLUTION_SECONDS
            or point.step < last.step
            or math.isfinite(point.value) != math.isfinite(last.value)
        )
        self.steps_logged += point.step != last.step
        if not (edge or self._keep_last):
            points.pop()
        self._keep_last = edge or point.wall_time - points[-1].wall_time >= RESOLUTION_SECONDS
        points.append(point)


class Tail:
    def __init__(self, path: str, tag_prefix: str, counts: Counter[str]) -> None:
        self.path = path
        self.label = clean(path)
        self.size = 0
        self.inode = 0
        self.modified_wall_time = 0.0
        self.last_wall_time: float | None = None  # of the last record
        self.graph_has_queue = False
        self.checkpoint: Checkpoint | None = None  # the last that the log tells of
        self._prefix = tag_prefix
        self._counts = counts
        self._reader = RecordReader()
        self._tags: dict[bytes, tuple[str, Meaning]] = {}
        self._tag_counts: Counter[bool] = Counter()
        self._seen: tuple[int, int, int] | None = None
        self._look_back_bytes = 0  # above 0 while attaching

    @property
    def behind(self) -> bool:
        return not self._reader.at_end

    def poll(self) -> list[Series]:
        """Raises OSError if the file cannot be read."""
        # Opening, unlike stat, makes NFS refresh the size. O_NONBLOCK spares us a pipe put in the file's place.
        fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError(self.path)
            seen = (status.st_ino, status.st_size, status.st_mtime_ns)
            if seen == self._seen and not self.behind:
                return []
            self.inode, self.size, self.modified_wall_time = status.st_ino, status.st_size, status.st_mtime
            self._position(fd)
            series = self._read(fd)
            self._seen = seen
            return series
        finally:
            os.close(fd)

    def _position(self, fd: int) -> None:
        reader = self._reader
        if self._seen is None or self.size < reader.offset or reader.was_rewritten(fd):
            self._attach(ATTACH_BYTES)
        elif self.size - reader.offset > MAX_LAG_BYTES:
            self._counts["lagging_bytes"] += self.size - ATTACH_BYTES - reader.offset
            self._attach(ATTACH_BYTES)

    def _attach(self, look_back_bytes: int) -> None:
        self._reader.seek(max(0, self.size - look_back_bytes))
        self._look_back_bytes = look_back_bytes if look_back_bytes < self.size else 0

    def _read(self, fd: int) -> list[Series]:
        reader = self._reader
        gained: dict[bytes, _Thinned] = {}
        self._take(fd, BUDGET_BYTES, gained)
        # The end of a log of images may hold no scalar. Large records are cheap, so look further back at once.
        while reader.at_end and 0 < self._look_back_bytes < MAX_LAG_BYTES and gained.keys() <= {ANY_SUMMARY}:
            gained.clear()
            self._attach(self._look_back_bytes * 4)
            self._take(fd, MAX_LAG_BYTES, gained)
        self._look_back_bytes = 0
        self._counts.update(damaged_records=reader.damaged, oversized_records=reader.oversized)
        reader.damaged = reader.oversized = 0
        return [
            Series(self._tags[tag][0], self.label, self._tags[tag][1], tuple(thinned.points), thinned.steps_logged)
            for tag, thinned in gained.items()
        ]

    def _take(self, fd: int, budget_bytes: int, gained: dict[bytes, _Thinned]) -> None:
        for data in self._reader.read(fd, self.size, budget_bytes):
            event = decode(data)
            if event is None:
                self._counts["damaged_records"] += 1
                continue
            self._counts["events"] += 1
            self.last_wall_time = event.wall_time
            self.graph_has_queue |= event.graph_has_queue
            if event.checkpoint_path:
                self.checkpoint = Checkpoint(event.wall_time, clean(os.fsdecode(event.checkpoint_path)), 0)
            if not event.has_summary:
                continue
            for tag, value in event.scalars or [(ANY_SUMMARY, 0.0)]:
                point = Point(event.wall_time, event.step, value)
                if tag in gained:
                    gained[tag].add(point)
                elif tag in self._tags or self._admit(tag):
                    gained[tag] = _Thinned(point)

    def _admit(self, tag: bytes) -> bool:
        name = clean(self._prefix + tag.decode(errors="surrogateescape")) if tag else ""
        meaning = meaning_of(name)
        meaningful = meaning.role is not Role.OTHER
        if self._tag_counts[meaningful] >= MAX_TAGS:
            self._counts["tag_values"] += 1
            return False
        self._tag_counts[meaningful] += 1
        self._tags[tag] = (name, meaning)
        return True
