"""Looks through the host's processes for those that may train, and for what they write to. It reads only /proc."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfwatchd.sources.jobs import ranks, ray, wrappers
from tfwatchd.sources.jobs.frameworks import Frameworks, Loaded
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
    is_rank: bool = False  # then it is a job, even with no log and no GPU


class Findings(NamedTuple):
    files: tuple[Found, ...] = ()  # event files that are open for writing, to which `Discovery` adds the other logs
    suspects: tuple[Suspect, ...] = ()
    hidden: int = 0  # Python processes that this user may not inspect
    driver_pids: frozenset[int] = frozenset()  # they log for the jobs that they wait for, and are none themselves

    @property
    def rank_pids(self) -> frozenset[int]:
        return frozenset(suspect.stat.pid for suspect in self.suspects if suspect.is_rank)


@dataclass
class _Seen:
    cpu_seconds: float = 0
    due: float = 0
    suspect: Suspect | None = None
    hidden: bool = False
    in_job: bool = False
    roots: Sequence[str] = ()  # the log directories that were known at the last look

    def look_again(self) -> None:
        self.cpu_seconds = 0
        self.due = 0


class Finder:
    def __init__(self, everywhere: bool = True, below: int = 0) -> None:
        """Unless it looks `everywhere`, only jobs count, and Pythons that work or write under a log directory.

        With `below`, that process and all of its descendants count, and no others.
        """
        self._everywhere = everywhere
        self._below = below
        self._identities = Identities()
        self._frameworks = Frameworks()
        self._seen: dict[int, _Seen] = {}
        self._ray_drivers = ray.Drivers()
        self._held: dict[tuple[str, int | None, str], tuple[Descriptor, Found]] = {}

    def poll(self, table: ProcessTable, job_pids: Collection[int] = (), roots: Sequence[str] = ()) -> Findings:
        started = time.monotonic()
        pids = [self._below, *table.descendants(self._below)] if self._below else table.pids
        self._seen = {pid: self._seen.get(pid) or _Seen(in_job=bool(self._below)) for pid in pids}
        self._held = {key: (fd, found) for key, (fd, found) in self._held.items() if fd.is_open()}
        joined = set(job_pids)
        suspects = {}
        hidden = 0
        for pid, seen in self._seen.items():  # in the order of their pids, so a writer comes before its loaders
            # A hung process does nothing that would earn it a second look.
            if roots != seen.roots or (pid in joined and not seen.in_job):
                seen.roots = roots
                seen.in_job |= pid in joined
                seen.look_again()
            if started >= seen.due and time.monotonic() - started < BUDGET_SECONDS:
                cpu_seconds = processes.cpu_clock(pid) or 0
                if cpu_seconds >= MIN_CPU_SECONDS and cpu_seconds != seen.cpu_seconds:  # else it has opened nothing
                    seen.cpu_seconds = cpu_seconds
                    self._look(pid, seen)
            if seen.suspect:
                suspects[pid] = seen.suspect._replace(held=tuple(filter(Descriptor.is_open, seen.suspect.held)))
            hidden += seen.hidden
        drivers = self._ray_drivers.waiting()
        files = tuple(found for descriptor, found in self._held.values() if descriptor.pid not in drivers)
        return Findings(files, tuple(suspects[pid] for pid in sorted(suspects.keys() - drivers)), hidden, drivers)

    def _look(self, pid: int, seen: _Seen) -> None:
        began = time.thread_time()
        stat = processes.read_stat(pid)
        if stat is None or stat.name in writers.COPIERS_AND_SERVERS or wrappers.is_ours(stat):
            seen.suspect = None
            return
        if stat.is_kernel_thread or stat.name == processes.LOADER_NAME:  # a loader only inherits its trainer's files
            seen.due = time.monotonic() + MAX_REST_SECONDS
            seen.suspect = None
            return
        may_train = seen.in_job or processes.is_python(pid)
        held = list(writers.written_by(pid, writers.may_be_log)) if self._everywhere or may_train else []
        if self._everywhere:
            self._note_event_files(stat, held)
            seen.hidden = stat.name.startswith(("python", "pt_main")) and not kernel.link(f"/proc/{pid}/exe")
        age = time.time() - stat.started_wall_time
        rest_seconds = max(min(MAX_SETTLED_SECONDS, age / 20), REST_FACTOR * (time.thread_time() - began))
        # One slow look must not hide the start of a young process.
        seen.due = time.monotonic() + min(MAX_REST_SECONDS, age, rest_seconds)
        seen.suspect = self._suspect(stat, seen, held) if may_train else None

    def _note_event_files(self, stat: Stat, held: list[Descriptor]) -> None:
        new = [descriptor for descriptor in held if descriptor.is_event_file and descriptor.key not in self._held]
        if new and not writers.writes_for_others(stat):
            for descriptor in new:
                self._held[descriptor.key] = descriptor, Found(*mounts.reach(stat.pid, descriptor.target))

    def _suspect(self, stat: Stat, seen: _Seen, held: list[Descriptor]) -> Suspect | None:
        before = seen.suspect or Suspect(stat, Identity())
        identity = self._identities.of(stat)
        loaded = Loaded(framework=True) if before.has_framework else self._frameworks.loaded_by(stat)
        if identity is None or loaded is None:
            seen.look_again()
            return seen.suspect
        console = before.console
        targets = consoles.targets_of(stat.pid)
        paths = (
            kernel.link(f"/proc/{stat.pid}/cwd"),
            *identity.folders,
            *targets,
            *(descriptor.target for descriptor in held),
        )
        self._ray_drivers.note(stat, identity.uid, paths)
        is_under = any(kernel.is_under(path, root) for root in seen.roots for path in paths)
        looks_like_a_job = self._everywhere and (loaded.framework or loaded.numpy or wrappers.above(stat))
        if not (console or seen.in_job or is_under or looks_like_a_job):
            return Suspect(stat, identity) if self._everywhere else None
        if console is None or console.targets != targets:
            console = consoles.of(stat, identity, self._identities)
        others = [
            descriptor
            for descriptor in held
            if not (descriptor.is_event_file or descriptor.target in targets or ray.OWN_LOG.match(descriptor.target))
        ]
        return Suspect(
            stat, identity, loaded.framework, console, tuple(others[:MAX_HELD]), ranks.is_rank(stat, identity)
        )
