"""The source that finds logs through the processes that write them."""

import os
from collections.abc import Sequence
from functools import partial

from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.frame.missing import known
from tfwatchd.formats import known as formats
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.claims import Claims
from tfwatchd.sources.runs.finding.finder import Finder, Findings
from tfwatchd.sources.source import Draft
from tfwatchd.sources.worker import Worker


class Discovery:
    def __init__(self, everywhere: bool, below: int = 0) -> None:
        self._finder, self._claims = Finder(everywhere, below), Claims(everywhere)
        self._finder_worker, self._search_worker = Worker[Findings]("discovery"), Worker[tuple[Found, ...]]("search")
        self._findings, self._claimed = Findings(), tuple[Found, ...]()
        self._names: dict[str, str] = {}

    def ask(self, draft: Draft) -> None:
        pids = [each.pid for job in known(draft.jobs) or () for each in job.ranks or (job,)]
        roots = [root for report in draft.logs.values() for root in report.roots]
        self._finder_worker.ask(partial(self._finder.poll, pids, roots))

    def take(self, draft: Draft, deadline: float) -> None:
        found = self._findings = known(self._finder_worker.take(deadline)) or self._findings
        linked = {(job.key, file) for job in known(draft.jobs) or () for file in job.other_files}
        self._search_worker.ask(partial(self._claims.poll, found.suspects, draft.remembered | linked))
        if (claimed := known(self._search_worker.take(deadline))) is not None:
            self._claimed = claimed
        draft.found["discovery"] = self._named([*found.files, *self._claimed])
        draft.suspects, draft.hidden_processes = found.suspects, found.hidden

    def health(self) -> SourceHealth:
        problem = self._finder_worker.problem or self._search_worker.problem
        return SourceHealth("discovery", problem, self._finder_worker.poll_seconds)

    def close(self) -> None:
        self._finder_worker.close()
        self._search_worker.close()

    def _named(self, found: Sequence[Found]) -> tuple[Found, ...]:
        """Containers often use one path. The first keeps it, and the others go by the way that we reach them."""
        folders = {
            each.path: (os.path.dirname(each.inner_path or each.path), os.path.dirname(each.path))
            for each in found
            if each.format in formats.OF_RUNS
        }
        self._names = dict(self._names.items() & folders.values())
        taken = {path for path, (shown, folder) in folders.items() if self._names.setdefault(shown, folder) != folder}
        return tuple(each._replace(inner_path="") if each.path in taken else each for each in found)
