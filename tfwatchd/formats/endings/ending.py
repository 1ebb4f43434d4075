"""Weighs a log's last error, the notices after it and its last steps, and says how the job ended."""

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.reasons import MEANINGS, How
from tfwatchd.formats.console import names
from tfwatchd.formats.console.counter import Counter
from tfwatchd.formats.endings import crash_reason, last_steps, notices
from tfwatchd.formats.endings.aftermath import CHAINED, FEW_LINES, has_steps, own_lines
from tfwatchd.formats.endings.crash_reason import CrashReason
from tfwatchd.formats.endings.notices import Notice

# An evaluation and a summary can follow the line that says that training is over.
CLOSING_LINES = 200
_NEVER = "9999"
_SCHEDULED = (Reason.TIME_LIMIT, Reason.PREEMPTED, Reason.CANCELLED)
_LIMITS = (Reason.TIME_LIMIT, Reason.WALL_TIME, Reason.PREEMPTED)
_KILLS = (Reason.HOST_OOM, Reason.KILLED, Reason.SEGFAULT)
_STATUSES = (Reason.EXCEPTION, Reason.SIGNAL)  # they say only that the job failed
_CLOSES = re.compile(
    rf"{names.FINISHED.pattern}|optimization done|process \d+ exits successfully"
    rf"|^(?!.*epoch\W*\d).*(?:{names.MAY_BE_FINISHED.pattern})"
)


class Ending(NamedTuple):
    how: How = How.UNKNOWN
    reason: Reason | None = None
    error: str | None = None  # the exception's type and place, with none of its text

    @property
    def has_failed(self) -> bool:
        return self.how in (How.DIED, How.STOPPED)

    @classmethod
    def of(cls, reason: Reason, error: str | None = None) -> "Ending":
        return cls(MEANINGS[reason].how, reason, error)


def read(lines: Sequence[str], started_wall_time: float | None = None) -> Ending:
    """By what the lines say. A job that ends well often says nothing: see `with_steps`."""
    ranked = list(crash_reason.by_rank(lines))
    texts = [text for _, text in ranked]
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(started_wall_time)) if started_wall_time else _NEVER
    notice = notices.last(texts, started)
    errors = [error for error in crash_reason.of_ranks(ranked) if _is_fatal(error, texts, notice)]
    error = min(errors, key=lambda error: error.follows, default=None)
    if error and not (notice and _says_more(notice, error, texts)):
        return Ending.of(error.reason, error.where or error.exception or None)
    finish = _finish(texts[-CLOSING_LINES:])
    # A script that has finished often ends a monitor or a server that it had started.
    if notice and not (finish and notice.reason is Reason.TERMINATED):
        return Ending.of(notice.reason)
    return finish or Ending()


def with_steps(said: Ending, counter: Counter | None, step: int | None, total: int | None) -> Ending:
    """`counter` is a console's count of the job's training steps."""
    if said.has_failed:
        return said
    if total and step == total:
        return Ending(How.FINISHED)
    return Ending(How.FINISHED, said.reason) if counter and last_steps.is_complete(counter) else said


def _is_fatal(error: CrashReason, lines: Sequence[str], notice: Notice | None) -> bool:
    if error.may_be_fatal:
        return True
    if not (error.is_raised and error.is_recent):
        return False
    if notice and notice.position > error.position:
        if notice.reason in _STATUSES:
            return True
        # The job lived until its scheduler stopped it, so a mere line of error was some other command's.
        if notice.reason in _LIMITS and error.reason is Reason.EXCEPTION and not error.where:
            return False
    # Hydra and multiprocessing print only the inner part of a traceback, as does a script that catches an error.
    after = lines[error.position + 1 :]
    return own_lines(after) <= FEW_LINES and not _finish(after)


def _says_more(notice: Notice, error: CrashReason, lines: Sequence[str]) -> bool:
    """Whether the error only came of what the notice tells, or was an earlier start's."""
    first, last = sorted((notice.position, error.position))
    between = lines[first + 1 : last]
    if own_lines(between) > FEW_LINES:
        return notice.position > error.position and notice.reason not in _STATUSES
    if notice.reason is Reason.INTERRUPTED and CHAINED.search("\n".join(between)):
        return True
    if error.reason is Reason.LOADER_DIED or (error.follows and error.reason is not Reason.COLLECTIVE_TIMEOUT):
        return notice.position < error.position or notice.reason in _KILLS
    # A job may answer its scheduler's SIGTERM with an exception of its own.
    is_answer = notice.position < error.position and error.reason is Reason.EXCEPTION and not own_lines(between)
    return is_answer and notice.reason in _SCHEDULED


def _finish(lines: Sequence[str]) -> Ending | None:
    if _says(last_steps.STOPS_EARLY, lines):
        return Ending.of(Reason.EARLY_STOP)
    return Ending(How.FINISHED) if _says(_CLOSES, lines) else None


def _says(words: re.Pattern[str], lines: Sequence[str]) -> bool:
    """With no more steps after it."""
    said = [position for position, line in enumerate(lines) if words.search(line.lower())]
    return bool(said) and not has_steps(lines[said[-1] + 1 :])
