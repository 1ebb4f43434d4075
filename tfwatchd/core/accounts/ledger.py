"""Keeps an account of every job, from the engine's snapshots."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.accounts.timeline import Timeline, Use
from tfwatchd.core.frame import Exit, Frame
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits
from tfwatchd.core.incidents import Alert, Finding
from tfwatchd.core.judge.verdict import IDLE, Phase
from tfwatchd.core.snapshot import JobView, RunState, RunView, Snapshot

# A job that is gone for this long has ended unseen.
GONE_SECONDS = 90
MAX_ENDED = 200
RESTART_SECONDS = 86400
_BY_ALERT = {Alert.NOT_FINITE: Share.DIVERGED, Alert.GPU_IDLE: Share.IDLE}


@dataclass
class _Open:
    account: Account
    timeline: Timeline
    redone_until_step: int | None = None  # that the job before it had reached
    is_stalled: bool = False
    has_finished: bool = False

    def add(self, job: JobView, use: Use, step: int | None, gpus: float, now: float) -> None:
        is_late = job.verdict.phase not in (Phase.TRAINING, Phase.STARTING) and use.share is not Share.UNKNOWN
        lasted_seconds = job.verdict.seconds if is_late else 0
        self.timeline.add(use, max(0, now - self.account.seen), gpus, lasted_seconds)
        self.account = replace(self.account, seen=now, run=job.run, step=step or self.account.step)
        self.is_stalled = job.state is RunState.STALLED and not job.verdict.timeout.doubt
        self.has_finished = job.state is RunState.FINISHED


class Ledger:
    def __init__(self, kept: Iterable[Account] = ()) -> None:
        """`kept` are the last that were stored, oldest first."""
        self._ended = {account.id: account for account in kept}
        ours = (account for account in self._ended.values() if account.ended is None and not account.kept_by_exec)
        self._open = {account.id: _Open(account, Timeline(account)) for account in ours}
        self._last_wall_time = -math.inf
        self._began_wall_time = math.inf

    @property
    def running(self) -> list[Account]:
        return [entry.timeline.fill(entry.account) for entry in self._open.values()]

    def add(self, snapshot: Snapshot, longest_tick_seconds: float) -> list[Account]:
        """Returns those that have just ended."""
        frame = snapshot.frame
        now = snapshot.frame.wall_time
        if not 0 <= now - self._last_wall_time <= longest_tick_seconds:
            self._began_wall_time = now
        self._last_wall_time = now
        prefix = f"{frame.boot_id[:8]}-"
        holders = Counter(uuid for job in snapshot.jobs for uuid in job.held_gpus)
        runs = {run.path: run for run in snapshot.runs}
        findings: dict[str, list[Finding]] = {}
        for incident in snapshot.incidents:
            findings.setdefault(incident.finding.about.job_key, []).append(incident.finding)
        for job in snapshot.jobs:
            run = job.progress or runs.get(job.run)
            gpus = sum(1 / holders[uuid] for uuid in job.held_gpus)
            key = prefix + job.reading.key
            if key not in self._open:
                self._open[key] = self._begin(key, job, gpus, now)
            entry = self._open[key]
            step = run.step if run else None
            use = _use(job, run, findings.get(job.reading.key, ()))
            if now - entry.account.seen > longest_tick_seconds:
                use = Use(Share.UNKNOWN)
            elif job.verdict.phase is Phase.TRAINING and step is not None and step <= (entry.redone_until_step or -1):
                use = Use(Share.REPEATED)
            entry.add(job, use, step, gpus, now)
        return self._end_those_gone(frame, prefix)

    def _end_those_gone(self, frame: Frame, prefix: str) -> list[Account]:
        now = frame.wall_time
        ended: dict[str, Exit | None] = {prefix + gone.job_key: gone for gone in frame.exits}
        if now - self._began_wall_time > GONE_SECONDS and not isinstance(frame.jobs, Missing):
            ended = {key: None for key, entry in self._open.items() if now - entry.account.seen > GONE_SECONDS} | ended
        return [self._end(key, how) for key, how in ended.items() if key in self._open]

    def _begin(self, key: str, job: JobView, gpus: float, now: float) -> _Open:
        reading = job.reading
        if before := self._ended.get(key):
            return _Open(replace(before, ended=None, outcome=Outcome.RUNNING), Timeline(before))
        started = round(min(now, reading.started_wall_time), 2)
        name = reading.name or reading.program
        owner = reading.owner
        account = Account(key, name, job.run, owner.user, reading.pid, started, now, slurm_job=owner.slurm_job)
        # Had we been watching, we would have found it as soon as it opened a GPU or made steps.
        was_watched = started >= self._began_wall_time - 1
        timeline = Timeline(account)
        held = 0 if was_watched and not reading.granted_gpus else gpus
        share = Share.STARTUP if was_watched else Share.UNKNOWN
        timeline.add(Use(share), now - started, held)
        return _Open(account, timeline, self._step_before(account))

    def _step_before(self, account: Account) -> int | None:
        """A script that is started again after Ctrl-C, with another log, is more often a new experiment."""
        for earlier in reversed(self._ended.values()):
            if (earlier.user, earlier.name) == (account.user, account.name) and earlier.ended is not None:
                is_restart = earlier.outcome in (Outcome.DIED, Outcome.STALLED) or (
                    earlier.outcome is not Outcome.FINISHED and earlier.run == account.run != ""
                )
                return earlier.step if is_restart and -5 <= account.started - earlier.ended <= RESTART_SECONDS else None
        return None

    def _end(self, key: str, how: Exit | None) -> Account:
        entry = self._open.pop(key)
        status = known(how.wait_status) if how else None
        if entry.is_stalled:
            outcome = Outcome.STALLED
        elif status == 0 or (entry.has_finished and status is None):
            outcome = Outcome.FINISHED
        elif how is None or status is None:
            outcome = Outcome.UNKNOWN
        else:
            outcome = Outcome.DIED if exits.is_failure(status) and not how.asked_to_stop else Outcome.STOPPED
        self._ended.pop(key, None)
        self._ended[key] = entry.timeline.fill(replace(entry.account, ended=entry.account.seen, outcome=outcome))
        for oldest in list(self._ended)[:-MAX_ENDED]:
            del self._ended[oldest]
        return self._ended[key]

    def close(self) -> list[Account]:
        """For a watcher that ends with its jobs."""
        return [self._end(key, None) for key in list(self._open)]


def _use(job: JobView, run: RunView | None, findings: Sequence[Finding]) -> Use:
    verdict = job.verdict
    has_steps = run is not None and run.step is not None
    cause = next(
        (finding.cause for finding in findings if finding.alert is verdict.alert and finding.cause != "unknown"), ""
    )
    if verdict.alert is Alert.STALLED and verdict.phase is not Phase.TRAINING and not verdict.timeout.doubt:
        return Use(Share.STALLED, cause)
    if job.reading.hidden and job.state is None:
        return Use(Share.UNKNOWN)
    if verdict.phase in IDLE:
        return Use(Share.IDLE)
    if share := next((_BY_ALERT[finding.alert] for finding in findings if finding.alert in _BY_ALERT), None):
        return Use(share)
    if verdict.slow_seconds and (verdict.alert or math.isfinite(verdict.timeout.seconds)):
        share = Share.INPUT_WAIT if verdict.phase is Phase.INPUT_BOUND else Share.SLOWED
        return Use(share, cause, round(job.slowed_ratio, 2))
    if verdict.phase is Phase.OTHER_WORK:
        return Use(Share.OTHER_WORK)
    if verdict.phase is Phase.STARTING and not has_steps:
        return Use(Share.STARTUP) if run or verdict.seconds < 600 else Use(Share.UNKNOWN)
    # The host may wait for its input while the GPU still has work.
    busy = job.activity.busiest_gpu_ratio
    logged = known(run.input_wait_ratio) if run else None
    waited = round(min(logged or 0, 1 - busy), 1)
    return Use(Share.INPUT_WAIT, "", waited) if waited > 0 else Use(Share.TRAINING)
