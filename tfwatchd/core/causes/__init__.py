"""Why a job is in trouble. Each cause offers its evidence or declines, and the first that offers any is named."""

from collections.abc import Callable, Sequence

from tfwatchd.core.causes import (
    blocked_output,
    busy_loop,
    cache_thrash,
    collective_hang,
    cpu_affinity,
    cpu_contention,
    cpu_quota,
    crashed,
    deadlock,
    disk_full,
    empty_queue,
    exit_hang,
    gpu_contention,
    gpu_throttled,
    lock_wait,
    network_wait,
    oom_kill,
    shm_full,
    slow_preprocessing,
    slow_storage,
    storage_hang,
    straggler,
    suspended,
    swapping,
    unknown,
    worker_died,
)
from tfwatchd.core.causes.explanation import Explanation
from tfwatchd.core.judge.case import Case

Causes = Sequence[Callable[[Case], Explanation | None]]

# Most specific first: a job that swaps also waits for its disk, and a throttled one also waits for a CPU.
_OF_CPUS: Causes = (cpu_quota.explain, cpu_affinity.explain, cpu_contention.explain)
OF_STALLS: Causes = (
    collective_hang.on_another_host,
    suspended.explain,
    swapping.explain,
    storage_hang.explain,
    shm_full.explain,
    worker_died.explain,
    exit_hang.explain,
    network_wait.explain,
    lock_wait.explain,
    blocked_output.explain,
    busy_loop.explain,
    collective_hang.explain,
    disk_full.explain,
    empty_queue.explain,
    deadlock.explain,
)
OF_STARVATION: Causes = (
    swapping.explain,
    cache_thrash.explain,
    slow_storage.explain,
    *_OF_CPUS,
    slow_preprocessing.explain,
    network_wait.of_slow_input,
    straggler.explain,
)
OF_SLOWNESS: Causes = (gpu_throttled.explain, gpu_contention.explain, *_OF_CPUS, straggler.explain)
OF_DEATHS: Causes = (oom_kill.explain, shm_full.explain, worker_died.explain, disk_full.explain, crashed.explain)
# Each is named as its file.
_ALL = (*OF_STALLS, *OF_STARVATION, *OF_SLOWNESS, *OF_DEATHS, unknown.explain)
NAMES = sorted({cause.__module__.rpartition(".")[2] for cause in _ALL})


def explain(causes: Causes, case: Case) -> Explanation:
    return next(filter(None, (cause(case) for cause in causes)), None) or unknown.explain(case)
