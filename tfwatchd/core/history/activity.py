"""What a job's processes and GPUs did over a stretch of time: rates, made from two readings."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import compress, repeat
from operator import attrgetter, itemgetter, mul
from typing import Any, NamedTuple

from tfwatchd.core import tuning
from tfwatchd.core.frame import (
    CgroupReading,
    Frame,
    GpuProcess,
    GpuReading,
    GpuWork,
    HostReading,
    JobReading,
    MainWait,
    Traffic,
    Wait,
)
from tfwatchd.core.frame.jobs import ThreadReading
from tfwatchd.core.frame.missing import (
    UNREAD,
    Missing,
    Reading,
    all_known,
    at_least,
    at_most,
    first_known,
    growth,
    known,
    known_or,
    ratio,
    total,
)

MAX_THREADS = 32
# A child with less to do than this is a tracker or a helper.
LOADER_RATIO = 0.1
ByGpu = Mapping[int, float]  # by its index


@dataclass(frozen=True, slots=True)
class Activity:
    seconds: float
    wall_time: float  # at its end
    cpu_cores: Reading = UNREAD
    main_cpu_cores: Reading = UNREAD  # the main thread, which wakes for each step
    child_cpu_cores: Reading = UNREAD  # missing without child processes
    run_queue_cores: Reading = UNREAD
    neighbour_cpu_ratio: Reading = UNREAD  # the share of the host's CPUs that others used
    throttled_ratio: Reading = UNREAD
    major_faults_per_second: Reading = UNREAD
    swap_in_bytes_per_second: Reading = UNREAD  # the cgroup's, else the host's
    read_bytes_per_second: Reading = UNREAD
    written_bytes_per_second: Reading = UNREAD
    disk_read_bytes_per_second: Reading = UNREAD
    host_written_back_bytes_per_second: Reading = UNREAD
    storage_wait_ratio: Reading = UNREAD  # the share of looks with any thread waiting for storage
    io_pressure_ratio: Reading = UNREAD  # the same by the kernel's clock, but for the whole cgroup
    main_timer_ratio: Reading = UNREAD  # the share of looks with the main thread asleep on a timer
    main_lock_ratio: Reading = UNREAD
    file_refault_bytes_per_second: Reading = UNREAD  # the cgroup's, else the host's
    memory_change_bytes_per_second: Reading = UNREAD  # up or down
    loader_demand_ratio: Reading = UNREAD  # the share of time in which its loader processes had work to do
    thread_cpu_cores: Mapping[int, float] = field(default_factory=dict)  # the busiest, by thread id
    gpu_utilization_ratio: ByGpu = field(default_factory=dict)
    gpu_memory_utilization_ratio: ByGpu = field(default_factory=dict)
    gpu_power_watts: ByGpu = field(default_factory=dict)
    gpu_clock_hertz: ByGpu = field(default_factory=dict)
    gpu_held_down_ratio: ByGpu = field(default_factory=dict)  # by heat or a power brake
    gpu_foreign_ratio: ByGpu = field(default_factory=dict)  # other jobs' utilization, at most
    gpu_cores_ratio: ByGpu = field(default_factory=dict)  # these two are from a GPU's own counters
    gpu_work_ratio: ByGpu = field(default_factory=dict)  # its matrix units or its memory, whichever is busier
    transfer_ratio: Reading = UNREAD  # the share of samples in which its sockets were faster than a heartbeat
    trickled_bytes_per_second: Reading = UNREAD  # on its sockets, and known not to be a heartbeat

    @property
    def any_read_bytes_per_second(self) -> float:
        """Mapped files show only as disk reads, and network mounts only as read calls."""
        return max(known_or(self.disk_read_bytes_per_second, 0), known_or(self.read_bytes_per_second, 0))

    @property
    def bytes_per_second(self) -> Reading:
        return max(all_known([self.read_bytes_per_second, self.written_bytes_per_second]), default=UNREAD)

    @property
    def busiest_gpu_ratio(self) -> float:
        return max(self.gpu_utilization_ratio.values(), default=0)

    @property
    def idlest_gpu_ratio(self) -> float:
        return min(self.gpu_utilization_ratio.values(), default=0)

    @property
    def transfers(self) -> bool:
        """A tracker sends a burst now and then, so one fast sample is not enough."""
        return at_least(self.transfer_ratio, 0.5) or bool(known(self.trickled_bytes_per_second))

    @property
    def moves_data(self) -> bool:
        # An fsync uses no CPU, and its bytes were counted when they were written: only the host sees it drain.
        drains = at_least(self.host_written_back_bytes_per_second, tuning.WORK_BYTES_PER_SECOND)
        return (
            at_least(self.bytes_per_second, tuning.WORK_BYTES_PER_SECOND)
            or self.transfers
            or at_least(self.major_faults_per_second, tuning.WORK_FAULTS_PER_SECOND)
            or (at_least(self.storage_wait_ratio, 0.5) and (drains or at_least(self.disk_read_bytes_per_second, 1)))
        )


# Each of its rates is missing, so it is evidence of nothing.
UNMEASURED = Activity(seconds=0, wall_time=0)
_RATES = [column.name for column in fields(Activity) if column.type == Reading]
_BY_GPU = [column.name for column in fields(Activity) if column.type is ByGpu]
_ADDED_UP = ("cpu_cores", "child_cpu_cores", "read_bytes_per_second", "written_bytes_per_second")
_rates = attrgetter(*_RATES)
_pid = attrgetter("pid")
_by_gpu = attrgetter(*_BY_GPU)


def gpus_of(job: JobReading, frame: Frame) -> list[GpuReading]:
    pids = set(job.pids)
    return [gpu for gpu in frame.known_gpus if not pids.isdisjoint(map(_pid, gpu.known_processes))]


def held_gpus(job: JobReading, frame: Frame) -> list[GpuReading]:
    """With those that its scheduler granted."""
    used = gpus_of(job, frame)
    granted = job.granted_gpus
    return [
        gpu
        for gpu in frame.known_gpus
        if gpu in used or gpu.uuid in granted or (gpu.has_usual_index and str(gpu.index) in granted)
    ]


def renumbered(sample: Activity, indexes: Mapping[int, int]) -> Activity:
    """`indexes` are the new by the old. Any other GPU is left out."""
    maps: dict[str, Any] = {
        name: {indexes[index]: value for index, value in getattr(sample, name).items() if index in indexes}
        for name in _BY_GPU
    }
    return replace(sample, **maps)


def only_on(sample: Activity, indexes: Collection[int]) -> Activity:
    return renumbered(sample, dict(zip(indexes, indexes, strict=True)))


def with_gpus(sample: Activity, source: Activity) -> Activity:
    return replace(sample, **dict(zip(_BY_GPU, _by_gpu(source), strict=True)))


def share_of(usual: Activity, rank: Activity, count: int) -> Activity:
    """One rank's part of the job's usual level."""
    shares: dict[str, Any] = {name: ratio(getattr(usual, name), count) for name in _ADDED_UP}
    return only_on(replace(usual, **shares), rank.gpu_utilization_ratio)


def spinning_gpus(now: Activity, usual: Activity) -> list[int]:
    """Those at full utilization that do no work. None while any other GPU, or the job's I/O, does some."""
    busy = [index for index, share in now.gpu_utilization_ratio.items() if share > tuning.IDLE_GPU_RATIO]
    return busy if all(_spins(index, now, usual) for index in busy) and not now.moves_data else []


