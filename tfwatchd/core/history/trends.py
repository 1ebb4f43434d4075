"""When something that fills up will be full. It follows the peaks, so a sawtooth is no growth."""

from dataclasses import dataclass, replace
from itertools import pairwise

BUCKET_SECONDS = 10
MAX_BUCKETS = 768
WINDOWS = (12, 24, 48, 96, 192, 384, 768)  # in buckets
# A trend is trusted this many times as far ahead as it has been seen.
REACH = 4
# The peaks of a window's quarters must rise evenly, unlike a one-off, and not ever less, unlike warm-up.
EVEN_RATIO = 0.45
STEADY_RATIO = 0.8
HOLD_BUCKETS = 30
NEARLY_FULL_RATIO = 0.9


@dataclass(frozen=True, slots=True)
class Forecast:
    seconds_left: float
    per_second: float
    seen_seconds: float
    used: float
    capacity: float
    started_from: float
    age_buckets: int = 0


@dataclass(frozen=True, slots=True)
class Trend:
    peaks: tuple[float, ...] = ()
    peak: float = 0  # of the bucket that is filling
    seconds: float = 0
    forecast: Forecast | None = None

    def growth(self, seconds: float) -> float:
        window = self.peaks[-round(seconds / BUCKET_SECONDS) :]
        return window[-1] - window[0] if window else 0

    def rising_ratio(self, seconds: float) -> float:
        """The share of its buckets in which it rose."""
        rises = [later > earlier for earlier, later in pairwise(self.peaks[-round(seconds / BUCKET_SECONDS) :])]
        return sum(rises) / max(1, len(rises))


def extend(trend: Trend, used: float, capacity: float, seconds: float, horizon_seconds: float) -> Trend:
    peak = max(trend.peak, used)
    seconds = trend.seconds + seconds
    if seconds < BUCKET_SECONDS:
        return Trend(trend.peaks, peak, seconds, trend.forecast)
    buckets = int(seconds // BUCKET_SECONDS)
    peaks = (*trend.peaks, *[peak] * buckets)[-MAX_BUCKETS:]
    forecast = _forecast(peaks, capacity, horizon_seconds)
    if forecast is None and (held := trend.forecast) and peak > held.started_from and capacity <= held.capacity:
        # Growth also stops when it is full, which is no recovery.
        lasts = held.age_buckets < HOLD_BUCKETS or peak >= NEARLY_FULL_RATIO * capacity
        forecast = replace(held, age_buckets=held.age_buckets + buckets) if lasts else None
    return Trend(peaks, 0, seconds % BUCKET_SECONDS, forecast)


def _forecast(peaks: tuple[float, ...], capacity: float, horizon_seconds: float) -> Forecast | None:
    for buckets in WINDOWS:
        if buckets > len(peaks):
            break
        size = buckets // 4
        quarters = [max(peaks[-buckets:][index * size : (index + 1) * size]) for index in range(4)]
        rises = [later - earlier for earlier, later in pairwise(quarters)]
        if min(rises) <= 0 or min(rises) < EVEN_RATIO * max(rises) or rises[-1] < STEADY_RATIO * rises[0]:
            continue
        per_second = sum(rises[1:]) / (2 * size * BUCKET_SECONDS)
        seen_seconds = 3 * size * BUCKET_SECONDS
        seconds_left = max(0.0, capacity - quarters[-1]) / per_second
        if quarters[-1] >= max(peaks) and seconds_left <= min(horizon_seconds, REACH * seen_seconds):
            return Forecast(seconds_left, per_second, seen_seconds, quarters[-1], capacity, quarters[0])
    return None
