"""Reads all of a run's event files once, in memory that does not grow with them."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tfwatchd.core import signals
from tfwatchd.core.frame import Point, Role
from tfwatchd.core.text import clean
from tfwatchd.formats.format import Column
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.tfevents import batches, names
from tfwatchd.formats.tfevents.batches import Batch
from tfwatchd.formats.tfevents.events import Holds
from tfwatchd.formats.tfevents.records import RecordReader
from tfwatchd.formats.tfevents.schema import text
from tfwatchd.offline.runs.buckets import Buckets
from tfwatchd.offline.runs.rhythm import MAX_KEPT, Rhythm
from tfwatchd.offline.runs.tags import Tag

MAX_TAGS = 20_000
MAX_CHARTED = 24
# A file's first points show which of its tags counts its steps.
SAMPLE_POINTS = 4096
BUDGET_BYTES = 64 << 20
# A probe counts steps by itself, beside the job's own log.
PROBE = "probe"
_CHARTED = (Role.LOSS, Role.QUEUE_FILL, Role.INPUT_WAIT_RATIO)
_SCALAR_STEPS, _PROBE_STEPS, _OTHER_STEPS = range(3)


@dataclass
class File:
    path: str
    prefix: str
    axis: str  # files on one axis go on from each other
    size_bytes: int = 0
    events: int = 0
    other_bytes: int = 0  # in summaries that hold no scalar
    sampled: int = 0
    lead: Tag | None = None
    counts_steps: bool = False
    first: Point | None = None  # of its lead
    last: Point | None = None


def _trains(tag: Tag) -> bool:
    return not tag.meaning.evaluation and tag.name != "hp_metric"  # Lightning logs that whenever it starts


class Survey:
    def __init__(self) -> None:
        self.tags: dict[tuple[str, bytes], Tag] = {}
        self.files: list[File] = []
        self.rhythms: dict[str, Rhythm] = {}  # by axis
        self.counts: Counter[str] = Counter()
        self.checkpoints: list[dict[str, Any]] = []
        self.steps: dict[int, list[int]] = {}  # the lowest and the highest, by kind; the lowest kind counts
        self.times: list[float] = []
        self.blocked = Point(0, 0, 0)  # a probe's last word on how long the job has waited for a batch
        self._charted = 0

    def read(self, path: str, prefix: str, advance: Callable[[int], None]) -> None:
        """Raises OSError."""
        file, reader, done = File(path, prefix, PROBE if names.is_probe(path) else prefix), RecordReader(), 0
        sample: list[tuple[Tag, Column]] = []
        with open(path, "rb", buffering=0) as opened:
            file.size_bytes = os.fstat(opened.fileno()).st_size
            self.files.append(file)
            while not reader.at_end:
                for batch in batches.read(reader, opened.fileno(), file.size_bytes, BUDGET_BYTES):
                    self._take(batch, file, sample)
                    advance(reader.offset - done)
                    done = reader.offset
        self._settle(file, sample)
        file.events += reader.oversized
        self.counts.update(damaged_records=reader.damaged, unfinished_bytes=file.size_bytes - reader.offset)

    def _take(self, batch: Batch, file: File, sample: list[tuple[Tag, Column]]) -> None:
        file.events += batch.events
        self.counts["damaged_records"] += batch.damaged
        for note in batch.notes:
            if note.holds is Holds.CHECKPOINT and isinstance(note.content, bytes) and len(self.checkpoints) < MAX_KEPT:
                self.checkpoints.append({"time": note.wall_time, "step": note.step, "path": clean(text(note.content))})
        if batch.others:
            wall_times, steps, sizes = zip(*batch.others, strict=True)
            file.other_bytes += sum(sizes)
            self._span(_OTHER_STEPS, wall_times, steps)
        for name, column in batch.scalars.items():
            self._span(_PROBE_STEPS if file.axis == PROBE else _SCALAR_STEPS, column.wall_times, column.steps)
            if (tag := self.tags.get((file.prefix, name)) or self._admit(file.prefix, name)) is None:
                self.counts["omitted_values"] += len(column.steps)
                continue
            tag.add(column)
            if tag.meaning.role is Role.BLOCKED_SECONDS:
                self.blocked = max(self.blocked, Point(column.wall_times[-1], column.steps[-1], column.values[-1]))
            if tag is file.lead:
                self._step(file, tag, column)
            elif file.lead is None and tag.meaning.role not in signals.ROLES:
                sample.append((tag, column))
                file.sampled += len(column.steps)
        if file.sampled >= SAMPLE_POINTS:
            self._settle(file, sample)

    def _span(self, kind: int, wall_times: Sequence[float], steps: Sequence[int]) -> None:
        steps, wall_times = (*self.steps.get(kind, ()), *steps), (*self.times, *wall_times)
        self.steps[kind], self.times = [min(steps), max(steps)], [min(wall_times), max(wall_times)]

    def _admit(self, prefix: str, name: bytes) -> Tag | None:
        if len(self.tags) >= MAX_TAGS:
            return None
        meaning = meaning_of(shown := clean(prefix + text(name)))
        charted = meaning.role in _CHARTED and self._charted < MAX_CHARTED
        self._charted += charted
        tag = self.tags[prefix, name] = Tag(shown, meaning, Buckets() if charted else None)
        return tag

    def _settle(self, file: File, sample: list[tuple[Tag, Column]]) -> None:
        if file.lead or not sample:
            return
        counts, last_steps = Counter[Tag](), {tag: column.steps[-1] for tag, column in sample}
        for tag, column in sample:
            counts[tag] += len(column.steps)
        most = max(counts.values())
        before = next((each for each in reversed(self.files) if each.counts_steps and each.axis == file.axis), None)
        earlier = before.lead if before else None

        def standing(tag: Tag) -> tuple[object, ...]:
            seldom, is_loss = counts[tag] < most / 2, tag.meaning.role is Role.LOSS
            return (
                not _trains(tag),
                tag is not earlier,
                seldom,
                tag.meaning.counts_samples,
                not is_loss,
                last_steps[tag],
            )

        lead = file.lead = min(counts, key=standing)
        # A test or an evaluation that follows the training in a file of its own is no restart. Nor is another rank.
        file.counts_steps = earlier is None or _trains(lead) or not _trains(earlier)
        if file.axis == PROBE and before and before.last and sample[0][1].wall_times[0] < before.last.wall_time:
            file.counts_steps = False
        for tag, column in sample:
            if tag is lead:
                self._step(file, lead, column)
        sample.clear()

    def _step(self, file: File, tag: Tag, column: Column) -> None:
        if file.counts_steps:
            first, file.last = (Point(column.wall_times[at], column.steps[at], 0) for at in (0, -1))
            file.first = file.first or first
            self.rhythms.setdefault(file.axis, Rhythm()).extend(column.wall_times, column.steps, file.path, tag.name)
