"""What is remembered of each job: its recent activity, and for how long it has been resting."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tfwatchd.core.frame import Awaited, Frame, HostReading, JobReading, Neighbour, Wait
from tfwatchd.core.frame.missing import UNREAD, Missing, at_least, at_most, known
from tfwatchd.core.frame.stacks import Stacks
from tfwatchd.core.history import activity, capacity, exits
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.history.baseline import Baseline
from tfwatchd.core.history.capacity import Pool
from tfwatchd.core.history.exits import Mishaps
from tfwatchd.core.history.runs import Run
from tfwatchd.core.history.trends import Trend
from tfwatchd.core.judge import ranks, rest
from tfwatchd.core.thresholds import Thresholds

HISTORY_SECONDS = 300
MAX_SAMPLES = 600
MAX_LOOKS = 8
BUSY_CORES = 0.25
BUSY_GPU_RATIO = 0.5
LEVEL_SECONDS = 15
PEER_SECONDS = 30
RUN_SILENCE_SECONDS = 60
AWAY_SECONDS = 10
CHECKPOINT_BYTES = 8 << 20
MAX_LEARNED_SECONDS = 3600
MANY_STEPS = 20
FOR_A_PERSON = (Awaited.TERMINAL, Wait.TRACED)


@dataclass(frozen=True, slots=True)
class Streak:
    """For how long a condition has held, and the longest that it held before it ended by itself."""

    seconds: float = 0
    longest_seconds: float = 0

    def patience(self, at_least_seconds: float) -> float:
        return max(at_least_seconds, 1.5 * self.longest_seconds)


@dataclass(frozen=True, slots=True)
class Job:
    reading: JobReading
    host: HostReading | Missing  # at the same time
    run: str = ""  # the one that speaks for it
    samples: tuple[Activity, ...] = ()
    gpu_looks: tuple[Activity, ...] = ()  # since its processes were last read
    watched_seconds: float = 0
    busy_seconds: float = 0
    closed_seconds: float = 0  # since it closed its last log
    gpu_level: Activity | None = None  # stands in until the log confirms a working level
    still: Streak = Streak()
    calm: Streak = Streak()
    lull: Streak = Streak()
    spin: Streak = Streak()
    choked: Streak = Streak()
    tick_seconds: float = math.inf  # the last time between two readings
    stopped_seconds: float = 0
    silent_seconds: float = 0  # watched since its last step arrived
    unsaved_seconds: float = 0  # and since its last checkpoint
    saved_wall_time: float | None = None
    mishaps: Mishaps = field(default_factory=Mishaps)
    trends: Mapping[Pool, Trend] = field(default_factory=dict)
    rank_samples: ranks.Samples = field(default_factory=dict)
    idle_seconds_by_gpu: Mapping[int, float] = field(default_factory=dict)  # of each that it holds
    peer: Neighbour | None = None  # one that was busy a moment ago
    peer_monotonic_seconds: float = -math.inf
    monotonic_seconds_by_wait: Mapping[str, float] = field(default_factory=dict)  # when a main thread was last in it
    has_stepped: bool = False  # by a log that names no run
    outlived_log: bool = False  # that log has finished, but it keeps its GPU busy, so it is judged as one with none
    stacks: Stacks = field(default_factory=Stacks)

    @property
    def gpu_idle_seconds(self) -> float:
        return min(self.idle_seconds_by_gpu.values(), default=0)

    @property
    def idle_seconds(self) -> float:
        """For how long it has done no work, in whatever way."""
        return max(self.calm.seconds, self.spin.seconds, self.stopped_seconds)

    def waited(self, seconds: float, *waits: Wait | Awaited) -> bool:
        """One look can catch a poller awake, or fall between a wait's end and the next step."""
        last = max(self.monotonic_seconds_by_wait.get(wait.value, -math.inf) for wait in waits)
        return self.reading.monotonic_seconds - last < seconds

    def recent(self, seconds: float) -> Activity | None:
        return activity.mean(activity.latest(self.samples, seconds)) if self.samples else None


