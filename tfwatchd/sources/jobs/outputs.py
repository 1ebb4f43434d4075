"""The end of a dead job's output. Where that goes must be learned while the job lives."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from tfwatchd.core.frame import Output as Output
from tfwatchd.core.text import OWN_LINE, clean
from tfwatchd.formats.console import container
from tfwatchd.formats.opening import open_for
from tfwatchd.sources.jobs.identities import Identities, Identity
from tfwatchd.sources.linux import mounts, processes
from tfwatchd.sources.linux.processes import Stat
from tfwatchd.sources.runs import panes
from tfwatchd.sources.runs.files import Pane
from tfwatchd.sources.runs.finding import consoles
from tfwatchd.sources.runs.writers import Descriptor

# Eight ranks that each print a traceback and NCCL's frames fill half of this.
TAIL_BYTES = 256 << 10


class Outputs(NamedTuple):
    """Of one process."""

    targets: tuple[str, ...] = ()
    places: tuple[Output | Pane, ...] = ()

    @property
    def on_terminal(self) -> bool:
        return any(target.startswith(("/dev/pts/", "/dev/tty")) for target in self.targets)


class Text(NamedTuple):
    lines: list[str]
    path: str = ""
    modified_wall_time: float = 0
    seen: int = 0  # how many of the lines were there when the job was last seen alive; all, if that is not known
    is_rewritten: bool = False  # since then, by another job
    pid: int | None = None  # None if several ranks print there


def of(stat: Stat, identity: Identity, identities: Identities, before: Outputs) -> Outputs:
    targets = consoles.targets_of(stat.pid)
    if targets == before.targets or not any(targets):  # a dying process shows none
        return before
    console = consoles.of(stat, identity, identities)
    files = [Output(_path(file), file.inode, identity.uid) for file in console.files]
    files += [Output(log.path, None, 0, is_wrapped=True) for log in console.container_logs]
    return Outputs(targets, (*files, *filter(None, [console.pane])))


def _path(file: Descriptor) -> str:
    """One with no name can be read only for as long as some process holds it, as `exec` does."""
    has_name = not file.target.endswith(" (deleted)")
    return mounts.reach(file.pid, file.target).path if has_name else f"/proc/{file.pid}/fd/{file.fd}"


def name_of(place: Output | Pane) -> str:
    """Its path, if that still leads to it once its job has gone."""
    return clean(place.path) if isinstance(place, Output) and not place.path.startswith("/proc/") else ""


def places_of(pid: int, identities: Identities) -> tuple[Output | Pane, ...]:
    """Where a live process prints."""
    stat = processes.read_stat(pid)
    if not (stat and (identity := identities.of(stat))):
        return ()
    return of(stat, identity, identities, Outputs()).places


def path_of(pid: int, identities: Identities) -> str:
    """Of the file that a live process prints to."""
    return next(filter(None, map(name_of, reversed(places_of(pid, identities)))), "")


def texts(by_pid: Iterable[tuple[int, Iterable[Output | Pane]]]) -> list[Text]:
    """Waits for the file system."""
    writers: dict[Output | Pane, list[int]] = {}
    for pid, places in by_pid:
        for place in places:
            writers.setdefault(place, []).append(pid)
    return [_read(place)._replace(pid=None if pids[1:] else pids[0]) for place, pids in writers.items()]


def tail(place: Output | Pane) -> list[str]:
    return _read(place).lines


def _lines(data: bytes) -> list[str]:
    return [line for line in data.decode(errors="replace").splitlines() if OWN_LINE not in line]


def _read(place: Output | Pane) -> Text:
    if isinstance(place, Pane):
        lines = _lines(panes.capture(place) or b"")
        return Text(lines, "", time.time(), len(lines))
    try:
        # We may read any file, so its owner must not be able to put another in its place.
        with open_for(place.uid if place.inode is None else 0, place.path) as file:
            status = os.fstat(file.fileno())
            if place.inode not in (None, status.st_ino):
                return Text([])
            start = file.seek(max(0, status.st_size - TAIL_BYTES))
            data = file.read(TAIL_BYTES)
    except OSError:
        return Text([])
    if place.is_wrapped:
        data = b"".join(map(container.text_of, data.splitlines()))
    lines = _lines(data)
    seen = len(_lines(data[: place.seen_bytes - start])) if place.seen_bytes > start else len(lines)
    return Text(lines, name_of(place), status.st_mtime, seen, is_rewritten=status.st_size < place.seen_bytes)
