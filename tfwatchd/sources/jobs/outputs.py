"""The last lines of a dead job whose output went to a file."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tfwatchd.core.text import clean
from tfwatchd.formats.opening import open_for
from tfwatchd.sources.linux import kernel, mounts, owners
from tfwatchd.sources.runs import writers

TAIL_BYTES = 64 << 10
MAX_LENGTH = 300
MAX_KEPT = 4096
ERROR = re.compile(r"^(\[rank\d+\]: *)?[\w.]*(Error|Exception)\b|^F\d{4} |\b(FATAL|Fatal|[Ee]rror):|terminate called")
# A launcher's report on its ranks follows the error that matters.
_LAUNCHER = re.compile(r"ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError|^srun: ")
_SECRET = re.compile(
    r"(?i)(?<=://)[^/\s]+(?=@)|(?<=\?)\S+|\b(hf_|sk-|gh[ps]_|xox\w-|AKIA)[\w-]+|\b[\w+]{32,}=*"
    r"|(?P<name>(token|secret|passw(or)?d|key|authorization|bearer)\w*[\"']?[ =:]+(bearer )?)\S+"
)


class Output(NamedTuple):
    path: str
    inode: int | None
    uid: int  # of the job


class Outputs:
    """Where each job's errors go must be learned while it lives."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[str, Output | None]] = {}

    def note(self, processes: Iterable[tuple[int, str]]) -> None:
        """Each is a pid and its process's key."""
        for pid, key in processes:
            if self._known.get(pid, ("",))[0] != key:
                self._known[pid] = key, _output_of(pid, 2)
        for pid in list(self._known)[:-MAX_KEPT]:
            del self._known[pid]

    def of(self, pid: int) -> Output | None:
        return self._known.get(pid, ("", None))[1]


def of_both(pid: int) -> list[Output]:
    """Its output and its errors, where they go to files."""
    return list(dict.fromkeys(filter(None, (_output_of(pid, fd) for fd in (1, 2)))))


def _output_of(pid: int, fd: int) -> Output | None:
    file = writers.written_file(pid, fd, kernel.link(f"/proc/{pid}/fd/{fd}"))
    return Output(mounts.reach(pid, file.target).path, file.inode, owners.of_process(pid)) if file else None


def tail(output: Output) -> list[str]:
    """Waits for the file system."""
    try:
        # We may read any file, so its owner must not be able to put another in its place.
        with open_for(output.uid if output.inode is None else 0, output.path) as file:
            status = os.fstat(file.fileno())
            if output.inode not in (None, status.st_ino) or os.path.islink(output.path):
                return []
            file.seek(max(0, status.st_size - TAIL_BYTES))
            return file.read(TAIL_BYTES).decode(errors="replace").splitlines()
    except OSError:
        return []


def last_error(output: Output) -> str:
    line = next(
        (each for each in reversed(tail(output)) if ERROR.search(each[:2000]) and not _LAUNCHER.search(each)), ""
    )
    return clean(_SECRET.sub(lambda match: f"{match['name'] or ''}...", line.strip()[:2000]), MAX_LENGTH)
