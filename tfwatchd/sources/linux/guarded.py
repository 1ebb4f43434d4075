"""Reads that wait on a job's memory lock, its mounts or the user database. Each has a thread of its own."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from tfwatchd.sources.linux import owners, processes
from tfwatchd.sources.linux.processes import Stat

T = TypeVar("T")
WAIT_SECONDS = 0.2
MAX_STUCK = 8  # for each user
MIN_KEPT = 32


class Attempts:
    def __init__(self, seconds: float = WAIT_SECONDS) -> None:
        self._seconds = seconds
        self._stuck: dict[Hashable, tuple[int, threading.Thread]] = {}

    def run(self, key: Hashable, uid: int, read: Callable[[], T]) -> T | None:
        """None if it hangs, or if the last one with that key still does."""
        self._stuck = {key: attempt for key, attempt in self._stuck.items() if attempt[1].is_alive()}
        if key in self._stuck or Counter(user for user, _ in self._stuck.values())[uid] >= MAX_STUCK:
            return None
        found: list[T] = []
        thread = threading.Thread(target=lambda: found.append(read()), daemon=True)
        self._stuck[key] = uid, thread
        thread.start()
        thread.join(self._seconds)
        return next(iter(found), None)


class Guarded(Generic[T]):
    """Keeps what was read of each process, even if it came late."""

    def __init__(self, read: Callable[[Stat], T]) -> None:
        self._read = read
        self._attempts = Attempts()
        self._known: dict[str, tuple[Stat, Hashable, T]] = {}
        self._room = MIN_KEPT

    def of(self, stat: Stat, version: Hashable = None) -> T | None:
        """A process is read again after an exec, or when `version` changes. None while the read hangs."""
        version = stat.name, version
        if self._is_stale(stat, version):
            if len(self._known) >= self._room:
                self._known = {key: kept for key, kept in list(self._known.items()) if processes.is_alive(kept[0])}
                self._room = MIN_KEPT + 2 * len(self._known)
            self._attempts.run(stat.key, owners.of_process(stat.pid), lambda: self._learn(stat, version))
        return None if self._is_stale(stat, version) else self._known[stat.key][2]

    def _is_stale(self, stat: Stat, version: Hashable) -> bool:
        return stat.key not in self._known or self._known[stat.key][1] != version

    def _learn(self, stat: Stat, version: Hashable) -> None:
        found = self._read(stat)
        self._known[stat.key] = stat, version, found
