"""The list of jobs in words. The page, `status` and `top` show these texts as they are. The field names are public."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.frame.missing import known_or
from tfwatchd.core.history.progress import STACK
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge.verdict import DEGRADED, Phase
from tfwatchd.core.snapshot import NO_LOG, OVER, RunState
from tfwatchd.core.text import called, duration, number
from tfwatchd.views import accounts
from tfwatchd.views.subjects import Subject
from tfwatchd.views.text import count, show

Row = dict[str, Any]
AS_USUAL_RATIO = 0.8
OLD_STEP_SECONDS = 60
UNREADABLE = "unreadable"
NO_JOB = "No job is running now."
NOT_VISIBLE = "its process is not visible, so a hang cannot be detected"
FROM_ITS_STACK = "it has no log, so its step is read from its stack"
# Jobs that train and jobs that wait are listed together, so that a row does not jump at each evaluation.
_RANKS = {"critical": 0, "warning": 1, "fine": 2, "waiting": 2, "ended": 3}
_SCHEDULERS = {"slurm_job": "Slurm job", "pod": "pod", "container": "container", "unit": "unit"}


class Condition(NamedTuple):
    level: str
    word: str  # for where `state` does not fit
    state: str


_FIXED = {
    None: Condition("waiting", UNREADABLE, "belongs to another user, so its steps cannot be read"),
    RunState.STARTING: Condition("waiting", "starting", "starting, with no step logged yet"),
    RunState.FINISHED: Condition("ended", "finished", "finished"),
    RunState.ENDED: Condition("ended", "ended", "ended"),
    RunState.DIED: Condition("ended", "died", "died"),
}
_ALERT_WORDS = {
    Alert.STALLED: "stalled",
    Alert.STARVED: "starved",
    Alert.SLOW: "slow",
    Alert.NOT_FINITE: "diverged",
    Alert.DIVERGED: "diverged",
}
_BAD_ENDINGS = (Outcome.DIED, Outcome.DIVERGED, Outcome.STALLED)


def condition(subject: Subject, incidents: Sequence[Incident], was_restarted: bool, now: float) -> Condition:
    """`incidents` are its own, worst first. It is told in the words of its ending, or else of its alert."""
    found = _without_an_alert(subject, was_restarted, now)
    if not incidents:
        return found
    finding = incidents[0].current
    found = found._replace(level=incidents[0].finding.severity)
    if subject.account:
        return found
    who = subject.who
    path = subject.run.path
    state = finding.summary.removeprefix(f"{called(who.name, path, who.pid)} ").removeprefix(f"{path} ")
    return found._replace(word=_ALERT_WORDS.get(finding.alert, found.word), state=state.removesuffix("."))


def _without_an_alert(subject: Subject, was_restarted: bool, now: float) -> Condition:
    if account := subject.account:
        level = "warning" if account.outcome in _BAD_ENDINGS and not was_restarted else "ended"
        return Condition(level, account.outcome.replace(Outcome.UNKNOWN, "ended"), accounts.ending(account, now))
    if subject.job and subject.state in OVER:
        return Condition("waiting", "exiting", "no longer training, but its process is still running")
    if subject.state in _FIXED:
        return _FIXED[subject.state]
    if job := subject.job:
        if job.waits_for:
            return Condition("waiting", "waiting", f"waiting for {job.waits_for}")
        if job.verdict.idle_seconds:
            return Condition("waiting", "idle", f"no progress for {duration(job.verdict.seconds)}")
        if subject.run is NO_LOG:
            return Condition("waiting", UNREADABLE, "running, but its steps cannot be read")
        if job.verdict.phase is Phase.OTHER_WORK:
            return Condition("waiting", "busy", "busy, but making no training steps")
    return _training(subject, now)


def _training(subject: Subject, now: float) -> Condition:
    """A rate is shown only while the log keeps it up to date."""
    run = subject.run
    if not math.isfinite(run.loss or 0):
        return Condition("warning", "training", f"training, but its last loss is {loss(run.loss)}")
    age = now - run.stepped_wall_time
    if age > tuning.OVERDUE_GAPS * known_or(run.usual_gap_seconds, math.inf):
        return Condition("waiting", "no step", f"no new step logged for {duration(age)}")
    rate = known_or(run.steps_per_second, 0)
    usual = known_or(run.usual_steps_per_second, 0)
    state = "training"
    if 0 < rate < AS_USUAL_RATIO * usual:
        state += f", {pace(rate, run.unit)}, down from {pace(usual, run.unit)}"
    elif subject.job and subject.job.verdict.phase in DEGRADED:
        state += ", but it seems to be held back"
    elif rate:
        state += f", {pace(rate, run.unit)}"
    return Condition("fine", "training", state)


def pace(rate: float, unit: str | None) -> str:
    return f"{duration(1 / rate)} per epoch" if unit == "epoch" and 0 < rate < 1 else f"{number(rate)} {unit}s/s"


def loss(value: float | None) -> str:
    return show(value, "{:.4g}".format, "").replace("nan", "NaN")


def of(subject: Subject, name: str, found: Condition, now: float) -> Row:
    """A text that is not known is empty."""
    run = subject.run
    step = ""
    done_ratio = None
    if run.step is not None:
        step = f"epoch {run.step:,}" if run.unit == "epoch" else f"{run.step:,}"
        if run.total_steps:
            step += f" / {run.total_steps:,}"
            done_ratio = min(1, run.step / run.total_steps)
    return {
        "name": name,
        **found._asdict(),
        "step": step,
        "loss": loss(run.loss),
        "left": show(run.seconds_left, duration, ""),
        "done_ratio": done_ratio,
        "run": run.path,
        "last_step_time": run.advanced_wall_time,
        "notes": list(_notes(subject, now)),
    }


def _notes(subject: Subject, now: float) -> Iterator[str]:
    run = subject.run
    if subject.account:
        return
    if (age := now - (run.advanced_wall_time or now)) >= OLD_STEP_SECONDS:
        yield f"last step logged {duration(age)} ago"
    if subject.job is None:
        if not subject.is_over:
            yield NOT_VISIBLE
        return
    if run.step_source == STACK:
        yield FROM_ITS_STACK
    reading = subject.job.reading
    owner = asdict(reading.owner)
    yield from (f"{name} {owner[key]}" for key, name in _SCHEDULERS.items() if owner[key])
    if reading.ranks:
        yield count(len(reading.ranks), "rank")


def in_order(rows: Iterable[Row]) -> list[Row]:
    """Trouble first, then those that run, and then those that have ended. In each the newest is first."""
    return sorted(rows, key=lambda row: (_RANKS[row["level"]], -(row["ended"] or row["started"] or 0), row["name"]))


def alerts_of_no_job(status: Mapping[str, Any]) -> list[Row]:
    listed = {incident for row in status["rows"] for incident in row["incidents"]}
    return [alert for alert in status["alerts"] if alert["id"] not in listed]


def headline(status: Mapping[str, Any]) -> dict[str, str]:
    """Whether anything is wrong, and how many jobs run."""
    rows = status["rows"]
    others = alerts_of_no_job(status)
    levels = [row["level"] for row in rows]
    live = [row["word"] for row in rows if row["live"]]
    sentences = []
    if troubled := levels.count("critical") + levels.count("warning"):
        sentences.append(f"{_counted(troubled, 'job', 'needs', 'need')} attention.")
    if others:
        sentences.append(f"{_counted(len(others), 'alert', 'is', 'are')} not about a listed job.")
    if live and not sentences:
        sentences.append("No problem found.")
    sentences.append(_running(len(live), live.count(UNREADABLE)))
    levels += [alert["severity"] for alert in others]
    level = min(levels, key=list(_RANKS).index, default="ended")
    return {"headline": " ".join(sentences), "headline_level": level}


def _running(jobs: int, unreadable: int) -> str:
    if not jobs:
        return NO_JOB
    running = f"{_counted(jobs, 'job', 'is', 'are')} running"
    if unreadable == jobs:
        return f"{running}; {'its' if jobs == 1 else 'their'} steps cannot be read."
    return f"{running}; the steps of {unreadable} cannot be read." if unreadable else f"{running}."


def _counted(amount: int, noun: str, singular: str, plural: str) -> str:
    return f"{count(amount, noun)} {singular if amount == 1 else plural}"