def _spins(index: int, now: Activity, usual: Activity) -> bool:
    watts = now.gpu_power_watts.get(index)
    memory = now.gpu_memory_utilization_ratio.get(index, UNREAD)
    work = now.gpu_work_ratio.get(index, UNREAD)
    if watts is None or now.gpu_utilization_ratio[index] < tuning.SPIN_RATIO or at_least(work, tuning.GPU_WORK_RATIO):
        return False
    has_worked = usual.gpu_work_ratio.get(index, 0) >= tuning.GPU_WORK_RATIO
    holds_few_cores = now.gpu_cores_ratio.get(index, 1) <= tuning.SPIN_CORES_RATIO
    if has_worked and holds_few_cores and at_most(work, tuning.SPIN_MEMORY_RATIO):
        return True
    if not usual.seconds:
        return at_most(memory, tuning.SPIN_MEMORY_RATIO)
    # A job that used its GPU lightly drew little power too, but it did move memory.
    moved = usual.gpu_memory_utilization_ratio.get(index, 0)
    has_stopped_moving = moved > 0 and at_most(memory, min(tuning.SPIN_MEMORY_RATIO, moved / 2))
    return watts <= tuning.SPIN_POWER_RATIO * usual.gpu_power_watts.get(index, 0) or has_stopped_moving


