"""What a scheduler, a shell or a launcher says of a job's end."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tfwatchd.core.frame import Reason
from tfwatchd.core.reasons import MEANINGS, How
from tfwatchd.formats.endings.aftermath import FEW_LINES, is_aftermath

# LSF follows its notice with a page of figures.
MAX_LINES_AFTER = 40
MAX_LINES = 1500
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?CANCELLED AT (?P<time>\S+)")
_SHELL = r"(?:^|\]|\d )"
_STATUS = r"(?:exitcode *: |return code = |[Ee]xited with exit code |terminated with exit code )"
_SIGNAL = r"(?:with signal |with <Signals\.|\*\*\* )SIG"
_RECEIVED = r"(?i:received|caught|got) (signal )?"
# One ending leaves several of them, and the first of these says most.
_NOTICES = (
    (Reason.HOST_OOM, r"Detected \d+ oom[-_]kill|Exceeded job memory limit|task \d+: Out Of Memory|^TERM_MEMLIMIT"),
    (Reason.TIME_LIMIT, r"CANCELLED AT \S+ DUE TO TIME LIMIT"),
    (Reason.WALL_TIME, r"PBS: job killed: walltime|^TERM_RUNLIMIT"),
    (Reason.PREEMPTED, r"DUE TO (PREEMPTION|JOB REQUEUE)|Exiting gracefully after preemption"),
    (Reason.NODE_FAILURE, r"DUE TO NODE FAILURE"),
    (Reason.CANCELLED, rf"{_CANCELLED.pattern}|^TERM_OWNER"),
    (Reason.INTERRUPTED, r"Detected KeyboardInterrupt|^(\^C)*KeyboardInterrupt|^\^C$|got signal: 2\b"),
    (Reason.INTERRUPTED, rf"{_RECEIVED}SIGINT"),
    (Reason.TERMINATED, rf"{_RECEIVED}SIGTERM|Received \S+ death signal|got signal: (1|15)\b"),
    (Reason.SEGFAULT, rf"(?:{_SHELL}|: )Segmentation fault|{_STATUS}(-11|139)\b|{_SIGNAL}SEGV|signal 11 \(Segm"),
    (Reason.KILLED, rf"{_SHELL}Killed( |$)|: Killed$|{_STATUS}(-9|137)\b|{_SIGNAL}KILL|signal 9 \(Killed"),
    (Reason.SIGNAL, rf"\(core dumped\)|{_SHELL}(Bus error|Aborted$)|{_STATUS}-[4678]\b|{_SIGNAL}(ABRT|BUS|ILL|FPE)"),
    (Reason.EXCEPTION, rf"{_STATUS}(?!143)[1-9]"),
    (Reason.TERMINATED, rf"{_SHELL}Terminated( |$)|{_STATUS}(-15|143)\b|{_SIGNAL}TERM"),
)
# Most lines have none of these words, and one search is faster than all.
_MAY_BE = re.compile(r"kill|memory|term|cancel|preempt|due to|interrupt|\^c|sig|fault|code|dumped|bus error|aborted")


class Notice(NamedTuple):
    priority: int
    position: int
    reason: Reason


def last(lines: Sequence[str], started: str) -> Notice | None:
    """`started` is the job's local time of start, as Slurm writes times."""
    found = [notice for position in range(len(lines))[-MAX_LINES:] if (notice := _of(lines[position], position))]
    if not found:
        return None
    end = found[-1].position
    if not _is_final(lines[end], lines[end + 1 :], started):
        return None
    while _are_apart(lines[found[0].position + 1 : end]):
        del found[0]
    # Slurm and launchers also stop what is left of a job that has failed.
    if MEANINGS[found[0].reason].how is How.DIED:
        found = [notice for notice in found if MEANINGS[notice.reason].how is How.DIED]
    return min(found, key=lambda notice: (notice.priority, -notice.position))


def _of(line: str, position: int) -> Notice | None:
    if _MAY_BE.search(line.lower()):
        for priority, (reason, pattern) in enumerate(_NOTICES):
            if re.search(pattern, line):
                return Notice(priority, position, reason)
    return None


def _are_apart(between: Sequence[str]) -> bool:
    return len(between) > FEW_LINES and not is_aftermath(between, 2 * FEW_LINES)


def _is_final(line: str, after: Sequence[str], started: str) -> bool:
    """A job can print on until its SIGKILL, and one that was requeued finds its last cancellation in the same file."""
    cancelled = _CANCELLED.search(line)
    if cancelled and (len(after) < FEW_LINES or cancelled["time"] >= started):
        return True
    return is_aftermath(after, MAX_LINES_AFTER)
