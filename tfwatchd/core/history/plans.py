"""How many steps a run is to make, and how long the rest will take with its evaluations and saves."""

import math
from dataclasses import dataclass, replace

from tfwatchd.core.history.progress import Progress
from tfwatchd.core.history.tags import Track

# The first steps compile the model and fill caches, so the pace is measured anew at this many advances.
START_UP_ADVANCES = 2
MIN_MEASURED_SECONDS = 5
MIN_PAUSE_SECONDS = 1
PAUSE_RATIO = 0.5  # of the time that the steps around it should have taken
OVERDUE_PERIODS = 2  # after these with no pause, no more are expected
# Another log counts the same steps if it is this close. Epochs, samples and accumulated batches differ by a factor.
SAME_AXIS_RATIO = 0.25


@dataclass(frozen=True, slots=True)
class Pauses:
    count: int = 0
    seconds: float = 0
    first_step: int = 0
    last_step: int = 0
    last_seconds: float = 0

    @property
    def mean_seconds(self) -> float:
        return self.seconds / max(1, self.count)

    def add(self, from_step: int, to_step: int, seconds: float) -> "Pauses":
        if self.count and from_step == self.last_step:  # one pause can lengthen two gaps
            return replace(self, seconds=self.seconds + seconds, last_seconds=self.last_seconds + seconds)
        return Pauses(self.count + 1, self.seconds + seconds, self.first_step or to_step, to_step, seconds)

    def seconds_to_come(self, first_step: int, step: int, total_steps: int) -> float:
        """They come every so many steps. Two that were close by chance must not make that number small."""
        period = (self.last_step - self.first_step) / (self.count - 1) if self.count > 1 else self.last_step
        period = max(period, (self.last_step - first_step) / max(1, self.count), 1)
        if step - self.last_step > OVERDUE_PERIODS * period:
            return 0
        rest = max(0, self.mean_seconds - self.last_seconds) if step == self.last_step else 0  # it may have just begun
        return rest + self.mean_seconds * round((total_steps - self.last_step) / period)


@dataclass(frozen=True, slots=True)
class Plan:
    """It follows the log that tells the total, which need not be the one that gives the run's step."""

    axis: tuple[str, int]
    total_steps: int
    step: int
    wall_time: float  # of that step
    gap_seconds: float = 0  # between its last two steps, without a pause
    advances: int = 0
    measured_steps: int = 0
    measured_seconds: float = 0  # with the pauses
    pauses: Pauses = Pauses()

    @property
    def step_seconds(self) -> float:
        return (self.measured_seconds - self.pauses.seconds) / max(1, self.measured_steps)

    def seconds_left(self, wall_time: float) -> float | None:
        if self.advances < START_UP_ADVANCES or self.measured_seconds < MIN_MEASURED_SECONDS:
            return None
        paused = self.pauses.seconds_to_come(self.step - self.measured_steps, self.step, self.total_steps)
        # It has gone on since its last step, but a silence longer than usual brings the end no nearer.
        passed = min(max(0, wall_time - self.wall_time), self.gap_seconds + self.pauses.mean_seconds)
        return max(0, (self.total_steps - self.step) * self.step_seconds + paused - passed)

    def counts_the_steps_of(self, lead: Track) -> bool:
        behind = (self.wall_time - lead.advanced_wall_time) / self.step_seconds if self.step_seconds else 0
        is_close = math.isclose(lead.last.step, self.step - behind, rel_tol=SAME_AXIS_RATIO)
        return (lead.source, lead.axis) == self.axis or is_close


def follow(plan: Plan | None, progress: Progress, started_wall_time: float, has_stalled: bool) -> Plan | None:
    """`started_wall_time` is its job's. Neither a stall nor the time between two jobs says how long the rest takes."""
    lead = progress.lead
    planned = [track for track in progress.tracks.values() if 0 <= track.last.step <= (track.total_steps or -1)]
    track = max(planned, key=lambda track: (track is lead, track.advanced_wall_time), default=None)
    if track is None:
        return None
    new = Plan((track.source, track.axis), track.total_steps or 0, track.last.step, track.advanced_wall_time)
    if plan is None or plan.axis != new.axis or new.step < plan.step or plan.wall_time < started_wall_time:
        return new
    moved = replace(plan, total_steps=new.total_steps, step=new.step, wall_time=new.wall_time)
    if has_stalled or new.step == plan.step or new.wall_time <= plan.wall_time:
        return moved
    return _measured(moved, plan)


def _measured(plan: Plan, before: Plan) -> Plan:
    steps = plan.step - before.step
    seconds = plan.wall_time - before.wall_time
    plan = replace(plan, advances=plan.advances + 1)
    if plan.advances <= START_UP_ADVANCES:
        return replace(plan, gap_seconds=seconds, measured_steps=steps, measured_seconds=seconds)
    expected = steps * before.step_seconds
    is_pause = seconds - expected > max(MIN_PAUSE_SECONDS, PAUSE_RATIO * expected)
    return replace(
        plan,
        gap_seconds=min(seconds, expected),
        measured_steps=plan.measured_steps + steps,
        measured_seconds=plan.measured_seconds + seconds,
        pauses=plan.pauses.add(before.step, plan.step, seconds - expected) if is_pause else plan.pauses,
    )
