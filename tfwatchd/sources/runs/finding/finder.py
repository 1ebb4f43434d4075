"""Looks through the host's processes for those that may train, and for what they write to. It reads only /proc."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfwatchd.sources.jobs import wrappers
from tfwatchd.sources.jobs.frameworks import Frameworks
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding import consoles
from tfwatchd.sources.runs.finding.consoles import Console
from tfwatchd.sources.runs.writers import Descriptor

# Importing a summary writer takes more than this, and most of a host's processes never do.
MIN_CPU_SECONDS = 0.05
# A process is left alone for this many times the CPU that its descriptors took to read, and a database has thousands.
REST_FACTOR = 5000
MAX_REST_SECONDS = 60
# Most logs are opened early on, so an older process is looked at less often.
MAX_SETTLED_SECONDS = 15
BUDGET_SECONDS = 0.5
MAX_HELD = 8


class Suspect(NamedTuple):
    """A process that may log."""

    stat: Stat
    identity: Identity
    has_framework: bool = False
    console: Console | None = None  # None if only its event files are of interest
    held: tuple[Descriptor, ...] = ()  # the other logs that it has open


class Findings(NamedTuple):
    files: tuple[Found, ...] = ()  # event files that are open for writing, to which `Discovery` adds the other logs
    suspects: tuple[Suspect, ...] = ()
    hidden: int = 0  # Python processes that this user may not inspect


@dataclass
class _Seen:
    cpu_seconds: float = 0
    due: float = 0
    suspect: Suspect | None = None
    hidden: bool = False
    in_job: bool = False


class Finder:
    def __init__(self, everywhere: bool = True, below: int = 0) -> None:
        """Unless it looks `everywhere`, only jobs count, and Pythons that work or write under a log directory.

        With `below`, all of that process's descendants count, and no others.
        """
        self._everywhere = everywhere
        self._below = below
        self._identities = Identities()
        self._frameworks = Frameworks()
        self._seen: dict[int, _Seen] = {}
        self._roots: Sequence[str] = ()
        self._held: dict[tuple[str, int | None, str], tuple[Descriptor, Found]] = {}

    def poll(self, table: ProcessTable, job_pids: Collection[int] = (), roots: Sequence[str] = ()) -> Findings:
        started = time.monotonic()
        if roots != self._roots:
            # The first poll knows no roots yet, and a hung process does nothing that would earn it a second look.
            self._seen = {pid: seen for pid, seen in self._seen.items() if seen.suspect and seen.suspect.console}
            self._roots = roots
        pids = table.descendants(self._below) if self._below else table.pids
        self._seen = {pid: self._seen.get(pid) or _Seen(in_job=bool(self._below)) for pid in pids}
        self._held = {key: (fd, found) for key, (fd, found) in self._held.items() if fd.is_open()}
        for pid in job_pids:
            if pid in self._seen and not self._seen[pid].in_job:
                self._seen[pid] = _Seen(suspect=self._seen[pid].suspect, in_job=True)
        for pid, seen in self._seen.items():  # in the order of their pids, so a writer comes before its loaders
            if started >= seen.due and time.monotonic() - started < BUDGET_SECONDS:
                cpu_seconds = processes.cpu_clock(pid) or 0
                if cpu_seconds >= MIN_CPU_SECONDS and cpu_seconds != seen.cpu_seconds:  # else it has opened nothing
                    self._look(pid, seen, cpu_seconds, roots)
            if seen.suspect and not all(descriptor.is_open() for descriptor in seen.suspect.held):
                seen.suspect = seen.suspect._replace(held=tuple(filter(Descriptor.is_open, seen.suspect.held)))
        return Findings(
            tuple(found for _, found in self._held.values()),
            tuple(seen.suspect for seen in self._seen.values() if seen.suspect),
            sum(seen.hidden for seen in self._seen.values()),
        )

    def _look(self, pid: int, seen: _Seen, cpu_seconds: float, roots: Sequence[str]) -> None:
        began = time.thread_time()
        stat = processes.read_stat(pid)
        seen.cpu_seconds = cpu_seconds
        if stat is None or stat.name in writers.COPIERS_AND_SERVERS or wrappers.is_ours(stat):
            seen.suspect = None
            return
        if stat.is_kernel_thread or stat.name == processes.LOADER_NAME:  # a loader only inherits its trainer's files
            seen.due = time.monotonic() + MAX_REST_SECONDS
            seen.suspect = None
            return
        may_train = seen.in_job or processes.is_python(pid)
        held = list(writers.written_by(pid, writers.may_be_log)) if self._everywhere or may_train else []
        events = [descriptor for descriptor in held if descriptor.is_event_file and self._everywhere]
        if events and writers.writes_for_others(stat):
            events = []
        for descriptor in events:
            if descriptor.key not in self._held:
                self._held[descriptor.key] = descriptor, Found(*mounts.reach(pid, descriptor.target))
        is_python = stat.name.startswith(("python", "pt_main"))
        seen.hidden = self._everywhere and is_python and not kernel.link(f"/proc/{pid}/exe")
        age = time.time() - stat.started_wall_time
        rest_seconds = max(min(MAX_SETTLED_SECONDS, age / 20), REST_FACTOR * (time.thread_time() - began))
        # One slow look must not hide the start of a young process.
        seen.due = time.monotonic() + min(MAX_REST_SECONDS, age, rest_seconds)
        seen.suspect = self._suspect(stat, seen, held, roots) if may_train else None

    def _suspect(self, stat: Stat, seen: _Seen, held: list[Descriptor], roots: Sequence[str]) -> Suspect | None:
        before = seen.suspect
        identity = self._identities.of(stat)
        has_framework = (before and before.has_framework) or self._frameworks.loaded_by(stat)
        if identity is None or has_framework is None:
            # To try again, even if it has hung.
            seen.cpu_seconds = 0
            seen.due = 0
            return before
        console = before.console if before else None
        targets = consoles.targets_of(stat.pid)
        paths = (
            kernel.link(f"/proc/{stat.pid}/cwd"),
            *identity.folders,
            *targets,
            *(descriptor.target for descriptor in held),
        )
        is_under = any(kernel.is_under(path, root) for root in roots for path in paths)
        if not (console or seen.in_job or is_under or (self._everywhere and has_framework)):
            return Suspect(stat, identity) if self._everywhere else None
        if console is None or console.targets != targets:
            console = consoles.of(stat, identity, self._identities)
        others = [
            descriptor
            for descriptor in held
            if descriptor.fd > 2 and not descriptor.is_event_file and descriptor.target not in targets
        ]
        return Suspect(stat, identity, has_framework, console, tuple(others[:MAX_HELD]))
