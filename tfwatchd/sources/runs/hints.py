"""Hears of new logs from inotify. Only a hint: it misses links, renamed roots and other hosts' writes."""

import contextlib
import logging
import os
import threading
from collections.abc import Callable

from watchdog import events
from watchdog.observers.inotify import InotifyObserver

from tfwatchd.core.frame.missing import at_least
from tfwatchd.formats.known import names_a_run
from tfwatchd.sources.linux import kernel

log = logging.getLogger(__name__)

MAX_HINTS = 1000
# Not writes: inotify is costly on busy files, and polling follows their growth.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]


class Hints(events.FileSystemEventHandler):
    def __init__(self, root: str, folder_count: int, wake: Callable[[], None]) -> None:
        """Walks the whole tree, so it can hang on a dead mount."""
        self._root = root
        self._wake = wake
        self._lock = threading.Lock()
        self._paths: set[str] = set()
        self._observer = InotifyObserver(timeout=60)
        # All of a user's programs share these, and an editor that finds none left stops working.
        if not at_least(kernel.number("/proc/sys/fs/inotify/max_user_watches"), 4 * folder_count):
            log.info("%s has too many folders for inotify; new runs there are found by polling", root)
            return
        try:
            self._observer.schedule(self, os.path.join(root, ""), recursive=True, event_filter=_WANTED)
            self._observer.start()
        except OSError as error:
            log.warning("cannot use inotify on %s: %s; new runs there are found by polling", root, error.strerror)
            self.close()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.path.normpath(os.fsdecode(event.dest_path or event.src_path))
        is_log = names_a_run(os.path.basename(path))
        with self._lock:
            if isinstance(event, events.EventsLostEvent) or len(self._paths) >= MAX_HINTS:
                self._paths = {self._root}
            elif is_log or event.is_directory:
                self._paths.add(path)
        if is_log:
            self._wake()

    def take(self) -> set[str]:
        with self._lock:
            paths = self._paths
            self._paths = set()
        return paths

    def close(self) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            self._observer.stop()
