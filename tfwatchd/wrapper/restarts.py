"""Whether a job is ended and run again. It has no clock or I/O of its own."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfwatchd.core import tuning
from tfwatchd.core.frame import MainWait, Role, Wait
from tfwatchd.core.frame.missing import at_least
from tfwatchd.core.history.activity import main_wait
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge import kinds, timers
from tfwatchd.core.judge.verdict import DEGRADED, IDLE, Phase
from tfwatchd.core.snapshot import JobView, RunView, Snapshot
from tfwatchd.formats.endings import last_steps

# A restart would meet these again, and the job goes on by itself once they are over.
WAITED_OUT = ("suspended", "storage_hang", "blocked_output")
MAX_FRUITLESS = 2
# With no step to go by, an attempt that lasts this long has got somewhere.
LASTED_SECONDS = 900
PROMPT_SECONDS = 30
# Too slow to keep an alert from firing, but more than a spinner or a tracker's log writes.
SAVING_BYTES_PER_SECOND = 16 << 10


@dataclass
class Restarts:
    allowed: int
    made: int = 0
    stepped_wall_time: float = 0
    _fruitless: int = 0
    _best_step: int = 0  # of the earlier attempts
    _step_to_pass: int = 0  # with the steps that may have come between the last look and the crash
    _step: int = 0
    _counted_step: int = 0  # by its console
    _unseen_steps: int = 0
    _has_diverged: bool = False
    _has_finished: bool = False
    _prompted_wall_time: float = 0
    _stuck_since: dict[str, float] = field(default_factory=dict)  # by incident, in monotonic seconds

    def observe(self, snapshot: Snapshot) -> None:
        runs = {run.path: run for run in snapshot.runs}
        for job in snapshot.jobs:
            run = runs.get(job.run, job.progress)
            if run.stepped_wall_time >= job.reading.started_wall_time:
                self._observe_steps(run)
            for part in job.reading.parts:
                waits = part.awaited is MainWait.TERMINAL or main_wait(part) is Wait.TRACED
                if waits or part.purpose in kinds.INTERACTIVE:
                    self._prompted_wall_time = snapshot.frame.wall_time
        self._has_diverged |= any(incident.finding.alert is Alert.NOT_FINITE for incident in snapshot.incidents)

    def _observe_steps(self, run: RunView) -> None:
        self._step = max(self._step, run.step or 0)
        self._unseen_steps = run.unseen_steps
        losses = [track.last.value for track in run.tracks.values() if track.meaning.role is Role.LOSS]
        self._has_diverged = bool(losses) and not any(map(math.isfinite, losses))
        # A counter's value says whether more steps are due.
        counts = [track.last for track in run.tracks.values() if track.meaning.role is Role.STEP]
        self._counted_step = max((point.step for point in counts if point.step == run.step), default=0)
        if run.stepped_wall_time > self.stepped_wall_time:
            self.stepped_wall_time = run.stepped_wall_time
            self._has_finished = False
        self._has_finished |= any(point.step == run.step and not point.value for point in counts)

    def read_output(self, lines: Iterable[str]) -> None:
        """Its last step may be in lines that no tick has read, or in a console that does not give its steps."""
        progress = last_steps.progress_of(lines)
        counter = progress.finished_counter
        # A bar with no loss and no label may be only the preparation. One that is behind has lost count of its epochs.
        if counter and (not progress.is_guess or self._step == self._counted_step):
            self._has_finished |= counter.step >= self._counted_step

    def overdue_stall(self, snapshot: Snapshot, grace_seconds: float) -> Incident | None:
        """One whose job has been stuck, beyond any doubt, all through its grace."""
        now = snapshot.frame.monotonic_seconds
        stalls = {incident.id: incident for incident in snapshot.incidents if _is_stuck(incident, snapshot)}
        if not self.allowed or self.objection(snapshot.frame.wall_time):
            stalls = {}
        self._stuck_since = {key: self._stuck_since.get(key, now) for key in stalls}
        return next((stalls[key] for key, since in self._stuck_since.items() if now - since >= grace_seconds), None)

    def begin_the_grace_anew(self) -> None:
        self._stuck_since = {}

    def objection(self, wall_time: float) -> str:
        if self._has_finished:
            return "it has made its last step"
        if self._has_diverged:
            return "its loss is not finite"
        return "it was waiting for a person" if wall_time - self._prompted_wall_time < PROMPT_SECONDS else ""

    def refusal(self, lasted_seconds: float) -> str:
        """Counts the attempt that has just failed. Empty if there is to be another."""
        got_further = self._step > self._step_to_pass or (not self._step and lasted_seconds >= LASTED_SECONDS)
        self._fruitless = 0 if got_further or not self.made else self._fruitless + 1
        if got_further:
            self._step_to_pass = max(self._step_to_pass, self._step + self._unseen_steps)
        self._best_step = max(self._best_step, self._step)
        self._step = 0
        self._counted_step = 0
        if self._fruitless >= MAX_FRUITLESS:
            place = f"than step {self._best_step:,}" if self._best_step else "than the first attempt"
            return f"the last {MAX_FRUITLESS} restarts got no further {place}"
        if self.made >= self.allowed:
            return f"--restarts allows only {self.allowed}"
        self.made += 1
        return ""


def _is_stuck(incident: Incident, snapshot: Snapshot) -> bool:
    """An alert fires on until the job trains, so it does not show that the job is stuck now."""
    finding = incident.current
    job = next((job for job in snapshot.jobs if job.reading.key == finding.subject), None)
    if job is None or finding.alert is not Alert.STALLED or finding.severity != "critical":
        return False
    # Ending the command would end all that runs under it.
    if any(other.verdict.phase in (Phase.TRAINING, *DEGRADED) for other in snapshot.jobs):
        return False
    return timers.due_alert(job.verdict) is Alert.STALLED and finding.cause not in WAITED_OUT and not _works(job)


def _works(job: JobView) -> bool:
    now = job.activity
    if not now.seconds or now.moves_data or at_least(now.written_bytes_per_second, SAVING_BYTES_PER_SECOND):
        return True
    uses_a_gpu = now.busiest_gpu_ratio > tuning.IDLE_GPU_RATIO
    return uses_a_gpu and job.verdict.phase not in IDLE
