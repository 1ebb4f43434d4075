"""Reads all of a run's event files once, in memory that does not grow with them."""

import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tfwatchd.core.frame import Meaning, Point, Role
from tfwatchd.core.text import clean
from tfwatchd.offline.buckets import Buckets
from tfwatchd.offline.rhythm import MAX_KEPT, Rhythm
from tfwatchd.tfevents.events import Decoded, decode
from tfwatchd.tfevents.records import RecordReader
from tfwatchd.tfevents.tags import meaning_of

MAX_TAGS = 20_000
MAX_CHARTED = 24
# A file's first points show which of its tags counts its steps.
SAMPLE_POINTS = 4096
BATCH_BYTES = 4 << 20
DRAINED_RATIO = 0.1
_CHARTED = (Role.LOSS, Role.QUEUE_FILL)


@dataclass(slots=True)
class Tag:
    name: str
    meaning: Meaning
    chart: Buckets | None
    count: int = 0
    last: float = math.nan
    highest: float = -math.inf
    not_finite: Point | None = None  # the first
    dips: list[list[float]] = field(default_factory=list)  # of a queue: start, end, points
    in_dip: bool = False


@dataclass
class File:
    path: str
    prefix: str
    size_bytes: int = 0
    events: int = 0
    other_bytes: int = 0  # in summaries that hold no scalar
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
        self.rhythms: dict[str, Rhythm] = {}  # by the prefix of their files
        self.counts: Counter[str] = Counter()
        self.checkpoints: list[dict[str, Any]] = []
        self.steps: dict[bool, list[int]] = {}  # the lowest and the highest, of scalars and of other summaries
        self.times: list[float] = []
        self._charted = 0

    def read(self, path: str, prefix: str, advance: Callable[[int], None]) -> None:
        """Raises OSError."""
        file, reader = File(path, prefix), RecordReader()
        sample: list[tuple[Tag, Point]] = []
        with open(path, "rb", buffering=0) as opened:
            file.size_bytes = os.fstat(opened.fileno()).st_size
            self.files.append(file)
            while not reader.at_end:
                before = reader.offset
                for data in reader.read(opened.fileno(), file.size_bytes, BATCH_BYTES):
                    if event := decode(data):
                        file.other_bytes += len(data) * (event.has_summary and not event.scalars)
                        self._take(event, file, sample)
                    else:
                        reader.damaged += 1
                advance(reader.offset - before)
        self._settle(file, sample)
        file.events += reader.oversized
        self.counts.update(damaged_records=reader.damaged, unfinished_bytes=file.size_bytes - reader.offset)

    def _take(self, event: Decoded, file: File, sample: list[tuple[Tag, Point]]) -> None:
        wall_time, step, scalars = event.wall_time, event.step, event.scalars
        file.events += 1
        if event.checkpoint_path and len(self.checkpoints) < MAX_KEPT:
            self.checkpoints.append(
                {"time": wall_time, "step": step, "path": clean(os.fsdecode(event.checkpoint_path))}
            )
        if not event.has_summary:
            return
        steps, times = self.steps.setdefault(bool(scalars), [step, step]), self.times
        steps[:] = min(steps[0], step), max(steps[1], step)
        times[:] = (min(times[0], wall_time), max(times[1], wall_time)) if times else (wall_time, wall_time)
        for name, value in scalars:
            if (tag := self.tags.get((file.prefix, name)) or self._admit(file.prefix, name)) is None:
                continue
            tag.count, tag.last = tag.count + 1, value
            if not math.isfinite(value):
                tag.not_finite = tag.not_finite or Point(wall_time, step, value)
            elif tag.chart:
                self._chart(tag, tag.chart, wall_time, value)
            if tag is file.lead:
                self._step(file, tag, Point(wall_time, step, value))
            elif file.lead is None:
                sample.append((tag, Point(wall_time, step, value)))
        if len(sample) >= SAMPLE_POINTS:
            self._settle(file, sample)

    def _admit(self, prefix: str, name: bytes) -> Tag | None:
        if len(self.tags) >= MAX_TAGS:
            self.counts["omitted_values"] += 1
            return None
        text = clean(prefix + name.decode(errors="surrogateescape"))
        meaning = meaning_of(text)
        charted = meaning.role in _CHARTED and self._charted < MAX_CHARTED
        self._charted += charted
        tag = self.tags[prefix, name] = Tag(text, meaning, Buckets() if charted else None)
        return tag

    def _chart(self, tag: Tag, chart: Buckets, wall_time: float, value: float) -> None:
        chart.add(wall_time, wall_time, value, 1)
        if not tag.meaning.queue_rank:
            return
        # A queue that is still filling for the first time has not dipped.
        drained = value <= DRAINED_RATIO < tag.highest
        if tag.in_dip:
            tag.dips[-1][1:] = wall_time, tag.dips[-1][2] + drained
        elif drained and len(tag.dips) < MAX_KEPT:
            tag.dips.append([wall_time, wall_time, 1])
        else:
            drained = False
        tag.in_dip, tag.highest = drained, max(tag.highest, value)

    def _settle(self, file: File, sample: list[tuple[Tag, Point]]) -> None:
        if file.lead or not sample:
            return
        counts, tags = Counter(id(tag) for tag, _ in sample), {id(tag): tag for tag, _ in sample}
        last_steps, most = {id(tag): point.step for tag, point in sample}, max(counts.values())
        earlier = next(
            (each.lead for each in reversed(self.files) if each.counts_steps and each.prefix == file.prefix), None
        )

        def standing(key: int) -> tuple[object, ...]:
            meaning, seldom = tags[key].meaning, counts[key] < most / 2
            is_loss = meaning.role is Role.LOSS
            return (
                not _trains(tags[key]),
                tags[key] is not earlier,
                seldom,
                meaning.counts_samples,
                not is_loss,
                last_steps[key],
            )

        lead = file.lead = tags[min(tags, key=standing)]
        # A test or an evaluation that follows the training in a file of its own is no restart.
        file.counts_steps = earlier is None or _trains(lead) or not _trains(earlier)
        for tag, point in sample:
            if tag is lead:
                self._step(file, lead, point)
        sample.clear()

    def _step(self, file: File, tag: Tag, point: Point) -> None:
        if not file.counts_steps:
            return
        file.first, file.last = file.first or point, point
        if file.prefix not in self.rhythms:
            self.rhythms[file.prefix] = Rhythm()
        self.rhythms[file.prefix].add(point, file.path, tag.name)
