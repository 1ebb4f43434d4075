"""What `inspect` keeps of one tag's values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfwatchd.core.frame import Meaning, Point
from tfwatchd.core.history import curves
from tfwatchd.core.history.curves import Curve
from tfwatchd.formats.format import NO_STEP, Column
from tfwatchd.offline.runs.buckets import Buckets
from tfwatchd.offline.runs.clock import selected, timed
from tfwatchd.offline.runs.rhythm import MAX_KEPT, strides

DRAINED_RATIO = 0.1
HOLE_STRIDE = 20


@dataclass
class Dip:
    """A time in which a queue was drained."""

    start: float
    end: float
    points: int = 1


@dataclass(slots=True, eq=False)
class Tag:
    name: str
    meaning: Meaning
    is_charted: bool
    always_has_times: bool
    chart: Buckets = field(default_factory=Buckets)
    by_step: Buckets = field(default_factory=Buckets)  # the same, for a log that may have no times
    by_epoch: bool = False  # its log gives an epoch in place of a step
    count: int = 0
    last: float = math.nan
    highest: float = -math.inf
    not_finite: Point | None = None  # the first
    curve: Curve = field(default_factory=Curve)  # of a training loss
    dips: list[Dip] = field(default_factory=list)
    in_dip: bool = False
    holes: Buckets = field(default_factory=Buckets)  # where a chart's values were not finite
    holes_by_step: Buckets = field(default_factory=Buckets)

    def add(self, column: Column) -> None:
        seen = self.count
        self.count += len(column.values)
        self.last = column.values[-1]
        if not math.isfinite(sum(column.values)):
            finite = list(map(math.isfinite, column.values))
            self._note_holes(column, finite)
            column = selected(column, finite)
        if not self.is_charted:
            return
        if curves.is_training_loss(self.meaning):
            kept = (at for at, _ in strides(len(column.values), seen))
            points = (Point(column.wall_times[at], column.steps[at], column.values[at]) for at in kept)
            self.curve = curves.extend(self.curve, points)
        if not self.always_has_times:
            _plot(self.by_step, column.steps, column.values, seen, skipped=NO_STEP)
            column = timed(column)
        _plot(self.chart, column.wall_times, column.values, seen)
        if self.meaning.queue_rank and column.values:
            if self.in_dip or min(column.values) <= DRAINED_RATIO:
                for wall_time, value in zip(column.wall_times, column.values, strict=True):
                    self._follow_dips(wall_time, value)
            self.highest = max(self.highest, *column.values)

    def _note_holes(self, column: Column, finite: list[bool]) -> None:
        for at, (wall_time, step, value) in enumerate(zip(*column, strict=True)):
            if finite[at]:
                continue
            self.not_finite = self.not_finite or Point(wall_time, step, value)
            if not self.is_charted:
                return
            if at % HOLE_STRIDE == 0 or finite[at - 1]:
                if math.isfinite(wall_time):
                    self.holes.add(wall_time, wall_time, 1, 1)
                if step != NO_STEP:
                    self.holes_by_step.add(step, step, 1, 1)

    def _follow_dips(self, wall_time: float, value: float) -> None:
        # A queue that is still filling for the first time has not dipped.
        drained = value <= DRAINED_RATIO < self.highest
        self.highest = max(self.highest, value)
        if self.in_dip:
            self.dips[-1].end = wall_time
            self.dips[-1].points += drained
            self.in_dip = drained
        elif drained and len(self.dips) < MAX_KEPT:
            self.dips.append(Dip(wall_time, wall_time))
            self.in_dip = True


def _plot(
    chart: Buckets, axis: Sequence[float], values: Sequence[float], seen: int, skipped: int | None = None
) -> None:
    for start, stop in strides(len(values), seen):
        if axis[start] != skipped:
            chart.add(axis[start], axis[stop - 1], sum(values[start:stop]), stop - start)
