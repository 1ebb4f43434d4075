"""Finds logs that their writer does not hold open, such as PyTorch's and Lightning's, in the folders that it knows."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tfwatchd.core.fairness import in_turns
from tfwatchd.formats import tables
from tfwatchd.formats.tfevents import names
from tfwatchd.sources.linux import mounts, processes
from tfwatchd.sources.runs import folders, writers
from tfwatchd.sources.runs.files import Found
from tfwatchd.sources.runs.finding.finder import Suspect

# Folders to look at: for a process that has loaded a framework, and for any other.
MAX_FOLDERS = 2000
MAX_FOLDERS_WITHOUT_FRAMEWORK = 200
MAX_FILES = 16
MAX_TABLES_IN_A_FOLDER = 32  # more are a data set
MAX_DELAY_SECONDS = 120
BUDGET_SECONDS = 0.5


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
        max_folders = MAX_FOLDERS if suspect.has_framework else MAX_FOLDERS_WITHOUT_FRAMEWORK
        inner_pid = processes.inner_pid(stat.pid)
        events = set(searched.events)
        changed = []
        for folder, listed in folders.walk(stat, folders.known_to(stat, identity.folders), max_folders):
            file_names = [entry.name for entry in listed]
            for name in filter(names.is_event_file, file_names):
                path = os.path.join(folder, name)
                origin = names.origin(name, os.uname().nodename)
                is_named = self._everywhere and origin.pid == inner_pid
                if is_named and writers.could_have_opened(stat, origin, identity) and folders.if_own(stat, path):
                    events.add(Found(*mounts.reach(stat.pid, path)))
            for name in islice(filter(tables.may_be, file_names), MAX_TABLES_IN_A_FOLDER):
                path = os.path.join(folder, name)
                status = folders.if_own(stat, path) if suspect.console else None
                if status and status.st_mtime >= stat.started_wall_time:
                    changed.append((status.st_mtime, path))
        searched.events = tuple(sorted(events, key=lambda file: os.path.basename(file.path))[-MAX_FILES:])
        newest = sorted(changed)[-MAX_FILES:]
        searched.tables = tuple(Found(*mounts.reach(stat.pid, path), format=tables.NAME) for _, path in newest)
