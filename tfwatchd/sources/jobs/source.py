"""The source that reads the jobs' processes."""

from collections.abc import Collection, Iterable, Sequence

from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.sources.jobs.tracker import Jobs, JobsReport
from tfwatchd.sources.linux.access import Access
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.files import LogFile
from tfwatchd.sources.worker import Remembering


class JobSource:
    def __init__(self, inherited: Iterable[JobReading], below: int, access: Access) -> None:
        """With `below`, only that process and its descendants become jobs without a log."""
        self._jobs = Jobs(inherited, access)
        self._below = below
        self._worker = Remembering("processes", JobsReport(), JobsReport.late)
        self._forgets = False

    def forget(self) -> None:
        self._worker.result = JobsReport()
        self._forgets = True

    def ask(
        self,
        table: ProcessTable,
        files: Sequence[LogFile],
        working_pids: frozenset[int],
        driver_pids: frozenset[int],
        snapshot: Snapshot,
        remembered: Collection[tuple[str, str]],
    ) -> None:
        def poll() -> JobsReport:
            if self._forgets:
                self._forgets = False
                self._jobs.forget()
            watched = working_pids
            if self._below:
                watched = working_pids.intersection([self._below, *table.descendants(self._below)])
            return self._jobs.poll(
                table, files, watched, snapshot.max_sample_age, remembered, snapshot.steady_jobs, driver_pids
            )

        self._worker.ask(poll)

    def take(self, deadline: float) -> JobsReport:
        return self._worker.take(deadline)

    def health(self) -> SourceHealth:
        return self._worker.health()

    def close(self) -> None:
        self._worker.close(self._jobs.close)
