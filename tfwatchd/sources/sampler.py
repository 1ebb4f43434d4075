"""Makes one frame of all the sources, within a deadline."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tfwatchd.core.frame import Frame, HostReading, ReaderTotals, RunReading, SourceHealth
from tfwatchd.core.missing import UNREAD, Missing, known
from tfwatchd.core.text import clean
from tfwatchd.sources import host
from tfwatchd.sources.gpus.supervisor import Gpus, GpusReport
from tfwatchd.sources.jobs.tracker import Jobs, JobsReport
from tfwatchd.sources.linux import kernel, mounts
from tfwatchd.sources.linux.mounts import Found, Mount
from tfwatchd.sources.runs.discovery import Discovery
from tfwatchd.sources.runs.logdirs import LogDirs, LogsReport
from tfwatchd.sources.worker import Worker

DEADLINE_SECONDS = 1.0
MAX_MOUNTS = 32


class _Mount:
    def __init__(self, point: str, logs: LogDirs) -> None:
        self.logs = logs
        self.worker = Worker[LogsReport](f"logs ({clean(point)})")
        self.last = LogsReport()

    def take(self, deadline: float) -> Iterable[RunReading]:
        report = self.worker.take(deadline)
        if isinstance(report, Missing):
            return [replace(run, series=report) for run in self.last.runs]
        self.last = report
        return report.runs


class Sampler:
    def __init__(
        self,
        logdirs: Iterable[str],
        retire_seconds: float,
        wake: Callable[[], None] = lambda: None,
        discover: bool = False,
        gpu_jobs: bool = True,
    ) -> None:
        """`wake` is called, from another thread, when a new event file makes an early frame worthwhile."""
        self._hostname = os.uname().nodename
        self._boot_id = kernel.boot_id()
        self._new_logs = partial(LogDirs, hostname=self._hostname, retire_seconds=retire_seconds, wake=wake)
        self._mounts = {point: _Mount(point, self._new_logs(roots)) for point, roots in _by_mount(logdirs).items()}
        self._points: dict[str, str] = {}  # of the files that were found by their writers
        self._discovery = Discovery() if discover else None
        self._gpu_jobs = gpu_jobs
        self._gpu_pids: frozenset[int] = frozenset()
        self._jobs, self._gpus = Jobs(), Gpus()
        self._jobs_worker = Worker[JobsReport]("processes")
        self._gpus_worker = Worker[GpusReport]("nvml")
        self._host_worker = Worker[HostReading]("host")
        self._last_jobs = JobsReport()
        self._gpus_problem = ""

    def sample(self, at_ease: Mapping[str, float] | None = None) -> Frame:
        self._gpus_worker.ask(self._gpus.poll)
        found = self._discover()
        for point, mount in self._mounts.items():
            mount.worker.ask(partial(mount.logs.poll, self._last_jobs.open_names, found[point]))
        deadline = time.monotonic() + DEADLINE_SECONDS
        runs = tuple(run for mount in self._mounts.values() for run in mount.take(deadline))

        # After the logs, so that a new run is linked in the tick that finds it.
        files = [file for mount in self._mounts.values() for file in mount.last.files]
        self._jobs_worker.ask(partial(self._jobs.poll, files, self._gpu_pids, at_ease))
        self._host_worker.ask(host.read)
        deadline = time.monotonic() + DEADLINE_SECONDS
        jobs = self._jobs_worker.take(deadline)
        host_reading = self._host_worker.take(deadline)
        gpus = self._gpus_worker.take(deadline)
        self._last_jobs = known(jobs) or self._last_jobs
        if not isinstance(gpus, Missing):
            self._gpus_problem = gpus.problem
            listed = (each.pid for gpu in known(gpus.gpus) or () for each in known(gpu.processes) or ())
            self._gpu_pids = frozenset(listed if self._gpu_jobs else ())
        return Frame(
            wall_time=time.time(),
            monotonic_seconds=time.monotonic(),
            hostname=clean(self._hostname),
            boot_id=self._boot_id,
            runs=runs,
            jobs=jobs if isinstance(jobs, Missing) else jobs.jobs,
            exits=() if isinstance(jobs, Missing) else jobs.exits,
            host=host_reading,
            gpus=gpus if isinstance(gpus, Missing) else gpus.gpus,
            sources=self._health(),
            totals=self._totals(),
        )

    def close(self) -> None:
        """Waits for nothing, since any source may be stuck."""
        self._gpus.close()
        self._gpus_worker.close(self._gpus.stop)
        self._jobs_worker.close(self._jobs.close)
        self._host_worker.close()
        for mount in self._mounts.values():
            mount.worker.close(mount.logs.close)
        if self._discovery:
            self._discovery.close()

    def _discover(self) -> dict[str, list[Found]]:
        found = self._discovery.poll(time.monotonic() + DEADLINE_SECONDS / 2) if self._discovery else []
        table = mounts.read() if any(each.path not in self._points for each in found) else []
        self._points = {each.path: self._points.get(each.path) or self._point(each.path, table) for each in found}
        by_point: dict[str, list[Found]] = defaultdict(list)
        for each in found:
            by_point[self._points[each.path]].append(each)
        return by_point

    def _point(self, path: str, table: Sequence[Mount]) -> str:
        point = _mount_point(path, table)
        # A log directory has its mounts below it, too.
        point = next((each for each, mount in self._mounts.items() if mount.logs.covers(path)), point)
        if point not in self._mounts:
            point = point if len(self._mounts) < MAX_MOUNTS else "others"
            self._mounts[point] = self._mounts.get(point) or _Mount(point, self._new_logs([]))
        return point

    def _health(self) -> tuple[SourceHealth, ...]:
        all_mounts = self._mounts.values()
        problems = [mount.worker.problem or mount.last.problem for mount in all_mounts]
        slowest = max(filter(None, (known(mount.worker.poll_seconds) for mount in all_mounts)), default=UNREAD)
        return (
            SourceHealth("logs", "; ".join(filter(None, problems)), slowest),
            SourceHealth("processes", self._jobs_worker.problem, self._jobs_worker.poll_seconds),
            SourceHealth("host", self._host_worker.problem, self._host_worker.poll_seconds),
            SourceHealth("nvml", self._gpus_worker.problem or self._gpus_problem, self._gpus_worker.poll_seconds),
            *([self._discovery.health] if self._discovery else []),
        )

    def _totals(self) -> ReaderTotals:
        counts = sum((mount.last.counts for mount in self._mounts.values()), Counter(self._last_jobs.dropped))
        events, damaged = counts.pop("events", 0), counts.pop("damaged_records", 0)
        older = sum(mount.last.older_files for mount in self._mounts.values())
        return ReaderTotals(events, damaged, older, counts, self._discovery.findings.hidden if self._discovery else 0)


def _mount_point(path: str, table: Sequence[Mount]) -> str:
    mount = mounts.holding(path, table)
    return mount.point if mount else "/"


def _by_mount(logdirs: Iterable[str]) -> dict[str, list[str]]:
    table = mounts.read()
    groups: dict[str, list[str]] = defaultdict(list)
    roots = sorted(set(logdirs))
    for root in roots:
        if not any(other != root and kernel.is_under(root, other) for other in roots):
            groups[_mount_point(root, table)].append(root)
    return groups
