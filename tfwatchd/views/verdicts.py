"""For each run, and each job with none, the answer in one sentence: is it fine, and if not, why?"""

from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchd.core.frame.missing import known
from tfwatchd.core.incidents import Incident
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.silences import Silence
from tfwatchd.core.snapshot import NO_LOG, OVER, RunState, RunView, Snapshot
from tfwatchd.core.text import called, duration, number
from tfwatchd.views import accounts, titles
from tfwatchd.views.subjects import Subject, Who

LEVELS = ("critical", "warning", "ok", "unknown", "over")
AS_USUAL_RATIO = 0.8
_FIXED = {
    None: "Belongs to another user, so tfwatchd cannot check it.",
    RunState.STARTING: "Has not logged a step yet.",
    RunState.FINISHED: "Has finished.",
    RunState.ENDED: "Has ended.",
    RunState.DIED: "Has died.",
}


def key_of(incident: Incident) -> str:
    return incident.finding.run or incident.finding.subject


def is_silenced(incident: Incident, silences: Sequence[Silence]) -> bool:
    return any(silence.covers(incident.finding) for silence in silences)


def all_of(snapshot: Snapshot, subjects: Mapping[str, Subject], silences: Sequence[Silence]) -> list[dict[str, Any]]:
    """Worst first."""
    by_key: dict[str, list[Incident]] = {}
    for incident in sorted(snapshot.incidents, key=lambda incident: LEVELS.index(incident.finding.severity)):
        # The death of a job with no run may go by its launcher.
        key = key_of(incident) if key_of(incident) in subjects else incident.finding.about.job_key
        by_key.setdefault(key, []).append(incident)
    all_titles = titles.of(subjects.values())
    verdicts = [
        {"title": all_titles[key], **_verdict(subject, by_key.get(key, []), silences, snapshot.frame.wall_time)}
        for key, subject in subjects.items()
    ]
    return sorted(verdicts, key=lambda verdict: (LEVELS.index(verdict["level"]), verdict["title"]))


def _verdict(subject: Subject, incidents: list[Incident], silences: Sequence[Silence], now: float) -> dict[str, Any]:
    who = subject.who
    path = subject.run.path
    in_alerts = called(who.name, path, who.pid)
    name = path or in_alerts
    level = _calm_level(subject.state)
    sentence = _calm_sentence(subject)
    if incidents:
        level = incidents[0].finding.severity
        sentence = _without_subject(incidents[0].current.summary, in_alerts, name)
    ending = ""
    if subject.account:
        ending = accounts.ending(subject.account, now)
        sentence = _capitalized(f"{ending}.")
    return {
        "key": subject.key,
        "name": name,
        "job_name": who.name,
        "job_key": who.key,
        "user": who.user,
        "pid": who.pid,
        "ending": ending,
        "state": subject.state.value if subject.state else "unknown",
        "level": level,
        "sentence": sentence,
        "incidents": [incident.id for incident in incidents],
        "silenced_until": max((silence.until for silence in silences if _holds(silence, who, path)), default=None),
    }


def _holds(silence: Silence, who: Who, path: str) -> bool:
    if who.key:
        return silence.holds_for(who.key, path, who.user)
    return silence.holds_for("", path, silence.user)


def _without_subject(summary: str, in_alerts: str, name: str) -> str:
    rest = summary.removeprefix(f"{in_alerts} ").removeprefix(f"{name} ")
    return summary if rest == summary else _capitalized(rest)


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _calm_level(state: RunState | None) -> str:
    if state is None:
        return "unknown"
    return "over" if state in OVER else "ok"


def _pace(run: RunView, rate: float) -> str:
    if run.unit == "epoch" and 0 < rate < 1:
        return f"one epoch every {duration(1 / rate)}"
    return f"{number(rate)} {run.unit}s/s"


def _calm_sentence(subject: Subject) -> str:
    _, run, job, _ = subject
    if subject.state in _FIXED:
        return _FIXED[subject.state]
    if job is None:
        return f"{_trains(run)}. Its process is not visible, so a hang cannot be detected."
    if job.waits_for:
        return f"Is waiting for {job.waits_for}."
    if job.verdict.idle_seconds:
        return f"Has made no progress for {duration(job.verdict.seconds)}."
    if run is NO_LOG:
        return "Uses a GPU, but tfwatchd cannot read its progress."
    if job.verdict.phase is Phase.OTHER_WORK:
        return "Is busy, but makes no training steps."
    return f"{_trains(run)}."


def _trains(run: RunView) -> str:
    rate = known(run.steps_per_second)
    if rate is None:
        return "Trains"
    words = f"Trains at {_pace(run, rate)}"
    if usual := known(run.usual_steps_per_second):
        words += ", as usual" if rate >= AS_USUAL_RATIO * usual else f", down from {_pace(run, usual)}"
    return words
