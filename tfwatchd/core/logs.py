"""Adds what the logs gained to the history, and gives each job the runs that it writes."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tfwatchd.core.frame import Frame, Role, RunReading, Series
from tfwatchd.core.frame.missing import UNREAD, Missing, known
from tfwatchd.core.history import jobs, plans, runs
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.jobs import UNNAMED, Job
from tfwatchd.core.history.progress import CONSOLES
from tfwatchd.core.history.runs import NO_RUN, LearningGate, Run
from tfwatchd.core.history.tags import Track
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge.verdict import IDLE, Verdict
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds


def add(
    state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds
) -> tuple[dict[str, Job], dict[str, Run]]:
    """Returns the jobs with their runs, and each run as a whole."""
    writers: dict[str, list[Job]] = defaultdict(list)
    for key, job in all_jobs.items():
        for name in (key, *job.open_paths):
            writers[name].append(job)
    whole_runs = {}
    own_runs: dict[str, dict[str, Run]] = defaultdict(dict)
    for reading in (*frame.runs, *_absent(state, frame)):
        path = reading.path
        trainers, kept_apart = _trainers(writers[reading.key], reading)
        leader = next(iter(kept_apart + trainers), None)
        before = state.runs.get(path)
        for job in kept_apart:
            part = _own_part(reading, job)
            own_runs[job.reading.key][path] = _update(_so_far(job, part, before), part, job, state, frame, thresholds)
        if leader and not kept_apart:
            before = _so_far(leader, reading, before)
        run = _update(before, reading, leader, state, frame, thresholds)
        if path:
            whole_runs[path] = run
        else:
            own_runs[reading.job_key][UNNAMED] = run
    return {key: jobs.with_runs(job, own_runs[key], whole_runs) for key, job in all_jobs.items()}, whole_runs


def _absent(state: State, frame: Frame) -> list[RunReading]:
    """Those that the frame lacks, but that are still needed: a job outlives its log, and can still hang or crash."""
    needed = {death.run for death in state.deaths.values() if death.finding}
    needed.update(state.unseen_since_restart, *(job.runs for job in state.jobs.values()))
    present = {reading.key for reading in frame.runs}
    absent = [
        RunReading(path, series=UNREAD if path in state.unseen_since_restart else runs.DELETED)
        for path in sorted((state.runs.keys() - present) & needed)
    ]
    for key in state.jobs.keys() - present:
        if UNNAMED in state.jobs[key].runs:
            absent.append(RunReading(UNNAMED, series=UNREAD, job_key=key))
    return absent


def _trainers(writers: list[Job], reading: RunReading) -> tuple[list[Job], list[Job]]:
    """Also returns those that must be judged by their own files, or one's steps would hide another's hang.

    An evaluator's activity is not the one to learn, and a writer with no steps may be a helper of one that has some.
    """
    trainers = writers if len(writers) < 2 else [job for job in writers if not job.only_evaluates]
    if len(trainers) < 2:
        return trainers, []
    return trainers, [job for job in trainers if _makes_steps(job, reading)]


def _makes_steps(job: Job, reading: RunReading) -> bool:
    tracks = job.runs.get(reading.path, NO_RUN).progress.tracks
    tags: list[Track | Series] = [*tracks.values(), *(known(reading.series) or ())]
    return any(tag.file in job.log_files and tag.last.step > 0 and tag.meaning.role is not Role.MONITOR for tag in tags)


def _own_part(reading: RunReading, job: Job) -> RunReading:
    files = job.log_files
    if isinstance(reading.series, Missing):
        return reading
    return replace(reading, files=files, series=tuple(series for series in reading.series if series.file in files))


def _so_far(job: Job, reading: RunReading, whole: Run | None) -> Run | None:
    """A job that is new to a run goes on from its past, unless its console was found first and has taught more."""
    if run := job.runs.get(reading.path):
        return run
    if console := job.runs.get(UNNAMED):
        tracks = {**(whole or NO_RUN).progress.tracks, **console.progress.tracks}
        return replace(console, path=reading.path, progress=replace(console.progress, tracks=tracks))
    return whole


def _update(
    before: Run | None, reading: RunReading, job: Job | None, state: State, frame: Frame, thresholds: Thresholds
) -> Run:
    subject = reading.key
    name = ""
    samples: tuple[Activity, ...] = ()
    started = -math.inf
    if job:
        subject = job.reading.key
        name = job.reading.name
        samples = job.samples
        started = job.reading.started_wall_time
    verdict = state.verdicts.get(subject, Verdict())
    gate = LearningGate(
        samples, verdict.updates_baseline, verdict.accepts_slower_rate, verdict.unwell_monotonic_seconds
    )
    after = runs.update(before, reading, frame, gate, thresholds.of(reading.path, name))
    if reading.series:
        has_stalled = verdict.alert is Alert.STALLED or verdict.phase in IDLE
        after = replace(after, plan=plans.follow(after.plan, after.progress, started, has_stalled))
    if before and verdict.alert is Alert.STALLED and _is_read_again(before, reading, state, frame):
        return replace(after, advanced_monotonic_seconds=before.advanced_monotonic_seconds)
    return after


def _is_read_again(run: Run, reading: RunReading, state: State, frame: Frame) -> bool:
    """A console's lines have no times, and its epochs are counted anew, so its old end can pass for a new step."""
    is_early = run.resumed and frame.monotonic_seconds < state.unseen_until_monotonic_seconds
    return is_early and any(series.source in CONSOLES for series in known(reading.series) or ())
