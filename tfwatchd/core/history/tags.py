"""What is remembered of each tag. Steps are kept for each tag, since one run can mix step axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfwatchd.core.frame import Meaning, Point, Role, Series
from tfwatchd.core.history import curves
from tfwatchd.core.history.curves import Curve

_KEEPS_HISTORY = (Role.QUEUE_FILL, Role.DATA_SECONDS, Role.STEP_SECONDS, Role.INPUT_WAIT_PERCENT, Role.INPUT_WAIT_RATIO)
MIN_POINTS = 3
MAX_POINTS = 512
# With several files writing one tag at once, such as one for each rank, we stay with one until it falls silent.
FILE_SILENCE_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Track:
    meaning: Meaning
    file: str
    first_wall_time: float
    recent: tuple[Point, ...]
    advanced_wall_time: float  # when its step last changed
    gap_seconds: float = math.inf  # usual time between logged steps
    was_finite: bool = False
    not_finite_since: Point | None = None
    not_finite_points: int = 0
    best: Point | None = None  # its lowest if it is a loss, else its highest
    source: str = ""
    axis: int = 0
    curve: Curve | None = None  # of a training loss
    total_steps: int | None = None

    @property
    def last(self) -> Point:
        return self.recent[-1]


def key_of(series: Series) -> str:
    """A job's console and its table can both have a loss."""
    return f"{series.source}:{series.tag}" if series.source else series.tag


def shown(tracks: Mapping[str, Track]) -> dict[str, Track]:
    """By tag. Of two with one tag, an event file's counts, or else the later."""
    keys = [key for key, track in tracks.items() if track.meaning.role not in (Role.STEP, Role.WORK)]
    keys.sort(key=lambda key: (not tracks[key].source, tracks[key].last.wall_time))
    return {tag_of(key, tracks[key]): tracks[key] for key in keys}


def tag_of(key: str, track: Track) -> str:
    return key.partition(":")[2] if track.source else key


def unit_of(key: str, track: Track) -> str:
    """What its steps count. Other writers than Keras log an `epoch_loss` too, but at the global step."""
    is_keras = track.file.endswith(".v2") and key.rpartition("/")[2].startswith("epoch_")
    return "epoch" if is_keras or track.meaning.counts_epochs else "step"


def trailing(points: tuple[Point, ...], seconds: float) -> tuple[Point, ...]:
    """The fewest last points that span `seconds` and are enough to judge by, or all if there are too few."""
    start = max(0, len(points) - MIN_POINTS)
    while start > 0 and points[-1].wall_time - points[start].wall_time < seconds:
        start -= 1
    return points[start:]


def not_after(track: Track, wall_time: float) -> Track:
    """After our clock is set back, a tag that is logged no more must not stay the newest."""
    if track.advanced_wall_time <= wall_time:
        return track
    return replace(track, advanced_wall_time=wall_time, recent=(track.last._replace(wall_time=wall_time),))


def _thinned(points: tuple[Point, ...]) -> tuple[Point, ...]:
    """Evenly in time, so that they still span the window."""
    if len(points) <= MAX_POINTS:
        return points
    start = points[0].wall_time
    span = max(1e-3, points[-1].wall_time - points[0].wall_time)
    slots = {(point.wall_time - start) / span * MAX_POINTS // 2: point for point in points}
    return (points[0], *sorted(slots.values()))[-MAX_POINTS:]


def extend(track: Track | None, series: Series, history_seconds: float, wall_time: float) -> Track | None:
    """None if the series is from another file than the one that this tag is following."""
    first = series.points[0]
    last = series.last
    if track and track.file != series.file:
        is_newer = first.wall_time >= track.last.wall_time and series.file > track.file
        if not is_newer and last.wall_time < track.last.wall_time + FILE_SILENCE_SECONDS:
            return None
        track = None
    if track and track.axis == series.axis:
        return _with_points(track, track.recent, series, history_seconds, wall_time)
    began = min(first.wall_time, wall_time)
    track = Track(series.meaning, series.file, first.wall_time, (first,), began, source=series.source, axis=series.axis)
    return _with_points(track, (), series, history_seconds, wall_time)


def _with_points(
    track: Track, earlier: tuple[Point, ...], series: Series, history_seconds: float, wall_time: float
) -> Track:
    previous = track.last
    advanced = track.advanced_wall_time
    was_finite = track.was_finite
    since = track.not_finite_since
    not_finite_points = track.not_finite_points
    best = track.best
    sign = -1 if track.meaning.role is Role.LOSS else 1
    for point in series.points:
        if point.step != previous.step:
            advanced = min(point.wall_time, wall_time)  # its writer's clock may be fast
        if math.isfinite(point.value):
            was_finite = True
            since = None
            not_finite_points = 0
            if best is None or sign * point.value > sign * best.value:
                best = point
        else:
            since = since or point
            not_finite_points += 1
        previous = point

    keeps_history = track.meaning.role in _KEEPS_HISTORY
    return replace(
        track,
        meaning=series.meaning,
        total_steps=series.total_steps,
        recent=_thinned(trailing(earlier + series.points, history_seconds)) if keeps_history else series.points[-1:],
        advanced_wall_time=advanced,
        gap_seconds=_gap_seconds(track, series, advanced),
        was_finite=was_finite,
        not_finite_since=since,
        not_finite_points=not_finite_points,
        best=best,
        curve=curves.extend(track.curve, series.points) if curves.is_training_loss(series.meaning) else None,
    )


def _gap_seconds(track: Track, series: Series, advanced_wall_time: float) -> float:
    steps_logged = series.steps_logged + (series.points[0].step != track.last.step)
    if not steps_logged:
        return track.gap_seconds
    gap = max(0.0, advanced_wall_time - track.advanced_wall_time) / steps_logged
    return gap if math.isinf(track.gap_seconds) else 0.8 * track.gap_seconds + 0.2 * gap
