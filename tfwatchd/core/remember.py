"""Adds a frame to the history: of each job, of each run, and of how jobs ended."""

from collections.abc import Mapping
from dataclasses import replace

from tfwatchd.core import restore
from tfwatchd.core.alerts import (
    blind,
    deaths,
    died,
    gpu_fault,
)
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.labels import with_job_labels
from tfwatchd.core.frame import Frame, JobReading, RunReading
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.core.history import exits, jobs, renumbering, runs
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.progress import CONSOLES
from tfwatchd.core.history.runs import Ending, LearningGate, Run
from tfwatchd.core.incidents import Alert
from tfwatchd.core.judge import cases, kinds
from tfwatchd.core.judge.verdict import Verdict
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds


def add(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, set[str]]:
    """Also returns the keys of the jobs whose processes were read anew."""
    state = _following_gpus(restore.without_those_found(state, frame), frame)
    all_jobs = _observe_jobs(state, frame, thresholds)
    all_runs = _update_runs(state, all_jobs, frame, thresholds)
    all_deaths = _note_exits(state, all_jobs, all_runs, frame, thresholds)
    fresh = {
        key for key, job in all_jobs.items() if key not in state.jobs or job.reading is not state.jobs[key].reading
    }
    all_jobs |= {key: jobs.measure(all_jobs[key], all_runs, frame, thresholds) for key in fresh}
    state = replace(
        state,
        runs=all_runs,
        jobs=all_jobs,
        deaths=deaths.review(all_deaths, all_jobs.values(), all_runs, frame, thresholds),
        gpus=gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds),
        sources_worked=blind.remember(state.sources_worked, frame, thresholds),
        errors=blind.hold(state.errors, frame, thresholds),
    )
    return state, fresh


def _following_gpus(state: State, frame: Frame) -> State:
    seen = [(state.gpus.get(gpu.uuid, GpuHealth()).index, gpu) for gpu in frame.known_gpus if gpu.answered]
    indexes = {before: gpu.index for before, gpu in seen if before is not None}
    if all(before == now for before, now in indexes.items()):
        return state
    return replace(
        state,
        jobs={key: renumbering.of_job(job, indexes) for key, job in state.jobs.items()},
        runs={key: renumbering.of_run(run, indexes) for key, run in state.runs.items()},
    )


def _observe_jobs(state: State, frame: Frame, thresholds: Thresholds) -> dict[str, Job]:
    if isinstance(frame.jobs, Missing):
        return dict(state.jobs)
    seen = {
        reading.key: jobs.observe(state.jobs.get(reading.key), reading, frame, thresholds) for reading in frame.jobs
    }
    return seen | {key: job for key, job in state.jobs.items() if key in state.unseen_since_restart}


def _update_runs(state: State, all_jobs: Mapping[str, Job], frame: Frame, thresholds: Thresholds) -> dict[str, Run]:
    writers: dict[str, list[Job]] = {}
    for job in all_jobs.values():
        for key in jobs.run_keys(job.reading):
            writers.setdefault(key, []).append(job)
    updated = {}
    unmoved = dict(state.runs)
    for reading in frame.runs:
        path = reading.key
        before = state.runs.get(path)
        trainers = _trainers(writers.get(path, []), before, state)
        leader = next(iter(trainers), None)
        if leader and reading.path and (unnamed := unmoved.pop(leader.reading.key, None)):
            before = runs.move(unnamed, before, path)
        updated[path] = _update_run(before, reading, leader, state, frame, thresholds)
        if len(trainers) > 1:  # one trainer's steps must not hide the other's hang
            for job in trainers:
                key = jobs.own_key(job.reading, path)
                inherited = before if _leads(job, before) else None
                own = _own_part(reading, job.reading)
                updated[key] = _update_run(state.runs.get(key, inherited), own, job, state, frame, thresholds)
    # A job outlives the deletion of its log, and can still hang or crash.
    in_use = {job.run for job in state.jobs.values()} | {death.run for death in state.deaths.values() if death.finding}
    for path in sorted(unmoved.keys() - updated.keys()):
        if path in state.unseen_since_restart or path in state.jobs:
            updated[path] = replace(unmoved[path], readable=False)
        elif path in writers or path in in_use:
            updated[path] = replace(unmoved[path], readable=False, deleted=True)
    return updated


