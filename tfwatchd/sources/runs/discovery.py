"""Runs the two ways of finding logs by their writers, and names what they find."""

import os
from functools import partial

from tfwatchd.core.frame import SourceHealth
from tfwatchd.core.missing import known
from tfwatchd.sources.linux.mounts import Found
from tfwatchd.sources.runs.finder import Finder, Findings
from tfwatchd.sources.runs.search import Search
from tfwatchd.sources.worker import Worker


class Discovery:
    def __init__(self) -> None:
        self.findings = Findings()
        self._finder, self._search = Finder(), Search()
        self._finder_worker, self._search_worker = Worker[Findings]("discovery"), Worker[tuple[Found, ...]]("search")
        self._searched: tuple[Found, ...] = ()
        self._claims: dict[str, str] = {}

    @property
    def health(self) -> SourceHealth:
        problem = self._finder_worker.problem or self._search_worker.problem
        return SourceHealth("discovery", problem, self._finder_worker.poll_seconds)

    def poll(self, deadline: float) -> list[Found]:
        self._finder_worker.ask(self._finder.poll)
        self.findings = known(self._finder_worker.take(deadline)) or self.findings
        self._search_worker.ask(partial(self._search.poll, self.findings.suspects))
        if (searched := known(self._search_worker.take(deadline))) is not None:
            self._searched = searched
        return self._named([*self.findings.files, *self._searched])

    def close(self) -> None:
        self._finder_worker.close()
        self._search_worker.close()

    def _named(self, found: list[Found]) -> list[Found]:
        """Containers often use one path. The first keeps it, and the others go by the way that we reach them."""
        folders = [(os.path.dirname(each.inner_path or each.path), os.path.dirname(each.path)) for each in found]
        self._claims = dict(self._claims.items() & folders)
        return [
            each if self._claims.setdefault(shown, folder) == folder else Found(each.path)
            for each, (shown, folder) in zip(found, folders, strict=True)
        ]