def observe(job: Job | None, reading: JobReading, frame: Frame, thresholds: Thresholds) -> Job:
    if job is None:
        return Job(reading, frame.host, monotonic_seconds_by_wait=_waits(reading), has_stepped=reading.has_steps)
    if frame.dumps or frame.profiles:
        job = replace(job, stacks=job.stacks.with_answers(reading.key, (*frame.profiles, *frame.dumps)))
    if reading.has_steps and not job.has_stepped:
        job = replace(job, has_stepped=True)
    if reading.monotonic_seconds <= job.reading.monotonic_seconds:
        return replace(job, gpu_looks=(*job.gpu_looks, activity.on_gpus(reading, frame))[-MAX_LOOKS:])
    if isinstance(reading.shared_memory, Missing):  # a process loses its root as it dies, perhaps of a full /dev/shm
        reading = replace(reading, shared_memory=job.reading.shared_memory)
    sample = activity.between(job.reading, reading, job.host, frame, job.gpu_looks)
    was_away = sample.seconds > max(AWAY_SECONDS, (reading.ticks + 3) * job.tick_seconds / job.reading.ticks)
    before, noted = job, exits.note(job.mishaps, reading.child_exits, job.host, frame)
    job = replace(job, reading=reading, host=frame.host, tick_seconds=sample.seconds, mishaps=noted, gpu_looks=())
    job = replace(job, monotonic_seconds_by_wait={**job.monotonic_seconds_by_wait, **_waits(reading)})
    if was_away or len(reading.ranks) != len(before.reading.ranks):
        return job  # the whole host was paused, and us with it; or the totals are of other processes
    # The host's writeback can be this job's checkpoint draining only if the job has written one.
    written = ((known(each.written_bytes_per_second) or 0) * each.seconds for each in (*job.samples, sample))
    if at_least(sample.storage_wait_ratio, 1) and sum(written) < CHECKPOINT_BYTES:
        sample = replace(sample, host_written_back_bytes_per_second=UNREAD)
    window = max(thresholds.slow_seconds, thresholds.stall_seconds)
    by_rank = ranks.observe(job.rank_samples, before.reading, reading, sample, before.host, frame, window)
    parts = [(rank, by_rank[rank.pid][-1]) for rank in reading.ranks if rank.pid in by_rank] or [(reading, sample)]
    stopped = any(_is_stopped(part) and at_most(now.main_cpu_cores, 0) for part, now in parts)
    if reading.peers:
        job = replace(job, peer=reading.peers[0], peer_monotonic_seconds=frame.monotonic_seconds)
    return replace(
        job,
        rank_samples=by_rank,
        peer=job.peer if frame.monotonic_seconds - job.peer_monotonic_seconds < PEER_SECONDS else None,
        idle_seconds_by_gpu=_idle_gpus(job, frame, sample.seconds),
        samples=tuple(activity.latest((*job.samples, sample)[-MAX_SAMPLES:], max(HISTORY_SECONDS, window))),
        watched_seconds=job.watched_seconds + sample.seconds,
        busy_seconds=job.busy_seconds + (sample.seconds if at_least(sample.cpu_cores, BUSY_CORES) else 0),
        stopped_seconds=job.stopped_seconds + sample.seconds if stopped else 0,
    )


def _waits(reading: JobReading) -> dict[str, float]:
    waits = (wait for part in reading.ranks or (reading,) for wait in (part.awaited, activity.main_wait(part)))
    return {wait.value: reading.monotonic_seconds for wait in waits}


def _is_stopped(reading: JobReading) -> bool:
    cgroup = known(reading.cgroup)
    return activity.main_wait(reading) is Wait.STOPPED or (cgroup is not None and cgroup.frozen)


def _idle_gpus(job: Job, frame: Frame, seconds: float) -> Mapping[int, float]:
    """By the whole GPU: one that another job keeps busy is not wasted. One that cannot be read keeps its count."""
    if isinstance(frame.gpus, Missing):
        return job.idle_seconds_by_gpu
    found = {}
    for gpu in activity.held_gpus(job.reading, frame.gpus):
        idle, share = job.idle_seconds_by_gpu.get(gpu.index, 0), known(gpu.utilization_ratio)
        found[gpu.index] = idle if share is None else 0 if share else idle + seconds
    return found


def open_runs(job: Job, runs: Mapping[str, Run]) -> list[Run]:
    keys = (job.reading.key,) if job.reading.has_steps else job.reading.open_runs
    found = [as_judged(runs[key], job) for key in keys if key in runs]
    return [run for run in found if run.path or not (job.outlived_log and run.progress.is_finished)]


def has_finished(job: Job, run: Run) -> bool:
    """A bar may be only the preparation, so an open event file overrules it."""
    return run.progress.is_finished and not job.reading.files


def as_judged(run: Run, job: Job) -> Run:
    if run.progress.is_finished and job.reading.files:
        return replace(run, baseline=Baseline())
    # Until a sparse log has shown how the job works when well, the time that it kept its GPU busy does.
    if run.has_events or run.baseline.level or job.gpu_level is None:
        return run
    return replace(run, baseline=replace(run.baseline, level=job.gpu_level))


def measure(job: Job, runs: Mapping[str, Run], frame: Frame, thresholds: Thresholds) -> Job:
    """Call once for each new sample, after the runs have taken the frame's points."""
    own, last = open_runs(job, runs), job.run or next(iter(job.reading.closed_runs), "")
    run = _speaking_run(own, job.run) if own else as_judged(Run("", 0, has_events=False), job)
    if has_finished(job, run) if own else last or (job.has_stepped and not job.outlived_log):
        return _closed(replace(job, run=run.path if own else last), thresholds)
    job, own = replace(job, run=run.path, closed_seconds=0, outlived_log=job.outlived_log and not own), own or [run]
    if not job.samples:
        return job
    thresholds, tick = thresholds.for_run(run.path), job.samples[-1].seconds
    arrived = any(each.arrived_monotonic_seconds > frame.monotonic_seconds - 0.9 * job.tick_seconds for each in own)
    saved = run.saves[-1].wall_time if run.saves else None
    job = replace(
        job,
        silent_seconds=0 if arrived or job.waited(tick, *FOR_A_PERSON) else job.silent_seconds + tick,
        unsaved_seconds=job.unsaved_seconds + tick if saved == job.saved_wall_time else 0,
        saved_wall_time=saved,
        trends=capacity.extend(job.trends, job.reading, run, frame, tick, thresholds.horizon_seconds),
    )
    return _with_streaks(job, run, own, frame, thresholds)


