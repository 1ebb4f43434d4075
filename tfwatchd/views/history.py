"""The last hour of each job's figures, for charts."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from tfwatchd.core.frame import Role
from tfwatchd.core.frame.missing import known
from tfwatchd.core.judge.verdict import IDLE, Phase
from tfwatchd.core.snapshot import OVER, JobView, RunView, Snapshot
from tfwatchd.views.subjects import Subject, subjects

MAX_POINTS = 1200
MAX_SUBJECTS = 300
ENDED_SECONDS = 86400  # a job keeps its charts for as long as its row
LATE_POINTS = 30  # the most that the judge may be behind
FIGURES = (
    *("steps_per_second", "queue_fill_ratio", "input_wait_ratio"),
    *("gpu_utilization_ratio", "swap_in_bytes_per_second", "cpu_cores", "loss", "loss_not_finite"),
)
_LOGGED = ("queue_fill_ratio", "input_wait_ratio", "loss", "loss_not_finite")
_WITHOUT_STEPS = IDLE | {Phase.OTHER_WORK}
_OF_INPUT = (Role.QUEUE_FILL, Role.INPUT_WAIT_RATIO, Role.BLOCKED_SECONDS)
_IN_A_MOMENT = ("state", "step", *FIGURES, "major_faults_per_second")


def moment(subject: Subject, wall_time: float) -> dict[str, Any]:
    """One tick's figures. Of several queues, the one nearest the model counts."""
    figures: dict[str, Any] = {"time": wall_time, **dict.fromkeys(_IN_A_MOMENT)}
    figures["state"] = subject.state
    figures |= _of_run(subject.run, has_stopped=stopped_at(subject, wall_time) < math.inf)
    if subject.job:
        figures |= _of_job(subject.job)
    return figures


def _of_run(run: RunView, has_stopped: bool) -> dict[str, Any]:
    """A log's last values are no readings of the time after its job has stopped."""
    figures: dict[str, Any] = {"step": run.step, "steps_per_second": known(run.steps_per_second)}
    if run.state in OVER:
        return figures
    if not has_stopped and run.loss is not None:
        figures |= {"loss": run.loss} if math.isfinite(run.loss) else {"loss_not_finite": 1}
    if not has_stopped or _reports_its_input(run):
        figures["queue_fill_ratio"] = run.last_queue_fill_ratio
        figures["input_wait_ratio"] = known(run.input_wait_ratio)
    return figures


def _of_job(job: JobView) -> dict[str, Any]:
    choose = min if job.reading.ranks else max
    return {
        "gpu_utilization_ratio": choose(job.activity.gpu_utilization_ratio.values(), default=None),
        "swap_in_bytes_per_second": known(job.activity.swap_in_bytes_per_second),
        "cpu_cores": known(job.activity.cpu_cores),
        "major_faults_per_second": known(job.activity.major_faults_per_second),
    }


def stopped_at(subject: Subject, wall_time: float) -> float:
    """Infinite while it trains. The judge needs a few samples to see that a job has stopped, and then knows when."""
    _, run, job, _ = subject
    if job and job.verdict.phase in _WITHOUT_STEPS and run.steps_per_second == 0:
        return max(wall_time - job.verdict.seconds, run.stepped_wall_time)
    return math.inf


def corrections(now: Mapping[str, Any]) -> dict[str, Any]:
    """For the moments since it stopped, which repeated what it had last logged."""
    return {"steps_per_second": 0.0} | {name: None for name in _LOGGED if now[name] is None}


def _reports_its_input(run: RunView) -> bool:
    """A probe goes on logging while no step is made."""
    since = run.stepped_wall_time
    return any(track.meaning.role in _OF_INPUT and track.last.wall_time > since + 1 for track in run.tracks.values())


_Series = Mapping[str, "array[float]"]  # "time", and as many values of each of FIGURES


class _Kept(NamedTuple):
    series: _Series
    job_key: str | None = None  # at its last point
    step: int | None = None


_EMPTY = _Kept({"time": array("d"), **dict.fromkeys(FIGURES, array("f"))})


def _followed(kept: _Kept, subject: Subject, wall_time: float) -> _Kept:
    """With no process to look at, only a new step is a reading."""
    if subject.job is None and subject.run.step == kept.step:
        return kept
    return _Kept(_extended(kept.series, subject, wall_time), subject.who.key or kept.job_key, subject.run.step)


def _extended(series: _Series, subject: Subject, wall_time: float) -> _Series:
    now = moment(subject, wall_time)
    longer = {}
    for name, values in series.items():
        longer[name] = values[1 - MAX_POINTS :]
        longer[name].append(math.nan if now[name] is None else now[name])
    times = longer["time"]
    first_stopped = bisect_right(times, stopped_at(subject, wall_time))
    for index in range(first_stopped, len(times))[-LATE_POINTS:]:
        for name in corrections(now):
            longer[name][index] = longer[name][-1]
    return longer


def _rounded(values: Iterable[float]) -> list[float | None]:
    return [float(f"{value:.4g}") if math.isfinite(value) else None for value in values]


class History:
    """One thread adds and others read, so a subject's arrays are replaced, never changed."""

    def __init__(self) -> None:
        self._kept: Mapping[str, _Kept] = {}

    def add(self, snapshot: Snapshot) -> None:
        kept: dict[str, _Kept] = {}
        replaced: dict[str, _Kept] = {}
        now = snapshot.frame.wall_time
        live = (subject for subject in subjects(snapshot).values() if subject.state not in OVER)
        for subject in sorted(live, key=lambda subject: subject.job is None)[:MAX_SUBJECTS]:
            before = self._kept.get(subject.key, _EMPTY)
            kept[subject.key] = _followed(before, subject, now)
            # A job that has ended goes by its own key once another has taken its run over.
            if before.job_key and before.job_key != kept[subject.key].job_key:
                replaced[before.job_key] = before
        for key, old in (*replaced.items(), *self._kept.items()):
            if len(kept) < MAX_SUBJECTS and now - max(old.series["time"][-1:], default=0) < ENDED_SECONDS:
                kept.setdefault(key, old)
        self._kept = kept

    def times(self, key: str) -> Sequence[float]:
        return self._kept.get(key, _EMPTY).series["time"]

    def of(self, key: str, points: int = MAX_POINTS) -> dict[str, list[Any]]:
        series = self._kept.get(key, _EMPTY).series
        figures = {name: _rounded(series[name][-points:]) for name in FIGURES}
        return {"time": [round(time, 1) for time in series["time"][-points:]], **figures}

    def between(self, key: str, start: float, end: float) -> dict[str, list[float | None]]:
        found = self.of(key)
        is_inside = [start <= time <= end for time in found["time"]]
        return {name: list(compress(values, is_inside)) for name, values in found.items()}

    def rates(self, points: int) -> dict[str, list[float | None]]:
        return {key: _rounded(kept.series["steps_per_second"][-points:]) for key, kept in self._kept.items()}
