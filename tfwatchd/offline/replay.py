"""Runs a recording through the rules again."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfwatchd.core import containment
from tfwatchd.core.frame import Frame
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds
from tfwatchd.store.recordings import Header


def play(
    entries: Iterable[Header | Frame], other: Thresholds | None = None
) -> Iterator[tuple[Snapshot, list[Incident]]]:
    """The recorded state is taken only at the start, and after a gap or a restart of the daemon."""
    state = State()
    thresholds = Thresholds()
    last = None
    for entry in entries:
        if isinstance(entry, Header):
            if entry.follows != last:
                state = entry.state if last is None else replace(entry.state, incidents=state.incidents)
            thresholds = other or entry.thresholds
            last = entry.name
        else:
            state, snapshot, transitions = containment.step(state, entry, thresholds)
            yield snapshot, transitions
