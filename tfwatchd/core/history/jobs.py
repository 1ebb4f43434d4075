"""What is remembered of each job: its recent activity, and the runs that it writes."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from tfwatchd.core import tuning
from tfwatchd.core.frame import Frame, HostReading, JobReading, Neighbour, Purpose, Wait
from tfwatchd.core.frame.missing import UNREAD, Missing, at_least, at_most, known, known_or
from tfwatchd.core.frame.ras import RasAnswer
from tfwatchd.core.frame.stacks import Stacks
from tfwatchd.core.history import activity, capacity, exits
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.baseline import Baseline
from tfwatchd.core.history.capacity import Pool
from tfwatchd.core.history.exits import Exits
from tfwatchd.core.history.runs import NO_RUN, Run
from tfwatchd.core.history.trends import Trend
from tfwatchd.core.thresholds import Thresholds

HISTORY_SECONDS = 300
MAX_SAMPLES = 600
MAX_LOOKS = 8
LEVEL_SECONDS = 15
PEER_SECONDS = 30
RUN_SILENCE_SECONDS = 60
AWAY_SECONDS = 10
CHECKPOINT_BYTES = 8 << 20
BETWEEN_CELLS = "between cells"
UNNAMED = ""  # the path of a log that names no run, such as a console


@dataclass(frozen=True, slots=True)
class Job:
    reading: JobReading
    host: HostReading | Missing  # at the same time
    run: str = UNNAMED  # the one that gives its step
    runs: Mapping[str, Run] = field(default_factory=dict)  # by path: those that it has open, or else the last one
    shares_run: bool = False  # with another trainer, so it has only what its own files hold
    samples: tuple[Activity, ...] = ()
    rank_samples: Mapping[int, tuple[Activity, ...]] = field(default_factory=dict)  # by the rank's pid
    gpu_looks: tuple[Activity, ...] = ()  # since its processes were last read
    watched_seconds: float = 0
    closed_seconds: float = 0  # since it closed its last log
    gpu_level: Activity | None = None  # stands in until the log confirms a usual level
    tick_seconds: float = math.inf  # the last time between two readings
    is_stopped: bool = False
    unsaved_seconds: float = 0  # watched since its last checkpoint
    saved_wall_time: float | None = None
    exits: Exits = field(default_factory=Exits)
    trends: Mapping[Pool, Trend] = field(default_factory=dict)
    idle_seconds_by_gpu: Mapping[int, float] = field(default_factory=dict)  # of each that it holds
    peer: Neighbour | None = None  # one that was busy a moment ago
    peer_monotonic_seconds: float = -math.inf
    monotonic_seconds_by_wait: Mapping[str, float] = field(default_factory=dict)  # when a main thread was last in it
    outlived_log: bool = False  # its unnamed log is over, but it keeps its GPU busy, so it is judged as one with none
    stacks: Stacks = field(default_factory=Stacks)
    last_ras: RasAnswer = field(default_factory=RasAnswer)
    earlier_ras: RasAnswer = field(default_factory=RasAnswer)

    @property
    def is_visible(self) -> bool:
        """If not, only its log is, as when it runs on another host."""
        return bool(self.reading.pids)

    @property
    def latest(self) -> Activity:
        return activity.mean(self.samples[-1:])

    @property
    def is_fresh(self) -> bool:
        """Its processes were read in this tick."""
        return not self.gpu_looks

    @property
    def known_host(self) -> HostReading:
        return known(self.host) or HostReading(self.reading.monotonic_seconds)

    @property
    def open_paths(self) -> tuple[str, ...]:
        return (UNNAMED,) if self.reading.has_steps else self.reading.open_runs

    @property
    def log_files(self) -> tuple[str, ...]:
        return *self.reading.files, *self.reading.other_files

    @property
    def has_log(self) -> bool:
        return bool(self.run) or (UNNAMED in self.runs and not self.outlived_log)

    @property
    def log(self) -> Run:
        """The run that it is judged by. A finished bar beside an open event file may have been only the preparation."""
        if not self.has_log:
            return NO_RUN
        run = self.runs.get(self.run) or Run(self.run, 0, has_events=False)
        return replace(run, baseline=Baseline()) if self.reading.files and run.progress.is_finished else run

    @property
    def has_finished(self) -> bool:
        """It has closed its logs, or made its last step."""
        made_last_step = self.log.progress.is_finished and not self.reading.files
        return made_last_step or (self.has_log and not self.open_paths)

    @property
    def only_evaluates(self) -> bool:
        """By its own event files: Keras's evaluator logs into the trainer's run."""
        reading = self.reading
        if not reading.files:
            return reading.purpose is Purpose.EVALUATOR and not reading.other_files
        tracks = (track for run in self.runs.values() for track in run.progress.tracks.values())
        own = [track.meaning.evaluation for track in tracks if track.file in reading.files]
        return all(own) if own else reading.purpose is Purpose.EVALUATOR

    @property
    def gpu_idle_seconds(self) -> float:
        return min(self.idle_seconds_by_gpu.values(), default=0)

    def waited(self, seconds: float, wait: str) -> bool:
        """One sample can catch a poller awake, or fall between a wait's end and the next step."""
        return self.reading.monotonic_seconds - self.monotonic_seconds_by_wait.get(wait, -math.inf) < seconds


