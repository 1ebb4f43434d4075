"""Makes a stored state fit for a daemon that has just started."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tfwatchd.core.engine import State
from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import UNREAD
from tfwatchd.core.history.jobs import Job
from tfwatchd.core.history.runs import Run
from tfwatchd.core.incidents import Alert, Incident

# Time for the sources to find again what the state remembers. NVML can take half of it to start.
GRACE_SECONDS = 60


def after_a_reboot(state: State) -> State:
    """Every job is gone, and the monotonic clock with them. Of each, only enough is kept to report its end."""
    jobs = {
        key: Job(
            replace(job.reading, monotonic_seconds=0),
            UNREAD,
            job.run,
            closed_seconds=job.closed_seconds,
            gpu_level=job.gpu_level,
            idle_seconds_by_gpu=job.idle_seconds_by_gpu,
            has_stepped=job.has_stepped,
        )
        for key, job in state.jobs.items()
    }
    theirs = {job.run or key for key, job in jobs.items()}
    runs = {key: Run(run.path, 0, run.progress) for key, run in state.runs.items() if key in theirs}
    return State(runs, jobs, incidents=state.incidents, deaths=state.deaths, lost_gpu_seconds=state.lost_gpu_seconds)


def resume(
    state: State,
    still_open: Iterable[Incident],
    monotonic_seconds: float,
    lives: Callable[[JobReading], bool],
    is_watched: Callable[[str], bool],
) -> State:
    """A job that has ended is kept too, until the sources say how."""
    jobs = {key: job for key, job in state.jobs.items() if not job.run or is_watched(job.run)}
    abandoned = {job.run for job in state.jobs.values()} - {job.run for job in jobs.values() if lives(job.reading)}
    runs = {
        path: replace(run, resumed=True, seen_advancing=run.seen_advancing and path not in abandoned)
        for path, run in state.runs.items()
        if (run.path and is_watched(run.path)) or (not run.path and path in jobs)
    }
    stored = {incident.id for incident in state.incidents.values()}
    incidents = {incident.finding.key: incident for incident in still_open if incident.id not in stored}
    incidents |= state.incidents
    return replace(
        state,
        runs=runs,
        jobs=jobs,
        incidents=incidents,
        deaths={subject: death for subject, death in state.deaths.items() if not death.run or is_watched(death.run)},
        sources_worked={
            name: worked for name, worked in state.sources_worked.items() if f"{Alert.BLIND}/{name}" in incidents
        },
        unseen_since_restart=frozenset({*jobs, *runs}),
        unseen_until_monotonic_seconds=monotonic_seconds + GRACE_SECONDS,
    )
