"""Who reads a job's pipe. Ctrl-C ends that program too, which shows it when the job's own words are lost."""

import contextlib
import os
from itertools import islice

from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.linux.table import ProcessTable

MAX_SIBLINGS = 64


def readers(stat: Stat, table: ProcessTable) -> tuple[int, ...]:
    """Of its pipe, such as tee."""
    target = kernel.link(f"/proc/{stat.pid}/fd/1")
    siblings = islice(table.children(stat.parent), MAX_SIBLINGS) if target.startswith("pipe:") else ()
    return tuple(pid for pid in siblings if kernel.link(f"/proc/{pid}/fd/0") == target and _in_group(pid, stat.pid))


def _in_group(pid: int, other: int) -> bool:
    with contextlib.suppress(OSError):
        return os.getpgid(pid) == os.getpgid(other)
    return False
