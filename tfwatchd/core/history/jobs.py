"""What is remembered of each job: its recent activity, and which run speaks for it."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tfwatchd.core import tuning
from tfwatchd.core.frame import Frame, HostReading, JobReading, Neighbour, Purpose, Wait
from tfwatchd.core.frame.missing import UNREAD, Missing, at_least, at_most, known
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


@dataclass(frozen=True, slots=True)
class Job:
    reading: JobReading
    host: HostReading | Missing  # at the same time
    run: str = ""  # the one that speaks for it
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
    has_stepped: bool = False  # by a log that names no run
    outlived_log: bool = False  # that log has finished, but it keeps its GPU busy, so it is judged as one with none
    stacks: Stacks = field(default_factory=Stacks)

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
    def has_log(self) -> bool:
        return bool(self.run) or (self.has_stepped and not self.outlived_log)

    @property
    def gpu_idle_seconds(self) -> float:
        return min(self.idle_seconds_by_gpu.values(), default=0)

    def waited(self, seconds: float, wait: str) -> bool:
        """One sample can catch a poller awake, or fall between a wait's end and the next step."""
        return self.reading.monotonic_seconds - self.monotonic_seconds_by_wait.get(wait, -math.inf) < seconds


def out_of_sight(jobs: Iterable[Job], runs: Mapping[str, Run], frame: Frame) -> list[Job]:
    """A log that grows with no visible writer is a job with no processes."""
    linked = {path for job in jobs for path in (*job.reading.open_runs, *job.reading.closed_runs)}
    return [
        _writer_of(run, frame) for key, run in runs.items() if key == run.path not in linked and run.is_fresh(frame)
    ]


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
    return Job(reading, UNREAD, run.path, watched_seconds=frame.monotonic_seconds - run.found_monotonic_seconds)


def observe(job: Job | None, reading: JobReading, frame: Frame, thresholds: Thresholds) -> Job:
    if job is None:
        return Job(reading, frame.host, monotonic_seconds_by_wait=_waits(reading), has_stepped=reading.has_steps)
    if frame.dumps or frame.profiles:
        job = replace(job, stacks=job.stacks.with_answers(reading.key, (*frame.profiles, *frame.dumps)))
    if (noted := exits.note_gpus(job.exits, job.idle_seconds_by_gpu, frame)) is not job.exits:
        job = replace(job, exits=noted)
    if reading.has_steps and not job.has_stepped:
        job = replace(job, has_stepped=True)
    gpu_looks = (*job.gpu_looks, activity.on_gpus(reading, frame))
    if reading.monotonic_seconds <= job.reading.monotonic_seconds:
        return replace(job, gpu_looks=gpu_looks[-MAX_LOOKS:])
    if isinstance(reading.shared_memory, Missing):  # a process loses its root as it dies, perhaps of a full /dev/shm
        reading = replace(reading, shared_memory=job.reading.shared_memory)
    before = job
    sample = activity.with_gpus(activity.between(job.reading, reading, job.known_host, frame), activity.mean(gpu_looks))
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
    written = ((known(past.written_bytes_per_second) or 0) * past.seconds for past in (*job.samples, sample))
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


def own_key(job: JobReading, path: str) -> str:
    """Of a job's own part of a run that several trainers write."""
    return f"{job.key}:{path}"


def own_part(job: Job, path: str, runs: Mapping[str, Run]) -> Run | None:
    """A writer that has made no steps of its own may be a helper of the one that does."""
    run = runs.get(own_key(job.reading, path))
    return run if run and run.progress.has_stepped else None


def run_keys(job: JobReading) -> tuple[str, ...]:
    return (job.key,) if job.has_steps else job.open_runs


def open_runs(job: Job, runs: Mapping[str, Run]) -> list[Run]:
    found = [own_part(job, key, runs) or runs[key] for key in run_keys(job.reading) if key in runs]
    return [run for run in found if run.path or not (job.outlived_log and run.progress.is_finished)]


def has_finished(job: Job, run: Run) -> bool:
    """A bar may be only the preparation, so an open event file overrules it."""
    return run.progress.is_finished and not job.reading.files


def as_judged(run: Run, job: Job) -> Run:
    return replace(run, baseline=Baseline()) if job.reading.files and run.progress.is_finished else run


def measure(job: Job, runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds) -> Job:
    """Call once for each new sample, after the runs have taken the frame's points."""
    own = open_runs(job, runs)
    run = as_judged(_speaking_run(own, job.run), job) if own else NO_RUN
    limits = thresholds.of(run.path, job.reading.name)
    tick = job.latest.seconds
    if has_finished(job, run):
        return _after_its_log(job, run.path, tick, limits)
    last_path = job.run or next(iter(job.reading.closed_runs), "")
    if not own and (last_path or job.has_log):
        return _after_its_log(job, last_path, tick, limits)
    saved = run.saves[-1].wall_time if run.saves else None
    unsaved_seconds = job.unsaved_seconds + tick
    if saved != job.saved_wall_time:
        unsaved_seconds = min(tick, max(0, frame.wall_time - (saved or 0)))
    has_begun = bool(run.baseline.rates or (job.gpu_level and not run.has_events))
    return replace(
        job,
        run=run.path,
        closed_seconds=0,
        outlived_log=job.outlived_log and not own,
        unsaved_seconds=unsaved_seconds,
        saved_wall_time=saved,
        trends=capacity.extend(job.trends, job.reading, run, has_begun, frame, tick, limits.horizon_seconds),
        gpu_level=job.gpu_level if run.baseline.level and job.gpu_level else _gpu_level(job, limits),
    )


def _after_its_log(job: Job, path: str, tick: float, thresholds: Thresholds) -> Job:
    seconds = job.closed_seconds + tick
    outlived = False
    if not path and seconds > thresholds.stall_seconds:
        recent = activity.mean(activity.latest(job.samples, thresholds.stall_seconds))
        outlived = recent.busiest_gpu_ratio >= tuning.UNDERUSED_GPU_RATIO
    return replace(job, run=path, closed_seconds=seconds, outlived_log=outlived)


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


def _speaking_run(own: list[Run], current: str) -> Run:
    """The run that last advanced: training before evaluation, and the same one for as long as it keeps up."""
    newest = max(run.advanced_monotonic_seconds for run in own)

    def standing(run: Run) -> tuple[bool, bool, bool, int, str]:
        lead = run.progress.lead
        evaluates = lead is None or lead.meaning.evaluation or bool(re.search(r"(/|_|-)eval[^/]*$", run.path))
        patience = RUN_SILENCE_SECONDS + 2 * max(run.arrival_gaps_seconds, default=0)
        behind = run.advanced_monotonic_seconds < newest - patience
        return evaluates, behind, run.path != current, len(run.path), run.path

    return min(own, key=standing)
