"""The source that reads the GPUs."""

from functools import partial

from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.sources.gpus.supervisor import Gpus, GpusReport
from tfwatchd.sources.linux.processes import Family
from tfwatchd.sources.source import Draft
from tfwatchd.sources.worker import Worker


class GpuSource:
    def __init__(self, finds_jobs: bool, below: int = 0) -> None:
        self._below, self._family = below, Family()
        self._finds_jobs, self._gpus, self._worker = finds_jobs, Gpus(), Worker[GpusReport]("nvml")
        self._problem = ""

    def ask(self, draft: Draft) -> None:
        self._worker.ask(partial(self._gpus.poll, any(job.opens_gpu for job in known(draft.jobs) or ())))

    def take(self, draft: Draft, deadline: float) -> None:
        if isinstance(report := self._worker.take(deadline), Missing):
            # A visit may take seconds to wake the GPUs, and it has a time limit of its own.
            draft.gpus = visit.gpus if (visit := self._gpus.last_visit) else report
            return
        draft.gpus, self._problem = report.gpus, report.problem
        listed = (each.pid for gpu in known(report.gpus) or () for each in known(gpu.processes) or ())
        draft.gpu_pids = frozenset(listed if self._finds_jobs else ())
        if self._below and draft.gpu_pids:
            self._family.expire()
            draft.gpu_pids &= set(self._family.descendants(self._below))

    def health(self) -> SourceHealth:
        late = "" if self._gpus.last_visit else self._worker.problem
        return SourceHealth("nvml", late or self._problem, self._worker.poll_seconds)

    def close(self) -> None:
        self._gpus.close()
        self._worker.close(self._gpus.stop)
