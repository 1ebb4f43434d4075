"""Makes one frame of all the sources, within a deadline."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tfwatchd import bugs
from tfwatchd.core.frame import Error, Frame, HostReading, JobReading, ReaderTotals, SourceHealth
from tfwatchd.core.frame.missing import known
from tfwatchd.core.snapshot import Snapshot
from tfwatchd.core.text import clean
from tfwatchd.formats.endings.crash_reason import Crash
from tfwatchd.sources import host
from tfwatchd.sources.gpus.source import GpuSource
from tfwatchd.sources.jobs.source import JobSource
from tfwatchd.sources.jobs.tracker import JobsReport
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.access import DIRECT, Access
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.ras.source import Ras
from tfwatchd.sources.runs.files import Found, LogsReport
from tfwatchd.sources.runs.finding import unread
from tfwatchd.sources.runs.finding.discovery import Discovery, labels_by_job
from tfwatchd.sources.runs.finding.finder import Findings
from tfwatchd.sources.runs.grouping import Grouping
from tfwatchd.sources.runs.logs import Logs
from tfwatchd.sources.runs.panes import Panes
from tfwatchd.sources.runs.saves import Saves
from tfwatchd.sources.scope import Scope
from tfwatchd.sources.stacks.loops import Loops
from tfwatchd.sources.stacks.source import Stacks
from tfwatchd.sources.worker import Worker

DEADLINE_SECONDS = 1.0
NO_SNAPSHOT = Snapshot(Frame(0, 0, ""), (), ())


class Source(Protocol):
    """It reads on a thread of its own, since any read can hang.

    Its `ask` begins a reading with what that needs, and its `take` returns a value by a deadline.
    """

    def health(self) -> SourceHealth: ...

    def close(self) -> None: ...


class _Tick(NamedTuple):
    """What the sources gave in one tick, as far as the next one or the caller needs it."""

    findings: Findings = Findings()
    logs: Sequence[LogsReport] = ()
    processes: JobsReport = JobsReport()
    gpu_pids: frozenset[int] = frozenset()
    trainer_states: Sequence[Found] = ()
    words: Mapping[str, str] = {}


class Sampler:
    def __init__(
        self,
        scope: Scope,
        wake: Callable[[], None] = lambda: None,
        remembered: Sequence[JobReading] = (),
        access: Access = DIRECT,
    ) -> None:
        """`wake` is called, from another thread, when a new log makes an early frame worthwhile."""
        self._hostname = clean(os.uname().nodename)
        self._boot_id = kernel.boot_id()
        self._wake = wake
        self._access = access
        self._table = ProcessTable()
        self._jobs = JobSource(remembered, scope.below, access)
        self._start(scope, remembered)

    def rescope(self, scope: Scope, remembered: Iterable[JobReading]) -> None:
        """The reader of processes stays, so that a job that ends just then is still heard."""
        for source in self._sources:
            if source is not self._jobs:
                source.close()
        self._jobs.forget()
        self._start(scope, remembered)

    def _start(self, scope: Scope, remembered: Iterable[JobReading]) -> None:
        self._discovery = Discovery(scope.discover, scope.below)
        self._logs = Logs(scope, self._wake)
        self._panes = Panes(scope.progress_pattern)
        self._loops = Loops(scope.stacks)
        self._host = Worker[HostReading]("host")
        self._gpus = GpuSource(scope.gpu_jobs, scope.gpm)
        self._ras = Ras(scope.ras)
        self._saves = Saves()
        self._stacks = Stacks(scope.stacks, self._access)
        self._grouping = Grouping()
        # A hung job gives no new evidence of which logs are its own.
        self._remembered = labels_by_job(remembered)
        self._last = _Tick()

    @property
    def _sources(self) -> Sequence[Source]:
        of_progress = self._discovery, self._logs, self._panes, self._loops
        return *of_progress, self._jobs, self._host, self._gpus, self._saves, self._stacks, self._ras

    @property
    def words(self) -> Mapping[str, str]:
        """The lines of the jobs' code, which no frame holds."""
        return self._last.words

    @property
    def crashes(self) -> Mapping[int | None, Crash]:
        return self._last.processes.crashes

    @property
    def missing_logdirs(self) -> tuple[str, ...]:
        return tuple(path for report in self._last.logs for path in report.missing_roots)

    def sample(self, snapshot: Snapshot = NO_SNAPSHOT) -> Frame:
        """The engine's last snapshot says what needs a closer look, and what less.

        Each stage needs the one before it, so that a new run is found, read and linked in one tick.
        """
        last = self._last
        last_jobs = known(last.processes.jobs) or ()
        errors: list[Error] = []
        self._table = self._table.next_tick()
        self._gpus.ask(last_jobs)  # the slowest, and it needs no other
        self._ras.ask(snapshot.ras_request)

        findings = last.findings
        with _contained(self._discovery, errors):
            roots = [root for report in last.logs for root in report.roots]
            deadline = time.monotonic() + DEADLINE_SECONDS / 2
            findings = self._discovery.read(self._table, last_jobs, roots, self._remembered, deadline)

        with _contained(self._logs, errors):
            self._logs.ask([*findings.files, *last.trainer_states], last.processes.open_names)
        self._panes.ask(findings.suspects)
        self._loops.ask(findings.suspects, last_jobs)
        deadline = time.monotonic() + DEADLINE_SECONDS
        logs = [*self._logs.take(deadline), self._panes.take(deadline), self._loops.take(deadline)]

        files = [file for report in logs for file in report.files]
        working = last.gpu_pids | findings.rank_pids
        self._jobs.ask(self._table, files, working, findings.driver_pids - working, snapshot, self._remembered)
        self._host.ask(host.read)
        with _contained(self._saves, errors):
            self._saves.ask(last.processes.jobs)
        with _contained(self._stacks, errors):
            self._stacks.ask(snapshot.requests, last_jobs)
        deadline = time.monotonic() + DEADLINE_SECONDS
        processes = self._jobs.take(deadline)
        host_reading = self._host.take(deadline)
        gpu_use = self._gpus.take(deadline)
        saved = self._saves.take(deadline)
        stacks = self._stacks.take()

        trainer_states = [saves.trainer_state for saves in saved.values() if saves.trainer_state]
        self._last = _Tick(findings, logs, processes, gpu_use.pids, trainer_states, stacks.words)
        runs, jobs = self._grouping.join(logs, processes.jobs, processes.links, saved)
        return Frame(
            wall_time=time.time(),
            monotonic_seconds=time.monotonic(),
            hostname=self._hostname,
            boot_id=self._boot_id,
            runs=runs,
            jobs=jobs,
            exits=processes.exits,
            host=host_reading,
            gpus=gpu_use.gpus,
            sources=tuple(source.health() for source in self._sources),
            totals=_totals(logs, processes.dropped, findings.hidden),
            unread=unread.find(findings.suspects, jobs),
            dumps=stacks.dumps,
            profiles=stacks.profiles,
            errors=(*errors, *processes.errors, *(error for report in logs for error in report.errors)),
            unfound_jobs=processes.unfound,
            ras=self._ras.take(),
        )

    def close(self) -> None:
        """Waits for nothing, since any source may be stuck."""
        for source in self._sources:
            source.close()


@contextlib.contextmanager
def _contained(source: Source, errors: list[Error]) -> Iterator[None]:
    """For a source that does some work on the loop's thread. A `Worker` contains what runs on its own."""
    try:
        yield
    except Exception as error:
        name = source.health().name
        bugs.note(f"the {name} source", error)
        errors.append(Error(name, type(error).__name__))


def _totals(logs: Sequence[LogsReport], dropped: Mapping[str, int], hidden_processes: int) -> ReaderTotals:
    counts = Counter(dropped)
    older = 0
    for report in logs:
        counts.update(report.counts)
        older += report.older_files
    events = counts.pop("events", 0)
    damaged = counts.pop("damaged_records", 0)
    return ReaderTotals(events, damaged, older, +counts, hidden_processes)
