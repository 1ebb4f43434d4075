"""What the engine concluded from the last frame. Outputs read this, never a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from tfwatchd.core.advice import Advice
from tfwatchd.core.alerts.gpu_time_lost import Loss, slowed_ratio
from tfwatchd.core.causes import collective_hang
from tfwatchd.core.frame import Frame, JobReading, Purpose, Role
from tfwatchd.core.frame.missing import Missing, Reading
from tfwatchd.core.frame.stacks import Request
from tfwatchd.core.history import input_pipeline, tags
from tfwatchd.core.history.activity import Activity, gpus_of, held_gpus
from tfwatchd.core.history.runs import Run
from tfwatchd.core.history.tags import Track
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge import excuses
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import IDLE, Phase, Verdict
from tfwatchd.core.silences import Silence

INPUT_WAIT_SECONDS = 0  # the last few points


class RunState(StrEnum):
    """Worst first."""

    STALLED = "stalled"
    DIED = "died"
    STARVED = "starved"
    SLOW = "slow"
    WAITING = "waiting"
    RUNNING = "running"
    STARTING = "starting"
    FINISHED = "finished"
    ENDED = "ended"


_STATES: Mapping[Alert | None, RunState] = {
    Alert.STALLED: RunState.STALLED,
    Alert.STARVED: RunState.STARVED,
    Alert.SLOW: RunState.SLOW,
}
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
    group: str
    last_queue_fill_ratio: float | None
    unit: str = "step"
    unseen_steps: int = 0


@dataclass(frozen=True, slots=True)
class JobView:
    run: str
    reading: JobReading
    activity: Activity
    gpus: tuple[int, ...]
    state: RunState | None  # None if it is not judged
    waits_for: str
    waiting_since_wall_time: float | None  # only for a job that spans hosts, and rests with no other excuse
    in_collective: bool
    sampled_input_wait_ratio: Reading
    verdict: Verdict
    progress: RunView | None = None  # if its logs name no run
    held_gpus: tuple[str, ...] = ()  # UUIDs, with those that it was granted
    slowed_ratio: float = 0


@dataclass(frozen=True, slots=True)
class Snapshot:
    frame: Frame
    runs: tuple[RunView, ...]
    jobs: tuple[JobView, ...]
    incidents: tuple[Incident, ...] = ()
    advice: tuple[Advice, ...] = ()
    lost: tuple[Loss, ...] = ()
    more_may_fire: bool = False  # some job is well on its way to an alert
    max_sample_age: Mapping[str, float] = field(default_factory=dict)  # by job key, how old its reading may get
    steady_jobs: frozenset[str] = frozenset()  # the keys of those that train as usual
    requests: tuple[Request, ...] = ()  # for stacks
    run_verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # of the runs whose job is not visible
    exception: Exception | None = None  # that the rules raised for some job


@dataclass(frozen=True, slots=True)
class Delivered:
    """How one receiver fares."""

    name: str
    kind: str
    outcomes: Mapping[str, int]
    waiting: int
    problem: str


@dataclass(frozen=True, slots=True)
class Outputs:
    """How the daemon's own work fares. Each problem is empty while there is none."""

    receivers: tuple[Delivered, ...] = ()
    state_problem: str = ""
    reload_problem: str = ""
    refused_requests: int = 0
    dropped_log_lines: int = 0
    internal_errors: int = 0
    silences: tuple[Silence, ...] = ()
    logdirs: tuple[str, ...] = ()
    missing_logdirs: tuple[str, ...] = ()
    discovers: bool = True


def take(frame: Frame, runs: Mapping[str, Run], cases: Sequence[Case]) -> Snapshot:
    evaluators_first = sorted(cases, key=lambda case: case.kind is not Purpose.EVALUATOR)
    jobs = [_job_view(case) for case in evaluators_first if case.job.is_visible]
    unseen = {case.subject: case.verdict for case in cases if not case.job.is_visible}
    views = _run_views(frame, runs, jobs, unseen)
    jobs = [] if isinstance(frame.jobs, Missing) else sorted(jobs, key=lambda job: job.reading.pid)
    calm = (case for case in cases if not case.verdict.alert)
    more_may_fire = any(
        case.verdict.timeout.seconds - case.verdict.seconds <= case.thresholds.stall_seconds / 2 for case in calm
    )
    return Snapshot(frame, tuple(views), tuple(jobs), more_may_fire=more_may_fire, run_verdicts=unseen)


