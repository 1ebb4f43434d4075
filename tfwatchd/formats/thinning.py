"""Keeps a point every half second, and both sides of each pause, step back and change of finiteness."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from operator import ne, sub

from tfwatchd.core.frame import Point
from tfwatchd.formats.format import Column

MAX_POINTS = 512
RESOLUTION_SECONDS = 0.5
_MANY_POINTS = 32


class Thinned:
    def __init__(self) -> None:
        self.points: deque[Point] = deque(maxlen=MAX_POINTS)
        self.steps_logged = 0
        self._keep_last = True

    def extend(self, column: Column) -> None:
        wall_times, steps, values = column
        self.steps_logged += sum(map(ne, steps, steps[1:])) + (bool(self.points) and steps[0] != self.points[-1].step)
        for at in _candidates(column):
            self._add(Point(wall_times[at], steps[at], values[at]))

    def _add(self, point: Point) -> None:
        points = self.points
        if points:
            last = points[-1]
            edge = (
                not 0 <= point.wall_time - last.wall_time < RESOLUTION_SECONDS
                or point.step < last.step
                or math.isfinite(point.value) != math.isfinite(last.value)
            )
            if not (edge or self._keep_last):
                points.pop()
            self._keep_last = edge or point.wall_time - points[-1].wall_time >= RESOLUTION_SECONDS
        points.append(point)


def _candidates(column: Column) -> Iterator[int]:
    """Of a dense and even stretch, most points need not be looked at."""
    wall_times, steps, values = column
    last = len(steps) - 1
    even = (
        last >= _MANY_POINTS
        and min(map(sub, wall_times[1:], wall_times)) >= 0
        and min(map(sub, steps[1:], steps)) >= 0
        and len(set(map(math.isfinite, values))) == 1
    )
    at = 0
    while at < last:
        yield at
        # The last point before the next quarter second, so that the near side of a pause is among them.
        at = max(at + 1, bisect_left(wall_times, wall_times[at] + RESOLUTION_SECONDS / 2, at) - 1) if even else at + 1
    yield last
