"""Gives each run and each job its incidents and silences, and from them its row and its verdict."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfwatchd.core.incidents import Incident
from tfwatchd.core.silences import Silence
from tfwatchd.core.snapshot import OVER, Snapshot
from tfwatchd.core.text import called
from tfwatchd.views import rows, titles
from tfwatchd.views.subjects import Subject, Who
from tfwatchd.views.text import sentence

LEVELS = ("critical", "warning", "ok", "unknown", "over")


def key_of(incident: Incident) -> str:
    return incident.finding.run or incident.finding.subject


def is_silenced(incident: Incident, silences: Sequence[Silence]) -> bool:
    return any(silence.covers(incident.finding) for silence in silences)


def worst_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda incident: LEVELS.index(incident.finding.severity))


def all_of(snapshot: Snapshot, subjects: Mapping[str, Subject], silences: Sequence[Silence]) -> dict[str, Any]:
    """The `rows` and the `verdicts` of the status. A job with several runs has a verdict for each."""
    now = snapshot.frame.wall_time
    by_key: dict[str, list[Incident]] = {}
    for incident in worst_first(snapshot.incidents):
        # A dead job goes by its own key once another has taken its run over.
        job_key = incident.finding.about.job_key
        by_key.setdefault(job_key if job_key in subjects else key_of(incident), []).append(incident)
    names = titles.of(subjects.values())
    newest = _newest_attempts(subjects)
    listed = []
    verdicts = []
    for key, subject in subjects.items():
        incidents = by_key.get(key, [])
        facts = _facts(subject, incidents, silences)
        condition = rows.condition(subject, incidents, key not in newest, now)
        if incidents or not subject.is_a_side_run:
            listed.append(facts | rows.of(subject, names[key], condition, now))
        verdicts.append(
            facts | _verdict(subject, incidents) | {"title": names[key], "sentence": sentence(condition.state)}
        )
    verdicts.sort(key=lambda verdict: (LEVELS.index(verdict["level"]), verdict["title"]))
    return {"rows": rows.in_order(listed), "verdicts": verdicts}


def _newest_attempts(subjects: Mapping[str, Subject]) -> set[str]:
    """The keys of those whose script was not started again with the same log."""
    jobs = sorted(((subject.who, key) for key, subject in subjects.items()), key=lambda pair: pair[0].started or 0)
    return set({(who.user, who.name, who.places): key for who, key in jobs}.values())


def _facts(subject: Subject, incidents: Sequence[Incident], silences: Sequence[Silence]) -> dict[str, Any]:
    who = subject.who
    untils = (silence.until for silence in silences if _holds(silence, who, subject.run.path))
    return {
        "key": subject.key,
        "job_key": who.key,
        "user": who.user,
        "pid": who.pid,
        "live": not subject.is_over,
        "started": who.started,
        "ended": who.ended,
        "incidents": [incident.id for incident in incidents],
        "silenced_until": max(untils, default=None),
    }


def _verdict(subject: Subject, incidents: Sequence[Incident]) -> dict[str, Any]:
    who = subject.who
    return {
        "name": subject.run.path or called(who.name, "", who.pid),
        "job_name": who.name,
        "group": who.group,
        "waits_for": who.waits_for,
        "state": subject.state or "unknown",
        "level": incidents[0].finding.severity if incidents else _calm_level(subject),
    }


def _holds(silence: Silence, who: Who, path: str) -> bool:
    if who.key:
        return silence.holds_for(who.key, path, who.user)
    return silence.holds_for("", path, silence.user)


def _calm_level(subject: Subject) -> str:
    if subject.state is None:
        return "unknown"
    return "over" if subject.state in OVER else "ok"
