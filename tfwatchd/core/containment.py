"""Runs the rules so that an exception costs only the job that it is about. That job starts afresh, with an alert."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core import engine
from tfwatchd.core.frame import Error, Frame
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.incidents import Incident
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds

SOURCE = "rules"


class _Part(NamedTuple):
    """A job with its runs, or a run or a death by itself."""

    keys: frozenset[str]
    error: Error


def step(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]]:
    """As `engine.step`. The snapshot has the exception, if there was one."""
    try:
        return engine.step(state, frame, thresholds)
    except Exception as error:
        exception = error
    *attempts, last = _attempts(state, frame, thresholds, type(exception).__name__)
    for attempt in attempts:
        if found := _tried(*attempt, thresholds):
            break
    else:
        found = engine.step(*last, thresholds)
    state, snapshot, transitions = found
    return state, replace(snapshot, exception=exception), transitions


def _tried(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, Snapshot, list[Incident]] | None:
    try:
        return engine.step(state, frame, thresholds)
    except Exception:
        return None


def _attempts(state: State, frame: Frame, thresholds: Thresholds, name: str) -> Iterator[tuple[State, Frame]]:
    """Each gives up more than the one before."""

    def fail(parts: Sequence[_Part]) -> bool:
        keys = frozenset[str]().union(*(part.keys for part in parts))
        return _tried(*_keeping(state, frame, keys.__contains__), thresholds) is None

    def culprits(parts: Sequence[_Part]) -> Sequence[_Part]:
        if not fail(parts):
            return []
        return parts if len(parts) < 2 else [*culprits(parts[::2]), *culprits(parts[1::2])]

    if not fail([]) and (broken := culprits(list(_parts(state, frame, name)))):
        lost = frozenset[str]().union(*(part.keys for part in broken))
        told = replace(frame, errors=(*frame.errors, *(part.error for part in broken)))
        yield _keeping(state, told, lambda key: key not in lost)
    frame = replace(frame, errors=(*frame.errors, Error(SOURCE, name)))
    fresh = State(incidents=state.incidents, lost_gpu_seconds=state.lost_gpu_seconds)
    bare = Frame(frame.wall_time, frame.monotonic_seconds, frame.hostname, frame.boot_id, errors=frame.errors)
    yield from ((fresh, frame), (fresh, bare), (State(), bare))


def _parts(state: State, frame: Frame, name: str) -> Iterator[_Part]:
    readings = {key: job.reading for key, job in state.jobs.items()} | {job.key: job for job in frame.known_jobs}
    others = {*state.runs, *(run.key for run in frame.runs), *state.deaths}
    for key, job in readings.items():
        keys = {key, *job.open_runs, *job.closed_runs}
        if key in state.jobs:
            keys.update(state.jobs[key].runs)
        others -= keys
        yield _Part(frozenset(keys), Error.of_job(SOURCE, name, job))
    for key in sorted(others):
        yield _Part(frozenset([key]), Error(SOURCE, name, key, key))


def _keeping(state: State, frame: Frame, keeps: Callable[[str], bool]) -> tuple[State, Frame]:
    state = replace(
        state,
        runs={key: run for key, run in state.runs.items() if keeps(key)},
        jobs={key: job for key, job in state.jobs.items() if keeps(key)},
        verdicts={key: verdict for key, verdict in state.verdicts.items() if keeps(key)},
        deaths={key: death for key, death in state.deaths.items() if keeps(key)},
    )
    jobs = frame.jobs if isinstance(frame.jobs, Missing) else tuple(job for job in frame.jobs if keeps(job.key))
    return state, replace(frame, jobs=jobs, runs=tuple(run for run in frame.runs if keeps(run.key)))