def out_of_sight(jobs: Iterable[Job], runs: Mapping[str, Run], frame: Frame) -> list[Job]:
    """A log that grows with no visible writer is a job with no processes."""
    linked = {path for job in jobs for path in (*job.reading.open_runs, *job.reading.closed_runs)}
    return [_writer_of(run, frame) for path, run in runs.items() if path not in linked and run.is_fresh(frame)]


def _writer_of(run: Run, frame: Frame) -> Job:
    reading = JobReading(
        key=run.path,
        pid=0,
        program="",
        started_wall_time=-math.inf,
        monotonic_seconds=frame.monotonic_seconds,
        open_runs=(run.path,),
        closed_runs=(),
        pids=(),
        threads=(),
        cpu_seconds_total=0,
        major_faults_total=0,
    )
    watched_seconds = frame.monotonic_seconds - run.found_monotonic_seconds
    return Job(reading, UNREAD, run.path, {run.path: run}, watched_seconds=watched_seconds)


def observe(job: Job | None, reading: JobReading, frame: Frame, thresholds: Thresholds) -> Job:
    if job is None:
        return Job(reading, frame.host, monotonic_seconds_by_wait=_waits(reading))
    job = replace(
        job,
        stacks=job.stacks.with_answers(reading.key, (*frame.profiles, *frame.dumps)),
        exits=exits.note_gpus(job.exits, job.idle_seconds_by_gpu, frame),
        gpu_looks=(*job.gpu_looks, activity.on_gpus(reading, frame))[-MAX_LOOKS:],
    )
    for answer in frame.ras:
        if answer.job_key == reading.key:
            job = replace(job, last_ras=answer, earlier_ras=job.last_ras)
    if reading.monotonic_seconds <= job.reading.monotonic_seconds:
        return job
    if isinstance(reading.shared_memory, Missing):  # a process loses its root as it dies, perhaps of a full /dev/shm
        reading = replace(reading, shared_memory=job.reading.shared_memory)
    before = job
    sample = activity.between(job.reading, reading, job.known_host, frame)
    sample = activity.with_gpus(sample, activity.mean(job.gpu_looks))
    job = replace(
        job,
        reading=reading,
        host=frame.host,
        tick_seconds=sample.seconds,
        exits=exits.note(job.exits, reading.child_exits, job.known_host, frame),
        gpu_looks=(),
        monotonic_seconds_by_wait={**job.monotonic_seconds_by_wait, **_waits(reading)},
    )
    was_away = sample.seconds > max(AWAY_SECONDS, (reading.ticks + 3) * before.tick_seconds / before.reading.ticks)
    if was_away or len(reading.ranks) != len(before.reading.ranks):
        return job  # the whole host was paused, and us with it; or the totals are of other processes
    return _with_sample(job, before, sample, frame, thresholds)


def _with_sample(job: Job, before: Job, sample: Activity, frame: Frame, thresholds: Thresholds) -> Job:
    reading = job.reading
    # The host's writeback can be this job's checkpoint draining only if the job has written one.
    written = (known_or(past.written_bytes_per_second, 0) * past.seconds for past in (*job.samples, sample))
    if at_least(sample.storage_wait_ratio, 1) and sum(written) < CHECKPOINT_BYTES:
        sample = replace(sample, host_written_back_bytes_per_second=UNREAD)
    window = tuning.LOOP_FACTOR / 2 * thresholds.of(job.run, reading.name).stall_seconds
    by_rank = {
        rank.pid: _appended(job.rank_samples.get(rank.pid, ()), _of_rank(was, rank, sample, before, frame), window)
        for was, rank in zip(before.reading.ranks, reading.ranks, strict=True)
        if was.key == rank.key
    }
    parts = [(rank, by_rank[rank.pid][-1]) for rank in reading.ranks if rank.pid in by_rank] or [(reading, sample)]
    if reading.peers:
        job = replace(job, peer=reading.peers[0], peer_monotonic_seconds=frame.monotonic_seconds)
    return replace(
        job,
        rank_samples=by_rank,
        peer=job.peer if frame.monotonic_seconds - job.peer_monotonic_seconds < PEER_SECONDS else None,
        idle_seconds_by_gpu=_idle_gpus(job, frame, sample.seconds),
        samples=_appended(job.samples, sample, max(HISTORY_SECONDS, window)),
        watched_seconds=job.watched_seconds + sample.seconds,
        is_stopped=any(_is_stopped(part) and at_most(now.main_cpu_cores, 0) for part, now in parts),
    )


def _appended(samples: tuple[Activity, ...], sample: Activity, kept_seconds: float) -> tuple[Activity, ...]:
    return tuple(activity.latest((*samples, sample)[-MAX_SAMPLES:], kept_seconds))


