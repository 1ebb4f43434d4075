"""Busy processes that bear on a job. Finding them takes a look at every process, so it is done only while it waits."""

import os
import time
from collections.abc import Container, Sequence

from tfwatchd.core.frame import JobReading, Neighbour
from tfwatchd.core.frame.missing import known
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs import trees
from tfwatchd.sources.linux import processes, sockets
from tfwatchd.sources.linux.processes import Stat

LOOK_SECONDS = 10
MIN_QUEUED_CORES = 0.2
MIN_CORES = 0.05
MAX_NEIGHBOURS = 5
RESTING_CORES = 0.05
# An editor's or a cluster's agent, which a hung job stays connected to, does less.
MIN_PEER_CORES = 0.25
MAX_PEERS = 32


def _queued_seconds(job: JobReading) -> float:
    return sum(known(thread.run_queue_seconds_total) or 0 for thread in job.threads)


class Neighbours:
    def __init__(self) -> None:
        self._looked = -3.0 * LOOK_SECONDS
        self._hurried_looks = 0
        self._cpu_seconds: dict[str, float] = {}
        self._busy: list[Neighbour] = []
        self._far_ends: dict[str, tuple[float, set[str]]] = {}  # of the jobs that rest, and when they were read

    def on_its_cpus(
        self, job: JobReading, before: JobReading | None, forest: Sequence[Sequence[Stat]]
    ) -> tuple[Neighbour, ...]:
        if before is None:
            return ()
        seconds = job.monotonic_seconds - before.monotonic_seconds
        if _queued_seconds(job) - _queued_seconds(before) < MIN_QUEUED_CORES * seconds:
            return ()
        cpus = set().union(*map(trees.worker_cpus, forest))
        found = (
            other for other in self._look() if other.pid not in job.pids and cpus & processes.allowed_cpus(other.pid)
        )
        return tuple(found)[:MAX_NEIGHBOURS]

    def connected(self, job: JobReading, before: JobReading | None) -> tuple[Neighbour, ...]:
        """Those that may be working for it, as a learner's actors do."""
        now = job.monotonic_seconds
        if before is None or job.cpu_seconds_total - before.cpu_seconds_total > RESTING_CORES * (
            now - before.monotonic_seconds
        ):
            self._far_ends.pop(job.key, None)
            return ()
        just_rested = job.key not in self._far_ends
        if just_rested or now - self._far_ends[job.key][0] >= LOOK_SECONDS:
            self._far_ends[job.key] = now, sockets.far_ends(job.pid)
        if not (ends := self._far_ends[job.key][1] - {""}):
            return ()
        if just_rested:  # the rates that we have are from before its peer began to work
            self._hurried_looks = 2
        least = MIN_PEER_CORES / max(1, os.getloadavg()[0] / (os.cpu_count() or 1))  # on a crowded host each gets less
        busy = [other for other in self._look() if other.cpu_cores >= least and other.pid not in job.pids]
        return tuple(other for other in busy[:MAX_PEERS] if ends & sockets.held_by(other.pid))[:MAX_NEIGHBOURS]

    def has_connections(self, job: JobReading) -> bool:
        """As `connected` last found."""
        return job.key in self._far_ends and bool(self._far_ends[job.key][1])

    def keep(self, job_keys: Container[str]) -> None:
        self._far_ends = {key: ends for key, ends in self._far_ends.items() if key in job_keys}

    def _look(self) -> list[Neighbour]:
        seconds = time.monotonic() - self._looked
        # The first look has no rates to give, so the second follows sooner.
        if seconds < (LOOK_SECONDS if self._busy and not self._hurried_looks else 2):
            return self._busy
        self._hurried_looks = max(0, self._hurried_looks - 1)
        earlier = self._cpu_seconds if seconds < 3 * LOOK_SECONDS else {}
        stats = list(filter(None, map(processes.read_stat, processes.numbered("/proc"))))
        self._looked = time.monotonic()
        self._cpu_seconds = {stat.key: stat.own_cpu_seconds for stat in stats}
        rates = [(stat, (stat.own_cpu_seconds - earlier[stat.key]) / seconds) for stat in stats if stat.key in earlier]
        rates.sort(key=lambda rate: -rate[1])
        busy = [rate for rate in rates if rate[1] >= MIN_CORES] or rates[:1]
        self._busy = [Neighbour(stat.pid, clean(stat.name), cores) for stat, cores in busy]
        return self._busy
