"""Makes one frame of all the sources, within a deadline."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from tfwatchd.core.frame import Frame, HostReading, ReaderTotals, RunReading, SourceHealth
from tfwatchd.core.missing import UNREAD, Missing, known
from tfwatchd.core.text import clean
from tfwatchd.sources import host, kernel
from tfwatchd.sources.gpus import Gpus, GpusReport
from tfwatchd.sources.jobs import Jobs, JobsReport
from tfwatchd.sources.logdirs import LogDirs, LogsReport
from tfwatchd.sources.worker import Worker

DEADLINE_SECONDS = 1.0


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
    def __init__(self, logdirs: Iterable[str], retire_seconds: float, wake: Callable[[], None] = lambda: None) -> None:
        """`wake` is called, from another thread, when a new event file makes an early frame worthwhile."""
        self._hostname = os.uname().nodename
        self._boot_id = kernel.read_or_empty("/proc/sys/kernel/random/boot_id").strip()
        self._mounts = [
            _Mount(point, LogDirs(roots, self._hostname, retire_seconds, wake))
            for point, roots in _by_mount(logdirs).items()
        ]
        self._jobs, self._gpus = Jobs(), Gpus()
        self._jobs_worker = Worker[JobsReport]("processes")
        self._gpus_worker = Worker[GpusReport]("nvml")
        self._host_worker = Worker[HostReading]("host")
        self._last_jobs = JobsReport((), (), frozenset(), {})
        self._gpus_problem = ""

    def sample(self) -> Frame:
        for mount in self._mounts:
            mount.worker.ask(partial(mount.logs.poll, self._last_jobs.open_names))
        self._gpus_worker.ask(self._gpus.poll)
        deadline = time.monotonic() + DEADLINE_SECONDS
        runs = tuple(run for mount in self._mounts for run in mount.take(deadline))

        # After the logs, so that a new run is linked in the tick that finds it.
        self._jobs_worker.ask(partial(self._jobs.poll, [file for mount in self._mounts for file in mount.last.files]))
        self._host_worker.ask(host.read)
        deadline = time.monotonic() + DEADLINE_SECONDS
        jobs = self._jobs_worker.take(deadline)
        host_reading = self._host_worker.take(deadline)
        gpus = self._gpus_worker.take(deadline)
        self._last_jobs = known(jobs) or self._last_jobs
        if not isinstance(gpus, Missing):
            self._gpus_problem = gpus.problem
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
        """Waits for nothing, since any source may be stuck. The threads end with the process."""
        self._gpus.close()
        self._jobs.close()

    def _health(self) -> tuple[SourceHealth, ...]:
        problems = [mount.worker.problem or mount.last.problem for mount in self._mounts]
        slowest = max(filter(None, (known(mount.worker.poll_seconds) for mount in self._mounts)), default=UNREAD)
        return (
            SourceHealth("logs", "; ".join(filter(None, problems)), slowest),
            SourceHealth("processes", self._jobs_worker.problem, self._jobs_worker.poll_seconds),
            SourceHealth("host", self._host_worker.problem, self._host_worker.poll_seconds),
            SourceHealth("nvml", self._gpus_worker.problem or self._gpus_problem, self._gpus_worker.poll_seconds),
        )

    def _totals(self) -> ReaderTotals:
        counts = sum((mount.last.counts for mount in self._mounts), Counter(self._last_jobs.dropped))
        events, damaged = counts.pop("events", 0), counts.pop("damaged_records", 0)
        return ReaderTotals(events, damaged, sum(mount.last.older_files for mount in self._mounts), counts)


def _by_mount(logdirs: Iterable[str]) -> dict[str, list[str]]:
    points = [mount.point for mount in kernel.mounts()]
    groups: dict[str, list[str]] = defaultdict(list)
    roots = sorted(set(logdirs))
    for root in roots:
        if not any(other != root and kernel.is_under(root, other) for other in roots):
            groups[max((point for point in points if kernel.is_under(root, point)), key=len, default="/")].append(root)
    return groups
