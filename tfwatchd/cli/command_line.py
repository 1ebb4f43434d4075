"""Takes secrets out of our command line, which every user can read with `ps`."""

import ctypes
import os
from collections.abc import Iterable

# Of the fields of /proc/PID/stat after the name, those that say where the arguments lie in memory.
_BOUNDS = slice(45, 47)


def hide(secrets: Iterable[str]) -> None:
    """Overwrites them in place. Python has its own copy, and the process is otherwise the same."""
    with open("/proc/self/stat", "rb") as stat:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[_BOUNDS])
    arguments = ctypes.string_at(start, end - start)
    for secret in sorted(map(os.fsencode, secrets), key=len, reverse=True):  # one may be the start of another
        arguments = arguments.replace(secret, b"*" * len(secret))
    ctypes.memmove(start, arguments, len(arguments))
