"""For each run, and each job with none, the answer in one sentence: is it fine, and if not, why?"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfwatchd.core.frame.missing import known
from tfwatchd.core.incidents import Incident
from tfwatchd.core.judge.case import title
from tfwatchd.core.judge.verdict import Phase
from tfwatchd.core.silences import Silence
from tfwatchd.core.snapshot import JobView, RunState, RunView, Snapshot
from tfwatchd.core.text import duration, number

LEVELS = ("critical", "warning", "ok", "unknown", "over")
AS_USUAL_RATIO = 0.8
OVER = (RunState.FINISHED, RunState.ENDED, RunState.DIED)
_FIXED = {
    RunState.STARTING: "Has not logged a step yet.",
    RunState.FINISHED: "Has finished.",
    RunState.ENDED: "Has ended.",
    RunState.DIED: "Has died.",
}


class Subject(NamedTuple):
    key: str  # a run's path, or a job's key
    run: RunView | None = None
    job: JobView | None = None

    @property
    def state(self) -> RunState | None:
        if self.run:
            return self.run.state
        return self.job.state if self.job else None


def subjects(snapshot: Snapshot) -> Iterator[Subject]:
    jobs = {job.reading.key: job for job in snapshot.jobs}
    yield from (Subject(run.path, run, jobs.get(run.job_key or "")) for run in snapshot.runs)
    yield from (Subject(key, job.progress, job) for key, job in jobs.items() if not job.run)


def key_of(incident: Incident) -> str:
    return incident.finding.run or incident.finding.subject


def is_silenced(incident: Incident, silences: Sequence[Silence]) -> bool:
    return any(silence.covers(incident.finding) for silence in silences)


def all_of(snapshot: Snapshot, silences: Sequence[Silence]) -> list[dict[str, Any]]:
    """Worst first."""
    by_key: dict[str, list[Incident]] = {}
    for incident in sorted(snapshot.incidents, key=lambda incident: LEVELS.index(incident.finding.severity)):
        by_key.setdefault(key_of(incident), []).append(incident)
    verdicts = [_verdict(subject, by_key.get(subject.key, []), silences) for subject in subjects(snapshot)]
    return sorted(verdicts, key=lambda verdict: (LEVELS.index(verdict["level"]), verdict["name"]))


def _verdict(subject: Subject, incidents: list[Incident], silences: Sequence[Silence]) -> dict[str, Any]:
    key, run, job = subject
    path = run.path if run else ""
    called = title(job.reading, path) if job else key
    name = path or called
    if incidents:
        level: str = incidents[0].finding.severity
        sentence = _without_subject(incidents[0].current.summary, called, name)
    else:
        level = _calm_level(subject.state)
        sentence = _calm_sentence(subject)
    return {
        "key": key,
        "name": name,
        "job_name": job.reading.name if job else "",
        "state": subject.state.value if subject.state else "unknown",
        "level": level,
        "sentence": sentence,
        "job_key": job.reading.key if job else None,
        "incidents": [incident.id for incident in incidents],
        "silenced_until": max((silence.until for silence in silences if _holds(silence, job, path)), default=None),
    }


def _holds(silence: Silence, job: JobView | None, path: str) -> bool:
    if job:
        return silence.holds_for(job.reading.key, path, job.reading.owner.user)
    return silence.holds_for("", path, silence.user)


def _without_subject(summary: str, called: str, name: str) -> str:
    rest = summary.removeprefix(f"{called} ").removeprefix(f"{name} ")
    return summary if rest == summary else rest[:1].upper() + rest[1:]


def _calm_level(state: RunState | None) -> str:
    if state is None:
        return "unknown"
    return "over" if state in OVER else "ok"


def _pace(run: RunView, rate: float) -> str:
    if run.unit == "epoch" and 0 < rate < 1:
        return f"one epoch every {duration(1 / rate)}"
    return f"{number(rate)} {run.unit}s/s"


def _calm_sentence(subject: Subject) -> str:
    _, run, job = subject
    if subject.state is None:
        return "Belongs to another user, so tfwatchd cannot check it."
    if subject.state in _FIXED:
        return _FIXED[subject.state]
    if job and job.waits_for:
        return f"Is waiting for {job.waits_for}."
    if job and job.verdict.idle_seconds:
        return f"Has made no progress for {duration(job.verdict.seconds)}."
    if job and run and job.verdict.phase is Phase.OTHER_WORK:
        return "Is busy, but makes no training steps."
    if run is None:
        return "Uses a GPU, but tfwatchd cannot read its progress."
    rate = known(run.steps_per_second)
    usual = known(run.usual_steps_per_second)
    pace = "Trains" if rate is None else f"Trains at {_pace(run, rate)}"
    if rate is not None and usual:
        pace += ", as usual" if rate >= AS_USUAL_RATIO * usual else f", down from {_pace(run, usual)}"
    return f"{pace}." if job else f"{pace}. Its process is not visible, so a hang cannot be detected."
