"""Whether a job that exited with a failure was only answering Ctrl-C or its scheduler.

Lightning catches Ctrl-C and exits with 1, and submitit exits with 255 once it has requeued its job. Both say so in
their output. Behind a pipe that is lost, but Ctrl-C also ends the program that reads it.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from itertools import islice, takewhile

from tfwatchd.sources.jobs import crash_reason
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable

LAST_LINES = 12
MAX_SIBLINGS = 64
_SAYS_SO = re.compile(r"Detected KeyboardInterrupt|^KeyboardInterrupt\b|Exiting gracefully after preemption")
# Slurm writes the first before it sends SIGTERM. Lightning and torchrun write the others when they get one.
_CANCELLED = re.compile(r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT (?P<time>\S+)")
_GOT_SIGTERM = re.compile(r"(?i:received|caught|got) (signal )?SIGTERM|Received (15|Signals.SIGTERM) death signal")


def readers(stat: Stat, table: ProcessTable) -> tuple[int, ...]:
    """Of its pipe, such as tee."""
    target = kernel.link(f"/proc/{stat.pid}/fd/1")
    siblings = islice(table.children(stat.parent), MAX_SIBLINGS) if target.startswith("pipe:") else ()
    return tuple(pid for pid in siblings if kernel.link(f"/proc/{pid}/fd/0") == target and _in_group(pid, stat.pid))


def _in_group(pid: int, other: int) -> bool:
    with contextlib.suppress(OSError):
        return os.getpgid(pid) == os.getpgid(other)
    return False


def is_told_by(lines: Iterable[str]) -> bool:
    """What stands before an error may be an earlier job's."""
    last = islice(filter(str.strip, reversed(list(lines))), LAST_LINES)
    return any(map(_SAYS_SO.search, takewhile(lambda line: not crash_reason.ERROR.search(line[:2000]), last)))


def was_cancelled(lines: Sequence[str], started_wall_time: float) -> bool:
    """A job can print on until its SIGKILL, and one that was requeued finds its last cancellation in the same file."""
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(started_wall_time))
    for position, line in enumerate(lines):
        cancelled = _CANCELLED.search(line)
        is_at_the_end = position >= len(lines) - LAST_LINES and (cancelled or _GOT_SIGTERM.search(line))
        if is_at_the_end or (cancelled and cancelled["time"] >= started):
            # srun and torchrun also stop what is left of a job that has failed.
            before = lines[max(0, position - LAST_LINES) : position]
            return not any(crash_reason.ERROR.search(earlier[: crash_reason.MAX_LINE]) for earlier in before)
    return False
