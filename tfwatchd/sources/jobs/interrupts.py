"""Whether a job that exited with a failure was only answering Ctrl-C or its scheduler.

Lightning catches Ctrl-C and exits with 1, and submitit exits with 255 once it has requeued its job. Both say so in
their output. Behind a pipe that is lost, but Ctrl-C also ends the program that reads it.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from tfwatchd.sources.jobs import outputs
from tfwatchd.sources.jobs.identities import Identity
from tfwatchd.sources.jobs.outputs import Output
from tfwatchd.sources.linux import kernel
from tfwatchd.sources.linux.guarded import Attempts
from tfwatchd.sources.linux.processes import Family, Stat
from tfwatchd.sources.runs import panes
from tfwatchd.sources.runs.files import Pane

READ_SECONDS = 0.7
LAST_LINES = 12
MAX_SIBLINGS = 64
_SAYS_SO = re.compile(r"Detected KeyboardInterrupt|^KeyboardInterrupt\b|Exiting gracefully after preemption")


class Witnesses(NamedTuple):
    """Where a job's output goes, which must be learned while it lives."""

    files: tuple[Output, ...] = ()
    pane: Pane | None = None
    readers: tuple[int, ...] = ()  # of its pipe, such as tee


def witnesses(stat: Stat, identity: Identity, family: Family) -> Witnesses:
    target = kernel.link(f"/proc/{stat.pid}/fd/1")
    may_ask = target.startswith("/dev/pts/") and identity.uid >= 0 and os.geteuid() in (0, identity.uid)
    pane = Pane(*identity.tmux, target, identity.uid) if identity.tmux and may_ask else None
    siblings = islice(family.children(stat.parent), MAX_SIBLINGS) if target.startswith("pipe:") else ()
    readers = tuple(pid for pid in siblings if kernel.link(f"/proc/{pid}/fd/0") == target and _in_group(pid, stat.pid))
    return Witnesses(tuple(outputs.of_both(stat.pid)), pane, readers)


def _in_group(pid: int, other: int) -> bool:
    with contextlib.suppress(OSError):
        return os.getpgid(pid) == os.getpgid(other)
    return False


class Interrupts:
    def __init__(self) -> None:
        self._attempts = Attempts(READ_SECONDS)

    def are_told_by(self, seen: Witnesses, uid: int) -> bool:
        return bool(self._attempts.run(seen, uid, lambda: any(map(_tells, _texts(seen)))))


def _texts(seen: Witnesses) -> Iterator[list[str]]:
    yield from map(outputs.tail, seen.files)
    if seen.pane:
        yield (panes.capture(seen.pane) or b"").decode(errors="replace").splitlines()


def _tells(lines: Iterable[str]) -> bool:
    """What stands before an error may be an earlier job's."""
    last = islice(filter(str.strip, reversed(list(lines))), LAST_LINES)
    return any(map(_SAYS_SO.search, takewhile(lambda line: not outputs.ERROR.search(line[:2000]), last)))
