"""Logging: one line an entry, with the journal's priority prefix instead of a time where the journal listens."""

import logging
import os
import queue
import sys
import threading
from functools import cache

from tfwatchd.core.text import OWN_LINE, clean

MAX_WAITING = 1000
FLUSH_SECONDS = 1
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _Formatter(logging.Formatter):
    def __init__(self, for_journal: bool, in_a_job: bool) -> None:
        super().__init__()
        self._for_journal = for_journal
        self._in_a_job = in_a_job

    def format(self, record: logging.LogRecord) -> str:
        lines = [clean(record.getMessage(), max_length=4096)]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        if self._in_a_job:
            lines[:1] = (clean(line, max_length=4096) for line in getattr(record, "lines", lines[:1]))
            return "".join(f"\n{OWN_LINE}{line}" for line in lines)  # the job may be in the middle of a bar
        if self._for_journal:
            return "\n".join(f"<{_PRIORITIES.get(record.levelno, 2)}>{line}" for line in lines)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: " + "\n".join(lines)


class _Handler(logging.Handler):
    """Writes from a thread of its own, since nobody may be reading the pipe that stderr is."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._entries: queue.Queue[str] = queue.Queue(MAX_WAITING)
        threading.Thread(target=self._serve, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._entries.put_nowait(self.format(record) + "\n")
        except queue.Full:
            self.dropped += 1

    def flush(self) -> None:
        with self._entries.all_tasks_done:
            self._entries.all_tasks_done.wait_for(lambda: not self._entries.unfinished_tasks, FLUSH_SECONDS)

    def _serve(self) -> None:
        while True:
            data = self._entries.get().encode(sys.stderr.encoding, "backslashreplace")
            try:
                while data:  # not through sys.stderr, whose lock Python takes when it exits
                    data = data[os.write(sys.stderr.fileno(), data) :]
            except OSError:
                self.dropped += 1
            self._entries.task_done()


_handler = cache(_Handler)


def _goes_to_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def set_up(level: str, in_a_job: bool = False) -> None:
    _handler().setFormatter(_Formatter(_goes_to_journal(), in_a_job))
    logging.root.handlers = [_handler()]
    logging.getLogger("tfwatchd").setLevel(level.upper())


def dropped() -> int:
    return _handler().dropped
