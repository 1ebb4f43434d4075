"""A run's step and pace, from the records' own wall times."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfwatchd.core.frame import NO_STEP, Point, QueueFacts, Role, Series
from tfwatchd.core.frame.missing import Missing, Reading, ratio
from tfwatchd.core.history import tags
from tfwatchd.core.history.tags import Track
from tfwatchd.core.thresholds import Thresholds

SEGMENTS_PER_WINDOW = 8
MAX_SEGMENTS = 64
LEAD_SILENCE_SECONDS = 120
FINISHED_SECONDS = 30
EVENTS = "events"
STACK = "stack"  # the counter of a loop, for a job with no log
# Their values only borrow the step of a counter.
CONSOLES = ("console", "container", "screen", STACK)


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
    axis: int = 0
    gains: tuple[int, int] = (0, 0)  # the steps that each of the last two reads with news brought

    @property
    def scale(self) -> tuple[str, str, int]:
        return self.tag, self.file, self.axis


NO_PACE = Pace("", "", Point(-math.inf, 0, 0), axis=-1)  # no tag has its scale


@dataclass(frozen=True, slots=True)
class Progress:
    tracks: Mapping[str, Track] = field(default_factory=dict)
    pace: Pace | None = None
    advanced_wall_time: float | None = None
    graph: tuple[QueueFacts, ...] = ()
    arrivals: Mapping[str, int] = field(default_factory=dict)  # the ticks in which a step came, by source and counter

    @property
    def is_finished(self) -> bool:
        """By its console, no more steps are due."""
        lead = self.lead
        return lead is not None and lead.meaning.role is Role.STEP and not lead.last.value

    @property
    def known_pace(self) -> Pace:
        return self.pace or NO_PACE

    @property
    def has_stepped(self) -> bool:
        return bool(self.segments or self.known_pace.open)

    @property
    def step(self) -> int | None:
        return self.pace.last.step if self.pace else None

    @property
    def segments(self) -> tuple[Segment, ...]:
        return self.known_pace.segments

    @property
    def longest_gap_seconds(self) -> float:
        return self.known_pace.longest_gap_seconds

    def step_since(self, wall_time: float) -> int | None:
        """None unless it was logged after that."""
        return self.step if self.known_pace.last.wall_time >= wall_time else None

    def seconds_after(self, wall_time: float) -> float:
        """For how long it went on making steps after that."""
        return max(0, (self.advanced_wall_time or 0) - wall_time)

    @property
    def lead(self) -> Track | None:
        return self.tracks.get(self.pace.tag) if self.pace else None

    @property
    def unit(self) -> str:
        return tags.unit_of(self.known_pace.tag, self.lead) if self.lead else "step"

    @property
    def source(self) -> str | None:
        """Where its step came from."""
        return (self.lead.source or EVENTS) if self.lead else None

    @property
    def unseen_steps(self) -> int:
        """How much further it may have got, if it has died: a console is read through its process."""
        # The smaller, since a job that resumes makes one jump.
        return max(0, min(self.known_pace.gains) - 1) if self.source in CONSOLES else 0

    def with_role(self, role: Role) -> dict[str, Track]:
        """Training's tags in that role."""
        return {
            tag: track
            for tag, track in self.tracks.items()
            if track.meaning.role is role and not track.meaning.evaluation
        }

    @property
    def steps_per_second(self) -> Reading:
        latest = list(self.segments[-1:])
        if self.known_pace.open:
            latest.append(self.known_pace.open)
        if seconds_of(latest) >= 1:
            return rate_of(latest)
        for track in self.with_role(Role.STEP_RATE).values():
            return track.last.value
        return Missing("too few steps so far")


def seconds_of(segments: Sequence[Segment]) -> float:
    return sum(segment.seconds for segment in segments)


def rate_of(segments: Sequence[Segment]) -> Reading:
    return ratio(sum(segment.steps for segment in segments), seconds_of(segments))


