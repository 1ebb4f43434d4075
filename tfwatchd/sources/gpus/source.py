"""The source that reads the GPUs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tfwatchd.core.frame import GpuReading, JobReading, SourceHealth
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.sources.gpus.supervisor import Gpus, GpusReport
from tfwatchd.sources.worker import Worker


class GpuUse(NamedTuple):
    gpus: tuple[GpuReading, ...] | Missing
    pids: frozenset[int]  # that may be jobs, as they were last listed


class GpuSource:
    def __init__(self, finds_jobs: bool, reads_gpm: bool) -> None:
        self._finds_jobs = finds_jobs
        self._gpus = Gpus(reads_gpm)
        self._worker = Worker[GpusReport]("nvml")
        self._pids: frozenset[int] = frozenset()
        self._problem = ""

    def ask(self, jobs: Sequence[JobReading]) -> None:
        self._worker.ask(partial(self._gpus.poll, any(job.opens_gpu for job in jobs), jobs))

    def take(self, deadline: float) -> GpuUse:
        report = self._worker.take(deadline)
        if isinstance(report, Missing):
            # A visit may take seconds to wake the GPUs, and it has a time limit of its own.
            visit = self._gpus.last_visit
            return GpuUse(visit.gpus if visit else report, self._pids)
        self._problem = report.problem
        if self._finds_jobs:
            gpus = known(report.gpus) or ()
            self._pids = frozenset(process.pid for gpu in gpus for process in gpu.known_processes)
        return GpuUse(report.gpus, self._pids)

    def health(self) -> SourceHealth:
        late = "" if self._gpus.last_visit else self._worker.problem
        return SourceHealth("nvml", late or self._problem, self._worker.poll_seconds)

    def close(self) -> None:
        self._gpus.close()
        self._worker.close(self._gpus.stop)
