"""How a run goes when it is well: its usual rate, and its job's activity at that rate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.core.history import activity
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.progress import MAX_SEGMENTS, Segment

# Ordinary jitter stays above this share of the usual rate.
SLOWED_RATIO = 0.6
MIN_RATES = 2
MAX_RATES = 120
MAX_LEVELS = 12


@dataclass(frozen=True, slots=True)
class Baseline:
    rates: tuple[float, ...] = ()
    levels: tuple[Activity, ...] = ()
    level: Activity | None = None  # their median
    slow: tuple[Segment, ...] = ()  # the latest segments, while each of them is slow
    healthy_wall_time: float | None = None  # the end of the last one that was not

    @property
    def steps_per_second(self) -> Reading:
        return median(self.rates) if len(self.rates) >= MIN_RATES else Missing("no usual rate yet")

    @property
    def slow_seconds(self) -> float:
        return sum(segment.seconds for segment in self.slow)


def learn(baseline: Baseline, segment: Segment, samples: Sequence[Activity], in_trouble: bool) -> Baseline:
    """Only the activity between two logged steps is learned: start-up and silence prove nothing."""
    usual = baseline.steps_per_second
    if not isinstance(usual, Missing) and segment.rate < SLOWED_RATIO * usual:
        return replace(baseline, slow=(*baseline.slow, segment)[-MAX_SEGMENTS:])
    baseline = replace(baseline, slow=(), healthy_wall_time=segment.end_wall_time)
    if in_trouble:
        return baseline
    inside = [
        sample
        for sample in samples
        if segment.start_wall_time <= sample.wall_time - sample.seconds / 2 <= segment.end_wall_time
    ]
    level = activity.mean(inside) if inside else None
    if level and baseline.level and max(level.gpu_held_down_ratio.values(), default=0) >= 0.5:
        return baseline  # throttling creeps in, and the baseline must not follow it down
    baseline = replace(baseline, rates=(*baseline.rates, segment.rate)[-MAX_RATES:])
    if level is None:
        return baseline
    levels = (*baseline.levels, level)[-MAX_LEVELS:]
    return replace(baseline, levels=levels, level=activity.typical(levels))


def adopt(baseline: Baseline) -> Baseline:
    """Take a lasting change of pace as planned. The old level serves until the next segment gives a new one."""
    rates = tuple(segment.rate for segment in baseline.slow)
    return Baseline(rates, level=baseline.level, healthy_wall_time=baseline.slow[-1].end_wall_time)