def extend(
    progress: Progress,
    gained: tuple[Series, ...],
    files: tuple[str, ...],
    thresholds: Thresholds,
    steady: bool = True,
    wall_time: float = math.inf,
) -> tuple[Progress, list[Segment]]:
    """Also returns the segments that the new points closed. Another source may take the lead only while `steady`."""
    known = {tag: tags.not_after(track, wall_time) for tag, track in progress.tracks.items() if track.file in files}
    taken: dict[str, Series] = {}
    arrived = set()
    for series in gained:
        key = tags.key_of(series)
        before = known.get(key)
        if track := tags.extend(before, _placed(series, progress.pace), 2 * thresholds.slow_seconds, wall_time):
            known[key] = track
            taken[key] = series
            if before is None or before.advanced_wall_time != track.advanced_wall_time:
                arrived.add(_step_source(key, track))
    arrivals = Counter(progress.arrivals) + Counter(filter(None, arrived))
    current = progress.pace.tag if progress.pace else None
    tag = _choose_among_sources(known, arrivals, current, steady)
    if tag is None:
        return replace(progress, tracks=known, arrivals=arrivals), []

    lead = known[tag]
    points = taken[tag].points if tag in taken else ()
    pace = progress.known_pace
    if pace.scale != (tag, lead.file, lead.axis):
        pace = Pace(tag, lead.file, last=points[0] if points else lead.last, axis=lead.axis)
    segment_seconds = thresholds.slow_seconds / SEGMENTS_PER_WINDOW
    pace, closed = _add_points(pace, points, segment_seconds, lead.meaning.role is Role.STEP)

    advanced = max(
        track.advanced_wall_time for name, track in known.items() if name == tag or _shows_progress(name, track)
    )
    return Progress(known, pace, advanced, progress.graph, dict(arrivals)), closed


def _shows_progress(key: str, track: Track) -> bool:
    # A tag that we cannot place may come from a timer that counts its own steps, and logs on through a hang.
    if track.meaning.role is Role.OTHER and not track.meaning.evaluation:
        return False
    return bool(_step_source(key, track)) or track.meaning.role is Role.WORK


def _placed(series: Series, pace: Pace | None) -> Series:
    if pace is None or series.last.step != NO_STEP or not series.source:
        return series
    return replace(series, points=tuple(point._replace(step=pace.last.step) for point in series.points))


def _step_source(key: str, track: Track) -> str:
    """What competes for the lead: each format's tags together, and each of a console's counters. Empty if it cannot."""
    if track.meaning.role is Role.STEP:
        return key
    is_mute = track.meaning.role in (Role.WORK, Role.MONITOR) or track.source in CONSOLES
    return "" if is_mute else track.source or EVENTS


def _choose_among_sources(
    known: Mapping[str, Track], arrivals: Mapping[str, int], current: str | None, steady: bool
) -> str | None:
    """The source that brings news most often. A change costs the usual rate, so it needs a wide margin."""
    by_source: dict[str, dict[str, Track]] = defaultdict(dict)
    for key, track in known.items():
        by_source[_step_source(key, track)][key] = track
    by_source.pop("", None)
    leads = {source: _choose_lead(own, current) for source, own in by_source.items()}
    if len(leads) < 2:
        return next(iter(leads.values()), None)
    newest = max(known[tag].advanced_wall_time for tag in leads.values())

    def standing(source: str) -> tuple[bool, bool, float, bool]:
        lead = known[leads[source]]
        is_current = current in by_source[source]
        silence = newest - lead.advanced_wall_time
        gap_seconds = lead.gap_seconds if lead.gap_seconds < math.inf else 0
        abandoned = silence > max(LEAD_SILENCE_SECONDS, 10 * gap_seconds)
        abandoned |= lead.meaning.role is Role.STEP and not lead.last.value and silence > FINISHED_SECONDS
        weight: float = arrivals.get(source, 0)
        if is_current:
            weight = 2 * weight + 2 if steady else math.inf
        return not lead.meaning.evaluation, not abandoned, weight, is_current or source == EVENTS

    return leads[max(sorted(leads), key=standing)]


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
            not tags.tag_of(tag, track),
            meaning.counts_samples,
        )

    standings = {tag: standing(tag) for tag in known}
    best = min(standings.values())
    gaps = {tag: track.gap_seconds for tag, track in known.items() if standings[tag] == best}
    shortest_gap = min(gaps.values())
    if current in gaps and gaps[current] <= 4 * shortest_gap:
        return current
    # Of two axes that are logged equally often, the larger counts samples.
    frequent = [tag for tag, gap in gaps.items() if gap <= 1.5 * shortest_gap]
    return min(frequent, key=lambda tag: (known[tag].meaning.role is not Role.LOSS, known[tag].last.step, tag))


def _add_points(
    pace: Pace, points: tuple[Point, ...], segment_seconds: float, is_counter: bool
) -> tuple[Pace, list[Segment]]:
    last = pace.last
    current = pace.open
    longest = pace.longest_gap_seconds
    closed: list[Segment] = []
    for point in points:
        if point.step == last.step:
            last = last._replace(value=point.value)
            continue  # a timer's record, not a step
        gap = Segment(last.wall_time, point.wall_time, point.wall_time - last.wall_time, point.step - last.step)
        had_finished = is_counter and not last.value
        last = point
        if gap.steps < 0 or gap.seconds < 0 or had_finished:
            continue  # a restart from an earlier step, a clock that was set back, or a wait for the next task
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
    gains = (pace.gains[1], last.step - pace.last.step) if last.step > pace.last.step else pace.gains
    return replace(pace, last=last, open=current, segments=segments, longest_gap_seconds=longest, gains=gains), closed
