"""Keeps glibc from holding on to memory that the daemon needed only for a moment."""

import contextlib
import ctypes

_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def keep_small() -> None:
    with contextlib.suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        # Under the GIL, an arena for each thread saves no waiting, and each keeps its own peak.
        mallopt(_M_ARENA_MAX, 1)
        # Once set, it no longer rises with the largest block that was freed.
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)
