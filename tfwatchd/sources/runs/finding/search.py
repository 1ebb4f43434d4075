"""Finds logs that their writer does not hold open, such as PyTorch's and Lightning's, in the folders that it knows."""

import contextlib
import heapq
import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tfwatchd.core.fairness import in_turns
from tfwatchd.formats import tables
from tfwatchd.formats.tfevents import names
from tfwatchd.sources.linux import kernel, mounts, owners, processes
from tfwatchd.sources.runs import writers
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.finder import Suspect

# Folders to look at: for a process that has loaded a framework, and for any other.
MAX_FOLDERS = 2000
MAX_FOLDERS_WITHOUT_FRAMEWORK = 200
MAX_ENTRIES = 1000
MAX_DEPTH = 8
MAX_FILES = 16
MAX_TABLES_IN_A_FOLDER = 32  # more are a data set
MAX_DELAY_SECONDS = 120
BUDGET_SECONDS = 0.5
_LIKELY = re.compile(r"log|run|out|exp|tb|board|result|work|version|summar", re.IGNORECASE)
NEVER = re.compile(r"^/(proc|sys|dev|usr|lib\w*|etc|snap)$|/(\.[^/]*|__pycache__|site-packages|node_modules)$")


@dataclass
class Searched:
    due: float = 0
    searched: float = -math.inf
    cpu_seconds: float = -1
    events: tuple[Found, ...] = ()  # that have its pid in their names
    tables: tuple[Found, ...] = ()  # of its user's, changed since it began; any process may have written them


class Search:
    def __init__(self, everywhere: bool) -> None:
        self._everywhere = everywhere
        self._searched: dict[str, Searched] = {}

    def poll(self, suspects: Sequence[Suspect]) -> Mapping[str, Searched]:
        """By process key. It reads the jobs' own file systems, so it can hang on a dead mount."""
        started = time.monotonic()
        self._searched = {suspect.stat.key: self._searched.get(suspect.stat.key) or Searched() for suspect in suspects}
        for suspect in in_turns(suspects, lambda suspect: suspect.identity.uid):
            searched = self._searched[suspect.stat.key]
            worked = suspect.stat.own_cpu_seconds != searched.cpu_seconds
            if worked and started >= searched.due and time.monotonic() - started < BUDGET_SECONDS:
                self._look(suspect, searched)
        return self._searched

    def _look(self, suspect: Suspect, searched: Searched) -> None:
        # Most logs are opened early on, and a service that has loaded no framework may never open one.
        stat = suspect.stat
        now = time.monotonic()
        delay_seconds = (time.time() - stat.started_wall_time) / 4
        # Every summary writer has a thread of its own.
        may_log = suspect.console or stat.threads > 1
        if may_log and (suspect.has_framework or searched.events or now - searched.searched >= delay_seconds):
            self._search(suspect, searched)
            searched.searched = now
        searched.due = now + min(MAX_DELAY_SECONDS, delay_seconds)
        searched.cpu_seconds = stat.own_cpu_seconds

    def _search(self, suspect: Suspect, searched: Searched) -> None:
        stat = suspect.stat
        identity = suspect.identity
        inner_pid = processes.inner_pid(suspect.stat.pid)
        tops = [*identity.folders, kernel.link(f"/proc/{stat.pid}/cwd")]
        root = f"/proc/{stat.pid}/root"
        events = set(searched.events)
        changed = []
        max_folders = MAX_FOLDERS if suspect.has_framework else MAX_FOLDERS_WITHOUT_FRAMEWORK
        for path in _logs(root, tops, max_folders):
            if names.is_event_file(name := os.path.basename(path)):
                origin = names.origin(name, os.uname().nodename)
                is_named = self._everywhere and origin.pid == inner_pid
                if is_named and writers.could_have_opened(stat, origin, identity) and _if_own(root + path, stat.pid):
                    events.add(Found(*mounts.reach(stat.pid, path)))
            elif suspect.console and (status := _if_own(root + path, stat.pid)):  # noqa: SIM102
                if status.st_mtime >= stat.started_wall_time:
                    changed.append((status.st_mtime, path))
        searched.events = tuple(sorted(events, key=lambda file: os.path.basename(file.path))[-MAX_FILES:])
        newest = [path for _, path in sorted(set(changed))[-MAX_FILES:]]
        searched.tables = tuple(Found(*mounts.reach(stat.pid, path), format=tables.NAME) for path in newest)


def _if_own(path: str, pid: int) -> os.stat_result | None:
    """A job can name any folder in its arguments."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return status if owners.agree(owners.of_file(status), pid) else None
    return None


def _logs(root: str, tops: Sequence[str], budget: int) -> Iterator[str]:
    """Folders with a likely name first, and of those the last changed."""
    waiting = [(False, -float("inf"), 0, os.path.normpath(top)) for top in dict.fromkeys(tops) if top.startswith("/")]
    heapq.heapify(waiting)
    while waiting and budget > 0:
        _, _, depth, folder = heapq.heappop(waiting)
        budget -= 1
        table_count = 0
        with contextlib.suppress(OSError), os.scandir(root + folder) as entries:
            for entry in islice(entries, MAX_ENTRIES):
                path = f"{folder.rstrip('/')}/{entry.name}"
                if names.is_event_file(entry.name):
                    yield path
                elif tables.may_be(entry.name):
                    table_count += 1
                    if table_count <= MAX_TABLES_IN_A_FOLDER:
                        yield path
                elif depth < MAX_DEPTH and not entry.is_file(follow_symlinks=False) and not NEVER.search(path):
                    likely = bool(_LIKELY.search(entry.name))
                    if entry.is_dir(follow_symlinks=likely):  # runs/ is often a link to a larger disk
                        heapq.heappush(waiting, (not likely and depth < 2, -entry.stat().st_mtime, depth + 1, path))
                        if len(waiting) > 4 * budget:
                            break
