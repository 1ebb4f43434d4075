"""Reads a process with its descendants, and adds a job's ranks up."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import Any

from tfwatchd.core.frame import JobReading, Space
from tfwatchd.core.frame.missing import UNREAD, Missing, total
from tfwatchd.core.text import clean
from tfwatchd.sources.jobs import ray
from tfwatchd.sources.linux import kernel, mounts, owners, processes, waits
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.linux.processes import Stat, Threads

MAX_THREADS = 4096
_JOINED = ("pids", "loader_pids", "threads")
_SUMMED = (
    *("cpu_seconds_total", "major_faults_total", "resident_bytes", "anonymous_bytes", "swap_bytes"),
    *("read_bytes_total", "written_bytes_total", "disk_read_bytes_total"),
)
_attempts = Attempts()


def worker_cpus(pids: Sequence[int], loader_pids: Sequence[int]) -> set[int]:
    """Those that a rank's loaders may run on, or else its children, or else itself."""
    return set().union(*map(processes.allowed_cpus, loader_pids or pids[1:] or pids))


def _shared_memory(stat: Stat) -> Space | Missing:
    """The way to a container's leads through its root, which may lie on a mount that hangs."""
    if mounts.namespace(stat.pid) == mounts.namespace("self"):
        return kernel.space("/dev/shm")
    read_it = partial(kernel.space, f"/proc/{stat.pid}/root/dev/shm")
    return _attempts.run(stat.key, owners.of_process(stat.pid), read_it) or Missing("its root does not answer")


def read(tree: Sequence[Stat], threads: Threads, cgroups: Cgroups, dropped: Counter[str], access: Access) -> JobReading:
    root = tree[0]
    now = time.monotonic()
    tasks = ((stat.pid, tid) for stat in tree for tid in processes.tids(stat))
    dropped["threads"] += max(0, sum(stat.threads for stat in tree) - MAX_THREADS)
    pids = tuple(stat.pid for stat in tree)
    loader_pids = tuple(stat.pid for stat in tree[1:] if stat.name == processes.LOADER_NAME)
    resident, anonymous, swapped = processes.total(tree, "status", "VmRSS:", "RssAnon:", "VmSwap:", scale=1024)
    read, written, disk_read = processes.total(tree, "io", "rchar:", "wchar:", "read_bytes:")
    training_tid = ray.training_tid(root)
    return JobReading(
        key=root.key,
        pid=root.pid,
        program=clean(root.name),
        started_wall_time=root.started_wall_time,
        monotonic_seconds=now,
        open_runs=(),
        closed_runs=(),
        pids=pids,
        threads=threads.read(islice(tasks, MAX_THREADS), access),
        cpu_seconds_total=sum(map(processes.cpu_seconds, tree)),
        major_faults_total=sum(stat.major_faults for stat in tree),
        resident_bytes=resident,
        swap_bytes=swapped,
        read_bytes_total=read,
        written_bytes_total=written,
        disk_read_bytes_total=disk_read,
        cgroup=cgroups.read(root.pid),
        anonymous_bytes=anonymous,
        loader_pids=loader_pids,
        worker_cpus=len(worker_cpus(pids, loader_pids)) or UNREAD,
        shared_memory=_shared_memory(root),
        awaited=waits.awaited(root._replace(pid=training_tid), access),
        training_tid=training_tid,
    )


def add_up(lead: JobReading, ranks: Sequence[JobReading]) -> JobReading:
    """The main thread, the cgroup and the limits stay the lead's."""
    parts: dict[str, Any] = {name: tuple(chain(*map(attrgetter(name), ranks))) for name in _JOINED}
    parts |= {name: total(list(map(attrgetter(name), ranks))) for name in _SUMMED}
    return replace(lead, rank=None, ranks=tuple(ranks), **parts)