def _closed(job: Job, thresholds: Thresholds) -> Job:
    seconds = job.closed_seconds + (job.samples[-1].seconds if job.samples else 0)
    now = job.recent(thresholds.stall_seconds) if seconds > thresholds.stall_seconds and not job.run else None
    outlived = now is not None and max(now.gpu_utilization_ratio.values(), default=0) >= BUSY_GPU_RATIO
    return replace(job, still=Streak(), calm=Streak(), closed_seconds=seconds, outlived_log=outlived)


def _with_streaks(job: Job, run: Run, own: list[Run], frame: Frame, thresholds: Thresholds) -> Job:
    usual = run.baseline.level
    shortest = thresholds.stall_seconds / 3
    quick = activity.mean(activity.latest(job.samples, shortest))
    if usual is None or usual is job.gpu_level or job.gpu_level is None:
        job = replace(
            job, gpu_level=_gpu_level(job, quick, thresholds) or _level_after_steps(job, run, frame, shortest)
        )

    def extend(streak: Streak, holds: Callable[[Activity], bool], limit_seconds: float) -> Streak:
        # The window grows with the streak, so that one burst of a background thread does not end it.
        seconds = streak.seconds + job.samples[-1].seconds
        window = quick
        if streak.seconds:
            window = activity.mean(activity.latest(job.samples, min(thresholds.stall_seconds, seconds)))
        seconds = min(seconds if streak.seconds else quick.seconds, max(0.0, limit_seconds)) if holds(window) else 0
        if seconds >= streak.seconds or no_habit:
            return replace(streak, seconds=seconds)
        return Streak(seconds, min(MAX_LEARNED_SECONDS, max(streak.longest_seconds, streak.seconds)))

    def each_rank(now: Activity) -> list[ranks.Rank]:
        return ranks.recent(job.reading, job.rank_samples, now.seconds, level)

    def spins(now: Activity) -> bool:
        return bool(rest.spinning_gpus(now, usual)) and not any(map(ranks.works, each_rank(now)))

    def crawls(now: Activity) -> bool:
        if job.rank_samples:
            return any(rest.is_crawling(rank.now, rank.usual, rank.reading) for rank in each_rank(now))
        return rest.is_crawling(now, level, job.reading)

    level = usual or job.gpu_level
    declared = run.phase(frame, job.reading.started_wall_time, thresholds)
    no_habit = declared or job.waited(2 * thresholds.stall_seconds, *FOR_A_PERSON)  # a streak ends up to a window late
    silence = frame.monotonic_seconds - max(each.advanced_monotonic_seconds for each in own)
    healthy, lead = run.baseline.healthy_wall_time, run.progress.lead
    unproven_seconds = math.inf if healthy is None else frame.wall_time - healthy
    if lead and frame.wall_time - silence - lead.advanced_wall_time > thresholds.slow_seconds / 2:
        unproven_seconds = 0  # other tags or runs go on without the lead: an evaluation, or a sweep's next trial
    return replace(
        job,
        still=extend(job.still, lambda now: rest.is_still(now, usual, job.reading), silence),
        calm=extend(job.calm, lambda now: rest.is_calm(now, usual, job.reading), silence),
        spin=extend(job.spin, spins, silence),
        choked=extend(job.choked, lambda now: rest.is_choked(now, job.reading), math.inf),
        lull=extend(job.lull, crawls, unproven_seconds),
    )


def _gpu_level(job: Job, now: Activity, thresholds: Thresholds) -> Activity | None:
    level = job.gpu_level

    def works(sample: Activity) -> bool:
        # The idlest rank's, since a starved rank drives the others up.
        share = (min if job.reading.ranks else max)(sample.gpu_utilization_ratio.values(), default=0)
        return share >= BUSY_GPU_RATIO and not rest.spinning_gpus(sample, level)

    if (level and now.wall_time - level.wall_time < LEVEL_SECONDS) or not works(now):
        return level
    busy = list(filter(works, job.samples))
    return activity.mean(busy) if sum(each.seconds for each in busy) >= thresholds.stall_seconds else level


def _level_after_steps(job: Job, run: Run, frame: Frame, seconds: float) -> Activity | None:
    """A buffered console's next lines may be minutes away. A job that has just printed many steps is making more."""
    pace, age = run.progress.pace, frame.monotonic_seconds - run.advanced_monotonic_seconds
    if run.has_events or pace is None or pace.last.step < MANY_STEPS or not seconds <= age <= 2 * seconds:
        return None
    since = activity.latest(job.samples, seconds)
    is_steady = job.watched_seconds >= seconds and all(map(rest.main_is_witness, since))
    return activity.mean(since) if is_steady else None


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
