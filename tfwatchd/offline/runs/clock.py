"""Makes the times of a text log fit to give rates."""

import math
from collections.abc import Sequence
from itertools import compress

from tfwatchd.core.frame import Point
from tfwatchd.formats.format import Column

# Bars count whole seconds, so a rate needs points that lie this far apart.
COARSE_SECONDS = 10
# Ranks that share a log disagree by less.
RESET_SECONDS = 5


def selected(column: Column, kept: Sequence[bool]) -> Column:
    wall_times, steps, values = column
    return Column(list(compress(wall_times, kept)), list(compress(steps, kept)), list(compress(values, kept)))


def timed(column: Column) -> Column:
    """Without the points that have no time."""
    if math.isfinite(sum(column.wall_times)):
        return column
    return selected(column, list(map(math.isfinite, column.wall_times)))


class Elapsed:
    """One tag's seconds since the start. A resumed job counts from zero again, and these go on."""

    def __init__(self) -> None:
        self._base = 0.0
        self._last = -math.inf

    def __call__(self, seconds: float) -> float:
        if seconds < self._last - RESET_SECONDS:
            self._base += self._last - seconds
        if math.isfinite(seconds):
            self._last = seconds
        return self._base + seconds


class Spacing:
    """Leaves out points whose times are whole seconds and too close, but none next to a long wait or a restart."""

    def __init__(self) -> None:
        self._kept = -math.inf
        self._held: Point | None = None

    def take(self, column: Column) -> list[Point]:
        found = []
        for wall_time, step, value in zip(*column, strict=True):
            held = self._held
            is_break = held is not None and (wall_time - held.wall_time >= COARSE_SECONDS or step < held.step)
            if is_break:
                found += self.flush()
            self._held = Point(wall_time, step, value)
            if is_break or wall_time - self._kept >= COARSE_SECONDS or wall_time % 1 or self._kept % 1:
                found += self.flush()
        return found

    def flush(self) -> list[Point]:
        if (held := self._held) is None:
            return []
        self._kept = held.wall_time
        self._held = None
        return [held]
