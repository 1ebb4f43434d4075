"""What each job is doing, the rule that applies, and when an alert would fire. The field names are public."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfwatchd.core.history.progress import STACK
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge import timers
from tfwatchd.core.judge.case import title
from tfwatchd.core.judge.check import LAST_STEP, RATE, Check
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.snapshot import JobView, Snapshot
from tfwatchd.core.text import duration, number, size
from tfwatchd.views import rows, verdicts
from tfwatchd.views.strict_json import strict
from tfwatchd.views.subjects import Subject
from tfwatchd.views.text import sentence, show

_RULES = {
    1: "it is idle, and a setting or a fact explains why",
    2: "it is stopped or frozen",
    3: "it seems to be waiting for a person or for another program",
    4: "it is idle, and seems to have finished training",
    5: "it is blocked in the middle of its work",
    6: "it is idle, but may only be sleeping or polling",
    7: "it looks busy, but gets no work done",
    8: "it makes steps, but waits for its input",
    9: "it makes steps, but much more slowly than usual",
    10: "it makes no training steps, as when a job starts up, evaluates or saves",
}
_SHOWN: Mapping[str, Callable[[float], str]] = {
    "cores": lambda cores: f"{number(cores) if cores >= 1e-4 else 0} cores",
    "ratio": "{:.0%}".format,
    "seconds": lambda seconds: f"{number(seconds)} s" if seconds < 10 else duration(seconds),
    "bytes_per_second": lambda count: f"{size(count)}/s",
    "per_second": lambda count: f"{number(count)}/s",
}


def document(snapshot: Snapshot) -> dict[str, Any]:
    now = snapshot.frame.wall_time
    firing: dict[str, list[Incident]] = defaultdict(list)
    for incident in verdicts.worst_first(snapshot.incidents):
        firing[incident.finding.about.job_key or incident.finding.run].append(incident)
    runs = {run.path: run for run in snapshot.runs}
    jobs = []
    for job in snapshot.jobs:
        reading = job.reading
        subject = Subject(job.run or reading.key, runs.get(job.run, job.progress), job)
        who = {"pid": reading.pid, "run": job.run, "name": reading.name, "job_key": reading.key}
        who |= {
            "title": title(reading, job.run),
            "step_source": job.step_source,
            "checks_age_seconds": job.verdict_age_seconds,
        }
        jobs.append(who | _entry(subject, job.verdict, firing[reading.key], now, job.ras_sentence))
    for path, verdict in snapshot.run_verdicts.items():
        who = {"pid": None, "run": path, "name": "", "job_key": None, "title": path}
        who |= {"step_source": None, "checks_age_seconds": 0}
        jobs.append(who | _entry(Subject(path, runs[path]), verdict, firing[path], now))
    return dict(strict({"time": now, "jobs": jobs}))


def _entry(subject: Subject, verdict: Verdict, firing: Sequence[Incident], now: float, ras: str = "") -> dict[str, Any]:
    level, _, state = rows.condition(subject, firing, False, now)
    sentences = [*_firing(verdict, firing), *_outlook(verdict, subject.job)]
    if ras:
        sentences.append(ras)
    return {
        "key": subject.key,
        "level": level,
        "state": state,
        "rule": verdict.rule,
        "phase": verdict.phase.value,
        "phase_seconds": verdict.seconds,
        "alert": verdict.alert,
        "alert_after_seconds": _finite(verdict.timeout.seconds),
        "reason": verdict.timeout.reason,
        "sentences": sentences,
        "sentence": " ".join(sentences),
        "checks": list(map(_check, verdict.checks.values())),
    }


def _firing(verdict: Verdict, firing: Iterable[Incident]) -> Iterator[str]:
    if verdict.alert:
        yield f"{verdict.alert} is firing, and resolves when the job trains as usual again."
    for incident in firing:
        if incident.finding.alert is not verdict.alert:
            yield f"{incident.finding.alert} is firing: {incident.current.evidence}"


def _outlook(verdict: Verdict, job: JobView | None) -> Iterator[str]:
    """It speaks only of stalls and slowdowns, since the other alerts have no timer."""
    if verdict.rule is None:
        yield "No rule about stalls or slowdowns applies now."
        yield _limits(job) if job else sentence(rows.NOT_VISIBLE)
        return
    phase = verdict.phase.replace("_", " ")
    yield f"Rule {verdict.rule} ({phase}) has applied for {duration(verdict.seconds)}: {_RULES[verdict.rule]}."
    seconds, reason, _, doubt = verdict.timeout
    alert = verdict.next_alert
    if math.isinf(seconds):
        yield f"This rule sets no time limit, because {reason}."
        return
    yield f"The time limit is {duration(seconds)} ({reason})."
    if verdict.alert and (alert is verdict.alert or alert is not Alert.STALLED):
        return  # only a stall takes the place of another alert
    if timers.due_alert(verdict):
        yield f"{alert} is held back while the job's stacks are read, or while another alert covers the problem."
    else:
        yield f"If this goes on, {alert} will fire within about {duration(seconds - verdict.seconds)}."
    if doubt:
        yield f"It will be only a warning, because {doubt}."


def _limits(job: JobView) -> str:
    """A fall of the rate is seen some time before a rule applies."""
    given = job.thresholds
    if job.verdict.checks.met(RATE):
        return (
            f"But its rate has just fallen. An alert can come once it has been low for {duration(given.slow_seconds)}."
        )
    return (
        f"An alert can come once the job has been idle for {duration(given.stall_seconds)},"
        f" or far below its usual rate for {duration(given.slow_seconds)}."
    )


def _check(check: Check) -> dict[str, Any]:
    measure = check.measure
    figures = {"value": _finite(check.value), "usual": _finite(check.usual), "limit": _finite(check.limit)}
    form = _SHOWN[measure.unit]
    limit = show(figures["limit"], lambda figure: f"{measure.sign} {form(figure)}")
    shown = [show(figures["value"], form), show(figures["usual"], form), limit]
    words = {"result": check.result, "unit": measure.unit, "shown": shown, "sentence": _in_words(check, form)}
    return {"name": measure.name, **figures, **words}


def _in_words(check: Check, form: Callable[[float], str]) -> str:
    """The limit is left out, since beside a healthy figure it reads like a breach."""
    value = _finite(check.value)
    if value is None:
        return f"Not known: {check.measure.name}."
    measured = check.measure.words.format(form(value))
    usual = _finite(check.usual)
    if check.measure is LAST_STEP and usual is None:
        return f"{measured}. The usual gap between steps is not known yet."
    usually = show(usual, lambda figure: f" ({check.measure.usually} {form(figure)})", "")
    return f"{measured}{usually}, {check.measure.if_met if check.is_met else check.measure.if_unmet}."


def _finite(figure: float | None) -> float | None:
    return figure if figure is not None and math.isfinite(figure) else None


def lines(jobs: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for position, job in enumerate(jobs):
        if position:
            yield ""
        yield f"{job['title']}: {job['state']}."
        yield from map("  {}".format, job["sentences"])
        if job["step_source"] == STACK:
            yield f"  {sentence(rows.FROM_ITS_STACK)}"
        yield f"  Measured {duration(job['checks_age_seconds'])} ago:".replace(" 0 s ago", " just now")
        yield from (f"  - {check['sentence']}" for check in job["checks"])
