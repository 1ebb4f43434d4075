"""What every source provides, and the draft of a frame that they fill in turn."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tfwatchd.core.frame import Checkpoint, Error, Exit, GpuReading, HostReading, JobReading, SourceHealth, Space
from tfwatchd.core.frame.missing import UNREAD, Missing
from tfwatchd.core.frame.stacks import Dump, Profile, Request
from tfwatchd.sources.jobs.last_words import Crash
from tfwatchd.sources.runs.files import Found, LogFile, LogsReport
from tfwatchd.sources.runs.finding.finder import Suspect


@dataclass
class Draft:
    """It lasts from tick to tick, so a source finds the last tick's word from those that come after it."""

    at_ease: Mapping[str, float] = field(default_factory=dict)  # by job key, how old its reading may get
    found: dict[str, tuple[Found, ...]] = field(default_factory=dict)  # logs to follow, by the source that found them
    logs: dict[str, LogsReport] = field(default_factory=dict)  # by mount, and "panes"
    open_names: frozenset[str] = frozenset()  # of event files that have a writer
    links: Mapping[str, str] = field(default_factory=dict)  # the key of each linked log's job, by the log's path
    jobs: tuple[JobReading, ...] | Missing = ()
    exits: tuple[Exit, ...] = ()
    checkpoints: Mapping[str, tuple[Checkpoint, ...]] = field(default_factory=dict)  # by job key, oldest first
    disks: Mapping[str, Space] = field(default_factory=dict)  # by job key, where its checkpoints go
    host: HostReading | Missing = UNREAD
    gpus: tuple[GpuReading, ...] | Missing = UNREAD
    gpu_pids: frozenset[int] = frozenset()
    dropped: dict[str, Mapping[str, int]] = field(default_factory=dict)  # by source, then by the limit
    hidden_processes: int = 0
    requests: tuple[Request, ...] = ()  # for stacks
    dumps: tuple[Dump, ...] = ()
    profiles: tuple[Profile, ...] = ()
    words: Mapping[str, str] = field(default_factory=dict)  # for places in the code that may be shown, by their keys
    crashes: Mapping[int, Crash] = field(default_factory=dict)  # of the jobs that have just failed, by pid
    unfound_jobs: tuple[str, ...] = ()
    errors: tuple[Error, ...] = ()  # of this tick
    suspects: tuple[Suspect, ...] = ()
    # Job keys with the labels of their logs, from before a restart. A hung job gives no new evidence of those.
    remembered: frozenset[tuple[str, str]] = frozenset()

    @property
    def files(self) -> list[LogFile]:
        return [file for report in self.logs.values() for file in report.files]


class Source(Protocol):
    """It reads on a thread of its own, since any read can hang. None of these methods waits past its deadline."""

    def ask(self, draft: Draft) -> None:
        """Begin a reading, unless one is still under way."""

    def take(self, draft: Draft, deadline: float) -> None:
        """Put the reading into the draft."""

    def health(self) -> SourceHealth: ...

    def close(self) -> None: ...
