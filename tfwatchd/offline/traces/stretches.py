"""Sets of time: when any of some spans ran, and how much of that lies between two times."""

import heapq
import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator


class Stretches:
    """Time in which any of some spans was under way. They come in order."""

    def __init__(self) -> None:
        self._starts = array("d")
        self._ends = array("d")
        self._before = array("d")

    def add(self, start: float, end: float) -> None:
        if self._ends and start <= self._ends[-1]:
            self._ends[-1] = max(self._ends[-1], end)
        else:
            self._before.append(self.micros)
            self._starts.append(start)
            self._ends.append(end)

    def cut(self, start: float, end: float) -> None:
        """Takes a span out of the last stretch, if it begins there."""
        if self._ends and self._starts[-1] <= start < (last := self._ends[-1]):
            self._ends[-1] = start
            self.add(min(end, last), last)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return zip(self._starts, self._ends, strict=True)

    @property
    def micros(self) -> float:
        return self._until(math.inf)

    def _until(self, time: float) -> float:
        at = bisect_right(self._starts, time) - 1
        return self._before[at] + (min(time, self._ends[at]) - self._starts[at]) if at >= 0 else 0

    def between(self, start: float, end: float) -> float:
        return self._until(end) - self._until(start)


def union(several: Iterable[Iterable[tuple[float, float]]]) -> Stretches:
    found = Stretches()
    for start, end in heapq.merge(*several):
        found.add(start, end)
    return found
