"""Remembers when a command ran for each job, so that it can be held to its cooldown and its limit."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfwatchd.notify.notice import Notice
from tfwatchd.notify.receiver import Caution

MEMORY_SECONDS = 86400
_SCHEDULERS = ("slurm_job", "pod", "pod_uid", "container", "unit")


class Runs(NamedTuple):
    wall_times: tuple[float, ...]


def trusted_labels(labels: Mapping[str, str]) -> list[str]:
    """Those that the job's owner cannot have chosen."""
    doubted = labels.get("unverified", "").split(",")
    return [name for name in ("host", "user", "pid", *_SCHEDULERS) if name in labels and name not in doubted]


def _job(notice: Notice) -> str:
    """What stays the same when the job is restarted. A pod's name and a run's folder do not."""
    labels = notice.labels
    trusted = trusted_labels(notice.labels)
    name = next((f"{label} {labels[label]}" for label in ("slurm_job", "unit") if label in trusted), labels.get("name"))
    return f"{labels.get('user', '')}/{name or labels['run'] or labels.get('uuid', '')}"


class Cooldown:
    def __init__(self, kept: Mapping[str, Runs], store: Callable[[str, Runs | None], None]) -> None:
        self._runs = dict(kept)
        self._store = store

    def _times(self, notice: Notice, wall_time: float) -> tuple[float, ...]:
        times = self._runs.get(_job(notice), Runs(())).wall_times
        return tuple(ran for ran in times if wall_time - ran < MEMORY_SECONDS)

    def seconds_until(self, notice: Notice, caution: Caution, wall_time: float) -> float:
        cooled = max(self._times(notice, wall_time), default=0) + caution.cooldown_seconds
        return max(notice.started_wall_time + caution.delay_seconds, cooled) - wall_time

    def refusal(self, notice: Notice, caution: Caution, wall_time: float) -> str:
        if caution.first_host_only and not notice.about.leads:
            return "the host with the job's first rank acts for it"
        count = len(self._times(notice, wall_time))
        return f"it has reached max_runs, which is {count}, for this job" if count >= caution.max_runs else ""

    def note(self, notice: Notice, wall_time: float) -> None:
        job = _job(notice)
        self._runs[job] = Runs((*self._times(notice, wall_time)[-999:], wall_time))
        self._store(job, self._runs[job])
        for other, runs in list(self._runs.items()):
            if wall_time - runs.wall_times[-1] >= MEMORY_SECONDS:
                del self._runs[other]
                self._store(other, None)
