"""Whether a job is run again. It has no clock or I/O of its own."""

import math
from dataclasses import dataclass

from tfwatchd.core.frame import Awaited, Role, Wait
from tfwatchd.core.history.activity import main_wait
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge import kinds
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.snapshot import Snapshot

# A restart cannot mend these, and the job goes on by itself once they are over.
WAITED_OUT = ("suspended", "storage_hang")
MAX_FRUITLESS = 2
# With no step to go by, an attempt that lasts this long has got somewhere.
LASTED_SECONDS = 900
PROMPT_SECONDS = 30


@dataclass
class Restarts:
    allowed: int
    made: int = 0
    _fruitless: int = 0
    _best_step: int = 0  # of the earlier attempts
    _step_to_pass: int = 0  # with the steps that may have come between the last look and the crash
    _step: int = 0
    _unseen_steps: int = 0
    _has_diverged: bool = False
    _prompted_wall_time: float = 0

    def observe(self, snapshot: Snapshot) -> None:
        runs = {run.path: run for run in snapshot.runs}
        for job in snapshot.jobs:
            run = job.progress or runs.get(job.run)
            if run and (run.advanced_wall_time or 0) >= job.reading.started_wall_time:
                self._step, self._unseen_steps = max(self._step, run.step or 0), run.unseen_steps
                losses = [each.last.value for each in run.tracks.values() if each.meaning.role is Role.LOSS]
                self._has_diverged = bool(losses) and not any(map(math.isfinite, losses))
            for part in job.reading.ranks or (job.reading,):
                waits = part.awaited is Awaited.TERMINAL or main_wait(part) is Wait.TRACED
                if waits or part.purpose in kinds.INTERACTIVE:
                    self._prompted_wall_time = snapshot.frame.wall_time
        self._has_diverged |= any(each.finding.alert is Alert.NOT_FINITE for each in snapshot.incidents)

    def overdue_stall(self, snapshot: Snapshot, grace_seconds: float) -> Incident | None:
        still = {job.reading.key for job in snapshot.jobs if job.verdict.phase is not Phase.TRAINING}
        for incident in snapshot.incidents if self.allowed and not self.objection(snapshot.frame.wall_time) else ():
            finding = incident.current
            is_overdue = snapshot.frame.wall_time - incident.started_wall_time >= grace_seconds
            if finding.alert is Alert.STALLED and finding.subject in still and is_overdue:  # noqa: SIM102
                if finding.cause not in WAITED_OUT:
                    return incident
        return None

    def objection(self, wall_time: float) -> str:
        if self._has_diverged:
            return "its loss is not finite"
        return "it was waiting for a person" if wall_time - self._prompted_wall_time < PROMPT_SECONDS else ""

    def refusal(self, lasted_seconds: float) -> str:
        """Counts the attempt that has just failed. Empty if there is to be another."""
        got_further = self._step > self._step_to_pass or (not self._step and lasted_seconds >= LASTED_SECONDS)
        self._fruitless = 0 if got_further or not self.made else self._fruitless + 1
        if got_further:
            self._step_to_pass = max(self._step_to_pass, self._step + self._unseen_steps)
        self._best_step, self._step = max(self._best_step, self._step), 0
        if self._fruitless >= MAX_FRUITLESS:
            place = f"than step {self._best_step:,}" if self._best_step else "than the first attempt"
            return f"the last {MAX_FRUITLESS} restarts got no further {place}"
        if self.made >= self.allowed:
            return f"--restarts allows only {self.allowed}"
        self.made += 1
        return ""
