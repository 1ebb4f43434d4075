"""What `inspect` keeps of one tag's values."""

import math
from dataclasses import dataclass, field
from itertools import compress

from tfwatchd.core.frame import Meaning, Point
from tfwatchd.formats.format import NO_STEP, Column
from tfwatchd.offline.runs.buckets import Buckets
from tfwatchd.offline.runs.clock import timed
from tfwatchd.offline.runs.rhythm import MAX_KEPT, strides

DRAINED_RATIO = 0.1
HOLE_STRIDE = 20


@dataclass(slots=True, eq=False)
class Tag:
    name: str
    meaning: Meaning
    chart: Buckets | None
    by_step: Buckets | None = None  # the same, for a log that may have no times
    by_epoch: bool = False  # its log gives an epoch in place of a step
    count: int = 0
    last: float = math.nan
    highest: float = -math.inf
    not_finite: Point | None = None  # the first
    dips: list[list[float]] = field(default_factory=list)  # of a queue: start, end, points
    in_dip: bool = False
    holes: Buckets = field(default_factory=Buckets)  # where a chart's values were not finite
    holes_by_step: Buckets = field(default_factory=Buckets)

    def add(self, column: Column) -> None:
        wall_times, steps, values = column
        seen, self.count, self.last = self.count, self.count + len(values), values[-1]
        if not math.isfinite(sum(values)):
            finite = list(map(math.isfinite, values))
            if not (self.not_finite or all(finite)):
                self.not_finite = Point(wall_times[at := finite.index(False)], steps[at], values[at])
            if self.chart is not None:
                self._note_holes(column, finite)
            wall_times, values = list(compress(wall_times, finite)), list(compress(values, finite))
            steps = list(compress(steps, finite))
        if self.by_step is not None:
            for start, stop in strides(len(values), seen):
                if steps[start] != NO_STEP:
                    self.by_step.add(steps[start], steps[stop - 1], sum(values[start:stop]), stop - start)
            wall_times, steps, values = timed(Column(wall_times, steps, values))
        if self.chart is None or not values:
            return
        for start, stop in strides(len(values), seen):
            self.chart.add(wall_times[start], wall_times[stop - 1], sum(values[start:stop]), stop - start)
        if self.meaning.queue_rank and (self.in_dip or min(values) <= DRAINED_RATIO):
            for wall_time, value in zip(wall_times, values, strict=True):
                self._follow_dips(wall_time, value)
        self.highest = max(self.highest, *values) if self.meaning.queue_rank else self.highest

    def _note_holes(self, column: Column, finite: list[bool]) -> None:
        for at in (at for at, each in enumerate(finite) if not each and (at % HOLE_STRIDE == 0 or finite[at - 1])):
            if math.isfinite(wall_time := column[0][at]):
                self.holes.add(wall_time, wall_time, 1, 1)
            if (step := column[1][at]) != NO_STEP:
                self.holes_by_step.add(step, step, 1, 1)

    def _follow_dips(self, wall_time: float, value: float) -> None:
        # A queue that is still filling for the first time has not dipped.
        drained = value <= DRAINED_RATIO < self.highest
        if self.in_dip:
            self.dips[-1][1:] = wall_time, self.dips[-1][2] + drained
        elif drained and len(self.dips) < MAX_KEPT:
            self.dips.append([wall_time, wall_time, 1])
        else:
            drained = False
        self.in_dip, self.highest = drained, max(self.highest, value)
