"""Adds the stored accounts up, for `report` and the page. The field names are public."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from tfwatchd.core.accounts.account import Outcome

LISTED = 20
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
    "idle": "End jobs that hold GPUs without using them, and do CPU work in jobs without a GPU.",
    "repeated": "Save checkpoints more often, and resume from the last one.",
    "diverged": "Stop a job as soon as its loss is not finite. A command can do that on LossNotFinite.",
    "slowed": "Look at these jobs with tfwatchd stacks while they are slow.",
    "straggler": "Even out the work of the ranks, and check the slowest rank's GPU.",
    "gpu_contention": "Give each job a GPU of its own.",
    "gpu_throttled": "Check the cooling and the power supply of these GPUs.",
    "suspended": "End jobs instead of suspending them, since a suspended job keeps its GPUs.",
    **dict.fromkeys(("cpu_quota", "cpu_affinity", "cpu_contention"), _CPUS),
    **dict.fromkeys(("swapping", "cache_thrash"), _MEMORY),
}


@dataclass
class _Sum:
    jobs: int = 0
    held: float = 0  # GPU-seconds
    lost: float = 0

    def add(self, held: float, lost: float) -> None:
        self.jobs += 1
        self.held += held
        self.lost += lost

    def figures(self) -> dict[str, float]:
        return {"jobs": self.jobs, "gpu_seconds": round(self.held, 1), "lost_gpu_seconds": round(self.lost, 1)}


def _worst_first(name: str, sums: Mapping[str, _Sum]) -> list[dict[str, Any]]:
    keys = sorted(sums, key=lambda key: (sums[key].lost, sums[key].held), reverse=True)
    return [{name: key, **sums[key].figures()} for key in keys]


def of(
    bodies: Iterable[str], since: float, now: float, by: str, price: float, limit: int | None
) -> tuple[dict[str, Any], list[str]]:
    """The document without its jobs, and the worst `limit` of those as JSON."""
    shares: dict[str, float] = defaultdict(float)
    causes: dict[str, _Sum] = defaultdict(_Sum)
    users: dict[str, _Sum] = defaultdict(_Sum)
    total = _Sum()
    jobs: list[tuple[float, float, str]] = []
    for body in bodies:
        try:
            job = json.loads(body)
            held = job["gpu_seconds"] + 0.0  # fails unless it is a number
            lost = sum(job["lost_gpu_seconds"].values(), 0.0)
            users[job["user"]].add(held, lost)
        except (ValueError, LookupError, TypeError, AttributeError):
            continue  # a damaged row costs only itself
        total.add(held, lost)
        for share, seconds in job["gpu_seconds_by_share"].items():
            shares[share] += seconds
        for cause, seconds in job["lost_gpu_seconds"].items():
            causes[cause].add(held, seconds)
        if job["ended"] is None and now - job["seen"] > ABANDONED_SECONDS:
            jobs.append((lost, held, json.dumps(job | {"ended": job["seen"], "outcome": Outcome.UNKNOWN})))
        else:
            jobs.append((lost, held, body))
        if limit and len(jobs) > 50 * limit:
            jobs = heapq.nlargest(limit, jobs)
    by_cause = _worst_first("cause", causes)
    worst = next(iter(by_cause), None)
    document = {
        "since": since,
        "time": now,
        "by": by,
        "gpu_hour_price": price or None,
        "total": total.figures(),
        "gpu_seconds_by_share": {name: round(seconds, 1) for name, seconds in shares.items()},
        "best_change": worst and {**worst, "advice": _CHANGES.get(worst["cause"], _HANGS)},
        "users": _worst_first("user", users),
        "causes": by_cause,
    }
    jobs.sort(key=itemgetter(0, 1), reverse=True)
    return document, [body for *_, body in jobs[:limit]]


def with_the_worst(document: Mapping[str, Any], jobs: Sequence[str]) -> dict[str, Any]:
    return {**document, "jobs": list(map(json.loads, jobs[:LISTED]))}
