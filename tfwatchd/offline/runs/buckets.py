"""Sums over time in a bounded number of buckets, which widen as a log goes on."""

from collections.abc import Iterator
from typing import NamedTuple

MAX_BUCKETS = 600


class Bucket(NamedTuple):
    start: float
    end: float
    total: float
    weight: float


class Buckets:
    def __init__(self) -> None:
        self._seconds = 0.01
        self._kept: dict[float, list[float]] = {}

    def add(self, start: float, end: float, total: float, weight: float) -> None:
        """A stretch of time goes whole into the bucket of its end."""
        if kept := self._kept.get(key := end // self._seconds):
            kept[:] = min(kept[0], start), max(kept[1], end), kept[2] + total, kept[3] + weight
            return
        self._kept[key] = [start, end, total, weight]
        if len(self._kept) > MAX_BUCKETS:
            narrow, self._kept, self._seconds = self._kept, {}, 2 * self._seconds
            for each in narrow.values():
                self.add(*each)

    def __iter__(self) -> Iterator[Bucket]:
        return (Bucket(*self._kept[key]) for key in sorted(self._kept))

    def means(self) -> list[list[float]]:
        return [[each.end, each.total / each.weight] for each in self if each.weight > 0]
