"""Mistakes in how a job was set up, which show in its first minute. Each gives its advice, or nothing."""

import math

from tfwatchd.core.frame import JobReading
from tfwatchd.core.frame.missing import (
    all_known,
    at_least,
    known,
    known_or,
)
from tfwatchd.core.judge.case import Case
from tfwatchd.core.text import size

SMALL_SHM_BYTES = 256 << 20
NEAR_RATIO = 0.9
# A pool's threads take turns, so each shows little. One that has done less than this is a helper.
POOL_THREAD_CORES = 0.01
CROWDED_FACTOR = 3
RECENT_SECONDS = 60


def _cores(job: JobReading) -> float:
    """What the job may use, with no limit where none is known. Ranks that are pinned apart each have their own."""
    return min(all_known([job.worker_cpus, job.known_cgroup.cpu_quota_cores]), default=math.inf)


def too_many_workers(case: Case) -> str:
    for part in case.job.reading.parts:
        cores = _cores(part)
        if len(part.loader_pids) > max(2, cores):
            return (
                f"{case.name} has {len(part.loader_pids)} loader workers on {cores:g} cores."
                " Unless they wait for storage, lower num_workers or ask for more cores."
            )
    return ""


def small_shm(case: Case) -> str:
    space = known(case.job.reading.shared_memory)
    if space is None or space.total_bytes > SMALL_SHM_BYTES:
        return ""
    if not (case.job.reading.loader_pids or case.job.reading.ranks):
        return ""
    return (
        f"{case.name} has only {size(space.total_bytes)} of /dev/shm, through which its processes pass their data."
        " Give it a few GB with --shm-size, or an emptyDir in memory."
    )


def crowded_threads(case: Case) -> str:
    if too_many_workers(case):
        return ""
    cores = _cores(case.job.reading)
    age = min(RECENT_SECONDS, case.frame.wall_time - case.job.reading.started_wall_time)
    threads = sum(thread.cpu_seconds_total >= POOL_THREAD_CORES * age for thread in case.job.reading.threads)
    now = case.usage.now
    if threads < max(8, CROWDED_FACTOR * cores) or not at_least(now.cpu_cores, cores / 2):
        return ""
    if not (at_least(now.run_queue_cores, cores) or at_least(now.throttled_ratio, 0.5)):
        return ""
    fit = case.fitting("OMP_NUM_THREADS", tensorflow="OMP_NUM_THREADS and tf.config.threading")
    return f"{case.name} runs {threads} threads on {cores:g} cores, and they wait for each other. Lower {fit}."


def memory_near_limit(case: Case) -> str:
    cgroup = case.job.reading.known_cgroup
    held = known_or(cgroup.held_bytes, 0)
    limit = known_or(cgroup.memory_limit_bytes, math.inf)
    if held <= NEAR_RATIO * limit:
        return ""
    return (
        f"{case.name} is near its memory limit: {size(held)} of {size(limit)} is in use, without the page cache."
        " Raise the limit, or run fewer workers."
    )


RULES = {
    "too_many_workers": too_many_workers,
    "small_shm": small_shm,
    "crowded_threads": crowded_threads,
    "memory_near_limit": memory_near_limit,
}
