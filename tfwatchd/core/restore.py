"""Makes a stored state fit for a daemon that has just started."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tfwatchd.core.dicts import only
from tfwatchd.core.frame import Frame, JobReading
from tfwatchd.core.frame.missing import UNREAD, Missing, known
from tfwatchd.core.history import activity
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.state import State

# Time for the sources to find again what the state remembers. NVML can take half of it to start.
GRACE_SECONDS = 60


def after_a_reboot(state: State) -> State:
    """Every job is gone, and the monotonic clock with them. Of each, only enough is kept to report its end."""
    jobs = {
        key: Job(
            replace(job.reading, monotonic_seconds=0),
            UNREAD,
            job.run,
            _steps_only(job.runs),
            closed_seconds=job.closed_seconds,
            gpu_level=job.gpu_level,
            idle_seconds_by_gpu=job.idle_seconds_by_gpu,
        )
        for key, job in state.jobs.items()
    }
    runs = {path: run for job in jobs.values() for path, run in job.runs.items() if path}
    return State(runs, jobs, incidents=state.incidents, deaths=state.deaths, lost_gpu_seconds=state.lost_gpu_seconds)


def _steps_only(runs: Mapping[str, Run]) -> dict[str, Run]:
    return {path: Run(path, 0, run.progress) for path, run in runs.items()}


def resume(
    state: State,
    still_open: Iterable[Incident],
    monotonic_seconds: float,
    lives: Callable[[JobReading], bool],
    is_watched: Callable[[str], bool],
) -> State:
    """A job that has ended is kept too, until the sources say how."""

    def is_kept(path: str) -> bool:
        return not path or is_watched(path)

    kept = {key: job for key, job in state.jobs.items() if is_kept(job.run)}
    abandoned = {job.run for job in state.jobs.values()} - {job.run for job in kept.values() if lives(job.reading)}

    def resumed(runs: Mapping[str, Run]) -> dict[str, Run]:
        return {
            path: replace(run, resumed=True, seen_advancing=run.seen_advancing and run.path not in abandoned)
            for path, run in runs.items()
        }

    runs = resumed(only(state.runs, set(filter(is_watched, state.runs))))
    jobs = {key: replace(job, runs=resumed(job.runs)) for key, job in kept.items()}
    stored = {incident.id for incident in state.incidents.values()}
    incidents = {incident.finding.key: incident for incident in still_open if incident.id not in stored}
    incidents |= state.incidents
    return replace(
        state,
        runs=runs,
        jobs=jobs,
        incidents=incidents,
        deaths={subject: death for subject, death in state.deaths.items() if is_kept(death.run)},
        sources_worked={
            name: worked for name, worked in state.sources_worked.items() if f"{Alert.BLIND}/{name}" in incidents
        },
        unseen_since_restart=frozenset({*jobs, *runs}),
        unseen_until_monotonic_seconds=monotonic_seconds + GRACE_SECONDS,
    )


def without_those_found(state: State, frame: Frame) -> State:
    """Takes the jobs and runs that the frame has out of those that are unseen since the restart."""
    if not state.unseen_since_restart:
        return state
    found = {run.path for run in frame.runs} | {ended.job_key for ended in frame.exits}
    for reading in frame.known_jobs:
        job = state.jobs.get(reading.key)
        # A job can be seen on its GPU before its log is linked.
        if reading.has_steps or reading.open_runs or not (job and job.open_paths):
            found.add(reading.key)
    unseen = state.unseen_since_restart - found
    if frame.monotonic_seconds >= state.unseen_until_monotonic_seconds:
        unseen &= _kept_waiting(state, frame)
    return replace(state, unseen_since_restart=unseen)


def _kept_waiting(state: State, frame: Frame) -> set[str]:
    """The jobs with an alert, and their runs. That we have not found one again does not mean that it is well."""
    resting = set(frame.unfound_jobs)
    for reading in frame.known_jobs:
        if not any(known(gpu.utilization_ratio) for gpu in activity.gpus_of(reading, frame)):
            resting.add(reading.key)
    troubled = {incident.finding.about.job_key for incident in state.incidents.values()} & state.jobs.keys()
    kept = troubled if isinstance(frame.jobs, Missing) else troubled & resting
    return kept | {state.jobs[key].run for key in kept}
