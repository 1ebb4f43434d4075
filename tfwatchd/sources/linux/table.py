"""One tick's table of processes, which the sources share."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat

MAX_PROCESSES = 1024
MAX_DESCENDANTS = 100_000


class ProcessTable:
    """Which processes exist, and who is whose child. Each of the two is read by the first thread that needs it.

    It has no lock, so a read that hangs holds up no other thread. At worst, two threads read the same thing.
    """

    def __init__(self) -> None:
        self._pids: Sequence[int] | None = None
        self._children: Mapping[int, Sequence[int]] | None = None
        self._known_parents: dict[int, int] = {}

    def next_tick(self) -> "ProcessTable":
        """It shares the parents that are known, so that only new processes are read."""
        table = ProcessTable()
        table._known_parents = self._known_parents
        return table

    @property
    def pids(self) -> Sequence[int]:
        """In rising order, without our own."""
        if self._pids is None:
            self._pids = sorted(set(processes.numbered("/proc")) - {os.getpid()})
        return self._pids

    def children(self, pid: int) -> Sequence[int]:
        if self._children is None:
            self._children = self._read_children()
        return self._children.get(pid, ())

    def descendants(self, pid: int) -> list[int]:
        found = list(self.children(pid))
        for member in found:
            if len(found) < MAX_DESCENDANTS:
                found += self.children(member)
        return sorted(found)

    def tree(self, root: Stat, without: Collection[int], dropped: Counter[str]) -> list[Stat]:
        found = [root]
        for member in found:
            pids = self.children(member.pid)
            room = MAX_PROCESSES - len(found)
            dropped["processes"] += len(pids[room:])
            children = processes.read_stats(pids[:room])
            found.extend(child for child in children if child.parent == member.pid and child.pid not in without)
        return found

    def _read_children(self) -> Mapping[int, Sequence[int]]:
        present = {0, *self.pids}
        parents = {}
        children = defaultdict(list)
        for pid in self.pids:
            parent = self._known_parents.get(pid, -1)
            if parent not in present:  # new, or orphaned and adopted
                stat = processes.read_stat(pid)
                parent = stat.parent if stat else 0
            parents[pid] = parent
            children[parent].append(pid)
        self._known_parents.clear()
        self._known_parents.update(parents)
        return children