def gpu_ratio(job: JobReading, sample: Activity) -> float | None:
    """Of ranks the idlest counts, since a starved rank drives the others up."""
    shares = sample.gpu_utilization_ratio.values()
    return min(shares, default=None) if job.ranks else max(shares, default=None)


def own_gpus(rank: JobReading, frame: Frame) -> list[int]:
    """Ranks often leave a small context on GPU 0 as well."""

    def claim(gpu: GpuReading) -> tuple[float, int]:
        return memory_bytes(gpu.processes_of(rank.pids)), -len(gpu.known_processes)

    return [gpu.index for gpu in sorted(gpus_of(rank, frame), key=claim)[-1:]]


def memory_bytes(processes: Iterable[GpuProcess]) -> float:
    return sum(all_known(process.memory_bytes for process in processes))


def main_wait(job: JobReading) -> Wait:
    return next((thread.wait for thread in job.threads if thread.tid == job.main_tid), Wait.UNKNOWN)


_NEW_THREAD = ThreadReading(0, 0, Wait.UNKNOWN, 0, 0)


class _Threads(NamedTuple):
    cores: dict[int, float]  # by thread id, of those that ran
    child_cores: float
    queued_cores: list[float]  # of each whose wait for a CPU is known
    demand: dict[int, float]  # by a child's pid, the share of time in which it had work to do


def _threads_between(before: JobReading, after: JobReading, mains: Collection[int]) -> _Threads:
    seconds = after.monotonic_seconds - before.monotonic_seconds
    earlier = {thread.tid: thread for thread in before.threads}
    thread_cores: dict[int, float] = {}
    child_cores = 0.0
    queued: list[float] = []
    demand: dict[int, float] = {}
    for thread in after.threads:
        was = earlier.get(thread.tid, _NEW_THREAD)
        if was == thread and thread.wait is not Wait.STORAGE and type(thread.run_queue_seconds_total) is not Missing:
            queued.append(0)  # most threads have slept throughout
            continue
        cores = max(0, thread.cpu_seconds_total - was.cpu_seconds_total) / seconds
        if cores:
            thread_cores[thread.tid] = cores
        waited = ratio(growth(was.run_queue_seconds_total, thread.run_queue_seconds_total), seconds)
        if not isinstance(waited, Missing):
            queued.append(waited)
        if thread.pid not in mains:
            child_cores += cores
            wanted = cores + known_or(waited, 0) + (thread.wait is Wait.STORAGE)
            demand[thread.pid] = min(1.0, demand.get(thread.pid, 0) + wanted)
    return _Threads(thread_cores, child_cores, queued, demand)


def _loader_demand(job: JobReading, demand: Mapping[int, float], frame: Frame) -> Reading:
    gpu_pids = {process.pid for gpu in gpus_of(job, frame) for process in gpu.known_processes}
    helpers = [share for pid, share in demand.items() if gpu_pids and pid not in gpu_pids and share >= LOADER_RATIO]
    teams = [[demand.get(pid, 0) for pid in part.loader_pids] for part in job.parts]
    loaders = max(teams, key=sum) or helpers  # one starved rank starves them all
    return ratio(sum(loaders), len(loaders))


