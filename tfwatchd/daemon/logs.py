"""Logging: one line an entry, with the journal's priority prefix instead of a time where the journal listens."""

import logging
import os
import sys

from tfwatchd.core.text import clean

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class _Formatter(logging.Formatter):
    def __init__(self, for_journal: bool) -> None:
        super().__init__()
        self._for_journal = for_journal

    def format(self, record: logging.LogRecord) -> str:
        lines = [clean(record.getMessage(), max_length=4096)]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        if self._for_journal:
            return "\n".join(f"<{_PRIORITIES.get(record.levelno, 2)}>{line}" for line in lines)
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: " + "\n".join(lines)


def _goes_to_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def set_up(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(_goes_to_journal()))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tfwatchd").setLevel(level.upper())
