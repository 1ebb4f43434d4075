"""The small text files of /proc and /sys."""

import errno
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache

from tfwatchd.core.frame import Space
from tfwatchd.core.frame.missing import Missing, Reading

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_BYTES = 1 << 16
_ENCODING = sys.getfilesystemencoding()


def read(path: str, to_the_end: bool = False) -> str:
    """Raises OSError. A third of the cost of open(), which counts at hundreds of files a tick."""
    fd = os.open(path, os.O_RDONLY)
    try:
        chunks = [os.read(fd, _READ_BYTES)]
        while chunks[-1] and (to_the_end or len(chunks[-1]) == _READ_BYTES):
            chunks.append(os.read(fd, _READ_BYTES))
        return b"".join(chunks).decode(_ENCODING, "surrogateescape")
    finally:
        os.close(fd)


def read_or_empty(path: str, to_the_end: bool = False) -> str:
    try:
        return read(path, to_the_end)
    except OSError as error:
        raise_if_ours(error)
        return ""


def lines(path: str) -> list[str]:
    """Of a long table. The kernel ends a read where the next line does not fit its page, so a short one is no end."""
    return read_or_empty(path, to_the_end=True).split("\n")


def raise_if_ours(error: OSError) -> None:
    """Running out of descriptors must not pass for a process or a file that is gone."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        raise error


def link(path: str) -> str:
    """Empty if it is gone, or another user's."""
    try:
        return os.readlink(path)
    except OSError:
        return ""


def number(path: str) -> Reading:
    text = read_or_empty(path).strip()
    return int(text) if text.isdecimal() else Missing(f"{path} holds no number")


def table(path: str, *names: str, to_the_end: bool = False) -> dict[str, int]:
    """Those of `names` that a file of "name number" lines has."""
    rows = _rows_named(names).findall("\n" + read_or_empty(path, to_the_end))
    return {name: int(value) for name, value in rows}


@cache
def _rows_named(names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"\n({'|'.join(names)})[ \t]+([0-9]{{1,20}})\b")


def pick(values: Mapping[str, int], *names: str, scale: float = 1) -> Reading:
    """The first of `names` that is there. Kernels differ, so keys are tested and versions are not."""
    return next((values[name] * scale for name in names if name in values), Missing(f"the kernel gives no {names[0]}"))


def pressure(path_of: Callable[[str], str]) -> dict[str, float]:
    """Seconds in which some task was held up, by resource."""
    found = {}
    for resource in ("cpu", "memory", "io"):
        if match := re.match(r"some .*total=(\d+)", read_or_empty(path_of(resource))):
            found[resource] = int(match[1]) / 1e6
    return found


def space(path: str) -> Space | Missing:
    """Waits for the file system, so it is for the thread that may hang on it."""
    try:
        room = os.statvfs(path)
        device = os.stat(path).st_dev
    except OSError as error:
        return Missing(f"cannot measure the file system: {error.strerror}")
    if not room.f_blocks:
        return Missing("the file system has no size")
    return Space(device, room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize, room.f_files, room.f_favail)


def boot_id() -> str:
    return read_or_empty("/proc/sys/kernel/random/boot_id").strip()


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def own_capabilities() -> int:
    """The effective ones, as a mask."""
    match = re.search(r"CapEff:\s*(\w+)", read_or_empty("/proc/self/status"))
    return int(match[1], 16) if match else 0
