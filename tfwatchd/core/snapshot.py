"""What the engine concluded from the last frame. Outputs read this, never a source."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tfwatchd.core import inputs
from tfwatchd.core.activity import Activity, gpus_of
from tfwatchd.core.frame import Frame, JobReading, Role
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.jobs import Job
from tfwatchd.core.missing import Missing, Reading
from tfwatchd.core.runs import Run
from tfwatchd.core.tracks import Track

INPUT_WAIT_SECONDS = 0  # the last few points


class RunState(StrEnum):
    """Worst first."""

    STALLED = "stalled"
    DIED = "died"
    STARVED = "starved"
    SLOW = "slow"
    RUNNING = "running"
    STARTING = "starting"
    FINISHED = "finished"
    ENDED = "ended"


_STATES = {Alert.STALLED: RunState.STALLED, Alert.STARVED: RunState.STARVED, Alert.SLOW: RunState.SLOW}
_OVER = (RunState.DIED, RunState.FINISHED, RunState.ENDED)


@dataclass(frozen=True, slots=True)
class RunView:
    path: str
    state: RunState
    step: int | None
    advanced_wall_time: float | None
    steps_per_second: Reading
    usual_steps_per_second: Reading
    input_wait_ratio: Reading
    queue_fill_ratios: Mapping[str, float]
    tracks: Mapping[str, Track]
    job_key: str | None


@dataclass(frozen=True, slots=True)
class JobView:
    run: str
    reading: JobReading
    activity: Activity | None
    gpus: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Snapshot:
    frame: Frame
    runs: tuple[RunView, ...]
    jobs: tuple[JobView, ...]
    incidents: tuple[Incident, ...]


def take(frame: Frame, runs: Mapping[str, Run], jobs: Mapping[str, Job], incidents: Mapping[str, Incident]) -> Snapshot:
    writers = {path: job for job in jobs.values() for path in job.reading.open_runs}
    closed = {path for job in jobs.values() for path in job.reading.closed_runs}
    troubles = {
        incident.finding.subject: _STATES[incident.finding.alert]
        for incident in incidents.values()
        if incident.finding.alert in _STATES
    }
    views = []
    for path, run in sorted(runs.items()):
        job = writers.get(path)
        if job and _is_past_trial(run, runs.get(job.run)):
            job, state = None, RunState.ENDED
        elif job:
            state = troubles.get(job.reading.key, RunState.RUNNING if run.progress.pace else RunState.STARTING)
        elif path not in closed and run.is_fresh(frame):
            state = troubles.get(path, RunState.RUNNING)
        else:
            state = _how_it_ended(run)
        views.append(_view(run, state, job))
    job_views = [
        JobView(
            job.run,
            job.reading,
            job.samples[-1] if job.samples else None,
            tuple(gpu.index for gpu in gpus_of(job.reading, frame.gpus)),
        )
        for job in ([] if isinstance(frame.jobs, Missing) else jobs.values())
    ]
    return Snapshot(frame, tuple(views), tuple(job_views), tuple(incidents.values()))


def _is_past_trial(run: Run, speaking: Run | None) -> bool:
    """Not every writer shows that it has closed a run, but in a sweep the next begins after its last step."""
    own, lead = run.progress.lead, speaking.progress.lead if speaking else None
    if own is None or lead is None or own.meaning.evaluation or speaking is run:
        return False
    return own.last.wall_time < lead.first_wall_time


def _how_it_ended(run: Run) -> RunState:
    if run.ending and run.ending.death:
        return RunState.DIED
    return RunState.FINISHED if run.ending and run.ending.finished else RunState.ENDED


def _view(run: Run, state: RunState, job: Job | None) -> RunView:
    progress, gone = run.progress, Missing("the run is over, or cannot be read")
    live = run.readable and state not in _OVER
    return RunView(
        path=run.path,
        state=state,
        step=progress.pace.last.step if progress.pace else None,
        advanced_wall_time=progress.advanced_wall_time,
        steps_per_second=0.0 if state is RunState.STALLED else progress.steps_per_second if live else gone,
        usual_steps_per_second=run.baseline.steps_per_second,
        input_wait_ratio=inputs.wait_ratio(progress, INPUT_WAIT_SECONDS) if live else gone,
        queue_fill_ratios={
            tag: max(track.last.value, 0.0)  # the earliest TensorFlow releases could go negative
            for tag, track in progress.tracks.items()
            if track.meaning.role is Role.QUEUE_FILL
        },
        tracks=progress.tracks,
        job_key=job.reading.key if job else None,
    )
