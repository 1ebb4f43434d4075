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
        self._kept: dict[float, Bucket] = {}

    def add(self, start: float, end: float, total: float, weight: float) -> None:
        """A stretch of time goes whole into the bucket of its end. Its weight must be above 0."""
        key = end // self._seconds
        if kept := self._kept.get(key):
            self._kept[key] = Bucket(
                min(kept.start, start), max(kept.end, end), kept.total + total, kept.weight + weight
            )
            return
        self._kept[key] = Bucket(start, end, total, weight)
        if len(self._kept) > MAX_BUCKETS:
            narrow = self._kept
            self._kept = {}
            self._seconds *= 2
            for bucket in narrow.values():
                self.add(*bucket)

    def __iter__(self) -> Iterator[Bucket]:
        return (self._kept[key] for key in sorted(self._kept))

    def means(self) -> list[list[float]]:
        return [[bucket.end, bucket.total / bucket.weight] for bucket in self]
