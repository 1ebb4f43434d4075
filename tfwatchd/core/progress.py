"""A run's step and pace, from the records' own wall times."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfwatchd.core import tracks
from tfwatchd.core.frame import Point, QueueFacts, Role, Series
from tfwatchd.core.missing import Missing, Reading, ratio
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.core.tracks import Track

SEGMENTS_PER_WINDOW = 8
MAX_SEGMENTS = 64
LEAD_SILENCE_SECONDS = 120


class Segment(NamedTuple):
    """A few seconds of steps, or one gap in the log if that is longer."""

    start_wall_time: float
    end_wall_time: float
    seconds: float
    steps: int

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


@dataclass(frozen=True, slots=True)
class Pace:
    """The lead tag's history within one file: a rate is never taken across files or step axes."""

    tag: str
    file: str
    last: Point
    open: Segment | None = None
    segments: tuple[Segment, ...] = ()
    longest_gap_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Progress:
    tracks: Mapping[str, Track] = field(default_factory=dict)
    pace: Pace | None = None
    advanced_wall_time: float | None = None
    graph: tuple[QueueFacts, ...] = ()

    @property
    def lead(self) -> Track | None:
        return self.tracks.get(self.pace.tag) if self.pace else None

    def with_role(self, role: Role) -> dict[str, Track]:
        """Training's tags in that role."""
        return {
            tag: track
            for tag, track in self.tracks.items()
            if track.meaning.role is role and not track.meaning.evaluation
        }

    @property
    def steps_per_second(self) -> Reading:
        if self.pace:
            latest = [*self.pace.segments[-1:], *([self.pace.open] if self.pace.open else [])]
            if sum(segment.seconds for segment in latest) >= 1:
                return rate_of(latest)
        for track in self.with_role(Role.STEP_RATE).values():
            return track.last.value
        return Missing("too few steps so far")


def rate_of(segments: Iterable[Segment]) -> Reading:
    steps, seconds = 0, 0.0
    for segment in segments:
        steps, seconds = steps + segment.steps, seconds + segment.seconds
    return ratio(steps, seconds)


def extend(
    progress: Progress, gained: tuple[Series, ...], files: tuple[str, ...], thresholds: Thresholds
) -> tuple[Progress, list[Segment]]:
    """Also returns the segments that the new points closed."""
    if not gained:
        return progress, []
    known = {tag: track for tag, track in progress.tracks.items() if track.file in files}
    taken: dict[str, Series] = {}
    for series in gained:
        if track := tracks.extend(known.get(series.tag), series, 2 * thresholds.slow_seconds):
            known[series.tag], taken[series.tag] = track, series
    if not known:
        return progress, []

    tag = _choose_lead(known, progress.pace.tag if progress.pace else None)
    points = taken[tag].points if tag in taken else ()
    pace = progress.pace
    if pace is None or (pace.tag, pace.file) != (tag, known[tag].file):
        pace = Pace(tag, known[tag].file, points[0] if points else known[tag].last)
    pace, closed = _add_points(pace, points, thresholds.slow_seconds / SEGMENTS_PER_WINDOW)

    # A tag that we cannot place may come from a timer that counts its own steps, and logs on through a hang.
    advanced = max(
        track.advanced_wall_time
        for name, track in known.items()
        if name == tag or track.meaning.role is not Role.OTHER or track.meaning.evaluation
    )
    return Progress(known, pace, advanced, progress.graph), closed


def _choose_lead(known: Mapping[str, Track], current: str | None) -> str:
    """The tag whose step is the run's: training's most frequent one. It changes only for a clear reason."""
    newest = max(known.values(), key=lambda track: track.last.wall_time)

    def standing(tag: str) -> tuple[bool, ...]:
        track = known[tag]
        silence = newest.last.wall_time - track.last.wall_time
        superseded = track.file != newest.file and track.last.wall_time < newest.first_wall_time
        abandoned = superseded or silence > max(LEAD_SILENCE_SECONDS, 10 * track.gap_seconds)
        meaning = track.meaning
        return (
            meaning.evaluation,
            abandoned and not newest.meaning.evaluation,
            math.isinf(track.gap_seconds),
            meaning.role is Role.OTHER,
            tag == "",
            meaning.counts_samples,
        )

    standings = {tag: standing(tag) for tag in known}
    best = min(standings.values())
    candidates = [tag for tag in known if standings[tag] == best]
    shortest_gap = min(known[tag].gap_seconds for tag in candidates)
    if current in candidates and known[current].gap_seconds <= 4 * shortest_gap:
        return current
    # Of two axes that are logged equally often, the larger counts samples.
    frequent = [tag for tag in candidates if known[tag].gap_seconds <= 1.5 * shortest_gap]
    return min(frequent, key=lambda tag: (known[tag].meaning.role is not Role.LOSS, known[tag].last.step, tag))


def _add_points(pace: Pace, points: tuple[Point, ...], segment_seconds: float) -> tuple[Pace, list[Segment]]:
    last, current, longest = pace.last, pace.open, pace.longest_gap_seconds
    closed: list[Segment] = []
    for point in points:
        if point.step == last.step:
            continue  # a timer's record, not a step
        gap = Segment(last.wall_time, point.wall_time, point.wall_time - last.wall_time, point.step - last.step)
        last = point
        if gap.steps < 0 or gap.seconds < 0:
            continue  # a restart from an earlier step, or the clock was set back
        longest = max(longest, gap.seconds)
        # A pause stands alone, so that it cannot make the steps before it look slow.
        if current and gap.seconds >= segment_seconds and current.seconds >= 0.4 * segment_seconds:
            closed.append(current)
            current = None
        if current:
            gap = Segment(
                current.start_wall_time, gap.end_wall_time, current.seconds + gap.seconds, current.steps + gap.steps
            )
        current = gap
        if current.seconds >= segment_seconds:
            closed.append(current)
            current = None
    segments = (*pace.segments, *closed)[-MAX_SEGMENTS:]
    return replace(pace, last=last, open=current, segments=segments, longest_gap_seconds=longest), closed
