"""One tick's facts. Counters are raw, and a field that is added must have a default."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfwatchd.core.frame.hardware import Blame as Blame
from tfwatchd.core.frame.hardware import GpuError as GpuError
from tfwatchd.core.frame.hardware import GpuProcess as GpuProcess
from tfwatchd.core.frame.hardware import GpuReading as GpuReading
from tfwatchd.core.frame.hardware import GpuWork as GpuWork
from tfwatchd.core.frame.hardware import HostReading as HostReading
from tfwatchd.core.frame.jobs import REASON_LABELS as REASON_LABELS
from tfwatchd.core.frame.jobs import CgroupReading as CgroupReading
from tfwatchd.core.frame.jobs import ChildExit as ChildExit
from tfwatchd.core.frame.jobs import Exit as Exit
from tfwatchd.core.frame.jobs import FailedCommand as FailedCommand
from tfwatchd.core.frame.jobs import JobReading as JobReading
from tfwatchd.core.frame.jobs import MainWait as MainWait
from tfwatchd.core.frame.jobs import Neighbour as Neighbour
from tfwatchd.core.frame.jobs import Output as Output
from tfwatchd.core.frame.jobs import Owner as Owner
from tfwatchd.core.frame.jobs import Purpose as Purpose
from tfwatchd.core.frame.jobs import Reason as Reason
from tfwatchd.core.frame.jobs import ThreadReading as ThreadReading
from tfwatchd.core.frame.jobs import Traffic as Traffic
from tfwatchd.core.frame.jobs import Wait as Wait
from tfwatchd.core.frame.missing import UNREAD, Missing, Reading, known
from tfwatchd.core.frame.ras import RasAnswer
from tfwatchd.core.frame.runs import NO_STEP as NO_STEP
from tfwatchd.core.frame.runs import Checkpoint as Checkpoint
from tfwatchd.core.frame.runs import Framework as Framework
from tfwatchd.core.frame.runs import Meaning as Meaning
from tfwatchd.core.frame.runs import Point as Point
from tfwatchd.core.frame.runs import QueueFacts as QueueFacts
from tfwatchd.core.frame.runs import Role as Role
from tfwatchd.core.frame.runs import RunReading as RunReading
from tfwatchd.core.frame.runs import Series as Series
from tfwatchd.core.frame.runs import SlowestOp as SlowestOp
from tfwatchd.core.frame.runs import Space as Space
from tfwatchd.core.frame.stacks import Dump, Profile


@dataclass(frozen=True, slots=True)
class SourceHealth:
    name: str
    problem: str = ""  # empty while it works
    poll_seconds: Reading = UNREAD


@dataclass(frozen=True, slots=True)
class ReaderTotals:
    events: int = 0
    damaged_records: int = 0
    older_files: int = 0  # found, but not followed
    dropped: Mapping[str, int] = field(default_factory=dict)  # by the cap that left them out
    hidden_processes: int = 0  # other users' Pythons, whose logs cannot be looked for


class Unread(NamedTuple):
    """A Python that has loaded a framework and works, but shows no progress that we can read."""

    pid: int
    name: str
    output: str  # where it goes, if that cannot be read
    is_silent: bool = False  # its standard output is a file, to which it has written nothing


class Error(NamedTuple):
    """An exception of ours, and what could not be read or judged because of it."""

    source: str
    exception: str  # only its class, since its text may quote a job's
    subject: str = ""  # a job's key or a run's path; empty for the whole source
    run: str = ""
    pid: int | None = None
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_job(cls, source: str, exception: str, job: JobReading) -> "Error":
        labels = {"pid": str(job.pid)}
        if job.name:
            labels["name"] = job.name
        labels.update(job.owner.labels)
        return cls(source, exception, job.key, next(iter(job.open_runs), ""), job.pid, tuple(labels.items()))


@dataclass(frozen=True, slots=True)
class Frame:
    wall_time: float
    monotonic_seconds: float
    hostname: str
    boot_id: str = ""
    runs: tuple[RunReading, ...] = ()
    jobs: tuple[JobReading, ...] | Missing = ()
    exits: tuple[Exit, ...] = ()
    host: HostReading | Missing = UNREAD
    gpus: tuple[GpuReading, ...] | Missing = UNREAD
    sources: tuple[SourceHealth, ...] = ()
    totals: ReaderTotals = ReaderTotals()
    unread: tuple[Unread, ...] = ()
    dumps: tuple[Dump, ...] = ()  # these two answer the requests of earlier ticks
    profiles: tuple[Profile, ...] = ()
    errors: tuple[Error, ...] = ()
    unfound_jobs: tuple[str, ...] = ()  # the keys of those from before a restart that live, but are not found again yet
    failed_commands: tuple[FailedCommand, ...] = ()
    ras: tuple[RasAnswer, ...] = ()  # to the request of an earlier tick

    @property
    def known_jobs(self) -> tuple[JobReading, ...]:
        return known(self.jobs) or ()

    @property
    def known_gpus(self) -> tuple[GpuReading, ...]:
        return known(self.gpus) or ()

    @property
    def known_host(self) -> HostReading:
        """If it could not be read, each of its figures is missing."""
        return known(self.host) or HostReading(self.monotonic_seconds)
