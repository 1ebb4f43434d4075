"""Keeps an account of every job, from the engine's snapshots."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tfwatchd.core import tuning
from tfwatchd.core.accounts.account import Account, Outcome, Share
from tfwatchd.core.accounts.ends import End
from tfwatchd.core.accounts.timeline import UNSEEN, Timeline, Use
from tfwatchd.core.dicts import drop_oldest
from tfwatchd.core.frame.missing import Missing, known_or
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge.verdict import DEGRADED, IDLE, Phase, Verdict
from tfwatchd.core.snapshot import NO_LOG, JobView, RunState, RunView, Snapshot

# A job that is gone for this long has ended unseen.
GONE_SECONDS = 90
MAX_ENDED = 200
RESTART_SECONDS = 86400
SHOWN_SECONDS = 86400
# A job has resumed if its step is this many times what it could have made since it started.
RESUMED_FACTOR = 2
_BY_STATE: dict[RunState | None, Outcome] = {RunState.STALLED: Outcome.STALLED, RunState.FINISHED: Outcome.FINISHED}
_UNEXPLAINED_REST = Use(Share.UNKNOWN, "rest")
# Not an alert's cause `unknown`, so that an alert which follows reaches back over it.
_MEASURED_WAIT = Share.INPUT_WAIT.value


@dataclass
class _Open:
    account: Account
    timeline: Timeline
    is_new: bool = False  # until its pace is known, and with that whether it has resumed
    redone_until_step: int = 0  # that the job before it had reached
    outcome: Outcome = Outcome.UNKNOWN  # if it now ends unseen

    @property
    def unseen_end(self) -> End:
        return End(self.outcome, step=self.account.step)

    def add(self, job: JobView, use: Use, step: int | None, gpus: float, now: float) -> None:
        lasted_seconds = job.verdict.seconds if _reaches_back(job.verdict) and use != UNSEEN else 0
        self.timeline.add(use, max(0, now - self.account.seen), gpus, lasted_seconds)
        self.account = replace(
            self.account,
            seen=now,
            run=job.run,
            step=step or self.account.step,
            log_name=job.reading.log_name,
            group=job.reading.owner.group or self.account.group,
        )
        self.outcome = _BY_STATE.get(job.state, Outcome.UNKNOWN)


class Ledger:
    def __init__(self, kept: Iterable[Account] = ()) -> None:
        """`kept` are the last that were stored, oldest first."""
        self._ended = {account.id: account for account in kept}
        self._open = {
            key: _Open(account, Timeline(account))
            for key, account in self._ended.items()
            if account.ended is None and not account.kept_by_exec
        }
        self._last_wall_time = -math.inf
        self._began_wall_time = math.inf

    @property
    def running(self) -> list[Account]:
        return [entry.timeline.fill(entry.account) for entry in self._open.values()]

    def lately_ended(self, wall_time: float) -> tuple[Account, ...]:
        """Oldest first. Any thread may ask, since a dictionary is copied in one step."""
        accounts = self._ended.copy().values()
        return tuple(account for account in accounts if wall_time - SHOWN_SECONDS < (account.ended or 0))

    def add(self, snapshot: Snapshot, longest_tick_seconds: float) -> list[Account]:
        """Returns those that have just ended."""
        now = snapshot.frame.wall_time
        if not 0 <= now - self._last_wall_time <= longest_tick_seconds:
            self._began_wall_time = now
        self._last_wall_time = now
        prefix = _prefix(snapshot)
        holders = Counter(uuid for job in snapshot.jobs for uuid in job.held_gpus)
        runs = {run.path: run for run in snapshot.runs}
        causes: dict[str, dict[Alert | None, str]] = defaultdict(dict)
        for incident in snapshot.incidents:
            finding = incident.finding
            causes[finding.about.job_key][finding.alert] = finding.cause
        for job in snapshot.jobs:
            run = runs.get(job.run, job.progress)
            gpus = sum(1 / holders[uuid] for uuid in job.held_gpus)
            key = prefix + job.reading.key
            if key not in self._open:
                self._open[key] = self._begin(key, job, gpus, now)
            entry = self._open[key]
            use = _use(job, run, causes[job.reading.key], entry.redone_until_step)
            if now - entry.account.seen > longest_tick_seconds:
                use = UNSEEN
            entry.add(job, use, run.step, gpus, now)
            if entry.is_new:
                self._find_the_job_before(entry, run)
        return self._end_those_gone(snapshot, prefix)

    def hand_over(self, snapshot: Snapshot) -> list[str]:
        """A job with no step that turns out to be part of another has not ended. Returns the ids that are void."""
        prefix = _prefix(snapshot)
        present = {prefix + key for key in (*snapshot.ends, *(job.reading.key for job in snapshot.jobs))}
        void = []
        for key in self._open.keys() - present:
            entry = self._open[key]
            whole = next((job.reading for job in snapshot.jobs if entry.account.pid in job.reading.pids), None)
            if whole and key.startswith(prefix) and entry.account.step is None:
                del self._open[key]
                entry.account = replace(entry.account, id=prefix + whole.key, pid=whole.pid)
                self._open.setdefault(entry.account.id, entry)
                void.append(key)
        return void

    def _end_those_gone(self, snapshot: Snapshot, prefix: str) -> list[Account]:
        frame = snapshot.frame
        now = frame.wall_time
        ended = {prefix + key: end for key, end in snapshot.ends.items()}
        if now - self._began_wall_time > GONE_SECONDS and not isinstance(frame.jobs, Missing):
            gone = {
                key: entry.unseen_end for key, entry in self._open.items() if now - entry.account.seen > GONE_SECONDS
            }
            ended = gone | ended
        return [self._end(key, how) for key, how in ended.items() if key in self._open]

    def _begin(self, key: str, job: JobView, gpus: float, now: float) -> _Open:
        reading = job.reading
        if before := self._ended.get(key):
            return _Open(replace(before, ended=None, outcome=Outcome.RUNNING), Timeline(before))
        started = round(min(now, reading.started_wall_time), 2)
        name = reading.shown_name
        owner = reading.owner
        account = Account(key, name, job.run, owner.user, reading.pid, started, now, slurm_job=owner.slurm_job)
        restarter_key = reading.wrapper_key or reading.launcher_key
        account = replace(account, command_digest=reading.command_digest, restarter_key=restarter_key)
        # Had we been watching, we would have found it as soon as it opened a GPU or made steps.
        was_watched = started >= self._began_wall_time - 1
        timeline = Timeline(account)
        held = 0 if was_watched and not reading.granted_gpus else gpus
        share = Share.STARTUP if was_watched else Share.UNKNOWN
        timeline.add(Use(share), now - started, held)
        return _Open(account, timeline, is_new=True)

    def _find_the_job_before(self, entry: _Open, run: RunView) -> None:
        account = entry.account
        possible_steps = known_or(run.steps_per_second, 0) * (run.stepped_wall_time - account.started)
        if run.step is None or possible_steps <= 0:
            return
        entry.is_new = False
        has_resumed = run.step > RESUMED_FACTOR * possible_steps
        for earlier in self._ended.values():
            if _continues(account, earlier, has_resumed):
                entry.redone_until_step = 0 if earlier.outcome is Outcome.FINISHED else earlier.step or 0

    def _end(self, key: str, end: End) -> Account:
        entry = self._open.pop(key)
        self._ended.pop(key, None)
        self._ended[key] = entry.timeline.fill(replace(entry.account, ended=entry.account.seen, **end._asdict()))
        drop_oldest(self._ended, MAX_ENDED)
        return self._ended[key]

    def close(self) -> list[Account]:
        """For a watcher that ends with its jobs."""
        return [self._end(key, entry.unseen_end) for key, entry in list(self._open.items())]


def _prefix(snapshot: Snapshot) -> str:
    return f"{snapshot.frame.boot_id[:8]}-"


def _reaches_back(verdict: Verdict) -> bool:
    """Any pause looks like a slowdown just after it ends, so a slowdown counts only once its alert fires."""
    if verdict.phase in DEGRADED:
        return verdict.alert is not None
    return verdict.phase not in (Phase.TRAINING, Phase.STARTING)


def _continues(account: Account, earlier: Account, has_resumed: bool) -> bool:
    """A person who starts a command again from its first step may have edited the script, so that is a new run."""
    follows = -5 <= account.started - earlier.seen <= RESTART_SECONDS
    if not follows or (earlier.user, earlier.name) != (account.user, account.name):
        return False
    same_command = earlier.command_digest == account.command_digest != ""
    if has_resumed:
        return same_command or earlier.run == account.run != ""
    return same_command and earlier.restarter_key == account.restarter_key != ""


def _use(job: JobView, run: RunView, causes: Mapping[Alert | None, str], redone_until_step: int) -> Use:
    """`causes` are those of its open alerts. Time is lost only where something shows why."""
    verdict = job.verdict
    cause = causes.get(verdict.alert, "unknown")
    busy = job.activity.busiest_gpu_ratio
    if verdict.phase is Phase.TRAINING and 0 < (run.step or 0) <= redone_until_step:
        return Use(Share.REPEATED)
    if verdict.alert is Alert.STALLED and verdict.phase is not Phase.TRAINING and not verdict.timeout.doubt:
        return Use(Share.STALLED, cause)
    if job.reading.hidden and job.state is None:
        return UNSEEN
    if verdict.phase in IDLE:
        return Use(Share.IDLE) if job.held_gpus and busy <= tuning.IDLE_GPU_RATIO else _UNEXPLAINED_REST
    if Alert.NOT_FINITE in causes:
        return Use(Share.DIVERGED)
    if Alert.GPU_IDLE in causes:
        return Use(Share.IDLE)
    if verdict.slow_seconds and verdict.alert:
        share = Share.INPUT_WAIT if verdict.phase is Phase.INPUT_BOUND else Share.SLOWED
        return Use(share, cause, round(job.slowed_ratio, 2))
    if verdict.phase is Phase.OTHER_WORK:
        is_unreadable = isinstance(run.steps_per_second, Missing) and job.state is RunState.RUNNING
        return UNSEEN if run.step is None or is_unreadable else Use(Share.OTHER_WORK)
    if verdict.phase is Phase.STARTING and run.step is None:
        return Use(Share.STARTUP) if run is not NO_LOG or verdict.seconds < 600 else UNSEEN
    # The host may wait for its input while the GPU still has work.
    waited = round(min(known_or(run.input_wait_ratio, 0), 1 - busy), 1)
    return Use(Share.INPUT_WAIT, _MEASURED_WAIT, waited) if waited > 0 else Use(Share.TRAINING)
