"""Collects what one log gains in a tick as series: tags are capped, points thinned, and undated rows timed."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import lru_cache

from tfwatchd.core.frame import Meaning, Point, Role, Series
from tfwatchd.core.text import clean
from tfwatchd.formats.format import NO_STEP, Batch, Column
from tfwatchd.formats.tags import meaning_of
from tfwatchd.formats.thinning import Thinned

MAX_TAGS = 256  # for each role, so that a norm for each layer cannot crowd out the loss
MAX_TAG_LENGTH = 4096
# Stands for summaries that are not scalars: they too show the step.
ANY_SUMMARY = ""
# A tag past the cap is offered again with each of its values.
_meaning_of = lru_cache(1024)(meaning_of)


class _Burst:
    """Undated rows that arrived together. Only the last was surely written just now, so the others give no rate."""

    def __init__(self) -> None:
        self.last = Point(0, 0, 0)
        self.count = 0
        self.not_finite: tuple[int, Point] | None = None  # the position and the first of those at its end

    def extend(self, column: Column) -> None:
        _, steps, values = column
        for position, value in enumerate(values):
            if math.isfinite(value):
                self.not_finite = None
            elif self.not_finite is None:
                self.not_finite = self.count + position, Point(0, steps[position], value)
        self.last = Point(0, steps[-1], values[-1])
        self.count += len(values)

    def points(self, before: Point | None, wall_time: float) -> tuple[Point, ...]:
        last = self.last._replace(wall_time=wall_time)
        if self.not_finite is None or self.not_finite[0] == self.count - 1:
            return (last,)
        position, first = self.not_finite
        before = before or last
        share = (position + 1) / self.count
        if before.step < first.step <= last.step:
            share = (first.step - before.step) / (last.step - before.step)
        return first._replace(wall_time=before.wall_time + (wall_time - before.wall_time) * share), last


class Gains:
    def __init__(self, label: str, source: str, tag_prefix: str, counts: Counter[str]) -> None:
        self.has_steps = False
        self.rewritten = False
        self._label = label
        self._source = source
        self._prefix = tag_prefix
        self._counts = counts
        self._tags: dict[str, tuple[str, Meaning]] = {}
        self._tag_counts: Counter[Role] = Counter()
        self._axes: dict[str, int] = {}
        self._total_steps: int | None = None
        self._totals: dict[str, int | None] = {}
        self._dated: dict[str, Thinned] = defaultdict(Thinned)
        self._undated: dict[str, _Burst] = defaultdict(_Burst)
        self._last: dict[str, Point] = {}  # of the undated

    @property
    def has_loss(self) -> bool:
        return self._tag_counts[Role.LOSS] > 0

    def add(self, batch: Batch) -> None:
        if batch.others:
            wall_times, steps, _ = zip(*batch.others, strict=True)
            batch.scalars[ANY_SUMMARY] = Column(wall_times, steps, [0.0] * len(steps))
        self._axes.update(batch.axes)
        self._total_steps = batch.total_steps or self._total_steps
        self._totals.update(batch.totals)
        for tag, column in batch.scalars.items():
            if tag in self._tags or self._admit(tag):
                name, meaning = self._tags[tag]
                by_epoch = tag in batch.by_epoch
                moving_target = meaning.moving_target or batch.moving_target
                if (meaning.counts_epochs, meaning.moving_target) != (by_epoch, moving_target):
                    self._tags[tag] = name, replace(meaning, counts_epochs=by_epoch, moving_target=moving_target)
                (self._dated[tag] if batch.dated else self._undated[tag]).extend(column)
                self.has_steps |= column.steps[-1] != NO_STEP and meaning.role is not Role.WORK
            else:
                self._counts["tag_values"] += len(column.steps)

    def take(self, modified_wall_time: float) -> list[Series]:
        found = [self._series(tag, tuple(dated.points), dated.steps_logged) for tag, dated in self._dated.items()]
        arrived = min(modified_wall_time, time.time())  # a file server's clock can be ahead
        for tag, burst in self._undated.items():
            before = self._last.get(tag)
            # Lightning copies its old rows when a column appears. They are no news, even if we read only a part.
            if not (self.rewritten and before and burst.last.step <= before.step):
                points = burst.points(before, arrived)
                self._last[tag] = points[-1]
                found.append(self._series(tag, points, burst.count - 1))
        self.rewritten &= not self._undated
        self._dated.clear()
        self._undated.clear()
        return found

    def _series(self, tag: str, points: tuple[Point, ...], steps_logged: int) -> Series:
        name, meaning = self._tags[tag]
        total = self._totals.get(tag, self._total_steps)
        return Series(name, self._label, meaning, points, steps_logged, self._source, self._axes.get(tag, 0), total)

    def _admit(self, tag: str) -> bool:
        if len(tag) > MAX_TAG_LENGTH:
            return False
        name = clean(self._prefix + tag) if tag else ""
        meaning = _meaning_of(name)
        if self._tag_counts[meaning.role] >= MAX_TAGS:
            return False
        self._tag_counts[meaning.role] += 1
        self._tags[tag] = (name, meaning)
        return True
