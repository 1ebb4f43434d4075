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
        self._kept: dict[float, tuple[float, float, float, float]] = {}  # faster to make than a Bucket

    def add(self, start: float, end: float, total: float, weight: float) -> None:
        """A stretch of time goes whole into the bucket of its end. Its weight must be above 0."""
        key = end // self._seconds
        if kept := self._kept.get(key):
            first, last, old_total, old_weight = kept
            self._kept[key] = min(first, start), max(last, end), old_total + total, old_weight + weight
            return
        self._kept[key] = start, end, total, weight
        if len(self._kept) > MAX_BUCKETS:
            narrow = self._kept
            self._kept = {}
            self._seconds *= 2
            for bucket in narrow.values():
                self.add(*bucket)

    def __iter__(self) -> Iterator[Bucket]:
        return (Bucket(*self._kept[key]) for key in sorted(self._kept))

    def means(self) -> list[list[float]]:
        return [[bucket.end, bucket.total / bucket.weight] for bucket in self]
