"""The words for several hosts. They make a merged document one that the screens of a single host can show."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.views import rows
from tfwatchd.views.fleet import Row, step_of
from tfwatchd.views.text import count

_KEYS = ("key", "job_key")
_TIMES = ("started", "ended", "last_step_time", "silenced_until")
_PROGRESS = ("step", "loss", "left", "done_ratio")
_NO_ANSWER: Row = {
    **dict.fromkeys(("job_key", "user", "pid", "started", "ended", "last_step_time", "silenced_until")),
    **dict.fromkeys(_PROGRESS, ""),
    "name": "(no answer)",
    "level": "critical",
    "word": "unknown",
    "live": False,
    "run": "",
    "notes": [],
    "incidents": [],
}


def place(hosts: Sequence[str]) -> str:
    return f"{hosts[0]} +{len(hosts) - 1}".removesuffix(" +0")


def missing(hosts: Sequence[Row]) -> list[str]:
    """A sentence on those that gave no answer, if any."""
    reasons = [f"{host['host']} {host['problem']}" for host in hosts if not host["up"]]
    return [f"This leaves out {len(reasons)} of {count(len(hosts), 'host')}: {'. '.join(reasons)}."] if reasons else []


def key_on(host: str, key: str) -> str:
    """Paths and pids repeat from host to host."""
    return f"{host} {key}"


def as_status(fleet: Mapping[str, Any]) -> Row:
    clocks = {host["host"]: host["time"] for host in fleet["hosts"]}

    def local(row: Row) -> Row:
        """With keys that no other host has, and with its times on our clock."""
        ahead = fleet["time"] - clocks[row["host"]]
        keys = {name: key_on(row["host"], row[name]) for name in filter(row.get, _KEYS)}
        return row | keys | {name: row[name] + ahead for name in filter(row.get, _TIMES)}

    def told(row: Row) -> Row:
        return local(row) | {"summary": f"{row['host']}: {row['summary']}", "run": key_on(row["host"], row["run"])}

    by_key = {row["key"]: row for row in map(local, fleet["rows"])}
    steps = {run["key"]: step_of(run) for run in map(local, fleet["runs"])}
    jobs = []
    for entry in fleet["verdicts"]:
        keys = (key_on(part["host"], part["key"]) for part in entry["parts"])
        if parts := list(filter(None, map(by_key.get, keys))):
            logger = max(parts, key=lambda part: steps.get(part["key"], 0))
            jobs.append(parts[0] | {name: logger[name] for name in _PROGRESS} | _of_all_hosts(entry, parts))
    silent = [_no_answer(host) for host in fleet["hosts"] if not host["up"]]
    alerts = list(map(told, fleet["alerts"]))
    asked = len(fleet["hosts"])
    return {
        "hostname": f"{asked - len(silent)} of {count(asked, 'host')} answered",  # what the headline is about
        "headline": "Some jobs may be missing."
        if silent
        else rows.headline({"rows": jobs, "alerts": alerts})["headline"],
        "time": fleet["time"],
        "hosts": fleet["hosts"],
        "alerts": alerts,
        "advice": list(map(told, fleet["advice"])),
        "rows": rows.in_order(jobs + silent),
        "runs": list(map(local, fleet["runs"])),
        "jobs": list(map(local, fleet["jobs"])),
        "problems": [f"{place(hosts)}: {problem}" for problem, hosts in fleet["problems"].items()],
        "watching": "",
        "older_files": 0,
        "gpus": [],
        "host": None,
    }


def _of_all_hosts(entry: Row, parts: list[Row]) -> Row:
    hosts = len(entry["hosts"])
    notes = parts[0]["notes"]
    if entry["held_up_by"]:
        notes = [f"held up by {place(entry['held_up_by'])}", *notes]
    elif len(entry["waiting"]) == hosts > 1:
        notes = [f"all {hosts} hosts that answered are waiting", *notes]
    level = rows.in_order(parts)[0]["level"]
    return {"place": place(entry["hosts"]), "notes": notes, "level": level, "incidents": entry["incidents"]}


def _no_answer(host: Row) -> Row:
    return _NO_ANSWER | {"key": key_on(host["host"], ""), "place": host["host"], "state": host["problem"]}
