"""The end of a dead job's output. Where that goes must be learned while the job lives."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from tfwatchd.core.text import OWN_LINE
from tfwatchd.formats.console import container
from tfwatchd.formats.opening import open_for
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import mounts
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import panes
from tfwatchd.sources.runs.files import Pane
from tfwatchd.sources.runs.finding import consoles
from tfwatchd.sources.runs.writers import Descriptor

# Eight ranks that each print a traceback and NCCL's frames fill half of this.
TAIL_BYTES = 256 << 10


class Output(NamedTuple):
    path: str
    inode: int | None
    uid: int  # of the job
    is_wrapped: bool = False  # by a container's runtime


class Outputs(NamedTuple):
    """Of one process."""

    targets: tuple[str, ...] = ()
    places: tuple[Output | Pane, ...] = ()


class Text(NamedTuple):
    lines: list[str]
    pid: int | None  # None if several ranks print there


def of(stat: Stat, identity: Identity, identities: Identities, before: Outputs) -> Outputs:
    targets = consoles.targets_of(stat.pid)
    if targets == before.targets or not any(targets):  # a dying process shows none
        return before
    console = consoles.of(stat, identity, identities)
    files = [Output(_path(each), each.inode, identity.uid) for each in console.files]
    files += [Output(each.path, None, 0, is_wrapped=True) for each in console.container_logs]
    return Outputs(targets, (*files, *filter(None, [console.pane])))


def _path(file: Descriptor) -> str:
    """One with no name can be read only for as long as some process holds it, as `exec` does."""
    has_name = not file.target.endswith(" (deleted)")
    return mounts.reach(file.pid, file.target).path if has_name else f"/proc/{file.pid}/fd/{file.fd}"


def texts(by_pid: Iterable[tuple[int, Outputs]]) -> list[Text]:
    """Waits for the file system."""
    writers: dict[Output | Pane, list[int]] = {}
    for pid, outputs in by_pid:
        for place in outputs.places:
            writers.setdefault(place, []).append(pid)
    return [Text(tail(place), None if pids[1:] else pids[0]) for place, pids in writers.items()]


def tail(place: Output | Pane) -> list[str]:
    data = panes.capture(place) or b"" if isinstance(place, Pane) else _end(place)
    return [line for line in data.decode(errors="replace").splitlines() if OWN_LINE not in line]


def _end(output: Output) -> bytes:
    try:
        # We may read any file, so its owner must not be able to put another in its place.
        with open_for(output.uid if output.inode is None else 0, output.path) as file:
            status = os.fstat(file.fileno())
            if output.inode not in (None, status.st_ino):
                return b""
            file.seek(max(0, status.st_size - TAIL_BYTES))
            data = file.read(TAIL_BYTES)
    except OSError:
        return b""
    return b"".join(map(container.text_of, data.splitlines())) if output.is_wrapped else data