def _update_run(
    before: Run | None, reading: RunReading, job: Job | None, state: State, frame: Frame, thresholds: Thresholds
) -> Run:
    subject = job.reading.key if job else reading.key
    name = job.reading.name if job else ""
    samples = job.samples if job else ()
    verdict = state.verdicts.get(subject, Verdict())
    gate = LearningGate(
        samples, verdict.updates_baseline, verdict.accepts_slower_rate, verdict.unwell_monotonic_seconds
    )
    after = runs.update(before, reading, frame, gate, thresholds.of(reading.path, name))
    if before and verdict.alert is Alert.STALLED and _is_read_again(before, reading, state, frame):
        return replace(after, advanced_monotonic_seconds=before.advanced_monotonic_seconds)
    return after


def _trainers(writers: list[Job], run: Run | None, state: State) -> list[Job]:
    """The one that gives the run's step comes first. An evaluator's activity is not the one to learn."""
    if len(writers) < 2:
        return writers
    trainers = [job for job in writers if not kinds.only_evaluates(job.reading, state.runs)] or writers[:1]
    return sorted(trainers, key=lambda job: not _leads(job, run))


def _is_read_again(run: Run, reading: RunReading, state: State, frame: Frame) -> bool:
    """A console's lines have no times, and its epochs are counted anew, so its old end can pass for a new step."""
    is_early = run.resumed and frame.monotonic_seconds < state.unseen_until_monotonic_seconds
    return is_early and any(series.source in CONSOLES for series in known(reading.series) or ())


def _leads(job: Job, run: Run | None) -> bool:
    lead = run.progress.lead if run else None
    return lead is not None and lead.file in (*job.reading.files, *job.reading.other_files)


def _own_part(run: RunReading, job: JobReading) -> RunReading:
    files = (*job.files, *job.other_files)
    if isinstance(run.series, Missing):
        return run
    return replace(run, files=files, series=tuple(series for series in run.series if series.file in files))


def _note_exits(
    state: State, all_jobs: Mapping[str, Job], all_runs: dict[str, Run], frame: Frame, thresholds: Thresholds
) -> dict[str, Death]:
    """Also notes in `all_runs` how each ended."""
    all_deaths = dict(state.deaths)
    for ended in frame.exits:
        if (job := state.jobs.get(ended.job_key)) is None:
            continue
        # What the host has counted and its run has gained since a missed end may be any job's.
        if not ended.was_missed:
            noted = exits.note_gpus(job.exits, job.idle_seconds_by_gpu, frame)
            job = replace(job, exits=exits.note(noted, ended.child_exits, job.known_host, frame))
        its_runs = state.runs if ended.was_missed else all_runs
        case = replace(cases.of_job(job, its_runs, state.verdicts, frame, thresholds), exit=ended)
        has_died = False
        if finding := died.detect(case):
            subject = deaths.subject_of(job)
            all_deaths[subject] = deaths.note(all_deaths.pop(subject, None), case, with_job_labels(finding, case))
            has_died = finding.is_certain and all_deaths[subject].finding is not None
        written = {path for job in all_jobs.values() for path in job.reading.open_runs}
        for path in {job.run, *job.reading.open_runs} & all_runs.keys() - written:
            all_runs[path] = replace(all_runs[path], ending=Ending(frame.wall_time, ended.wait_status == 0, has_died))
    for failure in frame.failed_commands:
        finding = died.of_command(failure)
        all_deaths[finding.subject] = Death(finding, "", frame.wall_time, None, 1)
    return all_deaths