def _run_views(
    frame: Frame, runs: Mapping[str, Run], jobs: Sequence[JobView], unseen: Mapping[str, Verdict]
) -> list[RunView]:
    # Of a run's writers the worst off counts, and a trainer before its evaluator.
    worst_last = sorted(jobs, key=lambda job: job.verdict.alert is not None)
    writers = {path: job for job in worst_last for path in job.reading.open_runs}
    writers |= {job.run: job for job in jobs if job.verdict.alert and job.run}
    closed = {path for job in jobs for path in job.reading.closed_runs}
    views = []
    for path, run in sorted((path, run) for path, run in runs.items() if run.path == path):
        job = writers.get(path)
        if job and _is_past_trial(run, runs.get(job.run)):
            job = None
            state = RunState.ENDED
        elif job and job.state:
            state = RunState.STARTING if job.state is RunState.RUNNING and not run.progress.pace else job.state
        elif path not in closed and run.is_fresh(frame):
            alert = unseen[path].alert if path in unseen else None
            state = _STATES.get(alert, RunState.RUNNING)
        else:
            state = _how_it_ended(run)
        views.append(_view(run, state, job))
    return views


def _job_view(case: Case) -> JobView:
    job = case.job
    verdict = case.verdict
    since = None
    in_collective = False
    state = _STATES.get(verdict.alert)
    waits_for = "" if verdict.alert else verdict.timeout.waits_for
    if state is None and case.trains:
        state = RunState.WAITING if verdict.phase in IDLE else RunState.RUNNING
    elif state is None and (case.run.progress.is_finished or (job.has_stepped and not job.run)):
        state = RunState.FINISHED
    gpus = tuple(gpu.index for gpu in gpus_of(job.reading, case.frame))
    if waits_for == excuses.OTHER_HOSTS or (
        state is RunState.STALLED and job.reading.owner.group and verdict.idle_seconds
    ):
        since = case.frame.wall_time - verdict.idle_seconds
        in_collective = case.focus is case and collective_hang.explain(case) is not None
    view = JobView(
        job.run,
        job.reading,
        job.latest,
        gpus,
        state,
        waits_for,
        since,
        in_collective,
        _sampled_wait(case),
        verdict,
        held_gpus=tuple(gpu.uuid for gpu in held_gpus(job.reading, case.frame)),
        slowed_ratio=slowed_ratio(case) if verdict.slow_seconds else 0,
    )
    return replace(view, progress=_view(case.run, state, view)) if state and case.job.has_log and not job.run else view


def _sampled_wait(case: Case) -> Reading:
    stacks = case.job.stacks
    # One from a slowdown says nothing once that is over.
    if (stacks.was_slow and not case.verdict.slow_seconds) or case.verdict.idle_seconds:
        return Missing("the job logs no data time, and has not been sampled")
    return stacks.last_profile.input_wait_ratio


def _is_past_trial(run: Run, speaking: Run | None) -> bool:
    """Not every writer shows that it has closed a run, but in a sweep the next begins after its last step."""
    own = run.progress.lead
    lead = speaking.progress.lead if speaking else None
    if own is None or lead is None or own.meaning.evaluation or speaking is run:
        return False
    return own.last.wall_time < lead.first_wall_time


def _how_it_ended(run: Run) -> RunState:
    if run.ending and run.ending.died:
        return RunState.DIED
    return RunState.FINISHED if run.ending and run.ending.finished else RunState.ENDED


def _view(run: Run, state: RunState, job: JobView | None) -> RunView:
    progress = run.progress
    gone = Missing("the run is over, or cannot be read")
    live = run.readable and state not in _OVER
    waited = input_pipeline.wait_ratio(progress, INPUT_WAIT_SECONDS)
    if isinstance(waited, Missing) and job and job.run == run.path:
        waited = job.sampled_input_wait_ratio
    is_at_other_work = live and job is not None and job.verdict.phase is Phase.OTHER_WORK and progress.has_stepped
    has_paused = is_at_other_work or state in (RunState.STALLED, RunState.WAITING)
    rate = progress.steps_per_second if live else gone
    queue = input_pipeline.emptiest(progress) if live else None
    return RunView(
        path=run.path,
        state=state,
        step=progress.step,
        advanced_wall_time=progress.advanced_wall_time,
        steps_per_second=0.0 if has_paused else rate,
        usual_steps_per_second=run.baseline.steps_per_second,
        input_wait_ratio=waited if live else gone,
        queue_fill_ratios={
            tag: max(track.last.value, 0.0)  # the earliest TensorFlow releases could go negative
            for tag, track in progress.tracks.items()
            if track.meaning.role is Role.QUEUE_FILL
        },
        last_queue_fill_ratio=queue.fill_ratio if queue else None,
        tracks=tags.shown(progress.tracks),
        job_key=job.reading.key if job else None,
        group=job.reading.owner.group if job else "",
        unit=progress.unit,
        unseen_steps=progress.unseen_steps,
    )
