"""How a run goes when it is well: its usual rate, and its job's activity at that rate."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from tfwatchd.core import tuning
from tfwatchd.core.frame.missing import Missing, Reading, at_least, known, ratio
from tfwatchd.core.history import activity
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.progress import MAX_SEGMENTS, Segment, rate_of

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
    usual, best = baseline.steps_per_second, baseline.best_steps_per_second
    rate = known(usual) or (baseline.rates[0] if is_suspect and baseline.rates else 0)
    if segment.rate < (tuning.TEACHING_RATIO if best or is_suspect else tuning.SLOWED_RATIO) * rate:
        return baseline
    rates, levels = (*baseline.rates, segment.rate)[-MAX_RATES:], baseline.levels
    rate = median(rates)
    best = max(best, rate) if len(rates) >= tuning.SETTLED_RATES else 0
    usual = max(rate, tuning.FLOOR_RATIO * best) if rates[1:] else usual
    inside = [
        each
        for each in samples
        if segment.start_wall_time <= each.wall_time - each.seconds / 2 <= segment.end_wall_time
    ]
    if not inside:
        return Baseline(rates, usual, best, levels, baseline.level)
    levels = (*levels, activity.mean(inside))[-MAX_LEVELS:]
    return Baseline(rates, usual, best, levels, activity.typical(levels))


def adopt(baseline: Baseline, slow: Sequence[Segment], seconds: float) -> Baseline:
    """Takes a slower pace as planned once it has held steady. The old level serves until there is a new one."""
    half, lasted = len(slow) // 2, sum(each.seconds for each in slow) >= seconds or len(slow) == MAX_SEGMENTS
    if half < 2 or not (lasted and at_least(ratio(rate_of(slow[half:]), rate_of(slow[:half])), tuning.STEADY_RATIO)):
        return baseline
    rates = tuple(each.rate for each in slow)
    return Baseline(rates, median(rates), level=baseline.level)
