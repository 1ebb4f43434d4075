"""What JOB means on a command line."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.core.errors import BadSettings


def matching(jobs: Sequence[Mapping[str, Any]], wanted: str, path: str) -> list[Mapping[str, Any]]:
    """Those whose pid or run that is, or else those with that in their name or their run."""
    found = [each for each in jobs if wanted == str(each["pid"]) or each["run"] == path]
    return found or [each for each in jobs if wanted.lower() in f"{each.get('name', '')}\n{each['run']}".lower()]


def job(jobs: Sequence[Mapping[str, Any]], wanted: str, path: str = "") -> Mapping[str, Any]:
    found = matching(jobs, wanted, path or os.path.abspath(wanted))
    if len(found) != 1:
        known = [each for each in found or jobs if each["pid"]][:8]
        names = ", ".join(f"{each.get('name') or each.get('program', 'a job')} (pid {each['pid']})" for each in known)
        problem = f"{len(found)} jobs match {wanted!r}" if found else f"no job matches {wanted!r}"
        raise BadSettings(f"{problem}; give a pid" + (f", such as that of {names}" if names else ""))
    return found[0]
