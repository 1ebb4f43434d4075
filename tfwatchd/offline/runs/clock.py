"""Makes the times of a text log fit to give rates."""

import math
from collections.abc import Sequence
from itertools import compress

from tfwatchd.formats.format import Column

# Bars count whole seconds, so a rate needs points that lie this far apart.
COARSE_SECONDS = 10
# Ranks that share a log disagree by less.
RESET_SECONDS = 5


def timed(column: Column) -> Column:
    """Without the points that have no time."""
    if math.isfinite(sum(column.wall_times)):
        return column
    finite = list(map(math.isfinite, column.wall_times))
    wall_times, steps, values = column
    return Column(list(compress(wall_times, finite)), list(compress(steps, finite)), list(compress(values, finite)))


class Elapsed:
    """One tag's seconds since the start. A resumed job counts from zero again, and these go on."""

    def __init__(self) -> None:
        self._base, self._last = 0.0, -math.inf

    def __call__(self, seconds: float) -> float:
        if seconds < self._last - RESET_SECONDS:
            self._base += self._last - seconds
        self._last = seconds if math.isfinite(seconds) else self._last
        return self._base + seconds


class Spacing:
    """Leaves out points whose times are whole seconds and too close, but none next to a long wait or a restart."""

    def __init__(self) -> None:
        self._kept = -math.inf
        self._held: tuple[float, int] | None = None

    def take(self, wall_times: Sequence[float], steps: Sequence[int]) -> list[tuple[float, int]]:
        found: list[tuple[float, int]] = []
        for point in zip(wall_times, steps, strict=True):
            held = self._held
            is_break = held is not None and (point[0] - held[0] >= COARSE_SECONDS or point[1] < held[1])
            found += self.rest() if is_break else []
            self._held = point
            if is_break or point[0] - self._kept >= COARSE_SECONDS or point[0] % 1 or self._kept % 1:
                found += self.rest()
        return found

    def rest(self) -> list[tuple[float, int]]:
        if (held := self._held) is None:
            return []
        self._kept, self._held = held[0], None
        return [held]
