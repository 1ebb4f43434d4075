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
    def who(self) -> Who:
        if account := self.account:
            return Who(account.job_key, account.name, account.user, account.pid, f"{account.run}/{account.log_name}")
        if self.job is None:
            return Who()
        job = self.job.reading
        return Who(job.key, job.shown_name, job.owner.user, job.pid, f"{self.run.path}/{job.log_name}")


def subjects(snapshot: Snapshot, ended: Sequence[Account] = ()) -> Mapping[str, Subject]:
    """By key. `ended` has the oldest first, and a run belongs to the last job that wrote it."""
    jobs: dict[str | None, JobView] = {job.reading.key: job for job in snapshot.jobs}
    found = {run.path: Subject(run.path, run, jobs.get(run.job_key)) for run in snapshot.runs}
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
