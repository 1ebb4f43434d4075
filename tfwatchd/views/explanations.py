"""What each job is doing, the checks behind that, and when an alert would fire. The field names are public."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tfwatchd.core.history.progress import STACK
from tfwatchd.core.incidents import Finding
from tfwatchd.core.judge.case import title
from tfwatchd.core.judge.check import Check
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import duration, number, size
from tfwatchd.views.strict_json import strict
from tfwatchd.views.text import show, table

_SHOWN: Mapping[str, Callable[[float], str]] = {
    "cores": lambda cores: f"{number(cores) if cores >= 1e-4 else 0} cores",
    "ratio": "{:.0%}".format,
    "seconds": lambda seconds: f"{number(seconds)} s" if seconds < 10 else duration(seconds),
    "bytes_per_second": lambda count: f"{size(count)}/s",
    "per_second": lambda count: f"{number(count)}/s",
}


def document(snapshot: Snapshot) -> dict[str, Any]:
    firing: dict[str, list[Finding]] = defaultdict(list)
    for incident in snapshot.incidents:
        firing[incident.finding.about.job_key or incident.finding.run].append(incident.current)
    jobs = [
        {"pid": job.reading.pid, "run": job.run, "name": job.reading.name, "job_key": job.reading.key}
        | _entry(title(job.reading, job.run), job.verdict, firing[job.reading.key], job.step_source)
        for job in snapshot.jobs
    ]
    jobs += [
        {"pid": None, "run": path, "name": "", "job_key": None} | _entry(path, verdict, firing[path], None)
        for path, verdict in snapshot.run_verdicts.items()
    ]
    return dict(strict({"time": snapshot.frame.wall_time, "jobs": jobs}))


def _entry(called: str, verdict: Verdict, firing: Iterable[Finding], step_source: str | None) -> dict[str, Any]:
    seconds, reason, waits_for, doubt = verdict.timeout
    doing = f"{verdict.phase.value.replace('_', ' ')} for {duration(verdict.seconds)}"
    doing += f", by rule {verdict.rule}" if verdict.rule else ""
    doing += f", and may be waiting for {waits_for}" if waits_for else ""
    others = "".join(f" {other.alert} fires: {other.evidence}" for other in firing if other.alert is not verdict.alert)
    if verdict.alert:
        outlook = f"{verdict.alert} fires until it trains as usual again"
    elif math.isinf(seconds):
        outlook = f"No alert {'about its pace ' if others else ''}is due: {reason}"
    else:
        outlook = f"{verdict.next_alert} at {duration(seconds)} ({reason}){', as a warning' if doubt else ''}"
    return {
        "title": called,
        "step_source": step_source,
        "rule": verdict.rule,
        "phase": verdict.phase.value,
        "phase_seconds": verdict.seconds,
        "alert": verdict.alert,
        "alert_after_seconds": _finite(seconds),
        "reason": reason,
        "sentence": f"{doing}. {outlook}.{others}",
        "checks": list(map(_check, verdict.checks.values())),
    }


def _check(check: Check) -> dict[str, Any]:
    measure = check.measure
    figures = {"value": _finite(check.value), "usual": _finite(check.usual), "limit": _finite(check.limit)}
    form = _SHOWN[measure.unit]
    limit = show(figures["limit"], lambda figure: f"{measure.sign} {form(figure)}")
    shown = [show(figures["value"], form), show(figures["usual"], form), limit]
    return {"name": measure.name, **figures, "result": check.result, "unit": measure.unit, "shown": shown}


def _finite(figure: float | None) -> float | None:
    return figure if figure is not None and math.isfinite(figure) else None


def lines(jobs: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for position, job in enumerate(jobs):
        if position:
            yield ""
        yield f"{job['title']}: {job['sentence']}"
        if job["step_source"] == STACK:
            yield "  It has no log, so its step is the counter of its training loop, sampled from its stack."
        if rows := [[check["name"], *check["shown"], check["result"]] for check in job["checks"]]:
            for line in table([["check", "now", "usual", "limit", "result"], *rows], range(4)):
                yield f"  {line}"
