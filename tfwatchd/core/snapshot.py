"""What the engine concluded from the last frame. Outputs read this, never a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from tfwatchd.core.accounts.account import Account
from tfwatchd.core.accounts.ends import End
from tfwatchd.core.advice import Advice
from tfwatchd.core.alerts.gpu_time_lost import Loss, slowed_ratio
from tfwatchd.core.causes import collective_hang
from tfwatchd.core.frame import Frame, JobReading, Purpose, Role
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading
from tfwatchd.core.frame.stacks import Request
from tfwatchd.core.history import curves, input_pipeline, tags
from tfwatchd.core.history.activity import Activity, gpus_of, held_gpus
from tfwatchd.core.history.jobs import UNNAMED
from tfwatchd.core.history.runs import NO_RUN, Run
from tfwatchd.core.history.tags import Track
from tfwatchd.core.incidents import Alert, Incident
from tfwatchd.core.judge import ras, spinning
from tfwatchd.core.judge.case import Case
from tfwatchd.core.judge.verdict import IDLE, Phase, Verdict
from tfwatchd.core.silences import Silence
from tfwatchd.core.thresholds import Thresholds

INPUT_WAIT_SECONDS = 0  # the last few points
_GONE = Missing("the run is over, or cannot be read")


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
OVER = (RunState.DIED, RunState.FINISHED, RunState.ENDED)


@dataclass(frozen=True, slots=True)
class RunView:
    path: str
    state: RunState
    step: int | None = None
    advanced_wall_time: float | None = None
    steps_per_second: Reading = UNREAD
    usual_steps_per_second: Reading = UNREAD
    input_wait_ratio: Reading = UNREAD
    queue_fill_ratios: Mapping[str, float] = field(default_factory=dict)
    tracks: Mapping[str, Track] = field(default_factory=dict)
    job_key: str | None = None
    group: str = ""
    last_queue_fill_ratio: float | None = None
    unit: str | None = None
    unseen_steps: int = 0
    step_source: str | None = None
    total_steps: int | None = None
    seconds_left: float | None = None  # only while it goes on
    loss: float | None = None  # the last of training
    usual_gap_seconds: Reading = UNREAD  # between the times at which new steps appear

    @property
    def stepped_wall_time(self) -> float:
        """For comparing: with no step, it is before any other time."""
        return self.advanced_wall_time or 0


NO_LOG = RunView("", RunState.STARTING)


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
    progress: RunView = NO_LOG  # if its logs name no run
    held_gpus: tuple[str, ...] = ()  # UUIDs, with those that it was granted
    slowed_ratio: float = 0
    step_source: str | None = None
    ras_sentence: str = ""
    thresholds: Thresholds = field(default_factory=Thresholds)
    verdict_age_seconds: float = 0  # a job that is well is not judged at every tick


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
    ras_request: JobReading | None = None
    run_verdicts: Mapping[str, Verdict] = field(default_factory=dict)  # of the runs whose job is not visible
    exception: Exception | None = None  # that the rules raised for some job
    ends: Mapping[str, End] = field(default_factory=dict)  # of the jobs that have just ended, by key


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
    ended: tuple[Account, ...] = ()  # the jobs of the last day, oldest first


def take(frame: Frame, runs: Mapping[str, Run], cases: Sequence[Case]) -> Snapshot:
    # Of a run's writers the worst off counts, and a trainer before its evaluator.
    worst_last = sorted(cases, key=lambda case: (bool(case.verdict.alert), case.kind is not Purpose.EVALUATOR))
    jobs = []
    writers: dict[str, JobView] = {}
    unseen = {}
    for case in worst_last:
        if not case.job.is_visible:
            unseen[case.subject] = case.verdict
            continue
        job = _job_view(case)
        jobs.append(job)
        writers |= dict.fromkeys(job.reading.open_runs, job)
        if case.verdict.alert:
            writers[job.run] = job
    views = tuple(_run_view(runs[path], writers.get(path), unseen.get(path), runs, frame) for path in sorted(runs))
    jobs = [] if isinstance(frame.jobs, Missing) else sorted(jobs, key=lambda job: job.reading.pid)
    return Snapshot(frame, views, tuple(jobs), more_may_fire=any(map(_may_fire_soon, cases)), run_verdicts=unseen)


def _may_fire_soon(case: Case) -> bool:
    verdict = case.verdict
    return not verdict.alert and verdict.timeout.seconds - verdict.seconds <= case.thresholds.stall_seconds / 2


def _run_view(run: Run, job: JobView | None, unseen: Verdict | None, runs: Mapping[str, Run], frame: Frame) -> RunView:
    """`unseen` is the verdict on its writer, if that is not visible."""
    if job and _is_past_trial(run, runs.get(job.run, NO_RUN)):
        return _view(run, RunState.ENDED, None, frame)
    if job and job.state:
        has_no_step = job.state is RunState.RUNNING and not run.progress.pace
        return _view(run, RunState.STARTING if has_no_step else job.state, job, frame)
    if unseen:
        return _view(run, _STATES.get(unseen.alert, RunState.RUNNING), None, frame)
    return _view(run, _how_it_ended(run), job, frame)


def _job_view(case: Case) -> JobView:
    job = case.job
    verdict = case.verdict
    since = None
    in_collective = False
    state = _job_state(case)
    waits_for = "" if verdict.alert else verdict.timeout.waits_for
    gpus = tuple(gpu.index for gpu in gpus_of(job.reading, case.frame))
    if verdict.timeout.is_for_other_hosts:
        waits_for = verdict.timeout.waits_for
        since = case.frame.wall_time - verdict.idle_seconds
        is_seen = collective_hang.explain(case) is not None or spinning.stays_in_a_collective(case)
        in_collective = case.focus is case and is_seen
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
        step_source=case.run.progress.source,
        ras_sentence=ras.sentence(case),
        thresholds=case.thresholds,
        verdict_age_seconds=max(0, case.watched_seconds - verdict.watched_seconds),
    )
    if state and job.has_log and not job.run:
        return replace(view, progress=_view(case.run, state, view, case.frame))
    return view


def _job_state(case: Case) -> RunState | None:
    if case.verdict.alert:
        return _STATES[case.verdict.alert]
    if case.trains:
        return RunState.WAITING if case.verdict.phase in IDLE else RunState.RUNNING
    return RunState.FINISHED if case.run.progress.is_finished or UNNAMED in case.job.runs else None


def _sampled_wait(case: Case) -> Reading:
    stacks = case.job.stacks
    # One from a slowdown says nothing once that is over.
    if (stacks.was_slow and not case.verdict.slow_seconds) or case.verdict.idle_seconds:
        return Missing("the job logs no data time, and has not been sampled")
    return stacks.last_profile.input_wait_ratio


def _is_past_trial(run: Run, present: Run) -> bool:
    """Not every writer shows that it has closed a run, but in a sweep the next begins after its last step."""
    own = run.progress.lead
    lead = present.progress.lead
    if own is None or lead is None or own.meaning.evaluation or present is run:
        return False
    return own.last.wall_time < lead.first_wall_time


def _how_it_ended(run: Run) -> RunState:
    if run.ending is None:
        return RunState.ENDED
    if run.ending.died:
        return RunState.DIED
    return RunState.FINISHED if run.ending.finished else RunState.ENDED


def _view(run: Run, state: RunState, job: JobView | None, frame: Frame) -> RunView:
    progress = run.progress
    has_stopped = state in (RunState.STALLED, RunState.WAITING)
    shown = tags.shown(progress.tracks)
    view = RunView(
        path=run.path,
        state=state,
        step=progress.step,
        advanced_wall_time=progress.advanced_wall_time,
        steps_per_second=0.0 if has_stopped else _GONE,
        usual_steps_per_second=run.baseline.steps_per_second,
        input_wait_ratio=_GONE,
        queue_fill_ratios={
            tag: max(track.last.value, 0.0)  # the earliest TensorFlow releases could go negative
            for tag, track in progress.tracks.items()
            if track.meaning.role is Role.QUEUE_FILL
        },
        tracks=shown,
        job_key=job.reading.key if job else None,
        group=job.reading.owner.group if job else "",
        unit=progress.unit,
        unseen_steps=progress.unseen_steps,
        step_source=progress.source,
        total_steps=run.total_steps,
        loss=_loss(shown),
        usual_gap_seconds=run.wait_seconds,
    )
    if not run.readable or state in OVER:
        return view
    waited = input_pipeline.wait_ratio(progress, INPUT_WAIT_SECONDS)
    if isinstance(waited, Missing) and job and job.run == run.path:
        waited = job.sampled_input_wait_ratio
    is_at_other_work = job is not None and job.verdict.phase is Phase.OTHER_WORK and progress.has_stepped
    queue = input_pipeline.emptiest(progress)
    return replace(
        view,
        steps_per_second=0.0 if has_stopped or is_at_other_work else progress.steps_per_second,
        input_wait_ratio=waited,
        last_queue_fill_ratio=queue.fill_ratio if queue else None,
        seconds_left=None if has_stopped else run.seconds_left(frame.wall_time),
    )


def _loss(tracks: Mapping[str, Track]) -> float | None:
    """Of several, the shortest name is the total."""
    names = [tag for tag, track in tracks.items() if curves.is_training_loss(track.meaning)]
    return tracks[min(names, key=lambda tag: (len(tag), tag))].last.value if names else None