def between(before: JobReading, after: JobReading, host_before: HostReading, frame: Frame) -> Activity:
    """Without its GPUs, which are looked at more often."""
    seconds = after.monotonic_seconds - before.monotonic_seconds
    host = frame.known_host

    def per_second(earlier: Reading, later: Reading) -> Reading:
        return ratio(growth(earlier, later), seconds)

    def host_rate(counter: Callable[[HostReading], Reading]) -> Reading:
        elapsed = host.monotonic_seconds - host_before.monotonic_seconds
        return ratio(growth(counter(host_before), counter(host)), elapsed)

    def cgroup_rate(counter: Callable[[CgroupReading], Reading]) -> Reading:
        return per_second(counter(before.known_cgroup), counter(after.known_cgroup))

    def cgroup_or_host_rate(counter: str) -> Reading:
        return first_known(cgroup_rate(attrgetter(counter)), host_rate(attrgetter(counter)))

    mains = {part.pid for part in after.parts}
    threads = _threads_between(before, after, mains)
    main_was_read = any(thread.tid == after.main_tid for thread in before.threads)
    cpu_cores = per_second(before.cpu_seconds_total, after.cpu_seconds_total)
    held = before.anonymous_bytes, after.anonymous_bytes
    only_main_ran = bool(threads.cores) and threads.cores.keys() <= mains
    transfer_ratio, trickled_bytes = _transfer(before.traffic, after.traffic, seconds, only_main_ran)
    return Activity(
        seconds=seconds,
        wall_time=frame.wall_time,
        cpu_cores=cpu_cores,
        main_cpu_cores=threads.cores.get(after.main_tid, 0.0) if main_was_read and after.threads else UNREAD,
        child_cpu_cores=threads.child_cores if len(after.pids) > len(mains) else Missing("no child processes"),
        run_queue_cores=sum(threads.queued_cores) if threads.queued_cores else UNREAD,
        neighbour_cpu_ratio=ratio(growth(cpu_cores, host_rate(_busy_seconds)), host.cpu_count),
        throttled_ratio=ratio(
            cgroup_rate(lambda cgroup: cgroup.cpu_throttled_periods_total),
            cgroup_rate(lambda cgroup: cgroup.cpu_periods_total),
        ),
        major_faults_per_second=per_second(before.major_faults_total, after.major_faults_total),
        swap_in_bytes_per_second=cgroup_or_host_rate("swap_in_bytes_total"),
        read_bytes_per_second=per_second(before.read_bytes_total, after.read_bytes_total),
        written_bytes_per_second=per_second(before.written_bytes_total, after.written_bytes_total),
        disk_read_bytes_per_second=per_second(before.disk_read_bytes_total, after.disk_read_bytes_total),
        host_written_back_bytes_per_second=host_rate(lambda host: host.written_back_bytes_total),
        storage_wait_ratio=float(any(thread.wait is Wait.STORAGE for thread in after.threads)),
        io_pressure_ratio=cgroup_rate(lambda cgroup: cgroup.pressure_seconds_total.get("io", UNREAD)),
        main_timer_ratio=UNREAD if main_wait(after) is Wait.UNKNOWN else float(main_wait(after) is Wait.TIMER),
        main_lock_ratio=UNREAD if after.hidden else float(after.awaited is MainWait.LOCK),
        thread_cpu_cores=_busiest(threads.cores),
        file_refault_bytes_per_second=cgroup_or_host_rate("file_refault_bytes_total"),
        memory_change_bytes_per_second=first_known(per_second(*held), per_second(*reversed(held))),
        loader_demand_ratio=_loader_demand(after, threads.demand, frame),
        transfer_ratio=transfer_ratio,
        trickled_bytes_per_second=ratio(trickled_bytes, seconds),
    )


def _transfer(
    before: Traffic | Missing, after: Traffic | Missing, seconds: float, only_main_ran: bool
) -> tuple[Reading, Reading]:
    """Whether its sockets were faster than a heartbeat, and how many of their bytes cannot have been one."""
    if isinstance(before, Missing) or isinstance(after, Missing):
        return UNREAD, UNREAD
    is_fast = after.bytes_total - before.bytes_total >= tuning.TRANSFER_BYTES_PER_SECOND * seconds
    # A heartbeat never has to queue, and has a thread of its own. A main thread that polls a server gets answers.
    queued = after.queued_bytes_total - before.queued_bytes_total
    one_way = after.one_way_bytes_total - before.one_way_bytes_total if only_main_ran else 0
    return float(is_fast), queued + one_way


def on_gpus(job: JobReading, frame: Frame) -> Activity:
    """One look at its GPUs alone."""
    gpus = gpus_of(job, frame)

    def by_gpu(reading: Callable[[GpuReading], Reading]) -> dict[int, float]:
        return {gpu.index: value for gpu in gpus if (value := known(reading(gpu))) is not None}

    return Activity(
        seconds=1,
        wall_time=frame.wall_time,
        gpu_utilization_ratio=by_gpu(lambda gpu: _own_utilization(gpu, job)),
        gpu_memory_utilization_ratio=by_gpu(lambda gpu: gpu.memory_utilization_ratio),
        gpu_power_watts=by_gpu(lambda gpu: gpu.power_watts),
        gpu_clock_hertz=by_gpu(lambda gpu: gpu.sm_clock_hertz),
        gpu_held_down_ratio=by_gpu(_held_down),
        gpu_foreign_ratio=by_gpu(lambda gpu: _foreign_utilization(gpu, job)),
        gpu_cores_ratio=by_gpu(lambda gpu: _work(gpu, job).cores_ratio),
        gpu_work_ratio=by_gpu(lambda gpu: _busier(_work(gpu, job))),
    )


