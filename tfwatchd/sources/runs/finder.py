"""Finds live event files with no log directory given: those that any process holds open for writing."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.mounts import Found
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.writers import Descriptor

# Importing a summary writer takes more than this, and most of a host's processes never do.
MIN_CPU_SECONDS = 0.05
# A process is left alone for this many times the CPU that its descriptors took to read, and a database has thousands.
REST_FACTOR = 5000
MAX_REST_SECONDS = 60
# Most logs are opened early on, so an older process is looked at less often.
MAX_SETTLED_SECONDS = 15
BUDGET_SECONDS = 0.5


class Findings(NamedTuple):
    files: tuple[Found, ...] = ()
    suspects: tuple[Stat, ...] = ()  # Python processes that may log without holding a file
    hidden: int = 0  # Python processes that this user may not inspect


@dataclass
class _Seen:
    cpu_seconds: float = 0
    due: float = 0
    suspect: Stat | None = None
    hidden: bool = False


class Finder:
    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}
        self._held: dict[tuple[str, int | None, str], tuple[Descriptor, Found]] = {}

    def poll(self) -> Findings:
        started = time.monotonic()
        self._seen = {pid: self._seen.get(pid) or _Seen() for pid in processes.numbered("/proc")}
        self._held = {key: each for key, each in self._held.items() if each[0].is_open()}
        for pid, seen in self._seen.items():  # in the order of their pids, so a writer comes before its loaders
            if started >= seen.due and time.monotonic() - started < BUDGET_SECONDS:
                cpu_seconds = processes.cpu_clock(pid) or 0
                if cpu_seconds >= MIN_CPU_SECONDS and cpu_seconds != seen.cpu_seconds:  # else it has opened nothing
                    self._look(pid, seen, cpu_seconds)
        return Findings(
            tuple(found for _, found in self._held.values()),
            tuple(seen.suspect for seen in self._seen.values() if seen.suspect),
            sum(seen.hidden for seen in self._seen.values()),
        )

    def _look(self, pid: int, seen: _Seen, cpu_seconds: float) -> None:
        began, stat = time.thread_time(), processes.read_stat(pid)
        seen.cpu_seconds = cpu_seconds
        if stat is None or stat.name in writers.COPIERS_AND_SERVERS:
            return
        if stat.name == processes.LOADER_NAME:  # it only inherits its trainer's files
            seen.due, seen.suspect = time.monotonic() + MAX_REST_SECONDS, None
            return
        held = list(writers.written_by(pid))
        for descriptor in () if held and writers.writes_for_others(stat) else held:
            if (key := (descriptor.target, descriptor.inode, mounts.namespace(pid))) not in self._held:
                self._held[key] = descriptor, mounts.reach(pid, descriptor.target)
        # Every summary writer has a thread of its own.
        may_log = stat.threads > 1 and processes.is_python(pid)
        seen.suspect = stat if may_log else None
        seen.hidden = stat.name.startswith(("python", "pt_main")) and not kernel.link(f"/proc/{pid}/exe")
        settled_seconds = min(MAX_SETTLED_SECONDS, (time.time() - stat.started_wall_time) / 20)
        rest_seconds = max(settled_seconds, REST_FACTOR * (time.thread_time() - began))
        seen.due = time.monotonic() + min(MAX_REST_SECONDS, rest_seconds)
