"""For what waits on a job's memory lock or on the user database: each read has a thread of its own, and is kept."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tfwatchd.sources.linux import processes
from tfwatchd.sources.linux.processes import Stat

T = TypeVar("T")
WAIT_SECONDS = 0.2
MAX_STUCK = 8
MIN_KEPT = 32


class Guarded(Generic[T]):
    def __init__(self, read: Callable[[int], T]) -> None:
        self._read = read
        self._known: dict[str, tuple[Stat, Hashable, T]] = {}
        self._room = MIN_KEPT
        self._reading: set[str] = set()

    def of(self, stat: Stat, version: Hashable = None) -> T | None:
        """A process is read again after an exec, or when `version` changes. None while the read hangs."""
        version = stat.name, version
        if self._is_stale(stat, version) and stat.key not in self._reading and len(self._reading) < MAX_STUCK:
            if len(self._known) >= self._room:
                self._known = {key: kept for key, kept in list(self._known.items()) if processes.is_alive(kept[0])}
                self._room = MIN_KEPT + 2 * len(self._known)
            self._reading.add(stat.key)
            thread = threading.Thread(target=self._learn, args=(stat, version), daemon=True)
            thread.start()
            thread.join(WAIT_SECONDS)
        return None if self._is_stale(stat, version) else self._known[stat.key][2]

    def _is_stale(self, stat: Stat, version: Hashable) -> bool:
        return stat.key not in self._known or self._known[stat.key][1] != version

    def _learn(self, stat: Stat, version: Hashable) -> None:
        try:
            self._known[stat.key] = stat, version, self._read(stat.pid)
        finally:
            self._reading.remove(stat.key)
