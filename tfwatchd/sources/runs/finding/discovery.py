"""The source that finds logs through the processes that write them."""

from collections.abc import Iterable, Sequence
from functools import partial

from tfwatchd.core.frame import JobReading, SourceHealth
from tfwatchd.core.frame.missing import known
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.claims import Claims
from tfwatchd.sources.runs.finding.finder import Finder, Findings
from tfwatchd.sources.worker import Worker


def labels_by_job(jobs: Iterable[JobReading]) -> frozenset[tuple[str, str]]:
    """Each job's key with the label of each of its logs, event files aside."""
    return frozenset((job.key, label) for job in jobs for label in job.other_files)


class Discovery:
    def __init__(self, everywhere: bool, below: int = 0) -> None:
        self._finder = Finder(everywhere, below)
        self._claims = Claims(everywhere)
        self._finder_worker = Worker[Findings]("discovery")
        self._search_worker = Worker[tuple[Found, ...]]("search")
        self._findings = Findings()
        self._claimed = tuple[Found, ...]()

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
        self._findings = known(self._finder_worker.take(deadline)) or self._findings
        self._search_worker.ask(partial(self._claims.poll, self._findings.suspects, remembered | labels_by_job(jobs)))
        if (claimed := known(self._search_worker.take(deadline))) is not None:
            self._claimed = claimed
        return self._findings._replace(files=(*self._findings.files, *self._claimed))

    def health(self) -> SourceHealth:
        problem = self._finder_worker.problem or self._search_worker.problem
        return SourceHealth("discovery", problem, self._finder_worker.poll_seconds)

    def close(self) -> None:
        self._finder_worker.close()
        self._search_worker.close()
