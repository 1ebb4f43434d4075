"""What a list calls each job. Those that share a name, as a sweep's trials do, add what differs between them.

That is their run's folder or their log, and never an argument, which may be a secret.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from tfwatchd.views.subjects import Subject, Who


def of(subjects: Iterable[Subject]) -> dict[str, str]:
    """By key. A run with no known job goes by its path."""
    namesakes: dict[str, dict[str, Who]] = defaultdict(dict)
    for subject in subjects:
        who = subject.who
        namesakes[who.name or subject.key][subject.key] = who
    titles: dict[str, str] = {}
    for name, jobs in namesakes.items():
        titles |= _told_apart(name, jobs)
    return titles


def _told_apart(name: str, jobs: Mapping[str, Who]) -> dict[str, str]:
    parts = {key: dict.fromkeys(filter(None, job.places.split("/"))) for key, job in jobs.items()}
    known = list(filter(None, parts.values()))
    holders = Counter(chain.from_iterable(known))
    labels = {key: tuple(part for part in own if holders[part] < len(known)) for key, own in parts.items()}
    uses = Counter(labels.values())
    titles = {}
    for key, job in jobs.items():
        label = labels[key] if uses[labels[key]] == 1 else (*labels[key], f"pid {job.pid}")
        titles[key] = f"{name} ({', '.join(label)})" if label else name
    return titles
