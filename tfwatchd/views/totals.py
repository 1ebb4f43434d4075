"""Adds the stored accounts up, for `report` and the page. The field names are public."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from operator import itemgetter
from typing import Any

from tfwatchd.core.accounts import sums
from tfwatchd.core.accounts.account import Outcome

LISTED = 20
FIGURES = ("lost_gpu_seconds", "lost_seconds", "gpu_seconds", "seconds")  # in the order that ranks the worst first
# An account is stored every 30 s while its job runs.
ABANDONED_SECONDS = 600
_HANGS = "Run these jobs with tfwatchd exec --restarts, or let a command restart them, so that a hang costs minutes."
_CPUS = "Give these jobs more CPUs of their own."
_MEMORY = "Give these jobs more memory, or shrink their buffers."
_CHANGES = {
    "input_wait": "Give the loaders more workers, or prepare the data once before training.",
    "slow_preprocessing": "Give the loaders more workers, or preprocess once and cache the result.",
    "slow_storage": "Copy the data to a local SSD, or pack small files into shards.",
    "storage_hang": "Repair the file system that hangs, or keep data on local disks.",
    "idle": "See what these jobs wait for with tfwatchd explain, and end those that no longer need their GPUs.",
    "repeated": "Save checkpoints more often, and resume from the last one.",
    "diverged": "Stop a job as soon as its loss is not finite. A command can do that on LossNotFinite.",
    "slowed": "Look at these jobs with tfwatchd stacks while they are slow.",
    "straggler": "Even out the work of the ranks, and check the slowest rank's GPU.",
    "gpu_contention": "Give each job a GPU of its own.",
    "gpu_throttled": "Check the cooling and the power supply of these GPUs.",
    "suspended": "End jobs instead of suspending them, since a suspended job keeps its memory and its GPUs.",
    **dict.fromkeys(("cpu_quota", "cpu_affinity", "cpu_contention"), _CPUS),
    **dict.fromkeys(("swapping", "cache_thrash"), _MEMORY),
}


@dataclass(slots=True)
class _Sum:
    jobs: int = 0
    gpu_seconds: float = 0
    lost_gpu_seconds: float = 0
    seconds: float = 0
    lost_seconds: float = 0

    def add(self, lost_gpu_seconds: float, lost_seconds: float, gpu_seconds: float, seconds: float) -> None:
        self.jobs += 1
        self.gpu_seconds += gpu_seconds
        self.lost_gpu_seconds += lost_gpu_seconds
        self.seconds += seconds
        self.lost_seconds += lost_seconds

    def figures(self) -> dict[str, float]:
        return {name: round(value, 1) for name, value in asdict(self).items()}


def _worst_first(name: str, by_key: Mapping[str, _Sum]) -> list[dict[str, Any]]:
    groups = [{name: key, **group.figures()} for key, group in by_key.items()]
    return sorted(groups, key=itemgetter(*FIGURES), reverse=True)


def figures_of(job: Mapping[str, Any]) -> tuple[float, float, float, float]:
    """In the order of `FIGURES`. It fails unless they are numbers."""
    lost_gpu_seconds = sum(job["lost_gpu_seconds"].values(), 0.0)
    lost_seconds = sum(job["lost_seconds"].values(), 0.0)
    return lost_gpu_seconds, lost_seconds, job["gpu_seconds"] + 0.0, sum(job["seconds_by_share"].values(), 0.0)


def _in_the_period(stored: Mapping[str, Any], since: float, now: float) -> Mapping[str, Any]:
    job = {**stored, "lost_seconds": sums.lost_seconds(stored)}
    if job["started"] < since:
        parts = sums.last(sums.parts_of(job), job["seen"] - since)
        job |= sums.fields(parts) | {"parts": parts}
    if job["ended"] is None and now - job["seen"] > ABANDONED_SECONDS:
        job |= {"ended": job["seen"], "outcome": Outcome.UNKNOWN}
    return job


def of(
    bodies: Iterable[str], since: float, now: float, by: str, price: float, limit: int
) -> tuple[dict[str, Any], list[str]]:
    """The document without its jobs, and the worst `limit` of those as JSON."""
    shares: dict[str, float] = defaultdict(float)
    causes: dict[str, _Sum] = defaultdict(_Sum)
    users: dict[str, _Sum] = defaultdict(_Sum)
    total = _Sum()
    with_no_gpu = _Sum()
    jobs: list[tuple[tuple[float, ...], str]] = []
    for body in bodies:
        try:
            stored = json.loads(body)
            job = _in_the_period(stored, since, now)
            figures = figures_of(job)
            users[job["user"]].add(*figures)
        except (ValueError, LookupError, TypeError, AttributeError):
            continue  # a damaged row costs only itself
        total.add(*figures)
        if not job["gpu_seconds"]:
            with_no_gpu.add(*figures)
        for share, seconds in job["gpu_seconds_by_share"].items():
            shares[share] += seconds
        for cause in job["lost_seconds"] | job["lost_gpu_seconds"]:
            causes[cause].add(job["lost_gpu_seconds"].get(cause, 0), job["lost_seconds"].get(cause, 0), *figures[2:])
        jobs.append((figures, body if job == stored else json.dumps(job)))
        if len(jobs) > 50 * limit:
            jobs = heapq.nlargest(limit, jobs)
    by_cause = _worst_first("cause", causes)
    worst = next(iter(by_cause), None)
    document = {
        "since": since,
        "time": now,
        "by": by,
        "gpu_hour_price": price or None,
        "total": total.figures(),
        "with_no_gpu": with_no_gpu.figures(),
        "gpu_seconds_by_share": {name: round(seconds, 1) for name, seconds in shares.items()},
        "best_change": worst and {**worst, "advice": _CHANGES.get(worst["cause"], _HANGS)},
        "users": _worst_first("user", users),
        "causes": by_cause,
    }
    return document, [body for _, body in heapq.nlargest(limit, jobs)]


def with_jobs(document: Mapping[str, Any], jobs: Sequence[str]) -> dict[str, Any]:
    """For anyone to read. A command's digest would show them which jobs have the same arguments."""
    return {**document, "jobs": [json.loads(job) | {"command_digest": ""} for job in jobs]}
