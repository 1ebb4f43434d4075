"""The source that reads the GPUs."""

from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.frame.missing import Missing, known
from tfwatchd.sources.gpus.supervisor import Gpus, GpusReport
from tfwatchd.sources.source import Draft
from tfwatchd.sources.worker import Worker


class GpuSource:
    def __init__(self, finds_jobs: bool) -> None:
        self._finds_jobs, self._gpus, self._worker = finds_jobs, Gpus(), Worker[GpusReport]("nvml")
        self._problem = ""

    def ask(self, draft: Draft) -> None:
        self._worker.ask(self._gpus.poll)

    def take(self, draft: Draft, deadline: float) -> None:
        if isinstance(report := self._worker.take(deadline), Missing):
            draft.gpus = report
            return
        draft.gpus, self._problem = report.gpus, report.problem
        listed = (each.pid for gpu in known(report.gpus) or () for each in known(gpu.processes) or ())
        draft.gpu_pids = frozenset(listed if self._finds_jobs else ())

    def health(self) -> SourceHealth:
        return SourceHealth("nvml", self._worker.problem or self._problem, self._worker.poll_seconds)

    def close(self) -> None:
        self._gpus.close()
        self._worker.close(self._gpus.stop)
