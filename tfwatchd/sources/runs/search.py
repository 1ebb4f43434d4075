"""Finds the event files of a writer that holds none open, as PyTorch's: by its pid, in the folders that it knows."""

import contextlib
import heapq
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tfwatchd.formats.tfevents import names
from tfwatchd.sources.jobs.identities import Identities
from tfwatchd.sources.linux import kernel, mounts, processes
from tfwatchd.sources.linux.mounts import Found
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import writers

# Folders to look at: for a process whose libraries are as large as a framework's, and for any other.
FRAMEWORK_KIB = 150 << 10
MAX_FOLDERS, MAX_FOLDERS_WITHOUT_FRAMEWORK = 2000, 200
MAX_ENTRIES = 1000
MAX_DEPTH = 8
MAX_FILES = 16
MAX_DELAY_SECONDS = 120
BUDGET_SECONDS = 0.5
_LIKELY = re.compile(r"log|run|out|exp|tb|board|result|work|version|summar", re.IGNORECASE)
_NEVER = re.compile(r"^/(proc|sys|dev|usr|lib\w*|etc|snap)$|/(\.[^/]*|__pycache__|site-packages|node_modules)$")


@dataclass
class _Suspect:
    due: float = 0
    searched: float = -math.inf
    cpu_seconds: float = -1
    files: tuple[Found, ...] = ()


class Search:
    def __init__(self) -> None:
        self._identities = Identities()
        self._suspects: dict[str, _Suspect] = {}

    def poll(self, stats: Sequence[Stat]) -> tuple[Found, ...]:
        """It reads the jobs' own file systems, so it can hang on a dead mount."""
        started = time.monotonic()
        self._suspects = {stat.key: self._suspects.get(stat.key) or _Suspect() for stat in stats}
        for stat in stats:
            suspect = self._suspects[stat.key]
            worked = stat.own_cpu_seconds != suspect.cpu_seconds
            if worked and started >= suspect.due and time.monotonic() - started < BUDGET_SECONDS:
                self._look(stat, suspect)
        return tuple(file for suspect in self._suspects.values() for file in suspect.files)

    def _look(self, stat: Stat, suspect: _Suspect) -> None:
        # Most logs are opened early on, and a service that has loaded no framework may never open one.
        now, delay_seconds = time.monotonic(), (time.time() - stat.started_wall_time) / 4
        has_framework = kernel.table(f"/proc/{stat.pid}/status", "VmLib:").get("VmLib:", 0) >= FRAMEWORK_KIB
        if has_framework or suspect.files or now - suspect.searched >= delay_seconds:
            paths = self._search(stat, MAX_FOLDERS if has_framework else MAX_FOLDERS_WITHOUT_FRAMEWORK)
            found = dict.fromkeys((*suspect.files, *(mounts.reach(stat.pid, each) for each in paths)))
            suspect.files = tuple(sorted(found, key=lambda each: os.path.basename(each.path))[-MAX_FILES:])
            suspect.searched = now
        suspect.due, suspect.cpu_seconds = now + min(MAX_DELAY_SECONDS, delay_seconds), stat.own_cpu_seconds

    def _search(self, stat: Stat, budget: int) -> Iterator[str]:
        identity, inner_pid = self._identities.of(stat), processes.inner_pid(stat.pid)
        tops = [*(identity.folders if identity else ()), kernel.link(f"/proc/{stat.pid}/cwd")]
        for path in _event_files(f"/proc/{stat.pid}/root", tops, budget):
            origin = names.origin(os.path.basename(path), os.uname().nodename)
            if origin.pid == inner_pid and writers.could_have_opened(stat, origin, identity):
                yield path


def _event_files(root: str, tops: Sequence[str], budget: int) -> Iterator[str]:
    """Folders with a likely name first, and of those the last changed."""
    waiting = [(False, -float("inf"), 0, os.path.normpath(top)) for top in dict.fromkeys(tops) if top.startswith("/")]
    heapq.heapify(waiting)
    while waiting and budget > 0:
        _, _, depth, folder = heapq.heappop(waiting)
        budget -= 1
        with contextlib.suppress(OSError), os.scandir(root + folder) as entries:
            for entry in islice(entries, MAX_ENTRIES):
                path = f"{folder.rstrip('/')}/{entry.name}"
                if names.is_event_file(entry.name):
                    yield path
                elif depth < MAX_DEPTH and not entry.is_file(follow_symlinks=False) and not _NEVER.search(path):
                    likely = bool(_LIKELY.search(entry.name))
                    if entry.is_dir(follow_symlinks=likely):  # runs/ is often a link to a larger disk
                        heapq.heappush(waiting, (not likely and depth < 2, -entry.stat().st_mtime, depth + 1, path))
                        if len(waiting) > 4 * budget:
                            break
