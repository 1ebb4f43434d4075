"""Joins the logged fills to the queues of the logged graph: which feeds which, and what each holds."""

import math
import re
from functools import lru_cache

from tfwatchd.core.frame import QueueFacts, Role
from tfwatchd.core.history.progress import Progress
from tfwatchd.core.history.tags import Track
from tfwatchd.core.text import size

# Records of unknown size are worth a mention from this many on, and others from this share of the job's memory.
MANY_RECORDS = 1000
NOTABLE_RATIO = 0.05


@lru_cache(256)
def _queue_of(tag: str, graph: tuple[QueueFacts, ...]) -> QueueFacts | None:
    """A tag holds its queue's name, or shares its scope."""
    scope, _, last = tag.rpartition("/")
    if named := [queue for queue in graph if f"{queue.name}/" in tag or f"{queue.name}fraction_" in tag]:
        return max(named, key=lambda queue: len(queue.name))
    capacity = sum(map(int, re.findall(r"(?:over|of)_(\d{1,18})", last)))
    beside = [queue for queue in graph if queue.name.rpartition("/")[0] == scope and queue.capacity == capacity]
    return beside[0] if len(beside) == 1 else None


@lru_cache(256)
def _upstream(queue: QueueFacts, graph: tuple[QueueFacts, ...]) -> frozenset[str]:
    names = set(queue.feeders)
    for _ in graph:
        names.update(*(other.feeders for other in graph if other.name in names))
    return frozenset(names - {queue.name})


def feeders(progress: Progress) -> dict[str, list[str]]:
    """For each tag of a fill that is evidence, those of all the queues before it. With no graph, by their names."""
    fills = progress.with_role(Role.QUEUE_FILL)
    ranks = {tag: track.meaning.queue_rank for tag, track in fills.items() if track.meaning.queue_rank}
    known = {tag: queue for tag in ranks if (queue := _queue_of(tag, progress.graph))}

    def feeds(earlier: str, later: str) -> bool:
        if len(known) < len(ranks):
            return ranks[earlier] < ranks[later]
        return known[earlier].name in _upstream(known[later], progress.graph)

    return {tag: [other for other in ranks if feeds(other, tag)] for tag in ranks}


def last(progress: Progress) -> dict[str, Track]:
    """The queues nearest the model. Those upstream run empty in healthy jobs."""
    before = feeders(progress)
    upstream = set[str]().union(*before.values())
    return {tag: progress.tracks[tag] for tag in before if tag not in upstream}


def _fill(tag: str, progress: Progress) -> float:
    """Of what may be taken out: slim logs a shuffle queue's fill with the records that it keeps back."""
    value = progress.tracks[tag].last.value
    queue = _queue_of(tag, progress.graph)
    if queue and "fraction_of_" in tag and queue.min_after_dequeue < queue.capacity:
        value = (value * queue.capacity - queue.min_after_dequeue) / (queue.capacity - queue.min_after_dequeue)
    return max(0.0, value) if math.isfinite(value) else 1.0


def _name(tag: str, progress: Progress) -> str:
    return queue.name if (queue := _queue_of(tag, progress.graph)) else tag


def stage_behind(progress: Progress, drained: str, low_ratio: float) -> str:
    """In a chain of queues, the first that is drained."""
    before = feeders(progress)
    if not before.get(drained):
        return ""
    low = [tag for tag in before[drained] if _fill(tag, progress) <= low_ratio]
    first = min([drained, *low], key=lambda tag: len(before[tag]))
    words = f"the stage that is behind is the one that fills {_name(first, progress)}"
    if not before[first]:
        return f"{words}, the first queue of the chain"
    fed = max(before[first], key=lambda tag: len(before[tag]))
    return f"{words} from {_name(fed, progress)}, which is {_fill(fed, progress):.0%} full"


def _whole_bytes(queue: QueueFacts) -> float:
    return queue.capacity * (queue.record_bytes or 0)


def largest(progress: Progress, job_bytes: float) -> str:
    """The queue that takes most of the job's memory."""
    for queue in sorted(progress.graph, key=lambda queue: (-_whole_bytes(queue), -queue.capacity)):
        whole_bytes = _whole_bytes(queue)
        if whole_bytes > NOTABLE_RATIO * job_bytes or (queue.record_bytes is None and queue.capacity >= MANY_RECORDS):
            holds = f"the queue {queue.name} holds up to {queue.capacity:,} records"
            if kept := queue.min_after_dequeue:
                holds = f"the shuffle buffer {queue.name} keeps {kept:,} to {queue.capacity:,} records"
            if queue.record_bytes is None:
                return holds
            least = f"{size(kept * queue.record_bytes)} to " if kept else ""
            return f"{holds} of {size(queue.record_bytes)}, about {least}{size(whole_bytes)}"
    return ""
