"""How many steps a run is to make, and how long the rest will take with its evaluations and saves."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from tfwatchd.core.history.progress import Progress
from tfwatchd.core.history.tags import Track

# The first steps compile the model and fill caches, so the pace is measured anew at this many advances.
START_UP_ADVANCES = 2
MIN_MEASURED_SECONDS = 5
MIN_PAUSE_SECONDS = 1
PAUSE_RATIO = 0.5  # of the time that the steps around it should have taken
MAX_PAUSES = 32
OVERDUE_PERIODS = 2  # after these with no pause, no more are expected
# Another log counts the same steps if it is this close. Epochs, samples and accumulated batches differ by a factor.
SAME_AXIS_RATIO = 0.25


class Pause(NamedTuple):
    step: int  # the first that was seen after it, or during it
    seconds: float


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
    measured_seconds: float = 0  # without the pauses
    pauses: tuple[Pause, ...] = ()  # the first only marks where they began to be counted

    @property
    def step_seconds(self) -> float:
        return self.measured_seconds / max(1, self.measured_steps)

    def seconds_left(self, wall_time: float) -> float | None:
        if self.advances < START_UP_ADVANCES or self.measured_seconds < MIN_MEASURED_SECONDS:
            return None
        pause_seconds, paused = self._pauses_to_come() if self.pauses[1:] else (0, 0)
        # It has gone on since its last step, but a silence longer than usual brings the end no nearer.
        passed = min(max(0, wall_time - self.wall_time), self.gap_seconds + pause_seconds)
        return max(0, (self.total_steps - self.step) * self.step_seconds + paused - passed)

    def _pauses_to_come(self) -> tuple[float, float]:
        """The seconds of one, and of all. They are taken to come every so many steps."""
        start, first, *later = self.pauses
        last = self.pauses[-1]
        may_go_on = last.step == self.step and 2 * last.seconds < first.seconds
        # The first evaluation may also compile the model, so it counts only until there is another.
        whole = later[:-1] if may_go_on else later
        usual = fmean(pause.seconds for pause in whole or [first])
        spacing = (last.step - first.step) / len(later) if later else last.step
        # Two that were close by chance must not make the period short.
        period = max(spacing, (last.step - start.step) / (1 + len(later)), 1)
        if self.step - last.step > OVERDUE_PERIODS * period:
            return 0, 0
        rest = max(0, usual - last.seconds) if may_go_on else 0
        return usual, rest + usual * round((self.total_steps - last.step) / period)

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
        start = Pause(before.step, 0)
        return replace(plan, gap_seconds=seconds, measured_steps=steps, measured_seconds=seconds, pauses=(start,))
    expected = steps * before.step_seconds
    if seconds - expected > max(MIN_PAUSE_SECONDS, PAUSE_RATIO * expected):
        plan = replace(plan, pauses=_with_pause(plan.pauses, before.step, Pause(plan.step, seconds - expected)))
        seconds = expected
    return replace(
        plan,
        gap_seconds=seconds,
        measured_steps=plan.measured_steps + steps,
        measured_seconds=plan.measured_seconds + seconds,
    )


def _with_pause(pauses: tuple[Pause, ...], from_step: int, pause: Pause) -> tuple[Pause, ...]:
    *earlier, last = pauses
    if last.step == from_step:  # one pause can lengthen two gaps
        return *earlier, Pause(last.step, last.seconds + pause.seconds)
    return (*pauses, pause)[-MAX_PAUSES:]
