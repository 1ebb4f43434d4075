"""A run's pace over its whole life, and the time that it lost to gaps, slowdowns and restarts."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import sub
from typing import Any, NamedTuple

from tfwatchd.core.frame import Point
from tfwatchd.core.tuning import SLOWED_RATIO
from tfwatchd.offline.runs.buckets import Bucket, Buckets
from tfwatchd.offline.runs.evaluations import Evaluations

MIN_SECONDS = 30
# No clock is finer, and the rate over less could overflow.
CLOCK_TICK_SECONDS = 1e-9
# A wait between two points is a gap if their steps would usually have taken this many times less.
GAP_FACTOR = 3
# As many gaps on end are slow steps.
SLOW_GAPS = 3
MAX_KEPT = 5000
SINGLE_POINTS = 1000
MAX_STRIDE = 200
_BINS_PER_E = 50
# No run resumes from a checkpoint this early in its steps.
BEGINNING_RATIO = 0.01


def strides(count: int, seen: int) -> Iterator[tuple[int, int]]:
    """The stretches to take at once of `count` points that follow `seen`: they grow with a long log."""
    stride = min(MAX_STRIDE, 1 + seen // SINGLE_POINTS)
    return ((start, min(count, start + stride)) for start in range(0, count, stride))


class _Wait(NamedTuple):
    seconds: float  # without the evaluations that the log has timed
    start: float
    end: float
    step: int
    steps: int

    def is_long(self, usual: float) -> bool:
        return self.seconds >= GAP_FACTOR * self.steps / usual

    def prolongs(self, last: "_Wait", usual: float) -> bool:
        return last.step + last.steps == self.step and last.is_long(usual) and self.is_long(usual)


def _is_even(wall_times: Sequence[float], steps: Sequence[int]) -> bool:
    """Neither a gap nor a restart lies among these points."""
    return bool(max(map(sub, wall_times[1:], wall_times)) < MIN_SECONDS and min(map(sub, steps[1:], steps)) > 0)


class Rhythm:
    def __init__(self, evaluations: Evaluations, has_hidden_steps: bool = False) -> None:
        """A count with no total hides the steps between its last line and the end of the epoch."""
        self._has_hidden_steps = has_hidden_steps
        self.restarts: list[dict[str, Any]] = []
        self.gaps: list[dict[str, Any]] = []
        self.slowdowns: list[dict[str, Any]] = []
        self.rates = Buckets()
        self.last: Point | None = None
        self._evaluations = evaluations
        self._points = 0
        self._source: tuple[str, str] = ("", "")
        self._begin()

    def _begin(self) -> None:
        """A log can hold several runs, and each has its own usual rate."""
        self.first: Point | None = None
        self._interval_steps = 0  # between its first two points
        self._earlier_restarts = len(self.restarts)
        self._steady = Buckets()  # without the long waits
        self._waits: list[_Wait] = []
        self._steps: Counter[int] = Counter()  # by the logarithm of their length
        self._seconds: dict[int, float] = {}

    def extend(self, wall_times: Sequence[float], steps: Sequence[int], file: str, tag: str) -> None:
        for start, stop in strides(len(steps), self._points):
            self._add(Point(wall_times[start], steps[start], 0), file, tag)
            even = stop - start > 2 and _is_even(wall_times[start:stop], steps[start:stop])
            second = stop - 1 if even else start + 1
            for at in range(second, stop):
                self._add(Point(wall_times[at], steps[at], 0), file, tag, even)
        self._points += len(steps)

    def _add(self, point: Point, file: str, tag: str, even: bool = False) -> None:
        last = self.last
        was_file, was_tag = self._source
        if last and file == was_file and point.step == last.step:
            return
        self.first = self.first or point
        self.last = point
        self._source = (file, tag)
        if last is None:
            return
        seconds = point.wall_time - last.wall_time
        steps = point.step - last.step
        training_seconds = seconds - self._evaluations.take(last, point)
        if file != was_file or steps < 0:
            beginning = max(self.first.step, self._interval_steps, BEGINNING_RATIO * last.step)
            starts_over = point.step <= min(beginning, last.step - 1)
            restart = {
                "time": point.wall_time,
                "seconds": max(0, seconds),
                "from_step": last.step,
                "to_step": point.step,
                "repeated_steps": max(0, -steps) if tag == was_tag else 0,
                "starts_over": starts_over,
                "lost_seconds": max(0, training_seconds),
            }
            if starts_over:
                restart |= {"repeated_steps": 0, "lost_seconds": 0}
                self.settle()
                self._begin()
                self.first = point
            if len(self.restarts) < MAX_KEPT:
                self.restarts.append(restart)
        elif seconds >= CLOCK_TICK_SECONDS:
            self._interval_steps = self._interval_steps or steps
            if self._has_hidden_steps:
                steps = max(steps, self._interval_steps)
            self.rates.add(last.wall_time, point.wall_time, steps, seconds)
            if training_seconds >= CLOCK_TICK_SECONDS:
                length = round(math.log(training_seconds / steps) * _BINS_PER_E)
                self._steps[length] += steps
                self._seconds[length] = self._seconds.get(length, 0) + training_seconds
                self._place(_Wait(training_seconds, last.wall_time, point.wall_time, last.step, steps), even)

    def _place(self, wait: _Wait, even: bool) -> None:
        """Only the usual rate can tell whether a long wait is a gap, and that is known at the end."""
        if wait.seconds >= MIN_SECONDS and not even:
            heapq.heappush(self._waits, wait)
            if len(self._waits) <= MAX_KEPT:
                return
            wait = heapq.heappop(self._waits)
        self._steady.add(wait.start, wait.end, wait.steps, wait.seconds)

    @property
    def usual(self) -> float | None:
        """The rate of the median step."""
        remaining = self._steps.total() / 2
        for length in sorted(self._steps):
            if (remaining := remaining - self._steps[length]) <= 0:
                return self._steps[length] / self._seconds[length]
        return None

    def settle(self) -> None:
        """Finds what a run has lost. Call it once, after the last point."""
        if (usual := self.usual) is None:
            return
        for restart in self.restarts[self._earlier_restarts :]:
            restart["lost_seconds"] += restart["repeated_steps"] / usual
        for streak in self._streaks(usual):
            are_gaps = len(streak) < SLOW_GAPS and streak[0].is_long(usual)
            for wait in streak:
                if are_gaps:
                    gap = {"time": wait.start, "seconds": wait.end - wait.start, "step": wait.step}
                    self.gaps.append(gap | {"lost_seconds": wait.seconds - wait.steps / usual})
                else:
                    self._steady.add(wait.start, wait.end, wait.steps, wait.seconds)
        self.slowdowns += self._slowdowns(usual)
        del self.gaps[MAX_KEPT:], self.slowdowns[MAX_KEPT:]

    def _streaks(self, usual: float) -> list[list[_Wait]]:
        streaks: list[list[_Wait]] = []
        for wait in sorted(self._waits, key=lambda wait: wait.start):
            if streaks and wait.prolongs(streaks[-1][-1], usual):
                streaks[-1].append(wait)
            else:
                streaks.append([wait])
        return streaks

    def _slowdowns(self, usual: float) -> Iterator[dict[str, Any]]:
        stretches: list[Bucket] = []
        was_slow = False
        for bucket in self._steady:
            is_slow = bucket.total / bucket.weight < SLOWED_RATIO * usual
            if is_slow and was_slow and bucket.start - stretches[-1].end < MIN_SECONDS:
                start, _, steps, seconds = stretches[-1]
                stretches[-1] = Bucket(start, bucket.end, steps + bucket.total, seconds + bucket.weight)
            elif is_slow:
                stretches.append(bucket)
            was_slow = is_slow
        for start, end, steps, seconds in stretches:
            if seconds >= MIN_SECONDS:
                found = {"time": start, "seconds": end - start, "steps_per_second": steps / seconds}
                yield found | {"lost_seconds": seconds - steps / usual}