def _work(gpu: GpuReading, job: JobReading) -> GpuWork:
    """The counters are of a whole GPU or part, so they say nothing of a job that shares it."""
    part = gpu.processes_of(job.pids)[0].part
    is_shared = any(process.part == part for process in gpu.processes_but(job.pids))
    return GpuWork() if is_shared else gpu.work.get(part, GpuWork())


def _busier(work: GpuWork) -> Reading:
    # Training in single precision may use no matrix unit.
    return UNREAD if isinstance(work.memory_ratio, Missing) else max(work.memory_ratio, known_or(work.matrix_ratio, 0))


def _busy_seconds(host: HostReading) -> Reading:
    busy = [seconds for mode, seconds in host.cpu_seconds_total.items() if mode not in ("idle", "iowait")]
    return sum(busy) if busy else UNREAD


def _own_utilization(gpu: GpuReading, job: JobReading) -> Reading:
    shares = all_known(process.utilization_ratio for process in gpu.processes_of(job.pids))
    own = min(1.0, sum(shares)) if shares else Missing("the GPU is shared")
    return own if gpu.processes_but(job.pids) else first_known(gpu.utilization_ratio, own)


def _foreign_utilization(gpu: GpuReading, job: JobReading) -> Reading:
    others = total([process.utilization_ratio for process in gpu.processes_but(job.pids)])
    return gpu.utilization_ratio if isinstance(others, Missing) else min(1.0, others)


def _held_down(gpu: GpuReading) -> Reading:
    # A healthy GPU sits at its power cap all day.
    return float(any(on for reason, on in gpu.throttled.items() if reason != "power_cap")) if gpu.throttled else UNREAD


def _busiest(thread_cores: Mapping[int, float]) -> dict[int, float]:
    return dict(sorted(thread_cores.items(), key=itemgetter(1), reverse=True)[:MAX_THREADS])


def mean(samples: Sequence[Activity]) -> Activity:
    """Weighted by time. Each rate is the mean of the samples that have it."""
    return _combine(samples, lambda values, seconds: sum(map(mul, values, seconds)) / sum(seconds))


def typical(levels: Sequence[Activity]) -> Activity:
    """The median, since one of them may hold a compilation or a checkpoint."""
    return _combine(levels, lambda values, _: sorted(values)[(len(values) - 1) // 2])


def _combine(samples: Sequence[Activity], reduce: Callable[[Sequence[float], Sequence[float]], float]) -> Activity:
    """The rules' hot spot, so it works by columns. The statistics module takes several times as long."""
    if len(samples) < 2:
        return next(iter(samples), UNMEASURED)
    seconds = [sample.seconds for sample in samples]

    def of_those_given(values: Sequence[Any]) -> Any:
        if Missing not in map(type, values):
            return reduce(values, seconds)
        given = [type(value) is not Missing for value in values]
        return reduce([*compress(values, given)], [*compress(seconds, given)]) if any(given) else values[-1]

    found = dict(zip(_RATES, map(of_those_given, zip(*map(_rates, samples), strict=True)), strict=True))
    for name, maps in zip(_BY_GPU, zip(*map(_by_gpu, samples), strict=True), strict=True):
        indexes = sorted(set().union(*maps))
        found[name] = {index: of_those_given([by_index.get(index, UNREAD) for by_index in maps]) for index in indexes}
    by_thread = [sample.thread_cpu_cores for sample in samples]
    tids = sorted(set().union(*by_thread))
    columns = zip(*(map(cores_by_tid.get, tids, repeat(0)) for cores_by_tid in by_thread), strict=True)
    threads = {tid: cores for tid, column in zip(tids, columns, strict=True) if (cores := reduce(column, seconds))}
    return Activity(sum(seconds), samples[-1].wall_time, thread_cpu_cores=_busiest(threads), **found)


def latest(samples: Sequence[Activity], seconds: float) -> Sequence[Activity]:
    """The fewest last samples that cover `seconds`, or all."""
    start = len(samples)
    covered = 0.0
    while start > 0 and covered < seconds:
        start -= 1
        covered += samples[start].seconds
    return samples[start:]
