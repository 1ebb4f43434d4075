"""Busy processes that bear on a job. Finding them takes a look at every process, so it is done only while it waits."""

import math
import os
import time

from tfwatchd.core.frame import JobReading, Neighbour
from tfwatchd.core.frame.missing import all_known
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs import ray, traffic, trees
from tfwatchd.sources.linux import processes, sockets

LOOK_SECONDS = 10
MIN_QUEUED_CORES = 0.2
MIN_CORES = 0.05
MAX_NEIGHBOURS = 5
RESTING_CORES = 0.05
# An editor's or a cluster's agent, which a hung job stays connected to, does less.
MIN_PEER_CORES = 0.25
MAX_PEERS = 32


def _queued_seconds(job: JobReading) -> float:
    return sum(all_known(thread.run_queue_seconds_total for thread in job.threads))


class Neighbours:
    """The host's busy processes. All jobs share one look at them."""

    def __init__(self) -> None:
        self._looked = -3.0 * LOOK_SECONDS
        self._hurried_looks = 0
        self._cpu_seconds: dict[str, float] = {}
        self._busy: list[Neighbour] = []

    def on_its_cpus(self, job: JobReading, before: JobReading | None) -> tuple[Neighbour, ...]:
        if before is None:
            return ()
        seconds = job.monotonic_seconds - before.monotonic_seconds
        if _queued_seconds(job) - _queued_seconds(before) < MIN_QUEUED_CORES * seconds:
            return ()
        cpus = set().union(*(trees.worker_cpus(part.pids, part.loader_pids) for part in job.parts))
        return tuple(other for other in self.of(job) if cpus & processes.allowed_cpus(other.pid))[:MAX_NEIGHBOURS]

    def hurry(self) -> None:
        self._hurried_looks = 2

    def of(self, job: JobReading) -> list[Neighbour]:
        """The busiest comes first."""
        seconds = time.monotonic() - self._looked
        # The first look has no rates to give, so the second follows sooner.
        if seconds >= (LOOK_SECONDS if self._busy and not self._hurried_looks else 2):
            self._look(seconds)
        return [other for other in self._busy if other.pid not in job.pids]

    def _look(self, seconds: float) -> None:
        self._hurried_looks = max(0, self._hurried_looks - 1)
        earlier = self._cpu_seconds if seconds < 3 * LOOK_SECONDS else {}
        stats = processes.read_stats(processes.numbered("/proc"))
        self._looked = time.monotonic()
        self._cpu_seconds = {stat.key: stat.own_cpu_seconds for stat in stats}
        found = [
            Neighbour(stat.pid, clean(stat.name), (stat.own_cpu_seconds - earlier[stat.key]) / seconds)
            for stat in stats
            if stat.key in earlier
        ]
        found.sort(key=lambda other: -other.cpu_cores)
        self._busy = [other for other in found if other.cpu_cores >= MIN_CORES] or found[:1]


class Peers:
    """What one job is connected to. That is listed only while it is idle."""

    def __init__(self) -> None:
        self.far_ends: set[str] = set()
        self._listed = -math.inf

    def busy(self, job: JobReading, before: JobReading | None, neighbours: Neighbours) -> tuple[Neighbour, ...]:
        """Those that may be working for it, as a learner's actors do."""
        if traffic.cores_since(before, job) > RESTING_CORES:
            self.far_ends = set()
            self._listed = -math.inf
            return ()
        seconds = job.monotonic_seconds - self._listed
        if seconds >= LOOK_SECONDS:
            self.far_ends = sockets.far_ends(job.pid)
            self._listed = job.monotonic_seconds
        if not (ends := self.far_ends - {""}):
            return ()
        if seconds == math.inf:  # it has just become idle, and the rates are from before its peer began to work
            neighbours.hurry()
        least = MIN_PEER_CORES / max(1, os.getloadavg()[0] / (os.cpu_count() or 1))  # on a crowded host each gets less
        busy = [
            other
            for other in neighbours.of(job)
            if other.cpu_cores >= least and not ray.SERVICE_NAME.match(other.program)
        ]
        return tuple(other for other in busy[:MAX_PEERS] if ends & sockets.held_by(other.pid))[:MAX_NEIGHBOURS]
