"""Merges the documents of several hosts. It holds no wording, and its field names are public."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from tfwatchd.core.accounts import sums
from tfwatchd.core.accounts.account import Sums
from tfwatchd.core.judge.verdict import OTHER_HOSTS
from tfwatchd.core.snapshot import RunState
from tfwatchd.views import totals
from tfwatchd.views.verdicts import LEVELS

Row = dict[str, Any]
_LISTS = ("alerts", "rows", "verdicts", "runs", "jobs", "gpus", "advice", "silences")
_STATES = (*RunState, "unknown")
# A job in one of these holds up its other hosts, even before they are seen to wait. One that is slow may be a victim.
_HOLDING = (RunState.STALLED, RunState.STARVED)
# The first of these that any host has is the whole job's.
_OUTCOMES = ("running", "stalled", "died", "diverged", "stopped", "finished", "unknown")


class Answer(NamedTuple):
    host: str  # as the user named it, since a daemon can claim any name
    document: Mapping[str, Any] = {}
    problem: str = ""


def hosts(answers: Iterable[Answer]) -> list[Row]:
    return [
        {
            "host": host,
            "up": not problem,
            "problem": problem,
            "hostname": document.get("hostname"),
            "version": document.get("version"),
            "time": document.get("time"),
        }
        for host, document, problem in answers
    ]


def _rows(answers: Iterable[Answer], name: str) -> list[Row]:
    return [
        {**row, "host": host, "hostname": document.get("hostname")}
        for host, document, _ in answers
        for row in document.get(name, ())
    ]


def _by_job(rows: Iterable[Row]) -> list[list[Row]]:
    """Any job can name any group, and later jobs use its address again. So the user and the time must fit too."""
    jobs: list[list[Row]] = []
    newest: dict[tuple[Any, str], list[Row]] = {}
    until: dict[tuple[Any, str], float] = defaultdict(lambda: -math.inf)
    for row in sorted(rows, key=lambda row: row["started"] or 0):
        group = row.get("group")  # older accounts have none
        key = group, row["user"]
        if not group or row["started"] > until[key]:
            newest[key] = []
            jobs.append(newest[key])
        newest[key].append(row)
        until[key] = max(until[key], row["ended"] or math.inf)
    return jobs


def step_of(row: Row) -> float:
    """Often only one host of a job logs its steps."""
    return float(row["step"] or 0)


def _names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(map(itemgetter("host"), rows)))


def status(answers: Sequence[Answer], now: float) -> Row:
    merged = {name: _rows(answers, name) for name in _LISTS}
    merged["alerts"].sort(key=lambda alert: LEVELS.index(alert["severity"]))
    entries = map(_entry, _by_job(merged["verdicts"]))
    merged["verdicts"] = sorted(entries, key=lambda entry: (LEVELS.index(entry["level"]), entry["title"]))
    problems = defaultdict(list)  # hosts that are set up alike have the same
    for host, document, _ in answers:
        for problem in document.get("problems", ()):
            problems[problem].append(host)
    return {"time": now, "hosts": hosts(answers), **merged, "problems": problems}


def _suspicion(verdict: Row) -> tuple[bool, int, int]:
    """The lowest is the likeliest to hold the job up."""
    return verdict["waits_for"] == OTHER_HOSTS, LEVELS.index(verdict["level"]), _STATES.index(verdict["state"])


def _entry(verdicts: list[Row]) -> Row:
    """The verdict of the host that matters most, with those of all hosts as its `parts`."""
    parts = sorted(verdicts, key=_suspicion)
    lead = parts[0]
    waiting = [part for part in parts if part["waits_for"] == OTHER_HOSTS]
    others = parts[: len(parts) - len(waiting)]
    suspects = [part for part in others if _suspicion(part) == _suspicion(lead)]
    is_held_up = suspects != parts and (waiting or lead["state"] in _HOLDING)
    return lead | {
        "level": min(map(itemgetter("level"), parts), key=LEVELS.index),
        "incidents": list(chain.from_iterable(map(itemgetter("incidents"), parts))),
        "hosts": _names(parts),
        "waiting": _names(waiting),
        "held_up_by": _names(suspects) if is_held_up else [],
        "parts": parts,
    }


def report(answers: Sequence[Answer], since: float, now: float, by: str, price: float) -> tuple[Row, list[str]]:
    """As `totals.of`."""
    # A host may be listed under two names, or run two daemons.
    once = {(job["hostname"], job["id"], job["started"]): job for job in _rows(answers, "jobs")}
    bodies = list(map(json.dumps, map(_account, _by_job(once.values()))))
    # Each host has cut its jobs to the period already, by its own clock.
    document, jobs = totals.of(bodies, -math.inf, -math.inf, by, price, len(bodies))
    return document | {"since": since, "time": now, "hosts": hosts(answers)}, jobs


def _gpu_sums(account: Row) -> Sums:
    return Sums({}, account["gpu_seconds_by_share"], {}, account["lost_gpu_seconds"])


def _account(parts: list[Row]) -> Row:
    """GPU time adds up. Time on the clock does not, so it is that of the host that lost most."""
    parts.sort(key=totals.figures_of, reverse=True)
    parts.sort(key=lambda part: _OUTCOMES.index(part["outcome"]))
    added = sums.fields(map(_gpu_sums, parts))
    logger = max(parts, key=step_of)
    whole = parts[0] | {
        "hosts": _names(parts),
        "run": logger["run"],
        "step": logger["step"],
        "started": min(map(float, map(itemgetter("started"), parts))),
        "seen": max(map(float, map(itemgetter("seen"), parts))),
        "gpu_seconds": added["gpu_seconds"],
        "gpu_seconds_by_share": added["gpu_seconds_by_share"],
        "lost_gpu_seconds": added["lost_gpu_seconds"],
    }
    whole.pop("parts", None)  # they would be one host's
    return whole
