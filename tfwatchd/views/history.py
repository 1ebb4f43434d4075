"""The last hour of each job's figures, for charts."""

import math
from array import array
from collections.abc import Mapping
from typing import Any

from tfwatchd.core.frame.missing import known
from tfwatchd.core.snapshot import RunState, Snapshot
from tfwatchd.views.verdicts import Subject, subjects

MAX_POINTS = 1200
MAX_SUBJECTS = 300
FIGURES = (
    *("steps_per_second", "queue_fill_ratio", "input_wait_ratio"),
    *("gpu_utilization_ratio", "swap_in_bytes_per_second", "cpu_cores"),
)
_OVER = (RunState.FINISHED, RunState.ENDED, RunState.DIED)


def moment(subject: Subject | None, wall_time: float) -> dict[str, Any]:
    """One tick's figures. Of several GPUs the idlest counts, and of several queues the one nearest the model."""
    run, now = subject.run if subject else None, subject.job.activity if subject and subject.job else None
    return {
        "time": wall_time,
        "state": subject.state.value if subject and subject.state else None,
        "step": run.step if run else None,
        "steps_per_second": known(run.steps_per_second) if run else None,
        "queue_fill_ratio": run.last_queue_fill_ratio if run else None,
        "input_wait_ratio": known(run.input_wait_ratio) if run else None,
        "gpu_utilization_ratio": _utilization(subject),
        "swap_in_bytes_per_second": known(now.swap_in_bytes_per_second) if now else None,
        "cpu_cores": known(now.cpu_cores) if now else None,
        "major_faults_per_second": known(now.major_faults_per_second) if now else None,
    }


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

    def rates(self, points: int) -> dict[str, list[float | None]]:
        return {key: self.of(key, points, FIGURES[:1])[FIGURES[0]] for key in self._kept}
