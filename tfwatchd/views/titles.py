"""What a list calls each job. Those that share a name, as a sweep's trials do, add what differs between them.

That is their run's folder or their log, and never an argument, which may be a secret.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfwatchd.views.subjects import Subject


class _Job(NamedTuple):
    name: str
    pid: int
    places: str  # its run's path, and then its log's name


def of(subjects: Iterable[Subject]) -> dict[str, str]:
    """By key. A run with no known job goes by its path."""
    titles = {}
    namesakes: dict[str, dict[str, _Job]] = defaultdict(dict)
    for subject in subjects:
        if job := _job_of(subject):
            namesakes[job.name][subject.key] = job
        else:
            titles[subject.key] = subject.key
    for jobs in namesakes.values():
        titles |= _told_apart(jobs)
    return titles


def _job_of(subject: Subject) -> _Job | None:
    if account := subject.account:
        return _Job(account.name, account.pid, f"{account.run}/{account.log_name}")
    if subject.job is None:
        return None
    reading = subject.job.reading
    path = subject.run.path if subject.run else ""
    return _Job(reading.name or reading.program, reading.pid, f"{path}/{reading.log_name}")


def _told_apart(jobs: Mapping[str, _Job]) -> dict[str, str]:
    parts = {key: dict.fromkeys(filter(None, job.places.split("/"))) for key, job in jobs.items()}
    known = list(filter(None, parts.values()))
    holders = Counter(part for own in known for part in own)
    labels = {key: tuple(part for part in own if holders[part] < len(known)) for key, own in parts.items()}
    uses = Counter(labels.values())
    titles = {}
    for key, job in jobs.items():
        label = labels[key] if uses[labels[key]] == 1 else (*labels[key], f"pid {job.pid}")
        titles[key] = f"{job.name} ({', '.join(label)})" if label else job.name
    return titles
