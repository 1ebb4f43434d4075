"""How a run goes when it is well: its usual rate, and its job's activity at that rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import Missing, Reading, at_least, known, ratio
from tfwatchd.core.history import activity
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.progress import MAX_SEGMENTS, Segment, rate_of, seconds_of

MAX_RATES = 120
MAX_LEVELS = 12


@dataclass(frozen=True, slots=True)
class Baseline:
    rates: tuple[float, ...] = ()
    steps_per_second: Reading = Missing("no usual rate yet")  # noqa: RUF009
    best_steps_per_second: float = 0
    levels: tuple[Activity, ...] = ()
    level: Activity | None = None  # their median


def learn(baseline: Baseline, segment: Segment, samples: Sequence[Activity], is_suspect: bool) -> Baseline:
    """Only the activity between two logged steps is learned: start-up and silence prove nothing."""
    usual = baseline.steps_per_second
    best = baseline.best_steps_per_second
    first_rate = baseline.rates[0] if is_suspect and baseline.rates else 0
    rate = known(usual) or first_rate
    lowest_ratio = tuning.TEACHING_RATIO if best or is_suspect else tuning.SLOWED_RATIO
    if segment.rate < lowest_ratio * rate:
        return baseline
    rates = (*baseline.rates, segment.rate)[-MAX_RATES:]
    levels = baseline.levels
    rate = median(rates)
    best = max(best, rate) if len(rates) >= tuning.SETTLED_RATES else 0
    usual = max(rate, tuning.FLOOR_RATIO * best) if rates[1:] else usual
    inside = [
        sample
        for sample in samples
        if segment.start_wall_time <= sample.wall_time - sample.seconds / 2 <= segment.end_wall_time
    ]
    if not inside:
        return Baseline(rates, usual, best, levels, baseline.level)
    levels = (*levels, activity.mean(inside))[-MAX_LEVELS:]
    return Baseline(rates, usual, best, levels, activity.typical(levels))


def adopt(baseline: Baseline, slow: Sequence[Segment], seconds: float) -> Baseline:
    """Takes a slower pace as planned once it has held steady. The old level serves until there is a new one."""
    half = len(slow) // 2
    lasted = seconds_of(slow) >= seconds or len(slow) == MAX_SEGMENTS
    if half < 2 or not (lasted and at_least(ratio(rate_of(slow[half:]), rate_of(slow[:half])), tuning.STEADY_RATIO)):
        return baseline
    rates = tuple(segment.rate for segment in slow)
    return Baseline(rates, median(rates), level=baseline.level)
