"""What the log says of the input pipeline: the fill of its last queue, and the measured wait."""

import math
from collections.abc import Iterable
from statistics import fmean, median
from typing import NamedTuple

from tfwatchd.core.frame import Point, Role
from tfwatchd.core.frame.missing import Missing, Reading, first_known, ratio
from tfwatchd.core.history.progress import Progress
from tfwatchd.core.history.queues import last
from tfwatchd.core.history.tags import MIN_POINTS, Track, trailing

# A queue that gains this much over a window is fed faster than it is read.
RISE_RATIO = 0.02
# No time or fill is larger, and sums of larger values could overflow.
MAX_VALUE = 1e30


class Queue(NamedTuple):
    tag: str
    fill_ratio: float
    rising: bool


def emptiest(progress: Progress) -> Queue | None:
    """By the last logged value alone."""
    found = [
        Queue(tag, max(0.0, track.last.value), False)
        for tag, track in last(progress).items()
        if math.isfinite(track.last.value)
    ]
    return min(found, key=lambda queue: queue.fill_ratio, default=None)


def queues(progress: Progress, seconds: float, after_wall_time: float = -math.inf) -> list[Queue]:
    """Each last queue's upper quartile of fill, so that a dip is not a drain. Emptiest first."""
    found = []
    for tag, track in last(progress).items():
        if values := _values(_window(track, seconds, after_wall_time)):
            third = max(1, len(values) // 3)
            rising = median(values[-third:]) > median(values[:third]) + RISE_RATIO
            found.append(Queue(tag, max(0.0, sorted(values)[len(values) * 3 // 4]), rising))
    return sorted(found, key=lambda queue: queue.fill_ratio)


def wait_ratio(progress: Progress, seconds: float, after_wall_time: float = -math.inf) -> Reading:
    """The share of a step spent waiting for input, where the job measures it."""

    def mean_of(role: Role) -> Reading:
        for track in progress.with_role(role).values():
            if values := _values(_window(track, seconds, after_wall_time)):
                return fmean(values)
        return Missing("the job logs no data time")

    step_seconds = first_known(mean_of(Role.STEP_SECONDS), _seconds_per_step(progress, seconds))
    share = first_known(
        mean_of(Role.INPUT_WAIT_RATIO),
        ratio(mean_of(Role.INPUT_WAIT_PERCENT), 100),
        ratio(mean_of(Role.DATA_SECONDS), step_seconds),
    )
    if isinstance(share, Missing):
        return share
    # Smoothing can push it a little past 1. Far past, the two tags are in different units.
    return min(1.0, share) if 0 <= share <= 1.5 else Missing("data time and step time do not fit together")


def _seconds_per_step(progress: Progress, seconds: float) -> Reading:
    for track in progress.with_role(Role.DATA_SECONDS).values():
        points = trailing(track.recent, seconds)
        return ratio(points[-1].wall_time - points[0].wall_time, points[-1].step - points[0].step)
    return Missing("the job logs no data time")


def _window(track: Track, seconds: float, after_wall_time: float) -> tuple[Point, ...]:
    points = trailing(track.recent, seconds)
    covered = len(points) >= MIN_POINTS and points[-1].wall_time - points[0].wall_time >= seconds
    return points if covered and points[0].wall_time >= after_wall_time else ()


def _values(points: Iterable[Point]) -> list[float]:
    return [point.value for point in points if abs(point.value) < MAX_VALUE]
