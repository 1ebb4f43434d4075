"""The ranks of one job, each judged by itself: one that is held up drives the others' GPUs to 100%."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from tfwatchd.core.frame import Frame, GpuReading, HostReading, JobReading, Wait
from tfwatchd.core.frame.missing import Missing, at_least, at_most, known, ratio
from tfwatchd.core.history import activity
from tfwatchd.core.history.activity import Activity
from tfwatchd.core.judge import rest

# What NCCL's watchdog, a progress bar and a tracker use together stays under this.
WORKING_CORES = 0.15
BUSY_GPU_RATIO = 0.7
BEHIND_RATIO = 0.6
WAITING_POWER_RATIO = 0.75
_ADDED_UP = ("cpu_cores", "child_cpu_cores", "read_bytes_per_second", "written_bytes_per_second")

Samples = Mapping[int, tuple[Activity, ...]]  # by the rank's pid


class Rank(NamedTuple):
    reading: JobReading
    now: Activity
    usual: Activity | None

    @property
    def utilization_ratio(self) -> float | None:
        return max(self.now.gpu_utilization_ratio.values(), default=None)

    @property
    def power_ratio(self) -> float | None:
        usual = self.usual.gpu_power_watts if self.usual else {}
        return next((watts / usual[gpu] for gpu, watts in self.now.gpu_power_watts.items() if usual.get(gpu)), None)

    @property
    def demand_cores(self) -> float:
        parts = (self.now.cpu_cores, self.now.run_queue_cores, self.now.storage_wait_ratio)
        return sum(known(each) or 0 for each in parts)


def observe(
    samples: Samples,
    before: JobReading,
    after: JobReading,
    whole: Activity,
    host_before: HostReading | Missing,
    frame: Frame,
    seconds: float,
) -> Samples:
    earlier, found = {rank.key: rank for rank in before.ranks}, {}
    for rank in after.ranks:
        if rank.key in earlier:
            sample = activity.between(earlier[rank.key], rank, host_before, frame)
            sample = activity.with_gpus(sample, whole, _own_gpus(rank, frame))
            sample = replace(sample, neighbour_cpu_ratio=whole.neighbour_cpu_ratio)
            found[rank.pid] = tuple(activity.latest((*samples.get(rank.pid, ()), sample), seconds))
    return found


def _own_gpus(rank: JobReading, frame: Frame) -> list[int]:
    """Ranks often leave a small context on GPU 0 as well."""

    def claim(gpu: GpuReading) -> tuple[float, int]:
        listed = known(gpu.processes) or ()
        return sum(known(each.memory_bytes) or 0 for each in listed if each.pid in rank.pids), -len(listed)

    return [gpu.index for gpu in sorted(activity.gpus_of(rank, frame.gpus), key=claim)[-1:]]


def share_of(usual: Activity | None, now: Activity, count: int) -> Activity | None:
    """One rank's part of the job's working level."""
    if usual is None:
        return None
    shares: dict[str, Any] = {name: ratio(getattr(usual, name), count) for name in _ADDED_UP}
    return activity.with_gpus(replace(usual, **shares), usual, list(now.gpu_utilization_ratio))


def recent(job: JobReading, samples: Samples, seconds: float, usual: Activity | None) -> list[Rank]:
    return [
        Rank(rank, now, share_of(usual, now, len(job.ranks)))
        for rank in job.ranks
        if rank.pid in samples and (now := activity.mean(activity.latest(samples[rank.pid], seconds)))
    ]


def works(rank: Rank) -> bool:
    """On the CPU, as when it tokenizes. A rank that waits in a collective burns a core too, but its GPU spins."""
    return at_least(rank.now.cpu_cores, WORKING_CORES) and not rest.spinning_gpus(rank.now, rank.usual)


def awaited(ranks: Sequence[Rank]) -> Rank | None:
    """The one that the others wait for, if one stands out."""
    if len(ranks) < 2:
        return None
    return next((rank for sign in _SIGNS for rank in sign(ranks)), None)


def _stopped(ranks: Sequence[Rank]) -> Iterator[Rank]:
    stopped = [rank for rank in ranks if activity.main_wait(rank.reading) is Wait.STOPPED]
    yield from stopped if len(stopped) < len(ranks) else ()


def _idle_gpu(ranks: Sequence[Rank]) -> Iterator[Rank]:
    shares = sorted((share, index) for index, rank in enumerate(ranks) if (share := rank.utilization_ratio) is not None)
    if shares and shares[-1][0] >= BUSY_GPU_RATIO and shares[0][0] <= BEHIND_RATIO * shares[-1][0]:
        yield ranks[shares[0][1]]


def _working_gpu(ranks: Sequence[Rank]) -> Iterator[Rank]:
    """All read busy, but those that wait draw less power."""
    shares = sorted((share, index) for index, rank in enumerate(ranks) if (share := rank.power_ratio) is not None)
    all_busy = all((rank.utilization_ratio or 0) >= BUSY_GPU_RATIO for rank in ranks)
    if all_busy and len(shares) > 1 and shares[-2][0] <= WAITING_POWER_RATIO * shares[-1][0]:
        yield ranks[shares[-1][1]]


def _busy_cpu(ranks: Sequence[Rank]) -> Iterator[Rank]:
    *others, busiest = sorted(ranks, key=lambda rank: rank.demand_cores)
    if busiest.demand_cores >= max(2 * WORKING_CORES, 2 * median(rank.demand_cores for rank in others)):
        yield busiest


def _elsewhere(ranks: Sequence[Rank]) -> Iterator[Rank]:
    """Without a GPU, a collective is waited for on a lock."""
    odd = [rank for rank in ranks if not at_least(rank.now.main_lock_ratio, 0.6)]
    if len(odd) == 1 and at_most(odd[0].now.main_lock_ratio, 0.4):
        yield odd[0]


_SIGNS: Sequence[Callable[[Sequence[Rank]], Iterator[Rank]]] = (
    _stopped,
    _idle_gpu,
    _working_gpu,
    _busy_cpu,
    _elsewhere,
)
