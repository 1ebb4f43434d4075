"""What a job can run out of, and how each is filling."""

import math
from collections.abc import Iterator, Mapping
from enum import StrEnum

from tfwatchd.core.frame import Frame, GpuReading, JobReading
from tfwatchd.core.frame.missing import Missing, Reading, first_known, growth, known, known_or, ratio, total
from tfwatchd.core.history import trends
from tfwatchd.core.history.activity import gpus_of, memory_bytes
from tfwatchd.core.history.runs import Run
from tfwatchd.core.history.trends import Trend


class Pool(StrEnum):
    CGROUP = "cgroup"
    HOST = "host"
    SHARED_MEMORY = "shared_memory"
    DISK = "disk"
    INODES = "inodes"
    OWN = "own"  # the job's part of the first two; it has no limit of its own
    GPU = "gpu"  # the fullest of its GPUs
    OWN_GPU = "own_gpu"  # its part of that


def extend(
    before: Mapping[Pool, Trend],
    job: JobReading,
    run: Run,
    has_begun: bool,
    frame: Frame,
    seconds: float,
    horizon_seconds: float,
) -> dict[Pool, Trend]:
    after = dict(before)
    for pool, used, capacity in _levels(job, run, has_begun, frame):
        if isinstance(used, Missing):
            continue
        if isinstance(capacity, Missing):  # its limit was lifted
            after.pop(pool, None)
        else:
            after[pool] = trends.extend(before.get(pool, Trend()), used, capacity, seconds, horizon_seconds)
    return after


def _levels(job: JobReading, run: Run, has_begun: bool, frame: Frame) -> Iterator[tuple[Pool, Reading, Reading]]:
    # Before its first steps a job loads data and fills buffers, which is no leak.
    if has_begun:
        host = frame.known_host
        yield Pool.OWN, total([job.anonymous_bytes, first_known(job.swap_bytes, 0)]), math.inf
        yield Pool.CGROUP, job.known_cgroup.held_bytes, job.known_cgroup.memory_limit_bytes
        yield Pool.HOST, growth(host.memory_available_bytes, host.memory_total_bytes), host.memory_total_bytes
        if shared := known(job.shared_memory):
            yield Pool.SHARED_MEMORY, shared.total_bytes - shared.free_bytes, shared.total_bytes
        if gpu := fullest_gpu(job, frame):
            own_bytes = (
                memory_bytes(gpu.processes_of(job.pids)) if gpu.processes_but(job.pids) else gpu.memory_used_bytes
            )
            yield Pool.GPU, gpu.memory_used_bytes, gpu.memory_total_bytes
            yield Pool.OWN_GPU, own_bytes, math.inf
    if disk := known(run.disk):
        yield Pool.DISK, disk.total_bytes - disk.free_bytes, disk.total_bytes
        if disk.total_inodes:
            yield Pool.INODES, disk.total_inodes - disk.free_inodes, disk.total_inodes


def fullest_gpu(job: JobReading, frame: Frame) -> GpuReading | None:
    def fill(gpu: GpuReading) -> float:
        return known_or(ratio(gpu.memory_used_bytes, gpu.memory_total_bytes), 0)

    return max(gpus_of(job, frame), key=fill, default=None)
