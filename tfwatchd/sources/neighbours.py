"""Who else is using a job's CPUs. It takes a look at every process, so it is done only while a job waits for one."""

import time

from tfwatchd.core.frame import JobReading, Neighbour
from tfwatchd.core.missing import known
from tfwatchd.core.text import clean
from tfwatchd.sources import processes

LOOK_SECONDS = 10
MIN_QUEUED_CORES = 0.2
MIN_CORES = 0.05
MAX_NEIGHBOURS = 5


def _queued_seconds(job: JobReading) -> float:
    return sum(known(thread.run_queue_seconds_total) or 0 for thread in job.threads)


class Neighbours:
    def __init__(self) -> None:
        self._looked = -3.0 * LOOK_SECONDS
        self._cpu_seconds: dict[str, float] = {}
        self._busy: list[Neighbour] = []

    def of(self, job: JobReading, before: JobReading | None, cpus: set[int]) -> tuple[Neighbour, ...]:
        if before is None:
            return ()
        seconds = job.monotonic_seconds - before.monotonic_seconds
        if _queued_seconds(job) - _queued_seconds(before) < MIN_QUEUED_CORES * seconds:
            return ()
        self._look()
        found = (each for each in self._busy if each.pid not in job.pids and cpus & processes.allowed_cpus(each.pid))
        return tuple(found)[:MAX_NEIGHBOURS]

    def _look(self) -> None:
        seconds = time.monotonic() - self._looked
        if seconds < LOOK_SECONDS:
            return
        earlier = self._cpu_seconds if seconds < 3 * LOOK_SECONDS else {}
        stats = list(filter(None, map(processes.read_stat, processes.numbered("/proc"))))
        self._looked, self._cpu_seconds = time.monotonic(), {stat.key: stat.own_cpu_seconds for stat in stats}
        busy = [
            Neighbour(stat.pid, clean(stat.name), cores)
            for stat in stats
            if stat.key in earlier and (cores := (stat.own_cpu_seconds - earlier[stat.key]) / seconds) >= MIN_CORES
        ]
        self._busy = sorted(busy, key=lambda each: -each.cpu_cores)