def _of_rank(was: JobReading, rank: JobReading, whole: Activity, before: Job, frame: Frame) -> Activity:
    its_gpus = activity.only_on(whole, activity.own_gpus(rank, frame))
    sample = activity.with_gpus(activity.between(was, rank, before.known_host, frame), its_gpus)
    return replace(sample, neighbour_cpu_ratio=whole.neighbour_cpu_ratio)


def _waits(reading: JobReading) -> dict[str, float]:
    waits = [wait.value for part in reading.parts for wait in (part.awaited, activity.main_wait(part))]
    if reading.purpose is Purpose.NOTEBOOK and not reading.runs_a_cell:
        waits.append(BETWEEN_CELLS)
    return dict.fromkeys(waits, reading.monotonic_seconds)


def _is_stopped(reading: JobReading) -> bool:
    return activity.main_wait(reading) is Wait.STOPPED or reading.known_cgroup.frozen


def _idle_gpus(job: Job, frame: Frame, seconds: float) -> Mapping[int, float]:
    """By the whole GPU: one that another job keeps busy is not wasted. One that cannot be read keeps its count."""
    if isinstance(frame.gpus, Missing):
        return job.idle_seconds_by_gpu
    found = {}
    for gpu in activity.held_gpus(job.reading, frame):
        idle = job.idle_seconds_by_gpu.get(gpu.index, 0)
        share = known(gpu.utilization_ratio)
        if share is not None:
            idle = 0 if share else idle + seconds
        found[gpu.index] = idle
    return found


def with_runs(job: Job, own: Mapping[str, Run], whole: Mapping[str, Run]) -> Job:
    """`own` are those that are kept for this job alone."""
    found = {**whole, **own}
    runs = {path: found[path] for path in job.open_paths if path in found}
    outlived = job.outlived_log and all(run.progress.is_finished for run in runs.values())
    if runs:
        path = _leading_run(runs.values(), job.run).path
    else:
        path = job.run or next(iter(job.reading.closed_runs), UNNAMED)
        runs = {path: found[path]} if path in found else {}
    shares_run = path != UNNAMED and path in own
    return replace(job, run=path, runs=runs, shares_run=shares_run, outlived_log=outlived)


def measure(job: Job, frame: Frame, thresholds: Thresholds) -> Job:
    """Call once for each new sample, after its runs have taken the frame's points."""
    run = job.log
    limits = thresholds.of(run.path, job.reading.name)
    tick = job.latest.seconds
    if job.has_finished:
        return _after_its_log(job, tick, limits)
    saved = run.saves[-1].wall_time if run.saves else None
    unsaved_seconds = job.unsaved_seconds + tick
    if saved != job.saved_wall_time:
        unsaved_seconds = min(tick, max(0, frame.wall_time - (saved or 0)))
    has_begun = bool(run.baseline.rates or (job.gpu_level and not run.has_events))
    return replace(
        job,
        closed_seconds=0,
        unsaved_seconds=unsaved_seconds,
        saved_wall_time=saved,
        trends=capacity.extend(job.trends, job.reading, run, has_begun, frame, tick, limits.horizon_seconds),
        gpu_level=job.gpu_level if run.baseline.level and job.gpu_level else _gpu_level(job, limits),
    )


def _after_its_log(job: Job, tick: float, thresholds: Thresholds) -> Job:
    seconds = job.closed_seconds + tick
    outlived = False
    if job.run == UNNAMED and seconds > thresholds.stall_seconds:
        recent = activity.mean(activity.latest(job.samples, thresholds.stall_seconds))
        outlived = recent.busiest_gpu_ratio >= tuning.UNDERUSED_GPU_RATIO
    return replace(job, closed_seconds=seconds, outlived_log=outlived)


def _gpu_level(job: Job, thresholds: Thresholds) -> Activity | None:
    level = job.gpu_level
    usual = level or activity.UNMEASURED

    def works(sample: Activity) -> bool:
        share = activity.gpu_ratio(job.reading, sample) or 0
        return share >= tuning.UNDERUSED_GPU_RATIO and not activity.spinning_gpus(sample, usual)

    if not works(job.latest) or job.latest.wall_time - usual.wall_time < LEVEL_SECONDS:
        return level
    busy = list(filter(works, job.samples))
    return activity.mean(busy) if sum(sample.seconds for sample in busy) >= thresholds.stall_seconds else level


def _leading_run(own: Collection[Run], current: str) -> Run:
    """The run that last advanced: training before evaluation, and the same one for as long as it keeps up."""
    newest = max(run.advanced_monotonic_seconds for run in own)

    def standing(run: Run) -> tuple[bool, bool, bool, int, str]:
        lead = run.progress.lead
        evaluates = lead is None or lead.meaning.evaluation or bool(re.search(r"(/|_|-)eval[^/]*$", run.path))
        patience = RUN_SILENCE_SECONDS + 2 * max(run.arrival_gaps_seconds, default=0)
        behind = run.advanced_monotonic_seconds < newest - patience
        return evaluates, behind, run.path != current, len(run.path), run.path

    return min(own, key=standing)
