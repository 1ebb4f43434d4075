"""Adds a frame to the history: of each job, of each run, and of how jobs ended."""

from collections.abc import Mapping
from dataclasses import replace

from tfwatchd.core import logs, restore
from tfwatchd.core.accounts import ends
from tfwatchd.core.accounts.account import Outcome
from tfwatchd.core.accounts.ends import End
from tfwatchd.core.alerts import (
    blind,
    deaths,
    died,
    gpu_fault,
    not_finite,
)
from tfwatchd.core.alerts.deaths import Death
from tfwatchd.core.alerts.gpu_fault import GpuHealth
from tfwatchd.core.alerts.labels import with_job_labels
from tfwatchd.core.dicts import only
from tfwatchd.core.frame import Frame
from tfwatchd.core.frame.missing import Missing
from tfwatchd.core.history import exits, jobs, renumbering
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Ending
from tfwatchd.core.judge import cases
from tfwatchd.core.state import State
from tfwatchd.core.thresholds import Thresholds


def add(state: State, frame: Frame, thresholds: Thresholds) -> tuple[State, set[str], dict[str, End]]:
    """Also returns the keys of the jobs whose processes were read anew, and how those ended that just have."""
    state = _following_gpus(restore.without_those_found(state, frame), frame)
    living = _observe_jobs(state, frame, thresholds)
    # A job that has just ended still gets the last lines of its log.
    logged, all_runs = logs.add(state, {**state.jobs, **living}, frame, thresholds)
    all_deaths, endings, job_ends = _note_exits(state, logged, frame, thresholds)
    written = {path for job in living.values() for path in job.open_paths}
    for path in endings.keys() & all_runs.keys() - written:
        all_runs[path] = replace(all_runs[path], ending=endings[path])
    fresh = {key for key, job in living.items() if key not in state.jobs or job.reading is not state.jobs[key].reading}
    all_jobs = {key: jobs.measure(logged[key], frame, thresholds) if key in fresh else logged[key] for key in living}
    state = replace(
        state,
        runs=all_runs,
        jobs=all_jobs,
        deaths=deaths.review(all_deaths, all_jobs.values(), all_runs, frame, thresholds),
        gpus=gpu_fault.judge(state.gpus, all_jobs.values(), frame, thresholds),
        sources_worked=blind.remember(state.sources_worked, frame, thresholds),
        errors=blind.hold(state.errors, frame, thresholds),
    )
    return state, fresh, job_ends


def _following_gpus(state: State, frame: Frame) -> State:
    seen = [(state.gpus.get(gpu.uuid, GpuHealth()).index, gpu) for gpu in frame.known_gpus if gpu.answered]
    indexes = {before: gpu.index for before, gpu in seen if before is not None}
    if all(before == now for before, now in indexes.items()):
        return state
    return replace(
        state,
        jobs={key: renumbering.of_job(job, indexes) for key, job in state.jobs.items()},
        runs=renumbering.of_runs(state.runs, indexes),
    )


def _observe_jobs(state: State, frame: Frame, thresholds: Thresholds) -> dict[str, Job]:
    if isinstance(frame.jobs, Missing):
        return dict(state.jobs)
    seen = {
        reading.key: jobs.observe(state.jobs.get(reading.key), reading, frame, thresholds) for reading in frame.jobs
    }
    return seen | only(state.jobs, state.unseen_since_restart)


def _note_exits(
    state: State, logged: Mapping[str, Job], frame: Frame, thresholds: Thresholds
) -> tuple[dict[str, Death], dict[str, Ending], dict[str, End]]:
    """Returns all deaths, how the writer of each run has just ended, and how each job has."""
    all_deaths = dict(state.deaths)
    endings: dict[str, Ending] = {}
    job_ends: dict[str, End] = {}
    for ended in frame.exits:
        if (job := state.jobs.get(ended.job_key)) is None:
            continue
        # What the host has counted and its run has gained since a missed end may be any job's.
        if not ended.was_missed:
            noted = exits.note_gpus(job.exits, job.idle_seconds_by_gpu, frame)
            job = replace(logged[ended.job_key], exits=exits.note(noted, ended.child_exits, job.known_host, frame))
        case = replace(cases.of_job(job, state.verdicts, frame, thresholds), exit=ended)
        has_died = False
        finding = died.detect(case)
        end = ends.of_job(case, finding, state.incidents)
        job_ends[ended.job_key] = end
        if finding:
            subject = deaths.subject_of(job)
            all_deaths[subject] = deaths.note(all_deaths.pop(subject, None), case, with_job_labels(finding, case))
            has_died = finding.is_certain and all_deaths[subject].finding is not None
        if finding := not_finite.at_its_end(case, ended, state.incidents):
            all_deaths[finding.key] = deaths.hold(case, with_job_labels(finding, case))
        has_finished = ended.wait_status == 0 and end.outcome is Outcome.FINISHED
        endings |= dict.fromkeys(job.runs, Ending(frame.wall_time, has_finished, has_died))
    for failure in frame.failed_commands:
        finding = died.of_command(failure)
        all_deaths[finding.subject] = Death(finding, "", frame.wall_time, None, 1)
    return all_deaths, endings, job_ends
