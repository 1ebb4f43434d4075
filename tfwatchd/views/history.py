"""The last hour of each job's figures, for charts."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

from tfwatchd.core.frame import Role
from tfwatchd.core.frame.missing import known
from tfwatchd.core.snapshot import RunState, RunView, Snapshot
from tfwatchd.views.verdicts import Subject, subjects

MAX_POINTS = 1200
MAX_SUBJECTS = 300
LATE_POINTS = 30  # the most that the judge may be behind
FIGURES = (
    *("steps_per_second", "queue_fill_ratio", "input_wait_ratio"),
    *("gpu_utilization_ratio", "swap_in_bytes_per_second", "cpu_cores", "loss"),
)
_OVER = (RunState.FINISHED, RunState.ENDED, RunState.DIED)
_LOGGED = ("queue_fill_ratio", "input_wait_ratio", "loss")
_OF_INPUT = (Role.QUEUE_FILL, Role.INPUT_WAIT_RATIO, Role.BLOCKED_SECONDS)


def moment(subject: Subject | None, wall_time: float) -> dict[str, Any]:
    """One tick's figures. Of several GPUs the idlest counts, and of several queues the one nearest the model."""
    run, now = subject.run if subject else None, subject.job.activity if subject and subject.job else None
    # A log's last values are no readings of the time after its job has stopped.
    logged = run if run and run.state not in _OVER and stopped_at(subject, wall_time) == math.inf else None
    fed = logged or (run if run and run.state not in _OVER and _reports_its_input(run) else None)
    return {
        "time": wall_time,
        "state": subject.state.value if subject and subject.state else None,
        "step": run.step if run else None,
        "steps_per_second": known(run.steps_per_second) if run else None,
        "queue_fill_ratio": fed.last_queue_fill_ratio if fed else None,
        "input_wait_ratio": known(fed.input_wait_ratio) if fed else None,
        "gpu_utilization_ratio": _utilization(subject),
        "swap_in_bytes_per_second": known(now.swap_in_bytes_per_second) if now else None,
        "cpu_cores": known(now.cpu_cores) if now else None,
        "major_faults_per_second": known(now.major_faults_per_second) if now else None,
        "loss": _loss(logged) if logged else None,
    }


def stopped_at(subject: Subject | None, wall_time: float) -> float:
    """Infinite while it works. The judge needs a few samples to see that a job has stopped, and then knows when."""
    _, run, job = subject or ("", None, None)
    if run and job and job.verdict.idle_seconds and run.steps_per_second == 0:
        return max(wall_time - job.verdict.idle_seconds, run.advanced_wall_time or 0)
    return math.inf


def corrections(now: Mapping[str, Any]) -> dict[str, Any]:
    """For the moments since it stopped, which repeated what it had last logged."""
    return {"steps_per_second": 0.0} | {name: None for name in _LOGGED if now[name] is None}


def _reports_its_input(run: RunView) -> bool:
    """A probe goes on logging while no step is made."""
    since = run.advanced_wall_time or 0
    return any(each.meaning.role in _OF_INPUT and each.last.wall_time > since + 1 for each in run.tracks.values())


def _loss(run: RunView) -> float | None:
    """Of several, the shortest name is the total."""
    tags = [tag for tag, each in run.tracks.items() if each.meaning.role is Role.LOSS and not each.meaning.evaluation]
    value = run.tracks[min(tags, key=lambda tag: (len(tag), tag))].last.value if tags else math.nan
    return value if math.isfinite(value) else None


def _utilization(subject: Subject | None) -> float | None:
    if subject is None or subject.job is None or subject.job.activity is None:
        return None
    # One process that holds several GPUs often uses just one.
    choose = min if subject.job.reading.ranks else max
    return choose(subject.job.activity.gpu_utilization_ratio.values(), default=None)


class History:
    """One thread adds and others read, so a subject's arrays are replaced, never changed."""

    def __init__(self) -> None:
        self._kept: Mapping[str, tuple[array[float], array[float]]] = {}  # times, and their rows of figures

    def add(self, snapshot: Snapshot) -> None:
        kept: dict[str, tuple[array[float], array[float]]] = {}
        for subject in sorted(subjects(snapshot), key=lambda each: each.job is None):
            before = self._kept.get(subject.key)
            if len(kept) >= MAX_SUBJECTS or (subject.state in _OVER and not before):
                continue
            times, rows = before or (array("d"), array("f"))
            if subject.state not in _OVER:
                now = moment(subject, snapshot.frame.wall_time)
                row = array("f", (math.nan if now[name] is None else now[name] for name in FIGURES))
                times = times[1 - MAX_POINTS :] + array("d", [now["time"]])
                rows = rows[(1 - MAX_POINTS) * len(FIGURES) :] + row
                for at in range(bisect_right(times, stopped_at(subject, now["time"])), len(times))[-LATE_POINTS:]:
                    for column in map(FIGURES.index, corrections(now)):
                        rows[at * len(FIGURES) + column] = row[column]
            kept[subject.key] = times, rows
        self._kept = kept

    def of(
        self, key: str, points: int = MAX_POINTS, figures: tuple[str, ...] = FIGURES
    ) -> dict[str, list[float | None]]:
        times, rows = self._kept.get(key) or (array("d"), array("f"))
        found: dict[str, list[float | None]] = {"time": [round(each, 1) for each in times[-points:]]}
        for name in figures:
            values = rows[FIGURES.index(name) :: len(FIGURES)][-points:]
            found[name] = [float(f"{each:.4g}") if math.isfinite(each) else None for each in values]
        return found

    def between(self, key: str, start: float, end: float) -> dict[str, list[float | None]]:
        found = self.of(key)
        kept = [at for at, time in enumerate(found["time"]) if time and start <= time <= end]
        return {name: [values[at] for at in kept] for name, values in found.items()}

    def rates(self, points: int) -> dict[str, list[float | None]]:
        return {key: self.of(key, points, FIGURES[:1])[FIGURES[0]] for key in self._kept}
