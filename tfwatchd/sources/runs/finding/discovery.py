"""The source that finds logs through the processes that write them."""

from collections.abc import Iterable, Sequence
from functools import partial

from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.claims import Claims
from tfwatchd.sources.runs.finding.finder import Finder, Findings
from tfwatchd.sources.worker import Remembering


def labels_by_job(jobs: Iterable[JobReading]) -> frozenset[tuple[str, str]]:
    """Each job's key with the label of each of its logs, event files aside."""
    return frozenset((job.key, label) for job in jobs for label in job.other_files)


class Discovery:
    def __init__(self, everywhere: bool, below: int = 0) -> None:
        self._finder = Finder(everywhere, below)
        self._claims = Claims(everywhere)
        self._finder_worker = Remembering("discovery", Findings())
        self._search_worker = Remembering[tuple[Found, ...]]("search", ())

    def read(
        self,
        table: ProcessTable,
        jobs: Sequence[JobReading],
        roots: Sequence[str],
        remembered: frozenset[tuple[str, str]],
        deadline: float,
    ) -> Findings:
        """A part that is late gives what it found before."""
        pids = [rank.pid for job in jobs for rank in job.parts]
        self._finder_worker.ask(partial(self._finder.poll, table, pids, roots))
        findings = self._finder_worker.take(deadline)
        self._search_worker.ask(partial(self._claims.poll, findings.suspects, remembered | labels_by_job(jobs)))
        return findings._replace(files=(*findings.files, *self._search_worker.take(deadline)))

    def health(self) -> SourceHealth:
        problem = self._finder_worker.problem or self._search_worker.problem
        return SourceHealth("discovery", problem, self._finder_worker.poll_seconds)

    def close(self) -> None:
        self._finder_worker.close()
        self._search_worker.close()
