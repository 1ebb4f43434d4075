"""Follows one event file, and turns what it gains into series."""

import os
from collections import Counter, defaultdict
from functools import lru_cache

from tfwatchd.core.frame import Checkpoint, Meaning, Role, Series
from tfwatchd.core.text import clean
from tfwatchd.formats.opening import open_plain
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tfevents import batches, schema
from tfwatchd.formats.tfevents.batches import Column
from tfwatchd.formats.tfevents.contents import Contents
from tfwatchd.formats.tfevents.events import Holds
from tfwatchd.formats.tfevents.records import LARGE_BYTES, RecordReader
from tfwatchd.formats.thinning import Thinned

ATTACH_BYTES = 1 << 20
BUDGET_BYTES = 4 << 20
MAX_LAG_BYTES = 64 << 20
MAX_TAGS = 256  # with a meaning, and as many again without
MAX_TAG_BYTES = 4096
# Stands for summaries that are not scalars: they too show the step.
ANY_SUMMARY = b""
# A tag past the cap is offered again with each of its values.
_meaning_of = lru_cache(1024)(meaning_of)


class Tail:
    def __init__(self, path: str, tag_prefix: str, counts: Counter[str]) -> None:
        self.path = path
        self.label = clean(path)
        self.size = 0
        self.inode = 0
        self.modified_wall_time = 0.0
        self.last_wall_time: float | None = None  # of the last record
        self.contents = Contents(counts)
        self.checkpoint: Checkpoint | None = None  # the last that the log tells of
        self._prefix = tag_prefix
        self._counts = counts
        self._reader = RecordReader()
        self._tags: dict[bytes, tuple[str, Meaning]] = {}
        self._tag_counts: Counter[bool] = Counter()
        self._seen: tuple[int, int, int] | None = None
        self._grew = False
        self._look_back_bytes = 0  # above 0 while attaching

    @property
    def behind(self) -> bool:
        return not self._reader.at_end

    def poll(self, has_writer: bool = False) -> list[Series]:
        """Raises OSError if the file cannot be read. Only a live job's graph and trace are worth parsing."""
        fd = open_plain(self.path)  # opening, unlike stat, makes NFS refresh the size
        try:
            status, series = os.fstat(fd), []
            if (seen := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._seen or self.behind:
                self._grew |= self._seen is not None and status.st_size > self.size
                self.inode, self.size, self.modified_wall_time = status.st_ino, status.st_size, status.st_mtime
                self._position(fd)
                series, self._seen = self._read(fd), seen
            if has_writer or self._grew:
                self.contents.work(fd)
            return series
        finally:
            os.close(fd)

    def _position(self, fd: int) -> None:
        reader = self._reader
        if self._seen is None or self.size < reader.offset or reader.was_rewritten(fd):
            self._attach(ATTACH_BYTES)
            # The graph comes first in a file.
            head = batches.read(RecordReader(), fd, self.size, LARGE_BYTES) if reader.offset else ()
            for note in (note for batch in head for note in batch.notes if note.holds is Holds.GRAPH):
                self.contents.note(note)
        elif self.size - reader.offset > MAX_LAG_BYTES:
            self._counts["lagging_bytes"] += self.size - ATTACH_BYTES - reader.offset
            self._attach(ATTACH_BYTES)

    def _attach(self, look_back_bytes: int) -> None:
        self._reader.seek(max(0, self.size - look_back_bytes))
        self._look_back_bytes = look_back_bytes if look_back_bytes < self.size else 0

    def _read(self, fd: int) -> list[Series]:
        reader = self._reader
        gained: dict[bytes, Thinned] = defaultdict(Thinned)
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

    def _take(self, fd: int, budget_bytes: int, gained: dict[bytes, Thinned]) -> None:
        for batch in batches.read(self._reader, fd, self.size, budget_bytes):
            self._counts["events"] += batch.events
            self._counts["damaged_records"] += batch.damaged
            self.last_wall_time = self.last_wall_time if batch.last_wall_time is None else batch.last_wall_time
            for note in batch.notes:
                if note.holds is not Holds.CHECKPOINT:
                    self.contents.note(note)
                elif isinstance(note.content, bytes):
                    self.checkpoint = Checkpoint(note.wall_time, clean(schema.text(note.content)), 0)
            if batch.others:
                wall_times, steps, _ = zip(*batch.others, strict=True)
                batch.scalars[ANY_SUMMARY] = Column(wall_times, steps, [0.0] * len(steps))
            for tag, column in batch.scalars.items():
                if tag in self._tags or self._admit(tag):
                    gained[tag].extend(column)
                else:
                    self._counts["tag_values"] += len(column.steps)

    def _admit(self, tag: bytes) -> bool:
        if len(tag) > MAX_TAG_BYTES or len(self._tags) >= 2 * MAX_TAGS:
            return False
        name = clean(self._prefix + schema.text(tag)) if tag else ""
        meaning = _meaning_of(name)
        meaningful = meaning.role is not Role.OTHER
        if self._tag_counts[meaningful] >= MAX_TAGS:
            return False
        self._tag_counts[meaningful] += 1
        self._tags[tag] = (name, meaning)
        return True
