"""How a daemon learns what `tfwatchd exec` has delivered, even once exec is gone.

exec holds a locked file in memory for each receiver, and a daemon that has the same receiver opens it. The lock shows
that exec lives. The file holds a time: the deaths of all jobs that started before then have been delivered.
"""

import fcntl
import math
import os
import struct
from typing import IO

from tfwatchd.formats.opening import open_plain
from tfwatchd.sources.jobs import wrappers

NOTHING = -math.inf
# exec has ended with nothing left to send.
EVERYTHING = math.inf
_TIME = struct.Struct("d")


def create(mark: str) -> int:
    fd = wrappers.announce(wrappers.RECEIVER, mark)
    fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def sign(fd: int, wall_time: float) -> None:
    os.pwrite(fd, _TIME.pack(wall_time), 0)


def open_theirs(wrapper: int, fd: int) -> IO[bytes] | None:
    try:
        file = open(open_plain(f"/proc/{wrapper}/fd/{fd}"), "rb", buffering=0)  # noqa: SIM115
    except OSError:
        return None
    try:
        fcntl.fcntl(file, fcntl.F_GET_SEALS)  # only a file in memory has them, and its reads cannot hang
    except OSError:
        file.close()
        return None
    return file


def last_word(file: IO[bytes]) -> float | None:
    """None while exec lives."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    data = os.pread(file.fileno(), _TIME.size, 0)
    return float(_TIME.unpack(data)[0]) if len(data) == _TIME.size else NOTHING
