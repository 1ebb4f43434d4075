"""Makes a stored state fit for a daemon that has just started."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from tfwatchd.core.engine import State
from tfwatchd.core.frame import JobReading
from tfwatchd.core.incidents import Alert, Incident

# Time for the sources to find again what the state remembers. NVML can take half of it to start.
GRACE_SECONDS = 60


def after_a_reboot(state: State) -> State:
    """Every job is gone, and the monotonic clock with them. The first frame resolves their incidents."""
    return State(incidents=state.incidents, deaths=state.deaths, lost_gpu_seconds=state.lost_gpu_seconds)


def resume(
    state: State,
    still_open: Iterable[Incident],
    monotonic_seconds: float,
    lives: Callable[[JobReading], bool],
    is_watched: Callable[[str], bool],
) -> State:
    jobs = {key: job for key, job in state.jobs.items() if lives(job.reading) and (not job.run or is_watched(job.run))}
    abandoned = {job.run for job in state.jobs.values()} - {job.run for job in jobs.values()}
    runs = {
        path: replace(run, resumed=True, seen_advancing=run.seen_advancing and path not in abandoned)
        for path, run in state.runs.items()
        if (is_watched(run.path) if run.path else path in jobs)
    }
    incidents = {**{each.finding.key: each for each in still_open}, **state.incidents}
    return replace(
        state,
        runs=runs,
        jobs=jobs,
        incidents=incidents,
        deaths={subject: each for subject, each in state.deaths.items() if not each.run or is_watched(each.run)},
        sources_worked={name: at for name, at in state.sources_worked.items() if f"{Alert.BLIND}/{name}" in incidents},
        awaited=frozenset({*jobs, *runs}),
        awaited_until_monotonic_seconds=monotonic_seconds + GRACE_SECONDS,
    )
