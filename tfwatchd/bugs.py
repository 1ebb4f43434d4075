"""Our own exceptions. Each is counted and logged, and costs only the job or the source that it was raised for."""

import contextlib
import logging
import traceback
from collections import Counter
from collections.abc import Iterator

log = logging.getLogger(__name__)

_counts: Counter[tuple[object, ...]] = Counter()  # by where each was raised


def note(part: str, error: BaseException) -> None:
    """One that comes at every tick is logged once."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    key = (type(error), *places[-1:])
    _counts[key] += 1
    if _counts[key] == 1:
        log.error("a bug in tfwatchd, in %s; please report it", part, exc_info=error)


@contextlib.contextmanager
def contained(part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note(part, error)


def count() -> int:
    return sum(list(_counts.values()))
