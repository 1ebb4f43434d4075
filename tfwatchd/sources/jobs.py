"""Keeps each live run linked to its writer, and reads that writer's process tree as a job."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from tfwatchd.core.frame import ChildExit, Exit, JobReading
from tfwatchd.core.missing import UNREAD, Missing, known
from tfwatchd.core.text import clean
from tfwatchd.sources import kernel, processes, writers
from tfwatchd.sources.cgroups import Cgroups
from tfwatchd.sources.exits import Exits
from tfwatchd.sources.neighbours import Neighbours
from tfwatchd.sources.processes import Family, Stat, Threads
from tfwatchd.sources.writers import Descriptor, EventFile

MAX_JOBS = 500
MAX_THREADS = 4096
MAX_SEARCH_DELAY_SECONDS = 300
GPU_CHECK_SECONDS = 60
# PyTorch opens its file for each write. A descriptor that lasted this many looks was not one of those.
HELD_LOOKS = 3


class JobsReport(NamedTuple):
    jobs: tuple[JobReading, ...]
    exits: tuple[Exit, ...]
    open_names: frozenset[str]  # of event files that have a writer, however old their last record
    dropped: dict[str, int]


@dataclass
class _Link:
    file: EventFile
    descriptor: Descriptor | None
    looks: int = 0
    closed_size: int | None = None


@dataclass
class _Job:
    stat: Stat
    links: dict[str, _Link] = field(default_factory=dict)
    threads: Threads = field(default_factory=Threads)
    opens_gpu: bool = False
    gpu_check_due: float = 0
    last: JobReading | None = None
    children: dict[int, Stat] = field(default_factory=dict)  # those alive at the last look
    overdue: bool = False  # gone, with no exit status yet

    def held(self) -> list[_Link]:
        """The files to follow however old. A sweep that holds no descriptors must not keep all of its past trials."""
        live = [link for link in self.links.values() if link.closed_size is None]
        newest = max(live, key=lambda link: link.file.last_wall_time, default=None)
        return [link for link in live if link.descriptor or link is newest]


@dataclass
class _Search:
    """A file with no known writer. Looking through every process is costly, so it is done on growth, and ever less."""

    size: int = -1
    due: float = 0
    delay_seconds: float = 1
    after_wall_time: float = 0


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._searches: dict[str, _Search] = {}
        self._unclaimed: frozenset[str] | None = None
        self._family = Family()
        self._cgroups = Cgroups()
        self._exits = Exits()
        self._neighbours = Neighbours()
        self._dropped: Counter[str] = Counter()

    def poll(self, files: Iterable[EventFile]) -> JobsReport:
        by_path = {file.path: file for file in files}
        exits, readings = [], []
        for job in list(self._jobs.values()):
            stat = processes.read_stat(job.stat.pid)
            if stat and stat.key == job.stat.key and not stat.ended:
                job.stat = stat
                self._check_links(job, by_path)
            elif ended := self._end(job, stat if stat and stat.key == job.stat.key else None):
                exits.append(ended)
        self._link(by_path)
        if self._jobs:
            self._family.refresh()
        for job in list(self._jobs.values()):
            if not job.links:
                del self._jobs[job.stat.key]
            elif reading := job.last if job.overdue else self._read(job):
                job.last = reading
                readings.append(reading)
        jobs = self._jobs.values()
        self._exits.watch([*(job.stat.pid for job in jobs), *(pid for job in jobs for pid in job.children)])
        held = {link.file.name for job in jobs for link in job.held()}
        return JobsReport(tuple(readings), tuple(exits), (self._unclaimed or frozenset()) | held, dict(self._dropped))

    def close(self) -> None:
        self._exits.close()

    def _end(self, job: _Job, zombie: Stat | None) -> Exit | None:
        status = self._exits.status(job.stat.pid, zombie)
        if isinstance(status, Missing) and not job.overdue:
            job.overdue = True  # the status can follow the process's end by a moment
            return None
        # Orphaned loaders keep the file open. Only a later record shows a new writer.
        for path, link in job.links.items():
            self._searches[path] = _Search(link.file.size, after_wall_time=time.time())
        del self._jobs[job.stat.key]
        return Exit(job.stat.key, status, self._failed_children(job, {}))

    def _failed_children(self, job: _Job, present: Mapping[int, Stat]) -> tuple[ChildExit, ...]:
        gone = [stat for pid, stat in job.children.items() if pid not in present or present[pid].ended]
        job.children = {pid: stat for pid, stat in present.items() if not stat.ended}
        return tuple(
            ChildExit(stat.pid, time.time() - stat.started_wall_time, status)
            for stat in gone
            if (status := known(self._exits.status(stat.pid, present.get(stat.pid))))
        )

    def _check_links(self, job: _Job, files: dict[str, EventFile]) -> None:
        inodes = {(file.inode, file.name) for file in files.values()}
        held = {link.file.path for link in job.held()}
        for path, link in list(job.links.items()):
            link.file = files.get(path, link.file)
            if path not in files and (path not in held or (link.file.inode, link.file.name) in inodes):
                del job.links[path]  # retired, or renamed and about to be found again
            elif link.closed_size is not None:
                if link.file.size > link.closed_size and link.looks == 0:
                    link.closed_size, link.descriptor = None, None  # it opens the file anew when it has more to say
                elif link.looks:
                    link.closed_size, link.looks = link.file.size, 0  # closing flushes, so measure from the next look
            elif link.descriptor and link.descriptor.is_open():
                link.looks += 1
            elif link.descriptor:
                if link.looks < HELD_LOOKS and writers.by_name(link.file):
                    link.descriptor = None
                else:
                    link.closed_size, link.looks = link.file.size, 1

    def _link(self, files: dict[str, EventFile]) -> None:
        now = time.monotonic()
        linked = {path for job in self._jobs.values() for path in job.links}
        self._searches = {path: self._searches.get(path) or _Search() for path in files if path not in linked}
        due = [
            files[path]
            for path, search in self._searches.items()
            if files[path].size != search.size
            and now >= search.due
            and files[path].last_wall_time >= search.after_wall_time
        ]
        if not due and self._unclaimed is not None:
            return
        descriptors = writers.scan()
        for file in due:
            search = self._searches[file.path]
            search.size, search.due = file.size, now + search.delay_seconds
            search.delay_seconds = min(2 * search.delay_seconds, MAX_SEARCH_DELAY_SECONDS)
            stat, descriptor = writers.by_descriptor(file, descriptors) or (writers.by_name(file), None)
            if stat and (job := self._jobs.get(stat.key) or self._add(stat)):
                job.links[file.path] = _Link(file, descriptor)
        self._unclaimed = frozenset(descriptors) - {file.name for file in files.values()}

    def _add(self, stat: Stat) -> _Job | None:
        if len(self._jobs) >= MAX_JOBS:
            self._dropped["jobs"] += 1
            return None
        self._jobs[stat.key] = _Job(stat)
        return self._jobs[stat.key]

    def _read(self, job: _Job) -> JobReading:
        root, now = job.stat, time.monotonic()
        tree = self._family.tree(root)
        threads = ((stat.pid, tid) for stat in tree for tid in processes.numbered(f"/proc/{stat.pid}/task"))
        if left_out := max(0, sum(stat.threads for stat in tree) - MAX_THREADS):
            self._dropped["threads"] += left_out
        if now >= job.gpu_check_due and not job.opens_gpu:
            job.opens_gpu, job.gpu_check_due = writers.opens_gpu(root.pid), now + GPU_CHECK_SECONDS
        resident, anonymous, swapped = processes.total(tree, "status", "VmRSS:", "RssAnon:", "VmSwap:", scale=1024)
        loaders = [stat for stat in tree[1:] if stat.name == "pt_data_worker"]
        cpus = set().union(*(processes.allowed_cpus(stat.pid) for stat in loaders or tree[1:] or tree))
        read, written, disk_read = processes.total(tree, "io", "rchar:", "wchar:", "read_bytes:")
        open_runs = {link.file.run for link in job.links.values() if link.closed_size is None}
        reading = JobReading(
            key=root.key,
            pid=root.pid,
            program=clean(root.name),
            started_wall_time=root.started_wall_time,
            monotonic_seconds=now,
            open_runs=tuple(sorted(open_runs)),
            closed_runs=tuple(sorted({link.file.run for link in job.links.values()} - open_runs)),
            pids=tuple(stat.pid for stat in tree),
            threads=job.threads.read(islice(threads, MAX_THREADS)),
            cpu_seconds_total=sum(map(processes.cpu_seconds, tree)),
            major_faults_total=sum(stat.major_faults for stat in tree),
            resident_bytes=resident,
            swap_bytes=swapped,
            read_bytes_total=read,
            written_bytes_total=written,
            disk_read_bytes_total=disk_read,
            opens_gpu=job.opens_gpu,
            cgroup=self._cgroups.read(root.pid),
            anonymous_bytes=anonymous,
            loader_pids=tuple(stat.pid for stat in loaders),
            worker_cpus=len(cpus) or UNREAD,
            shared_memory=kernel.space(f"/proc/{root.pid}/root/dev/shm"),
            child_exits=self._failed_children(job, {stat.pid: stat for stat in tree[1:]}),
        )
        return replace(reading, neighbours=self._neighbours.of(reading, job.last, cpus))
