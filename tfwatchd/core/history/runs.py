"""What is remembered of each run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame import Checkpoint, Frame, Framework, RunReading, Series, SlowestOp, Space
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, known_or, ratio
from tfwatchd.core.history import baseline, probe_state, progress, saves, tags
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.baseline import Baseline
from tfwatchd.core.history.plans import Plan
from tfwatchd.core.history.probe_state import Signal
from tfwatchd.core.history.progress import Progress, Segment, rate_of
from tfwatchd.core.thresholds import Thresholds

MAX_ARRIVALS = 32
# Writers hold records back for two minutes, and network file systems for one more.
FRESH_SECONDS = 300
DELETED = Missing("its logs are gone")


@dataclass(frozen=True, slots=True)
class Ending:
    wall_time: float
    finished: bool
    died: bool


@dataclass(frozen=True, slots=True)
class Run:
    path: str
    found_monotonic_seconds: float
    progress: Progress = field(default_factory=Progress)
    baseline: Baseline = field(default_factory=Baseline)
    readable: bool = True
    remote: bool = False
    deleted: bool = False
    signals: Mapping[str, Signal] = field(default_factory=dict)  # by tag
    slowest_op: SlowestOp | None = None
    framework: Framework = Framework.UNKNOWN
    disk: Space | Missing = UNREAD
    saves: tuple[Checkpoint, ...] = ()
    first_saved_wall_time: float = math.inf  # of the oldest that was ever seen
    step_at_save: int = 0
    steps_per_save: int | None = None
    advanced_monotonic_seconds: float = -math.inf  # when the last step was made
    arrived_monotonic_seconds: float = -math.inf  # when we learned of it
    arrival_gaps_seconds: tuple[float, ...] = ()  # our waits for a step, while all was well
    longest_wait_seconds: float = 0  # of all of those, and of the gaps in its log's past
    seen_advancing: bool = False
    ending: Ending | None = None
    resumed: bool = False  # the daemon has restarted, and reads the end of its log again
    has_events: bool = True
    plan: Plan | None = None

    @property
    def total_steps(self) -> int | None:
        """Over all epochs, and of the same steps as `progress.step`."""
        lead = self.progress.lead
        return self.plan.total_steps if self.plan and lead and self.plan.counts_the_steps_of(lead) else None

    def seconds_left(self, wall_time: float) -> float | None:
        """If it goes on as it has, with its evaluations and saves."""
        return self.plan.seconds_left(wall_time) if self.plan and self.total_steps else None

    def is_fresh(self, frame: Frame) -> bool:
        """Whether the log alone says that it is being written. A copy has old wall times."""
        advanced = self.progress.advanced_wall_time
        lead = self.progress.lead
        if advanced is None or lead is None or self.ending or not (self.seen_advancing or self.remote):
            return False
        patience = FRESH_SECONDS if math.isinf(lead.gap_seconds) else FRESH_SECONDS + 3 * lead.gap_seconds
        return frame.wall_time - advanced < patience

    @property
    def wait_seconds(self) -> Reading:
        return max(self.arrival_gaps_seconds) if self.arrival_gaps_seconds[1:] else Missing("too few flushes so far")

    def slower_than(self, share: float, after_wall_time: float = -math.inf) -> list[Segment]:
        """The latest segments, while each is under that share of the usual rate."""
        limit = share * known_or(self.baseline.steps_per_second, 0)

        def is_slow(segment: Segment) -> bool:
            return segment.rate < limit and segment.start_wall_time >= after_wall_time

        return list(takewhile(is_slow, reversed(self.progress.segments)))[::-1]

    def pace_ratio(self, segments: Sequence[Segment]) -> Reading:
        return ratio(rate_of(segments[-progress.SEGMENTS_PER_WINDOW :]), self.baseline.steps_per_second)

    def declared(self, frame: Frame, started_wall_time: float, thresholds: Thresholds) -> Signal | None:
        return probe_state.phase(self.signals, started_wall_time, frame.wall_time - thresholds.stall_seconds)


NO_RUN = Run("", 0, has_events=False)


class LearningGate(NamedTuple):
    """What the judge lets a run learn from its job."""

    samples: Sequence[Activity] = ()
    updates_baseline: bool = True
    accepts_slower_rate: bool = False
    unwell_monotonic_seconds: float = -math.inf


def update(run: Run | None, reading: RunReading, frame: Frame, gate: LearningGate, thresholds: Thresholds) -> Run:
    now = frame.monotonic_seconds
    run = run or Run(reading.path, now)
    if isinstance(reading.series, Missing):
        return replace(run, readable=False, deleted=reading.series is DELETED)
    run = _with_facts(run, reading)
    if raised := [series for series in reading.series if series.meaning.role in probe_state.ROLES]:
        run = replace(run, signals=probe_state.extend(run.signals, raised))
    gained = tuple(series for series in reading.series if series.meaning.role not in probe_state.ROLES)
    if run.resumed:
        gained = tuple(filter(None, (_unseen(series, run) for series in gained)))
    if not gained:
        return run

    before = run
    is_steady = gate.updates_baseline and not run.slower_than(tuning.SLOWED_RATIO)
    after, segments = progress.extend(run.progress, gained, reading.files, thresholds, is_steady, frame.wall_time)
    was_unwell = gate.unwell_monotonic_seconds > run.advanced_monotonic_seconds
    usual = run.baseline
    if run.progress.known_pace.scale != after.known_pace.scale:
        usual = Baseline()  # another step axis, or another trial
    if gate.updates_baseline:
        for segment in segments:
            usual = baseline.learn(usual, segment, gate.samples, was_unwell)
    run = replace(run, progress=after, baseline=usual, resumed=False)
    # Not on attaching: the rules must first have had their look at the slow stretch.
    adopt_seconds = tuning.ADOPT_FACTOR * thresholds.slow_seconds
    if segments and gate.accepts_slower_rate and now - run.found_monotonic_seconds >= adopt_seconds:
        run = replace(run, baseline=baseline.adopt(usual, run.slower_than(tuning.TEACHING_RATIO), adopt_seconds))
    return _with_arrival(run, before, gained, frame, was_unwell)


def _with_arrival(run: Run, before: Run, gained: Sequence[Series], frame: Frame, was_unwell: bool) -> Run:
    """Notes when a new step came, if one did, and how long we had to wait for it."""
    advanced = run.progress.advanced_wall_time
    if advanced is None or advanced == before.progress.advanced_wall_time:
        return run
    now = frame.monotonic_seconds
    is_first = before.found_monotonic_seconds == now or before.resumed
    was = before.progress.pace
    gaps = run.arrival_gaps_seconds
    longest = run.longest_wait_seconds
    if is_first:
        longest = longest or run.progress.longest_gap_seconds
    elif was and was.file != run.progress.known_pace.file:
        gaps = ()
    elif not (was and was_unwell):
        since = before.progress.advanced_wall_time or min(series.points[0].wall_time for series in gained)
        gap = frame.wall_time - since
        gaps = (*gaps, gap)[-MAX_ARRIVALS:]
        longest = max(longest, gap)
    return replace(
        run,
        # A buffered record that arrives during a hang is no sign of life, so a step is dated by its own wall time.
        advanced_monotonic_seconds=now - max(0.0, frame.wall_time - advanced),
        arrived_monotonic_seconds=now,
        ending=None if run.ending and advanced > run.ending.wall_time else run.ending,
        seen_advancing=run.seen_advancing or not is_first,
        arrival_gaps_seconds=gaps,
        longest_wait_seconds=longest,
    )


def _unseen(series: Series, run: Run) -> Series | None:
    newest = max((track.last.wall_time for track in run.progress.tracks.values()), default=-math.inf)
    track = run.progress.tracks.get(tags.key_of(series))
    seen_until = track.last.wall_time if track else newest
    points = tuple(point for point in series.points if point.wall_time > seen_until)
    steps = series.steps_logged * (len(points) - 1) // max(1, len(series.points) - 1)
    return replace(series, points=points, steps_logged=steps) if points else None


def _with_facts(run: Run, reading: RunReading) -> Run:
    facts = (True, False, reading.remote, reading.slowest_op, reading.framework, reading.disk, reading.has_events)
    if facts != (run.readable, run.deleted, run.remote, run.slowest_op, run.framework, run.disk, run.has_events):
        run = replace(
            run,
            readable=True,
            deleted=False,
            remote=reading.remote,
            slowest_op=reading.slowest_op,
            framework=reading.framework,
            disk=reading.disk,
            has_events=reading.has_events,
        )
    if reading.queues != run.progress.graph:
        run = replace(run, progress=replace(run.progress, graph=reading.queues))
    made = saves.merge(run.saves, reading.checkpoints, looked=not isinstance(reading.disk, Missing))
    if made is run.saves:
        return run
    run = replace(run, first_saved_wall_time=min(run.first_saved_wall_time, made[0].wall_time))
    if run.saves and made[-1].wall_time == run.saves[-1].wall_time:
        return replace(run, saves=made)  # one was deleted
    step = run.progress.step or 0
    # The longest stretch so far, since a buffered log makes the steps between two saves uneven.
    steps = max(run.steps_per_save or 0, step - run.step_at_save) if run.saves and run.step_at_save else None
    return replace(run, saves=made, step_at_save=step, steps_per_save=steps)
