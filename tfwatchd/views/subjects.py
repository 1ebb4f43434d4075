"""The rows of every screen: each run, each job with none, and the jobs that ended in the last day."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfwatchd.core.accounts.account import Account, Outcome
from tfwatchd.core.snapshot import NO_LOG, OVER, JobView, RunState, RunView, Snapshot

_STATES = {Outcome.FINISHED: RunState.FINISHED, Outcome.DIED: RunState.DIED}


class Who(NamedTuple):
    """A job, whether it runs or has ended."""

    key: str | None = None
    name: str = ""
    user: str = ""
    pid: int | None = None
    places: str = ""  # its run's path, and then its log's name
    group: str = ""
    started: float | None = None
    ended: float | None = None
    waits_for: str = ""


class Subject(NamedTuple):
    key: str  # a run's path, or a job's key
    run: RunView = NO_LOG
    job: JobView | None = None
    account: Account | None = None  # of its job, once that has ended

    @property
    def state(self) -> RunState | None:
        if self.account:
            return _STATES.get(self.account.outcome, RunState.ENDED)
        if self.run is not NO_LOG:
            return self.run.state
        return self.job.state if self.job else None

    @property
    def is_over(self) -> bool:
        return self.job is None and self.state in OVER

    @property
    def is_a_side_run(self) -> bool:
        """Its job is judged by another run."""
        return self.job is not None and self.job.run != self.run.path

    @property
    def who(self) -> Who:
        if account := self.account:
            places = f"{account.run}/{account.log_name}"
            times = account.started, account.ended
            return Who(account.job_key, account.name, account.user, account.pid, places, account.group, *times)
        if self.job is None:
            return Who()
        job = self.job.reading
        places = f"{self.run.path}/{job.log_name}"
        who = Who(job.key, job.shown_name, job.owner.user, job.pid, places, job.owner.group, job.started_wall_time)
        return who._replace(waits_for=self.job.waits_for)


def subjects(snapshot: Snapshot, ended: Sequence[Account] = ()) -> Mapping[str, Subject]:
    """By key. `ended` has the oldest first, and a run belongs to the last job that wrote it."""
    jobs: dict[str | None, JobView] = {job.reading.key: job for job in snapshot.jobs}
    by_run = {job.run: job for job in snapshot.jobs}  # a job may run on after it has closed its log
    found = {run.path: Subject(run.path, run, jobs.get(run.job_key, by_run.get(run.path))) for run in snapshot.runs}
    found |= {job.reading.key: Subject(job.reading.key, job.progress, job) for job in snapshot.jobs if not job.run}
    for account in reversed(ended):
        holder = found.get(account.run)
        if holder and holder.state in OVER and holder.who.key is None:
            found[holder.key] = holder._replace(account=account)
        elif account.job_key not in jobs:  # else it was only out of sight
            run = _last_view(account, "" if holder else account.run)
            key = run.path or account.job_key
            found[key] = Subject(key, run, account=account)
    return found


def _last_view(account: Account, path: str) -> RunView:
    return RunView(
        path=path,
        state=_STATES.get(account.outcome, RunState.ENDED),
        step=account.step,
        job_key=account.job_key,
        unit=account.unit,
        total_steps=account.total_steps,
        loss=account.loss if account.not_finite_step is None else math.nan,
    )
