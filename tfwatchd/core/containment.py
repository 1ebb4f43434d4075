"""Runs the rules so that an exception costs only the job that it is about. That job starts afresh, with an alert."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core import engine
from tfwatchd.core.dicts import only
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
    state, snapshot, transitions = _first_that_works(attempts, thresholds) or engine.step(*last, thresholds)
    return state, replace(snapshot, exception=exception), transitions


def _first_that_works(
    attempts: Sequence[tuple[State, Frame]], thresholds: Thresholds
) -> tuple[State, Snapshot, list[Incident]] | None:
    for state, frame in attempts:
        with contextlib.suppress(Exception):
            return engine.step(state, frame, thresholds)
    return None


def _keys(parts: Sequence[_Part]) -> set[str]:
    return set[str]().union(*(part.keys for part in parts))


def _attempts(state: State, frame: Frame, thresholds: Thresholds, name: str) -> Iterator[tuple[State, Frame]]:
    """Each gives up more than the one before."""

    def fail(parts: Sequence[_Part]) -> bool:
        return _first_that_works([_keeping(state, frame, _keys(parts))], thresholds) is None

    def culprits(parts: Sequence[_Part]) -> Sequence[_Part]:
        if not fail(parts):
            return []
        return parts if len(parts) < 2 else [*culprits(parts[::2]), *culprits(parts[1::2])]

    all_parts = list(_parts(state, frame, name))
    if not fail([]) and (broken := culprits(all_parts)):
        told = replace(frame, errors=(*frame.errors, *(part.error for part in broken)))
        yield _keeping(state, told, _keys(all_parts).union(state.verdicts) - _keys(broken))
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


def _keeping(state: State, frame: Frame, keys: Container[str]) -> tuple[State, Frame]:
    state = replace(
        state,
        runs=only(state.runs, keys),
        jobs=only(state.jobs, keys),
        verdicts=only(state.verdicts, keys),
        deaths=only(state.deaths, keys),
    )
    jobs = frame.jobs if isinstance(frame.jobs, Missing) else tuple(job for job in frame.jobs if job.key in keys)
    return state, replace(frame, jobs=jobs, runs=tuple(run for run in frame.runs if run.key in keys))
