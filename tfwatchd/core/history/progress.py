"""A run's step and pace, from the records' own wall times."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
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
# Their values only borrow the step of a counter.
CONSOLES = ("console", "container", "screen")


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
    def has_stepped(self) -> bool:
        return self.pace is not None and bool(self.pace.segments or self.pace.open)

    @property
    def lead(self) -> Track | None:
        return self.tracks.get(self.pace.tag) if self.pace else None

    @property
    def unit(self) -> str:
        return tags.unit_of(self.pace.tag, self.lead) if self.pace and self.lead else "step"

    @property
    def unseen_steps(self) -> int:
        """How much further it may have got, if it has died: a console is read through its process."""
        is_console = self.lead is not None and self.lead.source in CONSOLES
        # The smaller, since a job that resumes makes one jump.
        return max(0, min(self.pace.gains) - 1) if self.pace and is_console else 0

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
    progress: Progress,
    gained: tuple[Series, ...],
    files: tuple[str, ...],
    thresholds: Thresholds,
    steady: bool = True,
    wall_time: float = math.inf,
) -> tuple[Progress, list[Segment]]:
    """Also returns the segments that the new points closed. Another source may take the lead only while `steady`."""
    if not gained:
        return progress, []
    known = {tag: track for tag, track in progress.tracks.items() if track.file in files}
    taken: dict[str, Series] = {}
    arrived = set()
    for series in gained:
        key, before = tags.key_of(series), known.get(tags.key_of(series))
        if track := tags.extend(before, _placed(series, progress.pace), 2 * thresholds.slow_seconds, wall_time):
            known[key], taken[key] = track, series
            if before is None or before.advanced_wall_time != track.advanced_wall_time:
                arrived.add(_voice(key, track))
    arrivals = Counter(progress.arrivals) + Counter(filter(None, arrived))
    tag = _choose_among_sources(known, arrivals, progress.pace.tag if progress.pace else None, steady)
    if tag is None:
        return replace(progress, tracks=known, arrivals=arrivals) if known else progress, []

    lead, points, pace = known[tag], taken[tag].points if tag in taken else (), progress.pace
    if pace is None or pace.scale != (tag, lead.file, lead.axis):
        pace = Pace(tag, lead.file, points[0] if points else lead.last, axis=lead.axis)
    segment_seconds = thresholds.slow_seconds / SEGMENTS_PER_WINDOW
    pace, closed = _add_points(pace, points, segment_seconds, lead.meaning.role is Role.STEP)

    # A tag that we cannot place may come from a timer that counts its own steps, and logs on through a hang.
    advanced = max(
        track.advanced_wall_time
        for name, track in known.items()
        if name == tag or _voice(name, track) or track.meaning.role is Role.WORK
        if name == tag or track.meaning.role is not Role.OTHER or track.meaning.evaluation
    )
    return Progress(known, pace, advanced, progress.graph, dict(arrivals)), closed


def _placed(series: Series, pace: Pace | None) -> Series:
    if pace is None or series.points[-1].step != NO_STEP or not series.source:
        return series
    return replace(series, points=tuple(point._replace(step=pace.last.step) for point in series.points))


def _voice(key: str, track: Track) -> str:
    """What competes for the lead: each format's tags together, and each of a console's counters. Empty if it cannot."""
    if track.meaning.role is Role.STEP:
        return key
    is_mute = track.meaning.role in (Role.WORK, Role.MONITOR) or track.source in CONSOLES
    return "" if is_mute else track.source or EVENTS


def _choose_among_sources(
    known: Mapping[str, Track], arrivals: Mapping[str, int], current: str | None, steady: bool
) -> str | None:
    """The source that brings news most often. A change costs the usual rate, so it needs a wide margin."""
    voices: dict[str, dict[str, Track]] = defaultdict(dict)
    for key, track in known.items():
        voices[_voice(key, track)][key] = track
    voices.pop("", None)
    leads = {voice: _choose_lead(own, current) for voice, own in voices.items()}
    if len(leads) < 2:
        return next(iter(leads.values()), None)
    newest = max(known[tag].advanced_wall_time for tag in leads.values())

    def standing(voice: str) -> tuple[bool, bool, float, bool]:
        lead, is_current = known[leads[voice]], current in voices[voice]
        silence = newest - lead.advanced_wall_time
        abandoned = silence > max(LEAD_SILENCE_SECONDS, 10 * lead.gap_seconds if lead.gap_seconds < math.inf else 0)
        abandoned |= lead.meaning.role is Role.STEP and not lead.last.value and silence > FINISHED_SECONDS
        weight = (2 * arrivals.get(voice, 0) + 2 if steady else math.inf) if is_current else arrivals.get(voice, 0)
        return not lead.meaning.evaluation, not abandoned, weight, is_current or voice == EVENTS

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
            tag == "" or tag == f"{track.source}:",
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


def _add_points(
    pace: Pace, points: tuple[Point, ...], segment_seconds: float, is_counter: bool
) -> tuple[Pace, list[Segment]]:
    last, current, longest = pace.last, pace.open, pace.longest_gap_seconds
    closed: list[Segment] = []
    for point in points:
        if point.step == last.step:
            last = last._replace(value=point.value)
            continue  # a timer's record, not a step
        gap = Segment(last.wall_time, point.wall_time, point.wall_time - last.wall_time, point.step - last.step)
        had_finished, last = is_counter and not last.value, point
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
