"""The source that reads the jobs' processes."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.core.frame.missing import Missing
from tfwatchd.sources.jobs.tracker import Jobs, JobsReport
from tfwatchd.sources.source import Draft
from tfwatchd.sources.worker import Worker


class JobSource:
    def __init__(self, inherited: Iterable[JobReading]) -> None:
        self._jobs = Jobs(inherited)
        self._worker = Worker[JobsReport]("processes")
        self._forgets = False

    def forget(self) -> None:
        self._forgets = True

    def ask(self, draft: Draft) -> None:
        self._worker.ask(partial(self._poll, draft.files, draft.gpu_pids, draft.at_ease, draft.remembered))

    def _poll(self, *facts: Any) -> JobsReport:
        if self._forgets:
            self._forgets = False
            self._jobs.forget()
        return self._jobs.poll(*facts)

    def take(self, draft: Draft, deadline: float) -> None:
        if isinstance(report := self._worker.take(deadline), Missing):
            draft.jobs, draft.exits = report, ()
            return
        draft.jobs, draft.exits, draft.dropped["processes"] = report.jobs, report.exits, report.dropped
        draft.open_names = report.open_names
        draft.links = report.links
        draft.crashes = report.crashes
        draft.unfound_jobs = report.unfound
        draft.errors += report.errors

    def health(self) -> SourceHealth:
        return SourceHealth("processes", self._worker.problem, self._worker.poll_seconds)

    def close(self) -> None:
        self._worker.close(self._jobs.close)
