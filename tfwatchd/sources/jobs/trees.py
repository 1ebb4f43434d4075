"""Reads a process with its descendants, and adds a job's ranks up."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from tfwatchd.core.frame import JobReading, Space
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading
from tfwatchd.core.text import clean
from tfwatchd.sources.linux import kernel, mounts, owners, processes, waits
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.linux.cgroups import Cgroups
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.linux.processes import Stat, Threads

MAX_THREADS = 4096
_attempts = Attempts()


def worker_cpus(tree: Sequence[Stat]) -> set[int]:
    loaders = [stat for stat in tree[1:] if stat.name == processes.LOADER_NAME]
    return set().union(*(processes.allowed_cpus(stat.pid) for stat in loaders or tree[1:] or tree))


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
    if left_out := max(0, sum(stat.threads for stat in tree) - MAX_THREADS):
        dropped["threads"] += left_out
    resident, anonymous, swapped = processes.total(tree, "status", "VmRSS:", "RssAnon:", "VmSwap:", scale=1024)
    read, written, disk_read = processes.total(tree, "io", "rchar:", "wchar:", "read_bytes:")
    return JobReading(
        key=root.key,
        pid=root.pid,
        program=clean(root.name),
        started_wall_time=root.started_wall_time,
        monotonic_seconds=now,
        open_runs=(),
        closed_runs=(),
        pids=tuple(stat.pid for stat in tree),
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
        loader_pids=tuple(stat.pid for stat in tree[1:] if stat.name == processes.LOADER_NAME),
        worker_cpus=len(worker_cpus(tree)) or UNREAD,
        shared_memory=_shared_memory(root),
        awaited=waits.awaited(root, access),
    )


def add_up(lead: JobReading, ranks: Sequence[JobReading]) -> JobReading:
    """The main thread, the cgroup and the limits stay the lead's."""

    def total(counter: Callable[[JobReading], Reading]) -> Reading:
        values = [value for rank in ranks if not isinstance(value := counter(rank), Missing)]
        return sum(values) if len(values) == len(ranks) else Missing("a rank does not give it")

    return replace(
        lead,
        rank=None,
        ranks=tuple(ranks),
        pids=tuple(pid for rank in ranks for pid in rank.pids),
        loader_pids=tuple(pid for rank in ranks for pid in rank.loader_pids),
        threads=tuple(thread for rank in ranks for thread in rank.threads),
        cpu_seconds_total=sum(rank.cpu_seconds_total for rank in ranks),
        major_faults_total=sum(rank.major_faults_total for rank in ranks),
        resident_bytes=total(lambda rank: rank.resident_bytes),
        anonymous_bytes=total(lambda rank: rank.anonymous_bytes),
        swap_bytes=total(lambda rank: rank.swap_bytes),
        read_bytes_total=total(lambda rank: rank.read_bytes_total),
        written_bytes_total=total(lambda rank: rank.written_bytes_total),
        disk_read_bytes_total=total(lambda rank: rank.disk_read_bytes_total),
    )
