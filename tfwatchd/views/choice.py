"""What JOB means on a command line."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.core.errors import BadSettings

MAX_SUGGESTED = 8


def matching(jobs: Sequence[Mapping[str, Any]], wanted: str, path: str) -> list[Mapping[str, Any]]:
    """Those whose pid or run that is, or else those with that in their name or their run."""
    exact = [job for job in jobs if wanted == str(job["pid"]) or job["run"] == path]
    return exact or [job for job in jobs if wanted.lower() in f"{job['name']}\n{job['run']}".lower()]


def job(jobs: Sequence[Mapping[str, Any]], wanted: str, path: str = "") -> Mapping[str, Any]:
    found = matching(jobs, wanted, path or os.path.abspath(wanted))
    if len(found) == 1:
        return found[0]
    problem = f"{len(found)} jobs match {wanted!r}" if found else f"no job matches {wanted!r}"
    candidates = found or jobs
    names = [f"{job['name']} (pid {job['pid']})" for job in candidates if job["pid"]]
    examples = f", such as that of {', '.join(names[:MAX_SUGGESTED])}" if names else ""
    raise BadSettings(f"{problem}; give a pid{examples}")
