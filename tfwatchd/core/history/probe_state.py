"""What a probe says of the present: a declared pause, a blocked fetch, an empty queue. None of it is progress."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfwatchd.core.frame import Role, Series

ROLES = (Role.PHASE, Role.BLOCKED_SECONDS, Role.EMPTY_QUEUE, Role.STOPPED_RUNNER)
MAX_SIGNALS = 64


class Signal(NamedTuple):
    role: Role
    name: str  # of its phase or queue
    value: float  # 0 once it is over
    since_wall_time: float
    wall_time: float

    def allowed_seconds(self, by_default: float) -> float:
        """Of a phase. One that has just ended has no limit, since the next step is still to be logged."""
        if self.value > 1:
            return self.value
        return by_default if self.value > 0 else math.inf


def extend(signals: Mapping[str, Signal], gained: Iterable[Series]) -> Mapping[str, Signal]:
    found = dict(signals)
    for series in gained:
        name = series.tag.partition("tfwatchd/")[2].partition("/")[2]
        for point in series.points:
            was = found.pop(series.tag, None)
            value = point.value if math.isfinite(point.value) else 0
            since = was.since_wall_time if was and was.value > 0 else point.wall_time
            found[series.tag] = Signal(series.meaning.role, name, value, since, point.wall_time)
    return dict(list(found.items())[-MAX_SIGNALS:])


def _logged(signals: Mapping[str, Signal], role: Role, after_wall_time: float) -> list[Signal]:
    return [signal for signal in signals.values() if signal.role is role and signal.wall_time >= after_wall_time]


def raised(signals: Mapping[str, Signal], role: Role, after_wall_time: float) -> list[Signal]:
    return [signal for signal in _logged(signals, role, after_wall_time) if signal.value > 0]


def phase(signals: Mapping[str, Signal], after_wall_time: float, ended_after_wall_time: float) -> Signal | None:
    """The one that may last longest; else one that has only just ended, since the next step is still to be logged."""
    ended = _logged(signals, Role.PHASE, ended_after_wall_time)
    return max([*raised(signals, Role.PHASE, after_wall_time), *ended], key=lambda signal: signal.value, default=None)
