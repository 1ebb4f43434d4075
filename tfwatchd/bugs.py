"""Our own exceptions. Each is counted and logged, and costs only the job or the source that it was raised for."""

import contextlib
import logging
import traceback
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger(__name__)

_counts: Counter[tuple[type, str, int]] = Counter()  # by where each was raised


def note(part: str, error: BaseException) -> None:
    """One that comes at every tick is logged once."""
    *_, (file, line) = ("", 0), *((at.f_code.co_filename, line) for at, line in traceback.walk_tb(error.__traceback__))
    _counts[type(error), file, line] += 1
    if _counts[type(error), file, line] == 1:
        log.error("a bug in tfwatchd, in %s; please report it", part, exc_info=error)


@contextlib.contextmanager
def contained(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note(part, error)


def count() -> int:
    return sum(list(_counts.values()))
