"""Makes one frame of all the sources, within a deadline."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from tfwatchd import bugs
from tfwatchd.core.frame import Error, Frame, JobReading, ReaderTotals
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import clean
from tfwatchd.sources.gpus.source import GpuSource
from tfwatchd.sources.host import HostSource
from tfwatchd.sources.jobs.last_words import Crash
from tfwatchd.sources.jobs.source import JobSource
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.runs.finding import unread
from tfwatchd.sources.runs.finding.discovery import Discovery
from tfwatchd.sources.runs.homes import Homes
from tfwatchd.sources.runs.logs import Logs
from tfwatchd.sources.runs.panes import Panes
from tfwatchd.sources.runs.saves import Saves
from tfwatchd.sources.scope import Scope
from tfwatchd.sources.source import Draft, Source
from tfwatchd.sources.stacks.source import Stacks

DEADLINE_SECONDS = 1.0


class Sampler:
    def __init__(
        self, scope: Scope, wake: Callable[[], None] = lambda: None, remembered: Sequence[JobReading] = ()
    ) -> None:
        """`wake` is called, from another thread, when a new log makes an early frame worthwhile."""
        self._hostname, self._boot_id = clean(os.uname().nodename), kernel.boot_id()
        self._wake = wake
        self._jobs = JobSource(remembered)
        self._start(scope, remembered)

    def rescope(self, scope: Scope, remembered: Iterable[JobReading]) -> None:
        """The reader of processes stays, so that a job that ends just then is still heard."""
        for source in self._sources:
            if source is not self._jobs:
                source.close()
        self._jobs.forget()
        self._start(scope, remembered)

    def _start(self, scope: Scope, remembered: Iterable[JobReading]) -> None:
        self._gpus = GpuSource(scope.gpu_jobs, scope.below)
        # Each stage needs the one before it, so that a new run is found, read and linked in one tick.
        self._stages: list[tuple[float, list[Source]]] = [
            (DEADLINE_SECONDS / 2, [Discovery(scope.discover, scope.below)]),
            (DEADLINE_SECONDS, [Logs(scope, self._wake), Panes(scope.progress_pattern)]),
            (DEADLINE_SECONDS, [self._jobs, HostSource(), self._gpus, Saves(), Stacks(scope.stacks)]),
        ]
        self._sources = [source for _, stage in self._stages for source in stage]
        self._draft = Draft(remembered=frozenset((job.key, file) for job in remembered for file in job.other_files))
        self._homes = Homes()

    @property
    def words(self) -> Mapping[str, str]:
        """The lines of the jobs' code, which no frame holds."""
        return self._draft.words

    @property
    def crashes(self) -> Mapping[int, Crash]:
        return self._draft.crashes

    @property
    def missing_logdirs(self) -> tuple[str, ...]:
        return tuple(path for report in self._draft.logs.values() for path in report.missing_roots)

    def sample(self, last: Snapshot | None = None) -> Frame:
        """The engine's last snapshot says what needs a closer look, and what less."""
        draft = self._draft
        draft.at_ease, draft.requests = (last.at_ease, last.requests) if last else ({}, ())
        draft.errors = ()
        self._gpus.ask(draft)  # the slowest, and it needs no other
        for seconds, stage in self._stages:
            for source in stage:
                self._call(source, source.ask, draft)
            deadline = time.monotonic() + seconds
            for source in stage:
                self._call(source, source.take, draft, deadline)
        runs, jobs = self._homes.join(draft)
        return Frame(
            wall_time=time.time(),
            monotonic_seconds=time.monotonic(),
            hostname=self._hostname,
            boot_id=self._boot_id,
            runs=runs,
            jobs=jobs,
            exits=draft.exits,
            host=draft.host,
            gpus=draft.gpus,
            sources=tuple(source.health() for source in self._sources),
            totals=_totals(draft),
            unread=unread.find(draft.suspects, jobs),
            dumps=draft.dumps,
            profiles=draft.profiles,
            errors=(*draft.errors, *(error for report in draft.logs.values() for error in report.errors)),
            unfound_jobs=draft.unfound_jobs,
        )

    def _call(self, source: Source, method: Callable[..., None], *arguments: object) -> None:
        try:
            method(*arguments)
        except Exception as error:
            bugs.note(f"the {source.health().name} source", error)
            self._draft.errors += (Error(source.health().name, type(error).__name__),)

    def close(self) -> None:
        """Waits for nothing, since any source may be stuck."""
        for source in self._sources:
            source.close()


def _totals(draft: Draft) -> ReaderTotals:
    counts: Counter[str] = Counter()
    for each in (*draft.dropped.values(), *(report.counts for report in draft.logs.values())):
        counts.update(each)
    events, damaged = counts.pop("events", 0), counts.pop("damaged_records", 0)
    older = sum(report.older_files for report in draft.logs.values())
    return ReaderTotals(events, damaged, older, +counts, draft.hidden_processes)
